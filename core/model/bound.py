"""A model bound to one source, together with its earlier stages."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from scouting_sr.core.dataset import identity
from scouting_sr.core.interfaces.tables import CORRECTED, OBJECTS, Array, Events, Flag, Table
from scouting_sr.core.io.columns import Chunk
from scouting_sr.core.io.layouts.for_model import rebind
from scouting_sr.core.io.layouts.reader import EventReader
from scouting_sr.core.io.sources import Source
from scouting_sr.schemas.layout import Layout
from scouting_sr.schemas.units import LEAST_EVENTS

if TYPE_CHECKING:
    from scouting_sr.core.model.model import Gathered, Model


class ModelBinder:
    """Binds models to a source, each once, so that one which is also a later one's stage runs once."""

    def __init__(
        self,
        source: Source,
        layout: Layout | None = None,
        *,
        allow_other_kind: bool = False,
        trusted_units: Sequence[str] = (),
    ) -> None:
        self.source, self.layout, self.allow_other_kind = source, layout, allow_other_kind
        self._trusted_units = trusted_units
        self._bound: dict[str, Bound] = {}

    def bind(self, model: "Model") -> "Bound":
        """Raises if the model should not be applied to the source."""
        if model.hash not in self._bound:
            origin = model.manifest.origin
            binding = rebind(
                model.declaration, origin, self.source, self.layout, allow_other_kind=self.allow_other_kind
            )
            stages = BoundStages({name: self.bind(model.stages[name]) for name in origin.stages})
            binding = binding.replace(trusted_units=(*binding.trusted_units, *self._trusted_units))
            reader = EventReader(model.declaration, binding, measure_units=self.source.entries >= LEAST_EVENTS)
            self._bound[model.hash] = Bound(model, reader, stages)
        return self._bound[model.hash]

    @property
    def branches(self) -> set[str]:
        return {branch for bound in self._bound.values() for branch in bound.reader.branches}

    def refuse_misread(self) -> None:
        """Raise if what has been read shows that the source is not what the models take it for."""
        for bound in self._bound.values():
            bound.refuse_misread(self.source.name)


@dataclass
class _Work:
    chunk: Chunk
    events: Events
    gathered: "Gathered | None" = None
    corrected: Events | None = None


class Bound:
    def __init__(self, model: "Model", reader: EventReader, stages: "BoundStages") -> None:
        self.model, self.reader, self.stages = model, reader, stages
        self._recent: deque[_Work] = deque(maxlen=2)

    def events(self, chunk: Chunk) -> Events:
        return self._work(chunk).events

    def gathered(self, chunk: Chunk) -> "Gathered":
        """One thread may ask this of the next chunk while another still corrects the last."""
        work = self._work(chunk)
        work.gathered = work.gathered or self.model.gather(work.events)
        return work.gathered

    def corrected(self, chunk: Chunk) -> Events:
        work = self._work(chunk)
        work.corrected = work.corrected or self.model.correct_gathered(self.gathered(chunk))
        return work.corrected

    def refuse_misread(self, file: str) -> None:
        """Raise for a field in another unit than in training, or for links that point at the wrong particles.

        Invalid rows are only flagged, unless they are the majority.
        """
        for problem in self.reader.problems(file, 0.5, least=20, expected=self.model.expected_sizes):
            raise problem

    def _work(self, chunk: Chunk) -> _Work:
        for work in self._recent.copy():
            if work.chunk is chunk:
                return work
        self._recent.append(work := _Work(chunk, self.reader.read(chunk) | self.stages.read(chunk)))
        return work


class BoundStages:
    def __init__(self, stages: Mapping[str, Bound]) -> None:
        self._stages = stages

    @property
    def branches(self) -> set[str]:
        return {branch for bound in self._stages.values() for branch in bound.reader.branches | bound.stages.branches}

    def read(self, chunk: Chunk) -> Events:
        """Each stage's corrected objects, once each, with their online values as `online.NAME`.

        The rows that were invalid are in `TYPE.invalid`, so that a later stage can flag their events.
        What a finaliser made comes whole, so that indices hold, with its other collections as `TYPE.NAME`.
        """
        tables: Events = {}
        for name, bound in self._stages.items():
            found, online = bound.corrected(chunk), bound.events(chunk).get("online", Table({}))
            if bound.model.declaration.finalise:
                tables |= {CORRECTED + name + f".{key}" * (key != OBJECTS): table for key, table in found.items()}
                continue
            table = found[OBJECTS]
            before = {f"online.{field}": online[field] for field in bound.model.predictor.outputs if field in online}
            tables[CORRECTED + name] = table.with_columns(**before).where(
                table["corrected"] & (table["flags"] & Flag.COPY.value == 0)
            )
            tables[f"{CORRECTED}{name}.invalid"] = table.where(table["flags"] & Flag.INVALID.value != 0)
        return tables

    def refuse_misread(self, file: str) -> None:
        for bound in self._stages.values():
            bound.refuse_misread(file)
            bound.stages.refuse_misread(file)

    def seen(self, chunk: Chunk) -> Array:
        """Whether any stage was trained or validated on each event."""
        seen = np.zeros(chunk.size, bool)
        for bound in self._stages.values():
            events, anchor = bound.events(chunk), bound.model.declaration.anchor
            digest = identity.digest(events[anchor], identity.leading_fields(bound.model.declaration, anchor))
            keys = identity.identifiers(events["event"]) | {"digest": digest}
            seen |= bound.model.has_seen(keys, by_identifiers=bound.reader.binding.identified) | bound.stages.seen(
                chunk
            )
        return seen
