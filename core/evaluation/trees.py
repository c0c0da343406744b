"""Boosted decision trees, as a baseline to compare a network with.

The reports fit these trees to the same training split as the network, to show how much the network gains over them.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from scouting_sr.core.interfaces.tables import Array

_DEFAULT_SETTINGS = {"max_iter": 500, "learning_rate": 0.08, "early_stopping": True, "n_iter_no_change": 15}


class Rows(NamedTuple):
    """The training or the validation sample of the trees, with one row for each object.

    Attributes:
        inputs: (rows, features). NaN marks a missing value.
        targets: (rows,). Numbers are regressed, and booleans are classified.
        weights: (rows,).
    """

    inputs: Array
    targets: Array
    weights: Array


Trees = Callable[[Array], Array]
"""Fitted trees: a function from inputs (rows, features) to predictions (rows,)."""


def boosted(train: Rows, validation: Rows, settings: Mapping[str, Any], seed: int) -> Trees:
    """Fit scikit-learn's histogram gradient boosting, adding trees until the validation loss stops falling.

    Args:
        train: the rows to fit.
        validation: the rows that decide when to stop.
        settings: arguments of the scikit-learn estimator, such as `max_leaf_nodes`.
        seed: for its random choices.

    Returns:
        A function from inputs (rows, features) to predictions (rows,). For boolean targets, they are logits.
    """
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    is_classification = train.targets.dtype == bool
    estimator = HistGradientBoostingClassifier if is_classification else HistGradientBoostingRegressor
    model = estimator(random_state=seed, **{**_DEFAULT_SETTINGS, **settings})
    model.fit(
        train.inputs,
        train.targets,
        _weights_for_sklearn(train.weights),
        X_val=validation.inputs,
        y_val=validation.targets,
        sample_weight_val=_weights_for_sklearn(validation.weights),
    )
    trees: Trees = model.decision_function if is_classification else model.predict
    return trees


def best_trees(
    train: Rows,
    validation: Rows,
    settings: Iterable[Mapping[str, Any]],
    losses: Callable[[Array, Array], Array],
    seed: int,
) -> Trees:
    """Fit `boosted` trees with each of several settings, and return those with the lowest validation loss.

    Args:
        train: the rows to fit.
        validation: the rows that decide when to stop, and which trees are best.
        settings: the alternatives, each as `boosted` takes it.
        losses: takes predictions and targets, both (rows,), and returns the loss of each row.
        seed: for the random choices of each fit.

    Returns:
        A function from inputs (rows, features) to predictions (rows,).
    """

    def validation_loss(trees: Trees) -> float:
        return float(validation.weights @ losses(trees(validation.inputs), validation.targets))

    candidates = [boosted(train, validation, alternative, seed) for alternative in settings]
    return min(candidates, key=validation_loss)


def _weights_for_sklearn(weights: Array) -> Array | None:
    """Return the weights scaled to a mean near 1, or None if they are all equal, which fits several times as fast.

    scikit-learn never makes a leaf whose weights sum to less than 0.001, so with small event weights, such as cross
    sections, it would grow no trees. The factor is a power of two, so it adds no rounding error.
    """
    if np.all(weights == weights[:1]):
        return None
    exponent = round(float(np.log2(weights.mean(dtype=float))))
    return weights * 2.0**-exponent
