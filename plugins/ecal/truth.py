"""Which seed is a generated particle's. Only labels come from here."""

from collections.abc import Collection, Mapping
from typing import ClassVar

import numpy as np

import scouting_sr as sr
from scouting_sr.plugins.ecal.clusters import ranked
from scouting_sr.plugins.ecal.fields import TRUTH


def particle_of(events: sr.Events) -> sr.Array:
    """For each cluster of the file, the generated particle that it belongs to, or -1. That is the nearest one."""
    clusters, truth, generated = events["clusters"], events["cluster_truth"], events["generated"]
    if not np.array_equal(clusters.offsets, truth.offsets):
        cause = "The tables clusters and cluster_truth differ in length."
        raise sr.DataError(cause, "Give [cluster_truth] branches with one value per cluster.")
    signal = sr.usable(clusters) & sr.usable(truth) & (truth["isSignal"] > 0)
    found = np.full(clusters.size, -1)
    valid = sr.usable(generated)
    nearest = sr.simulation.members(generated.where(valid), clusters.where(signal), np.inf)
    found[signal] = np.append(np.flatnonzero(valid), -1)[nearest]
    return found


class SeedTask(sr.Task):
    """A particle labels the object that grew from its hardest cluster."""

    FLAVOURS: ClassVar[tuple[int, ...]]

    def check(self, fields: sr.Schema) -> None:
        if "seedIdx" not in fields:
            raise ValueError("the objects must have the field 'seedIdx'")

    def uses_match_radius(self) -> bool:
        return False

    def truth(self, fields: sr.Schema) -> Mapping[str, sr.Schema]:
        return TRUTH

    def truth_read(self, fields: sr.Schema) -> Collection[str]:
        return {*TRUTH["generated"], "isSignal"}

    def supported(self, online: Collection[str], truth: Mapping[str, Collection[str]]) -> Mapping[str, bool]:
        return {"energy": "generated" in truth}

    def pair(self, objects: sr.Table, events: sr.Events, radius: float | None) -> sr.Array:
        particle, order = particle_of(events), ranked(events)["source"]
        known = np.append(np.isin(np.abs(events["generated"]["flavour"]), self.FLAVOURS), False)
        particles, first = np.unique(particle[order], return_index=True)
        of_seed = np.full(len(particle), -1)
        of_seed[order[first]] = np.where(known[particles], particles, -1)
        return np.asarray(of_seed[events["clusters"].offsets[objects.owners] + objects["seedIdx"].astype(int)])

    def label(self, batch: sr.Batch, partners: sr.Array, events: sr.Events) -> dict[str, sr.Columns]:
        generated = events["generated"]
        labels = {name: generated[name][partners] for name in TRUTH["generated"] if name in generated}
        return {sr.OBJECTS: labels | {"flavour": np.abs(labels["flavour"])}}
