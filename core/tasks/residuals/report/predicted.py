"""How well the offline quantities of a layout's [NAME.predict] are predicted.

`contents.py` calls this to make one section of the report. `quantities` describes their kinds. A working point or a
score gets ROC curves, and every quantity that has an uncertainty gets its residuals and their coverage.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from scouting_sr.core.evaluation import plotting, roc
from scouting_sr.core.evaluation.statistics import for_json, residual_summary
from scouting_sr.core.interfaces.predictor import ERROR
from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.tasks.residuals.quantities import Quantity
from scouting_sr.core.tasks.residuals.report.inputs import MIN_PAIRS, ReportInputs
from scouting_sr.core.tasks.residuals.views import Views

_SCORE_CUTS = (0.1, 0.5, 0.9)
"""The ROC curves of a score are those of selecting the objects whose offline score is above each of these."""

_RESIDUAL_TAIL = 0.005
_MAX_COLUMNS = 3


class _Comparison(NamedTuple):
    """The test of one quantity: its ROC curves by their signal, and its residuals if it has an uncertainty."""

    curves: dict[str, roc.Roc]
    residuals: Array | None
    metrics: dict[str, Any]


def predicted_quantities(report: ReportInputs) -> Assessment:
    """Return the AUCs, the residuals and the coverage of each predicted quantity that the test pairs have."""
    results = {}
    for name, quantity in report.fitted.predicted.items():
        if name in report.pairs.offline_only:
            is_known = np.asarray(quantity.is_known(report.pairs.offline_only[name]))
            pairs = report.pairs.take(is_known & np.isfinite(report.pairs.corrected[name]))
            if len(pairs) >= MIN_PAIRS:
                results[name] = _compare(name, quantity, pairs)
    if not results:
        return Assessment({})
    text = (
        "Each prediction is compared with the offline value of the test pairs. An AUC is that of selecting, with the "
        "prediction, the objects whose offline value passes the cut, with event weights. The residuals are unweighted, "
        "and the constant is the best guess with no inputs. These quantities are not part of the loss."
    )
    table = [["Quantity", "Kind", "AUC", "RMS of the residuals", "That of a constant", "Within 1σ"]]
    table += [_table_row(name, result.metrics) for name, result in results.items()]
    section = Section("Predicted quantities", text, table, {"predicted": functools.partial(_draw, results)})
    metrics = {name: for_json(result.metrics) for name, result in results.items()}
    return Assessment({"predicted": metrics}, sections=[section])


def _compare(name: str, quantity: Quantity, pairs: Views) -> _Comparison:
    offline = pairs.offline_only[name]
    predicted = pairs.corrected[name]
    scores_and_signals = {}
    if quantity.kind == "score":
        scores_and_signals = {f"> {cut:g}": (predicted, offline > cut) for cut in _SCORE_CUTS}
    elif quantity.kind == "levels":
        for output, level in (quantity.thresholds(name) or {name: 1}).items():
            scores_and_signals[f">= {level}"] = (pairs.corrected[output], offline >= level)
    curves = {cut: roc.Roc(*both, pairs.weight, pairs.meta["digest"]) for cut, both in scores_and_signals.items()}
    curves = {cut: curve for cut, curve in curves.items() if curve.enough}

    residuals = predicted - offline
    metrics = {
        "kind": quantity.kind,
        "count": len(pairs),
        "auc": {cut: curve.area for cut, curve in curves.items()},
        "residuals": residual_summary(residuals),
        "rms_of_constant": float(offline.std()),
    }
    if not quantity.has_uncertainty:
        return _Comparison(curves, None, metrics)
    metrics["coverage"] = float(np.mean(np.abs(residuals) <= pairs.corrected[name + ERROR]))
    return _Comparison(curves, residuals, metrics)


def _table_row(name: str, metrics: Mapping[str, Any]) -> list[str]:
    areas = ", ".join(f"{area:.3f} ({cut})" for cut, area in metrics["auc"].items())
    coverage = f"{metrics['coverage']:.1%}" if "coverage" in metrics else ""
    sizes = [f"{size:.3g}" for size in (metrics["residuals"]["rms"], metrics["rms_of_constant"])]
    return [name, metrics["kind"], areas, *sizes, coverage]


def _draw(results: Mapping[str, _Comparison]) -> Figure:
    """Draw a panel for each quantity's ROC curves, and one for its residuals."""
    drawings = []
    for name, result in results.items():
        if result.curves:
            drawings.append(functools.partial(_draw_curves, name, result.curves))
        if result.residuals is not None:
            drawings.append(functools.partial(_draw_residuals, name, result.residuals))
    n_columns = min(max(len(drawings), 1), _MAX_COLUMNS)
    n_rows = max(math.ceil(len(drawings) / n_columns), 1)
    figure, grid = plotting.panels(n_rows, n_columns, width=4.4, height=3.4)
    for draw, panel in zip(drawings, grid.flat, strict=False):
        draw(panel)
    for panel in grid.flat[len(drawings) :]:
        panel.set_axis_off()
    return figure


def _draw_curves(name: str, curves: Mapping[str, roc.Roc], panel: Any) -> None:
    for number, (cut, curve) in enumerate(curves.items()):
        roc.draw(panel, curve, f"offline {cut}", plotting.COLOURS[number % len(plotting.COLOURS)], start=0.2)
    panel.set_title(name)


def _draw_residuals(name: str, residuals: Array, panel: Any) -> None:
    low, high = np.quantile(residuals, [_RESIDUAL_TAIL, 1 - _RESIDUAL_TAIL])
    panel.hist(np.clip(residuals, low, high), bins=40, histtype="step", color=plotting.BLUE, linewidth=1.5)
    panel.set(xlabel="Predicted minus offline", ylabel="Pairs per bin", yscale="log", title=name)
