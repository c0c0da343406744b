"""Missing transverse momentum, as a second stage on top of the corrected objects.

Its components are regressed, since its size and direction are ill behaved near zero.
"""

from pathlib import Path

import scouting_sr as sr
from scouting_sr.plugins.met.simulator import MetSimulator

LAYOUTS = Path(__file__).parent / "layouts"

FIRST_STAGE = ("jet", "electron", "photon", "muon", "tau")
"""The object types whose corrections the missing momentum can build on."""

CANDIDATE_GROUPS = {"charged": "kind < 2", "neutral": "kind == 2", "photons": "kind == 3"}
"""Conditions on a particle-flow candidate's `kind`. Each group is mismeasured in its own way."""


class Met(sr.Fields):
    """The missing transverse momentum, in polar and in Cartesian form, and the event's total activity."""

    pt: float = sr.field(
        "GeV", "Missing transverse momentum", ge=0, le=14_000, usual=4000, input=sr.Log1p(), required=True
    )
    phi: float = sr.angle(required=True)
    px: float = sr.field("GeV", "Its x component", input=sr.Linear(), formula="pt * cos(phi)")
    py: float = sr.field("GeV", "Its y component", input=sr.Linear(), formula="pt * sin(phi)")
    sumEt: float = sr.field("GeV", "Scalar sum of transverse momenta", ge=0, le=1e5, usual=14_000, input=sr.Log1p())


def momentum_sums() -> dict[str, sr.Feature]:
    """Return the x and y momentum sums of what the trigger may have mismeasured, and of the first stage's changes."""
    features: dict[str, sr.Feature] = {}
    for component, cos_or_sin in (("Px", "cos"), ("Py", "sin")):
        direction = f"{cos_or_sin}(phi)"
        for group, condition in CANDIDATE_GROUPS.items():
            features[group + component] = sr.ParticleSum(value=f"pt * {direction} * ({condition})")
        # A pixel track's momentum means little above a few tens of GeV.
        features[f"lostTracks{component}"] = sr.ParticleSum(value=f"min(pt, 30) * {direction}", lost=True)
        features[f"softLostTracks{component}"] = sr.ParticleSum(value=f"min(pt, 3) * {direction}", lost=True)
        correction = f"pt * {direction} - online.pt * {cos_or_sin}(online.phi)"
        for object_type in FIRST_STAGE:
            features[f"{object_type}Change{component}"] = sr.CorrectedSum(of=object_type, value=correction)
    return features


MET = sr.ObjectType(
    name="met",
    collection="SRMET",
    description="Missing transverse momentum, from the corrected objects of earlier models",
    fields=Met,
    one_per_event=True,
    needs=FIRST_STAGE,
    features=momentum_sums(),
    cloud=sr.CorrectedObjects(types=FIRST_STAGE),
    task=sr.Residuals(
        match=sr.SameEvent(),
        targets={"px": sr.Difference(), "py": sr.Difference()},
        derived={"pt": "hypot(px, py)", "phi": "atan2(py, px)"},
        together=(("px", "py"),),
        scale=None,
    ),
    regions={"low": "pt < 50", "high": "pt >= 50"},
    axes=("pt", "sumEt", "nVertices", "rho"),
    layouts=LAYOUTS,
    simulator=MetSimulator(),
)


@sr.hookimpl
def sr_object_types() -> list[sr.ObjectType]:
    """Announce the object type."""
    return [MET]


@sr.hookimpl
def sr_layouts() -> list[Path]:
    """Announce its sections of the built-in layouts."""
    return [LAYOUTS]
