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


def count(description: str) -> int:
    """Declare an input that counts hits, layers or stations."""
    spec: int = sr.field("", description, ge=0, le=1000, dtype="int32", input=sr.Linear())
    return spec


def bits(description: str) -> int:
    """Declare an input that holds one bit for each station or layer."""
    spec: int = sr.field("", description, ge=0, le=65_535, dtype="int32", input=sr.Log1p())
    return spec


def yes_or_no(description: str) -> int:
    """Declare an input that is 1 or 0."""
    spec: int = sr.field("", description, ge=0, le=1, dtype="int32", input=sr.Linear())
    return spec


def uncertainty(unit: str, parameter: str) -> float:
    """Declare the uncertainty of a track parameter as an input. It spans several decades."""
    spec: float = sr.field(unit, f"Uncertainty of {parameter}", ge=0, input=sr.Log(floor=1e-6))
    return spec


def correlation(parameters: str) -> float:
    """Declare the correlation coefficient of two track parameters as an input. A poor fit can give one beyond 1."""
    spec: float = sr.field("", f"Correlation of {parameters}", input=sr.Log1p())
    return spec


class Muon(sr.Kinematics):
    """The muon's inputs, beside pt, eta and phi.

    The track is the one in the tracker. Its parameters are q / p, the dip angle lambda, phi, dxy, and dsz, which is dz
    times cos(lambda).
    """

    charge: int = sr.field("e", "Charge", ge=-1, le=1, dtype="int32", input=sr.Linear())
    normChi2: float = sr.field("", "Track chi-square per degree of freedom", ge=-1, input=sr.Log1p())
    ecalIso: float = sr.isolation("ECAL")
    hcalIso: float = sr.isolation("HCAL")
    trackIso: float = sr.isolation("Tracker")
    isGlobal: int = yes_or_no("Whether the tracker and the muon system have a common fit")
    isTracker: int = yes_or_no("Whether the track is matched to a segment in the muon system")
    isStandAlone: int = yes_or_no("Whether the muon system has a track of its own")
    nPixelHits: int = count("Valid pixel hits")
    nStripHits: int = count("Valid strip hits")
    nPixelLayers: int = count("Pixel layers with a hit")
    nTrackerLayers: int = count("Tracker layers with a hit")
    nMuonHits: int = count("Valid muon-system hits of the global track")
    nStandAloneHits: int = count("Valid hits of the muon system's own track")
    nStandAloneStations: int = count("Stations on the muon system's own track")
    nChambers: int = count("Chambers that the track crosses")
    nCscOrDtChambers: int = count("CSC and DT chambers that the track crosses")
    nMatches: int = count("Chambers with a matched segment")
    nStations: int = count("Stations with a matched segment")
    nExpectedStations: int = count("Stations in which a segment is expected")
    nRpcLayers: int = count("RPC layers with a matched hit")
    stationMask: int = bits("The stations with a matched segment, as bits")
    rpcLayerMask: int = bits("The RPC layers with a matched hit, as bits")

    trackChi2: float = sr.field("", "Chi-square per degree of freedom in the tracker alone", ge=0, input=sr.Log1p())
    trackLogRatio: float = sr.field("", "Log of the track's pt over the muon's", input=sr.Log1p(scale=0.05))
    # Displaced muons are a signal, so no size of these two is taken as the sign of a wrong unit.
    dxy: float = sr.field("cm", "Transverse impact parameter", ge=-1000, le=1000, input=sr.Log1p(scale=0.2), odd="phi")
    dz: float = sr.field("cm", "Longitudinal impact parameter", ge=-1e4, le=1e4, input=sr.Log1p(scale=10), odd="eta")
    relativePError: float = uncertainty("", "the momentum, over the momentum")
    lambdaError: float = uncertainty("rad", "lambda")
    phiError: float = uncertainty("rad", "phi")
    dxyError: float = uncertainty("cm", "dxy")
    dzError: float = uncertainty("cm", "dz")
    corrQOverPLambda: float = correlation("q / p and lambda")
    corrQOverPPhi: float = correlation("q / p and phi")
    corrQOverPDxy: float = correlation("q / p and dxy")
    corrQOverPDsz: float = correlation("q / p and dsz")
    corrLambdaPhi: float = correlation("lambda and phi")
    corrLambdaDxy: float = correlation("lambda and dxy")
    corrLambdaDsz: float = correlation("lambda and dsz")
    corrPhiDxy: float = correlation("phi and dxy")
    corrPhiDsz: float = correlation("phi and dsz")
    corrDxyDsz: float = correlation("dxy and dsz")

    # These are the usual modes of tracker misalignment.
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
