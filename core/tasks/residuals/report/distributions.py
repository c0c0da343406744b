"""The distribution of each output and of its residual, and the correlations between the residuals."""

import functools

import numpy as np
from matplotlib.figure import Figure

from scouting_sr.core.evaluation import plotting
from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.interfaces.tables import OBJECTS
from scouting_sr.core.nn.loss import correlation
from scouting_sr.core.tasks.residuals.report.inputs import ReportInputs
from scouting_sr.core.tasks.residuals.targets import error
from scouting_sr.core.tasks.residuals.views import BEFORE_AND_AFTER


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
    pairs = report.pairs
    schema = report.setup.schemas[OBJECTS]
    offline = pairs.offline[name]
    figure, ((left, right),) = plotting.panels(1, 2)
    plotting.histograms(
        left, {view: pairs.view(view)[name][np.isfinite(offline)] for view in ("offline", *BEFORE_AND_AFTER)}
    )
    left.set_xlabel(plotting.label(name, schema))
    if name in report.task.targets:
        transform = report.task.targets[name]
        plotting.histograms(
            right, {view: transform.residual(pairs.view(view)[name], offline, np) for view in BEFORE_AND_AFTER}
        )
        right.set_xlabel(f"Residual of {name}")
    else:
        plotting.histograms(
            right, {view: error(schema[name], pairs.view(view)[name], offline) for view in BEFORE_AND_AFTER}
        )
        right.set_xlabel(plotting.label(name, schema, "Difference from offline, derived"))
    return figure


def _draw_correlations(report: ReportInputs, names: list[str]) -> Figure:
    figure, (axes,) = plotting.panels(1, 2, height=4.4)
    for panel, view in zip(axes, BEFORE_AND_AFTER, strict=True):
        matrix = correlation(report.task.residuals(names, report.pairs.view(view), report.pairs.offline))
        image = panel.imshow(matrix, vmin=-1, vmax=1, cmap="RdBu_r")
        for (row, column), value in np.ndenumerate(matrix):
            colour = "white" if abs(value) > 0.6 else "black"
            panel.text(column, row, f"{round(value, 2) + 0:.2f}", ha="center", va="center", color=colour, fontsize=9)
        panel.set_xticks(range(len(names)), names, rotation=35, ha="right")
        panel.set_yticks(range(len(names)), names)
        panel.tick_params(which="both", length=0)
        panel.set_title(view.capitalize())
    figure.colorbar(image, ax=axes, shrink=0.8)
    return figure
