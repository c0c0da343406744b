"""Does the corrected scale sit on the offline one?"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from scouting_sr.core.evaluation import plotting
from scouting_sr.core.evaluation.binning import equal_bins, response_profile
from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.interfaces.tables import OBJECTS
from scouting_sr.core.tasks.residuals.report.inputs import MIN_PAIRS, ReportInputs
from scouting_sr.core.tasks.residuals.views import BEFORE_AND_AFTER
from scouting_sr.schemas.fields import Schema

_SERIES = {"online": "online", "corrected": "corrected", "flattened": "corrected, flat spectrum"}


def closure(report: ReportInputs) -> Assessment:
    """Return the response in bins of each axis, with the event weights and again with the flattening weights."""
    views = report.pairs
    setup = report.setup
    scale = report.scale
    flattening = report.flattening
    if len(views) < MIN_PAIRS:
        return Assessment({}, sections=[Section("Closure", f"There are only {len(views)} test pairs.")])
    if scale is None:
        return Assessment({})
    values = views.online | views.corrected
    shown = [name for name in setup.axes if name in values and name != scale and np.isfinite(values[name]).any()]
    axes = {name: values[name] for name in [scale, *shown[:2]]} | {f"offline_{scale}": views.offline[scale]}
    series = {view: (views.response(scale, view), views.weight) for view in BEFORE_AND_AFTER}
    if flattening:
        series["flattened"] = (
            series["corrected"][0],
            flattening.reweight(views.weight, views.online[scale], views.offline[scale]),
        )
    profiles = {
        axis: {
            name: response_profile(x, ratio, equal_bins(x), weights).as_json()
            for name, (ratio, weights) in series.items()
        }
        for axis, x in axes.items()
    }
    # A small sample has no flattening, whatever the configuration asks for.
    trained_flat = flattening is not None and setup.config.training.spectrum == "flat"
    trained = "a flat offline spectrum" if trained_flat else "the sample's own spectrum"
    text = (
        f"The median of {scale} over its offline value; the band is ±1%. The model was trained for {trained}, and "
        f"should close in bins of corrected {scale} under the same weights. On another spectrum it is off by about the "
        "squared resolution times the difference in slope, as any measurement is. Bins of the offline value are no "
        "test of closure: every object was selected on its online value, so the lowest bins hold those that came out "
        "high; and a regression leans towards what it saw often, which shrinks both ends towards the middle."
    )
    figure = functools.partial(_draw_closure, profiles, setup.schemas[OBJECTS], scale)
    return Assessment({"closure": profiles}, sections=[Section("Closure", text, figures={"closure": figure})])


def _draw_closure(profiles: Mapping[str, Any], schema: Schema, scale: str) -> Figure:
    figure, (panels,) = plotting.panels(1, len(profiles), width=3.3, height=3.4, sharey=True)
    for panel, (axis, series) in zip(panels, profiles.items(), strict=True):
        for name, bins in series.items():
            x, y, error = (np.array(bins[key], float) for key in ("centre", "response", "response_error"))
            plotting.points(panel, x, y, error, name, _SERIES[name])
        plotting.guide(panel, 1, 0.01)
        field = axis.removeprefix("offline_")
        plotting.x_axis(
            panel, field, schema, "Offline" if field != axis else "Corrected" * (field in (scale, "eta")), x
        )
    panels[0].set_ylabel(f"Response of {scale}")
    plotting.top_legend(figure, panels[0])
    return figure
