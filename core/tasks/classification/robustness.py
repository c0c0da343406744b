"""The sections of the report on the Lipschitz bound: its choice, what it proves, and what a miscalibration does.

The Lipschitz constant bounds how fast the network's logit can change with its inputs. So a decision cannot flip if the
logit is further from the threshold than a given shift of the inputs can move it. The "certificate" is the share of the
test decisions for which that holds. A miscalibration scales some inputs by a common factor, and its effect is measured
on the network, the simple cut and the boosted trees (the "methods"). `assessment.assess` calls these functions.
"""

import functools
from collections.abc import Sequence

import numpy as np

from scouting_sr.core.evaluation.roc import LEAST_PER_CLASS
from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.interfaces.tables import Array, Columns
from scouting_sr.core.tasks.classification import plots
from scouting_sr.core.tasks.classification.scored_split import NETWORK, ScoredSplit, logit

_SHIFT_MULTIPLES = (0.1, 0.5, 1, 2, 5)
"""The certificate is given for these multiples of the task's `shift`."""
_ALL_INPUTS = "all inputs at once"
_LOGIT_ROUNDING = 1e-3
"""A generous limit on the rounding error of a logit in float32."""
_SCALES = (0.8, 0.9, 0.95, 0.98, 1.0, 1.02, 1.05, 1.1, 1.2)
"""The factors by which a miscalibration scales its inputs."""
_SCALES_IN_TABLE = (0.9, 0.95, 1.05, 1.1)


def lipschitz_constant(test: ScoredSplit) -> Assessment:
    """Say which constant was chosen, and what it means."""
    fitted = test.fitted
    text = f"The constant is {fitted.lipschitz:g}"
    figures = {}
    if len(fitted.scan["lipschitz"]) > 1:
        text += (
            ": the smallest whose 1 - AUC on the validation split is within its error, or "
            f"{test.task.tolerance:.0%}, of the best"
        )
        figures["lipschitz_scan"] = functools.partial(plots.lipschitz_scan, fitted)
    text += ". The logit moves by at most that times the summed changes of the rescaled inputs."
    if test.task.monotone:
        text += " Along a monotone input it may move twice as much, in one direction."
    section = Section("The Lipschitz constant", text, figures=figures)
    return Assessment({"lipschitz": fitted.lipschitz, "scan": fitted.scan}, sections=[section])


def certificate(test: ScoredSplit) -> Assessment:
    """Give the share of decisions that provably cannot flip, for shifts of all inputs at once and of each alone."""
    fitted = test.fitted
    shifts = [test.task.shift * multiple for multiple in _SHIFT_MULTIPLES if test.task.shift * multiple < 1]
    shifted_inputs = {_ALL_INPUTS: fitted.inputs} | {name: [name] for name in fitted.inputs}
    shares = {}
    for case, names in shifted_inputs.items():
        masks = [_is_certified(test, names, shift) for shift in shifts]
        shares[case] = [float(np.average(mask, weights=test.objects.weights)) for mask in masks]

    slopes = dict(zip(fitted.columns, fitted.slopes, strict=True))
    table = [["Shifted", "Bound on the slope", *(f"{100 * shift:g}%" for shift in shifts)]]
    for case, share_by_shift in shares.items():
        slope = f"{slopes[case]:.3g}" if case in slopes else ""
        table.append([case, slope, *map(percent_rounded_down, share_by_shift)])
    text = (
        "The share of the test decisions that provably cannot flip when inputs are wrong by up to this share of their "
        "values. The slopes are bounded from the weights. The selection before the network is not covered."
    )
    metrics = {
        "shift": test.task.shift,
        "certified": shares[_ALL_INPUTS][_SHIFT_MULTIPLES.index(1)],
        "shifts": shifts,
        "shares": shares,
    }
    return Assessment({"certificate": metrics}, sections=[Section("Certificate", text, table)])


def _is_certified(test: ScoredSplit, names: Sequence[str], shift: float) -> Array:
    """Return whether each decision holds however these inputs move, each by at most `shift` times its value.

    This assumes that each input's transform is monotone over that interval. All built-in transforms are, except
    SinCos and OneHot.
    """
    fitted = test.fitted
    fields = {name: test.objects.fields[name].astype(float) for name in fitted.inputs}
    nominal = test.inputs.matrix(fields)
    shifted_down = test.inputs.matrix(_scaled(fields, names, 1 - shift))
    shifted_up = test.inputs.matrix(_scaled(fields, names, 1 + shift))
    largest_move = np.maximum(np.abs(shifted_down - nominal), np.abs(shifted_up - nominal))
    rescaled_move = largest_move / np.subtract(fitted.high, fitted.low)
    largest_logit_change = rescaled_move @ fitted.slopes + _LOGIT_ROUNDING
    distance_to_threshold = np.abs(logit(test.scores[NETWORK]) - logit(fitted.threshold))
    return np.asarray(largest_logit_change < distance_to_threshold)


def percent_rounded_down(share: float) -> str:
    """Return a share as a percentage with at most one decimal. A guarantee must never be rounded up."""
    return f"{np.floor(1000 * share) / 10:g}%"


def miscalibration(test: ScoredSplit) -> Assessment:
    """Give the signal efficiency that each method loses, at a fixed threshold, when related inputs are scaled."""
    if test.objects.is_signal.sum() < LEAST_PER_CLASS:
        return Assessment({})
    scaled_inputs = test.task.miscalibrations or {name: (name,) for name in test.fitted.inputs}
    lost = {
        case: {method: _efficiency_lost(test, method, names) for method in test.scorers}
        for case, names in scaled_inputs.items()
    }

    table = [["Miscalibration", "Method", *(f"{scale - 1:+.0%}" for scale in _SCALES_IN_TABLE)]]
    for case, by_method in lost.items():
        for method, losses in by_method.items():
            cells = [f"{100 * losses[_SCALES.index(scale)]:+.2f}" for scale in _SCALES_IN_TABLE]
            table.append([case if method == NETWORK else "", method, *cells])
    text = (
        f"Signal efficiency lost, in percentage points, from thresholds that keep {test.task.efficiency:.0%}. "
        "The objects are those that were selected before the change."
    )
    figures = {"miscalibration": functools.partial(plots.efficiency_losses, np.array(_SCALES), lost)}
    metrics = {"scales": list(_SCALES), "lost": lost}
    return Assessment({"miscalibration": metrics}, sections=[Section("Miscalibration", text, table, figures)])


def _efficiency_lost(test: ScoredSplit, method: str, names: Sequence[str]) -> list[float]:
    """Return the signal efficiency that is lost when the named inputs are multiplied by each of `_SCALES`.

    The threshold is the one that gives the task's efficiency on the unscaled inputs.
    """
    signal = test.objects.where(test.objects.is_signal)
    threshold = test.threshold(method, test.task.efficiency)
    efficiencies = []
    for scale in _SCALES:
        scores = test.scorers[method](_scaled(signal.fields, names, scale))
        efficiencies.append(np.average(scores > threshold, weights=signal.weights))
    nominal = efficiencies[_SCALES.index(1.0)]
    return [float(nominal - efficiency) for efficiency in efficiencies]


def _scaled(fields: Columns, names: Sequence[str], factor: float) -> Columns:
    return fields | {name: fields[name] * np.float32(factor) for name in names}
