"""Photons. The trigger's ECAL calibration lags behind, and particles whose tracks it misses spoil the isolation."""

from pathlib import Path

import scouting_sr as sr
from scouting_sr.plugins.photon.simulator import PhotonSimulator

LAYOUTS = Path(__file__).parent / "layouts"


class Photon(sr.Kinematics):
    """The photon's inputs, beside pt, eta and phi."""

    energy: float = sr.field("GeV", "Energy", gt=0, le=1e5, usual=10_000, input=sr.Log(), formula="pt * cosh(eta)")
    r9: float = sr.field("", "Share of the energy in the central 3 x 3 crystals", ge=0, le=100, input=sr.Log1p())
    sigmaIetaIeta: float = sr.field("", "Shower width in eta", ge=0, le=1, input=sr.Linear())
    hOverE: float = sr.field("", "Hadronic over electromagnetic energy", ge=0, input=sr.Log1p(scale=0.05))
    ecalIso: float = sr.isolation("ECAL")
    hcalIso: float = sr.isolation("HCAL")
    trackIso: float = sr.isolation("Tracker")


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
    description="Energy, direction and ECAL isolation of photons",
    fields=Photon,
    features=FOOTPRINT,
    cloud=sr.Cone(radius=0.4, alone=True, extra={"isolationShare": sr.ISOLATION_SHARE}),
    task=sr.Residuals(
        match=sr.Nearest(within=0.1),
        targets={"energy": sr.SignedLog(), "eta": sr.Difference(), "phi": sr.Wrapped(), "ecalIso": sr.SignedLog()},
        derived={"pt": "energy / cosh(eta)"},
        mirrors={"eta": "eta"},
        time_steps=64,
    ),
    regions={"barrel": "abs(eta) < 1.479", "endcap": "abs(eta) >= 1.479"},
    layouts=LAYOUTS,
    simulator=PhotonSimulator(),
)


@sr.hookimpl
def sr_object_types() -> list[sr.ObjectType]:
    """Announce the object type."""
    return [PHOTON]


@sr.hookimpl
def sr_layouts() -> list[Path]:
    """Announce its sections of the built-in layouts."""
    return [LAYOUTS]
