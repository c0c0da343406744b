"""The declared fields of particles: as they are read from a file, and as a network gets them in a cloud.

A cloud is the set of particles around an object. An unpromoted track is a pixel track that the trigger did not turn
into a charged particle-flow candidate.

In each declaration `gt`, `ge` and `le` give the valid range, and many values above `usual` suggest a wrong unit.
`input` is the transform for the network: a field without one is no input. `odd` names the reflection under which the
value changes sign, and `formula` computes a field from others.
"""

from scouting_sr.core.transforms.inputs import Linear, Log, Log1p, OneHot, SinCos
from scouting_sr.schemas.fields import Fields, angle, field


class Track(Fields):
    """A pixel track in a file."""

    pt: float = field("GeV", "Transverse momentum", gt=0, le=1e5, usual=500, input=Log(), required=True)
    eta: float = field("", "Pseudorapidity", ge=-10, le=10, input=Linear(), required=True, odd="eta")
    phi: float = angle(input=SinCos(), required=True)
    dz: float = field("cm", "Longitudinal distance from the first vertex", usual=25, input=Log1p(scale=0.02))
    dxy: float = field("cm", "Transverse impact parameter", input=Log1p(scale=0.02))
    normChi2: float = field("", "Track chi-square per degree of freedom", ge=-1, input=Log1p())


class Candidate(Track):
    """A particle-flow candidate in a file."""

    pdgId: int = field("", "Particle code; it gives the type and the charge", dtype="int32")


class TrackDetails(Fields):
    """What a file may also store of a pixel track, or of the track of a candidate."""

    vertex: int = field("", "Index of its vertex: 0 for the leading one, negative for none", dtype="int32")
    dzSig: float = field("", "dz over its uncertainty")
    dxySig: float = field("", "dxy over its uncertainty")
    quality: int = field("", "Track quality bits", dtype="int32", input=Linear())
    lostInnerHits: int = field("", "Hits that are missing before the first one", dtype="int32", input=Linear())


class Link(Fields):
    """An entry of the link table, which says that a candidate is a constituent of an object."""

    object: int = field("", "Index of the object in its event", ge=0, dtype="int32", required=True, row_of="online")
    candidate: int = field("", "Index of the candidate", ge=0, dtype="int32", required=True, row_of="candidates")


class Particle(Track):
    """A particle of a cloud, with the inputs that are used in the paper which the README cites."""

    kind: int = field("", "Positive, negative, neutral hadron, photon, unpromoted track", input=OneHot(classes=5))
    dEta: float = field("", "Offset from the object", input=Linear(), odd="eta", formula="eta - object.eta")
    dPhi: float = field("rad", "Offset from the object", input=Linear(), odd="phi", formula="wrap(phi - object.phi)")


class RelativeParticle(Particle):
    """A particle of a cloud, described relative to its object. Its own azimuth is no input."""

    phi: float = angle(required=True)
    dz: float = field("cm", "Longitudinal distance from the first vertex")
    dxy: float = field("cm", "Transverse impact parameter")
    member: float = field("", "1 for a constituent or within the radius, 0 in the margin", input=Linear())
    absDz: float = field("cm", "Size of dz", input=Log1p(scale=0.02), formula="abs(dz)")
    absDxy: float = field("cm", "Size of dxy", input=Log1p(scale=0.02), formula="abs(dxy)")
    dR: float = field("", "Distance from the object", input=Log1p(scale=0.02), formula="hypot(dEta, dPhi)")
    # dR and the pt share each enter the network twice, with different transforms.
    plainDR: float = field("", "The same, as it is", input=Linear(), formula="dR")
    share: float = field("", "pt over the object's", input=Log1p(scale=0.3), formula="pt / object.pt")
    logShare: float = field("", "pt over the object's", input=Log(floor=1e-4), formula="share")


class DetailedParticle(TrackDetails):
    """The further inputs of a `RelativeParticle`. Each is used only if the file has what it needs.

    The impact parameter of a track from a displaced decay has a definite sign once it is multiplied by the side of the
    object's axis that the track is on. That of a track from the vertex is as often positive as negative.
    """

    lepton: float = field("", "1 for the particle code ±11, -1 for ±13, 0 for any other", input=Linear())
    leading: float = field("", "1 if it is from the leading vertex", input=Linear(), formula="max(1 - abs(vertex), 0)")
    pileup: float = field("", "1 if it is from another vertex", input=Linear(), formula="min(max(vertex, 0), 1)")
    absDzSig: float = field("", "Size of dzSig", input=Log1p(), formula="abs(dzSig)")
    signedDxySig: float = field(
        "", "dxySig, signed by the side of the object's axis", input=Log1p(), formula="dxySig * sign(dPhi)"
    )
