"""One collection of a friend, from one model or from several that share out the runs."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from scouting_sr.core.interfaces.tables import OBJECTS, Events, Flag, Table, concatenate
from scouting_sr.core.io.columns import Chunk
from scouting_sr.core.io.layouts.inventory import is_simulation
from scouting_sr.core.model.bound import ModelBinder
from scouting_sr.core.model.model import Model
from scouting_sr.schemas.errors import DataError, UsageError


def check_compatible(name: str, models: Sequence[Model]) -> None:
    """Models may share a collection only if exactly one of them is right for any event."""
    rename = "Give one its own collection: --model NAME=DIR."
    for a, b in itertools.combinations(models, 2):
        both = f"The models in {a.folder} and {b.folder} would both write {name}"
        kinds = [
            (
                m.declaration.name,
                m.manifest.origin.online.collection(m.declaration.anchor),
                m.predictor.outputs,
                m.manifest.origin.truth.collection("offline"),
            )
            for m in (a, b)
        ]
        if kinds[0] != kinds[1]:
            raise UsageError(f"{both}, and differ in their collections or outputs.", rename)
        first, second = a.manifest.origin, b.manifest.origin
        if first.simulation == second.simulation and not (
            first.runs and second.runs and (first.runs[1] < second.runs[0] or second.runs[1] < first.runs[0])
        ):
            raise UsageError(
                f"{both}, and their runs overlap or are not known: {first.runs} and {second.runs}.", rename
            )


def written_as(name: str, model: Model) -> dict[str, str]:
    """The name in a friend of each table of a model whose own collection is called `name`."""
    prefix = "SR" if name == model.declaration.output_name else name
    return {key: name if key == OBJECTS else prefix + key for key in model.no_rows()}


def check_distinct(models: Mapping[str, Model]) -> None:
    names = Counter(written for name, model in models.items() for written in written_as(name, model).values())
    for name in (name for name, count in names.items() if count > 1):
        raise UsageError(f"Two of the models would write {name}.", "Give one its own collection: --model NAME=DIR.")


class Collection:
    """The models of one collection, bound to one source."""

    def __init__(self, models: Sequence[Model], binder: ModelBinder) -> None:
        if len(models) > 1:
            simulation = is_simulation(
                models[0].declaration, binder.layout or models[0].manifest.origin.layout, binder.source
            )
            models = [model for model in models if model.manifest.origin.simulation == simulation] or models
        self.bound = [binder.bind(model) for model in models]
        if len(models) > 1 and "run" not in self.bound[0].reader.binding.tables["event"].read:
            raise DataError(f"{binder.source.name} has no run numbers, by which to pick a model.", "Give one model.")
        self.counts: Counter[str] = Counter()

    def gather(self, chunk: Chunk) -> None:
        """Do what comes before the network."""
        for bound in self.bound:
            (bound.gathered if len(self.bound) == 1 else bound.events)(chunk)

    def correct(self, chunk: Chunk) -> Events:
        tables = self.bound[0].corrected(chunk) if len(self.bound) == 1 else self._by_run(chunk)
        table = tables[OBJECTS]
        self.counts.update({"rows": table.size, "corrected": int(table["corrected"].sum())})
        for flag in Flag:
            self.counts[str(flag.name)] += int(np.count_nonzero(table["flags"] & flag.value))
        return tables

    def _by_run(self, chunk: Chunk) -> Events:
        """A run that no model has goes to the nearest one, and is flagged."""
        run = self.bound[0].events(chunk)["event"]["run"].astype(np.int64)
        first, last = np.array([bound.model.manifest.origin.runs for bound in self.bound]).T
        distance = np.maximum(np.maximum(first[:, None] - run, run - last[:, None]), 0)
        choice = distance.argmin(0)
        parts = [
            self.bound[n].model.correct_events(self.bound[n].events(chunk), choice == n) for n in np.unique(choice)
        ]
        tables = {
            name: Table.grouped(
                concatenate([part[name].columns for part in parts]),
                np.concatenate([part[name].owners for part in parts]),
                chunk.size,
            )
            for name in parts[0]
        }
        own = tables[OBJECTS]
        own.columns["flags"] |= ((distance.min(0) > 0)[own.owners] & own["corrected"]) * np.uint8(Flag.OUTSIDE_PERIOD)
        return tables
