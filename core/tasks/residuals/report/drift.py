"""Drift: whether the response is stable in time.

`contents.py` calls this to make one section of the report. The "scale" is the object's main momentum or energy, usually
pt, and its response is its value over the offline one. A region is a named selection such as the barrel, and a profile
is the median response in bins of time. Each is shown for the online and for the corrected values, which are called the
two "views".
"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from scouting_sr.core.evaluation import plotting
from scouting_sr.core.evaluation.binning import ResponseProfile, equal_bins, response_profile
from scouting_sr.core.interfaces.event import TIME
from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.tasks.residuals.report.inputs import ReportInputs
from scouting_sr.core.tasks.residuals.views import ALL_OBJECTS, BEFORE_AND_AFTER, Views

_MIN_BINS = 3
_MAX_BINS = 40
_MAX_BINS_IN_REGION = 24
_MAX_REGIONS = 3
_MIN_PAIRS_IN_REGION = 200

_UNIX_TIME = 1e8
"""Event times above this value are taken to be seconds since 1970, and are plotted in hours."""


def drift(report: ReportInputs) -> Assessment:
    """Return the response against time, and how much of its variation the correction removes."""
    pairs = report.pairs
    scale = report.scale
    edges = equal_bins(pairs.online.get(TIME, np.zeros(0)), _MAX_BINS)
    if scale is None or len(edges) <= _MIN_BINS:
        return Assessment({})
    by_region = {ALL_OBJECTS: _profiles(pairs, scale, edges)}
    masks = pairs.regions(report.setup.regions)
    names = [name for name, inside in masks.items() if _MIN_PAIRS_IN_REGION <= inside.sum() < len(pairs)]
    for name in names[:_MAX_REGIONS]:
        region = pairs.take(masks[name])
        by_region[name] = _profiles(region, scale, equal_bins(region.online[TIME], _MAX_BINS_IN_REGION))

    metrics = {}
    table = [["Objects", "Variation in time, online", "Corrected", "Removed"]]
    for name, profiles in by_region.items():
        metrics[name], cells = _summarise(profiles)
        table.append([name, *cells])
    text = "The variation is the standard deviation of the bins' median responses, less their statistical errors."
    figure = functools.partial(_draw_drift, by_region, scale, float(edges[0]))
    return Assessment({"drift": metrics}, sections=[Section("Response against time", text, table, {"time": figure})])


def _profiles(pairs: Views, scale: str, edges: Array) -> dict[str, ResponseProfile]:
    time = pairs.online[TIME]
    return {view: response_profile(time, pairs.response(scale, view), edges, pairs.weight) for view in BEFORE_AND_AFTER}


def _summarise(profiles: Mapping[str, ResponseProfile]) -> tuple[dict[str, Any], list[str]]:
    """Return the metrics of one region, and its cells in the table."""
    metrics: dict[str, Any] = {
        view: bins.as_json() | {"variation": _variation(bins)} for view, bins in profiles.items()
    }
    before = metrics["online"]["variation"]
    after = metrics["corrected"]["variation"]
    noise = np.nanmedian(profiles["online"].response_error)
    # A variation below the typical error of one bin is too small to say how much of it was removed.
    metrics["removed"] = 1 - after / before if before > noise else None
    if after > max(before, noise):
        removed = "none: it has grown"
    elif metrics["removed"] is None:
        removed = "too little to tell"
    else:
        removed = f"{metrics['removed']:.0%}"
    return metrics, [f"{before:.2%}", f"{after:.2%}", removed]


def _variation(bins: ResponseProfile) -> float:
    """Return the standard deviation of the bins' responses, less their statistical errors."""
    is_filled = np.isfinite(bins.response)
    if is_filled.sum() < 2:
        return 0.0
    excess_variance = bins.response[is_filled].var(ddof=1) - np.mean(bins.response_error[is_filled] ** 2)
    return float(np.sqrt(max(excess_variance, 0)))


def _draw_drift(by_region: Mapping[str, Mapping[str, ResponseProfile]], scale: str, start: float) -> Figure:
    height = 2.2 if len(by_region) > 1 else 3.2
    figure, panels = plotting.panels(len(by_region), 1, width=11, height=height, sharex=True)
    in_hours = start > _UNIX_TIME
    for (panel,), (name, profiles) in zip(panels, by_region.items(), strict=True):
        for view, bins in profiles.items():
            time = (bins.centre - start) / 3600 if in_hours else bins.centre
            plotting.points(panel, time, bins.response, bins.response_error, view)
        plotting.guide(panel, 1)
        panel.set_ylabel(f"Response of {scale}")
        panel.set_title(name, loc="left", fontsize=10, parse_math=False)
    panels[-1, 0].set_xlabel("Hours since the first event" if in_hours else "Time")
    plotting.top_legend(figure, panels[0, 0])
    return figure
