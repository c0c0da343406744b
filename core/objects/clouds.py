"""Stock cloud builders: the hardest candidates and unpromoted tracks of each object, as one packed table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field

from scouting_sr.core.interfaces.object_type import check_names
from scouting_sr.core.interfaces.parts import Cloud, Rule
from scouting_sr.core.interfaces.tables import Array, Batch, Events, Table
from scouting_sr.core.transforms.inputs import Linear, Log, Log1p, OneHot, SinCos
from scouting_sr.schemas import limits
from scouting_sr.schemas.fields import Fields, FieldSpec, Schema, angle, field
from scouting_sr.schemas.values import Part

PARTICLES = "particles"
POSITIVE, NEGATIVE, NEUTRAL, PHOTON, TRACK = range(5)


class Track(Fields):
    pt: float = field("GeV", "Transverse momentum", gt=0, le=1e5, usual=500, input=Log(), required=True)
    eta: float = field("", "Pseudorapidity", ge=-10, le=10, input=Linear(), required=True, odd="eta")
    phi: float = angle(input=SinCos(), required=True)
    dz: float = field("cm", "Longitudinal distance from the first vertex", usual=25, input=Log1p(scale=0.02))
    dxy: float = field("cm", "Transverse impact parameter", input=Log1p(scale=0.02))
    normChi2: float = field("", "Track chi-square per degree of freedom", ge=-1, input=Log1p())


class Candidate(Track):
    pdgId: int = field("", "Particle code; it gives the type and the charge", dtype="int32")


class Link(Fields):
    object: int = field("", "Index of the object in its event", ge=0, dtype="int32", required=True, row_of="online")
    candidate: int = field("", "Index of the candidate", ge=0, dtype="int32", required=True, row_of="candidates")


class Particle(Track):
    kind: int = field("", "Positive, negative, neutral hadron, photon, unpromoted track", input=OneHot(classes=5))
    dEta: float = field("", "Offset from the object", input=Linear(), odd="eta", formula="eta - object.eta")
    dPhi: float = field("rad", "Offset from the object", input=Linear(), odd="phi", formula="wrap(phi - object.phi)")


class RelativeParticle(Particle):
    phi: float = angle(required=True)
    dz: float = field("cm", "Longitudinal distance from the first vertex")
    dxy: float = field("cm", "Transverse impact parameter")
    member: float = field("", "1 for a constituent or within the radius, 0 in the margin", input=Linear())
    absDz: float = field("cm", "Size of dz", input=Log1p(scale=0.02), formula="abs(dz)")
    absDxy: float = field("cm", "Size of dxy", input=Log1p(scale=0.02), formula="abs(dxy)")
    dR: float = field("", "Distance from the object", input=Log1p(scale=0.02), formula="hypot(dEta, dPhi)")
    plainDR: float = field("", "The same, as it is", input=Linear(), formula="dR")
    share: float = field("", "pt over the object's", input=Log1p(scale=0.3), formula="pt / object.pt")
    logShare: float = field("", "pt over the object's", input=Log(floor=1e-4), formula="share")


class Cone(Part):
    """The `candidates` hardest candidates within `radius`, then the `tracks` hardest tracks there that have no
    charged candidate within `veto`."""

    radius: float = Field(gt=0)
    candidates: int = Field(50, ge=1, le=limits.CLOUD_SIZE // 2)
    tracks: int = Field(30, ge=0, le=limits.CLOUD_SIZE // 2)
    veto: float = Field(0.01, ge=0)
    exclusive: bool = True
    """A candidate vetoes only the track closest to it, so that a lost track beside it survives."""
    margin: float = Field(0.0, ge=0)
    """Neutral candidates and tracks are taken this much further out: a track bends in or out on its way."""
    alone: bool = False
    """Hide a decay partner, from which a network could learn the parent's mass: of the charged candidates keep only
    the object's own, and drop whatever is closer to another object of this type."""
    relative: bool = True
    """Particles know their distance from the object and their share of it, and not their own azimuth."""
    extra: dict[str, FieldSpec] = Field(default_factory=dict)
    """More inputs of each particle, as formulas. One that reads a field which the files lack is left out, and
    the model says so."""

    def tables(self) -> Mapping[str, Schema]:
        return {"candidates": Candidate.specs()} | ({"tracks": Track.specs()} if self.tracks else {})

    def schemas(self) -> Mapping[str, Schema]:
        return {PARTICLES: (RelativeParticle if self.relative else Particle).specs() | self.extra}

    def check(self, fields: Schema) -> None:
        stock = (RelativeParticle if self.relative else Particle).specs()
        known = [*stock, *(f"object.{name}" for name in fields)]
        for name, spec in self.extra.items():
            if name not in stock and not (spec.formula and spec.input):
                raise ValueError(f"the cloud's extra '{name}' needs both a formula and an input transform")
            check_names(f"the formula of the cloud's extra '{name}'", spec.formula, known)
            known.append(name)

    def describe(self, tables: Mapping[str, Any]) -> str | None:
        if "candidates" not in tables:
            return None
        members = "constituents" if "constituents" in tables else "candidates in a cone"
        return f"{members}, {'with' if 'tracks' in tables else 'without'} unpromoted tracks"

    def build(self, objects: Table, events: Events, radius: float | None) -> Cloud:
        from scouting_sr.core.objects import members

        particles, inner = members.Particles.of(events), radius or self.radius
        axes = members.Axes(objects.owners, objects["row"], np.array(objects["eta"]), np.array(objects["phi"]))
        shape = members.Shape(
            inner, inner + self.margin, self.veto, self.exclusive, self.candidates, self.tracks, self.alone
        )
        rows, inside, offsets, flags = members.collect(
            axes, particles, members.Links.of(events), members.Rivals.of(events if self.alone else {}), shape
        )
        columns = dict(zip(members.COLUMNS, particles.values.take(rows, axis=1, mode="clip"), strict=True))
        return Cloud({PARTICLES: Table(columns | ({"member": inside} if self.relative else {}), offsets)}, flags)

    def ablations(self, example: Batch) -> Mapping[str, Callable[[Batch], Batch]]:
        return {"no pixel tracks": _without_tracks} if np.any(example.inputs[PARTICLES]["kind"] == TRACK) else {}


def _without_tracks(batch: Batch) -> Batch:
    particles = batch.inputs[PARTICLES]
    return replace(batch, inputs=batch.inputs | {PARTICLES: particles.where(particles["kind"] != TRACK)})


class LinksPointAtTheirObjects(Part):
    """The rule that an object's constituents lie where the object does."""

    radius: float

    def about(self) -> tuple[str, str]:
        return "constituents.object", (
            f"link an object of radius {self.radius:g} to particles that lie elsewhere. Either the objects or the "
            "candidates were cut or re-sorted after the links were made, or the objects are wider than that. Make the "
            "links again, use a cone with `constituents = false` under [NAME], or set `cloud_radius` there"
        )

    def broken(self, events: Events) -> Array:
        if "candidates" not in events:
            return np.zeros(events["constituents"].size, bool)
        from scouting_sr.core.objects.links import misdirected_links

        return misdirected_links(events, self.radius)


class Constituents(Cone):
    """The candidates that a link table assigns to the object, with the cone's tracks. Without that table, a `Cone`."""

    def tables(self) -> Mapping[str, Schema]:
        return {**super().tables(), "constituents": Link.specs()}

    def rules(self, radius: float | None) -> Sequence[Rule]:
        return [LinksPointAtTheirObjects(radius=radius or self.radius)]
