"""The distribution of each output and of its residual, and the correlations between the residuals.

`contents.py` calls this to make two sections of the report. A "view" is one version of the objects' values: online,
corrected or offline. A target is an output that the network corrects directly, and its residual is f(value) - f(offline
value) for a transform f such as the logarithm. Other outputs are derived from the targets, and their plain difference
from offline is shown.
"""

import functools
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from scouting_sr.core.evaluation import plotting
from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.interfaces.tables import OBJECTS, Array
from scouting_sr.core.nn.loss import correlation
from scouting_sr.core.tasks.residuals.report.inputs import ReportInputs
from scouting_sr.core.tasks.residuals.targets import error
from scouting_sr.core.tasks.residuals.views import BEFORE_AND_AFTER

_DARK_CELL = 0.6
"""A correlation of more than this size has so dark a colour that its number is written in white."""


def distributions(report: ReportInputs) -> Assessment:
    """Return a figure for each output that has offline values."""
    pairs = report.pairs
    names = [name for name in report.setup.schemas[OBJECTS] if name in pairs.corrected and name in pairs.offline]
    figures = {f"target_{name}": functools.partial(_draw_output, report, name) for name in names}
    text = "Matched objects of the test sample, unweighted. The outer bins include what lies beyond them."
    return Assessment({}, sections=[Section("Distributions and residuals", text, figures=figures)])


def correlations(report: ReportInputs) -> Assessment:
    """Return the correlation matrices of the residuals before and after the correction."""
    names = [name for name in report.task.targets if name in report.pairs.offline]
    if len(names) < 2:
        return Assessment({})
    text = "One failure of the trigger often shifts several targets at once. The loss counts it once."
    figures = {"correlations": functools.partial(_draw_correlations, report, names)}
    return Assessment({}, sections=[Section("Residual correlations", text, figures=figures)])


def _draw_output(report: ReportInputs, name: str) -> Figure:
    """Draw an output's distribution in each view on the left, and its difference from offline on the right."""
    pairs = report.pairs
    schema = report.setup.schemas[OBJECTS]
    offline = pairs.offline[name]
    figure, ((left, right),) = plotting.panels(1, 2)

    has_offline = np.isfinite(offline)
    values = {view: pairs.view(view)[name][has_offline] for view in ("offline", *BEFORE_AND_AFTER)}
    plotting.histograms(left, values)
    left.set_xlabel(plotting.label(name, schema))

    if name in report.task.targets:
        transform = report.task.targets[name]
        differences = {view: transform.residual(pairs.view(view)[name], offline, np) for view in BEFORE_AND_AFTER}
        label = f"Residual of {name}"
    else:
        differences = {view: error(schema[name], pairs.view(view)[name], offline) for view in BEFORE_AND_AFTER}
        label = plotting.label(name, schema, "Difference from offline, derived")
    plotting.histograms(right, differences)
    right.set_xlabel(label)
    return figure


def _draw_correlations(report: ReportInputs, names: list[str]) -> Figure:
    """Draw the correlation matrix of the residuals before the correction on the left, and after it on the right."""
    figure, (panels,) = plotting.panels(1, 2, height=4.4)
    for panel, view in zip(panels, BEFORE_AND_AFTER, strict=True):
        residuals = report.task.residuals(names, report.pairs.view(view), report.pairs.offline)
        image = _draw_matrix(panel, correlation(residuals), names)
        panel.set_title(view.capitalize())
    figure.colorbar(image, ax=panels, shrink=0.8)
    return figure


def _draw_matrix(panel: Any, matrix: Array, names: list[str]) -> Any:
    """Draw a correlation matrix with the number in each cell, and return its image for the colour bar."""
    image = panel.imshow(matrix, vmin=-1, vmax=1, cmap="RdBu_r")
    for (row, column), value in np.ndenumerate(matrix):
        colour = "white" if abs(value) > _DARK_CELL else "black"
        rounded = round(value, 2) + 0  # Adding zero turns -0.00 into 0.00.
        panel.text(column, row, f"{rounded:.2f}", ha="center", va="center", color=colour, fontsize=9)
    panel.set_xticks(range(len(names)), names, rotation=35, ha="right")
    panel.set_yticks(range(len(names)), names)
    panel.tick_params(which="both", length=0)
    return image
