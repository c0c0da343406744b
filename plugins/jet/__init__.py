"""Jets, as in the paper: tracks that the trigger loses turn into neutral energy, and cost momentum and mass."""

from pathlib import Path

import scouting_sr as sr
from scouting_sr.plugins.jet.simulator import JetSimulator


class PaperJet(sr.Kinematics):
    mass: float = sr.field("GeV", "Mass; rounding can make it negative", ge=-10, le=14_000, usual=1000, input=sr.Log())
    chargedEF: float = sr.field("", "Charged energy fraction, leptons included", ge=-0.1, le=1.1, input=sr.Linear())
    neutralEF: float = sr.field("", "Neutral-hadron energy fraction", ge=-0.1, le=1.1, input=sr.Linear())
    photonEF: float = sr.field(
        "", "Photon energy fraction", ge=-0.1, le=1.1, input=sr.Linear(), formula="max(1 - chargedEF - neutralEF, 0)"
    )
    nCharged: int = sr.field("", "Number of charged constituents", ge=0, le=10_000, dtype="int32", input=sr.Log1p())


class Jet(PaperJet):
    softMass: float = sr.field("GeV", "The mass as the loss measures it", input=sr.Log1p(), formula="max(mass, 0)")
    relativeMass: float = sr.field("", "Mass over pt", input=sr.Linear(), formula="mass / pt")


TASK = sr.Residuals(
    match=sr.Nearest(within=0.4),
    targets={
        "pt": sr.SignedLog(),
        "eta": sr.Difference(),
        "phi": sr.Wrapped(),
        "mass": sr.SignedLog(),
        "chargedEF": sr.Difference(low=0, high=1),
        "neutralEF": sr.Difference(low=0, high=1),
    },
    derived={"photonEF": "max(1 - chargedEF - neutralEF, 0)"},
    together=(("pt", "mass"),),
    shares=("chargedEF", "neutralEF"),
    mirrors={"eta": "eta"},
    time_steps=32,
    checks={"dijet mass": sr.PairMass()},
)

PAPER_CUTS = "pt > 20 and abs(eta) < 2.5 and nCharged >= 3"
PAPER = f"{PAPER_CUTS} and electronDistance > 0.4"

JET = sr.ObjectType(
    name="jet",
    description="Four-vector and energy fractions of jets",
    fields=Jet,
    features={"electronDistance": sr.Distance(to="electrons")},
    cloud=sr.Constituents(radius=0.5, margin=0.1),
    task=TASK,
    regions={"paper": PAPER, "central": "abs(eta) < 2.5", "forward": "abs(eta) >= 2.5"},
    layouts=Path(__file__).parent / "layouts",
    simulator=JetSimulator(),
    variants={
        "paper": {
            "fields": PaperJet,
            "selection": PAPER,
            "cloud": sr.Constituents(radius=0.5, veto=0.02, exclusive=False, relative=False),
            "task": TASK.replace(
                match=sr.Nearest(within=0.4, exclusive=False), offline_selection=PAPER_CUTS, mirrors={}, time_steps=0
            ),
        }
    },
)


@sr.hookimpl
def sr_object_types() -> list[sr.ObjectType]:
    return [JET]
