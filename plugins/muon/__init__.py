"""Muons: the trigger's tracker alignment is older, which shifts the curvature q / pt by an amount that varies with
direction."""

from pathlib import Path

import scouting_sr as sr
from scouting_sr.plugins.muon.simulator import MuonSimulator


def mode(shape: str) -> float:
    """A shift in curvature changes log pt by q pt times that shift. Misalignment has a few such shapes."""
    spec: float = sr.field("", f"q pt times {shape}", input=sr.Log1p(scale=500), formula=f"charge * pt * {shape}")
    return spec


class Muon(sr.Kinematics):
    charge: int = sr.field("e", "Charge", ge=-1, le=1, dtype="int32", input=sr.Linear())
    normChi2: float = sr.field("", "Track chi-square per degree of freedom", ge=-1, input=sr.Log1p())
    ecalIso: float = sr.isolation("ECAL")
    hcalIso: float = sr.isolation("HCAL")
    trackIso: float = sr.isolation("Tracker")
    curl: float = mode("1")
    twist: float = mode("eta")
    sagittaX: float = mode("cos(phi)")
    sagittaY: float = mode("sin(phi)")


MUON = sr.ObjectType(
    name="muon",
    description="Momentum and direction of muons",
    fields=Muon,
    task=sr.Residuals(
        match=sr.Nearest(within=0.1),
        targets={"pt": sr.SignedLog(), "eta": sr.Difference(), "phi": sr.Wrapped()},
        checks={"Z mass": sr.PairMass(peak=(75, 105), opposite="charge")},
    ),
    regions={"barrel": "abs(eta) < 1.2", "endcap": "abs(eta) >= 1.2"},
    layouts=Path(__file__).parent / "layouts",
    simulator=MuonSimulator(),
)


@sr.hookimpl
def sr_object_types() -> list[sr.ObjectType]:
    return [MUON]
