"""Built-in features: inputs of an object that are computed from other tables of its event.

A plugin lists them in `ObjectType(features=...)`, and `selection.source_rows` computes them. A table is a collection
such as the particle-flow candidates or the tracks, under the name that it has in the layout, the TOML file that maps
branches to fields. A cloud is the set of particles around an object. An unpromoted track is a pixel track that the
trigger did not turn into a charged particle-flow candidate.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from scouting_sr.core.expressions import parse
from scouting_sr.core.interfaces.object_type import check_names
from scouting_sr.core.interfaces.tables import Array, Columns, Events, Table, usable
from scouting_sr.core.objects.caching import once_per_chunk
from scouting_sr.core.objects.clouds import PARTICLES, Cone, cloud_in_cone
from scouting_sr.core.objects.particle_fields import Candidate, Track, TrackDetails
from scouting_sr.core.objects.selection import directions
from scouting_sr.core.transforms.inputs import Linear, Log1p
from scouting_sr.schemas.fields import Fields, FieldSpec, Schema, angle, field
from scouting_sr.schemas.values import Part

if TYPE_CHECKING:
    from scouting_sr.core.objects.particles import Particles

_READABLE_COLUMNS = [*Track.specs(), "kind"]
"""What the expression of a sum can read of each particle."""
_VERTEX = {"vertex": TrackDetails.specs()["vertex"]}
_DISTANCE_FROM_OBJECT = "hypot(eta - object.eta, wrap(phi - object.phi))"


class Direction(Fields):
    """What `Distance` reads of the other collection."""

    eta: float = field("", "Pseudorapidity", ge=-10, le=10, required=True)
    phi: float = angle(required=True)


class Distance(Part):
    """The distance in (eta, phi) from an object to the closest row of another online table.

    Args:
        to: the name of that table in a layout.
        most: the upper limit of the result. An object with no row closer than this gets this value.
    """

    to: str
    most: float = Field(1.0, gt=0)

    def tables(self) -> Mapping[str, Schema]:
        """Return the table that it reads from a file."""
        return {self.to: Direction.specs()}

    def spec(self) -> FieldSpec:
        """Return the declaration of the input."""
        description = f"Distance to the closest of the online {self.to}"
        return FieldSpec(description=description, ge=0, le=self.most, input=Linear())

    def compute(self, objects: Table, events: Events) -> Array | None:
        """Return one distance for each object, or None if the file lacks the other table."""
        if self.to not in events:
            return None
        from scouting_sr.core.objects.geometry import closest

        others = events[self.to].where(usable(events[self.to]))
        _, distance = closest(*directions(objects), *directions(others))
        return np.asarray(np.minimum(distance, self.most))


class ParticleSum(Part):
    """The sum of an expression over all candidates of the event, or over all its unpromoted tracks.

    Args:
        value: the expression. It can read pt, eta, phi, kind, dz, dxy and normChi2, as in a cloud.
        lost: sum over the unpromoted tracks, and not over the candidates.
        veto: a track with a charged candidate within this distance in (eta, phi) counts as promoted.
        unit: of the sum, for labels.

    Example:
        >>> import scouting_sr as sr
        >>> sr.ParticleSum(value="pt * cos(phi)", lost=True).spec().description
        'Sum of pt * cos(phi) over unpromoted tracks'
    """

    value: str
    lost: bool = False
    veto: float = Field(0.02, ge=0)
    unit: str = "GeV"

    def tables(self) -> Mapping[str, Schema]:
        """Return the tables that it reads from a file."""
        tables = {"candidates": Candidate.specs()}
        if self.lost:
            tables["tracks"] = Track.specs()
        return tables

    def spec(self) -> FieldSpec:
        """Return the declaration of the input."""
        description = f"Sum of {self.value} over {'unpromoted tracks' if self.lost else 'candidates'}"
        return FieldSpec(unit=self.unit, description=description, input=Linear())

    def check(self, fields: Schema) -> None:
        """Raise ValueError if the expression reads what a particle does not have."""
        check_names("a ParticleSum", self.value, _READABLE_COLUMNS)

    def compute(self, objects: Table, events: Events) -> Array | None:
        """Return the sum of each object's event, or None if the file lacks a table."""
        if not self.tables().keys() <= events.keys():
            return None
        if self.lost:
            table = events["tracks"]
            columns, is_unpromoted = once_per_chunk(events, _tracks_after_veto, self.veto)
            is_counted = usable(table) & is_unpromoted
        else:
            table = events["candidates"]
            columns = once_per_chunk(events, _packed_candidates).columns(slice(None))
            is_counted = usable(table)
        terms = np.where(is_counted, parse(self.value)(columns), 0)
        sum_per_event = np.bincount(table.owners, terms, events["event"].size)
        return sum_per_event[objects.owners]


class RingSum(Part):
    """The sum of an expression over the candidates in a ring around the object, such as an isolation.

    Args:
        value: the expression. It can read a cloud's columns, and the object's fields as `object.NAME`.
        inner: the ring's inner radius in (eta, phi).
        outer: its outer radius.
        unit: of the sum, for labels.
    """

    value: str
    inner: float = Field(0.0, ge=0)
    outer: float = Field(gt=0)
    unit: str = ""

    def tables(self) -> Mapping[str, Schema]:
        """Return the table that it reads from a file."""
        return {"candidates": Candidate.specs()}

    def spec(self) -> FieldSpec:
        """Return the declaration of the input."""
        description = f"Sum of {self.value} over candidates {self.inner:g} to {self.outer:g} away"
        return FieldSpec(unit=self.unit, description=description, input=Log1p())

    def check(self, fields: Schema) -> None:
        """Raise ValueError if the expression reads what neither a particle nor the object has."""
        check_names("a RingSum", self.value, [*_READABLE_COLUMNS, "member", *(f"object.{name}" for name in fields)])

    def compute(self, objects: Table, events: Events) -> Array | None:
        """Return one sum for each object, or None if the file lacks the candidates or a field that is read."""
        expression = parse(self.value)
        object_fields = [name.removeprefix("object.") for name in expression.names if name.startswith("object.")]
        if "candidates" not in events or not all(name in objects for name in object_fields):
            return None
        # Every candidate counts, so the limit on a cloud's size is lifted, past the check that `Cone` makes.
        most_in_event = int(np.diff(events["candidates"].offsets).max(initial=1))
        cone = Cone(radius=self.outer, tracks=0).model_copy(update={"candidates": most_in_event})
        candidates = once_per_chunk(events, _packed_candidates)
        cloud, _ = cloud_in_cone(cone, self.outer, objects, candidates, events={})
        in_cone = cloud.tables[PARTICLES]

        owners = in_cone.owners
        columns = in_cone.columns | {f"object.{name}": objects[name][owners] for name in ("eta", "phi", *object_fields)}
        in_ring = parse(_DISTANCE_FROM_OBJECT)(columns) >= self.inner
        return np.bincount(owners, np.where(in_ring, expression(columns), 0), objects.size)


class PuppiAlpha(Part):
    """PUPPI's local shape: log(1 + the sum of (pt / delta R)^2 over the nearby candidates of the leading vertex).

    It is large for a particle of the hard collision, and small for one of pile-up (Bertolini et al., arXiv:1407.6013).
    It is meant for a cloud's `features`, and works for objects too. It needs the candidates' field `vertex`.

    Args:
        radius: the largest distance in (eta, phi) of a candidate that counts.
        inner: the smallest such distance. It keeps a particle from counting itself.
        pileup: sum over the candidates of the other vertices instead, which shows how dense the pile-up is nearby.
    """

    radius: float = Field(0.4, gt=0)
    inner: float = Field(0.01, gt=0)
    pileup: bool = False

    def tables(self) -> Mapping[str, Schema]:
        """Return the table that it reads from a file."""
        return {"candidates": Candidate.specs() | _VERTEX}

    def spec(self) -> FieldSpec:
        """Return the declaration of the input."""
        return FieldSpec(description="PUPPI's local shape alpha", ge=0, input=Linear())

    def compute(self, objects: Table, events: Events) -> Array | None:
        """Return alpha at the direction of each row, or None if the candidates have no vertex association."""
        candidates = events.get("candidates")
        if candidates is None or "vertex" not in candidates:
            return None
        from scouting_sr.core.objects.geometry import inverse_square_sums

        is_source = candidates["vertex"] > 0 if self.pileup else candidates["vertex"] == 0
        sources = _rows_where(candidates, ("pt", "eta", "phi"), is_source)
        probes = (np.array(objects.offsets), np.array(objects["eta"]), np.array(objects["phi"]))
        others = (np.array(sources.offsets), np.array(sources["eta"]), np.array(sources["phi"]))
        sums = inverse_square_sums(*probes, *others, np.array(sources["pt"]), self.inner, self.radius)
        return np.asarray(np.log1p(sums))


class LeadingTracks(Part):
    """The logarithm of 1 plus the number of candidates from the event's leading vertex.

    With more of them, `PuppiAlpha` is larger everywhere in the event. It needs the candidates' field `vertex`.
    """

    def tables(self) -> Mapping[str, Schema]:
        """Return the table that it reads from a file."""
        return {"candidates": Candidate.specs() | _VERTEX}

    def spec(self) -> FieldSpec:
        """Return the declaration of the input."""
        return FieldSpec(description="log(1 + the number of candidates from the leading vertex)", input=Linear())

    def compute(self, objects: Table, events: Events) -> Array | None:
        """Return the value of each row's event, or None if the candidates have no vertex association."""
        candidates = events.get("candidates")
        if candidates is None or "vertex" not in candidates:
            return None
        counts = np.diff(_rows_where(candidates, (), candidates["vertex"] == 0).offsets)
        return np.repeat(np.log1p(counts, dtype=np.float32), np.diff(objects.offsets))


def _rows_where(table: Table, columns: Sequence[str], condition: Array) -> Table:
    """Return the usable rows that meet a condition, with only these columns and the flags."""
    narrow = Table({name: table[name] for name in (*columns, "flags")}, table.offsets)
    return narrow.where(usable(table) & condition)


def _packed_candidates(events: Events) -> "Particles":
    """Return the candidates of all events in one array, as the compiled loops take them."""
    from scouting_sr.core.objects.particles import Particles

    return Particles.of(events["candidates"])


def _tracks_after_veto(events: Events, veto: float) -> tuple[Columns, Array]:
    """Return the columns of all tracks as a cloud has them, and which of the tracks are unpromoted."""
    from scouting_sr.core.objects.particles import Particles, unpromoted

    particles = Particles.of(events["candidates"], events["tracks"])
    track_rows = slice(events["candidates"].size, None)
    is_unpromoted = unpromoted(particles, veto, exclusive=False)
    return particles.columns(track_rows), is_unpromoted[track_rows]
