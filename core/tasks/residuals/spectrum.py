"""Weights that take the training spectrum out of a regression.

A regression learns p(offline | online), which is the detector's response times the offline spectrum. Pairs are

    n(x, y) = spectrum(y) * response(y - x; slowly varying) * selection(x),

with x and y the logarithms of the online and the offline scale. A selection on x, such as a trigger threshold, leaves
p(y | x) alone, but it shapes the histogram of y; dividing by that histogram would print the threshold on the model.
So all three factors are fitted, and only the first is divided out.
"""

from typing import Any

import numpy as np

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


class Flattening(Value):
    """The weight is exp(offline(y) + online(x)). The second term keeps the online spectrum, and so the statistics."""

    start: float
    step: float
    offline: list[float]
    online: list[float]
    within: tuple[float, float]
    """Online values outside have partners beyond the end of the offline sample. No weight can make up for those, so
    they get none, and are corrected like the objects at this range's ends."""

    def weights(self, online: Any, offline: Any, xp: Any = np) -> Any:
        total = self._curve(self.online, online, xp) + self._curve(self.offline, offline, xp)
        weights = xp.clip(xp.exp(total), None, _HEAVIEST)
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
    # The objects at either end of the online range show whether their partners run out.
    by_x, few = y[np.argsort(x)], max(len(x) // 100, 50)
    ends = np.array([min(ends[0], np.quantile(by_x[:few], 0.02)), max(ends[1], np.quantile(by_x[-few:], 0.98))])
    safe = ends - shift + _MARGIN * resolution * np.array([1, -1])
    most = np.quantile(x, [_MOST_TRIMMED, 1 - _MOST_TRIMMED])
    within = np.exp([min(safe[0], most[0]), max(safe[1], most[1])])
    return Flattening(
        start=start, step=step, offline=by_offline.tolist(), online=by_online.tolist(), within=tuple(within)
    )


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
