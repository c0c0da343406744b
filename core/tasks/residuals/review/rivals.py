"""Simpler ways to predict the residuals from an object's own fields."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from scouting_sr.core.evaluation.statistics import cells_of, grid_of, quantile_with_error
from scouting_sr.core.interfaces.tables import Array, Columns
from scouting_sr.core.objectives.whitened import huber

Rival = Callable[[Columns], Array]
"""From online fields to the expected residuals, as (objects, targets)."""


class Sample(NamedTuple):
    online: Columns
    residuals: Array
    """In units of s_q."""
    weights: Array


def binned(train: Sample, axes: Sequence[str]) -> Rival:
    """The median residual in each cell. For a momentum that is a scale factor."""
    edges = grid_of({name: train.online[name] for name in axes})
    cells, size = cells_of(train.online, edges), math.prod(len(axis) - 1 for axis in edges.values())
    medians = [
        [
            quantile_with_error(column, 0.5, train.weights[cells == cell])[0]
            for column in train.residuals[cells == cell].T
        ]
        for cell in range(size)
    ]
    return lambda online: np.nan_to_num(medians)[cells_of(online, edges)]


def trees(train: Sample, validation: Sample, inputs: Sequence[str], seed: int) -> Rival:
    """For each target, boosted trees with the loss and the number of trees that do best on the validation split."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    def matrix(online: Columns) -> Array:
        return np.column_stack([online[name] for name in inputs])

    fitted = []
    for target in range(train.residuals.shape[1]):
        (x, y, w), (x_val, y_val, w_val) = (
            (matrix(s.online)[rows], s.residuals[rows, target], s.weights[rows])
            for s in (train, validation)
            for rows in [np.isfinite(s.residuals[:, target]) & (s.weights > 0)]
        )
        options = {"max_iter": 500, "learning_rate": 0.08, "early_stopping": True, "n_iter_no_change": 15}
        candidates = [
            HistGradientBoostingRegressor(loss=loss, random_state=seed, **options).fit(
                x, y, w, X_val=x_val, y_val=y_val, sample_weight_val=w_val
            )
            for loss in ("squared_error", "absolute_error")
        ]
        losses = [(w_val * huber(candidate.predict(x_val) - y_val, np)).sum() for candidate in candidates]
        fitted.append(candidates[int(np.argmin(losses))])
    return lambda online: np.column_stack([model.predict(matrix(online)) for model in fitted])
