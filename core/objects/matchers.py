"""Stock matchers."""

import numpy as np
from pydantic import Field

from scouting_sr.core.interfaces.tables import Array, Table
from scouting_sr.core.objects.selection import directions
from scouting_sr.schemas.values import Part


class Nearest(Part):
    """The closest offline object within a radius in the fields `on`, which are an eta and a phi.

    With `exclusive`, each offline object is used once, closest pairs first. Without, it may serve several.
    """

    within: float = Field(gt=0)
    on: tuple[str, str] = ("eta", "phi")
    exclusive: bool = True

    def fields(self) -> tuple[str, ...]:
        return self.on

    def match(self, online: Table, offline: Table, radius: float | None) -> Array:
        from scouting_sr.core.objects import geometry

        sides = (*directions(online, *self.on), *directions(offline, *self.on))
        if self.exclusive:
            return np.asarray(geometry.one_to_one(*sides, radius or self.within))
        rows, distance = geometry.closest(*sides)
        return np.where(distance < (radius or self.within), rows, -1)


class SameEvent(Part):
    """For a type with one object per event: the event's offline object."""

    def fields(self) -> tuple[str, ...]:
        return ()

    def match(self, online: Table, offline: Table, radius: float | None) -> Array:
        return np.where(np.diff(offline.offsets) > 0, offline.offsets[:-1], -1)[online.owners]
