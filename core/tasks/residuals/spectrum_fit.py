"""Fit matched online-offline pairs as offline spectrum times response times online selection.

The pairs are counted in a band along the diagonal of the plane of log(online) and log(offline). A row of the band is
one offline cell, and a column is one distance from the diagonal. The model of a count is

    log(expected) = spectrum[row] + response[column; interpolated between a few rows] + selection[online cell].

That is a Poisson regression. Penalties that keep each term smooth make its solution unique.

Online and offline stand for the object's main momentum or energy (its "scale"), measured by the trigger and by the
matched offline object. A cell is a bin in log(scale), and the knots are the rows at which the response has parameters
of its own. `spectrum.fit_flattening` calls this, and turns the result into training weights.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from scouting_sr.core.interfaces.tables import Array

RESPONSE_STEP = 0.7
"""The usual distance between knots in log(scale), a factor of two. Any narrower structure is attributed to the
spectrum or the selection."""

_MAX_CELLS = 200
"""A cell is half a resolution wide, unless the offline sample would then need more cells than this."""

_HALF_BAND = 10
"""The band reaches this many cells to each side of the median response."""
_BAND_WIDTH = 2 * _HALF_BAND + 1

_MIN_CELLS_PER_KNOT = 12
"""The knots are at least about this many cells apart, which is six resolutions or more."""

_N_ITERATIONS = 25

# The strengths of the penalties: on bends of the spectrum, on changes of the response from knot to knot, on steps of
# the selection, and on the size of every parameter.
_SPECTRUM_PENALTY = 20.0
_RESPONSE_PENALTY = 0.5
_SELECTION_PENALTY = 1.0
_RIDGE = 1e-3

_LARGE_STEP = 0.2
"""A step in log(selection) that is much larger than this is real, such as a threshold, and is hardly penalised."""

_NEGLIGIBLE_STEP = 0.003
"""Steps in log(selection) below about this size count as zero. It keeps their penalty finite."""


@dataclass(frozen=True)
class Binning:
    """Equal cells in log(scale), shared by the online and the offline axis.

    Attributes:
        start: the lower edge of the first cell.
        step: the width of a cell.
        n_cells: the number of cells.
        online_range: the lowest and the highest log(online) that is fitted.
        offline_range: the same for log(offline).
        shift: the median of log(offline / online).
    """

    start: float
    step: float
    n_cells: int
    online_range: Array
    offline_range: Array
    shift: float

    @classmethod
    def for_pairs(cls, log_online: Array, offline_range: Array, shift: float, resolution: float) -> "Binning":
        """Return cells that cover the offline range, and the online values whose band touches it."""
        offline_low, offline_high = offline_range
        step = max(resolution / 2, (offline_high - offline_low) / _MAX_CELLS)
        band_limits = offline_range - shift + _HALF_BAND * step * np.array([-1, 1])
        online_range = np.clip([log_online.min(), log_online.max()], *band_limits)
        online_low, online_high = online_range
        # One edge lies at the lowest online value, which is usually a trigger threshold.
        start = online_low - step * np.ceil(max(online_low - offline_low, 0) / step)
        n_cells = int((max(online_high, offline_high) - start) / step) + 2
        return cls(start, step, n_cells, online_range, offline_range, shift)

    def cells(self, log_scale: Array) -> Array:
        """Return the cell of each value. One that lies on an edge, up to rounding, belongs to the cell above."""
        return np.asarray(np.floor((log_scale - self.start) / self.step + 1e-6).astype(int))

    def centres(self) -> Array:
        """Return the centre of each cell."""
        return self.start + self.step * (np.arange(self.n_cells) + 0.5)


class SpectrumFit:
    """The Poisson regression. Its parameters are the spectrum's, then the response's, then the selection's."""

    def __init__(self, binning: Binning) -> None:
        self._binning = binning
        # By how many cells the offline value typically exceeds the online one. The band is centred there.
        self._diagonal = round(binning.shift / binning.step)
        # The two outer offline cells are only partly filled, so they get no row.
        first, last = binning.cells(binning.offline_range)
        self._offline_cells = np.arange(first + 1, max(last, first + 2))
        self._n_rows = len(self._offline_cells)
        knot_spacing = max(RESPONSE_STEP, _MIN_CELLS_PER_KNOT * binning.step)
        self._n_knots = max(round(self._n_rows * binning.step / knot_spacing), 1) + 1

        # The bins of the band are numbered row by row. Only those within the online range can hold pairs.
        rows, columns = np.divmod(np.arange(self._n_rows * _BAND_WIDTH), _BAND_WIDTH)
        online_cells = self._offline_cells[rows] - self._diagonal - (columns - _HALF_BAND)
        first, last = binning.cells(binning.online_range)
        self._is_observed = (online_cells >= first) & (online_cells <= last)
        self._row_of_bin = rows[self._is_observed]
        self._online_cell_of_bin = online_cells[self._is_observed]

    def log_weights(self, log_online: Array, log_offline: Array, weights: Array) -> tuple[Array, Array]:
        """Fit the pairs, and return the offline and the online term of log(weight), each with one value per cell.

        The first term divides the offline spectrum out, and the second restores the online spectrum.
        """
        from scipy import sparse

        n_cells = self._binning.n_cells
        design_before_selection = self._spectrum_and_response_design()
        selection_design = sparse.eye(n_cells).tocsr()[self._online_cell_of_bin]
        design = sparse.hstack([design_before_selection[self._is_observed], selection_design]).tocsr()
        parameters = self._solve(design, self._count(log_online, log_offline, weights))

        # The offline spectrum is what each row would hold without the selection.
        unselected_counts = np.exp(design_before_selection @ parameters[:-n_cells])
        spectrum = unselected_counts.reshape(self._n_rows, _BAND_WIDTH).sum(1)
        offline_term = np.interp(np.arange(n_cells), self._offline_cells, -np.log(spectrum))

        # The online term gives each online cell back the total weight that it had.
        expected = np.exp(design @ parameters)
        flattening = 1 / spectrum[self._row_of_bin]
        total_before = np.bincount(self._online_cell_of_bin, expected, n_cells)
        total_after = np.bincount(self._online_cell_of_bin, expected * flattening, n_cells)
        filled = np.flatnonzero(total_before > 0)
        online_term = np.interp(np.arange(n_cells), filled, np.log(total_before[filled] / total_after[filled]))
        return offline_term, online_term

    def _count(self, log_online: Array, log_offline: Array, weights: Array) -> Array:
        """Return the sum of the weights in each observed bin, scaled so that it fluctuates like a Poisson count."""
        weights = weights * weights.sum() / (weights * weights).sum()
        online_cells = self._binning.cells(log_online)
        offline_cells = self._binning.cells(log_offline)
        rows = offline_cells - self._offline_cells[0]
        columns = offline_cells - online_cells - self._diagonal + _HALF_BAND
        in_band = (rows >= 0) & (rows < self._n_rows) & (columns >= 0) & (columns < _BAND_WIDTH)
        bins = rows * _BAND_WIDTH + columns
        counts = np.bincount(bins[in_band], weights[in_band], self._n_rows * _BAND_WIDTH)
        return np.asarray(counts[self._is_observed])

    def _spectrum_and_response_design(self) -> Any:
        """Return the sparse matrix from the parameters of the first two terms to their sum in each bin of the band."""
        from scipy import sparse

        position_of_row = np.linspace(0, self._n_knots - 1, self._n_rows)
        interpolation = np.clip(1 - np.abs(position_of_row[:, None] - np.arange(self._n_knots)), 0, None)
        spectrum = sparse.kron(sparse.eye(self._n_rows), np.ones((_BAND_WIDTH, 1)))
        response = sparse.kron(interpolation, sparse.eye(_BAND_WIDTH))
        return sparse.hstack([spectrum, response]).tocsr()

    def _solve(self, design: Any, counts: Array) -> Array:
        """Return the parameters that maximise the penalised likelihood, by iteratively reweighted least squares."""
        from scipy import linalg, ndimage

        selection = slice(-self._binning.n_cells, None)
        smoothness_penalty = self._smoothness_penalty()
        # A step of the selection must stand out from the statistical noise of the pairs in the nine cells around it.
        pairs_per_cell = design[:, selection].T @ counts
        pairs_nearby = ndimage.convolve1d(pairs_per_cell, np.ones(9), mode="nearest")[1:]
        # The added 100 pairs keep a step from being free where there are none.
        step_costs = _SELECTION_PENALTY * np.sqrt(pairs_nearby + 100)

        parameters = np.zeros(len(smoothness_penalty))
        expected = counts + 0.1  # The starting guess must be positive, since its logarithm is taken.
        for iteration in range(_N_ITERATIONS):
            penalty = smoothness_penalty.copy()
            penalty[selection, selection] += _step_penalty(parameters[selection], step_costs, iteration)
            weighted_targets = expected * np.log(expected) + counts - expected
            hessian = (design.T @ design.multiply(expected[:, None])).toarray() + penalty
            parameters = linalg.cho_solve(linalg.cho_factor(hessian), design.T @ weighted_targets)
            # The limits keep the exponential from underflowing or diverging in the early iterations.
            expected = np.exp(np.clip(design @ parameters, -30, np.log(counts.max() + 1) + 1))
        return parameters

    def _smoothness_penalty(self) -> Array:
        """Return the matrix of the quadratic penalty that keeps the spectrum and the response smooth."""
        from scipy import linalg

        bends = np.diff(np.eye(self._n_rows), 2, axis=0)
        knot_changes = np.diff(np.eye(self._n_knots), axis=0)
        spectrum = _SPECTRUM_PENALTY * bends.T @ bends
        response = _RESPONSE_PENALTY * np.kron(knot_changes.T @ knot_changes, np.eye(_BAND_WIDTH))
        selection = np.zeros((self._binning.n_cells, self._binning.n_cells))
        penalty = linalg.block_diag(spectrum, response, selection)
        return np.asarray(penalty + _RIDGE * np.eye(len(penalty)))


def _step_penalty(log_selection: Array, step_costs: Array, iteration: int) -> Array:
    """Return the matrix of a quadratic penalty that keeps the selection flat, apart from a few significant steps.

    The larger a step was in the last iteration, the less it is held back in this one. Early iterations treat every
    step as if it were large already, so that the real ones can emerge.
    """
    differences = np.diff(np.eye(len(log_selection)), axis=0)
    step_sizes = np.abs(differences @ log_selection)
    softening = max(_LARGE_STEP / 2**iteration, _NEGLIGIBLE_STEP)
    stiffness = step_costs / ((step_sizes + softening) * (1 + step_sizes / _LARGE_STEP))
    return np.asarray((differences.T * stiffness) @ differences)
