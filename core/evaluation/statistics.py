"""Robust figures of a residual, overall and in bins."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from scouting_sr.core.interfaces.tables import Array

LEAST_PER_BIN = 40
ONE_SIGMA = 0.6827


def figures_of(residual: Array) -> dict[str, float | None]:
    """Median, root mean square, mean absolute value and half the 16-84% range. None if there are no values."""
    known = residual[np.isfinite(residual)].astype(np.float64)
    if not len(known):
        return dict.fromkeys(("bias", "rms", "mae", "q68"))
    low, median, high = np.quantile(known, [0.16, 0.5, 0.84]).tolist()
    return {
        "bias": median,
        "rms": float(np.sqrt(np.mean(known**2))),
        "mae": float(np.mean(np.abs(known))),
        "q68": (high - low) / 2,
    }


def equal_bins(values: Array, most: int = 12) -> Array:
    """Edges of bins that hold about equally many values."""
    known = values[np.isfinite(values)]
    bins = max(1, min(most, len(known) // LEAST_PER_BIN))
    return np.unique(np.quantile(known, np.linspace(0, 1, bins + 1), method="nearest")) if len(known) else np.zeros(0)


def grid_of(values: Mapping[str, Array], per_cell: int = 300) -> dict[str, Array]:
    """Edges for one or two axes, so that a cell holds about `per_cell` values. The first axis gets more bins."""
    cells, edges = max(len(next(iter(values.values()))) // per_cell, 1), {}
    across = min(int(np.sqrt(cells / 2)) or 1, 6) if len(values) > 1 else 1
    for (name, column), bins in zip(values.items(), (min(cells // across, 10), across), strict=False):
        found = equal_bins(column, bins).astype(float)
        edges[name] = found if len(found) > 1 else found.sum() + np.array([-1.0, 1.0])
    return edges


def cells_of(values: Mapping[str, Array], edges: Mapping[str, Array]) -> Array:
    """Each value's cell, counted through the last axis first. The outer bins include what lies beyond them."""
    bins = [np.searchsorted(edges[name][1:-1], values[name], side="right") for name in edges]
    return np.asarray(np.ravel_multi_index(bins, [len(axis) - 1 for axis in edges.values()]))


def weighted_quantile(values: Array, levels: Any, weights: Array) -> Array:
    """Each value stands at the middle of its own weight."""
    order = np.argsort(values)
    reached = np.cumsum(weights[order], dtype=float)
    return np.asarray(np.interp(np.asarray(levels) * reached[-1], reached - weights[order] / 2, values[order]))


def effective_size(weights: Array) -> float:
    return float(weights.sum(dtype=float) ** 2 / max(np.square(weights, dtype=float).sum(), 1e-300))


def quantile_with_error(values: Array, level: float, weights: Array | None = None) -> tuple[float, float]:
    """The error is half the distance between the order statistics one binomial standard deviation either side.

    Values that are not finite are left out. With none left, both are NaN.
    """
    weights = np.ones(len(values)) if weights is None else weights
    known = np.isfinite(values) & (weights > 0)
    if not known.any():
        return np.nan, np.nan
    step = np.sqrt(level * (1 - level) / effective_size(weights[known]))
    low, value, high = weighted_quantile(values[known], [level - step, level, level + step], weights[known]).tolist()
    return value, (high - low) / 2


PROFILE = ("centre", "count", "response", "response_error", "resolution", "resolution_error")


def response_of(ratio: Array, weights: Array | None = None) -> Array:
    """The median ratio and half its 16-84% range over that median, each followed by its error."""
    (low, low_error), (median, error), (high, high_error) = (
        quantile_with_error(ratio, level, weights) for level in (0.16, 0.5, 0.84)
    )
    # The two quantiles are correlated by 0.16 / 0.84.
    spread_error = np.sqrt(low_error**2 + high_error**2 - 2 * 0.19 * low_error * high_error) / 2
    return np.array([median, error, *np.array([(high - low) / 2, spread_error]) / max(abs(median), 1e-12)])


def profile(x: Array, ratio: Array, edges: Array, weights: Array | None = None) -> Array:
    """The quantities of `PROFILE` in each bin of x."""
    rows = np.full((max(len(edges) - 1, 1), len(PROFILE)), np.nan)
    weights = np.ones(len(x)) if weights is None else weights
    known = np.isfinite(x) & np.isfinite(ratio) & (weights > 0)
    bins = np.where(known, np.searchsorted(edges[1:-1], x, side="right"), -1)
    for number, row in enumerate(rows):
        if len(inside := np.flatnonzero(bins == number)) >= 5:
            row[:] = np.median(x[inside]), len(inside), *response_of(ratio[inside], weights[inside])
    return rows


def for_json(value: Any) -> Any:
    """With lists for arrays, and None for NaN, which JSON lacks."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, dict):
        return {key: for_json(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [for_json(inner) for inner in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value


def as_lists(bins: Array) -> dict[str, Any]:
    """A profile for JSON."""
    return dict(zip(PROFILE, map(for_json, bins.T), strict=True))


def wilson(passed: Array, total: Array) -> tuple[Array, Array]:
    """The one-sigma interval of an efficiency."""
    centre = (passed + 0.5) / (total + 1)
    half = np.sqrt(passed * (total - passed) / total + 0.25) / (total + 1)
    return centre - half, centre + half
