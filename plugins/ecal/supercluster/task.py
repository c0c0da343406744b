"""The task of the object type `supercluster`, which trains the network DeepSC.

A window is the set of clusters around one seed, a cluster above a threshold in ET. Its clusters are called members.

A task tells the core what is learned. The core calls `label` when it prepares a dataset, `fit` for a new predictor (the
torch module that goes from raw columns to outputs), `restore` for a stored one, and `assess` for the report. Modules
that import torch or matplotlib are imported inside the methods, so that commands start quickly.

`evidence` holds the labelled splits of the dataset, and a function that runs the model on them.
A flavour is the kind of particle that made a shower: a photon, an electron or a jet.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

import scouting_sr as sr
from scouting_sr.plugins.ecal.fields import ELECTRON, FLAVOURS, JET, PHOTON
from scouting_sr.plugins.ecal.truth import SeedTask, particle_of_cluster


class Superclustering(SeedTask):
    """Learns which clusters of a window belong to the seed's particle, and that particle's energy and flavour."""

    FLAVOURS: ClassVar[tuple[int, ...]] = (PHOTON, ELECTRON, JET)

    channels: int = Field(64, ge=1, le=1024)
    """The width of the network."""
    pretraining: int = Field(60, ge=0, le=10_000)
    """Epochs on the simulator, each with new showers."""

    def label(self, batch: sr.Batch, partners: sr.Array, events: sr.Events) -> dict[str, sr.Columns]:
        """Label the windows, and give each member a `signal` of 1 if it belongs to the window's particle.

        `partners` has the row of each window's generated particle.
        """
        members = batch.inputs["members"]
        particle = partners[members.owners]
        event = events["generated"].owners[particle]
        cluster_rows = events["clusters"].offsets[event] + members["index"].astype(int)
        is_signal = particle_of_cluster(events)[cluster_rows] == particle
        return super().label(batch, partners, events) | {"members": {"signal": is_signal.astype(np.float32)}}

    def fit(self, setup: sr.Setup, train: sr.Blocks) -> sr.Predictor:
        from scouting_sr.plugins.ecal.pretraining import fit_conditions

        flavour_shares = _flavour_shares(train)
        state = sr.networks.fit_inputs(setup, train, "seedEt")
        state["flavour_shares"] = flavour_shares
        state["conditions"] = fit_conditions(setup, train)
        return self.restore(setup, state)

    def restore(self, setup: sr.Setup, state: Mapping[str, Any]) -> sr.Predictor:
        from scouting_sr.plugins.ecal.supercluster.predictor import DeepSCPredictor

        return DeepSCPredictor(self, setup, state, channels=self.channels, pretraining_epochs=self.pretraining)

    def assess(self, setup: sr.Setup, state: Mapping[str, Any], evidence: sr.Evidence) -> sr.Assessment:
        from scouting_sr.plugins.ecal.supercluster.assessment import assess

        return assess(evidence)


def _flavour_shares(train: sr.Blocks) -> list[float]:
    """Return the weighted shares of photons, electrons and jets in the training split."""
    totals = np.zeros(len(FLAVOURS))
    for block in train():
        flavour = block.labels[sr.OBJECTS]["flavour"]
        totals += [block.meta["weight"][flavour == code].sum() for code in FLAVOURS.values()]
    photons, electrons, _ = totals
    if not photons and not electrons:
        raise sr.DataError("The training split has no photon and no electron.", "Check `flavour` under [generated].")
    return [float(share) for share in totals / totals.sum()]
