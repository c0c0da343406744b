"""Hadronic taus. The trigger may miss the track of a prong, and its wider signal cone lets other particles in.

This module declares the object type `tau`: its input fields, and the task of correcting the trigger's (online) values
towards the offline ones. Each of the task's `targets` names a corrected field and how its online-offline difference is
measured. The `cloud` is the set of nearby particles that the network sees beside the fields. The report gives the loss
in each of the `regions`.

In a field, `gt`, `ge` and `le` give the valid range, and `input` says how the network sees it. Nine values in ten lie
below `usual`, so many larger ones suggest a wrong unit.
"""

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
        # pt and mass are either both corrected or both left at their online values.
        together=(("pt", "mass"),),
        # The detector is symmetric under eta -> -eta, so the network sees every object mirrored to positive eta.
        mirrors={"eta": "eta"},
    ),
    regions={"one_prong": "nProngs == 1", "three_prongs": "nProngs == 3"},
    layouts=LAYOUTS,
    simulator=TauSimulator(),
)


@sr.hookimpl
def sr_object_types() -> list[sr.ObjectType]:
    """Return the object type. The core calls this hook when it loads the plugins."""
    return [TAU]


@sr.hookimpl
def sr_layouts() -> list[Path]:
    """Return the folder of this type's layouts, the TOML files that say which branch holds each field."""
    return [LAYOUTS]
