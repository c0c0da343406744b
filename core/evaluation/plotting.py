"""The style that all figures share, and helpers to draw in it.

A "view" is one version of the same objects: "online", "corrected" or "offline". Each has its own colour and marker.
A `Schema` holds the declared fields of an object type, and gives the axis labels their units.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import hist
import matplotlib
import mplhep
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from scouting_sr.core.evaluation.statistics import finite
from scouting_sr.core.interfaces.tables import Array
from scouting_sr.schemas.fields import Schema

COLOURS = ("#3f6fd1", "#e42536", "#2a9d55", "#f89c20", "#964a8b", "#717581")
"""The colours of the report: blue, red, green, orange, purple and grey."""

BLUE, RED, GREEN, ORANGE, PURPLE, GREY = COLOURS

VIEW_COLOURS = {"online": RED, "corrected": BLUE, "flattened": GREEN, "offline": "#c9c9c9"}
"""The colour of each view. "flattened" is the corrected view, weighted to a flat spectrum."""

_VIEW_MARKERS = {"online": "s", "corrected": "o", "flattened": "^"}

_MATPLOTLIB_SETTINGS: dict[Any, Any] = {
    "font.size": 11,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # TrueType, which journals accept.
    "axes.formatter.useoffset": False,
    "xtick.direction": "in",
    "ytick.direction": "in",
    "xtick.minor.visible": True,
    "ytick.minor.visible": True,
    "xtick.top": True,
    "ytick.right": True,
    "xaxis.labellocation": "right",
    "yaxis.labellocation": "top",
}

_WIDE_RANGE = 8
"""An axis is logarithmic if its largest value is more than this many times its smallest."""

_HISTOGRAM_TAIL = 0.002
"""The share of the values that may lie beyond each end of a histogram's axis."""


@contextmanager
def style() -> Iterator[None]:
    """Apply the report's style to the figures that are drawn inside the `with` block."""
    with matplotlib.rc_context(_MATPLOTLIB_SETTINGS):
        yield


def panels(rows: int, columns: int, width: float = 4.8, height: float = 3.6, **options: Any) -> tuple[Figure, Any]:
    """Return a new figure and its grid of axes, without touching the global state of pyplot.

    Args:
        rows: the number of panels from top to bottom.
        columns: the number of panels from left to right.
        width: of one panel, in inches.
        height: of one panel, in inches.
        **options: passed to `Figure.subplots`, such as `sharex=True`.

    Returns:
        The figure, and its axes as an array of shape (rows, columns).
    """
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def label(name: str, schema: Schema, prefix: str = "") -> str:
    """Return the axis label of a field with its unit, such as "Online pt [GeV]"."""
    text = f"{prefix} {name}".strip()
    if name in schema and schema[name].unit:
        return f"{text} [{schema[name].unit}]"
    return text


def x_axis(axes: Any, name: str, schema: Schema, prefix: str, values: Array) -> None:
    """Label the x axis with a field, and make it logarithmic if that is a momentum whose `values` range widely."""
    axes.set_xlabel(label(name, schema, prefix))
    # Spectra fall steeply, so a momentum gets a logarithmic axis sooner. Squaring lowers the factor from 8 to about 3.
    if name in schema and schema[name].scales_with_momentum and _ranges_widely(values**2):
        log_x(axes)


def log_x(axes: Any) -> None:
    """Make the x axis logarithmic, with ticks labelled like 20, 50, 100. Call it after drawing.

    Args:
        axes: a matplotlib panel.
    """
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    # Beyond a range of about two and a half decades, labels at 2 and 5 would overlap.
    ticks_in_decade = (1, 2, 5) if high < 300 * low else (1,)
    axes.xaxis.set_major_locator(LogLocator(subs=ticks_in_decade))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())


def guide(axes: Any, level: float, band: float = 0.0) -> None:
    """Draw a horizontal reference line behind the data.

    Args:
        axes: a matplotlib panel.
        level: the y of the line.
        band: half the height of a shaded band around it. With 0 there is none.
    """
    axes.axhline(level, color="grey", linewidth=0.8, zorder=0)
    if band:
        axes.axhspan(level - band, level + band, color="#eeeeee", zorder=-1)


def top_legend(figure: Figure, axes: Any) -> None:
    """Put one legend for the whole figure in a row above its panels.

    Args:
        figure: from `panels`.
        axes: the panel whose labelled curves make up the legend.
    """
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper right", ncols=len(labels))


def points(axes: Any, x: Array, y: Array, error: Any, view: str, label: str | None = None) -> None:
    """Draw points with error bars, in the colour and marker of a view."""
    axes.errorbar(x, y, error, fmt=_VIEW_MARKERS[view], markersize=4, label=label or view, color=VIEW_COLOURS[view])


def histograms(axes: Any, views: Mapping[str, Array], weights: Array | None = None) -> None:
    """Overlay histograms of several views of the same rows. What lies beyond the axis is added to the outer bins."""
    pooled = np.concatenate([finite(values) for values in views.values()])
    low, high = _histogram_range(pooled)
    is_logarithmic = _ranges_widely(np.array([low, high])) and low > 0.5
    n_bins = int(np.clip(np.sqrt(len(pooled) / len(views)), 10, 60))
    axis = hist.axis.Regular(n_bins, low, high, transform=hist.axis.transform.log if is_logarithmic else None)

    typical_weight = 1.0 if weights is None else float(np.median(weights))
    tallest = typical_weight
    for view, values in views.items():
        tallest = max(tallest, _draw_histogram(axes, axis, view, values, weights))

    # On the logarithmic y axis, this factor adds 30% to the height of the histograms.
    room_for_legend = max(tallest / typical_weight, 30) ** 0.3
    axes.set(xlim=(low, high), ylim=(0.7 * typical_weight, tallest * room_for_legend), yscale="log")
    axes.set_ylabel("Matched objects per bin")
    if is_logarithmic:
        log_x(axes)
    else:
        axes.locator_params(axis="x", nbins=6)
    axes.legend(ncols=3, loc="upper center", columnspacing=1, handlelength=1.2)


def _draw_histogram(axes: Any, axis: hist.axis.Regular, view: str, values: Array, weights: Array | None) -> float:
    """Draw the histogram of one view, and return the content of its fullest bin."""
    is_finite = np.isfinite(values)
    clipped = np.clip(values[is_finite], axis.centers[0], axis.centers[-1])
    histogram: Any = hist.Hist(axis).fill(clipped, weight=None if weights is None else weights[is_finite])
    mplhep.histplot(
        histogram,
        ax=axes,
        histtype="fill" if view == "offline" else "step",
        yerr=False,
        flow="none",
        label=view,
        linewidth=1.5,
        color=VIEW_COLOURS[view],
    )
    return float(histogram.values().max())


def _histogram_range(values: Array) -> tuple[float, float]:
    """Return a range that holds all but the farthest tails of the values, and is never empty."""
    if not len(values):
        return 0.0, 1.0
    low, high = np.quantile(values, [_HISTOGRAM_TAIL, 1 - _HISTOGRAM_TAIL]).tolist()
    if high > low:
        return low, high
    margin = max(abs(low) * 0.1, 1e-6)
    return low - margin, high + margin


def _ranges_widely(values: Array) -> bool:
    """Return whether the values are all positive, and far enough apart for a logarithmic axis."""
    values = finite(values)
    return bool(len(values) and values.min() > 0 and values.max() > _WIDE_RANGE * values.min())
