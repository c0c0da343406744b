"""Boosted trees as a baseline, tuned on the validation split."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from scouting_sr.core.interfaces.tables import Array


class Rows(NamedTuple):
    inputs: Array
    targets: Array
    weights: Array


Trees = Callable[[Array], Array]


def boosted(train: Rows, validation: Rows, settings: Mapping[str, Any], seed: int) -> Trees:
    """scikit-learn's histogram boosting, stopped when validation gains no more. Boolean targets give logits."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    classes = train.targets.dtype == bool
    usual = {"max_iter": 500, "learning_rate": 0.08, "early_stopping": True, "n_iter_no_change": 15}
    kind = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
    model = kind(random_state=seed, **usual | dict(settings))
    model.fit(
        train.inputs,
        train.targets,
        _for_sklearn(train.weights),
        X_val=validation.inputs,
        y_val=validation.targets,
        sample_weight_val=_for_sklearn(validation.weights),
    )
    trees: Trees = model.decision_function if classes else model.predict
    return trees


def _for_sklearn(weights: Array) -> Array | None:
    """The weights scaled to a mean near 1, or None if they are all equal, which fits several times as fast.

    scikit-learn never makes a leaf whose weights sum to less than 0.001, so with small event weights, such as cross
    sections, it would grow no trees. The factor is a power of two, which rounds nothing.
    """
    if np.all(weights == weights[:1]):
        return None
    return weights * 2.0 ** -round(float(np.log2(weights.mean(dtype=float))))


def best_trees(
    train: Rows,
    validation: Rows,
    settings: Iterable[Mapping[str, Any]],
    losses: Callable[[Array, Array], Array],
    seed: int,
) -> Trees:
    """Of the trees with each of these settings, those with the least mean loss in validation."""
    found = [boosted(train, validation, own, seed) for own in settings]
    return min(
        found, key=lambda trees: float(validation.weights @ losses(trees(validation.inputs), validation.targets))
    )
