"""The task of `ecal_energy`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field

import scouting_sr as sr
from scouting_sr.plugins.ecal.fields import ELECTRON, PHOTON
from scouting_sr.plugins.ecal.truth import SeedTask

if TYPE_CHECKING:
    import xarray


class EnergyRegression(SeedTask):
    FLAVOURS: ClassVar[tuple[int, ...]] = (PHOTON, ELECTRON)

    channels: int = Field(64, ge=1, le=1024)
    steps: int = Field(3, ge=1, le=8)
    pretraining: int = Field(180, ge=0, le=10_000)
    """Epochs on the simulator, each with new showers."""

    def fit(self, setup: sr.Setup, train: sr.Blocks) -> sr.Predictor:
        from scouting_sr.plugins.ecal.pretraining import conditions

        if not any((block.labels[sr.OBJECTS]["flavour"] == PHOTON).any() for block in train()):
            cause = "The training split has no photon, and the energy that is written is a photon's."
            raise sr.DataError(cause, "Add photons, or check `flavour` under [generated].")
        fitted = sr.networks.fit_inputs(setup, train, "rawEt")
        return self.restore(setup, fitted | {"conditions": conditions(setup, train), "error_factor": 1.0})

    def restore(self, setup: sr.Setup, state: Mapping[str, Any]) -> sr.Predictor:
        from scouting_sr.plugins.ecal.energy.regressor import Regressor

        return Regressor(self, setup, state)

    def assess(self, setup: sr.Setup, state: Mapping[str, Any], evidence: sr.Evidence) -> sr.Assessment:
        from scouting_sr.plugins.ecal.energy.assessment import assess

        return assess(setup, evidence)

    def compare(
        self, setup: sr.Setup, runs: Mapping[str, "xarray.Dataset"], twins: tuple[str, str] | None
    ) -> sr.Assessment:
        from scouting_sr.plugins.ecal.energy.assessment import compare

        return compare(runs)
