"""The torch side of `Classification`: rescaling, the ladder of networks, and the choice among them."""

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
from scouting_sr.core.tasks.classification.fitted import (
    CLASS,
    EVENT,
    WEIGHT,
    Fitted,
    for_fitting,
    gathered,
    is_complete,
    transformed,
)
from scouting_sr.core.tasks.classification.task import SIGNAL, Classification

_CONSTANTS = [2.0**power for power in range(12)]
_STARTS = 3
"""Networks for each constant. Such small ones often settle in a poor minimum."""
_FEW = 200
_FAR = (-5.0, 6.0)
"""Rescaled inputs are held within this while fitting, so that one wild value cannot outweigh all others."""
_AT_A_TIME = 4096


class Classifier(Learner):
    UNITS: ClassVar[Mapping[str, float]] = {"score": 0.01, "passed": 10.0}

    ends: Tensor

    def __init__(self, task: Classification, setup: Setup, fitted: Fitted) -> None:
        super().__init__()
        self.task, self.schema, self.fitted = task, setup.schemas[OBJECTS], fitted
        tried = [task.lipschitz] if task.lipschitz else _CONSTANTS
        constants = [fitted.lipschitz] if fitted.lipschitz else np.repeat(tried, _STARTS).tolist()
        self.network = LipschitzCandidates(
            task.hidden, constants, [task.monotone.get(name, 0) for name in fitted.columns]
        )
        if not fitted.lipschitz:
            self.network.centre[:, 0] = torch.tensor(fitted.centre)
        ends = torch.tensor([fitted.low, fitted.high, fitted.least, fitted.most])
        self.register_buffer("ends", ends[:, :, None], persistent=False)

    @property
    def inputs(self) -> Mapping[str, Sequence[str]]:
        return {OBJECTS: self.fitted.inputs}

    def _columns(self, columns: Columns) -> Tensor:
        return torch.stack([part for _, part in transformed(self.schema, self.fitted.inputs, columns, torch)])

    def _rescaled(self, values: Tensor) -> Tensor:
        """Not clipped, as in the trigger. The bound holds outside [0, 1] too."""
        return (values - self.ends[0]) / (self.ends[1] - self.ends[0])

    def forward(self, tables: dict[str, Table]) -> Columns:
        values = self._columns(tables[OBJECTS].columns)
        logit = self.network(self._rescaled(values))[0]
        beyond = (values - values.clamp(self.ends[2], self.ends[3])).abs().sum(0)
        sound = (logit + beyond).isfinite()
        score = torch.where(sound, logit.sigmoid(), 0.0)
        # A score of 0 that stands for "not scored" must not pass for a measurement.
        not_scored = (~sound).int() * (Flag.BAD_INPUT | Flag.INVALID).value
        flags = (beyond > 0).int() * Flag.OUTSIDE_RANGE.value + not_scored
        return {"score": score, "passed": score > self.fitted.threshold, "flags": flags}

    def encode(self, batch: Batch) -> Batch:
        signal = batch.labels[OBJECTS]["class"] == SIGNAL
        weight = batch.meta["weight"] * torch.where(signal, *self.fitted.class_weights)
        features = self._rescaled(self._columns(batch.objects.columns)).clamp(*_FAR).T.contiguous()
        return Batch(
            {OBJECTS: Table({"features": features})}, {OBJECTS: {"signal": signal.float()}}, {"weight": weight}
        )

    def _complete(self, objects: Table) -> Array:
        return is_complete(self.schema, self.fitted.inputs, objects)

    def phases(self) -> Sequence[Phase]:
        def objective(batch: Batch) -> tuple[Tensor, Tensor]:
            logits, weight = self.network(batch.objects["features"].T, self.network.bounded()), batch.meta["weight"]
            return _entropy(logits, batch.labels[OBJECTS]["signal"]).mean(0) @ weight, weight.sum()

        def rows(batch: Batch) -> Array:
            return np.isin(batch.labels[OBJECTS]["class"], self.task.trained) & self._complete(batch.objects)

        def start(samples: Evidence) -> None:
            self._validation(samples)

        pace = Pace(epochs=100, batch_size=256, learning_rate=0.02, weight_decay=0.0)
        return [Phase("scores", list(self.network.parameters()), objective, rows, start=start, pace=pace)]

    def _validation(self, samples: Evidence) -> Table:
        every = gathered(samples.validation())
        return for_fitting(self.task, every.where(self._complete(every)), "validation")

    @torch.no_grad()
    def calibrate(self, samples: Evidence) -> None:
        """Choose the constant, and then the threshold."""
        rows = self._validation(samples)
        signal, layers = rows[CLASS] == SIGNAL, self.network.bounded()
        values = self._rescaled(
            self._columns({n: torch.tensor(rows[n], device=self.ends.device) for n in self.fitted.inputs})
        )
        logits = torch.cat([self.network(piece, layers).cpu() for piece in values.clamp(*_FAR).split(_AT_A_TIME, 1)], 1)
        weights = rows[WEIGHT] * np.where(signal, *self.fitted.class_weights)
        losses = _entropy(logits, torch.tensor(signal).float()).numpy() @ weights / weights.sum()
        constants, which = np.unique(self.network.constants.cpu().numpy().ravel(), return_inverse=True)
        best = [int(np.where(which == n, losses, np.inf).argmin()) for n in range(len(constants))]
        rocs = [Roc(logits[n].numpy(), signal, rows[WEIGHT], rows[EVENT]) for n in best]
        misses = 1 - np.array([roc.area for roc in rocs])
        errors = np.array([roc.area_error(rocs[misses.argmin()]) for roc in rocs])
        chosen = int(np.argmax(misses - misses.min() <= np.maximum(errors, self.task.tolerance * misses.min())))
        self.network = self.network.settled(best[chosen])
        scan = {
            "lipschitz": constants.tolist(),
            "auc": (1 - misses).tolist(),
            "auc_error": [roc.area_error() for roc in rocs],
            "error_from_best": errors.tolist(),
            "loss": losses[best].tolist(),
        }
        threshold = torch.tensor(rocs[chosen].threshold(self.task.efficiency)).sigmoid().float().item()
        self.fitted = self.fitted.replace(
            lipschitz=float(constants[chosen]), threshold=threshold, scan=scan, slopes=self.network.slopes().tolist()
        )

    def state(self) -> dict[str, Any]:
        return self.fitted.model_dump(mode="json")

    def notes(self) -> list[str]:
        fitted, trained = self.fitted, self.task.trained
        sides = {"signal": fitted.counts[SIGNAL], "background": sum(fitted.counts[label] for label in trained[1:])}
        notes = [f"Only {n:,} objects of the {side} were trained on." for side, n in sides.items() if n < _FEW]
        if fitted.incomplete:
            notes.append(
                f"{fitted.incomplete:,} training objects lack an input. Such objects are not learned from, and score 0."
            )
        if not self.task.lipschitz and fitted.lipschitz == _CONSTANTS[-1]:
            notes.append("The largest Lipschitz constant that was tried is the best. Set a larger one under [task].")
        return notes


def _entropy(logits: Tensor, signal: Tensor) -> Tensor:
    return torch.nn.functional.softplus(logits.float() * (1 - 2 * signal))
