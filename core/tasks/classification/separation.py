"""The sections of the report on how well the classes are told apart.

`assessment.assess` calls the public functions, each of which returns metrics and sections. A "method" is the network or
one of its two baselines, a simple cut and boosted trees. The network's "lead" is its AUC minus that of another method.
"""

import functools
from typing import Any

import numpy as np

from scouting_sr.core.evaluation import plotting, roc
from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.tasks.classification import plots
from scouting_sr.core.tasks.classification.scored_split import CUT, NETWORK, TREES, RocByMethod, ScoredSplit

_SIGNAL_EFFICIENCIES = (0.8, 0.9, 0.95, 0.98)
"""The signal efficiencies at which the background efficiency is measured."""
_EFFICIENCIES_IN_TABLES = ("0.9", "0.95")
_HEADINGS = ["Method", "AUC", "The network's lead", "Background at 90%", "at 95%"]


def overall(test: ScoredSplit) -> Assessment:
    """Compare the methods against each background, on the whole test split."""
    all_rocs = {background: test.rocs(background) for background in test.backgrounds()}
    rocs = {background: by_method for background, by_method in all_rocs.items() if by_method}
    metrics = {background: _roc_metrics(by_method) for background, by_method in rocs.items()}
    table = [["Against", *_HEADINGS]]
    for background, by_method in metrics.items():
        table += _table_rows(background, by_method)

    sentences = []
    if test.task.cut and CUT in test.scores:
        sentences.append(f"The cut keeps {test.task.cut.on} {test.task.cut.keep} a threshold.")
    if TREES in test.scores:
        sentences.append("The trees have the network's inputs and splits, and no bound on their slope.")
    figures = {"roc": functools.partial(plots.roc_curves, [rocs])} if rocs else {}
    section = Section("Separation on the test split", " ".join(sentences), table, figures)
    return Assessment({"backgrounds": metrics}, sections=[section])


def binned(test: ScoredSplit) -> Assessment:
    """Compare the methods in each bin of the task's `bins`, with a section for each field."""
    metrics: dict[str, Any] = {}
    sections = []
    for number, field in enumerate(test.binned_fields):
        field_label = plotting.label(field, test.inputs.schema)
        table = [["Bin", *_HEADINGS]]
        panel_grid = []
        for background in test.backgrounds():
            all_rocs = {name: test.rocs(background, in_bin) for name, in_bin in test.bins(field).items()}
            rocs = {name: by_method for name, by_method in all_rocs.items() if by_method}
            metrics_by_bin = {name: _roc_metrics(by_method) for name, by_method in rocs.items()}
            metrics.setdefault(field, {})[background] = metrics_by_bin
            for name, by_method in metrics_by_bin.items():
                table += _table_rows(f"{background}, {name}", by_method)
            if rocs:
                panel_grid.append({f"{background}, {field_label} {name}": rocs[name] for name in rocs})
        if panel_grid:
            file_name = f"roc_{field if field.isalnum() else number}"
            figures = {file_name: functools.partial(plots.roc_curves, panel_grid)}
            sections.append(Section(f"In bins of {field_label}", "Each bin has its own thresholds.", table, figures))
    return Assessment({"bins": metrics}, sections=sections)


def _roc_metrics(rocs: RocByMethod) -> dict[str, Any]:
    """Return each method's AUC and background efficiencies. Its "lead" is the network's AUC minus its own."""
    keys = [str(efficiency) for efficiency in _SIGNAL_EFFICIENCIES]
    metrics: dict[str, Any] = {}
    for method, curve in rocs.items():
        background, background_error = curve.background(np.array(_SIGNAL_EFFICIENCIES))
        metrics[method] = {
            "auc": curve.area,
            "auc_error": curve.area_error(),
            "background_efficiency": dict(zip(keys, background.tolist(), strict=True)),
            "background_efficiency_error": dict(zip(keys, background_error.tolist(), strict=True)),
        }
        if method != NETWORK:
            metrics[method]["lead"] = rocs[NETWORK].area - curve.area
            metrics[method]["lead_error"] = curve.area_error(rocs[NETWORK])
    return metrics


def _table_rows(title: str, by_method: dict[str, Any]) -> list[list[str]]:
    """Return a row under `_HEADINGS` for each method of `_roc_metrics`. The first row starts with the title."""
    rows = []
    for method, metrics in by_method.items():
        auc = f"{metrics['auc']:.4f} ± {metrics['auc_error']:.4f}"
        lead = f"{metrics['lead']:+.4f} ± {metrics['lead_error']:.4f}" if "lead" in metrics else ""
        backgrounds = [
            _percent(metrics["background_efficiency"][key], metrics["background_efficiency_error"][key])
            for key in _EFFICIENCIES_IN_TABLES
        ]
        rows.append([title if method == NETWORK else "", method, auc, lead, *backgrounds])
    return rows


def working_points(test: ScoredSplit) -> Assessment:
    """Give the efficiency of each class at the model's threshold, and at a few others.

    Each threshold is named by its "aim": the signal efficiency that it was chosen to give.
    """
    model_aim = f"{test.task.efficiency:.4g}"
    thresholds = {model_aim: test.fitted.threshold}
    if test.objects.is_signal.any():
        for aim in _SIGNAL_EFFICIENCIES:
            if aim != test.task.efficiency:
                thresholds[f"{aim:g}"] = float(test.threshold(NETWORK, aim))
    efficiencies = {aim: _class_efficiencies(test, threshold) for aim, threshold in thresholds.items()}

    table = [["Signal efficiency aimed at", "Score above", *map(str.capitalize, test.classes())]]
    for name in sorted(thresholds, key=float):
        title = f"{name} (the model's)" if name == model_aim else name
        cells = [_percent(efficiency, error) for efficiency, error in efficiencies[name].values()]
        table.append([title, f"{thresholds[name]:.4f}", *cells])
    text = (
        "The share of each class that passes. The model's threshold was set on the validation split, and the others "
        "on this split. Set `efficiency` under [task] to choose."
    )
    by_class = {name: {"efficiency": value, "error": error} for name, (value, error) in efficiencies[model_aim].items()}
    metrics = {"aim": test.task.efficiency, "threshold": test.fitted.threshold, "classes": by_class}
    return Assessment({"working_point": metrics}, sections=[Section("Working points", text, table)])


def _class_efficiencies(test: ScoredSplit, threshold: float) -> dict[str, tuple[float, float]]:
    """Return the share of each class whose network score is above the threshold, and its error."""
    passed = test.scores[NETWORK] > threshold
    return {name: roc.efficiency(passed[rows], test.objects.weights[rows]) for name, rows in test.classes().items()}


def distributions(test: ScoredSplit) -> Assessment:
    """Show the distributions of the inputs and of the score."""
    text = (
        "Each input after its transform, and the score. The dotted lines are rescaled to 0 and 1; nothing is clipped."
    )
    figures = {"inputs": functools.partial(plots.input_distributions, test)}
    return Assessment({}, sections=[Section("Inputs", text, figures=figures)])


def _percent(share: float, error: float) -> str:
    return f"{share:.2%} ± {error:.2%}"
