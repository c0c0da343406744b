"""The look of every figure."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import hist
import matplotlib
import mplhep
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from scouting_sr.core.interfaces.tables import Array
from scouting_sr.schemas.fields import Schema

STYLES: dict[str, dict[str, Any]] = {
    "online": {"color": "#e42536"},
    "corrected": {"color": "#3f6fd1"},
    "flattened": {"color": "#2a9d55"},
    "offline": {"color": "#c9c9c9"},
}
COLOURS = ("#3f6fd1", "#e42536", "#2a9d55", "#f89c20", "#964a8b", "#717581")
MARKERS = {"online": "s", "corrected": "o", "flattened": "^"}

_RC: dict[Any, Any] = {
    "font.size": 11,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "axes.formatter.useoffset": False,
    **{f"{axis}tick.{key}": value for axis in "xy" for key, value in (("direction", "in"), ("minor.visible", True))},
    "xtick.top": True,
    "ytick.right": True,
    "xaxis.labellocation": "right",
    "yaxis.labellocation": "top",
}


@contextmanager
def style() -> Iterator[None]:
    with matplotlib.rc_context(_RC):
        yield


def panels(rows: int, columns: int, width: float = 4.8, height: float = 3.6, **options: Any) -> tuple[Figure, Any]:
    """A figure and its (rows, columns) axes. It never touches pyplot's state."""
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def label(name: str, schema: Schema, prefix: str = "") -> str:
    unit = schema[name].unit if name in schema else ""
    return f"{prefix} {name}".strip() + (f" [{unit}]" if unit else "")


def spans_decades(values: Array) -> bool:
    known = values[np.isfinite(values)]
    return bool(len(known) and known.min() > 0 and known.max() > 8 * known.min())


def log_x(axes: Any) -> None:
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())


def histograms(axes: Any, samples: Mapping[str, Array], weights: Array | None = None, tails: float = 0.002) -> None:
    """Overlaid histograms of pairs, with common bins. What lies beyond the axis is added to the outer bins.

    The samples are views of the same rows, and share the `weights`.
    """
    pooled = np.concatenate([values[np.isfinite(values)] for values in samples.values()])
    low, high = np.quantile(pooled, [tails, 1 - tails]).tolist() if len(pooled) else (0.0, 1.0)
    if high <= low:
        low, high = low - max(abs(low) * 0.1, 1e-6), high + max(abs(high) * 0.1, 1e-6)
    logarithmic = spans_decades(np.array([low, high])) and low > 0.5
    bins = int(np.clip(np.sqrt(len(pooled) / len(samples)), 10, 60))
    axis = hist.axis.Regular(bins, low, high, transform=hist.axis.transform.log if logarithmic else None)
    typical_weight = 1.0 if weights is None else float(np.median(weights))
    peak = typical_weight
    for name, values in samples.items():
        known = np.isfinite(values)
        clipped = np.clip(values[known], *axis.centers[[0, -1]])
        counts: Any = hist.Hist(axis).fill(clipped, weight=None if weights is None else weights[known])
        kind = "fill" if name == "offline" else "step"
        mplhep.histplot(
            counts, ax=axes, histtype=kind, yerr=False, flow="none", label=name, linewidth=1.5, **STYLES[name]
        )
        peak = max(peak, counts.values().max())
    room_for_legend = max(peak / typical_weight, 30) ** 0.3
    axes.set(xlim=(low, high), ylim=(0.7 * typical_weight, peak * room_for_legend), yscale="log")
    axes.set_ylabel("Pairs per bin")
    if logarithmic:
        log_x(axes)
    else:
        axes.locator_params(axis="x", nbins=6)
    axes.legend(ncols=3, loc="upper center", columnspacing=1, handlelength=1.2)


def points(axes: Any, x: Array, y: Array, error: Any, view: str, label: str | None = None) -> None:
    axes.errorbar(x, y, error, fmt=MARKERS[view], markersize=4, label=label or view, **STYLES[view])


def x_axis(axes: Any, name: str, schema: Schema, prefix: str, values: Array) -> None:
    """Label it, and make it logarithmic for a momentum that covers a wide range."""
    axes.set_xlabel(label(name, schema, prefix))
    if name in schema and schema[name].scales_with_momentum and spans_decades(values**2):
        log_x(axes)


def guide(axes: Any, level: float, band: float = 0.0) -> None:
    axes.axhline(level, color="grey", linewidth=0.8, zorder=0)
    if band:
        axes.axhspan(level - band, level + band, color="#eeeeee", zorder=-1)


def top_legend(figure: Figure, axes: Any) -> None:
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper right", ncols=len(labels))
