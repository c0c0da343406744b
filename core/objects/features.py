"""Stock features: inputs that come from other tables."""

from collections.abc import Mapping

import numpy as np
from pydantic import Field

from scouting_sr.core.expressions import parse
from scouting_sr.core.interfaces.object_type import check_names
from scouting_sr.core.interfaces.tables import Array, Events, Table, usable
from scouting_sr.core.objects.clouds import PARTICLES, Candidate, Cone, Track
from scouting_sr.core.objects.selection import directions
from scouting_sr.core.transforms.inputs import Linear, Log1p
from scouting_sr.schemas import limits
from scouting_sr.schemas.fields import Fields, FieldSpec, Schema, angle, field
from scouting_sr.schemas.values import Part

_PARTICLE_COLUMNS = [*Track.specs(), "kind"]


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


class ParticleSum(Part):
    """The sum of an expression over the whole event's candidates or, with `lost`, over its unpromoted tracks.

    The expression can read pt, eta, phi, kind, dz, dxy and normChi2, as in a cloud.
    """

    value: str
    lost: bool = False
    veto: float = Field(0.02, ge=0)
    unit: str = "GeV"

    def tables(self) -> Mapping[str, Schema]:
        return {"candidates": Candidate.specs()} | ({"tracks": Track.specs()} if self.lost else {})

    def spec(self) -> FieldSpec:
        description = f"Sum of {self.value} over {'unpromoted tracks' if self.lost else 'candidates'}"
        return FieldSpec(unit=self.unit, description=description, input=Linear())

    def check(self, fields: Schema) -> None:
        check_names("a ParticleSum", self.value, _PARTICLE_COLUMNS)

    def compute(self, objects: Table, events: Events) -> Array | None:
        if not self.tables().keys() <= events.keys():
            return None
        from scouting_sr.core.objects import members

        particles, table = members.Particles.of(events), events["tracks" if self.lost else "candidates"]
        rows = slice(events["candidates"].size, None) if self.lost else slice(table.size)
        counted = usable(table) & (members.unpromoted(particles, self.veto, False)[rows] if self.lost else True)
        terms = parse(self.value)(dict(zip(members.COLUMNS, particles.values[:, rows], strict=True)))
        return np.bincount(table.owners, np.where(counted, terms, 0), events["event"].size)[objects.owners]


class RingSum(Part):
    """The sum of an expression over the candidates from `inner` to `outer` away from the object.

    The expression can read a cloud's columns, and the object's fields as `object.NAME`.
    """

    value: str
    inner: float = Field(0.0, ge=0)
    outer: float = Field(gt=0)
    unit: str = ""

    def tables(self) -> Mapping[str, Schema]:
        return {"candidates": Candidate.specs()}

    def spec(self) -> FieldSpec:
        description = f"Sum of {self.value} over candidates {self.inner:g} to {self.outer:g} away"
        return FieldSpec(unit=self.unit, description=description, input=Log1p())

    def check(self, fields: Schema) -> None:
        check_names("a RingSum", self.value, [*_PARTICLE_COLUMNS, "member", *(f"object.{name}" for name in fields)])

    def compute(self, objects: Table, events: Events) -> Array | None:
        value = parse(self.value)
        own = [name.removeprefix("object.") for name in value.names if name.startswith("object.")]
        if "candidates" not in events or not all(name in objects for name in own):
            return None
        cone = Cone(radius=self.outer, candidates=limits.CLOUD_SIZE // 2, tracks=0)
        near = cone.build(objects, {"candidates": events["candidates"]}, None).tables[PARTICLES]
        owners = near.owners
        columns = near.columns | {f"object.{name}": objects[name][owners] for name in ("eta", "phi", *own)}
        distance = parse("hypot(eta - object.eta, wrap(phi - object.phi))")(columns)
        return np.bincount(owners, np.where(distance >= self.inner, value(columns), 0), objects.size)
