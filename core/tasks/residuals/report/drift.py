"""Does the response hold still in time?"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from scouting_sr.core.evaluation import plotting
from scouting_sr.core.evaluation.statistics import as_lists, equal_bins, profile
from scouting_sr.core.interfaces.event import TIME
from scouting_sr.core.interfaces.evidence import Setup
from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.tasks.residuals.views import VIEWS, Views

_ALL = "all objects"


def drift(views: Views, setup: Setup, scale: str) -> Assessment:
    time = views.online.get(TIME, np.zeros(0))
    if len(edges := equal_bins(time, 40)) < 4:
        return Assessment({})
    regions = {name: rows for name, rows in views.regions(setup.regions).items() if 200 <= rows.sum() < len(views)}
    found: dict[str, Any] = {}
    for name, rows in [(_ALL, np.ones(len(views), bool)), *list(regions.items())[:3]]:
        bins = edges if name == _ALL else equal_bins(time[rows], 24)
        profiles = {v: profile(time[rows], views.response(scale, v)[rows], bins, views.weight[rows]) for v in VIEWS}
        found[name] = {view: as_lists(found) | {"variation": _variation(found)} for view, found in profiles.items()}
    rows_ = [["Objects", "Variation in time, online", "Corrected", "Removed"]]
    for name, entry in found.items():
        before, after = (entry[view]["variation"] for view in VIEWS)
        noise = np.nanmedian(np.array(entry["online"]["response_error"], float))
        entry["removed"] = 1 - after / before if before > noise else None
        change = "too little to tell" if entry["removed"] is None else f"{entry['removed']:.0%}"
        rows_.append(
            [name, f"{before:.2%}", f"{after:.2%}", "none: it has grown" if after > max(before, noise) else change]
        )
    text = "The variation is the standard deviation of the bins' median responses, less their statistical errors."
    figure = functools.partial(_figure, found, scale, float(edges[0]))
    return Assessment({"drift": found}, sections=[Section("Response against time", text, rows_, {"time": figure})])


def _variation(bins: Array) -> float:
    response, error = bins[np.isfinite(bins[:, 2]), 2:4].T
    return float(np.sqrt(max(response.var(ddof=1) - np.mean(error**2), 0))) if len(response) > 1 else 0.0


def _figure(found: Mapping[str, Any], scale: str, start: float) -> Figure:
    figure, panels = plotting.panels(len(found), 1, width=11, height=2.2 if len(found) > 1 else 3.2, sharex=True)
    # A clock this far on counts seconds since 1970. Any other is shown as it is.
    origin, unit, label = (start, 3600, "Hours since the first event") if start > 1e8 else (0, 1, "Time")
    for (panel,), (name, entry) in zip(panels, found.items(), strict=True):
        for view in VIEWS:
            x, y, error = (np.array(entry[view][key], float) for key in ("centre", "response", "response_error"))
            plotting.points(panel, (x - origin) / unit, y, error, view)
        plotting.guide(panel, 1)
        panel.set_ylabel(f"Response of {scale}")
        panel.set_title(name, loc="left", fontsize=10, parse_math=False)
    panels[-1, 0].set_xlabel(label)
    plotting.top_legend(figure, panels[0, 0])
    return figure
