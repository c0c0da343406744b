"""The features of muon identification: how well a track's straight continuation fits its hits in the muon stations.

They are the correlated chi-square, D^2 and slope differences of "Real-time lepton identification at LHCb in Run 3 using
Lipschitz neural networks".

The core calls `MuonFeatures.build`, inherited from `TrackFeatures`, on each chunk of events. An `sr.Table` holds flat
columns whose rows are grouped, for example hits by track. `owners` is each row's group, `positions` its place within
the group, and `sums` adds up over each group.
"""

from typing import ClassVar

import numpy as np

import scouting_sr as sr
from scouting_sr.plugins.lepton_id.tracks import Track, TrackFeatures, millimetres, track_index

ABSORBER_Z = np.array([12_800.0, 14_300.0, 15_800.0, 17_100.0, 18_300.0])
"""The positions in mm of the material that a muon scatters in."""
ABSORBER_THICKNESS = np.array([28, 53, 47.5, 47.5, 47.5])
"""In radiation lengths."""
SCATTERING_SCALE = 0.0136
"""In GeV. The width of the scattering angle is this over p, times the root of the thickness."""

_FEWEST_HITS = 2
_MOST_HITS = 8
_P_TO_PASS_STATION_3 = 6
"""In GeV. A muon above this must have a hit in station 4 or 5. Below it, only its first two hits are compared."""
_P_TO_REACH_STATION_5 = 10
"""In GeV. A muon above this must have hits in all stations."""
_LOG10 = sr.LogAbs(decimal=True)
_LOG = sr.LogAbs()


class MuonTrack(Track):
    """A track with the features of its muon hits. SciFi is LHCb's tracker after the magnet, and Velo the one before."""

    chi2corr: float = sr.field(
        "", "Chi-square of the hits, with multiple scattering, per hit", ge=0, input=_LOG10, required=True
    )
    d2: float = sr.field("", "The same with the pads' sizes alone", ge=0, input=_LOG10, required=True)
    dtxSciFi: float = sr.field("", "The hits' slope in x less the track's after the magnet", input=_LOG, required=True)
    dtySciFi: float = sr.field("", "The same in y", input=_LOG, required=True)
    dtyVelo: float = sr.field("", "The hits' slope in y less the track's at the vertex", input=_LOG, required=True)
    isMuon: int = sr.field(
        "", "Whether it has hits in the stations that its momentum reaches", ge=0, le=1, dtype="int32", required=True
    )


class State(sr.Fields):
    """The position and slopes of a track, from which it is continued as a straight line."""

    x: float = millimetres("Position after the magnet")
    y: float = millimetres("Position after the magnet")
    z: float = millimetres("Position after the magnet. Below this range it would be in cm", ge=2000)
    tx: float = sr.field("", "dx/dz there", ge=-10, le=10, required=True)
    ty: float = sr.field("", "dy/dz there", ge=-10, le=10, required=True)
    tyVelo: float = sr.field("", "dy/dz at the vertex", ge=-10, le=10, required=True)


class MuonHit(sr.Fields):
    """A pad that has fired in one of the muon stations 2 to 5."""

    x: float = millimetres("Centre of the pad")
    y: float = millimetres("Centre of the pad")
    z: float = millimetres("The station's position, behind the first absorber", ge=float(ABSORBER_Z[0]))
    padX: float = millimetres("The pad's full width", ge=0.01)
    padY: float = millimetres("The pad's full height", ge=0.01)
    station: int = sr.field("", "From 2 to 5", ge=2, le=5, dtype="int32", required=True)
    track: int = track_index()


class MuonFeatures(TrackFeatures):
    """Builds tracks with the features of `MuonTrack`, from their hits in the muon stations."""

    FEATURES: ClassVar[tuple[str, ...]] = ("chi2corr", "d2", "dtxSciFi", "dtySciFi", "dtyVelo")
    PRESELECTIONS: ClassVar[tuple[str, ...]] = ("isMuon",)
    TRACK_FIELDS: ClassVar[type[sr.Fields]] = MuonTrack
    STATE_TABLE: ClassVar[str] = "state"
    STATE_FIELDS: ClassVar[type[sr.Fields]] = State
    DEPOSIT_TABLE: ClassVar[str] = "muon_hits"
    DEPOSIT_FIELDS: ClassVar[type[sr.Fields]] = MuonHit

    def compute(self, track: sr.Columns, deposits: sr.Table) -> sr.Columns:
        """Return the features and `isMuon`. The features are NaN with fewer than two hits, or more than eight."""
        n_hits = np.diff(deposits.offsets)
        can_be_fitted = (n_hits >= _FEWEST_HITS) & (n_hits <= _MOST_HITS)
        hits = deposits.where(can_be_fitted[deposits.owners])
        hits = hits.sorted(hits["z"], hits["x"], hits["y"])

        n_compared = np.where(track["p"] > _P_TO_PASS_STATION_3, n_hits, _FEWEST_HITS)
        compared_hits = hits.where(hits.positions < n_compared[hits.owners])
        correlated_chi2, pads_only_chi2 = _chi_squares(track, compared_hits)
        slope_x = _fitted_slope(hits, hits["x"], hits["padX"])
        slope_y = _fitted_slope(hits, hits["y"], hits["padY"])
        return {
            "chi2corr": np.where(can_be_fitted, correlated_chi2 / n_compared, np.nan),
            "d2": np.where(can_be_fitted, pads_only_chi2 / n_compared, np.nan),
            "dtxSciFi": slope_x - track["tx"],
            "dtySciFi": slope_y - track["ty"],
            "dtyVelo": slope_y - track["tyVelo"],
            "isMuon": _is_muon(track["p"], hits),
        }


def _is_muon(p: sr.Array, hits: sr.Table) -> sr.Array:
    """Return whether each track has hits in the stations that a muon of its momentum would reach."""
    has_hit = {station: hits.sums(hits["station"] == station) > 0 for station in (2, 3, 4, 5)}
    has_outer_hits = np.select(
        [p > _P_TO_REACH_STATION_5, p > _P_TO_PASS_STATION_3],
        [has_hit[4] & has_hit[5], has_hit[4] | has_hit[5]],
        default=True,
    )
    return np.asarray(has_hit[2] & has_hit[3] & has_outer_hits)


def _chi_squares(track: sr.Columns, hits: sr.Table) -> tuple[sr.Array, sr.Array]:
    """Return each track's chi-square with multiple scattering, and with the pads' sizes alone. Both sum x and y."""
    track_of_hit = hits.owners
    place_of_hit = hits.positions
    n_tracks = len(track["p"])
    most_hits = np.diff(hits.offsets).max(initial=1)

    def padded(values: sr.Array, fill: float) -> sr.Array:
        """Return the hits' values as (tracks, most_hits)."""
        matrix = np.full((n_tracks, most_hits), fill, float)
        matrix[track_of_hit, place_of_hit] = values
        return matrix

    scattering = _scattering_covariance(padded(hits["z"], fill=0), track["p"])
    flight_in_z = hits["z"] - track["z"][track_of_hit]
    correlated_chi2 = np.zeros(n_tracks)
    pads_only_chi2 = np.zeros(n_tracks)
    for position, slope, pad in (("x", "tx", "padX"), ("y", "ty", "padY")):
        expected = track[position][track_of_hit] + track[slope][track_of_hit] * flight_in_z
        # Padding has a residual of 0 and a variance of 1, so it adds nothing. A pad of width w has the variance w^2/12.
        residuals = padded(hits[position] - expected, fill=0)
        pad_variances = padded(hits[pad] ** 2 / 12, fill=1)
        covariance = scattering + pad_variances[:, :, None] * np.eye(most_hits)
        correlated_chi2 += _quadratic_form(covariance, residuals)
        pads_only_chi2 += (residuals**2 / pad_variances).sum(1)
    return correlated_chi2, pads_only_chi2


def _scattering_covariance(hit_z: sr.Array, p: sr.Array) -> sr.Array:
    """Return the covariance of the hits' displacements in mm^2, as (tracks, hits, hits). `hit_z` is (tracks, hits).

    A kick in one absorber moves every later hit by its angle times the distance, which correlates them.
    """
    lever_arm = np.maximum(hit_z[:, :, None] - ABSORBER_Z, 0)
    displacement = lever_arm * (SCATTERING_SCALE / p)[:, None, None]
    return np.asarray((displacement * ABSORBER_THICKNESS) @ displacement.transpose(0, 2, 1))


def _quadratic_form(covariance: sr.Array, residuals: sr.Array) -> sr.Array:
    """Return r' V^-1 r for each track, by Gaussian elimination of one hit at a time.

    A library's solver would fail for all tracks if one of them had a singular covariance.
    """
    total = np.zeros(len(residuals))
    while residuals.shape[1]:
        total += residuals[:, 0] ** 2 / covariance[:, 0, 0]
        # Subtract from the other hits' residuals the part that is correlated with the first hit's.
        gain = covariance[:, 1:, 0] / covariance[:, :1, 0]
        residuals = residuals[:, 1:] - gain * residuals[:, :1]
        covariance = covariance[:, 1:, 1:] - gain[:, :, None] * covariance[:, :1, 1:]
    return total


def _fitted_slope(hits: sr.Table, position: sr.Array, pad_size: sr.Array) -> sr.Array:
    """Return the slope along z of a least-squares line through each track's hits, or NaN if they are in one plane."""
    track = hits.owners
    weights = pad_size**-2
    # Subtracting the first hit's position avoids rounding errors: hits in one plane get a spread of exactly zero.
    first_hit = hits.offsets[track]
    z = hits["z"] - hits["z"][first_hit]
    displacement = position - position[first_hit]
    mean_z = hits.sums(weights * z) / hits.sums(weights)
    centred_z = z - mean_z[track]
    return np.asarray(hits.sums(weights * centred_z * displacement) / hits.sums(weights * centred_z * centred_z))
