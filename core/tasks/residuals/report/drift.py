"""Does the response hold still in time?"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from scouting_sr.core.evaluation import plotting
from scouting_sr.core.evaluation.binning import ResponseProfile, equal_bins, response_profile
from scouting_sr.core.interfaces.event import TIME
from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.tasks.residuals.report.inputs import ReportInputs
from scouting_sr.core.tasks.residuals.views import ALL_OBJECTS, BEFORE_AND_AFTER


def drift(report: ReportInputs) -> Assessment:
    """Return the response against time, and how much of its variation the correction removes."""
    views = report.pairs
    setup = report.setup
    scale = report.scale
    if scale is None:
        return Assessment({})
    time = views.online.get(TIME, np.zeros(0))
    if len(edges := equal_bins(time, 40)) < 4:
        return Assessment({})
    regions = {name: rows for name, rows in views.regions(setup.regions).items() if 200 <= rows.sum() < len(views)}
    by_region: dict[str, Any] = {}
    for name, rows in [(ALL_OBJECTS, np.ones(len(views), bool)), *list(regions.items())[:3]]:
        region_edges = edges if name == ALL_OBJECTS else equal_bins(time[rows], 24)
        profiles = {
            v: response_profile(time[rows], views.response(scale, v)[rows], region_edges, views.weight[rows])
            for v in BEFORE_AND_AFTER
        }
        by_region[name] = {view: bins.as_json() | {"variation": _variation(bins)} for view, bins in profiles.items()}
    table = [["Objects", "Variation in time, online", "Corrected", "Removed"]]
    for name, entry in by_region.items():
        before, after = (entry[view]["variation"] for view in BEFORE_AND_AFTER)
        noise = np.nanmedian(np.array(entry["online"]["response_error"], float))
        entry["removed"] = 1 - after / before if before > noise else None
        change = "too little to tell" if entry["removed"] is None else f"{entry['removed']:.0%}"
        table.append(
            [name, f"{before:.2%}", f"{after:.2%}", "none: it has grown" if after > max(before, noise) else change]
        )
    text = "The variation is the standard deviation of the bins' median responses, less their statistical errors."
    figure = functools.partial(_figure, by_region, scale, float(edges[0]))
    return Assessment({"drift": by_region}, sections=[Section("Response against time", text, table, {"time": figure})])


def _variation(bins: ResponseProfile) -> float:
    """Return the standard deviation of the bins' responses, less their statistical errors."""
    is_filled = np.isfinite(bins.response)
    response = bins.response[is_filled]
    error = bins.response_error[is_filled]
    return float(np.sqrt(max(response.var(ddof=1) - np.mean(error**2), 0))) if len(response) > 1 else 0.0


def _figure(by_region: Mapping[str, Any], scale: str, start: float) -> Figure:
    figure, panels = plotting.panels(
        len(by_region), 1, width=11, height=2.2 if len(by_region) > 1 else 3.2, sharex=True
    )
    # A clock this far on counts seconds since 1970. Any other is shown as it is.
    origin, unit, label = (start, 3600, "Hours since the first event") if start > 1e8 else (0, 1, "Time")
    for (panel,), (name, entry) in zip(panels, by_region.items(), strict=True):
        for view in BEFORE_AND_AFTER:
            x, y, error = (np.array(entry[view][key], float) for key in ("centre", "response", "response_error"))
            plotting.points(panel, (x - origin) / unit, y, error, view)
        plotting.guide(panel, 1)
        panel.set_ylabel(f"Response of {scale}")
        panel.set_title(name, loc="left", fontsize=10, parse_math=False)
    panels[-1, 0].set_xlabel(label)
    plotting.top_legend(figure, panels[0, 0])
    return figure
