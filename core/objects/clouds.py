"""Stock cloud builders: the hardest candidates and unpromoted tracks of each object, as one packed table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import Field

from scouting_sr.core.interfaces.parts import Cloud
from scouting_sr.core.interfaces.tables import Events, Table
from scouting_sr.core.transforms.inputs import Linear, Log, Log1p, OneHot, SinCos
from scouting_sr.schemas import limits
from scouting_sr.schemas.fields import Fields, Schema, angle, field
from scouting_sr.schemas.values import Part

PARTICLES = "particles"


class Track(Fields):
    pt: float = field("GeV", "Transverse momentum", gt=0, le=1e5, usual=500, input=Log(), required=True)
    eta: float = field("", "Pseudorapidity", ge=-10, le=10, input=Linear(), required=True)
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
    dEta: float = field("", "Offset from the object", input=Linear(), formula="eta - object.eta")
    dPhi: float = field("rad", "Offset from the object", input=Linear(), formula="wrap(phi - object.phi)")


class RelativeParticle(Particle):
    dR: float = field("", "Distance from the object", input=Log1p(scale=0.02), formula="hypot(dEta, dPhi)")
    share: float = field("", "pt over the object's", input=Log1p(scale=0.3), formula="pt / object.pt")
    logShare: float = field("", "pt over the object's", input=Log(floor=1e-4), formula="share")


class Cone(Part):
    """The `candidates` hardest candidates within `radius`, then the `tracks` hardest tracks there that have no
    charged candidate within `veto`. With `relative`, particles also know their distance and share of the object."""

    radius: float = Field(gt=0)
    candidates: int = Field(50, ge=1, le=limits.CLOUD_SIZE // 2)
    tracks: int = Field(30, ge=0, le=limits.CLOUD_SIZE // 2)
    veto: float = Field(0.02, ge=0)
    relative: bool = True

    def tables(self) -> Mapping[str, Schema]:
        return {"candidates": Candidate.specs()} | ({"tracks": Track.specs()} if self.tracks else {})

    def schemas(self) -> Mapping[str, Schema]:
        return {PARTICLES: (RelativeParticle if self.relative else Particle).specs()}

    def describe(self, tables: Mapping[str, Any]) -> str | None:
        if "candidates" not in tables:
            return None
        members = "constituents" if "constituents" in tables else "candidates in a cone"
        return f"{members}, {'with' if 'tracks' in tables else 'without'} unpromoted tracks"

    def build(self, objects: Table, events: Events, radius: float | None) -> Cloud:
        from scouting_sr.core.objects import members

        particles = members.Particles.of(events)
        links = members.Links.of(events)
        axes = (objects.owners, objects["row"], np.array(objects["eta"]), np.array(objects["phi"]))
        cone = (radius or self.radius, self.veto, (self.candidates, self.tracks))
        rows, offsets, flags = members.collect(*axes, particles, links, *cone)
        columns = dict(zip(members.COLUMNS, particles.values.take(rows, axis=1, mode="clip"), strict=True))
        return Cloud({PARTICLES: Table(columns, offsets)}, flags)


class Constituents(Cone):
    """The candidates that a link table assigns to the object, with the cone's tracks. Without that table, a `Cone`."""

    def tables(self) -> Mapping[str, Schema]:
        return {**super().tables(), "constituents": Link.specs()}
