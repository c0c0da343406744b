"""Simpler ways to predict the residuals from an object's own fields."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from scouting_sr.core.evaluation.statistics import cells_of, grid_of, quantile_with_error
from scouting_sr.core.evaluation.trees import Rows, best_trees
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

    def matrix(online: Columns) -> Array:
        return np.column_stack([online[name] for name in inputs])

    def rows_of(sample: Sample, target: int) -> Rows:
        rows = np.isfinite(sample.residuals[:, target]) & (sample.weights > 0)
        return Rows(matrix(sample.online)[rows], sample.residuals[rows, target], sample.weights[rows])

    settings = [{"loss": loss} for loss in ("squared_error", "absolute_error")]
    fitted = [
        best_trees(rows_of(train, target), rows_of(validation, target), settings, lambda a, b: huber(a - b, np), seed)
        for target in range(train.residuals.shape[1])
    ]
    return lambda online: np.column_stack([predict(matrix(online)) for predict in fitted])
