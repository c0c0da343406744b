"""How well a track's straight continuation fits its hits in the muon stations."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

import scouting_sr as sr
from scouting_sr.plugins.lepton_id.tracks import Track, TrackFeatures, millimetres, track_index

ABSORBERS = np.array([12_800.0, 14_300.0, 15_800.0, 17_100.0, 18_300.0])
"""z in mm."""
THICKNESSES = np.array([28, 53, 47.5, 47.5, 47.5])
"""In radiation lengths."""
SCATTERING = 0.0136
"""GeV"""
_MOST_HITS = 8
_DECIMAL, _NATURAL = sr.LogAbs(decimal=True), sr.LogAbs()


class MuonTrack(Track):
    chi2corr: float = sr.field(
        "", "Chi-square of the hits, with multiple scattering, per hit", ge=0, input=_DECIMAL, required=True
    )
    d2: float = sr.field("", "The same with the pads' sizes alone", ge=0, input=_DECIMAL, required=True)
    dtxSciFi: float = sr.field(
        "", "The hits' slope in x less the track's after the magnet", input=_NATURAL, required=True
    )
    dtySciFi: float = sr.field("", "The same in y", input=_NATURAL, required=True)
    dtyVelo: float = sr.field("", "The hits' slope in y less the track's at the vertex", input=_NATURAL, required=True)
    isMuon: int = sr.field(
        "", "Whether it has hits in the stations that its momentum reaches", ge=0, le=1, dtype="int32", required=True
    )


class State(sr.Fields):
    x: float = millimetres("Position after the magnet")
    y: float = millimetres("Position after the magnet")
    z: float = millimetres("Position after the magnet. Below this range it would be in cm", ge=2000)
    tx: float = sr.field("", "dx/dz there", ge=-10, le=10, required=True)
    ty: float = sr.field("", "dy/dz there", ge=-10, le=10, required=True)
    tyVelo: float = sr.field("", "dy/dz at the vertex", ge=-10, le=10, required=True)


class MuonHit(sr.Fields):
    x: float = millimetres("Centre of the pad")
    y: float = millimetres("Centre of the pad")
    z: float = millimetres("The station's position, behind the first absorber", ge=float(ABSORBERS[0]))
    padX: float = millimetres("The pad's full width", ge=0.01)
    padY: float = millimetres("The pad's full height", ge=0.01)
    station: int = sr.field("", "From 2 to 5", ge=2, le=5, dtype="int32", required=True)
    track: int = track_index()


class MuonFeatures(TrackFeatures):
    NAMES: ClassVar[tuple[str, ...]] = ("chi2corr", "d2", "dtxSciFi", "dtySciFi", "dtyVelo")
    DECISIONS: ClassVar[tuple[str, ...]] = ("isMuon",)
    TABLES: ClassVar[Mapping[str, type[sr.Fields]]] = {"online": MuonTrack, "state": State, "muon_hits": MuonHit}

    def compute(self, track: sr.Columns, deposits: sr.Table) -> sr.Columns:
        p, counts = track["p"], np.diff(deposits.offsets)
        fitting = (counts >= 2) & (counts <= _MOST_HITS)
        hits = deposits.where(fitting[deposits.owners])
        hits = hits.sorted(hits["z"], hits["x"], hits["y"])
        used = np.where(p > 6, counts, 2)
        chi2, d2 = _chi_squares(track, hits.where(hits.positions < used[hits.owners]))
        tx, ty = (_slope(hits, axis) for axis in "xy")
        second, third, fourth, fifth = (hits.sums(hits["station"] == number) > 0 for number in (2, 3, 4, 5))
        return {
            "chi2corr": np.where(fitting, chi2 / used, np.nan),
            "d2": np.where(fitting, d2 / used, np.nan),
            "dtxSciFi": tx - track["tx"],
            "dtySciFi": ty - track["ty"],
            "dtyVelo": ty - track["tyVelo"],
            "isMuon": second & third & np.where(p > 10, fourth & fifth, (p <= 6) | fourth | fifth),
        }


def _chi_squares(track: sr.Columns, hits: sr.Table) -> tuple[sr.Array, sr.Array]:
    """With and without scattering, summed over x and y. A place with no hit has no residual and a variance of 1."""
    at, shape = (hits.owners, hits.positions), (len(track["p"]), np.diff(hits.offsets).max(initial=1))

    def padded(values: sr.Array, fill: float = 0.0) -> sr.Array:
        out = np.full(shape, fill, float)
        out[at] = values
        return out

    levers = np.maximum(padded(hits["z"])[:, :, None] - ABSORBERS, 0) * (SCATTERING / track["p"])[:, None, None]
    scattering = (levers * THICKNESSES) @ levers.transpose(0, 2, 1)
    correlated, plain = np.zeros((2, shape[0]))
    for axis in "xy":
        expected = track[axis][at[0]] + track[f"t{axis}"][at[0]] * (hits["z"] - track["z"][at[0]])
        residuals, variances = padded(hits[axis] - expected), padded(hits[f"pad{axis.upper()}"] ** 2 / 12, 1)
        correlated += _quadratic_form(scattering + variances[:, :, None] * np.eye(shape[1]), residuals)
        plain += (residuals**2 / variances).sum(1)
    return correlated, plain


def _quadratic_form(covariance: sr.Array, residuals: sr.Array) -> sr.Array:
    """r' V^-1 r by elimination, one hit at a time. Unlike a solver, it lets one singular track spoil no other."""
    total = np.zeros(len(residuals))
    while residuals.shape[1]:
        gain = covariance[:, 1:, 0] / covariance[:, :1, 0]
        total += residuals[:, 0] ** 2 / covariance[:, 0, 0]
        residuals = residuals[:, 1:] - gain * residuals[:, :1]
        covariance = covariance[:, 1:, 1:] - gain[:, :, None] * covariance[:, :1, 1:]
    return total


def _slope(hits: sr.Table, axis: str) -> sr.Array:
    """Of a straight line, with each hit weighted by its pad. NaN if the hits are all in one plane."""
    weights, first = hits[f"pad{axis.upper()}"] ** -2, hits.offsets[hits.owners]
    z = hits["z"] - hits["z"][first]
    z = z - (hits.sums(weights * z) / hits.sums(weights))[hits.owners]
    return np.asarray(hits.sums(weights * z * (hits[axis] - hits[axis][first])) / hits.sums(weights * z * z))
