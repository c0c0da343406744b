"""Weighted quantiles, the response and the resolution, and their statistical errors."""

from typing import Any

import numpy as np

from scouting_sr.core.interfaces.tables import Array

ONE_SIGMA = 0.6827
"""The share of a Gaussian that lies within one standard deviation of its mean."""

ONE_SIGMA_LEVELS = (0.16, 0.5, 0.84)
"""The levels of the quantiles that lie, for a Gaussian, at the mean and one standard deviation to either side."""

_QUANTILE_CORRELATION = 0.19
"""The correlation between the 16% and the 84% quantile of one sample, which is 0.16 / 0.84."""


def finite(values: Array) -> Array:
    """Return the values that are neither NaN nor infinite."""
    return values[np.isfinite(values)]


def residual_summary(residuals: Array) -> dict[str, float | None]:
    """Return the size of the finite residuals by four measures, or None for each if there are no such residuals.

    "bias" is the median, "rms" the root mean square, "mae" the mean absolute value, and "q68" half the 16-84% range.
    """
    values = finite(residuals).astype(np.float64)
    if not len(values):
        return dict.fromkeys(("bias", "rms", "mae", "q68"))
    low, median, high = np.quantile(values, ONE_SIGMA_LEVELS).tolist()
    return {
        "bias": median,
        "rms": float(np.sqrt(np.mean(values**2))),
        "mae": float(np.mean(np.abs(values))),
        "q68": (high - low) / 2,
    }


def weighted_quantile(values: Array, levels: Any, weights: Array) -> Array:
    """Return quantiles of weighted values.

    The values are sorted. Each is assigned the sum of the weights before it plus half its own weight, and the
    quantiles are interpolated linearly between those sums.

    Args:
        values: (rows,), all finite.
        levels: one number or several, each between 0 and 1.
        weights: (rows,), not negative.

    Returns:
        The quantiles, in the shape of `levels` and the unit of `values`.

    Example:
        >>> import numpy as np
        >>> import scouting_sr as sr
        >>> float(sr.review.weighted_quantile(np.array([10.0, 20.0]), 0.5, np.array([1.0, 3.0])))
        17.5
    """
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order], dtype=float)
    midpoints = cumulative - weights[order] / 2
    return np.asarray(np.interp(np.asarray(levels) * cumulative[-1], midpoints, values[order]))


def effective_size(weights: Array) -> float:
    """Return how many unweighted rows would give the same statistical precision: (sum of w)^2 / (sum of w^2)."""
    sum_of_squares = np.square(weights, dtype=float).sum()
    return float(weights.sum(dtype=float) ** 2 / max(sum_of_squares, 1e-300))


def quantile_with_error(values: Array, level: float, weights: Array | None = None) -> tuple[float, float]:
    """Return a quantile of the finite values and its statistical error. Both are NaN if there are no such values.

    The share of a sample that lies below the true quantile is binomial. The error is half the distance between the
    quantiles that lie one such standard deviation below and above `level`.
    """
    if weights is None:
        weights = np.ones(len(values))
    usable = np.isfinite(values) & (weights > 0)
    if not usable.any():
        return np.nan, np.nan
    level_error = np.sqrt(level * (1 - level) / effective_size(weights[usable]))
    levels = [level - level_error, level, level + level_error]
    low, quantile, high = weighted_quantile(values[usable], levels, weights[usable]).tolist()
    return quantile, (high - low) / 2


def response_of(ratio: Array, weights: Array | None = None) -> Array:
    """Return the response and the relative resolution of a measurement, with their statistical errors.

    The response is the median ratio. The resolution is half the 16-84% range of the ratio, divided by the response.

    Args:
        ratio: (rows,), the measured over the true value. Ratios that are not finite are left out.
        weights: (rows,). By default all are equal.

    Returns:
        (4,): the response, its error, the resolution, and its error.

    Example:
        >>> import numpy as np
        >>> import scouting_sr as sr
        >>> response, _, resolution, _ = sr.review.response_of(np.linspace(1.5, 2.5, 1001))
        >>> print(f"{response:.2f} {resolution:.2f}")
        2.00 0.17
    """
    low, low_error = quantile_with_error(ratio, 0.16, weights)
    median, median_error = quantile_with_error(ratio, 0.5, weights)
    high, high_error = quantile_with_error(ratio, 0.84, weights)
    half_width = (high - low) / 2
    half_width_error = np.sqrt(low_error**2 + high_error**2 - 2 * _QUANTILE_CORRELATION * low_error * high_error) / 2
    divisor = max(abs(median), 1e-12)
    return np.array([median, median_error, half_width / divisor, half_width_error / divisor])


def wilson(passed: Array, total: Array) -> tuple[Array, Array]:
    """Return the lower and the upper end of the 68% Wilson interval of the efficiency `passed / total`."""
    # This is the usual formula with z = 1, so z^2 / 2 = 0.5 and z^2 / 4 = 0.25.
    centre = (passed + 0.5) / (total + 1)
    half_width = np.sqrt(passed * (total - passed) / total + 0.25) / (total + 1)
    return centre - half_width, centre + half_width


def for_json(value: Any) -> Any:
    """Return a copy that JSON can hold: arrays become lists, and NaN and infinities become None.

    Args:
        value: a number or an array, or dictionaries, lists and tuples of them, to any depth.

    Example:
        >>> import numpy as np
        >>> import scouting_sr as sr
        >>> sr.review.for_json({"response": np.array([1.0, np.nan])})
        {'response': [1.0, None]}
    """
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: for_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [for_json(item) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        return None
    return value
