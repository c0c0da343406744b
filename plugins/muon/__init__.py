"""Muons. The trigger's older tracker alignment shifts the curvature q / pt, by an amount that varies with direction.

This module declares the object type `muon`: its input fields, and the task of correcting the trigger's (online) values
towards the offline ones. Each of the task's `targets` names a corrected field and how its online-offline difference is
measured. The report gives the loss in each of the `regions`.
"""

from pathlib import Path

import scouting_sr as sr
from scouting_sr.plugins.muon.simulator import MuonSimulator

LAYOUTS = Path(__file__).parent / "layouts"


def misalignment_mode(shape: str) -> float:
    """Declare the input q * pt * shape, where `shape` says how a misalignment varies with eta and phi.

    A small shift of the curvature changes log pt in proportion to q * pt, so the correction is linear in this input.
    """
    spec: float = sr.field("", f"q pt times {shape}", input=sr.Log1p(scale=500), formula=f"charge * pt * {shape}")
    return spec


class Muon(sr.Kinematics):
    """The muon's inputs, beside pt, eta and phi. The last four are the usual modes of tracker misalignment."""

    charge: int = sr.field("e", "Charge", ge=-1, le=1, dtype="int32", input=sr.Linear())
    normChi2: float = sr.field("", "Track chi-square per degree of freedom", ge=-1, input=sr.Log1p())
    ecalIso: float = sr.isolation("ECAL")
    hcalIso: float = sr.isolation("HCAL")
    trackIso: float = sr.isolation("Tracker")
    curl: float = misalignment_mode("1")
    twist: float = misalignment_mode("eta")
    sagittaX: float = misalignment_mode("cos(phi)")
    sagittaY: float = misalignment_mode("sin(phi)")


MUON = sr.ObjectType(
    name="muon",
    description="Momentum and direction of muons",
    fields=Muon,
    task=sr.Residuals(
        match=sr.Nearest(within=0.1),
        targets={"pt": sr.SignedLog(), "eta": sr.Difference(), "phi": sr.Wrapped()},
        # The report compares the mass of opposite-charge pairs before and after the correction.
        checks={"Z mass": sr.PairMass(peak=(75, 105), opposite="charge")},
    ),
    regions={"barrel": "abs(eta) < 1.2", "endcap": "abs(eta) >= 1.2"},
    layouts=LAYOUTS,
    simulator=MuonSimulator(),
)


@sr.hookimpl
def sr_object_types() -> list[sr.ObjectType]:
    """Return the object type. The core calls this hook when it loads the plugins."""
    return [MUON]


@sr.hookimpl
def sr_layouts() -> list[Path]:
    """Return the folder of this type's layouts, the TOML files that say which branch holds each field."""
    return [LAYOUTS]
