"""The uncertainty of the scale itself, which does not average away over many objects."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from scouting_sr.core.dataset.identity import mix
from scouting_sr.core.evaluation import correctionlib
from scouting_sr.core.evaluation.statistics import cells_of, grid_of, quantile_with_error
from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.tasks.residuals.fitted import ScaleUncertainty
from scouting_sr.core.tasks.residuals.views import Views

REPLICAS = 50
_POISSON = np.cumsum([math.exp(-1) / math.factorial(count) for count in range(12)])


class Replicas:
    """The last layer, fitted again to bootstrap copies of the training events.

    In each copy an event counts a Poisson number of times. The trained layer is so close to each copy's best that
    one Newton step on the Huber loss reaches it.
    """

    def __init__(self) -> None:
        self._curvature: Any = 0.0
        self._gradients: Any = 0.0

    def add(self, hidden: Array, residual: Array, weights: Array, events: Array) -> None:
        """`residual` is in units of the Huber function's knee; `events` is a key of each object's event."""
        x = np.column_stack([hidden, np.ones(len(hidden), np.float32)]).astype(float)
        draws = mix([events[:, None], np.arange(REPLICAS, dtype=np.uint64)]) / 2.0**64
        extra = np.searchsorted(_POISSON, draws) - 1
        self._curvature += x.T @ (x * (weights * (np.abs(residual) < 1))[:, None])
        self._gradients += x.T @ (extra * (weights * np.nan_to_num(np.clip(residual, -1, 1)))[:, None])

    def changes(self) -> Array:
        """(hidden units and the offset, replicas)."""
        ridge = 1e-4 * np.trace(self._curvature) / len(self._curvature) + 1e-12
        return np.asarray(-np.linalg.solve(self._curvature + ridge * np.eye(len(self._curvature)), self._gradients))


def scale_uncertainty(views: Views, scale: str, weights: Array, shifts: Iterable[Array]) -> ScaleUncertainty:
    """`shifts` has the replicas' relative changes of the objects of `views`, some objects at a time."""
    values = {name: (views.online | views.corrected)[name] for name in (scale, "eta") if name in views.online}
    axes = grid_of(values)
    cells, size = cells_of(values, axes), math.prod(len(edges) - 1 for edges in axes.values())
    sums, done = np.zeros((size, REPLICAS)), 0
    for piece in shifts:
        rows, done = slice(done, done + len(piece)), done + len(piece)
        sums += ((cells[rows] == np.arange(size)[:, None]) * weights[rows]) @ piece
    spread = (sums / np.maximum(np.bincount(cells, weights, size), 1e-30)[:, None]).std(1)
    response = views.response(scale)
    median, error = np.array(
        [quantile_with_error(response[cells == n], 0.5, weights[cells == n]) for n in range(size)]
    ).T
    # A bin without pairs takes the worst of the others.
    parts = [np.abs(median - 1), np.hypot(spread, error)]
    nonclosure, statistical = (np.nan_to_num(part, nan=np.nan_to_num(part).max()).tolist() for part in parts)
    return ScaleUncertainty(
        axes={k: v.tolist() for k, v in axes.items()}, nonclosure=nonclosure, statistical=statistical
    )


def sources(stored: Mapping[str, Any]) -> dict[str, Array]:
    found = {name: np.array(stored[name]) for name in ("nonclosure", "statistical")}
    return found | {"total": np.hypot(*found.values())}


def as_correctionlib(stored: Mapping[str, Any]) -> dict[str, Any]:
    parts, axes = sources(stored), stored["axes"]
    factors = {"nominal": 1 + 0 * parts["total"], "up": 1 + parts["total"], "down": 1 - parts["total"]}
    return correctionlib.document(
        "The uncertainty of the corrected scale, relative to the offline one. The inputs are corrected values.",
        correctionlib.binned("scale_uncertainty", "Relative uncertainty", "source", axes, parts),
        correctionlib.binned("scale_variation", "Factor on the corrected scale", "variation", axes, factors),
    )
