"""Electrons. The trigger's simpler track fit misses bremsstrahlung, and its ECAL calibration lags behind in time.

The variant "paper" reproduces the method of the paper that docs/method.md describes.

This module declares the object type `electron`: its input fields, and the task of correcting the trigger's (online)
values towards the offline ones. Each of the task's `targets` names a corrected field and how its online-offline
difference is measured. The `cloud` is the set of nearby particles that the network sees beside the fields. The report
gives the loss in each of the `regions`.

In a field, `gt`, `ge` and `le` give the valid range, and `input` says how the network sees it. Nine values in ten lie
below `usual`, so many larger ones suggest a wrong unit.

The best track is the one that ScoutingNano picks for an electron. From 2023 it picks none under 12 GeV.
"""

from pathlib import Path

import scouting_sr as sr
from scouting_sr.plugins.electron.simulator import ElectronSimulator

LAYOUTS = Path(__file__).parent / "layouts"


class PaperElectron(sr.Kinematics):
    """The electron's inputs in the paper, beside pt, eta and phi. sc stands for the ECAL supercluster.

    `odd` names the reflection, in eta or in phi, under which a field changes sign.
    """

    energy: float = sr.field("GeV", "Energy", gt=0, le=1e5, usual=10_000, input=sr.Log(), formula="pt * cosh(eta)")
    scEta: float = sr.field("", "Supercluster pseudorapidity", ge=-10, le=10, required=True, formula="eta")
    scPhi: float = sr.angle("Supercluster azimuth", required=True, formula="phi")
    sigmaIetaIeta: float = sr.field("", "Shower width in eta", ge=0, le=1, input=sr.Linear())
    hOverE: float = sr.field("", "Hadronic over electromagnetic energy", ge=0, input=sr.Log1p(scale=0.05))
    ecalIso: float = sr.isolation("ECAL")
    hcalIso: float = sr.isolation("HCAL")
    trackIso: float = sr.isolation("Tracker")
    dEtaIn: float = sr.field("", "Signed track-cluster distance in eta", ge=-1, le=1, input=sr.Linear(), odd="eta")
    dPhiIn: float = sr.field(
        "rad", "Signed track-cluster distance in phi", ge=-3.2, le=3.2, input=sr.Linear(), odd="phi"
    )
    absDEtaIn: float = sr.field("", "dEtaIn, where only its size is kept", ge=0, le=10, input=sr.Log1p(scale=0.005))
    absDPhiIn: float = sr.field("rad", "dPhiIn, where only its size is kept", ge=0, le=6.4, input=sr.Log1p(scale=0.02))
    charge: int = sr.field("e", "Track charge", ge=-1, le=1, dtype="int32", input=sr.Linear(), odd="phi")
    normChi2: float = sr.field("", "Track chi-square per degree of freedom", ge=-1, input=sr.Log1p())
    nValidHits: int = sr.field("", "Valid track hits", ge=0, le=200, dtype="int32", input=sr.Linear())
    nLostHits: int = sr.field("", "Lost track hits", ge=0, le=200, dtype="int32", input=sr.Linear())
    nPixelHits: int = sr.field("", "Valid pixel hits", ge=0, le=200, dtype="int32", input=sr.Linear())
    qualityMask: int = sr.field("", "Track quality bits", ge=0, le=65_535, dtype="int32", input=sr.Linear())
    d0: float = sr.field("cm", "Transverse impact parameter", ge=-200, le=200, input=sr.Log1p(scale=0.2), odd="phi")
    dz: float = sr.field("cm", "Longitudinal impact parameter", ge=-500, le=500, usual=25, input=sr.Linear(), odd="eta")


class ScoutingElectron(PaperElectron):
    """The paper's fields, and the others that ScoutingNano stores. One with no `input` enters through a formula.

    The mode of a track is the most likely value of its fit, which bremsstrahlung pulls less than it does the mean.
    """

    r9: float = sr.field("", "Share of the energy in the central 3 x 3 crystals", ge=0, le=1000, input=sr.Log1p())
    sMin: float = sr.field("", "Second moment of the shower along its minor axis", ge=-1, le=1e4, input=sr.Log1p())
    sMaj: float = sr.field("", "Second moment of the shower along its major axis", ge=-1, le=1e4, input=sr.Log1p())
    nClusters: int = sr.field("", "Clusters in the supercluster", ge=0, le=1000, dtype="int32", input=sr.Log1p())
    nCrystals: int = sr.field("", "Crystals in the supercluster", ge=0, le=100_000, dtype="int32", input=sr.Log1p())
    rawEnergy: float = sr.field("GeV", "Supercluster energy before its corrections", ge=0, le=1e5, input=sr.Log())
    preshowerEnergy: float = sr.field("GeV", "Energy in the preshower", ge=0, le=1e5, input=sr.Log1p())
    energyError: float = sr.field("GeV", "The trigger's uncertainty of the energy", ge=0, le=1e5, input=sr.Log1p())
    ooEMOop: float = sr.field("1/GeV", "Size of 1/E - 1/p", ge=0, input=sr.Log1p(scale=0.01))
    fbrem: float = sr.field("", "Share of its momentum that the track loses", ge=-1000, le=2, input=sr.Log1p())
    hasTrack: int = sr.field("", "Whether there is a best track", ge=0, le=1, dtype="int32", input=sr.Linear())
    trackPt: float = sr.field("GeV", "Transverse momentum of the best track", gt=0)
    trackEta: float = sr.field("", "Pseudorapidity of the best track", ge=-10, le=10, odd="eta")
    modeP: float = sr.field("GeV", "Momentum of the best track's mode", gt=0)
    modeEta: float = sr.field("", "Pseudorapidity of the best track's mode", ge=-10, le=10, odd="eta")
    modePhi: float = sr.angle("Azimuth of the best track's mode")
    modeQOverPError: float = sr.field("1/GeV", "Uncertainty of q / p of the best track's mode", ge=0)


def track_input(description: str, formula: str, *, scale: float, odd: str | None = None) -> float:
    """Declare an input that compares the best track with the supercluster, and is 0 if there is no such track.

    With 0 the two agree. So a model that never saw an electron without a track has no reason to move one far.
    """
    spec: float = sr.field(
        "", description, input=sr.Log1p(scale=scale), odd=odd, formula=f"where(hasTrack, {formula}, 0)"
    )
    return spec


class Electron(ScoutingElectron):
    """The default inputs: all stored fields, and combinations of them that measure bending and bremsstrahlung."""

    scDEta: float = sr.field("", "Supercluster minus track", input=sr.Linear(), odd="eta", formula="scEta - eta")
    scDPhi: float = sr.field("", "Supercluster minus track", input=sr.Linear(), odd="phi", formula="wrap(scPhi - phi)")
    curvature: float = sr.field("1/GeV", "Inverse pt", input=sr.Linear(), formula="1 / pt")
    # The field bends a track by an angle that goes as 1 / pt, so this product takes out the dependence on pt.
    kick: float = sr.field("GeV", "dPhiIn times pt", input=sr.Linear(), odd="phi", formula="dPhiIn * pt")
    relativeEcalIso: float = sr.field("", "ecalIso over pt", input=sr.Log1p(scale=0.3), formula="ecalIso / pt")
    rawShare: float = sr.field("", "rawEnergy over energy", input=sr.Log1p(), formula="rawEnergy / energy")
    preshowerShare: float = sr.field(
        "", "preshowerEnergy over energy", input=sr.Log1p(scale=0.1), formula="preshowerEnergy / energy"
    )
    relativeEnergyError: float = sr.field(
        "", "energyError over energy", input=sr.Log1p(scale=0.02), formula="energyError / energy"
    )
    eOverPMismatch: float = sr.field("", "Size of 1 - E/p", input=sr.Log1p(scale=0.2), formula="ooEMOop * energy")
    trackLogRatio: float = track_input("Log of the track's pt over the supercluster's", "log(trackPt / pt)", scale=0.2)
    trackDEta: float = track_input("Track minus supercluster", "trackEta - scEta", scale=1, odd="eta")
    modeLogRatio: float = track_input("Log of the mode's momentum over the energy", "log(modeP / energy)", scale=0.2)
    modeDEta: float = track_input("Mode minus track", "modeEta - trackEta", scale=0.002, odd="eta")
    modeDPhi: float = track_input("Mode minus track", "wrap(modePhi - phi)", scale=0.005, odd="phi")
    modeError: float = track_input("Relative uncertainty of the mode's momentum", "modeQOverPError * modeP", scale=0.1)


PAPER_TARGETS = {
    "energy": sr.SignedLog(),
    "ecalIso": sr.SignedLog(),
    "dEtaIn": sr.Difference(),
    "dPhiIn": sr.Difference(),
    "eta": sr.Difference(),
    "phi": sr.Wrapped(),
}

TASK = sr.Residuals(
    match=sr.Nearest(within=0.1, on=("scEta", "scPhi")),
    # An offline identification cuts on the last two. The logarithm tames the long tail that fakes have in H/E.
    targets={**PAPER_TARGETS, "sigmaIetaIeta": sr.Difference(low=0, high=1), "hOverE": sr.SignedLog()},
    derived={"pt": "energy / cosh(eta)"},
    region_targets={"paper": tuple(PAPER_TARGETS)},
    # The detector is symmetric under eta -> -eta, and under phi -> -phi together with a flip of the charge.
    mirrors={"eta": "eta", "phi": "charge"},
    # The drift of the calibration is learned in at most this many time bins.
    time_steps=64,
    checks={"Z mass": sr.PairMass(peak=(75, 105), opposite="charge")},
)

ELECTRON = sr.ObjectType(
    name="electron",
    description="Energy, direction, shower shape, ECAL isolation and track-cluster match of electrons",
    fields=Electron,
    # `alone` hides the decay partner, from which the network could learn the parent's mass. `isolationShare` is each
    # particle's pt relative to the object's ECAL isolation.
    cloud=sr.Cone(radius=0.4, alone=True, extra={"isolationShare": sr.ISOLATION_SHARE}),
    task=TASK,
    # The paper has no electron selection beyond the trigger's own.
    regions={"paper": "true", "barrel": "abs(scEta) < 1.479", "endcap": "abs(scEta) >= 1.479"},
    layouts=LAYOUTS,
    simulator=ElectronSimulator(),
    variants={
        # The paper lets several online electrons match one offline one, and uses no mirror symmetry and no time bins.
        "paper": {
            "fields": PaperElectron,
            "cloud": sr.Cone(radius=0.5, candidates=50, tracks=30, veto=0.02, exclusive=False, relative=False),
            "task": TASK.replace(
                match=sr.Nearest(within=0.1, on=("scEta", "scPhi"), exclusive=False),
                targets=PAPER_TARGETS,
                derived={"pt": "energy / cosh(online.eta)"},
                mirrors={},
                time_steps=0,
            ),
        }
    },
)


@sr.hookimpl
def sr_object_types() -> list[sr.ObjectType]:
    """Return the object type. The core calls this hook when it loads the plugins."""
    return [ELECTRON]


@sr.hookimpl
def sr_layouts() -> list[Path]:
    """Return the folder of this type's layouts, the TOML files that say which branch holds each field."""
    return [LAYOUTS]
