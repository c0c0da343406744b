"""Fitting a peak with the Cruijff function: a Gaussian with its own width and tail on each side."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from scouting_sr.core.interfaces.tables import Array

LEAST_ENTRIES = 50


def cruijff(
    x: Array, height: float, position: float, left: float, right: float, left_tail: float, right_tail: float
) -> Array:
    """A exp(-d^2 / (2 sigma^2 + alpha d^2)). Its tails level off, so it has an area only over a finite range."""
    d = x - position
    return np.asarray(
        height * np.exp(-d * d / np.where(d < 0, 2 * left**2 + left_tail * d * d, 2 * right**2 + right_tail * d * d))
    )


class Peak(NamedTuple):
    parameters: tuple[float, ...]
    """As `cruijff` takes them, for counts in the bins of `edges`."""
    position_error: float
    width_error: float
    edges: Array
    deviance: float
    """Like a chi-square, for `freedom` degrees of freedom."""
    freedom: int

    @property
    def position(self) -> float:
        return self.parameters[1]

    @property
    def width(self) -> float:
        return (self.parameters[2] + self.parameters[3]) / 2

    def figures(self) -> dict[str, object]:
        named = {name: getattr(self, name) for name in ("position", "position_error", "width", "deviance", "freedom")}
        return named | {"range": self.edges[[0, -1]].tolist()}


def fit_peak(
    values: Array, window: tuple[float, float], weights: Array | None = None, *, one_width: bool = False
) -> Peak | None:
    """A binned Poisson fit within the window. None if too little lies there, or if no peak is found.

    Two widths trade against the position. `one_width` ties them, which pins the position several times better.
    """
    low, high = window
    inside = (values >= low) & (values <= high)
    if inside.sum() < LEAST_ENTRIES or high <= low:
        return None
    share = np.ones(inside.sum()) if weights is None else weights[inside].astype(float)
    unit = (share * share).sum() / share.sum()
    counts, edges = np.histogram(
        values[inside], int(np.clip(2 * inside.sum() ** 0.5, 15, 60)), (low, high), weights=share
    )
    # In units of the range, which is what the optimiser likes.
    x, counts, span = (np.arange(len(counts)) + 0.5) / len(counts), counts / unit, high - low
    first, middle, last = (np.quantile(values[inside], [0.25, 0.5, 0.75]) - low) / span

    spelt = [0, 1, 2, 2, 3, 4] if one_width else list(range(6))
    own = np.unique(spelt, return_index=True)[1]

    def deviations(parameters: Array) -> Array:
        expected = np.maximum(cruijff(x, *parameters[spelt]), 1e-12)
        deviance = 2 * (expected - counts + counts * np.log(np.maximum(counts, 1e-12) / expected))
        return np.asarray(np.sign(counts - expected) * np.sqrt(np.maximum(deviance, 0)))

    width = float(np.clip((last - first) / 1.5, 0.01, 0.5))
    start = np.array([counts.max(), middle, width, width, 0.1, 0.1])
    bounds = np.array([[0, 0, 0.002, 0.002, 0, 0], [np.inf, 1, 2, 2, 2, 2]])
    found = least_squares(deviations, start[own], bounds=tuple(bounds[:, own]), x_scale="jac")
    height, position, left, right, *tails = found.x[spelt].tolist()
    if not 0.02 < position < 0.98:
        return None
    free = found.active_mask == 0
    covariance = np.linalg.pinv(found.jac[:, free].T @ found.jac[:, free])
    widths = np.bincount(spelt[2:4], minlength=len(own))[free] / 2
    errors = (np.sqrt([covariance[1, 1], widths @ covariance @ widths]) * span).tolist()
    parameters = (height * unit, low + position * span, left * span, right * span, *tails)
    return Peak(parameters, errors[0], errors[1], edges, 2 * float(found.cost), len(counts) - len(own))
