"""The task of the object type `ecal_energy`: regressing a supercluster's energy from its hits.

A task tells the core what is learned. The core calls `fit` for a new predictor (the torch module that goes from raw
columns to energies), `restore` for a stored one, `assess` for the report and `compare` for `sr compare`. Modules that
import torch or matplotlib are imported inside the methods, so that commands start quickly.

`evidence` holds the labelled splits of the dataset, and a function that runs the model on them.
A flavour is the kind of particle that made a shower: a photon, an electron or a jet.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field

import scouting_sr as sr
from scouting_sr.plugins.ecal.fields import ELECTRON, PHOTON
from scouting_sr.plugins.ecal.truth import SeedTask

if TYPE_CHECKING:
    import xarray


class EnergyRegression(SeedTask):
    """Learns a shower's energy at the vertex from its hits, with a Dynamic Reduction Network."""

    FLAVOURS: ClassVar[tuple[int, ...]] = (PHOTON, ELECTRON)

    channels: int = Field(64, ge=1, le=1024)
    """The width of the network."""
    steps: int = Field(3, ge=1, le=8)
    """The number of edge convolutions."""
    pretraining: int = Field(180, ge=0, le=10_000)
    """Epochs on the simulator, each with new showers."""

    def fit(self, setup: sr.Setup, train: sr.Blocks) -> sr.Predictor:
        from scouting_sr.plugins.ecal.pretraining import fit_conditions

        has_photons = any((block.labels[sr.OBJECTS]["flavour"] == PHOTON).any() for block in train())
        if not has_photons:
            cause = "The training split has no photon, and the energy that is written is a photon's."
            raise sr.DataError(cause, "Add photons, or check `flavour` under [generated].")
        state = sr.networks.fit_inputs(setup, train, "rawEt")
        state["conditions"] = fit_conditions(setup, train)
        # `EnergyPredictor.calibrate` sets this factor on the energy uncertainty after training.
        state["error_factor"] = 1.0
        return self.restore(setup, state)

    def restore(self, setup: sr.Setup, state: Mapping[str, Any]) -> sr.Predictor:
        from scouting_sr.plugins.ecal.energy.predictor import EnergyPredictor

        return EnergyPredictor(
            self, setup, state, channels=self.channels, steps=self.steps, pretraining_epochs=self.pretraining
        )

    def assess(self, setup: sr.Setup, state: Mapping[str, Any], evidence: sr.Evidence) -> sr.Assessment:
        from scouting_sr.plugins.ecal.energy.assessment import assess

        return assess(setup, evidence)

    def compare(
        self, setup: sr.Setup, runs: Mapping[str, "xarray.Dataset"], twins: tuple[str, str] | None
    ) -> sr.Assessment:
        from scouting_sr.plugins.ecal.energy.assessment import compare

        return compare(runs)
