"""Robust figures of a residual, overall and in bins."""

import numpy as np

from scouting_sr.core.interfaces.tables import Array

LEAST_PER_BIN = 40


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


def quantile_with_error(values: Array, level: float) -> tuple[float, float]:
    """The error is half the distance between the order statistics one binomial standard deviation either side."""
    step = np.sqrt(level * (1 - level) / len(values))
    low, value, high = np.quantile(values, np.clip([level - step, level, level + step], 0, 1)).tolist()
    return value, (high - low) / 2


PROFILE = ("centre", "count", "response", "response_error", "resolution", "resolution_error")


def profile(x: Array, ratio: Array, edges: Array) -> Array:
    """The quantities of `PROFILE` in each bin of x: the median ratio, and half its 16-84% range over that median."""
    rows = np.full((max(len(edges) - 1, 1), len(PROFILE)), np.nan)
    bins = np.where(np.isfinite(x) & np.isfinite(ratio), np.searchsorted(edges[1:-1], x, side="right"), -1)
    for number, row in enumerate(rows):
        if len(values := ratio[bins == number]) >= 5:
            (low, low_error), (median, error), (high, high_error) = (
                quantile_with_error(values, q) for q in (0.16, 0.5, 0.84)
            )
            # The two quantiles are correlated by 0.16 / 0.84.
            spread_error = np.sqrt(low_error**2 + high_error**2 - 2 * 0.19 * low_error * high_error) / 2
            width = np.array([(high - low) / 2, spread_error]) / max(abs(median), 1e-12)
            row[:] = np.median(x[bins == number]), len(values), median, error, *width
    return rows


def wilson(passed: Array, total: Array) -> tuple[Array, Array]:
    """The one-sigma interval of an efficiency."""
    centre = (passed + 0.5) / (total + 1)
    half = np.sqrt(passed * (total - passed) / total + 0.25) / (total + 1)
    return centre - half, centre + half
