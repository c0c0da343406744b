"""`Classifier`, the model of `Classification`. It trains networks with many Lipschitz constants, and keeps one.

A Lipschitz constant bounds how fast a network's logit can change with its inputs. A small one makes the network robust,
and a large one lets it separate better. The networks in training are called candidates. The training loop runs
`phases`, and then `calibrate` keeps a candidate with the smallest constant that separates as well as the best.

`evidence` holds the labelled splits of the dataset, and a function that runs the model on them.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from scouting_sr.core.evaluation.roc import Roc
from scouting_sr.core.interfaces.evidence import Evidence, Setup
from scouting_sr.core.interfaces.predictor import Pace, Phase
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Columns, Flag, Table
from scouting_sr.core.nn.learner import Learner
from scouting_sr.core.nn.lipschitz import LipschitzCandidates
from scouting_sr.core.tasks.classification.declaration import SIGNAL, ClassificationDeclaration
from scouting_sr.core.tasks.classification.fitted import Fitted
from scouting_sr.core.tasks.classification.inputs import Inputs
from scouting_sr.core.tasks.classification.labelled import LabelledObjects

_CONSTANTS_TO_TRY = [2.0**power for power in range(12)]
_NETWORKS_PER_CONSTANT = 3
"""Each constant is tried from several random starts, since such small networks often end in a poor minimum."""
_FEW_OBJECTS = 200
"""The user is warned of a signal or a background with fewer training objects."""
_TRAINING_RANGE = (-5.0, 6.0)
"""Rescaled inputs are clipped to this while fitting, so that one wild value cannot outweigh all others."""
_VALIDATION_BATCH_SIZE = 4096
_OPTIMISER_DEFAULTS = Pace(epochs=100, batch_size=256, learning_rate=0.02, weight_decay=0.0)
"""The optimiser's default settings."""


class Classifier(Learner):
    """Transforms and rescales an object's inputs, and scores it with a Lipschitz network.

    Until `calibrate` has chosen one, `network` holds all the candidates side by side. Inputs are held as tensors of
    shape (columns, objects).
    """

    UNITS: ClassVar[Mapping[str, float]] = {"score": 0.01, "passed": 10.0}
    """The outputs, each with the unit in which `disagreement` measures a difference between two evaluations."""

    # Copied from `Fitted`, each of shape (columns, 1). `low` and `high` are rescaled to 0 and 1, and `least` and
    # `most` are the extreme values in training.
    low: Tensor
    high: Tensor
    least: Tensor
    most: Tensor

    def __init__(self, task: ClassificationDeclaration, setup: Setup, fitted: Fitted) -> None:
        super().__init__()
        self.task = task
        self.fitted = fitted
        self.input_fields = Inputs(setup.schemas[OBJECTS], fitted.inputs)
        self.network = _untrained_network(task, fitted)
        for name in ("low", "high", "least", "most"):
            self.register_buffer(name, torch.tensor(getattr(fitted, name))[:, None], persistent=False)

    @property
    def inputs(self) -> Mapping[str, Sequence[str]]:
        return {OBJECTS: self.fitted.inputs}

    def forward(self, tables: dict[str, Table]) -> Columns:
        """Return each object's `score`, `passed` and `flags`."""
        values = self._transformed(tables[OBJECTS].columns)
        # As in the trigger, nothing is clipped. The Lipschitz bound holds outside [0, 1] too.
        logit = self.network(self._rescaled(values))[0]
        distance_outside_range = (values - values.clamp(self.least, self.most)).abs().sum(0)
        is_scored = (logit + distance_outside_range).isfinite()
        score = torch.where(is_scored, logit.sigmoid(), 0.0)
        range_flag = (distance_outside_range > 0).int() * Flag.OUTSIDE_RANGE.value
        # An object with a missing or infinite input gets the score 0. The flags tell that apart from a real score.
        unscored_flags = (~is_scored).int() * (Flag.BAD_INPUT | Flag.INVALID).value
        return {"score": score, "passed": score > self.fitted.threshold, "flags": range_flag + unscored_flags}

    def _transformed(self, fields: Columns) -> Tensor:
        return torch.stack([column for _, column in self.input_fields.transformed(fields, torch)])

    def _rescaled(self, values: Tensor) -> Tensor:
        return (values - self.low) / (self.high - self.low)

    def _training_inputs(self, fields: Columns) -> Tensor:
        return self._rescaled(self._transformed(fields)).clamp(*_TRAINING_RANGE)

    def encode(self, batch: Batch) -> Batch:
        """Return the rescaled inputs as (objects, columns), a label of 1 for the signal, and the balanced weights."""
        is_signal = batch.labels[OBJECTS]["class"] == SIGNAL
        weight = batch.meta["weight"] * torch.where(is_signal, *self.fitted.class_weights)
        features = self._training_inputs(batch.objects.columns).T.contiguous()
        inputs = {OBJECTS: Table({"features": features})}
        return Batch(inputs, labels={OBJECTS: {"signal": is_signal.float()}}, meta={"weight": weight})

    def phases(self) -> Sequence[Phase]:
        """Return the one phase, in which all candidate networks learn."""
        parameters = list(self.network.parameters())
        phase = Phase(
            "scores",
            parameters,
            self._loss,
            self._is_trained_on,
            start=self._check_validation,
            pace=_OPTIMISER_DEFAULTS,
        )
        return [phase]

    def _loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the weighted sum of the cross-entropy, averaged over the candidates, and the sum of the weights."""
        logits = self.network(batch.objects["features"].T, self.network.bounded())
        losses = _cross_entropy(logits, batch.labels[OBJECTS]["signal"]).mean(0)
        weight = batch.meta["weight"]
        return losses @ weight, weight.sum()

    def _is_trained_on(self, batch: Batch) -> Array:
        is_of_trained_class = self.task.is_trained_on(batch.labels[OBJECTS]["class"])
        return np.asarray(is_of_trained_class & self.input_fields.are_complete(batch.objects.columns))

    def _check_validation(self, evidence: Evidence) -> None:
        """Raise before training, and not after it, if the validation split lacks a class."""
        self._validation_objects(evidence)

    def _validation_objects(self, evidence: Evidence) -> LabelledObjects:
        objects = LabelledObjects.read(evidence.validation())
        complete = objects.where(self.input_fields.are_complete(objects.fields))
        return complete.of_trained_classes(self.task, "validation")

    @torch.no_grad()
    def calibrate(self, evidence: Evidence) -> None:
        """Choose the Lipschitz constant, and then the threshold, on the validation split."""
        objects = self._validation_objects(evidence)
        logits = self._logits_of_all_candidates(objects)
        weights = objects.weights_times(self.fitted.class_weights)
        object_losses = _cross_entropy(logits, torch.tensor(objects.is_signal).float()).numpy()
        losses = object_losses @ weights / weights.sum()

        # Each constant is represented by the candidate with the lowest loss.
        constant_of_candidate = self.network.constants.cpu().numpy().ravel()
        constants = np.unique(constant_of_candidate)
        best = [int(np.where(constant_of_candidate == constant, losses, np.inf).argmin()) for constant in constants]
        rocs = [Roc(logits[index].numpy(), objects.is_signal, objects.weights, objects.events) for index in best]

        one_minus_auc = 1 - np.array([roc.area for roc in rocs])
        best_roc = rocs[one_minus_auc.argmin()]
        error_from_best = np.array([roc.area_error(best_roc) for roc in rocs])
        chosen = first_as_good_as_best(one_minus_auc, error_from_best, self.task.tolerance)
        # From here on, `network` holds only the chosen candidate.
        self.network = self.network.settled(best[chosen])

        scan = {
            "lipschitz": constants.tolist(),
            "auc": (1 - one_minus_auc).tolist(),
            "auc_error": [roc.area_error() for roc in rocs],
            "error_from_best": error_from_best.tolist(),
            "loss": losses[best].tolist(),
        }
        logit_threshold = torch.tensor(rocs[chosen].threshold(self.task.efficiency))
        self.fitted = self.fitted.replace(
            lipschitz=float(constants[chosen]),
            threshold=logit_threshold.sigmoid().float().item(),
            scan=scan,
            slopes=self.network.slopes().tolist(),
        )

    def _logits_of_all_candidates(self, objects: LabelledObjects) -> Tensor:
        """Return the logits as (candidates, objects), on the CPU."""
        fields = {name: torch.tensor(objects.fields[name], device=self.low.device) for name in self.fitted.inputs}
        pieces = self._training_inputs(fields).split(_VALIDATION_BATCH_SIZE, dim=1)
        layers = self.network.bounded()
        return torch.cat([self.network(piece, layers).cpu() for piece in pieces], dim=1)

    def state(self) -> dict[str, Any]:
        return self.fitted.model_dump(mode="json")

    def notes(self) -> list[str]:
        """Return warnings of small classes, of missing inputs, and of a Lipschitz constant that may be too small."""
        fitted = self.fitted
        notes = []
        n_background = sum(fitted.counts[label] for label in self.task.trained_backgrounds)
        for side, count in {"signal": fitted.counts[SIGNAL], "background": n_background}.items():
            if count < _FEW_OBJECTS:
                notes.append(f"Only {count:,} objects of the {side} were trained on.")
        if fitted.incomplete:
            notes.append(
                f"{fitted.incomplete:,} training objects lack an input. Such objects are not learned from, and score 0."
            )
        if not self.task.lipschitz and fitted.lipschitz == _CONSTANTS_TO_TRY[-1]:
            notes.append("The largest Lipschitz constant that was tried is the best. Set a larger one under [task].")
        return notes


def _untrained_network(task: ClassificationDeclaration, fitted: Fitted) -> LipschitzCandidates:
    """Return one network if the constant has been chosen, and otherwise all candidates."""
    monotone = [task.monotone.get(name, 0) for name in fitted.columns]
    if fitted.lipschitz:
        return LipschitzCandidates(task.hidden, [fitted.lipschitz], monotone)
    constants = [task.lipschitz] if task.lipschitz else _CONSTANTS_TO_TRY
    candidates = LipschitzCandidates(task.hidden, np.repeat(constants, _NETWORKS_PER_CONSTANT).tolist(), monotone)
    candidates.centre[:, 0] = torch.tensor(fitted.centre)
    return candidates


def first_as_good_as_best(losses: Array, errors: Array, tolerance: float) -> int:
    """Return the first position whose loss exceeds the lowest by at most its error, or by the share `tolerance`."""
    allowed_excess = np.maximum(errors, tolerance * losses.min())
    return int(np.argmax(losses - losses.min() <= allowed_excess))


def _cross_entropy(logits: Tensor, is_signal: Tensor) -> Tensor:
    """Return each logit's binary cross-entropy. `is_signal` holds ones and zeros."""
    return torch.nn.functional.softplus(logits.float() * (1 - 2 * is_signal))
