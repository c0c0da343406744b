"""The report on the bound: its choice, what it proves, and what a miscalibration does."""

import functools
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from scouting_sr.core.evaluation import plotting, roc
from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.interfaces.tables import Array, Columns
from scouting_sr.core.tasks.classification.fitted import WEIGHT, Fitted, matrix
from scouting_sr.core.tasks.classification.separation import COLOURS
from scouting_sr.core.tasks.classification.trial import NETWORK, Trial, logit

_SCALES = np.array([0.8, 0.9, 0.95, 0.98, 1, 1.02, 1.05, 1.1, 1.2])
_ROUNDING = 1e-3
"""Of a logit in float32, generously."""


def scan(trial: Trial) -> Assessment:
    fitted = trial.fitted
    text = f"The constant is {fitted.lipschitz:g}"
    if len(fitted.scan["lipschitz"]) > 1:
        text += (
            ": the smallest whose 1 - AUC on the validation split is within its error, or "
            f"{trial.task.tolerance:.0%}, of the best"
        )
    text += ". The logit moves by at most that times the summed changes of the rescaled inputs."
    text += " Along a monotone input it may move twice as much, in one direction." * bool(trial.task.monotone)
    figures = {"lipschitz_scan": functools.partial(_scan, fitted)} if len(fitted.scan["lipschitz"]) > 1 else {}
    return Assessment(
        {"lipschitz": fitted.lipschitz, "scan": fitted.scan},
        sections=[Section("The Lipschitz constant", text, figures=figures)],
    )


def _scaled(columns: Columns, names: Sequence[str], factor: float) -> Columns:
    return columns | {name: columns[name] * np.float32(factor) for name in names}


def certified(trial: Trial, names: Sequence[str], shift: float) -> Array:
    """Whether each decision holds however these inputs move within a relative `shift`, each on its own.

    A transform must be monotone over that stretch, as all stock ones but SinCos and OneHot are.
    """
    fitted, columns = trial.fitted, {name: trial.rows[name].astype(float) for name in trial.fitted.inputs}
    here, *ends = (matrix(trial.schema, fitted.inputs, _scaled(columns, names, 1 + n * shift)) for n in (0, -1, 1))
    moves = np.maximum(*(np.abs(end - here) for end in ends)) / np.subtract(fitted.high, fitted.low)
    margin = np.abs(logit(trial.scores[NETWORK]) - logit(fitted.threshold))
    return np.asarray(moves @ fitted.slopes + _ROUNDING < margin)


def at_least(share: float) -> str:
    """A guarantee is never rounded up."""
    return f"{np.floor(1000 * share) / 10:g}%"


def certificate(trial: Trial) -> Assessment:
    inputs, shifts, weights = trial.fitted.inputs, trial.task.shift * np.array([0.1, 0.5, 1, 2, 5]), trial.rows[WEIGHT]
    shifts = shifts[shifts < 1]
    cases = {"all inputs at once": inputs} | {name: [name] for name in inputs}
    shares = {
        case: [float(np.average(certified(trial, names, shift), weights=weights)) for shift in shifts]
        for case, names in cases.items()
    }
    slopes = dict(zip(trial.fitted.columns, trial.fitted.slopes, strict=True))
    table = [["Shifted", "Bound on the slope", *(f"{100 * shift:g}%" for shift in shifts)]] + [
        [case, f"{slopes[case]:.3g}" if case in slopes else "", *map(at_least, found)] for case, found in shares.items()
    ]
    text = (
        "The share of the test decisions that provably cannot flip when inputs are wrong by up to this share of their "
        "values. The slopes are bounded from the weights. The selection before the network is not covered."
    )
    metrics = {
        "shift": trial.task.shift,
        "certified": shares["all inputs at once"][2],
        "shifts": shifts.tolist(),
        "shares": shares,
    }
    return Assessment({"certificate": metrics}, sections=[Section("Certificate", text, table)])


def miscalibration(trial: Trial) -> Assessment:
    """Each method's threshold is set for the same efficiency on the sample as it is."""
    if trial.signal.sum() < roc.LEAST_PER_CLASS:
        return Assessment({})
    cases = trial.task.miscalibrations or {name: (name,) for name in trial.fitted.inputs}
    signal, found = trial.rows.where(trial.signal), dict[str, dict[str, list[float]]]()
    for method, score in trial.scorers.items():
        curve = roc.Roc(trial.scores[method], trial.signal, trial.rows[WEIGHT], trial.rows[WEIGHT])
        threshold = curve.threshold(trial.task.efficiency)
        for case, names in cases.items():
            kept = [
                np.average(score(_scaled(signal.columns, names, f)) > threshold, weights=signal[WEIGHT])
                for f in _SCALES
            ]
            found.setdefault(case, {})[method] = (kept[len(kept) // 2] - np.array(kept)).tolist()
    shown = [1, 2, 6, 7]
    table = [["Miscalibration", "Method", *(f"{_SCALES[n] - 1:+.0%}" for n in shown)]] + [
        [case if method == NETWORK else "", method, *(f"{100 * losses[n]:+.2f}" for n in shown)]
        for case, methods in found.items()
        for method, losses in methods.items()
    ]
    text = (
        f"Signal efficiency lost, in percentage points, from thresholds that keep {trial.task.efficiency:.0%}. "
        "The objects are those that were selected before the change."
    )
    figures = {"miscalibration": functools.partial(_losses, found)}
    return Assessment(
        {"miscalibration": {"scales": _SCALES.tolist(), "lost": found}},
        sections=[Section("Miscalibration", text, table, figures)],
    )


def _scan(fitted: Fitted) -> Figure:
    figure, ((left, right),) = plotting.panels(1, 2)
    constants = fitted.scan["lipschitz"]
    left.errorbar(
        constants, 1 - np.array(fitted.scan["auc"]), fitted.scan["auc_error"], fmt="o-", color=COLOURS[NETWORK]
    )
    right.plot(constants, fitted.scan["loss"], "o-", color=COLOURS[NETWORK])
    for panel, label in ((left, "1 - AUC"), (right, "Balanced cross-entropy")):
        panel.axvline(fitted.lipschitz, color="grey", linestyle=":", label="chosen")
        panel.set(xlabel="Lipschitz constant", ylabel=f"{label}, validation", ylim=(0, None))
        plotting.log_x(panel)
    left.legend()
    return figure


def _losses(found: dict[str, dict[str, list[float]]]) -> Figure:
    across = min(len(found), 3)
    figure, axes = plotting.panels(-(-len(found) // across), across, width=4.0, height=3.2)
    for panel, (case, methods) in zip(axes.flat, found.items(), strict=False):
        for method, losses in methods.items():
            panel.plot(
                100 * (_SCALES - 1), 100 * np.array(losses), "o-", markersize=3, color=COLOURS[method], label=method
            )
        panel.set(xlabel="Change [%]", ylabel="Efficiency lost [points]")
        panel.set_title(case, fontsize=10, parse_math=False)
        plotting.guide(panel, 0)
    for panel in axes.flat[len(found) :]:
        panel.set_visible(False)
    plotting.top_legend(figure, axes.flat[0])
    return figure
