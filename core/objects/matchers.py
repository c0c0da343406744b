"""Built-in matchers, which find the offline partner of each online object.

A plugin chooses one with `sr.Residuals(match=...)`, and it runs when the dataset is prepared. The argument `radius` is
the `match_radius` of the user's layout, the TOML file that maps branches to fields, or None if that sets none.

To offer a new one to plugins as `sr.Name`, list it in `__init__.pyi`.
"""

import numpy as np
from pydantic import Field

from scouting_sr.core.interfaces.tables import Array, Table
from scouting_sr.core.objects.selection import directions
from scouting_sr.schemas.values import Part


class Nearest(Part):
    """Match each online object to the closest offline object of its event.

    Args:
        within: the largest distance in (eta, phi) of a match. A layout's `match_radius` replaces it.
        on: the names of the fields that serve as eta and phi.
        exclusive: use each offline object once, closest pairs first. Otherwise it may serve several online objects.
    """

    within: float = Field(gt=0)
    on: tuple[str, str] = ("eta", "phi")
    exclusive: bool = True

    def fields(self) -> tuple[str, ...]:
        """Return the fields that it reads on both sides."""
        return self.on

    def match(self, online: Table, offline: Table, radius: float | None) -> Array:
        """Return for each online row its partner's row in `offline`, or -1."""
        from scouting_sr.core.objects import geometry

        online_directions = directions(online, *self.on)
        offline_directions = directions(offline, *self.on)
        within = radius or self.within
        if self.exclusive:
            return np.asarray(geometry.one_to_one(*online_directions, *offline_directions, within))
        closest_rows, distance = geometry.closest(*online_directions, *offline_directions)
        return np.where(distance < within, closest_rows, -1)


class SameEvent(Part):
    """Match an online object to the offline object of its event. It is for types with one object per event."""

    def fields(self) -> tuple[str, ...]:
        """Return no fields, since it reads none."""
        return ()

    def match(self, online: Table, offline: Table, radius: float | None) -> Array:
        """Return for each online row the first row of `offline` in its event, or -1 if there is none."""
        has_offline = np.diff(offline.offsets) > 0
        partner_in_event = np.where(has_offline, offline.offsets[:-1], -1)
        return partner_in_event[online.owners]
