"""The task of `supercluster`."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field

import scouting_sr as sr
from scouting_sr.plugins.ecal.fields import ELECTRON, JET, PHOTON
from scouting_sr.plugins.ecal.truth import SeedTask, particle_of


class Superclustering(SeedTask):
    FLAVOURS: ClassVar[tuple[int, ...]] = (PHOTON, ELECTRON, JET)

    channels: int = Field(64, ge=1, le=1024)
    pretraining: int = Field(60, ge=0, le=10_000)
    """Epochs on the simulator, each with new showers."""

    def label(self, batch: sr.Batch, partners: sr.Array, events: sr.Events) -> dict[str, sr.Columns]:
        members = batch.inputs["members"]
        particle = partners[members.owners]
        rows = events["clusters"].offsets[events["generated"].owners[particle]] + members["index"].astype(int)
        signal = (particle_of(events)[rows] == particle).astype("f4")
        return super().label(batch, partners, events) | {"members": {"signal": signal}}

    def fit(self, setup: sr.Setup, train: sr.Blocks) -> sr.Predictor:
        from scouting_sr.plugins.ecal.supercluster.clusterer import fitted

        return self.restore(setup, fitted(setup, train))

    def restore(self, setup: sr.Setup, state: Mapping[str, Any]) -> sr.Predictor:
        from scouting_sr.plugins.ecal.supercluster.clusterer import Clusterer

        return Clusterer(self, setup, state)

    def assess(self, setup: sr.Setup, state: Mapping[str, Any], evidence: sr.Evidence) -> sr.Assessment:
        from scouting_sr.plugins.ecal.supercluster.assessment import assess

        return assess(evidence)
