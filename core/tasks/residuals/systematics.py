"""The systematic uncertainty of the corrected scale, which does not average away over many objects.

The "scale" is the object's main momentum or energy, usually pt, and its response is its value over the offline one. In
each bin (cell), the uncertainty has two parts: how far the median response on the validation split is from 1, and a
statistical part from bootstrap replicas of the network's last layer. `calibration` measures it at the end of training,
and `Residuals.exports` writes it as a correctionlib file.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from scouting_sr.core.dataset.identity import mix
from scouting_sr.core.evaluation.binning import Grid
from scouting_sr.core.evaluation.correctionlib import binned_correction, correction_set
from scouting_sr.core.evaluation.statistics import quantile_with_error
from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.tasks.residuals.fitted import ScaleUncertainty
from scouting_sr.core.tasks.residuals.views import Views

N_REPLICAS = 50

_POISSON_CDF = np.cumsum([math.exp(-1) / math.factorial(count) for count in range(12)])
"""The cumulative distribution of a Poisson number with mean 1."""

_RIDGE = 1e-4
"""This share of the Hessian's mean diagonal is added to its diagonal. Nearly redundant hidden units would otherwise
make the Hessian singular."""


class Replicas:
    """The regressor's last layer, fitted again to bootstrap copies of the training events.

    In each copy an event counts a Poisson number of times. The trained layer is so close to each copy's optimum that
    one Newton step on the Huber loss reaches it. So only one Hessian, and a gradient per copy, are accumulated.
    """

    def __init__(self) -> None:
        self._hessian: Any = 0.0
        self._gradients: Any = 0.0

    def add(self, hidden: Array, residuals: Array, weights: Array, event_keys: Array) -> None:
        """Add a batch of training objects.

        Args:
            hidden: (objects, units), the input of the last layer.
            residuals: (objects,), in units in which the Huber function turns from quadratic to linear at 1.
            weights: (objects,).
            event_keys: (objects,), a uint64 that identifies each object's event.
        """
        inputs = np.column_stack([hidden, np.ones(len(hidden), np.float32)]).astype(float)
        # A hash stands in for a random number, so that all objects of an event count equally often, in any batch.
        hashes = mix([event_keys[:, None], np.arange(N_REPLICAS, dtype=np.uint64)])
        uniform = hashes / 2.0**64
        # The Poisson count, less the one time that the event counted in training.
        extra_copies = np.searchsorted(_POISSON_CDF, uniform) - 1
        huber_curvature = np.abs(residuals) < 1
        huber_slope = np.nan_to_num(np.clip(residuals, -1, 1))
        self._hessian += inputs.T @ (inputs * (weights * huber_curvature)[:, None])
        self._gradients += inputs.T @ (extra_copies * (weights * huber_slope)[:, None])

    def changes(self) -> Array:
        """Return how each replica changes the layer, as (units + 1, replicas). The last row is the bias."""
        size = len(self._hessian)
        ridge = _RIDGE * np.trace(self._hessian) / size + 1e-12
        return np.asarray(-np.linalg.solve(self._hessian + ridge * np.eye(size), self._gradients))


def measure_scale_uncertainty(
    validation: Views, scale: str, weights: Array, replica_shifts: Iterable[Array]
) -> ScaleUncertainty:
    """Return the uncertainty in bins of the corrected scale, and of eta if the objects have it.

    Args:
        validation: the pairs of the validation split.
        scale: the name of the momentum.
        weights: (pairs,), their training weights.
        replica_shifts: the relative change that each replica makes to each pair's scale. The arrays are
            (pairs, replicas), and cover the pairs in order, a batch at a time.
    """
    columns = validation.online | validation.corrected
    binned_columns = {name: columns[name] for name in (scale, "eta") if name in validation.online}
    grid = Grid.for_sample(binned_columns)
    cells = grid.cells(binned_columns)

    response = validation.response(scale)
    medians = np.zeros(grid.n_cells)
    median_errors = np.zeros(grid.n_cells)
    for cell in range(grid.n_cells):
        inside = cells == cell
        medians[cell], median_errors[cell] = quantile_with_error(response[inside], 0.5, weights[inside])
    replica_scatter = _scatter_of_replicas(cells, grid.n_cells, weights, replica_shifts)
    return ScaleUncertainty(
        axes=grid.edge_lists(),
        nonclosure=_fill_empty_cells(np.abs(medians - 1)),
        statistical=_fill_empty_cells(np.hypot(replica_scatter, median_errors)),
    )


def _scatter_of_replicas(cells: Array, n_cells: int, weights: Array, replica_shifts: Iterable[Array]) -> Array:
    """Return for each cell the standard deviation, over the replicas, of the mean shift of its objects."""
    sums = np.zeros((n_cells, N_REPLICAS))
    start = 0
    for shifts in replica_shifts:
        rows = slice(start, start + len(shifts))
        is_in_cell = cells[rows] == np.arange(n_cells)[:, None]
        sums += (is_in_cell * weights[rows]) @ shifts
        start = rows.stop
    cell_weights = np.maximum(np.bincount(cells, weights, n_cells), 1e-30)
    return np.asarray((sums / cell_weights[:, None]).std(1))


def _fill_empty_cells(uncertainties: Array) -> list[float]:
    """Give each cell without pairs, which has NaN, the largest uncertainty of the others."""
    largest = np.nan_to_num(uncertainties).max()
    filled: list[float] = np.nan_to_num(uncertainties, nan=largest).tolist()
    return filled


def as_correctionlib(uncertainty: ScaleUncertainty) -> dict[str, Any]:
    """Return a correctionlib file with the uncertainty by source, and with factors that vary the scale by it."""
    sources = uncertainty.by_source()
    total = sources["total"]
    factors = {"nominal": np.ones_like(total), "up": 1 + total, "down": 1 - total}
    return correction_set(
        "The uncertainty of the corrected scale, relative to the offline one. The inputs are corrected values.",
        binned_correction("scale_uncertainty", "Relative uncertainty", "source", uncertainty.axes, sources),
        binned_correction("scale_variation", "Factor on the corrected scale", "variation", uncertainty.axes, factors),
    )
