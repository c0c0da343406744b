"""Jets. Tracks that the trigger fails to reconstruct turn into neutral energy, which biases momentum and mass.

The variant "paper" reproduces the method of the paper that docs/method.md describes.

This module declares the object type `jet`: its input fields, and the task of correcting the trigger's (online) values
towards the offline ones. Each of the task's `targets` names a corrected field and how its online-offline difference is
measured. The `cloud` is the set of nearby particles that the network sees beside the fields. The report gives the loss
in each of the `regions`.

In a field, `gt`, `ge` and `le` give the valid range, and `input` says how the network sees it. Nine values in ten lie
below `usual`, so many larger ones suggest a wrong unit.
"""

from pathlib import Path
from typing import Any

import scouting_sr as sr
from scouting_sr.plugins.jet.simulator import JetSimulator

LAYOUTS = Path(__file__).parent / "layouts"


class PaperJet(sr.Kinematics):
    """The jet's inputs in the paper, beside pt, eta and phi. EF stands for energy fraction."""

    mass: float = sr.field("GeV", "Mass; rounding can make it negative", ge=-10, le=14_000, usual=1000, input=sr.Log())
    chargedEF: float = sr.field("", "Charged energy fraction, leptons included", ge=-0.1, le=1.1, input=sr.Linear())
    neutralEF: float = sr.field("", "Neutral-hadron energy fraction", ge=-0.1, le=1.1, input=sr.Linear())
    photonEF: float = sr.field(
        "", "Photon energy fraction", ge=-0.1, le=1.1, input=sr.Linear(), formula="max(1 - chargedEF - neutralEF, 0)"
    )
    nCharged: int = sr.field("", "Number of charged constituents", ge=0, le=10_000, dtype="int32", input=sr.Log1p())


def _count(what: str) -> Any:
    return sr.field("", f"Number of {what}", ge=0, le=10_000, dtype="int32", input=sr.Log1p())


def _fraction(what: str) -> Any:
    return sr.field("", f"{what} energy fraction", ge=-0.1, le=1.1, input=sr.Linear())


def _score(what: str) -> Any:
    return sr.field("", f"ParticleNet's probability of {what}", ge=0, le=1.01, input=sr.Log(floor=1e-4))


class Jet(PaperJet):
    """The default inputs: the paper's, two functions of the mass, and all that ScoutingNano stores of a jet.

    Each is used where a file has it. HF is the forward calorimeter, and HO the outer hadron calorimeter.
    """

    # `softMass` is the mass on the scale log(1 + mass), which is the scale of the loss.
    softMass: float = sr.field("GeV", "The mass as the loss measures it", input=sr.Log1p(), formula="max(mass, 0)")
    relativeMass: float = sr.field("", "Mass over pt", input=sr.Linear(), formula="mass / pt")
    area: float = sr.field("", "Catchment area in (eta, phi)", ge=0, le=20, input=sr.Linear())
    nConstituents: int = _count("constituents")
    nNeutralHadrons: int = _count("neutral hadrons")
    nPhotons: int = _count("photons")
    nElectrons: int = _count("electrons")
    nMuons: int = _count("muons")
    nHFHadrons: int = _count("hadrons in the HF")
    nHFPhotons: int = _count("electromagnetic deposits in the HF")
    electronEF: float = _fraction("Electron")
    muonEF: float = _fraction("Muon")
    hfHadronEF: float = _fraction("HF hadronic")
    hfEmEF: float = _fraction("HF electromagnetic")
    hoEF: float = sr.field("", "Energy in the HO over the jet's", ge=0, input=sr.Log1p(scale=0.1))
    probB: float = _score("one b hadron")
    probBB: float = _score("two b hadrons")
    probC: float = _score("one c hadron")
    probCC: float = _score("two c hadrons")
    probUDS: float = _score("a light quark")
    probG: float = _score("a gluon")
    probUndefined: float = _score("no flavour, as for pile-up")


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
    # pt and mass share the error of the energy scale.
    together=(("pt", "mass"),),
    # The corrected fractions must not add up to more than 1.
    shares=("chargedEF", "neutralEF"),
    # The detector is symmetric under eta -> -eta.
    mirrors={"eta": "eta"},
    reflect_phi=True,
    # The drift of the calibration is learned in at most this many time bins.
    time_steps=32,
    checks={"dijet mass": sr.PairMass()},
)

CLOUD = sr.Constituents(
    radius=0.5,
    # The offline jet's axis differs from the online one, so it has some particles from just outside the cone.
    margin=0.1,
    charged_margin=True,
    # These tell the neutral particles of the hard collision from those of pile-up, as PUPPI does offline.
    features={"alpha": sr.PuppiAlpha(), "pileupAlpha": sr.PuppiAlpha(pileup=True), "leadingTracks": sr.LeadingTracks()},
)

PAPER_CUTS = "pt > 20 and abs(eta) < 2.5 and nCharged >= 3"
"""The paper's cuts on both the online and the offline jet."""

PAPER = f"{PAPER_CUTS} and electronDistance > 0.4"
"""The paper's online selection, which also removes jets that overlap with an electron."""

JET = sr.ObjectType(
    name="jet",
    description="Four-vector and energy fractions of jets",
    fields=Jet,
    features={"electronDistance": sr.Distance(to="electrons")},
    cloud=CLOUD,
    task=TASK,
    regions={"paper": PAPER, "central": "abs(eta) < 2.5", "forward": "abs(eta) >= 2.5"},
    layouts=LAYOUTS,
    simulator=JetSimulator(),
    variants={
        # The paper lets several online jets match one offline jet, and uses no mirror symmetry and no time bins.
        "paper": {
            "fields": PaperJet,
            "selection": PAPER,
            "cloud": sr.Constituents(radius=0.5, candidates=50, tracks=30, veto=0.02, exclusive=False, relative=False),
            "task": TASK.replace(
                match=sr.Nearest(within=0.4, exclusive=False),
                offline_selection=PAPER_CUTS,
                mirrors={},
                reflect_phi=False,
                time_steps=0,
            ),
        }
    },
)


@sr.hookimpl
def sr_object_types() -> list[sr.ObjectType]:
    """Return the object type. The core calls this hook when it loads the plugins."""
    return [JET]


@sr.hookimpl
def sr_layouts() -> list[Path]:
    """Return the folder of this type's layouts, the TOML files that say which branch holds each field."""
    return [LAYOUTS]
