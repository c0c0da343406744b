"""How well `matchProb` separates the matched objects from the unmatched ones, and whether it is a true probability.

`contents.py` calls this to make one section of the report. An object is matched if it has an offline partner. Unmatched
objects are mostly pile-up or fakes. An "axis" is an input to bin in, such as pt.
"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from scouting_sr.core.evaluation import plotting, roc
from scouting_sr.core.evaluation.binning import equal_bins
from scouting_sr.core.evaluation.statistics import for_json
from scouting_sr.core.interfaces.predictor import MATCH_PROBABILITY
from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.interfaces.tables import OBJECTS, Array
from scouting_sr.core.tasks.residuals.report.inputs import ReportInputs
from scouting_sr.core.tasks.residuals.views import Views
from scouting_sr.schemas.fields import Schema

_EFFICIENCIES = (0.9, 0.95, 0.99)
_PROBABILITY_EDGES = np.array([0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 1])
_MAX_BINS = 8
_MAX_AXES = 3

_SOFT_QUANTILE = 0.9
"""The table also covers the soft objects alone: those below this quantile of the unmatched ones' pt, rounded."""

Calibration = dict[str, list[float]]
"""For each bin: "centre", "count", the mean "predicted" probability, and the "matched" share with its "error"."""


def match_probability(report: ReportInputs) -> Assessment:
    """Return the rejection of unmatched objects at several efficiencies, and the calibration in bins."""
    if report.fitted.matching is None:
        return Assessment({})
    samples = [sample for sample in (report.pairs, report.unmatched) if len(sample)]
    objects = Views.joined(Views(sample.online, sample.corrected, {}, sample.meta) for sample in samples)
    is_matched = np.arange(len(objects)) < len(report.pairs)
    is_scored = np.isfinite(objects.corrected[MATCH_PROBABILITY])
    objects = objects.take(is_scored)
    is_matched = is_matched[is_scored]

    probability = objects.corrected[MATCH_PROBABILITY]
    metrics: dict[str, Any] = {
        "matched_share": float(np.average(is_matched, weights=objects.weight)),
        "mean": float(np.average(probability, weights=objects.weight)),
        "constant": report.fitted.matching.is_constant,
    }
    text = f"{metrics['matched_share']:.1%} of the test objects have an offline partner, with event weights. "
    curves = _roc_curves(report, objects, is_matched)
    if metrics["constant"] or not curves:
        text += f"Their mean {MATCH_PROBABILITY} is {metrics['mean']:.3f}."
        return Assessment({"match_probability": metrics}, sections=[Section("Match probability", text)])

    metrics["selections"] = {name: _working_points(curve) for name, curve in curves.items()}
    metrics["calibration"] = _calibrations(report, objects, is_matched)
    text += (
        f"The table gives the cut on {MATCH_PROBABILITY} that keeps a given share of them, and the share of the "
        "unmatched objects that it lets through. In the plots, the matched share (points) should follow the mean "
        f"{MATCH_PROBABILITY} (line). The flag LIKELY_UNMATCHED marks values below 0.5."
    )
    draw = functools.partial(_draw, curves, metrics["calibration"], report.setup.schemas[OBJECTS])
    section = Section("Match probability", text, _table(metrics["selections"]), {"match_probability": draw})
    return Assessment({"match_probability": for_json(metrics)}, sections=[section])


def _roc_curves(report: ReportInputs, objects: Views, is_matched: Array) -> dict[str, roc.Roc]:
    """Return the curve of all objects and that of the soft ones, as far as each has enough of both kinds."""
    selections = {"all": np.ones(len(objects), bool)}
    if report.scale and not is_matched.all():
        scale = objects.online[report.scale]
        cut = float(f"{np.quantile(scale[~is_matched], _SOFT_QUANTILE):.1g}")
        selections[f"{report.scale} < {cut:g}"] = scale < cut
    probability = objects.corrected[MATCH_PROBABILITY]
    curves = {
        name: roc.Roc(probability[inside], is_matched[inside], objects.weight[inside], objects.meta["digest"][inside])
        for name, inside in selections.items()
    }
    return {name: curve for name, curve in curves.items() if curve.enough}


def _working_points(curve: roc.Roc) -> dict[str, Any]:
    efficiencies = np.array(_EFFICIENCIES)
    unmatched_kept, errors = curve.background(efficiencies)
    return {
        "auc": curve.area,
        "efficiency": efficiencies,
        "cut": curve.threshold(efficiencies),
        "unmatched_kept": unmatched_kept,
        "unmatched_kept_error": errors,
    }


def _table(selections: Mapping[str, Any]) -> list[list[str]]:
    rows = [["Online objects", "AUC", *(f"Unmatched kept at {efficiency:.0%}" for efficiency in _EFFICIENCIES)]]
    for name, points in selections.items():
        columns = zip(points["unmatched_kept"], points["unmatched_kept_error"], points["cut"], strict=True)
        cells = [f"{kept:.1%} ± {error:.1%} (cut {cut:.2f})" for kept, error, cut in columns]
        rows.append([name, f"{points['auc']:.4f}", *cells])
    return rows


def _calibrations(report: ReportInputs, objects: Views, is_matched: Array) -> dict[str, Calibration]:
    """Compare the matched share with the mean probability, in bins of the probability itself and of each axis."""
    probability = objects.corrected[MATCH_PROBABILITY]
    axes = {MATCH_PROBABILITY: (probability, _PROBABILITY_EDGES)}
    names = [name for name in report.setup.axes if name in objects.online and np.isfinite(objects.online[name]).any()]
    for name in names[:_MAX_AXES]:
        axes[name] = (objects.online[name], equal_bins(objects.online[name], _MAX_BINS))

    calibrations = {}
    for name, (x, edges) in axes.items():
        bins = np.where(np.isfinite(x), np.digitize(x, edges[1:-1]), -1)
        calibration: Calibration = {key: [] for key in ("centre", "count", "predicted", "matched", "error")}
        for number in np.unique(bins[bins >= 0]):
            inside = bins == number
            weights = objects.weight[inside]
            matched, error = roc.efficiency(is_matched[inside], weights)
            calibration["centre"].append(float(np.average(x[inside], weights=weights)))
            calibration["count"].append(int(inside.sum()))
            calibration["predicted"].append(float(np.average(probability[inside], weights=weights)))
            calibration["matched"].append(matched)
            calibration["error"].append(error)
        calibrations[name] = calibration
    return calibrations


def _draw(curves: Mapping[str, roc.Roc], calibrations: Mapping[str, Calibration], schema: Schema) -> Figure:
    """Draw the ROC curves in the first panel, and one calibration in each further panel."""
    n_columns = 3
    n_rows = 1 + len(calibrations) // n_columns
    figure, grid = plotting.panels(n_rows, n_columns, width=4.2, height=3.3)
    first, *others = grid.flat
    for (name, curve), colour in zip(curves.items(), plotting.COLOURS, strict=False):
        roc.draw(first, curve, name, colour)
    first.set(xlabel="Matched kept", ylabel="Unmatched kept")
    for panel, (name, bins) in zip(others, calibrations.items(), strict=False):
        panel.plot(bins["centre"], bins["predicted"], color=plotting.BLUE, label=f"mean {MATCH_PROBABILITY}")
        panel.errorbar(bins["centre"], bins["matched"], bins["error"], fmt="ko", markersize=4, label="matched share")
        prefix = "" if name == MATCH_PROBABILITY else "Online"
        plotting.x_axis(panel, name, schema, prefix, np.array(bins["centre"]))
        panel.set_ylabel("Matched share")
    others[0].legend(loc="upper left")
    for panel in others[len(calibrations) :]:
        panel.set_axis_off()
    return figure
