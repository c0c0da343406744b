"""The network with its inputs, its likelihood and its phases."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from torch import Tensor

import scouting_sr as sr
from scouting_sr import networks as net
from scouting_sr.plugins.ecal.energy.likelihood import CrystalBall
from scouting_sr.plugins.ecal.energy.network import DynamicReduction
from scouting_sr.plugins.ecal.energy.showers import Showers
from scouting_sr.plugins.ecal.fields import ELECTRON, PHOTON
from scouting_sr.plugins.ecal.learner import EcalLearner
from scouting_sr.plugins.ecal.pretraining import pretrained, simulated

if TYPE_CHECKING:
    from scouting_sr.plugins.ecal.energy.task import EnergyRegression


class Regressor(EcalLearner):
    """The network gives one Crystal Ball for photons and one for electrons. Only the first is an output: the second
    lets the electrons teach the layers that the two share."""

    UNITS: ClassVar[Mapping[str, float]] = {"energy": 0.05, "energyErr": 10.0}
    RELATIVE = ("energy", "energyErr")

    def __init__(self, task: "EnergyRegression", setup: sr.Setup, fitted: Mapping[str, Any]) -> None:
        super().__init__(setup, fitted)
        self.task, widths = task, self.encoder.widths
        self.network = DynamicReduction(widths["crystals"], widths[sr.OBJECTS], task.channels, task.steps, 12)

    def forward(self, tables: dict[str, sr.Table]) -> sr.Columns:
        encoded, flags = self.encoded(tables)
        ball = CrystalBall.of(self._outputs(encoded)[:, :6])
        energy = tables[sr.OBJECTS]["rawEnergy"] * torch.exp(-ball.mean.clamp(-2, 2))
        return {"energy": energy, "energyErr": energy * ball.width * self.fitted["error_factor"], "flags": flags}

    def _outputs(self, encoded: dict[str, sr.Table]) -> Tensor:
        hits = encoded["crystals"]
        out: Tensor = self.network(
            hits["features"], hits["share"], net.Packing.of(hits), encoded[sr.OBJECTS]["features"]
        )
        return out

    def encode(self, batch: sr.Batch) -> sr.Batch:
        truth = batch.labels[sr.OBJECTS]
        labels = {
            "t": torch.log(batch.objects["rawEnergy"] / truth["energy"]),
            "electron": truth["flavour"] == ELECTRON,
        }
        return sr.Batch(self.for_training(batch.inputs), {sr.OBJECTS: labels}, batch.meta)

    def phases(self) -> Sequence[sr.Phase]:
        pace = sr.Pace(epochs=12, learning_rate=0.0003)
        made = simulated(
            self.task, Showers(), self.fitted["conditions"], np.array([PHOTON, PHOTON, PHOTON, ELECTRON]), tilt=0.7
        )
        return pretrained(
            sr.Phase("energies", list(self.network.parameters()), self._loss, pace=pace), made, self.task.pretraining
        )

    def _loss(self, batch: sr.Batch) -> tuple[Tensor, Tensor]:
        labels, weight, out = batch.labels[sr.OBJECTS], batch.meta["weight"], self._outputs(batch.inputs)
        ball = CrystalBall.of(out[:, :6] + out[:, 6:] * labels["electron"][:, None])
        return -(weight * ball.log_density(labels["t"])).sum(), weight.sum()

    def calibrate(self, samples: sr.Evidence) -> None:
        """The core of the Crystal Ball holds less than 68%, so its width is scaled to do so."""
        self.fitted["error_factor"], pulls = 1.0, []
        for block in samples.validation():
            found, truth = samples.predict(block), block.labels[sr.OBJECTS]
            pulls.append((np.abs(found["energy"] - truth["energy"]) / found["energyErr"])[truth["flavour"] == PHOTON])
        if len(known := np.concatenate(pulls)):
            self.fitted["error_factor"] = float(np.quantile(known, 0.6827))
