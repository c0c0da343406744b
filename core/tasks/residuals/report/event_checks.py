"""Fit the peak of each event quantity that the task declares, such as a pair mass, before and after."""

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
from scouting_sr.core.tasks.residuals.views import BEFORE_AND_AFTER


def event_checks(report: ReportInputs) -> Assessment:
    """Return a section for each check whose fields the offline objects have."""
    views = report.pairs
    scale = report.scale
    if len(views) < MIN_PAIRS:
        return Assessment({})
    # Sort the objects by event, and within an event by falling online scale.
    meta = views.meta
    views = views.take(np.lexsort((-views.online[scale] if scale else meta["row"], meta["entry"], meta["file"])))
    starts_event = (np.diff(views.meta["entry"]) != 0) | (np.diff(views.meta["file"]) != 0)
    offsets = np.concatenate([[0], np.flatnonzero(starts_event) + 1, [len(views)]])
    metrics, sections = {}, []
    for number, (name, check) in enumerate(report.task.checks.items()):
        if views.offline.keys() >= {*check.fields()}:
            # What a view lacks, such as the charge, is the online object's.
            sides = {view: Table(views.online | views.view(view), offsets) for view in (*BEFORE_AND_AFTER, "offline")}
            values = {view: check.values(table) for view, table in sides.items()}
            metrics[name], section = _fit_check(name, f"check{number}", check.peak, values, views.weight[offsets[:-1]])
            sections.append(section)
    return Assessment({"checks": metrics}, sections=sections)


def _fit_check(
    name: str, key: str, window: tuple[float, float] | None, values: Columns, weights: Array
) -> tuple[dict[str, Any], Section]:
    """Return the metrics and the section of one check. Without a window, the ratio to the offline value is fitted."""
    title = name[0].upper() + name[1:]
    has_value = np.all([np.isfinite(column) for column in values.values()], 0) & (values["offline"] > 0)
    values = {view: column[has_value] for view, column in values.items()}
    weights = weights[has_value]
    if has_value.sum() < MIN_ENTRIES:
        return {"events": int(has_value.sum())}, Section(title, f"Only {has_value.sum()} test events have it.")
    fitted = values if window else {view: values[view] / values["offline"] for view in BEFORE_AND_AFTER}
    peaks = {
        view: fit_peak(v, window or tuple(np.quantile(v, [0.02, 0.98])), weights, one_width=True)
        for view, v in fitted.items()
    }
    metrics: dict[str, Any] = {"events": int(has_value.sum())} | {
        view: peak and peak.figures() for view, peak in peaks.items()
    }
    rows = [["View", "Peak", "Width", "Range of the fit", "Deviance / degrees of freedom"]]
    for view, peak in peaks.items():
        if peak is None:
            rows.append([view, "no peak found", "", "", ""])
            continue
        position = f"{peak.position:.5g} ± {peak.position_error:.2g}"
        ends = f"{peak.edges[0]:.4g} to {peak.edges[-1]:.4g}"
        rows.append([view, position, f"{peak.width:.3g}", ends, f"{peak.deviance:.0f} / {peak.freedom}"])
    what = "the quantity, in GeV" if window else "its ratio to the offline value"
    text = (
        f"Cruijff fits of {what}, in {has_value.sum():,} test events, with event weights. The two sides share their "
        "width. Each view uses the matched objects only, so an unmatched object never stands in for one of them."
    )
    figure = functools.partial(_draw_peaks, title, values, fitted, peaks, weights, window is not None)
    return metrics, Section(title, text, rows, {key: figure})


def _draw_peaks(
    title: str, values: Columns, fitted: Columns, peaks: Mapping[str, Peak | None], weights: Array, absolute: bool
) -> Figure:
    figure, ((left, right),) = plotting.panels(1, 2, width=5.5)
    plotting.histograms(left, {view: values[view] for view in ("offline", *BEFORE_AND_AFTER)}, weights)
    left.set(xlabel=f"{title} [GeV]", ylabel="Events per bin")
    for view, peak in peaks.items():
        if peak is None:
            continue
        colour = "black" if view == "offline" else plotting.VIEW_COLOURS[view]
        step = peak.edges[1] - peak.edges[0]
        x = np.linspace(peak.edges[0], peak.edges[-1], 300)
        right.stairs(
            np.histogram(fitted[view], peak.edges, weights=weights)[0] / step, peak.edges, alpha=0.45, color=colour
        )
        right.plot(x, cruijff(x, *peak.parameters) / step, label=view, color=colour)
    right.set(xlabel=f"{title} {'[GeV]' if absolute else 'over its offline value'}", ylabel="Events per unit")
    if any(peaks.values()):
        right.legend()
    return figure
