"""Do the uncertainties cover the errors?"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from scouting_sr.core.evaluation import plotting
from scouting_sr.core.evaluation.statistics import ONE_SIGMA, residual_summary
from scouting_sr.core.interfaces.predictor import ERROR
from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Columns
from scouting_sr.core.tasks.residuals.report.inputs import MIN_PAIRS, ReportInputs

_UNCERTAINTY_AXIS = "uncertainty"


def coverage(report: ReportInputs) -> Assessment:
    """Return how often each output's error lies within its uncertainty, overall and in quartiles."""
    views = report.pairs
    setup = report.setup
    pulls = {name: p for name, p in views.pulls(setup.schemas[OBJECTS]).items() if np.isfinite(p).sum() >= MIN_PAIRS}
    axes = {name: views.online[name] for name in setup.axes[:2] if name in views.online}
    axes = {
        f"|{n}|" if setup.schemas[OBJECTS][n].odd else n: np.abs(x) if setup.schemas[OBJECTS][n].odd else x
        for n, x in axes.items()
    }
    by_output = {
        name: _of_output(pull, axes | {_UNCERTAINTY_AXIS: views.corrected[name + ERROR]})
        for name, pull in pulls.items()
    }
    if not by_output:
        return Assessment({"uncertainties": by_output})
    rows = [
        [
            "Output",
            "Within 1σ",
            "Within 2σ",
            "Median pull",
            "Pull width",
            *(f"By {axis}" for axis in [*axes, _UNCERTAINTY_AXIS]),
        ]
    ]
    for name, f in by_output.items():
        ranges = [f"{min(q['coverage']):.0%} to {max(q['coverage']):.0%}" for q in f["quartiles"].values()]
        figures = [
            f"{f['coverage']:.1%}",
            f"{f['coverage_two_sigma']:.1%}",
            f"{f['pull']['bias']:+.2f}",
            f"{f['pull']['q68']:.2f}",
        ]
        rows.append([name + ERROR, *figures, *ranges])
    text = (
        "A pull is the corrected minus the offline value, over its uncertainty; test sample, unweighted. One σ is "
        "calibrated to hold 68.3%. The tails are wider than a Gaussian's, so two σ hold less than 95%. The last "
        "columns give the range over the quartiles of each quantity."
    )
    figure = functools.partial(_figure, by_output, pulls)
    return Assessment(
        {"uncertainties": by_output}, sections=[Section("Uncertainty of each object", text, rows, {"coverage": figure})]
    )


def _of_output(pull: Array, axes: Columns) -> dict[str, Any]:
    known = np.isfinite(pull)
    pull, quartiles = pull[known], {}
    for axis, x in axes.items():
        groups = [pull[rows] for rows in np.array_split(np.argsort(x[known], kind="stable"), 4)]
        quartiles[axis] = {
            "coverage": [float(np.mean(np.abs(group) <= 1)) for group in groups],
            "median_pull": [float(np.median(group)) for group in groups],
        }
    within = {"coverage": float(np.mean(np.abs(pull) <= 1)), "coverage_two_sigma": float(np.mean(np.abs(pull) <= 2))}
    return within | {"count": len(pull), "pull": residual_summary(pull), "quartiles": quartiles}


def _figure(by_output: Mapping[str, Any], pulls: Columns) -> Figure:
    axes = list(next(iter(by_output.values()))["quartiles"])
    figure, panels = plotting.panels(2, len(axes) + 1, width=3.3, height=2.8)
    edges = np.linspace(-5, 5, 41)
    for number, (name, f) in enumerate(by_output.items()):
        colour, x = f"C{number % 10}", np.arange(1, 5) + 0.5 * ((number + 0.5) / len(by_output) - 0.5)
        known = pulls[name][np.isfinite(pulls[name])]
        panels[0, 0].stairs(np.histogram(known, edges)[0] / len(known) / 0.25, edges, color=colour, label=name)
        panels[1, 0].plot(edges[21:], [np.mean(np.abs(known) > size) for size in edges[21:]], color=colour)
        for (top, bottom), axis in zip(panels.T[1:], axes, strict=True):
            error = np.sqrt(ONE_SIGMA * (1 - ONE_SIGMA) / (f["count"] / 4))
            top.errorbar(x, f["quartiles"][axis]["coverage"], error, fmt="o", markersize=3, color=colour)
            bottom.plot(x, f["quartiles"][axis]["median_pull"], "o", markersize=3, color=colour)
    panels[0, 0].plot(edges, np.exp(-(edges**2) / 2) / np.sqrt(2 * np.pi), "k:", label="Gaussian")
    panels[0, 0].set(xlabel="Pull", ylabel="Density", yscale="log", ylim=(1e-3, 2))
    panels[1, 0].set(xlabel="Size of the pull", ylabel="Share beyond", yscale="log", ylim=(1e-3, 1))
    for (top, bottom), axis in zip(panels.T[1:], axes, strict=True):
        top.update_datalim([(1, 0.55), (1, 0.8)])
        bottom.update_datalim([(1, -0.5), (1, 0.5)])
        plotting.guide(top, ONE_SIGMA)
        plotting.guide(bottom, 0)
        top.set(ylabel="Within 1σ", xticks=range(1, 5))
        bottom.set(ylabel="Median pull", xticks=range(1, 5), xlabel=f"Quartile of {axis}")
    handles, labels = panels[0, 0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside right center")
    return figure
