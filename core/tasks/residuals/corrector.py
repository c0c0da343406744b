"""The torch side of `Residuals`: encoder, regressor, and the way back to physical units."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Columns, Table
from scouting_sr.core.interfaces.task import Blocks, Phase, Predict, Setup
from scouting_sr.core.networks.encoder import Encoder, Scaling
from scouting_sr.core.networks.regressor import Regressor
from scouting_sr.core.objectives.whitened import Whitening, huber, whitened_huber
from scouting_sr.core.tasks.residuals.targets import Targets, finite
from scouting_sr.schemas.values import Value

LEAST_LABELS = 20
IDENTICAL = 1e-6
"""Residuals that all stay below this are float32 rounding."""
CLOCK_HIDDEN = 0.1
"""The share of training objects whose time is hidden, from which the time-averaged correction is learned."""
SIGNIFICANCE = 3.0
"""Standard errors by which a correction must beat the online value. The validation split has already picked the
best of many epochs, so two would let noise through."""


class Fitted(Value):
    scaling: Scaling
    fields: list[str]
    """The online fields that the outputs are made from."""
    learned: list[str]
    """The targets of the loss, in the order of the network's outputs."""
    whitening: Whitening
    passed: dict[str, str] = Field(default_factory=dict)
    """Targets that keep their online value, and why."""


class Corrector(nn.Module):
    matrices: Tensor
    scales: Tensor

    def __init__(self, targets: Targets, setup: Setup, fitted: Fitted) -> None:
        super().__init__()
        self.targets, self.fitted = targets, fitted
        self.physical = setup.config.network.outputs == "physical"
        self.encoder = Encoder(setup.schemas, fitted.scaling)
        self.network = Regressor(self.encoder.widths, max(len(fitted.learned), 1), setup.config.network)
        self.register_buffer(
            "matrices", torch.tensor(fitted.whitening.matrices(), dtype=torch.float32), persistent=False
        )
        self.register_buffer("scales", torch.tensor(fitted.whitening.scales, dtype=torch.float32), persistent=False)

    @classmethod
    def fit(cls, targets: Targets, setup: Setup, train: Blocks, scaling: Scaling) -> "Corrector":
        parts, weights, names, fields = [], [], [], []
        for block in train():
            names = [name for name in targets.targets if name in block.labels.get(OBJECTS, {})]
            fields = targets.needs(block.objects.columns)
            parts.append(targets.residuals(names, block.objects.columns, block.labels[OBJECTS]))
            weights.append(block.meta["weight"])
        residuals, passed = np.concatenate(parts), {}
        for name, known in zip(names, map(finite, residuals.T), strict=True):
            if len(known) < LEAST_LABELS:
                passed[name] = f"only {len(known)} training pairs have it on both sides"
            elif np.abs(known).max() < IDENTICAL:
                passed[name] = "it is identical online and offline"
        learned = [name for name in names if name not in passed]
        whitening = Whitening.fit(residuals[:, [names.index(name) for name in learned]], np.concatenate(weights))
        return cls(
            targets, setup, Fitted(scaling=scaling, fields=fields, learned=learned, whitening=whitening, passed=passed)
        )

    @property
    def module(self) -> nn.Module:
        return self

    @property
    def inputs(self) -> Mapping[str, Sequence[str]]:
        read = {name: table.read for name, table in self.fitted.scaling.tables.items()}
        return read | {OBJECTS: list(dict.fromkeys([*read[OBJECTS], *self.fitted.fields]))}

    @property
    def outputs(self) -> Sequence[str]:
        return self.targets.outputs(self.fitted.fields)

    def forward(self, tables: dict[str, Table]) -> Columns:
        encoded, flags = self.encoder(tables)
        online = {name: tables[OBJECTS][name] for name in self.fitted.fields}
        corrected = self._corrected(online, self.network(encoded))
        kept = {name: values for name, values in corrected.items() if name not in self.fitted.passed}
        return self.targets.finish(online, kept, torch) | {"flags": flags}

    def _corrected(self, online: Columns, out: Tensor) -> Columns:
        learned = list(enumerate(self.fitted.learned))
        if self.physical:
            return {name: online[name] + out[:, q] for q, name in learned}
        return {
            name: self.targets.targets[name].shift(online[name], out[:, q] * self.scales[q], torch)
            for q, name in learned
        }

    def encode(self, batch: Batch) -> Batch:
        names, online, offline = self.fitted.learned, batch.objects.columns, batch.labels[OBJECTS]
        labels = {"residuals": self.targets.residuals(names, online, offline, torch)}
        if self.physical:
            labels |= {
                side: torch.stack([v[n] for n in names], 1).nan_to_num()
                for side, v in (("online", online), ("offline", offline))
            }
        return Batch(self.encoder(batch.inputs)[0], {OBJECTS: labels}, batch.meta)

    def phases(self) -> Sequence[Phase]:
        return [Phase("residuals", list(self.parameters()), self._objective)] if self.fitted.learned else []

    def _objective(self, batch: Batch) -> tuple[Tensor, Tensor]:
        features, labels, weight = batch.objects["features"], batch.labels[OBJECTS], batch.meta["weight"]
        if self.training:
            features = self.encoder.without_clock(features, torch.rand_like(weight) < CLOCK_HIDDEN)
        out = self.network(batch.inputs | {OBJECTS: Table({"features": features})})
        if self.physical:
            names = self.fitted.learned
            online, offline = (dict(zip(names, labels[side].T, strict=True)) for side in ("online", "offline"))
            residuals = self.targets.residuals(names, self._corrected(online, out), offline, torch)
            residuals = residuals.masked_fill(labels["residuals"].isnan(), torch.nan)
        else:
            residuals = labels["residuals"] + out * self.scales
        losses, counts = whitened_huber(residuals, self.matrices, torch)
        return (weight * losses).sum() / self.fitted.whitening.norm, (weight * counts).sum()

    def calibrate(self, validation: Blocks, predict: Predict) -> None:
        """Do no harm: pass through each group of targets that its correction does not clearly improve."""
        names, before, after, weights = self.fitted.learned, [], [], []
        for block in validation():
            before.append(self.targets.residuals(names, block.objects.columns, block.labels[OBJECTS]))
            after.append(self.targets.residuals(names, predict(block), block.labels[OBJECTS]))
            weights.append(block.meta["weight"])
        scales, passed = np.array(self.fitted.whitening.scales), dict(self.fitted.passed)
        online, corrected = np.concatenate(before) / scales, np.concatenate(after) / scales
        for group in self.targets.groups(names):
            columns = [names.index(name) for name in group]
            if not _improves(online[:, columns], corrected[:, columns], np.concatenate(weights)[:, None]):
                whose = "its correction" if len(group) == 1 else f"the correction of {' and '.join(group)}"
                passed |= dict.fromkeys(group, f"{whose} does not beat the online value on the validation split")
        self.fitted = self.fitted.replace(passed=passed)

    def disagreement(self, ours: Columns, theirs: Columns) -> Array:
        apart = np.abs(self.targets.residuals(self.fitted.learned, ours, theirs)) / np.array(
            self.fitted.whitening.scales
        )
        one_missing = np.any([np.isnan(ours[name]) != np.isnan(theirs[name]) for name in self.outputs], axis=0)
        return np.where(one_missing, np.inf, np.nan_to_num(apart).max(1, initial=0))

    def state(self) -> dict[str, Any]:
        return self.fitted.model_dump(mode="json")

    def notes(self) -> list[str]:
        return [f"The target {name} is passed through: {reason}." for name, reason in self.fitted.passed.items()]


def _improves(before: Array, after: Array, weights: Array) -> bool:
    """The group's Huber loss falls significantly, and no member's Huber loss or mean absolute residual rises."""
    known = ~np.isnan(before)
    gains = [
        np.where(known, weights * (measure(before) - measure(after)), 0.0)
        for measure in (lambda r: huber(r, np), np.abs)
    ]
    total = gains[0].sum(1)[known.any(1)]
    if len(total) < 2 or not all(np.all(gain.sum(0) >= 0) for gain in gains):
        return False
    return bool(total.mean() > SIGNIFICANCE * total.std(ddof=1) / np.sqrt(len(total)))
