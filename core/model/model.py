"""`Model`: a trained correction, ready to use."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import ValidationError

from scouting_sr.core.dataset.identity import event_keys
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.predictor import ERROR, with_outputs
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Columns, Events, Flag, Table, concatenate_tables
from scouting_sr.core.io.layouts.units import ExpectedSizes
from scouting_sr.core.io.output.writers import to_awkward
from scouting_sr.core.io.sources import ArraySource
from scouting_sr.core.model import storage
from scouting_sr.core.model.bound import ModelBinder
from scouting_sr.core.model.storage import ModelReference
from scouting_sr.core.nn.inference import agree, predict
from scouting_sr.core.nn.tensors import choose_device
from scouting_sr.core.objects.selection import select, source_rows, with_built, with_clouds
from scouting_sr.schemas.errors import DataError, unknown
from scouting_sr.schemas.manifest import ModelManifest
from scouting_sr.schemas.units import is_length, magnitudes_of
from scouting_sr.schemas.values import explain

__all__ = ["Gathered", "Model", "ModelReference"]


class Gathered(NamedTuple):
    """All that comes before the network: every row of the online collection, and the batch of the `chosen` ones."""

    events: Events
    rows: Table
    chosen: Array
    batch: Batch


class Model:
    """Load one with `scouting_sr.load`."""

    def __init__(self, path: Path, device: str = "cpu") -> None:
        self.folder = storage.find_model(path)
        self._restore(*ModelManifest.load(self.folder / storage.MANIFEST), device)
        storage.load_weights(self.folder, self.manifest, self.predictor)
        self._check_reference()

    def _restore(self, manifest: ModelManifest, checksum: str, device: str) -> None:
        self.manifest, self.hash = manifest, checksum
        self.declaration = ObjectType(**self.manifest.declaration)
        self.setup = self.declaration.setup(self.manifest.origin.online, self.manifest.config)
        self.device = choose_device(device)
        try:
            with torch.random.fork_rng(devices=[]):
                self.predictor = self.declaration.task.restore(self.setup, self.manifest.state)
        except ValidationError as error:
            cause = f"The model in {self.folder} holds a state that its task does not read ({explain(error)})."
            raise DataError(cause, "Use the versions that it was trained with, or train it again.") from None
        self.predictor.module.to(self.device).eval()
        self.stages: dict[str, Model] = {}

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"<Model of {self.declaration.name} objects from {self.folder}>"

    @property
    def units(self) -> dict[str, str]:
        """Of each output."""
        schema = self.setup.schemas[OBJECTS]
        schema = {**schema, **(self.declaration.finalise.columns()[OBJECTS] if self.declaration.finalise else {})}
        specs = {name: schema.get(name) or schema.get(name.removesuffix(ERROR)) for name in self.predictor.outputs}
        return {name: spec.unit if spec else "" for name, spec in specs.items()}

    def correct(
        self,
        events: Any,
        *,
        allow_other_kind: bool = False,
        collection: str = OBJECTS,
        trusted_units: Sequence[str] = (),
    ) -> Any:
        """Correct events in memory.

        Args:
            events: an awkward array with the branches of the model's layout, flat as uproot reads them or grouped
                as in coffea's NanoEvents.
            allow_other_kind: correct simulation with a model trained on data, or the reverse.
            collection: another collection that the type writes beside its own, by its name without "SR".
            trusted_units: names of fields whose values are right, although they look like another unit.

        Returns:
            For each event, a list with one record per row of the online collection: the outputs, `corrected` and
            `flags`. A type with one object per event gives that record alone.
        """
        if collection not in self.no_rows():
            raise unknown("collection", collection, self.no_rows())
        source = ArraySource(events)
        binder = ModelBinder(source, allow_other_kind=allow_other_kind, trusted_units=trusted_units)
        bound = binder.bind(self)
        tables = [
            bound.corrected(chunk) for chunk in source.chunks(binder.branches, self.manifest.config.data.chunk_events)
        ]
        binder.refuse_misread()
        corrected = to_awkward(concatenate_tables([found[collection] for found in tables or [self.no_rows()]]))
        return corrected[:, 0] if self.declaration.one_per_event and collection == OBJECTS else corrected

    def pointer(self) -> ModelReference:
        return ModelReference(
            self.folder.resolve(), self.hash, tuple((name, stage.pointer()) for name, stage in self.stages.items())
        )

    def predict(self, batch: Batch) -> Columns:
        return predict(self.predictor, batch, self.device)

    def correct_events(self, events: Events, wanted: Array | None = None) -> Events:
        """The collections that are written. `wanted` marks the events to correct, if not all."""
        tables = self.correct_gathered(self.gather(events, wanted))
        return tables if wanted is None else {name: t.where(wanted[t.owners]) for name, t in tables.items()}

    def gather(self, events: Events, wanted: Array | None = None) -> Gathered:
        declaration, geometry = self.declaration, self.manifest.origin.online.geometry
        events = with_built(declaration, events)
        rows = source_rows(declaration, events, geometry)
        if wanted is not None:
            rows = rows.where(wanted[rows.owners])
        chosen = select(declaration, rows, Counter(), keep_copies=True)
        return Gathered(events, rows, chosen, with_clouds(declaration, rows.where(chosen), events, geometry))

    def correct_gathered(self, gathered: Gathered) -> Events:
        """Without a finaliser, "objects" alone, with one row per row of the online collection."""
        (events, rows, chosen, batch), finaliser = gathered, self.declaration.finalise
        predicted = self.predict(batch)
        columns = {
            name: np.array(rows.columns.get(name, np.full(rows.size, blank)), blank.dtype)
            for name, blank in self._blanks.items()
        }
        unexplained = ~chosen & (rows["flags"] & Flag.INVALID.value == 0)
        columns |= {"corrected": chosen.copy(), "flags": rows["flags"] | unexplained * np.uint8(Flag.NOT_SELECTED)}
        failed = _failed(predicted)
        scored = np.flatnonzero(chosen)
        for name in self._blanks:
            columns[name][scored[~failed]] = predicted[name][~failed]
        columns["flags"][scored] = predicted["flags"] | failed * np.uint8(Flag.INVALID)
        tables = {OBJECTS: Table(columns, rows.offsets)}
        if finaliser is not None:
            final = finaliser.finalise(rows.with_columns(**columns), with_outputs(batch, predicted), events)
            tables = {
                name: Table({key: final[name][key].astype(dtype) for key, dtype in types.items()}, final[name].offsets)
                for name, types in self._types.items()
            }
        # This comes last, since a finaliser takes `corrected` to mark the rows of the batch.
        tables[OBJECTS].columns["corrected"] &= tables[OBJECTS]["flags"] & Flag.INVALID.value == 0
        return tables

    def no_rows(self) -> Events:
        return {
            name: Table({key: np.zeros(0, dtype) for key, dtype in types.items()}, np.zeros(1, np.int64))
            for name, types in self._types.items()
        }

    @functools.cached_property
    def _blanks(self) -> dict[str, np.generic]:
        own = self.declaration.task.blanks()
        return {name: own.get(name, np.float32(np.nan)) for name in self.predictor.outputs if "." not in name}

    @functools.cached_property
    def _types(self) -> dict[str, dict[str, Any]]:
        """Of each column that is written."""
        types: dict[str, dict[str, Any]] = {OBJECTS: {name: blank.dtype for name, blank in self._blanks.items()}}
        if finaliser := self.declaration.finalise:
            types = {name: {k: spec.dtype for k, spec in own.items()} for name, own in finaliser.columns().items()}
        return types | {OBJECTS: types[OBJECTS] | {"corrected": "?", "flags": "u1"}}

    def has_seen(self, events: Columns, *, by_identifiers: bool) -> Array:
        """Whether each event shaped the model: by its content or, in data, by its identifiers."""
        kinds = ["digest", "identity"] if by_identifiers and self.manifest.origin.identifies else ["digest"]
        keys, seen = event_keys(events), np.zeros(len(events["digest"]), bool)
        for kind in kinds:
            known = self.trained_on[kind]
            seen |= known[np.searchsorted(known, keys[kind]) % len(known)] == keys[kind]
        return seen

    @functools.cached_property
    def trained_on(self) -> Mapping[str, Array]:
        return storage.read_arrays(self.folder, self.manifest, storage.TRAINED_ON)

    @functools.cached_property
    def expected_sizes(self) -> ExpectedSizes:
        """How large the inputs were in training."""
        if self.manifest.magnitudes or not self.declaration.learns:
            return self.manifest.magnitudes
        # Format version 1 has no histograms. Its reference particles are enough to tell one length from another.
        lengths = {
            name: magnitudes_of(values)
            for table_name, table in self.reference()[0].inputs.items()
            for name, values in table.columns.items()
            if is_length(self.setup.schemas[table_name][name])
        }
        read = self.manifest.origin.online.tables
        return {f"{table}.{name}": lengths[name] for table in read for name in read[table].read if name in lengths}

    def reference(self) -> tuple[Batch, Columns]:
        """A few inputs, with the outputs that they gave when the model was saved."""
        return storage.read_reference(self.folder, self.manifest, self.predictor)

    def _check_reference(self) -> None:
        batch, expected = self.reference()
        if not agree(self.predictor.disagreement(self.predict(batch), expected)):
            versions = ", ".join(f"{package} {version}" for package, version in self.manifest.versions.items())
            raise DataError(
                f"The model in {self.folder} no longer gives its reference values: the code of its plugin, or of a "
                "library, has changed what it computes.",
                f"Use the versions that it was trained with ({versions}), or train it again.",
            )


def _failed(predicted: Columns) -> Array:
    """Which objects the predictor could not correct: it flags them, or gives an infinite value, or only NaN."""
    failed = predicted["flags"] & Flag.INVALID.value != 0
    numbers = [values for name, values in predicted.items() if "." not in name and values.dtype.kind == "f"]
    if numbers:
        failed |= np.isinf(numbers).any(axis=0) | np.isnan(numbers).all(axis=0)
    return np.asarray(failed)
