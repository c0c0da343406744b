"""The predictor of `ecal_energy`: the DRN with its input encoding, its loss and its phases of training.

A predictor is the torch module that goes from raw columns to physical outputs, and `EnergyRegression` creates this one.
The DRN is the Dynamic Reduction Network. A shower is a supercluster with its crystal hits, and its raw energy is the
sum of its clusters' energies. Training runs the steps of `phases` on batches that `encode` has standardised, and then
calls `calibrate`.

`evidence` holds the labelled splits of the dataset, and a function that runs the model on them.
A flavour is the kind of particle that made a shower: a photon, an electron or a jet.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

import scouting_sr as sr
from scouting_sr import networks as net
from scouting_sr.plugins.ecal.energy.likelihood import N_PARAMETERS, CrystalBall
from scouting_sr.plugins.ecal.energy.network import DynamicReduction
from scouting_sr.plugins.ecal.energy.showers import Showers
from scouting_sr.plugins.ecal.fields import ELECTRON, PHOTON
from scouting_sr.plugins.ecal.learner import EcalLearner
from scouting_sr.plugins.ecal.pretraining import simulated_showers, with_pretraining

_MAX_LOG_CORRECTION = 2
_ONE_SIGMA_COVERAGE = 0.6827


class EnergyPredictor(EcalLearner):
    """Gives each shower's `energy` and `energyErr` in GeV, from a Crystal Ball density of ln(raw / true energy).

    The network's first six outputs describe the density for a photon, which is the one that is used. The other six
    are added to them for an electron, so that electrons can train the shared layers too.
    """

    # The typical spread of each output, against which differences between two evaluations are judged. For the outputs
    # in RELATIVE it is a fraction of the value.
    UNITS: ClassVar[Mapping[str, float]] = {"energy": 0.05, "energyErr": 10.0}
    RELATIVE = ("energy", "energyErr")

    def __init__(
        self,
        task: sr.Task,
        setup: sr.Setup,
        state: Mapping[str, Any],
        channels: int,
        steps: int,
        pretraining_epochs: int,
    ) -> None:
        super().__init__(setup, state)
        self.task = task
        self.pretraining_epochs = pretraining_epochs
        widths = self.encoder.widths
        self.network = DynamicReduction(widths["crystals"], widths[sr.OBJECTS], channels, steps, 2 * N_PARAMETERS)

    def forward(self, tables: dict[str, sr.Table]) -> sr.Columns:
        encoded, flags = self.encode_inputs(tables)
        density = CrystalBall.from_outputs(self._run_network(encoded)[:, :N_PARAMETERS])
        log_response = density.mean.clamp(-_MAX_LOG_CORRECTION, _MAX_LOG_CORRECTION)
        energy = tables[sr.OBJECTS]["rawEnergy"] * torch.exp(-log_response)
        error = energy * density.width * self.fitted["error_factor"]
        return {"energy": energy, "energyErr": error, "flags": flags}

    def _run_network(self, encoded: dict[str, sr.Table]) -> Tensor:
        """Return the network's outputs, of shape (showers, 12)."""
        hits = encoded["crystals"]
        showers = encoded[sr.OBJECTS]
        outputs: Tensor = self.network(hits["features"], hits["share"], net.Packing.of(hits), showers["features"])
        return outputs

    def encode(self, batch: sr.Batch) -> sr.Batch:
        """Return the encoded inputs, with the labels in the form that the loss uses."""
        truth = batch.labels[sr.OBJECTS]
        labels = {
            "log_response": torch.log(batch.objects["rawEnergy"] / truth["energy"]),
            "is_electron": truth["flavour"] == ELECTRON,
        }
        return sr.Batch(self.encode_training_inputs(batch.inputs), {sr.OBJECTS: labels}, batch.meta)

    def phases(self) -> Sequence[sr.Phase]:
        """Train the whole network, first on simulated showers and then on the dataset."""
        pace = sr.Pace(epochs=12, learning_rate=0.0003)
        phase = sr.Phase("energies", list(self.network.parameters()), self._loss, pace=pace)
        # Three in four simulated showers are photons, and the exponent below 1 gives more of them a high pt.
        flavour_mix = [PHOTON, PHOTON, PHOTON, ELECTRON]
        showers = simulated_showers(self.task, Showers(), self.fitted["conditions"], flavour_mix, pt_exponent=0.7)
        return with_pretraining(phase, showers, self.pretraining_epochs)

    def _loss(self, batch: sr.Batch) -> tuple[Tensor, Tensor]:
        """Return the weighted sum of the negative log-likelihoods, and the sum of the weights."""
        labels = batch.labels[sr.OBJECTS]
        outputs = self._run_network(batch.inputs)
        for_photons = outputs[:, :N_PARAMETERS]
        electron_shift = outputs[:, N_PARAMETERS:] * labels["is_electron"][:, None]
        density = CrystalBall.from_outputs(for_photons + electron_shift)
        weight = batch.meta["weight"]
        return -(weight * density.log_density(labels["log_response"])).sum(), weight.sum()

    def calibrate(self, evidence: sr.Evidence) -> None:
        """Scale `energyErr` to cover 68% of the validation photons. The core's width alone covers fewer."""
        self.fitted["error_factor"] = 1.0
        pulls_by_block = []
        for block in evidence.validation():
            outputs = evidence.predict(block)
            truth = block.labels[sr.OBJECTS]
            pulls = np.abs(outputs["energy"] - truth["energy"]) / outputs["energyErr"]
            pulls_by_block.append(pulls[truth["flavour"] == PHOTON])
        photon_pulls = np.concatenate(pulls_by_block)
        if len(photon_pulls):
            self.fitted["error_factor"] = float(np.quantile(photon_pulls, _ONE_SIGMA_COVERAGE))
