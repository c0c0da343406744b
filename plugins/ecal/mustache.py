"""The Mustache, the geometric superclustering of CMS.

A cluster joins a seed if it lies between two parabolas in eta and phi, and within a limit in phi that narrows as the
cluster's ET rises. The formulas and parameters are those of CMSSW's RecoEcal/EgammaCoreTools.

A seed is a cluster above a threshold in ET. A tuning is the set of parameters of Run 2 or of Run 3.
"""

from typing import Literal, NamedTuple

import numpy as np

import scouting_sr as sr
from scouting_sr.plugins.ecal.clusters import Region
from scouting_sr.plugins.ecal.fields import BARREL_ETA

Tuning = Literal["run2", "run3"]


class _Widths(NamedTuple):
    """The parameters of the band's width in eta, under their names in CMSSW."""

    w00: float
    w01: float
    w10: float
    w11: float


_WIDTHS = {
    "run2": _Widths(-0.00571429, -0.002, 0.0135714, 0.001),
    "run3": _Widths(-0.00681785, -0.00239516, 0.000699995, -0.00554331),
}
_LOG_ENERGY_OFFSET = 1.1
_HALF_CRYSTAL = 0.0087
"""In eta."""

# The curvature of each parabola is a quadratic in eta * sin(eta). These are its coefficients, highest power first.
_LOWER_PARABOLA = (-0.0268843, 0.147742, -0.0191235)
_UPPER_PARABOLA = (-0.107537, 0.590969, -0.076494)

_ETA_BIN_EDGES = (BARREL_ETA, 1.75, 2.0)
"""The limit in phi has its own parameters in each of four bins of the seed's abs(eta)."""
_PHI_LIMIT_RANGES = np.array([(0.14, 0.60), (0.14, 0.55), (0.12, 0.45), (0.12, 0.30)])
"""For each bin, the smallest and the largest limit in radians."""
_PHI_LIMIT_SIGMOIDS = {
    "run2": np.array(
        [
            (0.07151, 0.5656, 0.2931, 0.2976),
            (0.05058, 0.7131, 0.01668, 0.4114),
            (-0.09913, 44.04, -5.326, 1.184),
            (-0.6346, 13.17, -7.037, 2.836),
        ]
    ),
    "run3": np.array(
        [
            (0.0280506, 0.946048, -0.101172, 0.432767),
            (0.0497038, 0.975707, -0.18149, 0.431729),
            (0.05643, 1.60429, -0.642352, 0.458106),
            (0.0928887, 1.22321, -0.260256, 0.345852),
        ]
    ),
}
"""For each bin, the floor, height, midpoint and width of a sigmoid that falls with log10(ET)."""


def eta_band(seed_eta: sr.Array, energy: sr.Array, d_phi: sr.Array, tuning: Tuning) -> tuple[sr.Array, sr.Array]:
    """Return the lower and upper limit of a cluster's offset from the seed, towards higher abs(eta).

    Both are NaN for a cluster below 79 MeV, which is never accepted.

    Args:
        seed_eta: the seed's pseudorapidity.
        energy: the cluster's energy in GeV.
        d_phi: the cluster's offset from the seed in phi, in radians.
        tuning: the set of parameters.
    """
    w00, w01, w10, w11 = _WIDTHS[tuning]
    # CMSSW does take the sine of eta itself, and not of the polar angle.
    eta_sin_eta = seed_eta * np.sin(seed_eta)
    with np.errstate(invalid="ignore", divide="ignore"):
        energy_term = np.sqrt(np.log10(energy) + _LOG_ENERGY_OFFSET)
        half_width = ((w10 - w00) * eta_sin_eta + (w11 - w01) / energy_term) / 2
        lower_parabola = _curvature(_LOWER_PARABOLA, eta_sin_eta, half_width) * d_phi**2
        upper_parabola = _curvature(_UPPER_PARABOLA, eta_sin_eta, half_width) * d_phi**2
    lower = lower_parabola + np.minimum(-half_width, -_HALF_CRYSTAL)
    upper = upper_parabola + np.maximum(half_width, _HALF_CRYSTAL) + _HALF_CRYSTAL
    return lower, upper


def _curvature(coefficients: tuple[float, float, float], eta_sin_eta: sr.Array, half_width: sr.Array) -> sr.Array:
    """Return the factor of d_phi squared in one parabola."""
    quadratic, linear, constant = coefficients
    at_zero_width = quadratic * eta_sin_eta * eta_sin_eta + linear * eta_sin_eta + constant
    return np.asarray(np.maximum(at_zero_width / (1 - 4 * at_zero_width * np.abs(half_width)), 0))


def phi_limit(seed_eta: sr.Array, et: sr.Array, tuning: Tuning) -> sr.Array:
    """Return how far in phi from the seed a cluster may lie, in radians, given its transverse energy in GeV."""
    eta_bin = np.searchsorted(_ETA_BIN_EDGES, np.abs(seed_eta), side="right")
    floor, height, midpoint, width = _PHI_LIMIT_SIGMOIDS[tuning][eta_bin].T
    smallest, largest = _PHI_LIMIT_RANGES[eta_bin].T
    limit = floor + height / (1 + np.exp((np.log10(et) - midpoint) / width))
    return np.asarray(np.clip(limit, smallest, largest))


def mustache_region(tuning: Tuning) -> Region:
    """Return a function that says which of a seed's neighbours are inside its Mustache, for `select_around_seeds`."""

    def is_inside(neighbours: sr.Table) -> sr.Array:
        lower, upper = eta_band(neighbours["seedEta"], neighbours["energy"], neighbours["dPhi"], tuning)
        within_eta = (lower < neighbours["dEta"]) & (neighbours["dEta"] < upper)
        within_phi = np.abs(neighbours["dPhi"]) < phi_limit(neighbours["seedEta"], neighbours["et"], tuning)
        return np.asarray(neighbours["isSeed"] | (within_eta & within_phi))

    return is_inside
