"""Coverage: whether 68% of the errors lie within the predicted uncertainties.

`contents.py` calls this to make one section of the report. A pull is (corrected - offline) / uncertainty, so an error
is covered if |pull| <= 1. An "axis" is a quantity, such as pt, in whose quartiles the coverage is measured as well.
"""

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
"""The coverage is also shown in quartiles of the predicted uncertainty itself."""

_MAX_FIELD_AXES = 2

_QUARTILES = (1, 2, 3, 4)
_PULL_EDGES = np.linspace(-5, 5, 41)


def coverage(report: ReportInputs) -> Assessment:
    """Return how often each output's error lies within its uncertainty, overall and in quartiles."""
    all_pulls = report.pairs.pulls(report.setup.schemas[OBJECTS])
    pulls = {name: values for name, values in all_pulls.items() if np.isfinite(values).sum() >= MIN_PAIRS}
    if not pulls:
        return Assessment({"uncertainties": {}})
    axes = _field_axes(report)
    by_output = {
        name: _coverage_metrics(values, axes | {_UNCERTAINTY_AXIS: report.pairs.corrected[name + ERROR]})
        for name, values in pulls.items()
    }
    headings = ["Output", "Within 1σ", "Within 2σ", "Median pull", "Pull width"]
    headings += [f"By {axis}" for axis in [*axes, _UNCERTAINTY_AXIS]]
    table = [headings, *(_table_row(name, metrics) for name, metrics in by_output.items())]
    text = (
        "A pull is the corrected minus the offline value, over its uncertainty; test sample, unweighted. One σ is "
        "calibrated to hold 68.3%. The tails are wider than a Gaussian's, so two σ hold less than 95%. The last "
        "columns give the range over the quartiles of each quantity."
    )
    figures = {"coverage": functools.partial(_draw_coverage, by_output, pulls)}
    section = Section("Uncertainty of each object", text, table, figures)
    return Assessment({"uncertainties": by_output}, sections=[section])


def _field_axes(report: ReportInputs) -> Columns:
    """Return the online fields to take quartiles of, by label. A field such as eta is taken without its sign.

    Such a field is declared as `odd`: it changes sign under a reflection symmetry of the detector.
    """
    online = report.pairs.online
    axes = {}
    for name in report.setup.axes[:_MAX_FIELD_AXES]:
        if name not in online:
            continue
        if report.setup.schemas[OBJECTS][name].odd:
            axes[f"|{name}|"] = np.abs(online[name])
        else:
            axes[name] = online[name]
    return axes


def _table_row(name: str, metrics: Mapping[str, Any]) -> list[str]:
    by_quartile = [quartiles["coverage"] for quartiles in metrics["quartiles"].values()]
    return [
        name + ERROR,
        f"{metrics['coverage']:.1%}",
        f"{metrics['coverage_two_sigma']:.1%}",
        f"{metrics['pull']['bias']:+.2f}",
        f"{metrics['pull']['q68']:.2f}",
        *(f"{min(shares):.0%} to {max(shares):.0%}" for shares in by_quartile),
    ]


def _coverage_metrics(pull: Array, axes: Columns) -> dict[str, Any]:
    """Return the coverage and the pulls of one output, overall and in quartiles of each axis."""
    known = np.isfinite(pull)
    pull = pull[known]
    quartiles = {}
    for axis, x in axes.items():
        order = np.argsort(x[known], kind="stable")
        groups = [pull[rows] for rows in np.array_split(order, len(_QUARTILES))]
        quartiles[axis] = {
            "coverage": [float(np.mean(np.abs(group) <= 1)) for group in groups],
            "median_pull": [float(np.median(group)) for group in groups],
        }
    within = {"coverage": float(np.mean(np.abs(pull) <= 1)), "coverage_two_sigma": float(np.mean(np.abs(pull) <= 2))}
    return within | {"count": len(pull), "pull": residual_summary(pull), "quartiles": quartiles}


def _draw_coverage(by_output: Mapping[str, Any], pulls: Columns) -> Figure:
    """Draw the pulls in the first column of panels, and the quartiles of one axis in each further column."""
    first_output = next(iter(by_output.values()))
    axes = list(first_output["quartiles"])
    colours = {name: f"C{number % 10}" for number, name in enumerate(by_output)}  # matplotlib's ten default colours
    figure, (top_row, bottom_row) = plotting.panels(2, len(axes) + 1, width=3.3, height=2.8)
    _draw_pulls(top_row[0], bottom_row[0], pulls, colours)
    for column, axis in enumerate(axes, start=1):
        _draw_quartiles(top_row[column], bottom_row[column], axis, by_output, colours)
    handles, labels = top_row[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside right center")
    return figure


def _draw_pulls(top: Any, bottom: Any, pulls: Columns, colours: Mapping[str, str]) -> None:
    """Draw the density of each output's pulls beside a Gaussian, and below it the share beyond each size."""
    bin_width = _PULL_EDGES[1] - _PULL_EDGES[0]
    sizes = _PULL_EDGES[_PULL_EDGES > 0]
    for name, values in pulls.items():
        finite_pulls = values[np.isfinite(values)]
        counts, _ = np.histogram(finite_pulls, _PULL_EDGES)
        top.stairs(counts / len(finite_pulls) / bin_width, _PULL_EDGES, color=colours[name], label=name)
        shares_beyond = [np.mean(np.abs(finite_pulls) > size) for size in sizes]
        bottom.plot(sizes, shares_beyond, color=colours[name])
    gaussian = np.exp(-(_PULL_EDGES**2) / 2) / np.sqrt(2 * np.pi)
    top.plot(_PULL_EDGES, gaussian, "k:", label="Gaussian")
    top.set(xlabel="Pull", ylabel="Density", yscale="log", ylim=(1e-3, 2))
    bottom.set(xlabel="Size of the pull", ylabel="Share beyond", yscale="log", ylim=(1e-3, 1))


def _draw_quartiles(top: Any, bottom: Any, axis: str, by_output: Mapping[str, Any], colours: Mapping[str, str]) -> None:
    """Draw each output's coverage in the quartiles of one axis, and below it the median pull."""
    for number, (name, metrics) in enumerate(by_output.items()):
        # The outputs are set side by side within each quartile, over half of its width.
        place = (number + 0.5) / len(by_output)
        x = np.array(_QUARTILES) + 0.5 * (place - 0.5)
        pairs_per_quartile = metrics["count"] / len(_QUARTILES)
        binomial_error = np.sqrt(ONE_SIGMA * (1 - ONE_SIGMA) / pairs_per_quartile)
        quartiles = metrics["quartiles"][axis]
        top.errorbar(x, quartiles["coverage"], binomial_error, fmt="o", markersize=3, color=colours[name])
        bottom.plot(x, quartiles["median_pull"], "o", markersize=3, color=colours[name])
    # The y axes span at least these ranges, so that small fluctuations look small.
    top.update_datalim([(1, 0.55), (1, 0.8)])
    bottom.update_datalim([(1, -0.5), (1, 0.5)])
    plotting.guide(top, ONE_SIGMA)
    plotting.guide(bottom, 0)
    top.set(ylabel="Within 1σ", xticks=_QUARTILES)
    bottom.set(ylabel="Median pull", xticks=_QUARTILES, xlabel=f"Quartile of {axis}")
