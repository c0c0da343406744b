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
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from scouting_sr.core.interfaces.evidence import Ablation
from scouting_sr.core.interfaces.object_type import check_names
from scouting_sr.core.interfaces.parts import Cloud, Feature, Rule
from scouting_sr.core.interfaces.tables import Array, Batch, Columns, Events, Table
from scouting_sr.core.objects.kinds import PARTICLE_COLUMNS, TRACK
from scouting_sr.core.objects.particle_fields import (
    Candidate,
    DetailedParticle,
    Link,
    Particle,
    RelativeParticle,
    Track,
    TrackDetails,
)
from scouting_sr.schemas import limits
from scouting_sr.schemas.fields import DeclaredFields, FieldSpec, Schema
from scouting_sr.schemas.values import Part, slot

if TYPE_CHECKING:
    from scouting_sr.core.objects.particles import Particles

PARTICLES = "particles"
"""The name of the cloud's table in a batch."""

# Particle Data Group codes.
_ELECTRON = 11
_MUON = 13


class Cone(Part):
    """A cloud of the highest-pt candidates around an object, followed by its highest-pt unpromoted tracks.

    A track is unpromoted if the trigger made no charged candidate of it. Distances are in the (eta, phi) plane.

    Args:
        radius: of the cone. A layout's `cloud_radius` replaces it.
        candidates: the most candidates in a cloud. `sr prepare` says how many clouds this and the next limit cut.
        tracks: the most unpromoted tracks in a cloud. With 0, no tracks are read.
        veto: a track with a charged candidate within this distance counts as promoted.
        exclusive: a candidate vetoes only the track closest to it, so that an unpromoted track nearby is kept.
        margin: neutral candidates and tracks are taken this much further out, since a track bends in or out of the
            cone on its way to the calorimeter.
        charged_margin: take the charged candidates in the margin too.
        alone: hide the other daughter of a decay, such as the second lepton of a Z, from which a network could learn
            the parent's mass. Of the charged candidates only the object's own is kept, and any particle that is
            closer to another object of this type is dropped.
        relative: give the network each particle's distance from the object and its share of the object's pt, and
            not its own azimuth. It then also gets the vertex association and the quality of its track, if known.
        fields: more fields to read of each particle, as a `Fields` class. A layout gives them under [candidates] and
            [tracks]. One that a file has for only one of the two is missing for the other.
        features: more inputs of each particle that are computed from the whole event, such as `PuppiAlpha`.
        extra: more inputs of each particle, as formulas. One that reads a field which the files lack is left out,
            and the model says so.

    Example:
        >>> import scouting_sr as sr
        >>> list(sr.Cone(radius=0.4, tracks=0).tables())
        ['candidates']
    """

    radius: float = Field(gt=0)
    candidates: int = Field(256, ge=1, le=limits.CLOUD_SIZE // 2)
    tracks: int = Field(128, ge=0, le=limits.CLOUD_SIZE // 2)
    veto: float = Field(0.01, ge=0)
    exclusive: bool = True
    margin: float = Field(0.0, ge=0)
    charged_margin: bool = False
    alone: bool = False
    relative: bool = True
    fields: DeclaredFields = Field(default_factory=dict)
    features: dict[str, Annotated[Feature, slot(Feature)]] = Field(default_factory=dict)
    extra: dict[str, FieldSpec] = Field(default_factory=dict)

    def tables(self) -> Mapping[str, Schema]:
        """Return the tables that it reads from a file."""
        further_fields = (TrackDetails.specs() if self.relative else {}) | self.fields
        tables: dict[str, Schema] = {"candidates": Candidate.specs() | further_fields}
        if self.tracks:
            tables["tracks"] = Track.specs() | further_fields
        for feature in self.features.values():
            for name, schema in feature.tables().items():
                tables[name] = {**schema, **tables.get(name, {})}
        return tables

    def schemas(self) -> Mapping[str, Schema]:
        """Return the fields of the cloud's one table."""
        return {PARTICLES: {**self._fields_before_extra(), **self.extra}}

    def _fields_before_extra(self) -> Schema:
        built_in = RelativeParticle.specs() | DetailedParticle.specs() if self.relative else Particle.specs()
        return built_in | self.fields | {name: feature.spec() for name, feature in self.features.items()}

    def check(self, fields: Schema) -> None:
        """Raise ValueError if an extra input is incomplete, or reads what neither a particle nor the object has."""
        for name, spec in self.fields.items():
            if name in Particle.specs() or spec.formula or spec.dtype == "uint64":
                raise ValueError(
                    f"the cloud's field '{name}' must be a new name for a number in the files; formulas go in `extra`"
                )
        built_in = self._fields_before_extra()
        readable = [*built_in, *(f"object.{name}" for name in fields)]
        for name, spec in self.extra.items():
            if name not in built_in and not (spec.formula and spec.input):
                raise ValueError(
                    f"the cloud's extra '{name}' needs both a formula and an input transform; "
                    "a field that is read from the files goes in the cloud's `fields`"
                )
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
        cloud, rows = cloud_in_cone(self, radius or self.radius, objects, particles, events)
        table = cloud.tables[PARTICLES].with_columns(**self._further_columns(events, rows))
        # A feature takes the particles as it would take objects: grouped by event.
        by_event = Table(table.columns, table.offsets[objects.offsets])
        for name, feature in self.features.items():
            values = feature.compute(by_event, events)
            if values is not None:
                table = table.with_columns(**{name: values.astype(np.float32, copy=False)})
        return cloud._replace(tables={PARTICLES: table})

    def _further_columns(self, events: Events, rows: Array) -> Columns:
        """Return what the files have of the clouds' particles beyond `PARTICLE_COLUMNS`.

        Args:
            events: the online tables.
            rows: of each particle, counted through the candidates and then through the tracks.
        """
        sources = [events[name] for name in ("candidates", "tracks") if name in events]
        names = dict.fromkeys(name for source in sources for name in source.columns)
        columns = {}
        for name in [name for name in names if name not in (*PARTICLE_COLUMNS, "flags")]:
            parts = [source[name] if name in source else np.full(source.size, np.nan, np.float32) for source in sources]
            columns[name] = (np.concatenate(parts) if len(parts) > 1 else parts[0]).take(rows)
        codes = columns.pop("pdgId", None)
        if self.relative and codes is not None:
            species = np.abs(codes)
            columns["lepton"] = (species == _ELECTRON).astype(np.float32) - (species == _MUON)
        return columns

    def ablations(self, example: Batch) -> Mapping[str, Ablation]:
        """Return a function that removes the tracks from a batch, to measure their worth, if `example` has any."""
        has_tracks = np.any(example.inputs[PARTICLES]["kind"] == TRACK)
        return {"no pixel tracks": _without_tracks} if has_tracks else {}


def cloud_in_cone(
    cone: Cone, radius: float, objects: Table, particles: "Particles", events: Events
) -> tuple[Cloud, Array]:
    """Return the clouds of objects, and the row of each of their particles in the array `particles`.

    Of `events` it reads the link table "constituents", and for `Cone.alone` the table "online", if they are there.
    """
    from scouting_sr.core.objects import members

    axes = members.Axes(objects.owners, objects["row"], np.array(objects["eta"]), np.array(objects["phi"]))
    links = members.Links.of(events.get("constituents"))
    neighbours = members.Neighbours.of(events.get("online") if cone.alone else None)
    settings = members.ConeSettings(
        radius=radius,
        outer_radius=radius + cone.margin,
        charged_margin=cone.charged_margin,
        veto=cone.veto,
        exclusive=cone.exclusive,
        most_candidates=cone.candidates,
        most_tracks=cone.tracks,
        alone=cone.alone,
    )
    rows, is_member, offsets, flags, is_cut = members.collect(axes, particles, links, neighbours, settings)
    columns = particles.take(rows)
    if cone.relative:
        columns["member"] = is_member
    return Cloud({PARTICLES: Table(columns, offsets)}, flags, is_cut), rows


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
