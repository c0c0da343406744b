"""Put together a classifier's metrics, predictions and report.

`Classification.assess` calls this after training and for `sr evaluate`. The network is compared with two other
"methods", a simple cut and boosted trees. The verdict is the conclusion that opens the report. The "certificate" is the
share of the decisions that provably cannot flip when the inputs are slightly wrong; see `robustness`.

`evidence` holds the labelled splits of the dataset, and a function that runs the model on them.
"""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from scouting_sr.core.evaluation.statistics import for_json
from scouting_sr.core.interfaces.evidence import Evidence, Setup
from scouting_sr.core.interfaces.predictor import OUTPUTS
from scouting_sr.core.interfaces.results import Assessment
from scouting_sr.core.interfaces.tables import Array, Batch
from scouting_sr.core.tasks.classification import robustness, separation
from scouting_sr.core.tasks.classification.declaration import ClassificationDeclaration
from scouting_sr.core.tasks.classification.fitted import Fitted
from scouting_sr.core.tasks.classification.labelled import LabelledObjects
from scouting_sr.core.tasks.classification.scored_split import CUT, NETWORK, TREES, ScoredSplit, cross_entropy, logit

_SECTION_FUNCTIONS = (
    separation.overall,
    separation.working_points,
    separation.binned,
    separation.distributions,
    robustness.lipschitz_constant,
    robustness.certificate,
    robustness.miscalibration,
)
"""Each takes the scored test split, and returns some metrics and sections. The report has them in this order."""
_SIGNIFICANT_ERRORS = 2
"""Two AUCs differ if they are this many standard errors apart."""


def assess(task: ClassificationDeclaration, setup: Setup, state: Mapping[str, Any], evidence: Evidence) -> Assessment:
    """Evaluate a trained classifier. `evidence.scored` holds each split's batches with the outputs attached."""
    fitted = Fitted.model_validate(state)
    splits = {split: _read_with_scores(batches) for split, batches in evidence.scored.items()}
    test_objects, test_scores = splits["test"]
    test = ScoredSplit.of(task, setup, fitted, test_objects, evidence)

    metrics: dict[str, Any] = {
        "loss": {split: _balanced_loss(task, fitted, objects, scores) for split, (objects, scores) in splits.items()},
        "classes": dict(zip(task.class_names, test_objects.counts(task), strict=True)),
        "parameters": _count_parameters([len(fitted.columns), *task.hidden, 1]),
    }
    sections = []
    for section_function in _SECTION_FUNCTIONS:
        result = section_function(test)
        metrics |= result.metrics
        sections += list(result.sections)
    predictions = _predictions(test, passed=test_scores > np.float32(fitted.threshold))
    return Assessment(for_json(metrics), predictions, _verdict(metrics), summary=sections[0], sections=sections[1:])


def _read_with_scores(batches: Iterable[Batch]) -> tuple[LabelledObjects, Array]:
    objects = []
    scores = []
    for batch in batches:
        objects.append(LabelledObjects.of(batch))
        scores.append(batch.inputs[OUTPUTS]["score"])
    return LabelledObjects.joined(objects), np.concatenate(scores)


def _balanced_loss(task: ClassificationDeclaration, fitted: Fitted, objects: LabelledObjects, scores: Array) -> float:
    """Return the cross-entropy as training weights it, or NaN if no object counts."""
    was_scored = scores > 0  # An object that lacks an input has the score 0.
    is_counted = task.is_trained_on(objects.labels) & was_scored
    weights = np.where(is_counted, objects.weights_times(fitted.class_weights), 0.0)
    if not weights.any():
        return np.nan
    return float(np.average(cross_entropy(logit(scores), objects.is_signal), weights=weights))


def _count_parameters(widths: list[int]) -> int:
    """Return the number of weights and biases of fully connected layers."""
    return sum((n_in + 1) * n_out for n_in, n_out in itertools.pairwise(widths))


def _predictions(test: ScoredSplit, passed: Array) -> xr.Dataset:
    """Return the contents of predictions.nc: the inputs, each method's score, the decision and the true class."""
    columns = {name: test.objects.fields[name] for name in [*test.fitted.inputs, *test.binned_fields]}
    for method, scores in test.scores.items():
        columns["score" if method == NETWORK else f"score_{method}"] = scores
    columns["passed"] = passed
    predictions = xr.Dataset({name: ("object", values) for name, values in columns.items()})
    names = test.task.class_names
    # These two attributes are how the CF conventions of netCDF name the values of a categorical variable.
    attributes = {"flag_values": list(range(len(names))), "flag_meanings": " ".join(names)}
    predictions["label"] = ("object", test.objects.labels, attributes)
    return predictions


def _verdict(metrics: Mapping[str, Any]) -> str:
    """Return a sentence on each background, and one on the certificate."""
    sentences = [
        _describe_separation(background, by_method) for background, by_method in metrics["backgrounds"].items()
    ]
    if not sentences:
        sentences.append("The test objects lack a signal or a background, so there is no ROC curve.")
    certified = robustness.percent_rounded_down(metrics["certificate"]["certified"])
    shift = metrics["certificate"]["shift"]
    sentences.append(
        f"With a Lipschitz constant of {metrics['lipschitz']:g}, {certified} of the decisions "
        f"cannot flip when every input is off by up to {100 * shift:g}%."
    )
    return " ".join(sentences)


def _describe_separation(background: str, by_method: Mapping[str, Any]) -> str:
    """Return a sentence that compares the network with the other methods against one background."""
    network = by_method[NETWORK]
    sentence = f"Against {background} the AUC is {network['auc']:.4f}"
    if CUT not in by_method:
        return sentence + "."
    cut = by_method[CUT]
    other_aucs = [f"{method}: {by_method[method]['auc']:.4f}" for method in (CUT, TREES) if method in by_method]
    sentence += f" ({', '.join(other_aucs)})"
    cut_background = cut["background_efficiency"]["0.95"]
    # "lead" is the network's AUC minus the cut's.
    if abs(cut["lead"]) < _SIGNIFICANT_ERRORS * cut["lead_error"]:
        sentence += ", the same as the cut's within errors"
    elif cut_background:
        ratio = network["background_efficiency"]["0.95"] / cut_background
        sentence += f", and at 95% efficiency the background is {ratio:.2f} of the cut's"
    return sentence + "."
