"""Simpler ways to predict the residuals from an object's own fields."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from scouting_sr.core.evaluation.statistics import cells_of, grid_of, quantile_with_error
from scouting_sr.core.evaluation.trees import Rows, best_trees
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Columns
from scouting_sr.core.interfaces.task import Setup
from scouting_sr.core.objectives.whitened import huber

Rival = Callable[[Columns], Array]
"""From online fields to the expected residuals, as (objects, targets)."""

_LEAVES = (7, 31)
"""Small trees do better on a few thousand pairs, and large ones on more."""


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


def trees(train: Sample, validation: Sample, inputs: Sequence[str], setup: Setup) -> Rival:
    """For each target, the boosted trees that do best on the validation split, by the loss that the network learns."""
    schema, config = setup.schemas[OBJECTS], setup.config
    # The network sees mirror images as one object. Without the absolute values, the trees would learn each side anew.
    mirrored = [name for name in inputs if schema[name].odd and not schema[name].is_azimuth]

    def matrix(online: Columns) -> Array:
        return np.column_stack([*(online[name] for name in inputs), *(np.abs(online[name]) for name in mirrored)])

    def rows_of(sample: Sample, target: int) -> Rows:
        rows = np.isfinite(sample.residuals[:, target])
        return Rows(matrix(sample.online)[rows], sample.residuals[rows, target], sample.weights[rows])

    def losses(predicted: Array, residuals: Array) -> Array:
        errors = predicted - residuals
        return np.asarray(huber(errors, np) + config.training.median_pull * np.abs(errors))

    settings = [
        {"loss": loss, "max_leaf_nodes": leaves} for loss in ("squared_error", "absolute_error") for leaves in _LEAVES
    ]
    fitted = [
        best_trees(rows_of(train, target), rows_of(validation, target), settings, losses, config.seed)
        for target in range(train.residuals.shape[1])
    ]
    return lambda online: np.column_stack([predict(matrix(online)) for predict in fitted])
