"""The Mustache: a pair of parabolas round the seed, and a limit in phi that narrows as a cluster gets harder."""

from collections.abc import Callable
from typing import Literal

import numpy as np

import scouting_sr as sr
from scouting_sr.plugins.ecal.fields import BARREL

Tuning = Literal["run2", "run3"]

_HALF_CRYSTAL = 0.0087
_WIDTHS = {
    "run2": (-0.00571429, -0.002, 0.0135714, 0.001),
    "run3": (-0.00681785, -0.00239516, 0.000699995, -0.00554331),
}
_RINGS = (BARREL, 1.75, 2.0)
_LIMITS = np.array([(0.14, 0.60), (0.14, 0.55), (0.12, 0.45), (0.12, 0.30)])
_TURN_ONS = {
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


def eta_band(seed_eta: sr.Array, energy: sr.Array, d_phi: sr.Array, tuning: Tuning) -> tuple[sr.Array, sr.Array]:
    """The limits of a cluster's outward offset in eta. NaN for a cluster below 79 MeV, which is never accepted."""
    w00, w01, w10, w11 = _WIDTHS[tuning]
    s = seed_eta * np.sin(seed_eta)  # The sine of eta, as in CMS's own code.
    with np.errstate(invalid="ignore", divide="ignore"):
        b = ((w10 - w00) * s + (w11 - w01) / np.sqrt(np.log10(energy) + 1.1)) / 2
        low, high = (
            np.maximum(c / (1 - 4 * c * np.abs(b)), 0) * d_phi**2
            for c in (-0.0268843 * s * s + 0.147742 * s - 0.0191235, -0.107537 * s * s + 0.590969 * s - 0.076494)
        )
    return low + np.minimum(-b, -_HALF_CRYSTAL), high + np.maximum(b, _HALF_CRYSTAL) + _HALF_CRYSTAL


def phi_limit(seed_eta: sr.Array, et: sr.Array, tuning: Tuning) -> sr.Array:
    ring = np.searchsorted(_RINGS, np.abs(seed_eta), side="right")
    floor, height, middle, width = _TURN_ONS[tuning][ring].T
    return np.asarray(np.clip(floor + height / (1 + np.exp((np.log10(et) - middle) / width)), *_LIMITS[ring].T))


def mustache(tuning: Tuning) -> Callable[[sr.Table], sr.Array]:
    """As a shape for `clusters.round_seeds`."""

    def accepts(near: sr.Table) -> sr.Array:
        low, high = eta_band(near["seedEta"], near["energy"], near["dPhi"], tuning)
        inside = (low < near["dEta"]) & (near["dEta"] < high)
        return np.asarray(
            near["isSeed"] | inside & (np.abs(near["dPhi"]) < phi_limit(near["seedEta"], near["et"], tuning))
        )

    return accepts
