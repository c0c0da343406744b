"""Stock features: inputs that come from other tables."""

from collections.abc import Mapping

import numpy as np
from pydantic import Field

from scouting_sr.core.interfaces.tables import Array, Events, Table
from scouting_sr.core.objects.selection import directions, usable
from scouting_sr.core.transforms.inputs import Linear
from scouting_sr.schemas.fields import Fields, FieldSpec, Schema, angle, field
from scouting_sr.schemas.values import Part


class Direction(Fields):
    eta: float = field("", "Pseudorapidity", ge=-10, le=10, required=True)
    phi: float = angle(required=True)


class Distance(Part):
    """The distance in (eta, phi) to the closest row of the table `to`, or `most` if none is closer."""

    to: str
    most: float = Field(1.0, gt=0)

    def tables(self) -> Mapping[str, Schema]:
        return {self.to: Direction.specs()}

    def spec(self) -> FieldSpec:
        description = f"Distance to the closest of the online {self.to}"
        return FieldSpec(description=description, ge=0, le=self.most, input=Linear())

    def compute(self, objects: Table, events: Events) -> Array | None:
        if self.to not in events:
            return None
        from scouting_sr.core.objects.geometry import closest

        others = events[self.to].where(usable(events[self.to]))
        return np.asarray(np.minimum(closest(*directions(objects), *directions(others))[1], self.most))
