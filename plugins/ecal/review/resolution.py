"""The report's section on the energy resolution: a table in bins of ET, and a figure for each flavour.

The ECAL reports call `assess_resolution`. A method is one way to measure the energy, such as a network or the plain sum
of clusters, and its response is the measured over the true energy. The resolution, or width, is half the response's
16-84% range. A flavour is photon or electron.
"""

import functools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

import scouting_sr as sr
from scouting_sr import review
from scouting_sr.plugins.ecal.review.responses import (
    MIN_PARTICLES,
    Responses,
    escape_label,
    measurable_bins,
    measurable_flavours,
)

_AXIS_LABELS = {"pt": "Generated ET [GeV]", "absEta": "Generated |eta|", "pileup": "Collisions"}
_MIN_PT = 10
"""The plots against eta and pile-up leave out particles below this ET in GeV, which would dominate the width."""
_PARTICLES_PER_POINT = 300
_MIN_PARTICLES_PER_POINT = 5
_MAX_POINTS = 8


def assess_resolution(responses: Responses, key: str, title: str, text: str) -> sr.Assessment:
    """Return a section with this title and text, and the widths as the metrics `KEY.FLAVOUR.BIN.METHOD`."""
    tested = next(iter(responses.by_method))
    table = [["Generated ET [GeV]", "Count", *responses.by_method, f"{tested} over {responses.reference}"]]
    metrics: dict[str, Any] = {}
    figures = {}
    for flavour in measurable_flavours(responses.truth):
        metrics[flavour] = {}
        figures[f"{key}_{flavour}s"] = functools.partial(_draw, responses, flavour)
        for pt_bin, selected in measurable_bins(responses.truth, flavour):
            count = int(selected.sum())
            widths = responses.widths(selected)
            metrics[flavour][pt_bin.key] = {"count": count, **widths}
            width_cells = [f"{result['width']:.4f}" for result in widths.values()]
            ratio_cell = f"{widths[tested]['ratio']:.3f} ± {widths[tested]['ratio_error']:.3f}"
            table.append([f"{flavour.capitalize()}s, {pt_bin.key}", f"{count:,}", *width_cells, ratio_cell])
    text = f"Half the 16-84% range of {responses.quantity}. {text}".strip()
    return sr.Assessment({key: metrics}, sections=[sr.Section(title, text, table, figures)])


def _draw(responses: Responses, flavour: str) -> Figure:
    """Draw the widths against ET, eta and pile-up, each with a panel of ratios below it."""
    variables = [name for name in _AXIS_LABELS if name in responses.truth]
    figure, panels = review.panels(2, len(variables), width=4.2, height=2.4, sharex="col", height_ratios=(2, 1))
    for (top, bottom), variable in zip(panels.T, variables, strict=True):
        if variable == "pt":
            _draw_against_pt(top, bottom, responses, flavour)
        else:
            _draw_against_other(top, bottom, responses, flavour, variable)
        top.set_ylabel(f"Width of {responses.quantity}")
        bottom.set(xlabel=_AXIS_LABELS[variable], ylabel=f"Over {escape_label(responses.reference)}")
        review.guide(bottom, 1)
    review.top_legend(figure, panels[0, 0])
    return figure


def _draw_against_pt(top: Axes, bottom: Axes, responses: Responses, flavour: str) -> None:
    _draw_points(top, bottom, responses, responses.has_flavour(flavour), "pt")
    top.set_title(f"{flavour.capitalize()}s", fontsize=10)
    top.set_yscale("log")
    review.log_x(bottom)
    top.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    top.yaxis.set_major_formatter("{x:g}")
    top.yaxis.set_minor_formatter("")


def _draw_against_other(top: Axes, bottom: Axes, responses: Responses, flavour: str, variable: str) -> None:
    """Draw the widths against eta or pile-up, where each point mixes particles of all ET."""
    has_flavour = responses.has_flavour(flavour)
    selected = has_flavour & (responses.truth["pt"] >= _MIN_PT)
    title = f"{flavour.capitalize()}s above {_MIN_PT} GeV"
    if selected.sum() < MIN_PARTICLES:
        selected = has_flavour
        title = f"{flavour.capitalize()}s"
    _draw_points(top, bottom, responses.without_pt_trend(has_flavour), selected, variable)
    top.set_title(f"{title}, trend in ET removed", fontsize=10)
    top.set_ylim(0, None)


def _draw_points(top: Axes, bottom: Axes, responses: Responses, selected: sr.Array, variable: str) -> None:
    """Draw each method's width, and its ratio to the reference, in equally filled bins of a true variable."""
    values = np.where(selected, responses.truth[variable], np.nan)
    is_known = np.isfinite(values)
    edges = review.equal_bins(values, int(np.clip(is_known.sum() // _PARTICLES_PER_POINT, 1, _MAX_POINTS)))
    bin_number = np.where(is_known, np.searchsorted(edges[1:-1], values, side="right"), -1)
    masks = [bin_number == number for number in range(len(edges))]
    masks = [mask for mask in masks if mask.sum() >= _MIN_PARTICLES_PER_POINT]
    centres = [np.median(values[mask]) for mask in masks]
    results = [responses.widths(mask) for mask in masks]

    def draw_method(panel: Axes, method: str, key: str) -> None:
        heights = [result[method][key] for result in results]
        errors = [result[method][f"{key}_error"] for result in results]
        colour = responses.colour(method)
        label = escape_label(method)
        panel.errorbar(centres, heights, errors, fmt="o-", markersize=3, linewidth=1, color=colour, label=label)

    for method in responses.by_method:
        draw_method(top, method, "width")
        if method != responses.reference:
            draw_method(bottom, method, "ratio")
