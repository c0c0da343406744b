"""Metrics, predictions and the sections of the report of a classifier."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from scouting_sr.core.evaluation.statistics import for_json
from scouting_sr.core.interfaces.evidence import Evidence, Setup
from scouting_sr.core.interfaces.predictor import OUTPUTS
from scouting_sr.core.interfaces.results import Assessment
from scouting_sr.core.interfaces.tables import Batch, Table
from scouting_sr.core.tasks.classification import robustness, separation
from scouting_sr.core.tasks.classification.fitted import CLASS, WEIGHT, Fitted, gathered
from scouting_sr.core.tasks.classification.task import SIGNAL, Classification
from scouting_sr.core.tasks.classification.trial import CUT, NETWORK, TREES, Trial, entropy, logit

_SCORE = "output.score"


def assess(task: Classification, setup: Setup, state: Mapping[str, Any], evidence: Evidence) -> Assessment:
    fitted = Fitted.model_validate(state)
    splits = {split: gathered(map(_with_score, batches)) for split, batches in evidence.scored.items()}
    trial = Trial.of(task, setup, fitted, splits["test"], evidence)
    parts = [
        part(trial)
        for part in (
            separation.overall,
            separation.working_points,
            separation.binned,
            separation.distributions,
            robustness.scan,
            robustness.certificate,
            robustness.miscalibration,
        )
    ]
    widths = [len(fitted.columns), *task.hidden, 1]
    names, rows = ["signal", *task.backgrounds], trial.rows
    metrics: dict[str, Any] = {
        "loss": {split: _loss(task, fitted, found) for split, found in splits.items()},
        "classes": dict(zip(names, np.bincount(rows[CLASS], minlength=len(names)).tolist(), strict=True)),
        "parameters": int(np.dot(np.add(widths[:-1], 1), widths[1:])),
    }
    metrics |= {key: value for part in parts for key, value in part.metrics.items()}
    columns = {name: rows[name] for name in dict.fromkeys([*fitted.inputs, *trial.axes])}
    columns |= {"score" if name == NETWORK else f"score_{name}": scores for name, scores in trial.scores.items()}
    predictions = xr.Dataset({name: ("object", values) for name, values in columns.items()})
    predictions["passed"] = ("object", rows[_SCORE] > np.float32(fitted.threshold))
    predictions["label"] = (
        "object",
        rows[CLASS],
        {"flag_values": list(range(len(names))), "flag_meanings": " ".join(names)},
    )
    summary, *sections = (section for part in parts for section in part.sections)
    return Assessment(for_json(metrics), predictions, _verdict(metrics), summary, sections)


def _with_score(batch: Batch) -> Batch:
    objects = batch.objects.with_columns(**{_SCORE: batch.inputs[OUTPUTS]["score"]})
    return Batch({"objects": objects}, batch.labels, batch.meta)


def _loss(task: Classification, fitted: Fitted, rows: Table) -> float:
    signal = rows[CLASS] == SIGNAL
    weights = rows[WEIGHT] * np.where(signal, *fitted.class_weights) * np.isin(rows[CLASS], task.trained)
    weights = weights * (rows[_SCORE] > 0)
    return float(np.average(entropy(logit(rows[_SCORE]), signal), weights=weights)) if weights.any() else np.nan


def _verdict(metrics: Mapping[str, Any]) -> str:
    sentences = []
    for background, found in metrics["backgrounds"].items():
        sentence = f"Against {background} the AUC is {found[NETWORK]['auc']:.4f}"
        if cut := found.get(CUT):
            ratio = [found[name]["background_efficiency"]["0.95"] for name in (NETWORK, CUT)]
            sentence += f" (cut: {cut['auc']:.4f}" + (f", trees: {found[TREES]['auc']:.4f})" if TREES in found else ")")
            if abs(cut["lead"]) < 2 * cut["lead_error"]:
                sentence += ", the same as the cut's within errors"
            elif ratio[1]:
                sentence += f", and at 95% efficiency the background is {ratio[0] / ratio[1]:.2f} of the cut's"
        sentences.append(sentence + ".")
    sentences = sentences or ["The test objects lack a signal or a background, so there is no ROC curve."]
    certificate = metrics["certificate"]
    return " ".join(sentences) + (
        f" With a Lipschitz constant of {metrics['lipschitz']:g}, {robustness.at_least(certificate['certified'])} "
        "of the decisions "
        f"cannot flip when every input is off by up to {100 * certificate['shift']:g}%."
    )
