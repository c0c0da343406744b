"""Photons. The trigger's ECAL calibration lags behind, and particles whose tracks it misses spoil the isolation.

This module declares the object type `photon`: its input fields, and the task of correcting the trigger's (online)
values towards the offline ones. Each of the task's `targets` names a corrected field and how its online-offline
difference is measured. The `cloud` is the set of nearby particles that the network sees beside the fields. The report
gives the loss in each of the `regions`.

In a field, `gt`, `ge` and `le` give the valid range, and `input` says how the network sees it. Nine values in ten lie
below `usual`, so many larger ones suggest a wrong unit.
"""

from pathlib import Path

import scouting_sr as sr
from scouting_sr.plugins.photon.simulator import PhotonSimulator

LAYOUTS = Path(__file__).parent / "layouts"


class Photon(sr.Kinematics):
    """The photon's inputs, beside pt, eta and phi."""

    energy: float = sr.field("GeV", "Energy", gt=0, le=1e5, usual=10_000, input=sr.Log(), formula="pt * cosh(eta)")
    r9: float = sr.field("", "Share of the energy in the central 3 x 3 crystals", ge=0, le=1000, input=sr.Log1p())
    sigmaIetaIeta: float = sr.field("", "Shower width in eta", ge=0, le=1, input=sr.Linear())
    hOverE: float = sr.field("", "Hadronic over electromagnetic energy", ge=0, input=sr.Log1p(scale=0.05))
    ecalIso: float = sr.isolation("ECAL")
    hcalIso: float = sr.isolation("HCAL")
    trackIso: float = sr.isolation("Tracker")
    sMin: float = sr.field("", "Second moment of the shower along its minor axis", ge=-1, le=1e4, input=sr.Log1p())
    sMaj: float = sr.field("", "Second moment of the shower along its major axis", ge=-1, le=1e4, input=sr.Log1p())
    nClusters: int = sr.field("", "Clusters in the supercluster", ge=0, le=1000, dtype="int32", input=sr.Log1p())
    nCrystals: int = sr.field("", "Crystals in the supercluster", ge=0, le=100_000, dtype="int32", input=sr.Log1p())
    rawEnergy: float = sr.field("GeV", "Supercluster energy before its corrections", ge=0, le=1e5, input=sr.Log())
    preshowerEnergy: float = sr.field("GeV", "Energy in the preshower", ge=0, le=1e5, input=sr.Log1p())
    energyError: float = sr.field("GeV", "The trigger's uncertainty of the energy", ge=0, le=1e5, input=sr.Log1p())
    rawShare: float = sr.field("", "rawEnergy over energy", input=sr.Log1p(), formula="rawEnergy / energy")
    preshowerShare: float = sr.field(
        "", "preshowerEnergy over energy", input=sr.Log1p(scale=0.1), formula="preshowerEnergy / energy"
    )
    relativeEnergyError: float = sr.field(
        "", "energyError over energy", input=sr.Log1p(scale=0.02), formula="energyError / energy"
    )


# Online and offline disagree on which deposits near the photon are its own, and which count against its isolation.
# So three rings, each twice as wide as the last, sum the photon candidates (kind 3) relative to the isolation.
FOOTPRINT = {
    f"footprint{number}": sr.RingSum(
        value="(kind == 3) * min(pt / (1 + max(object.ecalIso, 0)), 1)", inner=inner, outer=2 * inner
    )
    for number, inner in enumerate((0.025, 0.05, 0.1))
}

PHOTON = sr.ObjectType(
    name="photon",
    description="Energy, direction, shower shape and ECAL isolation of photons",
    fields=Photon,
    features=FOOTPRINT,
    # `alone` hides the decay partner, from which the network could learn the parent's mass. `isolationShare` is each
    # particle's pt relative to the object's ECAL isolation.
    cloud=sr.Cone(radius=0.4, alone=True, extra={"isolationShare": sr.ISOLATION_SHARE}),
    task=sr.Residuals(
        match=sr.Nearest(within=0.1),
        targets={
            "energy": sr.SignedLog(),
            "eta": sr.Difference(),
            "phi": sr.Wrapped(),
            "ecalIso": sr.SignedLog(),
            # An offline identification cuts on these two. The logarithm tames the long tail that fakes have in H/E.
            "sigmaIetaIeta": sr.Difference(low=0, high=1),
            "hOverE": sr.SignedLog(),
        },
        derived={"pt": "energy / cosh(eta)"},
        # The detector is symmetric under eta -> -eta, so the network sees every object mirrored to positive eta.
        mirrors={"eta": "eta"},
        # The drift of the calibration is learned in at most this many time bins.
        time_steps=64,
    ),
    regions={"barrel": "abs(eta) < 1.479", "endcap": "abs(eta) >= 1.479"},
    layouts=LAYOUTS,
    simulator=PhotonSimulator(),
)


@sr.hookimpl
def sr_object_types() -> list[sr.ObjectType]:
    """Return the object type. The core calls this hook when it loads the plugins."""
    return [PHOTON]


@sr.hookimpl
def sr_layouts() -> list[Path]:
    """Return the folder of this type's layouts, the TOML files that say which branch holds each field."""
    return [LAYOUTS]
