"""The built-in cloud builders. A cloud is the set of particles around an object, which the network reads.

It holds the highest-pt particle-flow candidates, and then the highest-pt unpromoted tracks. An unpromoted track is a
pixel track that the trigger did not turn into a charged particle-flow candidate. A link table is a collection in the
file whose rows say which candidate is a constituent of which object.

A plugin chooses a builder with `ObjectType(cloud=...)`, and `selection.with_clouds` runs it. A layout, the user's TOML
file that maps branches to fields, can override the radius. The loops are in `members`, which is imported late because
it loads numba.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from scouting_sr.core.interfaces.evidence import Ablation
from scouting_sr.core.interfaces.object_type import check_names
from scouting_sr.core.interfaces.parts import Cloud, Rule
from scouting_sr.core.interfaces.tables import Array, Batch, Events, Table
from scouting_sr.core.objects.kinds import NEGATIVE as NEGATIVE
from scouting_sr.core.objects.kinds import NEUTRAL as NEUTRAL
from scouting_sr.core.objects.kinds import PHOTON as PHOTON
from scouting_sr.core.objects.kinds import POSITIVE as POSITIVE
from scouting_sr.core.objects.kinds import TRACK as TRACK
from scouting_sr.core.objects.particle_fields import Candidate, Link, Particle, RelativeParticle, Track
from scouting_sr.schemas import limits
from scouting_sr.schemas.fields import FieldSpec, Schema
from scouting_sr.schemas.values import Part

if TYPE_CHECKING:
    from scouting_sr.core.objects.particles import Particles

PARTICLES = "particles"
"""The name of the cloud's table in a batch."""


class Cone(Part):
    """A cloud of the highest-pt candidates around an object, followed by its highest-pt unpromoted tracks.

    A track is unpromoted if the trigger made no charged candidate of it. Distances are in the (eta, phi) plane.

    Args:
        radius: of the cone. A layout's `cloud_radius` replaces it.
        candidates: the most candidates in a cloud.
        tracks: the most unpromoted tracks in a cloud. With 0, no tracks are read.
        veto: a track with a charged candidate within this distance counts as promoted.
        exclusive: a candidate vetoes only the track closest to it, so that an unpromoted track nearby is kept.
        margin: neutral candidates and tracks are taken this much further out, since a track bends in or out of the
            cone on its way to the calorimeter.
        alone: hide the other daughter of a decay, such as the second lepton of a Z, from which a network could learn
            the parent's mass. Of the charged candidates only the object's own is kept, and any particle that is
            closer to another object of this type is dropped.
        relative: give the network each particle's distance from the object and its share of the object's pt, and
            not its own azimuth.
        extra: more inputs of each particle, as formulas. One that reads a field which the files lack is left out,
            and the model says so.

    Example:
        >>> import scouting_sr as sr
        >>> list(sr.Cone(radius=0.4, tracks=0).tables())
        ['candidates']
    """

    radius: float = Field(gt=0)
    candidates: int = Field(50, ge=1, le=limits.CLOUD_SIZE // 2)
    tracks: int = Field(30, ge=0, le=limits.CLOUD_SIZE // 2)
    veto: float = Field(0.01, ge=0)
    exclusive: bool = True
    margin: float = Field(0.0, ge=0)
    alone: bool = False
    relative: bool = True
    extra: dict[str, FieldSpec] = Field(default_factory=dict)

    def tables(self) -> Mapping[str, Schema]:
        """Return the tables that it reads from a file."""
        tables = {"candidates": Candidate.specs()}
        if self.tracks:
            tables["tracks"] = Track.specs()
        return tables

    def schemas(self) -> Mapping[str, Schema]:
        """Return the fields of the cloud's one table."""
        return {PARTICLES: {**self._built_in_fields(), **self.extra}}

    def _built_in_fields(self) -> Schema:
        return RelativeParticle.specs() if self.relative else Particle.specs()

    def check(self, fields: Schema) -> None:
        """Raise ValueError if an extra input is incomplete, or reads what neither a particle nor the object has."""
        built_in = self._built_in_fields()
        readable = [*built_in, *(f"object.{name}" for name in fields)]
        for name, spec in self.extra.items():
            if name not in built_in and not (spec.formula and spec.input):
                raise ValueError(f"the cloud's extra '{name}' needs both a formula and an input transform")
            check_names(f"the formula of the cloud's extra '{name}'", spec.formula, readable)
            readable.append(name)

    def describe(self, tables: Mapping[str, Any]) -> str | None:
        """Return in words the cloud that a file with these tables gives, or None if it has no candidates."""
        if "candidates" not in tables:
            return None
        members = "constituents" if "constituents" in tables else "candidates in a cone"
        return f"{members}, {'with' if 'tracks' in tables else 'without'} unpromoted tracks"

    def build(self, objects: Table, events: Events, radius: float | None) -> Cloud:
        """Return the clouds of these objects. `radius` is the layout's, if it sets one."""
        from scouting_sr.core.objects.particles import Particles

        particles = Particles.of(events["candidates"], events.get("tracks"))
        return cloud_in_cone(self, radius or self.radius, objects, particles, events)

    def ablations(self, example: Batch) -> Mapping[str, Ablation]:
        """Return a function that removes the tracks from a batch, to measure their worth, if `example` has any."""
        has_tracks = np.any(example.inputs[PARTICLES]["kind"] == TRACK)
        return {"no pixel tracks": _without_tracks} if has_tracks else {}


def cloud_in_cone(cone: Cone, radius: float, objects: Table, particles: "Particles", events: Events) -> Cloud:
    """Return the clouds of objects, given the candidates and tracks as one `Particles` array.

    Of `events` it reads the link table "constituents", and for `Cone.alone` the table "online", if they are there.
    """
    from scouting_sr.core.objects import members

    axes = members.Axes(objects.owners, objects["row"], np.array(objects["eta"]), np.array(objects["phi"]))
    links = members.Links.of(events.get("constituents"))
    neighbours = members.Neighbours.of(events.get("online") if cone.alone else None)
    settings = members.ConeSettings(
        radius=radius,
        outer_radius=radius + cone.margin,
        veto=cone.veto,
        exclusive=cone.exclusive,
        most_candidates=cone.candidates,
        most_tracks=cone.tracks,
        alone=cone.alone,
    )
    rows, is_member, offsets, flags = members.collect(axes, particles, links, neighbours, settings)
    columns = particles.take(rows)
    if cone.relative:
        columns["member"] = is_member
    return Cloud({PARTICLES: Table(columns, offsets)}, flags)


def _without_tracks(batch: Batch) -> Batch:
    particles = batch.inputs[PARTICLES]
    return replace(batch, inputs=batch.inputs | {PARTICLES: particles.where(particles["kind"] != TRACK)})


class LinksPointAtTheirObjects(Part):
    """The rule that an object's constituents lie where the object does."""

    radius: float

    def about(self) -> tuple[str, str]:
        """Return the field that the rule judges, and what to tell the user about values that break it."""
        return "constituents.object", (
            f"link an object of radius {self.radius:g} to particles that lie elsewhere. Either the objects or the "
            "candidates were cut or re-sorted after the links were made, or the objects are wider than that. Make the "
            "links again. Or train a model with `constituents = false`, or with a `cloud_radius`, in the layout's "
            "section that is named after the object type"
        )

    def broken(self, events: Events) -> Array:
        """Return for each link whether it breaks the rule."""
        if "candidates" not in events:
            return np.zeros(events["constituents"].size, bool)
        from scouting_sr.core.objects.links import misdirected_links

        return misdirected_links(events, self.radius)


class Constituents(Cone):
    """A cloud of the candidates that a link table assigns to the object, followed by the tracks in its cone.

    It takes the arguments of `Cone`, and acts as one on a file that has no link table.
    """

    def tables(self) -> Mapping[str, Schema]:
        """Return the tables that it reads from a file."""
        return {**super().tables(), "constituents": Link.specs()}

    def rules(self, radius: float | None) -> Sequence[Rule]:
        """Return the check of the links. `radius` is the layout's, if it sets one."""
        return [LinksPointAtTheirObjects(radius=radius or self.radius)]
