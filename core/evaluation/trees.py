"""Boosted trees as a baseline, tuned on the validation split."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from scouting_sr.core.interfaces.tables import Array


class Rows(NamedTuple):
    inputs: Array
    targets: Array
    weights: Array


def best_trees(
    train: Rows,
    validation: Rows,
    settings: Iterable[Mapping[str, Any]],
    losses: Callable[[Array, Array], Array],
    seed: int,
) -> Callable[[Array], Array]:
    """Of scikit-learn's histogram boosting with each of these settings, the one with the least mean loss.

    Boolean targets are classified, and a prediction is then a logit. Boosting stops when validation does not gain.
    """
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    classes = train.targets.dtype == bool
    found: list[Callable[[Array], Array]] = []
    for own in settings:
        usual = {"max_iter": 500, "learning_rate": 0.08, "early_stopping": True, "n_iter_no_change": 15}
        model = (HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor)(
            random_state=seed, **usual | dict(own)
        )
        model.fit(*train, X_val=validation.inputs, y_val=validation.targets, sample_weight_val=validation.weights)
        found.append(model.decision_function if classes else model.predict)
    return min(
        found, key=lambda guess: float(validation.weights @ losses(guess(validation.inputs), validation.targets))
    )
