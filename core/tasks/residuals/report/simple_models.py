"""Predict the residuals from an object's own fields without a network: by binned medians, or by boosted trees.

`baselines.py` fits these to show how much the network gains over simpler methods. A target is a field to correct, and
its residual is f(online value) - f(offline value) for a transform f such as the logarithm. The "whitening" holds the
standard deviations and correlations of the residuals, and computes the same loss that the network is judged by.
"""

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

_LEAF_COUNTS = (7, 31)
"""The numbers of leaves to try. Small trees do better on a few thousand objects, and large ones on more."""


class Sample(NamedTuple):
    """One split of the pairs, as the simple models take it.

    Attributes:
        online: the online fields, each (objects,).
        residuals: (objects, targets), uncorrected, in units of their standard deviations.
        weights: (objects,), the event weights.
    """

    online: Columns
    residuals: Array
    weights: Array


def fit_binned_medians(train: Sample, axes: Sequence[str]) -> SimpleModel:
    """Return a model that predicts the median residual of each cell. For a momentum that is a scale factor."""
    grid = Grid.for_sample({name: train.online[name] for name in axes})
    cell_of_object = grid.cells(train.online)
    n_targets = train.residuals.shape[1]
    medians = np.zeros((grid.n_cells, n_targets))
    for cell in range(grid.n_cells):
        inside = cell_of_object == cell
        for target in range(n_targets):
            median, _ = quantile_with_error(train.residuals[inside, target], 0.5, train.weights[inside])
            medians[cell, target] = np.nan_to_num(median)  # An empty cell corrects nothing.

    def predict(online: Columns) -> Array:
        return np.asarray(medians[grid.cells(online)])

    return predict


def fit_trees(
    train: Sample, validation: Sample, inputs: Sequence[str], setup: Setup, whitening: Whitening
) -> SimpleModel:
    """Return boosted trees for each target, with the size and the objective that do best in validation."""
    # scikit-learn's histogram boosting has no Huber loss, whose best value lies between the mean and the median.
    predict_mean = _fit_trees_with("squared_error", train, validation, inputs, setup)
    predict_median = _fit_trees_with("absolute_error", train, validation, inputs, setup)

    def predict_halfway(online: Columns) -> Array:
        return np.asarray((predict_mean(online) + predict_median(online)) / 2)

    def validation_loss(model: SimpleModel) -> float:
        remaining = validation.residuals - model(validation.online)
        return whitening.loss(remaining * np.array(whitening.scales), validation.weights)

    # All targets take the same choice, since the loss expects correlated targets to move together.
    candidates: list[SimpleModel] = [predict_mean, predict_median, predict_halfway]
    return min(candidates, key=validation_loss)


def _fit_trees_with(
    objective: str, train: Sample, validation: Sample, inputs: Sequence[str], setup: Setup
) -> SimpleModel:
    """Return boosted trees for each target that minimise `objective`, which is scikit-learn's name of a loss."""
    schema = setup.schemas[OBJECTS]
    # An `odd` field, such as eta, changes sign under a symmetry of the detector, which the network makes use of.
    # The trees get the absolute values too, or they would have to learn each side separately.
    mirrored = [name for name in inputs if schema[name].odd and not schema[name].is_azimuth]

    def features(online: Columns) -> Array:
        columns = [online[name] for name in inputs]
        columns += [np.abs(online[name]) for name in mirrored]
        return np.column_stack(columns)

    def labelled_rows(sample: Sample, target: int) -> Rows:
        has_residual = np.isfinite(sample.residuals[:, target])
        return Rows(
            features(sample.online)[has_residual], sample.residuals[has_residual, target], sample.weights[has_residual]
        )

    settings = [{"loss": objective, "max_leaf_nodes": n_leaves} for n_leaves in _LEAF_COUNTS]
    forests = []
    for target in range(train.residuals.shape[1]):
        train_rows = labelled_rows(train, target)
        validation_rows = labelled_rows(validation, target)
        forests.append(best_trees(train_rows, validation_rows, settings, _huber_loss, setup.config.seed))

    def predict(online: Columns) -> Array:
        matrix = features(online)
        return np.column_stack([forest(matrix) for forest in forests])

    return predict


def _huber_loss(predicted: Array, residuals: Array) -> Array:
    return np.asarray(huber(predicted - residuals, np))
