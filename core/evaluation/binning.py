"""Bins that hold equally many objects, and the response in each bin.

The response is the median of the measured over the true value. The reports use these bins for their plots and for their
tables of binned corrections, in which a cell is one bin of a one- or two-dimensional `Grid`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from scouting_sr.core.evaluation.statistics import finite, for_json, response_of
from scouting_sr.core.interfaces.tables import Array

_MIN_PER_BIN = 40
_MIN_FOR_RESPONSE = 5
"""A bin with fewer objects gets no response or resolution."""
_VALUES_PER_CELL = 300
_MAX_BINS_FIRST_AXIS = 10
_MAX_BINS_SECOND_AXIS = 6


def equal_bins(values: Array, most: int = 12) -> Array:
    """Return the edges of bins that hold about equally many values, and about 40 or more each.

    Args:
        values: (rows,). Those that are not finite are left out.
        most: the largest number of bins.

    Returns:
        The rising edges, from the smallest value to the largest. They are empty if no value is finite.

    Example:
        >>> import numpy as np
        >>> import scouting_sr as sr
        >>> sr.review.equal_bins(np.arange(201.0), most=4).tolist()
        [0.0, 50.0, 100.0, 150.0, 200.0]
    """
    values = finite(values)
    if not len(values):
        return np.zeros(0)
    n_bins = max(1, min(most, len(values) // _MIN_PER_BIN))
    return np.unique(np.quantile(values, np.linspace(0, 1, n_bins + 1), method="nearest"))


def _bin_numbers(values: Array, edges: Array) -> Array:
    """Return the bin of each value. The outer bins include what lies beyond them."""
    return np.searchsorted(edges[1:-1], values, side="right")


@dataclass(frozen=True)
class Grid:
    """Bins in one or two quantities. The cells are numbered in row-major order: the last axis varies fastest.

    Attributes:
        edges: the bin edges of each axis, by the name of its quantity.
    """

    edges: dict[str, Array]

    @classmethod
    def for_sample(cls, values: Mapping[str, Array]) -> "Grid":
        """Return a grid over one or two columns, with about 300 rows or more in a cell. The first axis is finer."""
        n_rows = len(next(iter(values.values())))
        n_cells = max(n_rows // _VALUES_PER_CELL, 1)
        n_second = 1
        if len(values) > 1:
            # The first axis gets about twice as many bins as the second.
            n_second = int(np.clip(np.sqrt(n_cells / 2), 1, _MAX_BINS_SECOND_AXIS))
        n_first = min(n_cells // n_second, _MAX_BINS_FIRST_AXIS)

        edges = {}
        for (name, column), n_bins in zip(values.items(), (n_first, n_second), strict=False):
            axis = equal_bins(column, n_bins).astype(float)
            if len(axis) < 2:  # A constant or missing column still needs one bin.
                # The sum is the constant, or 0 if there are no values.
                axis = axis.sum() + np.array([-1.0, 1.0])
            edges[name] = axis
        return cls(edges)

    @property
    def shape(self) -> list[int]:
        """The number of bins along each axis."""
        return [len(axis) - 1 for axis in self.edges.values()]

    @property
    def n_cells(self) -> int:
        """The number of cells in all."""
        return math.prod(self.shape)

    def cells(self, values: Mapping[str, Array]) -> Array:
        """Return the cell of each row. The outer cells include what lies beyond them."""
        bins = [_bin_numbers(values[name], axis) for name, axis in self.edges.items()]
        return np.asarray(np.ravel_multi_index(bins, self.shape))

    def edge_lists(self) -> dict[str, list[float]]:
        """Return the edges as JSON values."""
        return {name: axis.tolist() for name, axis in self.edges.items()}


class ResponseProfile(NamedTuple):
    """The response and the resolution in bins of some quantity. Each array is (bins,), and NaN for a nearly empty bin.

    Attributes:
        centre: the median of the binned quantity.
        counts: the number of objects, unweighted.
        response: the median of the measured over the true value.
        response_error: its statistical error.
        resolution: half the 16-84% range of that ratio, divided by the response.
        resolution_error: its statistical error.
    """

    centre: Array
    counts: Array
    response: Array
    response_error: Array
    resolution: Array
    resolution_error: Array

    def as_json(self) -> dict[str, Any]:
        """Return the profile as it is stored in `metrics.json`."""
        return dict(zip(PROFILE_KEYS, map(for_json, self), strict=True))


PROFILE_KEYS = ("centre", "count", "response", "response_error", "resolution", "resolution_error")
"""The names under which the arrays of a `ResponseProfile` are stored."""


def response_profile(x: Array, ratio: Array, edges: Array, weights: Array | None = None) -> ResponseProfile:
    """Return the response and the resolution of `ratio`, the measured over the true value, in bins of `x`."""
    if weights is None:
        weights = np.ones(len(x))
    usable = np.isfinite(x) & np.isfinite(ratio) & (weights > 0)
    bins = _bin_numbers(x, edges)
    n_bins = max(len(edges) - 1, 1)
    table = np.full((n_bins, len(PROFILE_KEYS)), np.nan)
    for number in range(n_bins):
        rows = np.flatnonzero(usable & (bins == number))
        if len(rows) >= _MIN_FOR_RESPONSE:
            table[number] = [np.median(x[rows]), len(rows), *response_of(ratio[rows], weights[rows])]
    return ResponseProfile(*table.T)
