"""Computing one collection of a friend, such as SRJet, with one model or with several that cover different LHC runs.

A friend is the output file of `sr apply`: it has the corrected objects of one input file, its source, with the same
events in the same order. `apply` calls the `check_` functions before it starts, and `FriendWriter` makes an
`OutputCollection` for each collection and source. A bound model is a model together with the reader of its input
branches. A model's `origin` describes the files that it was trained on.
"""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from scouting_sr.core.interfaces.tables import OBJECTS, Array, Events, Flag, Table, concatenate
from scouting_sr.core.io.layouts.inventory import is_simulation
from scouting_sr.core.model.bound import ChunkResults, ModelBinder
from scouting_sr.core.model.model import Model
from scouting_sr.schemas.errors import DataError, UsageError

_RENAME_REMEDY = "Give one its own collection: --model NAME=DIR."


def check_compatible(name: str, models: Sequence[Model]) -> None:
    """Raise unless these models can share the collection `name`.

    They must correct the same objects and have the same outputs. Two models of data, or two of simulation, must also
    have been trained on separate ranges of runs.
    """
    for first, second in itertools.combinations(models, 2):
        clash = f"The models in {first.folder} and {second.folder} would both write {name}"
        if _what_is_corrected(first) != _what_is_corrected(second):
            raise UsageError(f"{clash}, and differ in their collections or outputs.", _RENAME_REMEDY)
        first_runs = first.manifest.origin.runs
        second_runs = second.manifest.origin.runs
        same_kind = first.manifest.origin.simulation == second.manifest.origin.simulation
        if same_kind and not are_disjoint(first_runs, second_runs):
            cause = f"{clash}, and their runs overlap or are not known: {first_runs} and {second_runs}."
            raise UsageError(cause, _RENAME_REMEDY)


def _what_is_corrected(model: Model) -> tuple[object, ...]:
    """Return a model's object type, its online and offline collections, and its outputs."""
    origin = model.manifest.origin
    online_collection = origin.online.collection(model.declaration.anchor)
    offline_collection = origin.truth.collection("offline")
    return model.declaration.name, online_collection, offline_collection, model.predictor.outputs


def are_disjoint(runs: tuple[int, int] | None, other_runs: tuple[int, int] | None) -> bool:
    """Return whether two ranges, each given by its first and last run, are known and have no run in common."""
    if runs is None or other_runs is None:
        return False
    return runs[1] < other_runs[0] or other_runs[1] < runs[0]


def names_in_friend(name: str, model: Model) -> dict[str, str]:
    """Return the name in the friend of each of a model's output collections.

    The main collection is called `name`. Any others are prefixed with "SR", or with `name` if the user chose it.
    """
    prefix = "SR" if name == model.declaration.output_name else name
    return {output: name if output == OBJECTS else prefix + output for output in model.empty_collections()}


def check_distinct(models: Mapping[str, Model]) -> None:
    """Raise if two models, given by the names of their main collections, would write a collection of one name."""
    n_writers: Counter[str] = Counter()
    for name, model in models.items():
        n_writers.update(names_in_friend(name, model).values())
    repeated = [name for name, count in n_writers.items() if count > 1]
    if repeated:
        raise UsageError(f"Two of the models would write {repeated[0]}.", _RENAME_REMEDY)


def nearest_run_range(runs: Array, ranges: Array) -> tuple[Array, Array]:
    """Return for each run the index of the nearest range, and whether the run is outside all of them.

    Args:
        runs: run numbers as signed integers, with shape (events,).
        ranges: the first and last run of each range, with shape (ranges, 2).
    """
    before_start = ranges[:, :1] - runs
    after_end = runs - ranges[:, 1:]
    distance = np.maximum(np.maximum(before_start, after_end), 0)
    return distance.argmin(axis=0), distance.min(axis=0) > 0


class OutputCollection:
    """The models of one collection, bound to one source.

    Attributes:
        bound_models: those of the models that suit the source's kind of events, data or simulation.
        counts: how many "rows" have been written, how many were "corrected", and how many have each flag.
    """

    def __init__(self, models: Sequence[Model], binder: ModelBinder) -> None:
        self.bound_models = [binder.bind(model) for model in _matching_data_or_simulation(models, binder)]
        self._chooses_by_run = len(self.bound_models) > 1
        if self._chooses_by_run and "run" not in self.bound_models[0].reader.binding.tables["event"].read:
            raise DataError(f"{binder.source.name} has no run numbers, by which to pick a model.", "Give one model.")
        self.counts: Counter[str] = Counter()

    def prepare(self, results: ChunkResults) -> None:
        """Read a chunk and, if there is only one model, build its network inputs. Both are cached in `results`."""
        if self._chooses_by_run:
            for bound in self.bound_models:
                bound.read(results)
        else:
            self.bound_models[0].network_inputs(results)

    def correct(self, results: ChunkResults) -> Events:
        """Return the output collections for a chunk, and add its rows to `counts`."""
        outputs = self._correct_by_run(results) if self._chooses_by_run else self.bound_models[0].correct(results)
        objects = outputs[OBJECTS]
        self.counts["rows"] += objects.size
        self.counts["corrected"] += int(objects["corrected"].sum())
        for flag in Flag:
            self.counts[str(flag.name)] += int(np.count_nonzero(objects["flags"] & flag.value))
        return outputs

    def _correct_by_run(self, results: ChunkResults) -> Events:
        """Give each event to the model of its run. A run that no model covers goes to the nearest, and is flagged."""
        runs = self.bound_models[0].read(results)["event"]["run"].astype(np.int64)
        ranges = np.array([bound.model.manifest.origin.runs for bound in self.bound_models])
        model_of_event, is_uncovered = nearest_run_range(runs, ranges)

        outputs_by_model = []
        for index in np.unique(model_of_event):
            bound = self.bound_models[index]
            outputs_by_model.append(bound.model.correct_events(bound.read(results), model_of_event == index))
        outputs = {}
        for name in outputs_by_model[0]:
            tables = [model_outputs[name] for model_outputs in outputs_by_model]
            outputs[name] = _merge(tables, results.chunk.size)

        objects = outputs[OBJECTS]
        outside_period = is_uncovered[objects.owners] & objects["corrected"]
        objects.columns["flags"] |= outside_period * np.uint8(Flag.OUTSIDE_PERIOD)
        return outputs


def _matching_data_or_simulation(models: Sequence[Model], binder: ModelBinder) -> Sequence[Model]:
    """Return the models of simulation for a simulated source, and those of data for data. If there are none, all."""
    if len(models) == 1:
        return models
    layout = binder.layout or models[0].manifest.origin.layout
    simulation = is_simulation(models[0].declaration, layout, binder.source)
    return [model for model in models if model.manifest.origin.simulation == simulation] or models


def _merge(tables: Sequence[Table], n_events: int) -> Table:
    """Return the rows of several tables over the same events as one table, in the order of the events."""
    columns = concatenate([table.columns for table in tables])
    events_of_rows = np.concatenate([table.owners for table in tables])
    return Table.grouped(columns, events_of_rows, n_events)
