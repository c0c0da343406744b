"""The report on how well the classes are told apart."""

import functools
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from scouting_sr.core.evaluation import plotting, roc
from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.tasks.classification.fitted import WEIGHT, matrix, written
from scouting_sr.core.tasks.classification.trial import CUT, NETWORK, TREES, Trial

COLOURS = dict(zip((NETWORK, CUT, TREES), plotting.COLOURS, strict=False))
_POINTS = (0.8, 0.9, 0.95, 0.98)


def figures_of(rocs: dict[str, roc.Roc]) -> dict[str, Any]:
    """For each method. A lead is the network's over that method, with the error of the difference."""
    found: dict[str, Any] = {}
    for name, curve in rocs.items():
        background, error = curve.background(np.array(_POINTS))
        found[name] = {
            "auc": curve.area,
            "auc_error": curve.area_error(),
            "background_efficiency": dict(zip(map(str, _POINTS), background.tolist(), strict=True)),
            "background_efficiency_error": dict(zip(map(str, _POINTS), error.tolist(), strict=True)),
        }
        if name != NETWORK:
            found[name] |= {"lead": rocs[NETWORK].area - curve.area, "lead_error": curve.area_error(rocs[NETWORK])}
    return found


def rows_of(label: str, found: dict[str, Any]) -> list[list[str]]:
    return [
        [
            label if name == NETWORK else "",
            name,
            f"{own['auc']:.4f} ± {own['auc_error']:.4f}",
            f"{own['lead']:+.4f} ± {own['lead_error']:.4f}" if "lead" in own else "",
            *(
                f"{own['background_efficiency'][p]:.2%} ± {own['background_efficiency_error'][p]:.2%}"
                for p in ("0.9", "0.95")
            ),
        ]
        for name, own in found.items()
    ]


HEADING = ["Method", "AUC", "The network's lead", "Background at 90%", "at 95%"]


def overall(trial: Trial) -> Assessment:
    rocs = {name: found for name in trial.backgrounds() if (found := trial.rocs(name))}
    metrics = {name: figures_of(found) for name, found in rocs.items()}
    table = [["Against", *HEADING], *(row for name, found in metrics.items() for row in rows_of(name, found))]
    text = "The trees have the network's inputs and splits, and no bound on their slope." * (TREES in trial.scores)
    if (cut := trial.task.cut) and CUT in trial.scores:
        text = f"The cut keeps {cut.on} {cut.keep} a threshold. {text}"
    figures = {"roc": functools.partial(_curves, [list(rocs.items())])} if rocs else {}
    return Assessment(
        {"backgrounds": metrics}, sections=[Section("Separation on the test split", text, table, figures)]
    )


def binned(trial: Trial) -> Assessment:
    metrics: dict[str, Any] = {}
    sections = []
    for number, axis in enumerate(trial.axes):
        table, panels, title = [["Bin", *HEADING]], [], plotting.label(axis, trial.schema)
        for background in trial.backgrounds():
            rocs = {label: found for label, rows in trial.bins(axis) if (found := trial.rocs(background, rows))}
            own = metrics.setdefault(axis, {})[background] = {label: figures_of(found) for label, found in rocs.items()}
            table += [row for label, found in own.items() for row in rows_of(f"{background}, {label}", found)]
            panels += [[(f"{background}, {title} {label}", found) for label, found in rocs.items()]] if rocs else []
        if panels:
            figures = {f"roc_{axis if axis.isalnum() else number}": functools.partial(_curves, panels)}
            sections.append(Section(f"In bins of {title}", "Each bin has its own thresholds.", table, figures))
    return Assessment({"bins": metrics}, sections=sections)


def working_points(trial: Trial) -> Assessment:
    weights, scores, task = trial.rows[WEIGHT], trial.scores[NETWORK], trial.task
    classes = {"signal": trial.signal} | trial.backgrounds()
    points = {f"{task.efficiency:.4g}": trial.fitted.threshold}
    if trial.signal.any():
        curve = roc.Roc(scores, trial.signal, weights, weights)
        points |= {f"{p:g}": float(curve.threshold(p)) for p in _POINTS if p != task.efficiency}
    found = {
        point: {name: roc.efficiency(scores[rows] > threshold, weights[rows]) for name, rows in classes.items()}
        for point, threshold in points.items()
    }
    chosen = next(iter(points))
    table = [["Aim", "Score above", *map(str.capitalize, classes)]] + [
        [
            point + " (written)" * (point == chosen),
            f"{points[point]:.4f}",
            *(f"{e:.2%} ± {d:.2%}" for e, d in found[point].values()),
        ]
        for point in sorted(points, key=float)
    ]
    text = (
        "The share of each class that passes. The threshold that is written was set on the validation split; "
        "the others are this split's own. Set `efficiency` under [task] to choose."
    )
    efficiencies = {name: {"efficiency": e, "error": d} for name, (e, d) in found[chosen].items()}
    point = {"aim": task.efficiency, "threshold": trial.fitted.threshold, "classes": efficiencies}
    return Assessment({"working_point": point}, sections=[Section("Working points", text, table)])


def distributions(trial: Trial) -> Assessment:
    text = (
        "Each input after its transform, and the score. The dotted lines are rescaled to 0 and 1; nothing is clipped."
    )
    return Assessment({}, sections=[Section("Inputs", text, figures={"inputs": functools.partial(_inputs, trial)})])


def _curves(rows: list[list[tuple[str, dict[str, roc.Roc]]]]) -> Figure:
    figure, axes = plotting.panels(len(rows), max(map(len, rows)), width=4.2, height=3.5)
    for line, row in zip(axes, rows, strict=True):
        for panel, (title, rocs) in zip(line, row, strict=False):
            for name, curve in rocs.items():
                roc.draw(panel, curve, name, COLOURS[name], start=0.7)
            panel.set_title(title, fontsize=10, parse_math=False)
        for panel in line[len(row) :]:
            panel.set_visible(False)
    return figure


def _inputs(trial: Trial) -> Figure:
    fitted, classes = trial.fitted, {"signal": trial.signal} | trial.backgrounds()
    values = [*matrix(trial.schema, fitted.inputs, trial.rows.columns).T, trial.scores[NETWORK]]
    names = [written(name, trial.schema[name].input) for name in fitted.columns] + ["Score"]
    across = 3 if len(names) <= 6 else 4
    figure, axes = plotting.panels(-(-len(names) // across), across, width=3.5, height=2.8)
    for panel, name, column, low, high in zip(
        axes.flat, names, values, [*fitted.low, 0], [*fitted.high, 1], strict=False
    ):
        margin = 0.1 * (high - low) * (name != "Score")
        edges = np.linspace(low - margin, high + margin, 49)
        for (label, rows), colour in zip(classes.items(), plotting.COLOURS * len(classes), strict=False):
            known = rows & np.isfinite(column)
            counts, _ = np.histogram(np.clip(column[known], *edges[[0, -1]]), edges, weights=trial.rows[WEIGHT][known])
            panel.stairs(counts / max(counts.sum(), 1e-30), edges, label=label, color=colour)
        for end in (low, high) if margin else (fitted.threshold,):
            panel.axvline(end, color="grey", linestyle=":")
        panel.set(xlabel=name, ylabel="Share of the class", yscale="linear" if margin else "log")
    for panel in axes.flat[len(names) :]:
        panel.set_visible(False)
    plotting.top_legend(figure, axes.flat[0])
    return figure
