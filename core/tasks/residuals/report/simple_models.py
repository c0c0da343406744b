"""Simpler ways to predict the residuals from an object's own fields."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from scouting_sr.core.evaluation.binning import Grid
from scouting_sr.core.evaluation.statistics import quantile_with_error
from scouting_sr.core.evaluation.trees import Rows, best_trees
from scouting_sr.core.interfaces.evidence import Setup
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Columns
from scouting_sr.core.nn.loss import Whitening, huber

SimpleModel = Callable[[Columns], Array]
"""From online fields to the expected residuals, as (objects, targets)."""

_LEAVES = (7, 31)
"""Small trees do better on a few thousand pairs, and large ones on more."""


class Sample(NamedTuple):
    """One split of the pairs, as the simple models take it."""

    online: Columns
    residuals: Array
    """(objects, targets), uncorrected, in units of their standard deviations."""
    weights: Array


def binned(train: Sample, axes: Sequence[str]) -> SimpleModel:
    """Return a model that predicts the median residual of each cell. For a momentum that is a scale factor."""
    grid = Grid.for_sample({name: train.online[name] for name in axes})
    cells = grid.cells(train.online)
    medians = [
        [
            quantile_with_error(column, 0.5, train.weights[cells == cell])[0]
            for column in train.residuals[cells == cell].T
        ]
        for cell in range(grid.n_cells)
    ]
    return lambda online: np.nan_to_num(medians)[grid.cells(online)]


def trees(train: Sample, validation: Sample, inputs: Sequence[str], setup: Setup, whitening: Whitening) -> SimpleModel:
    """Return boosted trees for each target, with the size and the objective that do best in validation."""
    schema = setup.schemas[OBJECTS]
    # The network sees mirror images as one object. Without the absolute values, the trees would learn each side anew.
    mirrored = [name for name in inputs if schema[name].odd and not schema[name].is_azimuth]

    def matrix(online: Columns) -> Array:
        return np.column_stack([*(online[name] for name in inputs), *(np.abs(online[name]) for name in mirrored)])

    def rows_of(sample: Sample, target: int) -> Rows:
        rows = np.isfinite(sample.residuals[:, target])
        return Rows(matrix(sample.online)[rows], sample.residuals[rows, target], sample.weights[rows])

    def fitted(loss: str) -> SimpleModel:
        settings = [{"loss": loss, "max_leaf_nodes": leaves} for leaves in _LEAVES]
        forests = [
            best_trees(rows_of(train, target), rows_of(validation, target), settings, _huber_loss, setup.config.seed)
            for target in range(train.residuals.shape[1])
        ]
        return lambda online: np.column_stack([predict(matrix(online)) for predict in forests])

    def validation_loss(model: SimpleModel) -> float:
        remaining = validation.residuals - model(validation.online)
        return whitening.loss(remaining * np.array(whitening.scales), validation.weights)

    # scikit-learn's histogram boosting has no Huber loss, whose best value lies between the mean and the median.
    # All targets take the same choice, since the loss expects correlated targets to move together.
    means, medians = fitted("squared_error"), fitted("absolute_error")
    return min([means, medians, lambda online: (means(online) + medians(online)) / 2], key=validation_loss)


def _huber_loss(predicted: Array, residuals: Array) -> Array:
    return np.asarray(huber(predicted - residuals, np))
