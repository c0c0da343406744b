"""Fit a peak with the Cruijff function: a Gaussian with its own width and tail on each side.

The reports use it for mass peaks and for distributions of the energy response. The window is the range that is fitted.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

from scouting_sr.core.interfaces.tables import Array

MIN_ENTRIES = 50
"""A peak is not fitted to fewer values."""

# The fit rescales x so that the window runs from 0 to 1. The bounds are in those units, and in the order of the
# parameters of `cruijff`: height, position, two widths and two tails. `_POSITION` and `_WIDTHS` index that order.
_LOWER_BOUNDS = np.array([0, 0, 0.002, 0.002, 0, 0])
_UPPER_BOUNDS = np.array([np.inf, 1, 2, 2, 2, 2])
_POSITION = 1
_WIDTHS = slice(2, 4)

# For each parameter of `cruijff`, the index of the fit parameter that gives its value. With one width, both
# sigmas come from the same fit parameter.
_TWO_WIDTHS = [0, 1, 2, 3, 4, 5]
_ONE_WIDTH = [0, 1, 2, 2, 3, 4]

_END_MARGIN = 0.02
"""A maximum this close to an end of the window, in units of the window, is a slope and not a peak."""


def cruijff(
    x: Array, height: float, position: float, left: float, right: float, left_tail: float, right_tail: float
) -> Array:
    """Return the Cruijff function, height * exp(-d^2 / (2 sigma^2 + alpha d^2)) with d = x - position.

    Its tails level off, so it has an area only over a finite range.

    Args:
        x: where to evaluate it, in any shape.
        height: its value at the peak.
        position: the x of the peak.
        left: sigma below the peak, in the unit of x.
        right: sigma above the peak.
        left_tail: alpha below the peak. It has no unit, and 0 gives a Gaussian.
        right_tail: alpha above the peak.

    Returns:
        Its values, in the shape of `x`.
    """
    d = x - position
    left_denominator = 2 * left**2 + left_tail * d * d
    right_denominator = 2 * right**2 + right_tail * d * d
    return np.asarray(height * np.exp(-d * d / np.where(d < 0, left_denominator, right_denominator)))


class Peak(NamedTuple):
    """The result of `fit_peak`. Positions and widths are in the unit of the fitted values.

    Attributes:
        parameters: the arguments of `cruijff` after x. The curve gives the sum of weights in one bin of `edges`.
        position_error: the statistical error of `position`.
        width_error: the statistical error of `width`.
        edges: (bins + 1,), the edges of the histogram that was fitted.
        deviance: the Poisson deviance, which is distributed like a chi-square if the shape is right.
        freedom: its number of degrees of freedom.
    """

    parameters: tuple[float, ...]
    position_error: float
    width_error: float
    edges: Array
    deviance: float
    freedom: int

    @property
    def position(self) -> float:
        """Where the curve is highest."""
        return self.parameters[_POSITION]

    @property
    def width(self) -> float:
        """The mean of the left and the right sigma."""
        left, right = self.parameters[_WIDTHS]
        return (left + right) / 2

    def figures(self) -> dict[str, object]:
        """Return the main numbers of the fit, for `metrics.json`."""
        return {
            "position": self.position,
            "position_error": self.position_error,
            "width": self.width,
            "deviance": self.deviance,
            "freedom": self.freedom,
            "range": self.edges[[0, -1]].tolist(),
        }


def fit_peak(
    values: Array, window: tuple[float, float], weights: Array | None = None, *, one_width: bool = False
) -> Peak | None:
    """Fit the Cruijff function to a histogram of the values, with a Poisson likelihood.

    Args:
        values: (rows,), such as masses in GeV.
        window: the lowest and the highest value to fit.
        weights: (rows,). By default all are 1.
        one_width: whether both sides share one sigma. Two widths are strongly correlated with the position, so this
            makes the position several times more precise.

    Returns:
        The peak, or None if the window holds fewer than 50 values or the maximum lies at one of its ends.

    Example:
        >>> import numpy as np
        >>> import scouting_sr as sr
        >>> masses = np.random.default_rng(0).normal(91.0, 2.0, 5000)
        >>> peak = sr.review.fit_peak(masses, (80.0, 100.0), one_width=True)
        >>> round(peak.position), round(peak.width)
        (91, 2)
    """
    low, high = window
    inside = (values >= low) & (values <= high)
    if inside.sum() < MIN_ENTRIES or high <= low:
        return None
    values = values[inside]
    weights = np.ones(len(values)) if weights is None else weights[inside].astype(float)
    # The number of bins is twice the square root of the number of values, but between 15 and 60.
    n_bins = int(np.clip(2 * inside.sum() ** 0.5, 15, 60))
    sums, edges = np.histogram(values, n_bins, (low, high), weights=weights)

    # In units of this weight, a sum of weights fluctuates like a Poisson count.
    weight_unit = (weights * weights).sum() / weights.sum()
    span = high - low
    quartiles = (np.quantile(values, [0.25, 0.5, 0.75]) - low) / span
    parameter_map = _ONE_WIDTH if one_width else _TWO_WIDTHS
    result = _fit_counts(sums / weight_unit, quartiles, parameter_map)

    height, position, left, right, *tails = result.x[parameter_map].tolist()
    if not _END_MARGIN < position < 1 - _END_MARGIN:
        return None
    position_error, width_error = (_position_and_width_errors(result, parameter_map) * span).tolist()
    return Peak(
        parameters=(height * weight_unit, low + position * span, left * span, right * span, *tails),
        position_error=position_error,
        width_error=width_error,
        edges=edges,
        deviance=2 * float(result.cost),
        freedom=n_bins - len(result.x),
    )


def _fit_counts(counts: Array, quartiles: Array, parameter_map: list[int]) -> Any:
    """Fit a histogram whose x runs from 0 to 1, which keeps the fit well conditioned. Return scipy's result."""
    centres = (np.arange(len(counts)) + 0.5) / len(counts)

    def deviance_residuals(parameters: Array) -> Array:
        expected = np.maximum(cruijff(centres, *parameters[parameter_map]), 1e-12)
        deviance = 2 * (expected - counts + counts * np.log(np.maximum(counts, 1e-12) / expected))
        return np.asarray(np.sign(counts - expected) * np.sqrt(np.maximum(deviance, 0)))

    lower_quartile, median, upper_quartile = quartiles
    # A Gaussian's quartiles are 1.35 sigma apart. Tails widen that a little, so the first guess divides by 1.5.
    width = float(np.clip((upper_quartile - lower_quartile) / 1.5, 0.01, 0.5))
    first_guess = np.array([counts.max(), median, width, width, 0.1, 0.1])
    _, distinct = np.unique(parameter_map, return_index=True)
    bounds = (_LOWER_BOUNDS[distinct], _UPPER_BOUNDS[distinct])
    return least_squares(deviance_residuals, first_guess[distinct], bounds=bounds, x_scale="jac")


def _position_and_width_errors(result: Any, parameter_map: list[int]) -> Array:
    """Return the errors of the position and of the mean width. A parameter that ended on a bound counts as fixed."""
    is_free = result.active_mask == 0
    jacobian = result.jac
    covariance = np.linalg.pinv(jacobian[:, is_free].T @ jacobian[:, is_free])
    width_gradient = np.bincount(parameter_map[_WIDTHS], minlength=len(result.x))[is_free] / 2
    variances = [covariance[_POSITION, _POSITION], width_gradient @ covariance @ width_gradient]
    return np.asarray(np.sqrt(variances))
