"""`BoundModel`: a model together with the reader that gets its inputs from one source, a tree or an array of events.

To bind a model is to work out, from its layout, which branches of the source give each input field. `Model.correct`,
`sr apply` and the dataset builder all do so through `ModelBinder`. An earlier stage is a trained model whose outputs
another model reads, as a model of the missing momentum reads corrected objects. A finaliser is an optional step that
adjusts a model's outputs across a whole event.

Events come in chunks. All that is computed for a chunk is cached in its `ChunkResults`, which the caller makes and
passes to each model. A model whose outputs are needed twice therefore runs once, and different threads can work on
different chunks.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from scouting_sr.core.dataset import identity
from scouting_sr.core.interfaces.tables import CORRECTED, OBJECTS, Array, Events, Flag, Table
from scouting_sr.core.io.columns import Chunk
from scouting_sr.core.io.layouts.for_model import bind_for_model
from scouting_sr.core.io.layouts.reader import EventReader
from scouting_sr.core.io.sources import Source
from scouting_sr.core.model.base import ModelBase, NetworkInputs
from scouting_sr.schemas.layout import Layout
from scouting_sr.schemas.units import LEAST_EVENTS

# Rows with invalid values are only flagged, unless they are the majority and more than a handful.
_MAX_INVALID_FRACTION = 0.5
_MIN_INVALID_TO_REFUSE = 20


@dataclass(frozen=True)
class ChunkResults:
    """One chunk of events, and the results of each step so far, by the hash of the model."""

    chunk: Chunk
    events: dict[str, Events] = field(default_factory=dict)
    network_inputs: dict[str, NetworkInputs] = field(default_factory=dict)
    corrected: dict[str, Events] = field(default_factory=dict)


@dataclass(frozen=True)
class BoundModel:
    """A model and its earlier stages, ready to read one source. `ModelBinder` makes these.

    The steps are `read`, `network_inputs` and `correct`. Each does the earlier ones if they are still missing.
    """

    model: ModelBase
    reader: EventReader
    stages: Mapping[str, "BoundModel"]

    def events(self, chunk: Chunk) -> Events:
        """Return the model's input tables for a chunk that no other model works on."""
        return self.read(ChunkResults(chunk))

    def read(self, results: ChunkResults) -> Events:
        """Return the model's input tables: those from the source, and the outputs of its earlier stages."""
        if self.model.hash not in results.events:
            results.events[self.model.hash] = self.reader.read(results.chunk) | outputs_of_stages(self.stages, results)
        return results.events[self.model.hash]

    def network_inputs(self, results: ChunkResults) -> NetworkInputs:
        """Return the selected objects, each with its cloud of particles."""
        if self.model.hash not in results.network_inputs:
            results.network_inputs[self.model.hash] = self.model.network_inputs(self.read(results))
        return results.network_inputs[self.model.hash]

    def correct(self, results: ChunkResults) -> Events:
        """Return the model's output collections."""
        if self.model.hash not in results.corrected:
            results.corrected[self.model.hash] = self.model.correct_inputs(self.network_inputs(results))
        return results.corrected[self.model.hash]

    def has_seen(self, results: ChunkResults) -> Array:
        """Return for each event whether this model, or any of its stages, was trained or validated on it."""
        events = self.read(results)
        declaration = self.model.declaration
        # The digest is a hash of an event's rows in the anchor, the type's main table. It recognises the event even
        # if run and event numbers are missing.
        hashed_fields = identity.digest_fields(declaration, declaration.anchor)
        digest = identity.digest(events[declaration.anchor], hashed_fields)
        keys = identity.identifiers(events["event"]) | {"digest": digest}
        seen = self.model.has_seen(keys, by_identifiers=self.reader.binding.identified)
        return np.asarray(seen | seen_by_stages(self.stages, results))

    def refuse_misread(self, file: str) -> None:
        """Raise if the values read so far are in other units than in training, or if most of them are invalid."""
        problems = self.reader.problems(
            file, _MAX_INVALID_FRACTION, least=_MIN_INVALID_TO_REFUSE, expected=self.model.expected_sizes
        )
        if problems:
            raise problems[0]


class ModelBinder:
    """Makes one `BoundModel` for each model that is used on a source, however many later stages share it.

    Args:
        source: the events.
        layout: replaces the layout that each model was trained with.
        allow_other_kind: accept simulation for a model that was trained on data, or the reverse.
        trusted_units: fields whose values are right, although they look like another unit.
    """

    def __init__(
        self,
        source: Source,
        layout: Layout | None = None,
        *,
        allow_other_kind: bool = False,
        trusted_units: Sequence[str] = (),
    ) -> None:
        self.source = source
        self.layout = layout
        self._allow_other_kind = allow_other_kind
        self._trusted_units = trusted_units
        self._bound_models: dict[str, BoundModel] = {}

    def bind(self, model: ModelBase) -> BoundModel:
        """Bind a model and its stages. Raise if the source lacks their inputs, or mixes up data and simulation."""
        if model.hash in self._bound_models:
            return self._bound_models[model.hash]
        origin = model.manifest.origin
        binding = bind_for_model(
            model.declaration, origin, self.source, self.layout, allow_other_kind=self._allow_other_kind
        )
        binding = binding.replace(trusted_units=(*binding.trusted_units, *self._trusted_units))
        stages = {name: self.bind(model.stages[name]) for name in origin.stages}
        has_enough_events_to_check_units = self.source.entries >= LEAST_EVENTS
        reader = EventReader(model.declaration, binding, measure_units=has_enough_events_to_check_units)
        bound = BoundModel(model, reader, stages)
        self._bound_models[model.hash] = bound
        return bound

    @property
    def branches(self) -> set[str]:
        """The branches that the bound models read."""
        return {branch for bound in self._bound_models.values() for branch in bound.reader.branches}

    def refuse_misread(self, file: str) -> None:
        """Raise if any model has read values in wrong units, or mostly invalid ones. `file` is for the message."""
        for bound in self._bound_models.values():
            bound.refuse_misread(file)


def outputs_of_stages(stages: Mapping[str, BoundModel], results: ChunkResults) -> Events:
    """Run earlier stages, given by object type, and return the tables that a later stage reads."""
    tables: Events = {}
    for type_name, stage in stages.items():
        if stage.model.declaration.finalise:
            tables |= _finalised_tables(type_name, stage.correct(results))
        else:
            tables |= _corrected_objects(type_name, stage, results)
    return tables


def seen_by_stages(stages: Mapping[str, BoundModel], results: ChunkResults) -> Array:
    """Return for each event whether any of these models was trained or validated on it."""
    seen = np.zeros(results.chunk.size, bool)
    for stage in stages.values():
        seen |= stage.has_seen(results)
    return seen


def _finalised_tables(type_name: str, collections: Events) -> Events:
    """Rename a finaliser's collections to `corrected.TYPE` and `corrected.TYPE.NAME`.

    No row is dropped, so that indices from one collection into another stay valid.
    """
    main_name = CORRECTED + type_name
    return {main_name if name == OBJECTS else f"{main_name}.{name}": table for name, table in collections.items()}


def _corrected_objects(type_name: str, stage: BoundModel, results: ChunkResults) -> Events:
    """Return a stage's corrected objects without duplicates, with their online values as columns `online.NAME`.

    The invalid rows are in a second table, `corrected.TYPE.invalid`, so that a later stage can flag their events.
    """
    objects = stage.correct(results)[OBJECTS]
    online = stage.read(results).get("online", Table({}))
    online_values = {f"online.{name}": online[name] for name in stage.model.predictor.outputs if name in online}
    is_duplicate = (objects["flags"] & Flag.COPY.value) != 0
    is_invalid = (objects["flags"] & Flag.INVALID.value) != 0
    return {
        CORRECTED + type_name: objects.with_columns(**online_values).where(objects["corrected"] & ~is_duplicate),
        f"{CORRECTED}{type_name}.invalid": objects.where(is_invalid),
    }
