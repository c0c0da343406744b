"""Missing transverse momentum, as a second stage on top of the corrected objects.

Its components are regressed, since its size and direction are ill behaved near zero.
"""

from pathlib import Path

import scouting_sr as sr
from scouting_sr.plugins.met.simulator import MetSimulator

TYPES = ("jet", "electron", "photon", "muon", "tau")


class Met(sr.Fields):
    pt: float = sr.field(
        "GeV", "Missing transverse momentum", ge=0, le=14_000, usual=4000, input=sr.Log1p(), required=True
    )
    phi: float = sr.angle(required=True)
    px: float = sr.field("GeV", "Its x component", input=sr.Linear(), formula="pt * cos(phi)")
    py: float = sr.field("GeV", "Its y component", input=sr.Linear(), formula="pt * sin(phi)")
    sumEt: float = sr.field("GeV", "Scalar sum of transverse momenta", ge=0, le=1e5, usual=14_000, input=sr.Log1p())


def sums() -> dict[str, sr.Feature]:
    """Each component of what the trigger may have mismeasured, and of what the first stage has mended."""
    features: dict[str, sr.Feature] = {}
    for axis, project in (("Px", "cos"), ("Py", "sin")):
        for name, kinds in {"charged": "kind < 2", "neutral": "kind == 2", "photons": "kind == 3"}.items():
            features[name + axis] = sr.ParticleSum(value=f"pt * {project}(phi) * ({kinds})")
        # A pixel track's momentum means little above a few tens of GeV.
        features[f"lostTracks{axis}"] = sr.ParticleSum(value=f"min(pt, 30) * {project}(phi)", lost=True)
        features[f"softLostTracks{axis}"] = sr.ParticleSum(value=f"min(pt, 3) * {project}(phi)", lost=True)
        for name in TYPES:
            change = f"pt * {project}(phi) - online.pt * {project}(online.phi)"
            features[f"{name}Change{axis}"] = sr.CorrectedSum(of=name, value=change)
    return features


MET = sr.ObjectType(
    name="met",
    collection="SRMET",
    description="Missing transverse momentum, from the corrected objects of earlier models",
    fields=Met,
    one_per_event=True,
    needs=TYPES,
    features=sums(),
    cloud=sr.CorrectedObjects(types=TYPES),
    task=sr.Residuals(
        match=sr.SameEvent(),
        targets={"px": sr.Difference(), "py": sr.Difference()},
        derived={"pt": "hypot(px, py)", "phi": "atan2(py, px)"},
        together=(("px", "py"),),
        scale=None,
    ),
    regions={"low": "pt < 50", "high": "pt >= 50"},
    axes=("pt", "sumEt", "nVertices", "rho"),
    layouts=Path(__file__).parent / "layouts",
    simulator=MetSimulator(),
)


@sr.hookimpl
def sr_object_types() -> list[sr.ObjectType]:
    return [MET]
