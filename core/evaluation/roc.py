"""ROC curves: how well a score separates a signal from a background, with statistical errors.

A row is one classified object. The reports on classifiers use this file, and plugins reach it through `sr.review`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from scouting_sr.core.evaluation.statistics import effective_size, weighted_quantile, wilson
from scouting_sr.core.interfaces.tables import Array

LEAST_PER_CLASS = 10
"""A ROC curve needs at least this many rows of the signal, and of the background."""


def efficiency(passed: Array, weights: Array) -> tuple[float, float]:
    """Return the weighted share of rows that passed, and half its 68% Wilson interval. Both are NaN without rows."""
    if not weights.sum():
        return np.nan, np.nan
    share = float(np.average(passed, weights=weights))
    size = effective_size(weights)
    low, high = wilson(np.array(share * size), np.array(size))
    return share, float(high - low) / 2


class _ScoreHistograms(NamedTuple):
    """The distributions of a score, with one bin for each distinct value, in rising order. Each sums to 1."""

    bin_of_row: Array
    signal: Array
    background: Array

    def background_below(self) -> Array:
        """Return for each bin the share of the background that has a lower score. Ties count half."""
        return np.asarray(np.cumsum(self.background) - self.background / 2)

    def signal_above(self) -> Array:
        """Return for each bin the share of the signal that has a higher score. Ties count half."""
        return np.asarray(1 - np.cumsum(self.signal) + self.signal / 2)


@dataclass(frozen=True)
class Roc:
    """The ROC curve of a score.

    Attributes:
        scores: (rows,). A higher score is more like the signal.
        signal: (rows,), True for the signal and False for the background.
        weights: (rows,).
        events: (rows,), any key of each row's event. The error of the area takes rows of one event as correlated.

    Example:
        >>> import numpy as np
        >>> import scouting_sr as sr
        >>> signal = np.array([False, True, False, True])
        >>> sr.review.Roc(np.array([0.1, 0.4, 0.6, 0.9]), signal, np.ones(4), np.arange(4)).area
        0.75
    """

    scores: Array
    signal: Array
    weights: Array
    events: Array

    @property
    def enough(self) -> bool:
        """Whether both classes have enough rows for a curve."""
        return bool(min(self.signal.sum(), (~self.signal).sum()) >= LEAST_PER_CLASS)

    @cached_property
    def area(self) -> float:
        """The area under the curve (AUC): the probability that a signal row outscores a background row."""
        return float(self._histograms.signal @ self._histograms.background_below())

    def area_error(self, less: "Roc | None" = None) -> float:
        """Return the statistical error of the area.

        Args:
            less: a curve to subtract, from another score of the same rows. The result is then the error of the
                difference between the two areas.
        """
        influence = self._event_influence
        if less is not None:
            influence = influence - less._event_influence
        return float(np.linalg.norm(influence))

    def threshold(self, kept: Any) -> Array:
        """Return the score above which a given share of the signal lies.

        Args:
            kept: the signal efficiency, as one number or an array.
        """
        return weighted_quantile(self.scores[self.signal], 1 - np.asarray(kept), self.weights[self.signal])

    def background(self, kept: Any) -> tuple[Array, Array]:
        """Return the background efficiency at a given signal efficiency, and its error from the sizes of both classes.

        Args:
            kept: the signal efficiency, as one number or an array.
        """
        signal_curve = np.append(0, np.cumsum(self._histograms.signal[::-1]))
        background_curve = np.append(0, np.cumsum(self._histograms.background[::-1]))

        def background_at(signal_efficiency: Any) -> Array:
            return np.asarray(np.clip(np.interp(signal_efficiency, signal_curve, background_curve), 0, 1))

        background_efficiency = background_at(kept)
        kept_error = np.sqrt(kept * (1 - kept) / effective_size(self.weights[self.signal]))
        # Both ranges below span two standard deviations, which is why their sum in quadrature is halved.
        range_from_signal = background_at(kept + kept_error) - background_at(kept - kept_error)
        n_background = effective_size(self.weights[~self.signal])
        low, high = wilson(background_efficiency * n_background, np.array(n_background))
        return background_efficiency, np.hypot(range_from_signal, high - low) / 2

    @cached_property
    def _histograms(self) -> _ScoreHistograms:
        distinct_scores, bin_of_row = np.unique(self.scores, return_inverse=True)
        signal = np.bincount(bin_of_row, self.weights * self.signal, len(distinct_scores))
        background = np.bincount(bin_of_row, self.weights * ~self.signal, len(distinct_scores))
        return _ScoreHistograms(bin_of_row, signal / signal.sum(), background / background.sum())

    @cached_property
    def _event_influence(self) -> Array:
        """How much each event moves the area. The squares sum to the variance of the area (DeLong's method)."""
        histograms = self._histograms
        bins = histograms.bin_of_row
        # For each row, the share of the other class that is ranked correctly against it.
        well_ranked = np.where(self.signal, histograms.background_below()[bins], histograms.signal_above()[bins])
        class_weight = np.where(self.signal, self.weights[self.signal].sum(), self.weights[~self.signal].sum())
        row_influence = (well_ranked - self.area) * self.weights / class_weight
        _, event_of_row = np.unique(self.events, return_inverse=True)
        return np.bincount(event_of_row, row_influence)


def draw(axes: Any, roc: Roc, label: str, colour: str, start: float = 0.5) -> None:
    """Draw the background efficiency against the signal efficiency, with its error band and its area in the legend.

    Args:
        axes: a matplotlib panel. Several curves can share one.
        roc: the curve.
        label: its name in the legend.
        colour: any matplotlib colour.
        start: the lowest signal efficiency to show.
    """
    signal = np.linspace(start, 0.999, 200)
    background, error = roc.background(signal)
    # The y axis is logarithmic, so neither the curve nor its band may reach zero.
    is_positive = background > 0
    band_bottom = np.maximum(background - error, background / 4)
    legend_entry = f"{label}: {roc.area:.4f} ± {roc.area_error():.4f}"
    axes.plot(signal, np.where(is_positive, background, np.nan), color=colour, label=legend_entry)
    axes.fill_between(signal, band_bottom, background + error, where=is_positive, color=colour, alpha=0.2, linewidth=0)

    one_background_row = 1 / effective_size(roc.weights[~roc.signal])
    bottom = min(max(background[0], one_background_row) / 2, 0.1)
    if len(axes.lines) > 1:  # Keep the earlier curves in view.
        bottom = min(bottom, axes.get_ylim()[0])
    axes.set(yscale="log", ylim=(bottom, 1.2), xlim=(start, 1))
    axes.set(xlabel="Signal efficiency", ylabel="Background efficiency")
    axes.legend(loc="best", fontsize=9, title="AUC", title_fontsize=9, alignment="left")
