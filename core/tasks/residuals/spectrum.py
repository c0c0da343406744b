"""Weights that flatten the offline spectrum, so that the regression does not learn that spectrum as a prior.

A regression learns p(offline | online), which is the detector's response times the offline spectrum. The number of
pairs is

    n(x, y) = spectrum(y) * response(y - x; slowly varying) * selection(x),

with x and y the logarithms of the online and the offline scale. A selection on x, such as a trigger threshold, leaves
p(y | x) alone, but it shapes the histogram of y; dividing by that histogram would teach the model the threshold.
So all three factors are fitted, in `spectrum_fit`, and only the first is divided out.

That picture holds in the core of the response. Far outside it lie mismatches, whose number has nothing to do with the
spectrum at their offline value. In a triggered sample they land where the spectrum is nearly empty, and dividing by it
would let a few of them outweigh hundreds of good pairs. So the weight of a pair outside the core is never raised.

The "scale" is the object's main momentum or energy, usually pt. A pair is an online object with its matched offline
object. A cell is a bin in log(scale). `fitting` calls `fit_flattening` once, and the loss then uses the weights.
"""

from typing import Any

import numpy as np

from scouting_sr.core.evaluation.statistics import ONE_SIGMA_LEVELS, effective_size, weighted_quantile
from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.tasks.residuals.spectrum_fit import RESPONSE_STEP, Binning, SpectrumFit
from scouting_sr.schemas.values import Value

_MIN_PAIRS = 500
"""A smaller sample is not reweighted."""

_MIN_RESOLUTION = 1e-4
"""Below this relative resolution, online and offline values count as equal, and the spectrum cannot bias them."""

_MAX_WEIGHT = 20.0

_OFFLINE_ENDS = (0.001, 0.999)
"""The quantiles that count as the ends of the offline sample."""

_MARGIN = 2.0
"""A pair gets the weight 0 if its online value predicts an offline value within this many resolutions of either end
of the offline sample, or beyond it."""

_MAX_TRIMMED = 0.05
"""At most this share of the pairs gets the weight 0 because of `_MARGIN`, at each end."""

_CORE_WIDTH = 3.0
"""The core of the response reaches this many resolutions to either side of its median."""

_MIN_PAIRS_FOR_CORE = 100
"""The median and the resolution at some scale are measured on at least this many pairs."""


class Core(Value):
    """The range of log(offline / online) that the resolution explains, in each cell of the online scale."""

    low: list[float]
    high: list[float]


class Flattening(Value):
    """The weight exp(offline(y) + online(x)), as two curves that are sampled in equal cells of log(scale)."""

    start: float
    """The lower edge of the first cell."""
    step: float
    """The width of a cell."""
    offline: list[float]
    """The term that divides the offline spectrum out."""
    online: list[float]
    """The term that restores the online spectrum, so that the weights cost little statistical power."""
    within: tuple[float, float]
    """The range of the online scale that gets a weight. Objects outside it have partners beyond the end of the offline
    sample, which no weight can make up for. They are corrected like the objects at the ends of this range."""
    heaviest: float = _MAX_WEIGHT
    """The largest weight."""
    core: Core | None = None
    """No pair outside this core has a weight above 1. If it is None, every pair counts as inside."""

    def weights(self, online: Any, offline: Any, xp: Any = np) -> Any:
        """Return the weight of each pair, from its two scales. `xp` is numpy or torch, whichever they belong to."""
        log_weights = self._interpolate(self.online, online, xp) + self._interpolate(self.offline, offline, xp)
        weights = xp.clip(xp.exp(log_weights), None, self.heaviest)
        if self.core:
            above_low = offline >= online * xp.exp(self._interpolate(self.core.low, online, xp))
            below_high = offline <= online * xp.exp(self._interpolate(self.core.high, online, xp))
            weights = xp.where(above_low & below_high, weights, xp.clip(weights, None, 1.0))
        in_range = (online >= self.within[0]) & (online <= self.within[1])
        return weights * in_range

    def reweight(self, event_weights: Any, online: Any, offline: Any, xp: Any = np) -> Any:
        """Return the event weights times the flattening weights."""
        return event_weights * self.weights(online, offline, xp)

    def _interpolate(self, values: list[float], scale: Any, xp: Any) -> Any:
        """Return a curve at each scale. It is linear between the centres of the cells, and level beyond them."""
        curve = xp.asarray(values, dtype=scale.dtype, device=scale.device)
        position = xp.nan_to_num((xp.log(scale) - self.start) / self.step - 0.5)
        position = xp.clip(position, 0, len(values) - 1)
        cell = xp.asarray(xp.clip(xp.floor(position), None, len(values) - 2), dtype=xp.int64)
        fraction = xp.asarray(position - cell, dtype=scale.dtype)
        return curve[cell] + (curve[cell + 1] - curve[cell]) * fraction


def fit_flattening(online: Array, offline: Array, weights: Array) -> Flattening | None:
    """Fit the weights to the online scale, the offline scale and the event weight of each pair.

    Returns:
        None if the pairs are too few, or if the online value already determines the offline one.
    """
    is_positive = offline > 0
    log_online = np.log(online[is_positive], dtype=float)
    log_offline = np.log(offline[is_positive], dtype=float)
    weights = weights[is_positive].astype(float)
    if len(weights) < _MIN_PAIRS:
        return None
    log_ratio = log_offline - log_online
    low, shift, high = np.quantile(log_ratio, ONE_SIGMA_LEVELS)
    resolution = (high - low) / 2
    if resolution < _MIN_RESOLUTION or np.ptp(log_online) == 0:
        return None

    offline_ends = np.quantile(log_offline, _OFFLINE_ENDS)
    binning = Binning.for_pairs(log_online, offline_ends, shift, resolution)
    offline_term, online_term = SpectrumFit(binning).log_weights(log_online, log_offline, weights)
    # A pair with a large weight adds its own noise to the fit, so none may count for more than 1 / _MIN_PAIRS of
    # the sample. The weights then come in gradually as a sample grows beyond that size.
    max_weight = float(np.clip(effective_size(weights) / _MIN_PAIRS, 1, _MAX_WEIGHT))
    return Flattening(
        start=binning.start,
        step=binning.step,
        offline=offline_term.tolist(),
        online=online_term.tolist(),
        within=_range_with_partners(log_online, log_offline, offline_ends, shift, resolution),
        heaviest=max_weight,
        core=_fit_core(log_online, log_ratio, binning.centres()),
    )


def _range_with_partners(
    log_online: Array, log_offline: Array, offline_ends: Array, shift: float, resolution: float
) -> tuple[float, float]:
    """Return the range of the online scale whose offline partners lie within the ends of the offline sample."""
    # The partners of the softest and the hardest online objects show whether the offline sample reaches further.
    # They are the outer 1% at each end, and at least 50. Their own outer 2% are ignored as possible mismatches.
    partners = log_offline[np.argsort(log_online)]
    n_outermost = max(len(partners) // 100, 50)
    offline_low = min(offline_ends[0], np.quantile(partners[:n_outermost], 0.02))
    offline_high = max(offline_ends[1], np.quantile(partners[-n_outermost:], 0.98))
    low = min(offline_low - shift + _MARGIN * resolution, np.quantile(log_online, _MAX_TRIMMED))
    high = max(offline_high - shift - _MARGIN * resolution, np.quantile(log_online, 1 - _MAX_TRIMMED))
    return float(np.exp(low)), float(np.exp(high))


def _fit_core(log_online: Array, log_ratio: Array, centres: Array) -> Core:
    """Return the core at the centres of the cells, from the pairs within about a factor of two in the online scale.

    Narrower bins would not do: beside a peak in the spectrum, they hold mostly the peak's mismeasured objects.
    """
    n_knots = int(2 * np.ptp(centres) / RESPONSE_STEP) + 2
    knots = np.linspace(centres[0], centres[-1], n_knots)
    lows, highs = [], []
    for knot in knots:
        distance = np.abs(log_online - knot)
        distance_for_enough_pairs = np.partition(distance, _MIN_PAIRS_FOR_CORE)[_MIN_PAIRS_FOR_CORE]
        # The extra 10% gives the farthest of those pairs a weight above zero.
        radius = max(RESPONSE_STEP, 1.1 * distance_for_enough_pairs)
        is_near = distance < radius
        triangular_weights = 1 - distance[is_near] / radius
        low, median, high = weighted_quantile(log_ratio[is_near], ONE_SIGMA_LEVELS, triangular_weights)
        half_width = _CORE_WIDTH * (high - low) / 2
        lows.append(median - half_width)
        highs.append(median + half_width)
    return Core(low=np.interp(centres, knots, lows).tolist(), high=np.interp(centres, knots, highs).tolist())
