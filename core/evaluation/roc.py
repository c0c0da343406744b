"""How well a score separates a signal from a background, with statistical errors."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from scouting_sr.core.evaluation.statistics import effective_size, weighted_quantile, wilson
from scouting_sr.core.interfaces.tables import Array

LEAST_PER_CLASS = 10


def efficiency(passed: Array, weights: Array) -> tuple[float, float]:
    """With half its 68% Wilson interval. NaN if there is nothing to pass."""
    if not weights.sum():
        return np.nan, np.nan
    share, size = float(np.average(passed, weights=weights)), effective_size(weights)
    low, high = wilson(np.array(share * size), np.array(size))
    return share, float(high - low) / 2


@dataclass(frozen=True)
class Roc:
    """A higher score is more like the signal. Rows of one `event` are taken as correlated in the error of an area."""

    scores: Array
    signal: Array
    weights: Array
    events: Array

    @property
    def enough(self) -> bool:
        return bool(min(self.signal.sum(), (~self.signal).sum()) >= LEAST_PER_CLASS)

    @cached_property
    def _shares(self) -> tuple[Array, Array, Array]:
        """Each row's distinct score, and the shares of the signal and of the background that have each."""
        levels, level = np.unique(self.scores, return_inverse=True)
        signal, background = (
            np.bincount(level, self.weights * own, len(levels)) for own in (self.signal, ~self.signal)
        )
        return level, signal / signal.sum(), background / background.sum()

    @cached_property
    def area(self) -> float:
        _, signal, background = self._shares
        return float(signal @ (np.cumsum(background) - background / 2))

    @cached_property
    def _influence(self) -> Array:
        """Each event's pull on the area, after DeLong."""
        level, signal, background = self._shares
        beaten, beating = np.cumsum(background) - background / 2, 1 - np.cumsum(signal) + signal / 2
        totals = np.where(self.signal, self.weights[self.signal].sum(), self.weights[~self.signal].sum())
        pulls = (np.where(self.signal, beaten[level], beating[level]) - self.area) * self.weights / totals
        return np.bincount(np.unique(self.events, return_inverse=True)[1], pulls)

    def area_error(self, less: "Roc | None" = None) -> float:
        """Of the area, or of its difference from that of another score of the same rows."""
        return float(np.linalg.norm(self._influence - (less._influence if less else 0)))

    def threshold(self, kept: Any) -> Array:
        """The score above which this share of the signal lies."""
        return weighted_quantile(self.scores[self.signal], 1 - np.asarray(kept), self.weights[self.signal])

    def background(self, kept: Any) -> tuple[Array, Array]:
        """The background's efficiency at this signal efficiency, and its error from both classes."""
        _, signal, background = self._shares
        of_signal, of_background = [np.append(0, np.cumsum(share[::-1])) for share in (signal, background)]
        sizes = [effective_size(self.weights[own]) for own in (self.signal, ~self.signal)]
        step = np.sqrt(kept * (1 - kept) / sizes[0])
        low, found, high = (np.clip(np.interp(kept + n * step, of_signal, of_background), 0, 1) for n in (-1, 0, 1))
        least, most = wilson(found * sizes[1], np.array(sizes[1]))
        return found, np.hypot(high - low, most - least) / 2


def draw(axes: Any, roc: Roc, label: str, colour: str, start: float = 0.5) -> None:
    kept = np.linspace(start, 0.999, 200)
    found, error = roc.background(kept)
    axes.plot(
        kept,
        np.where(found > 0, found, np.nan),
        color=colour,
        label=f"{label}: {roc.area:.4f} ± {roc.area_error():.4f}",
    )
    axes.fill_between(
        kept, np.maximum(found - error, found / 4), found + error, where=found > 0, color=colour, alpha=0.2, linewidth=0
    )
    least = min(max(found[0], 1 / effective_size(roc.weights[~roc.signal])) / 2, 0.1)
    least = min(least, axes.get_ylim()[0]) if len(axes.lines) > 1 else least
    axes.set(
        yscale="log", ylim=(least, 1.2), xlim=(start, 1), xlabel="Signal efficiency", ylabel="Background efficiency"
    )
    axes.legend(loc="best", fontsize=9, title="AUC", title_fontsize=9, alignment="left")
