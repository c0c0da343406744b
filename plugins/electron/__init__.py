"""Electrons. The trigger's simpler track fit misses bremsstrahlung, and its ECAL calibration lags behind in time.

The variant "paper" reproduces the method of the paper that docs/method.md describes.

This module declares the object type `electron`: its input fields, and the task of correcting the trigger's (online)
values towards the offline ones. Each of the task's `targets` names a corrected field and how its online-offline
difference is measured. The `cloud` is the set of nearby particles that the network sees beside the fields. The report
gives the loss in each of the `regions`.

In a field, `gt`, `ge` and `le` give the valid range, and `input` says how the network sees it. Nine values in ten lie
below `usual`, so many larger ones suggest a wrong unit.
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


class Electron(PaperElectron):
    """The default inputs: the paper's, and combinations of them that measure bending and bremsstrahlung."""

    scDEta: float = sr.field("", "Supercluster minus track", input=sr.Linear(), odd="eta", formula="scEta - eta")
    scDPhi: float = sr.field("", "Supercluster minus track", input=sr.Linear(), odd="phi", formula="wrap(scPhi - phi)")
    curvature: float = sr.field("1/GeV", "Inverse pt", input=sr.Linear(), formula="1 / pt")
    # The field bends a track by an angle that goes as 1 / pt, so this product takes out the dependence on pt.
    kick: float = sr.field("GeV", "dPhiIn times pt", input=sr.Linear(), odd="phi", formula="dPhiIn * pt")
    relativeEcalIso: float = sr.field("", "ecalIso over pt", input=sr.Log1p(scale=0.3), formula="ecalIso / pt")


TASK = sr.Residuals(
    match=sr.Nearest(within=0.1, on=("scEta", "scPhi")),
    targets={
        "energy": sr.SignedLog(),
        "ecalIso": sr.SignedLog(),
        "dEtaIn": sr.Difference(),
        "dPhiIn": sr.Difference(),
        "eta": sr.Difference(),
        "phi": sr.Wrapped(),
    },
    derived={"pt": "energy / cosh(eta)"},
    # The detector is symmetric under eta -> -eta, and under phi -> -phi together with a flip of the charge.
    mirrors={"eta": "eta", "phi": "charge"},
    # The drift of the calibration is learned in at most this many time bins.
    time_steps=64,
    checks={"Z mass": sr.PairMass(peak=(75, 105), opposite="charge")},
)

ELECTRON = sr.ObjectType(
    name="electron",
    description="Energy, direction, ECAL isolation and track-cluster match of electrons",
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
            "cloud": sr.Cone(radius=0.5, veto=0.02, exclusive=False, relative=False),
            "task": TASK.replace(
                match=sr.Nearest(within=0.1, on=("scEta", "scPhi"), exclusive=False),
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
