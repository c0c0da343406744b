"""Hadronic taus. The trigger may miss the track of a prong, and its wider signal cone lets other particles in."""

from pathlib import Path

import scouting_sr as sr
from scouting_sr.plugins.tau.simulator import TauSimulator

LAYOUTS = Path(__file__).parent / "layouts"


class Tau(sr.Kinematics):
    """The tau's inputs, beside pt, eta and phi."""

    mass: float = sr.field("GeV", "Visible mass", ge=-10, le=14_000, usual=100, input=sr.Log())
    nProngs: int = sr.field("", "Number of charged hadrons", ge=0, le=100, dtype="int32", input=sr.Linear())
    chargedIso: float = sr.isolation("Charged-hadron")


TAU = sr.ObjectType(
    name="tau",
    description="Four-vector of hadronic taus",
    fields=Tau,
    cloud=sr.Cone(radius=0.5),
    task=sr.Residuals(
        match=sr.Nearest(within=0.2),
        targets={"pt": sr.SignedLog(), "eta": sr.Difference(), "phi": sr.Wrapped(), "mass": sr.SignedLog()},
        together=(("pt", "mass"),),
        mirrors={"eta": "eta"},
    ),
    regions={"one_prong": "nProngs == 1", "three_prongs": "nProngs == 3"},
    layouts=LAYOUTS,
    simulator=TauSimulator(),
)


@sr.hookimpl
def sr_object_types() -> list[sr.ObjectType]:
    """Announce the object type."""
    return [TAU]


@sr.hookimpl
def sr_layouts() -> list[Path]:
    """Announce its sections of the built-in layouts."""
    return [LAYOUTS]
