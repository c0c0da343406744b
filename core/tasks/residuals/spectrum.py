"""Weights that take the training spectrum out of a regression.

A regression learns p(offline | online), which is the detector's response times the offline spectrum. Pairs are

    n(x, y) = spectrum(y) * response(y - x; slowly varying) * selection(x),

with x and y the logarithms of the online and the offline scale. A selection on x, such as a trigger threshold, leaves
p(y | x) alone, but it shapes the histogram of y; dividing by that histogram would print the threshold on the model.
So all three factors are fitted, and only the first is divided out.

That picture holds in the core of the response. Far outside it lie mismatches, whose number has nothing to do with the
spectrum at their offline value. In a triggered sample they land where the spectrum is nearly empty, and dividing by it
would let a few of them outweigh hundreds of good pairs. So the weight of a pair outside the core is never raised.
"""

from typing import Any

import numpy as np

from scouting_sr.core.evaluation.statistics import effective_size, weighted_quantile
from scouting_sr.core.interfaces.tables import Array
from scouting_sr.schemas.values import Value

LEAST_PAIRS = 500
_MOST_CELLS, _WINDOW = 200, 10
"""The grid has a step of half the resolution, or this many cells; residuals are followed this many cells each way."""
_RESPONSE_STEP = 0.7
"""The response may bend once in a factor of two in the scale. Anything narrower is spectrum or selection."""
_SMOOTH_SPECTRUM, _SMOOTH_RESPONSE, _FLAT_SELECTION = 20.0, 0.5, 1.0
_HEAVIEST = 20.0
_MOST_TRIMMED, _MARGIN = 0.05, 2.0
_CORE_WIDTH = 3.0
"""The core of the response reaches this many resolutions to either side of its median."""
_LEAST_FOR_CORE = 100
"""The median and the resolution at some scale are measured on at least this many pairs."""


class Core(Value):
    """The range of log(offline / online) that the resolution explains, in each cell of the online scale."""

    low: list[float]
    high: list[float]


class Flattening(Value):
    """The weight is exp(offline(y) + online(x)). The second term keeps the online spectrum, and so the statistics."""

    start: float
    step: float
    offline: list[float]
    online: list[float]
    within: tuple[float, float]
    """Online values outside have partners beyond the end of the offline sample. No weight can make up for those, so
    they get none, and are corrected like the objects at this range's ends."""
    heaviest: float = _HEAVIEST
    """The largest weight."""
    core: Core | None = None
    """Outside it no weight exceeds 1. Without it, every pair counts as inside."""

    def weights(self, online: Any, offline: Any, xp: Any = np) -> Any:
        """Each pair's weight. `xp` is numpy or torch, whichever the two scales belong to."""
        total = self._curve(self.online, online, xp) + self._curve(self.offline, offline, xp)
        weights = xp.clip(xp.exp(total), None, self.heaviest)
        if self.core:
            above_low = offline >= online * xp.exp(self._curve(self.core.low, online, xp))
            below_high = offline <= online * xp.exp(self._curve(self.core.high, online, xp))
            weights = xp.where(above_low & below_high, weights, xp.clip(weights, None, 1.0))
        return weights * ((online >= self.within[0]) & (online <= self.within[1]))

    def _curve(self, values: list[float], scale: Any, xp: Any) -> Any:
        curve = xp.asarray(values, dtype=scale.dtype, device=scale.device)
        position = xp.clip(xp.nan_to_num((xp.log(scale) - self.start) / self.step - 0.5), 0, len(values) - 1)
        cell = xp.asarray(xp.clip(xp.floor(position), None, len(values) - 2), dtype=xp.int64)
        return curve[cell] + (curve[cell + 1] - curve[cell]) * xp.asarray(position - cell, dtype=scale.dtype)


def fit_flattening(online: Array, offline: Array, weights: Array) -> Flattening | None:
    """None if the pairs are too few, or if their offline value holds nothing that the online one does not."""
    known = offline > 0
    x, y = np.log(online[known], dtype=float), np.log(offline[known], dtype=float)
    if len(x) < LEAST_PAIRS:
        return None
    low, shift, high = np.quantile(y - x, [0.16, 0.5, 0.84])
    resolution, ends = (high - low) / 2, np.quantile(y, [0.001, 0.999])
    if resolution < 1e-4 or np.ptp(x) == 0:
        return None
    step = max(resolution / 2, (ends[1] - ends[0]) / _MOST_CELLS)
    lowest, highest = np.clip([x.min(), x.max()], *(ends - shift + _WINDOW * step * np.array([-1, 1])))
    # The grid has an edge at the lowest online value, which is as a rule a threshold.
    start = lowest - step * np.ceil(max(lowest - ends[0], 0) / step)
    size = int((max(highest, ends[1]) - start) / step) + 2
    i, j = (np.floor((side - start) / step + 1e-6).astype(int) for side in (x, y))
    limits = [np.floor((np.array(pair) - start) / step + 1e-6).astype(int) for pair in ((lowest, highest), ends)]
    share = weights[known].astype(float)
    grid = _Grid(size, limits[0], limits[1], centre=round(shift / step), step=step)
    by_offline, by_online = grid.solve(i, j, share * share.sum() / (share * share).sum())
    # A pair with a large weight adds its own noise to the fit, so none may count for more than 1 / LEAST_PAIRS of
    # the sample. The weights then come in gradually as a sample grows beyond that size.
    heaviest = float(np.clip(effective_size(share) / LEAST_PAIRS, 1, _HEAVIEST))
    return Flattening(
        start=start,
        step=step,
        offline=by_offline.tolist(),
        online=by_online.tolist(),
        within=_range_with_partners(x, y, ends, shift, resolution),
        heaviest=heaviest,
        core=_fit_core(x, y - x, cells=start + step * (np.arange(size) + 0.5)),
    )


def _range_with_partners(x: Array, y: Array, ends: Array, shift: float, resolution: float) -> tuple[float, float]:
    """The online values whose offline partners lie within the `ends` of the offline sample."""
    # The objects at either end of the online range show whether their partners run out.
    by_x, few = y[np.argsort(x)], max(len(x) // 100, 50)
    first = min(ends[0], np.quantile(by_x[:few], 0.02))
    last = max(ends[1], np.quantile(by_x[-few:], 0.98))
    low = min(first - shift + _MARGIN * resolution, np.quantile(x, _MOST_TRIMMED))
    high = max(last - shift - _MARGIN * resolution, np.quantile(x, 1 - _MOST_TRIMMED))
    return float(np.exp(low)), float(np.exp(high))


def _fit_core(x: Array, residual: Array, cells: Array) -> Core:
    """The core at the centres of the `cells`, from the pairs within about a factor of two in the online scale.

    Narrower bins would not do: beside a peak in the spectrum, they hold mostly the peak's mismeasured objects.
    """
    knots = np.linspace(cells[0], cells[-1], int(2 * np.ptp(cells) / _RESPONSE_STEP) + 2)
    lows, highs = [], []
    for knot in knots:
        distance = np.abs(x - knot)
        reach = max(_RESPONSE_STEP, 1.1 * np.partition(distance, _LEAST_FOR_CORE)[_LEAST_FOR_CORE])
        near = distance < reach
        low, median, high = weighted_quantile(residual[near], [0.16, 0.5, 0.84], 1 - distance[near] / reach)
        half_width = _CORE_WIDTH * (high - low) / 2
        lows.append(median - half_width)
        highs.append(median + half_width)
    return Core(low=np.interp(cells, knots, lows).tolist(), high=np.interp(cells, knots, highs).tolist())


class _Grid:
    """The cells (online i, offline j) near the diagonal, and a penalised Poisson fit of their counts."""

    def __init__(self, size: int, online: Array, offline: Array, centre: int, step: float) -> None:
        self.size, self.online, self.centre = size, online, centre
        # The two outer rows are only partly filled.
        self.rows = np.arange(offline[0] + 1, max(offline[1], offline[0] + 2))
        self.row, self.column = (part.ravel() for part in np.indices((len(self.rows), 2 * _WINDOW + 1)))
        self.i = self.rows[self.row] - centre - (self.column - _WINDOW)
        self.knots = max(round(len(self.rows) * step / max(_RESPONSE_STEP, 12 * step)), 1) + 1

    def solve(self, i: Array, j: Array, weights: Array) -> tuple[Array, Array]:
        """The two terms of the logarithm of the weight, in each cell of the scale."""
        from scipy import sparse

        width, rows = 2 * _WINDOW + 1, len(self.rows)
        row, column = j - self.rows[0], j - i - self.centre + _WINDOW
        filled = (row >= 0) & (row < rows) & (column >= 0) & (column < width)
        counts = np.bincount((row * width + column)[filled], weights[filled], rows * width)
        seen = (self.i >= self.online[0]) & (self.i <= self.online[1])
        hats = np.clip(1 - np.abs(np.linspace(0, self.knots - 1, rows)[:, None] - np.arange(self.knots)), 0, None)
        unselected = sparse.hstack(
            [sparse.kron(sparse.eye(rows), np.ones((width, 1))), sparse.kron(hats, sparse.eye(width))]
        ).tocsr()
        selection = sparse.eye(self.size).tocsr()[self.i[seen]]
        design = sparse.hstack([unselected[seen], selection]).tocsr()
        fitted = self._newton(design, counts[seen])
        spectrum = np.exp(unselected @ fitted[: -self.size]).reshape(rows, width).sum(1)
        by_offline = np.interp(np.arange(self.size), self.rows, -np.log(spectrum))
        expected = np.exp(design @ fitted)
        before, after = (
            np.bincount(self.i[seen], expected * factor, self.size) for factor in (1, 1 / spectrum[self.row[seen]])
        )
        cells = np.flatnonzero(before > 0)
        return by_offline, np.interp(np.arange(self.size), cells, np.log(before[cells] / after[cells]))

    def _newton(self, design: Any, counts: Array) -> Array:
        """The spectrum is smooth where pairs are few. The selection is flat, apart from steps that they insist on."""
        from scipy import linalg, ndimage

        rows, width = len(self.rows), 2 * _WINDOW + 1
        bends, changes = np.diff(np.eye(rows), 2, axis=0), np.diff(np.eye(self.knots), axis=0)
        steps = np.diff(np.eye(self.size), axis=0)
        response = np.kron(changes.T @ changes, np.eye(width))
        fixed = linalg.block_diag(
            _SMOOTH_SPECTRUM * bends.T @ bends, _SMOOTH_RESPONSE * response, 0 * np.eye(self.size)
        )
        fixed += 1e-3 * np.eye(len(fixed))
        # A step must stand out from the noise of the pairs round it. Once it does, it is hardly held back.
        per_cell = design[:, -self.size :].T @ counts
        strength = _FLAT_SELECTION * np.sqrt(ndimage.convolve1d(per_cell, np.ones(9), mode="nearest")[1:] + 100)
        fitted, expected = np.zeros(len(fixed)), counts + 0.1
        for iteration in range(25):
            penalty, jumps = fixed.copy(), np.abs(steps @ fitted[-self.size :])
            stiffness = strength / ((jumps + max(0.2 / 2**iteration, 0.003)) * (1 + jumps / 0.2))
            penalty[-self.size :, -self.size :] += steps.T * stiffness @ steps
            working = expected * np.log(expected) + counts - expected
            curvature = (design.T @ design.multiply(expected[:, None])).toarray() + penalty
            fitted = linalg.cho_solve(linalg.cho_factor(curvature), design.T @ working)
            expected = np.exp(np.clip(design @ fitted, -30, np.log(counts.max() + 1) + 1))
        return fitted
