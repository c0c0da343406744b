"""The same objects as the trigger, the model and the offline reconstruction see them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from scouting_sr.core.interfaces.predictor import ERROR
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Columns, Table, concatenate
from scouting_sr.core.objects.selection import cuts, passes
from scouting_sr.core.tasks.residuals.spectrum import Flattening
from scouting_sr.core.tasks.residuals.targets import error
from scouting_sr.schemas.fields import Schema

VIEWS = ("online", "corrected")


@dataclass(frozen=True)
class Views:
    online: Columns
    corrected: Columns
    offline: Columns
    meta: Columns

    @classmethod
    def of(cls, scored: Iterable[tuple[Batch, Columns]]) -> "Views":
        """From batches and their outputs. Clouds are let go. No batches give views with no columns."""
        parts = [
            (batch.objects.columns, outputs, batch.labels.get(OBJECTS, {}), batch.meta) for batch, outputs in scored
        ]
        return cls(*map(concatenate, zip(*parts or [({},) * 4], strict=True)))

    def __len__(self) -> int:
        return len(self.meta.get("weight", ()))

    @property
    def weight(self) -> Array:
        return np.asarray(self.meta["weight"])

    def take(self, rows: Array) -> "Views":
        sides = (self.online, self.corrected, self.offline, self.meta)
        return Views(*({name: column[rows] for name, column in side.items()} for side in sides))

    def regions(self, regions: Mapping[str, str]) -> dict[str, Array]:
        """Those that the files' fields can decide."""
        return {name: passes(text, Table(self.online)) for name, text in regions.items() if cuts(text, self.online)}

    def response(self, name: str, view: str = "corrected") -> Array:
        return np.asarray(getattr(self, view)[name] / self.offline[name])

    def flattening(self, flattening: Flattening | None, scale: str) -> Array:
        if flattening is None:
            return np.ones(len(self), np.float32)
        return np.asarray(flattening.weights(self.online[scale], self.offline[scale]))

    def pulls(self, schema: Schema) -> Columns:
        """Each error over its uncertainty. An output that is never wrong has none."""
        names = [name for name in self.offline if np.nan_to_num(self.corrected.get(name + ERROR, 0)).any()]
        return {n: error(schema[n], self.corrected[n], self.offline[n]) / self.corrected[n + ERROR] for n in names}
