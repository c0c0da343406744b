"""Closure: whether the corrected scale agrees with the offline one, in bins of several quantities.

`contents.py` calls this to make one section of the report. The "scale" is the object's main momentum or energy, usually
pt, and its response is its value over the offline one. An "axis" is a quantity to bin in. The flattening weights make
the offline spectrum flat, as it is in training by default; see `spectrum`.
"""

import functools
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from scouting_sr.core.evaluation import plotting
from scouting_sr.core.evaluation.binning import ResponseProfile, equal_bins, response_profile
from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Columns
from scouting_sr.core.tasks.residuals.report.inputs import MIN_PAIRS, ReportInputs
from scouting_sr.core.tasks.residuals.views import BEFORE_AND_AFTER
from scouting_sr.schemas.fields import Schema

_LEGEND = {"online": "online", "corrected": "corrected", "flattened": "corrected, flat spectrum"}
_MAX_OTHER_AXES = 2

Profiles = dict[str, ResponseProfile]
"""The response along one axis, for each key of `_LEGEND`."""


def closure(report: ReportInputs) -> Assessment:
    """Return the response in bins of each axis, with the event weights and again with the flattening weights."""
    if len(report.pairs) < MIN_PAIRS:
        return Assessment({}, sections=[Section("Closure", f"There are only {len(report.pairs)} test pairs.")])
    scale = report.scale
    if scale is None:
        return Assessment({})
    by_axis = {axis: _profiles(report, scale, x) for axis, x in _axes(report, scale).items()}
    metrics = {axis: {name: bins.as_json() for name, bins in profiles.items()} for axis, profiles in by_axis.items()}

    # A small sample has no flattening, whatever the configuration asks for.
    trained_flat = report.flattening is not None and report.setup.config.training.spectrum == "flat"
    spectrum = "a flat offline spectrum" if trained_flat else "the sample's own spectrum"
    text = (
        f"The median of {scale} over its offline value; the band is ±1%. The model was trained for {spectrum}, and "
        f"should close in bins of corrected {scale} under the same weights. On another spectrum it is off by about the "
        "squared resolution times the difference in slope, as any measurement is. Bins of the offline value are no "
        "test of closure: every object was selected on its online value, so the lowest bins hold those that came out "
        "high; and a regression leans towards what it saw often, which shrinks both ends towards the middle."
    )
    figure = functools.partial(_draw_closure, by_axis, report.setup.schemas[OBJECTS], scale)
    return Assessment({"closure": metrics}, sections=[Section("Closure", text, figures={"closure": figure})])


def _axes(report: ReportInputs, scale: str) -> Columns:
    """Return the quantities to bin in: the corrected scale, a few other fields, and the offline scale."""
    values = report.pairs.online | report.pairs.corrected
    others = [name for name in report.setup.axes if name != scale and name in values]
    others = [name for name in others if np.isfinite(values[name]).any()]
    axes = {name: values[name] for name in [scale, *others[:_MAX_OTHER_AXES]]}
    return axes | {f"offline_{scale}": report.pairs.offline[scale]}


def _profiles(report: ReportInputs, scale: str, x: Array) -> Profiles:
    """Return the response in bins of `x`: online, corrected, and corrected with the flattening weights."""
    pairs = report.pairs
    edges = equal_bins(x)
    profiles = {
        view: response_profile(x, pairs.response(scale, view), edges, pairs.weight) for view in BEFORE_AND_AFTER
    }
    if report.flattening:
        weights = report.flattening.reweight(pairs.weight, pairs.online[scale], pairs.offline[scale])
        profiles["flattened"] = response_profile(x, pairs.response(scale), edges, weights)
    return profiles


def _draw_closure(by_axis: Mapping[str, Profiles], schema: Schema, scale: str) -> Figure:
    figure, (panels,) = plotting.panels(1, len(by_axis), width=3.3, height=3.4, sharey=True)
    for panel, (axis, profiles) in zip(panels, by_axis.items(), strict=True):
        for name, bins in profiles.items():
            plotting.points(panel, bins.centre, bins.response, bins.response_error, name, _LEGEND[name])
        plotting.guide(panel, 1, band=0.01)
        if axis == f"offline_{scale}":
            plotting.x_axis(panel, scale, schema, "Offline", bins.centre)
        else:
            prefix = "Corrected" if axis in (scale, "eta") else ""
            plotting.x_axis(panel, axis, schema, prefix, bins.centre)
    panels[0].set_ylabel(f"Response of {scale}")
    plotting.top_legend(figure, panels[0])
    return figure
