"""Fit the peak of each event quantity that the task declares, such as a pair mass, before and after the correction.

`contents.py` calls this to make a section of the report for each such "check". A "view" is one version of the objects'
values: online, corrected or offline. A pair is an online object with its matched offline object. The "scale" is the
object's main momentum or energy, usually pt. The fitted function is a Cruijff: a Gaussian core with a separate tail on
each side.
"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from scouting_sr.core.evaluation import plotting
from scouting_sr.core.evaluation.peaks import MIN_ENTRIES, Peak, cruijff, fit_peak
from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.interfaces.tables import Array, Columns, Table
from scouting_sr.core.tasks.residuals.report.inputs import MIN_PAIRS, ReportInputs
from scouting_sr.core.tasks.residuals.views import BEFORE_AND_AFTER, Views

_RATIO_FIT_QUANTILES = (0.02, 0.98)
"""A ratio to the offline value is fitted between these quantiles."""

_POINTS_PER_CURVE = 300


def event_checks(report: ReportInputs) -> Assessment:
    """Return a section for each check whose fields the offline objects have."""
    if len(report.pairs) < MIN_PAIRS:
        return Assessment({})
    pairs, offsets = _group_by_event(report.pairs, report.scale)
    event_weights = pairs.weight[offsets[:-1]]
    # A field that a view lacks, such as the charge, is taken from the online object.
    tables = {view: Table(pairs.online | pairs.view(view), offsets) for view in (*BEFORE_AND_AFTER, "offline")}

    metrics = {}
    sections = []
    for number, (name, check) in enumerate(report.task.checks.items()):
        if not all(field in pairs.offline for field in check.fields()):
            continue
        values = {view: check.values(table) for view, table in tables.items()}
        metrics[name], section = _fit_check(name, f"check{number}", check.peak, values, event_weights)
        sections.append(section)
    return Assessment({"checks": metrics}, sections=sections)


def _group_by_event(pairs: Views, scale: str | None) -> tuple[Views, Array]:
    """Return the pairs sorted by event and then by falling online scale, and the offsets of the events among them."""
    order_in_event = -pairs.online[scale] if scale else pairs.meta["row"]
    pairs = pairs.take(np.lexsort((order_in_event, pairs.meta["entry"], pairs.meta["file"])))
    event_changes = (np.diff(pairs.meta["entry"]) != 0) | (np.diff(pairs.meta["file"]) != 0)
    offsets = np.concatenate([[0], np.flatnonzero(event_changes) + 1, [len(pairs)]])
    return pairs, offsets


def _fit_check(
    name: str, figure_name: str, window: tuple[float, float] | None, values: Columns, weights: Array
) -> tuple[dict[str, Any], Section]:
    """Return the metrics and the section of one check.

    Args:
        name: the name of the check.
        figure_name: the file name of its figure in the report.
        window: the range to fit the quantity in. Without one, its ratio to the offline value is fitted.
        values: the quantity in each view, as (events,). It is NaN in an event that does not have it.
        weights: the event weights, as (events,).
    """
    title = name[0].upper() + name[1:]
    is_finite = np.all([np.isfinite(column) for column in values.values()], axis=0)
    usable = is_finite & (values["offline"] > 0)
    n_events = int(usable.sum())
    metrics: dict[str, Any] = {"events": n_events}
    if n_events < MIN_ENTRIES:
        return metrics, Section(title, f"Only {n_events} test events have it.")
    values = {view: column[usable] for view, column in values.items()}
    weights = weights[usable]

    if window:
        values_to_fit = values
        description = "the quantity, in GeV"
        fit_label = f"{title} [GeV]"
    else:
        values_to_fit = {view: values[view] / values["offline"] for view in BEFORE_AND_AFTER}
        description = "its ratio to the offline value"
        fit_label = f"{title} over its offline value"

    peaks = {}
    for view, column in values_to_fit.items():
        fit_range = window or tuple(np.quantile(column, _RATIO_FIT_QUANTILES))
        peak = fit_peak(column, fit_range, weights, one_width=True)
        peaks[view] = peak
        metrics[view] = None if peak is None else peak.figures()

    text = (
        f"Cruijff fits of {description}, in {n_events:,} test events, with event weights. The two sides share their "
        "width. Each view uses the matched objects only, so an unmatched object never stands in for one of them."
    )
    figure = functools.partial(_draw_check, title, fit_label, values, values_to_fit, peaks, weights)
    return metrics, Section(title, text, _table(peaks), {figure_name: figure})


def _table(peaks: Mapping[str, Peak | None]) -> list[list[str]]:
    rows = [["View", "Peak", "Width", "Range of the fit", "Deviance / degrees of freedom"]]
    for view, peak in peaks.items():
        if peak is None:
            rows.append([view, "no peak found", "", "", ""])
            continue
        position = f"{peak.position:.5g} ± {peak.position_error:.2g}"
        fit_range = f"{peak.edges[0]:.4g} to {peak.edges[-1]:.4g}"
        goodness = f"{peak.deviance:.0f} / {peak.freedom}"
        rows.append([view, position, f"{peak.width:.3g}", fit_range, goodness])
    return rows


def _draw_check(
    title: str,
    fit_label: str,
    values: Columns,
    values_to_fit: Columns,
    peaks: Mapping[str, Peak | None],
    weights: Array,
) -> Figure:
    """Draw the whole distribution of the quantity on the left, and the fitted peaks on the right."""
    figure, ((left, right),) = plotting.panels(1, 2, width=5.5)
    plotting.histograms(left, {view: values[view] for view in ("offline", *BEFORE_AND_AFTER)}, weights)
    left.set(xlabel=f"{title} [GeV]", ylabel="Events per bin")
    for view, peak in peaks.items():
        if peak is not None:
            _draw_peak(right, view, peak, values_to_fit[view], weights)
    right.set(xlabel=fit_label, ylabel="Events per unit")
    if any(peaks.values()):
        right.legend()
    return figure


def _draw_peak(panel: Any, view: str, peak: Peak, values: Array, weights: Array) -> None:
    """Draw one view's histogram and its fitted curve, as densities, since the views may have different bins."""
    colour = "black" if view == "offline" else plotting.VIEW_COLOURS[view]
    bin_width = peak.edges[1] - peak.edges[0]
    counts, _ = np.histogram(values, peak.edges, weights=weights)
    panel.stairs(counts / bin_width, peak.edges, alpha=0.45, color=colour)
    x = np.linspace(peak.edges[0], peak.edges[-1], _POINTS_PER_CURVE)
    panel.plot(x, cruijff(x, *peak.parameters) / bin_width, label=view, color=colour)
