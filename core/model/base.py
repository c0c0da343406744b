"""`ModelBase`: selecting the objects of some events, running the network, and filling the output collections.

`Model` inherits from it, and `BoundModel` calls it for each chunk of a file. Events arrive as named tables, such as the
online objects and their particles. A table has flat columns, and `owners` gives the event of each row. A cloud is the
set of particles of one object. The task defines what is learned. A finaliser is an optional step of an object type that
adjusts the network's outputs across a whole event, as when objects compete for the same particles.
"""

import functools
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from pydantic import ValidationError

from scouting_sr.core.dataset.identity import event_keys
from scouting_sr.core.interfaces.backbones import require_backbone
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.predictor import Predictor, with_outputs
from scouting_sr.core.interfaces.tables import OBJECTS, OUTPUT_FLAGS, Array, Batch, Columns, Events, Flag, Table
from scouting_sr.core.io.layouts.units import ExpectedSizes
from scouting_sr.core.model import storage
from scouting_sr.core.nn.inference import predict
from scouting_sr.core.nn.tensors import choose_device
from scouting_sr.core.objects.selection import select, source_rows, with_built, with_clouds
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.manifest import ModelManifest
from scouting_sr.schemas.units import is_length, magnitudes_of
from scouting_sr.schemas.values import explain


class NetworkInputs(NamedTuple):
    """Some events, made ready for the network.

    Attributes:
        events: their tables, with those that the object type builds itself.
        rows: every row of the online collection.
        selected: for each of those rows, whether it passes the selection.
        batch: the selected rows, with their clouds.
    """

    events: Events
    rows: Table
    selected: Array
    batch: Batch


class ModelBase:
    """The part of `Model` that works on tables, and knows nothing of branches or files of events.

    Attributes:
        folder: where the model is stored.
        manifest: the content of its `model.json`.
        hash: the checksum of the manifest. It identifies the model, since the manifest has the weights' checksum.
        declaration: the object type, as it was declared when the model was trained.
        setup: what the task is told about that type and the configuration.
        device: where the network runs.
        predictor: the network, with its input scaling and calibration.
        stages: the earlier models whose outputs this one reads, by object type.
    """

    def __init__(self, folder: Path, manifest: ModelManifest, manifest_hash: str, device: str) -> None:
        require_backbone(manifest.config.network.backbone, manifest.backbone_provider, folder)
        self.folder = folder
        self.manifest = manifest
        self.hash = manifest_hash
        self.declaration = ObjectType(**manifest.declaration)
        self.setup = self.declaration.setup(manifest.origin.online, manifest.config)
        self.device = choose_device(device)
        self.predictor = self._restore_predictor()
        self.predictor.module.to(self.device).eval()
        self.stages: dict[str, Self] = {}

    def _restore_predictor(self) -> Predictor:
        try:
            # Making a network draws its initial weights, which must not change the caller's random state.
            with torch.random.fork_rng(devices=[]):
                return self.declaration.task.restore(self.setup, self.manifest.state)
        except ValidationError as error:
            cause = f"The model in {self.folder} holds a state that its task does not read ({explain(error)})."
            raise DataError(cause, "Use the versions that it was trained with, or train it again.") from None

    def predict(self, batch: Batch) -> Columns:
        """Run the network on a batch, and return its outputs and `flags` as numpy arrays."""
        return predict(self.predictor, batch, self.device)

    def correct_events(self, events: Events, event_mask: Array | None = None) -> Events:
        """Return the output collections for these events.

        Args:
            events: the tables that the model reads.
            event_mask: the events to correct, by default all. The others get no rows.
        """
        collections = self.correct_inputs(self.network_inputs(events, event_mask))
        if event_mask is None:
            return collections
        return {name: table.where(event_mask[table.owners]) for name, table in collections.items()}

    def network_inputs(self, events: Events, event_mask: Array | None = None) -> NetworkInputs:
        """Select the objects and build their clouds. This is the first half of `correct_events`."""
        geometry = self.manifest.origin.online.geometry
        events = with_built(self.declaration, events)
        rows = source_rows(self.declaration, events, geometry)
        if event_mask is not None:
            rows = rows.where(event_mask[rows.owners])
        selected = select(self.declaration, rows, Counter(), keep_copies=True)
        batch = with_clouds(self.declaration, rows.where(selected), events, geometry)
        return NetworkInputs(events, rows, selected, batch)

    def correct_inputs(self, inputs: NetworkInputs) -> Events:
        """Run the network and return the output collections. This is the second half of `correct_events`.

        Unless the type has a finaliser, the only collection is "objects", with one row per online row.
        """
        predicted = self.predict(inputs.batch)
        columns = self._columns_for_all_rows(inputs, predicted)
        finaliser = self.declaration.finalise
        if finaliser is None:
            collections = {OBJECTS: Table(columns, inputs.rows.offsets)}
        else:
            rows = inputs.rows.with_columns(**columns)
            finalised = finaliser.finalise(rows, with_outputs(inputs.batch, predicted), inputs.events)
            collections = {name: _cast(finalised[name], dtypes) for name, dtypes in self._output_dtypes.items()}
        # An invalid object does not count as corrected. This must come after the finaliser, which relies on
        # `corrected` being true for exactly the rows that were given to the network.
        objects = collections[OBJECTS]
        objects.columns["corrected"] &= ~_is_invalid(objects["flags"])
        return collections

    def _columns_for_all_rows(self, inputs: NetworkInputs, predicted: Columns) -> Columns:
        """Return the outputs for all online rows. A row with no prediction keeps its online value or a default."""
        rows = inputs.rows
        selected_rows = np.flatnonzero(inputs.selected)
        failed = _failed_predictions(predicted)

        columns = {}
        for name, default in self._output_defaults.items():
            uncorrected = rows[name] if name in rows else np.full(rows.size, default)
            columns[name] = np.array(uncorrected, default.dtype)
            columns[name][selected_rows[~failed]] = predicted[name][~failed]

        valid_but_not_selected = ~inputs.selected & ~_is_invalid(rows["flags"])
        flags = rows["flags"] | valid_but_not_selected * OUTPUT_FLAGS(Flag.NOT_SELECTED)
        flags[selected_rows] = predicted["flags"] | failed * OUTPUT_FLAGS(Flag.INVALID)
        return columns | {"corrected": inputs.selected.copy(), "flags": flags}

    def empty_collections(self) -> Events:
        """Return the output collections for no events, which show the names and types of their columns."""
        return {
            name: Table({column: np.zeros(0, dtype) for column, dtype in dtypes.items()}, np.zeros(1, np.int64))
            for name, dtypes in self._output_dtypes.items()
        }

    @functools.cached_property
    def _output_defaults(self) -> dict[str, np.generic]:
        """For each output per object, its value in a row that has neither a prediction nor an online value."""
        declared = self.declaration.task.blanks()
        return {name: declared.get(name, np.float32(np.nan)) for name in self.predictor.outputs if _is_per_object(name)}

    @functools.cached_property
    def _output_dtypes(self) -> dict[str, dict[str, Any]]:
        """For each output collection, the type of each column."""
        dtypes: dict[str, dict[str, Any]] = {}
        if self.declaration.finalise is None:
            dtypes[OBJECTS] = {name: default.dtype for name, default in self._output_defaults.items()}
        else:
            for collection, schema in self.declaration.finalise.columns().items():
                dtypes[collection] = {name: spec.dtype for name, spec in schema.items()}
        dtypes[OBJECTS] |= {"corrected": np.bool_, "flags": OUTPUT_FLAGS}
        return dtypes

    def has_seen(self, events: Columns, *, by_identifiers: bool) -> Array:
        """Return for each event whether the model was trained or validated on it.

        Args:
            events: the events' identifiers, and "digest", a hash of each event's online objects.
            by_identifiers: whether the identifiers are unique, as in data. If not, only the content is compared.
        """
        key_kinds = ["digest"]
        if by_identifiers and self.manifest.origin.identifies:
            key_kinds.append("identity")
        keys = event_keys(events)
        seen = np.zeros(len(events["digest"]), bool)
        for kind in key_kinds:
            training_keys = self.training_event_keys[kind]
            # Binary search. For a key above all training keys it returns their length, which the modulo turns into
            # the valid index 0, where the comparison fails as it should.
            positions = np.searchsorted(training_keys, keys[kind]) % len(training_keys)
            seen |= training_keys[positions] == keys[kind]
        return seen

    @functools.cached_property
    def training_event_keys(self) -> Mapping[str, Array]:
        """The sorted hashes of the training and validation events, by content ("digest") and by identifiers."""
        return storage.read_arrays(self.folder, self.manifest, storage.TRAINED_ON)

    @functools.cached_property
    def expected_sizes(self) -> ExpectedSizes:
        """How large each input was in training. A file in other units is recognised by comparing with this."""
        if self.manifest.magnitudes or not self.declaration.learns:
            return self.manifest.magnitudes
        # A model of format version 1 did not record the sizes. Estimate those of lengths from its stored reference
        # inputs, which is enough to tell centimetres from millimetres.
        reference, _ = self.reference_values()
        lengths = {
            name: magnitudes_of(values)
            for table_name, table in reference.inputs.items()
            for name, values in table.columns.items()
            if is_length(self.setup.schemas[table_name][name])
        }
        return {
            f"{table_name}.{name}": lengths[name]
            for table_name, table in self.manifest.origin.online.tables.items()
            for name in table.read
            if name in lengths
        }

    def reference_values(self) -> tuple[Batch, Columns]:
        """Return a few stored inputs, and the outputs that they gave when the model was saved."""
        return storage.read_reference(self.folder, self.manifest, self.predictor)


def _is_per_object(output: str) -> bool:
    """Return whether an output has one value per object. One called TABLE.NAME has a value per row of that table."""
    return "." not in output


def _is_invalid(flags: Array) -> Array:
    return np.asarray((flags & Flag.INVALID.value) != 0)


def _cast(table: Table, dtypes: Mapping[str, Any]) -> Table:
    """Return only the listed columns of a table, in the listed types."""
    return Table({name: table[name].astype(dtype) for name, dtype in dtypes.items()}, table.offsets)


def _failed_predictions(predicted: Columns) -> Array:
    """Return which objects the predictor could not correct: it flags them, or gives an infinite value, or only NaN."""
    failed = _is_invalid(predicted["flags"])
    floats = [values for name, values in predicted.items() if _is_per_object(name) and values.dtype.kind == "f"]
    if floats:
        failed |= np.isinf(floats).any(axis=0) | np.isnan(floats).all(axis=0)
    return failed
