"""Matching seeds to generated particles. This gives labels only, and never a network's inputs.

A seed is a cluster above a threshold in ET. Each object is built around one seed. When a dataset is prepared, the core
calls `SeedTask.pair` to find each object's particle, and then `SeedTask.label`. `sr.Task` documents the methods.

A flavour is the kind of particle that made a shower: a photon, an electron or a jet.
"""

from collections.abc import Collection, Mapping
from typing import ClassVar

import numpy as np

import scouting_sr as sr
from scouting_sr.plugins.ecal.clusters import sorted_clusters
from scouting_sr.plugins.ecal.fields import TRUTH_TABLES


def particle_of_cluster(events: sr.Events) -> sr.Array:
    """Return for each cluster of the file the row of its generated particle, or -1.

    A cluster that is marked `isSignal` belongs to the nearest particle. The others are pile-up or noise.
    """
    clusters, truth, generated = events["clusters"], events["cluster_truth"], events["generated"]
    if not np.array_equal(clusters.offsets, truth.offsets):
        cause = "The tables clusters and cluster_truth differ in length."
        raise sr.DataError(cause, "Give [cluster_truth] branches with one value per cluster.")
    is_signal = sr.usable(clusters) & sr.usable(truth) & (truth["isSignal"] > 0)
    is_valid = sr.usable(generated)
    nearest = sr.simulation.members(generated.where(is_valid), clusters.where(is_signal), np.inf)
    # In an event with no valid particle `nearest` is -1, which picks the appended entry.
    valid_rows = np.append(np.flatnonzero(is_valid), -1)
    particle = np.full(clusters.size, -1)
    particle[is_signal] = valid_rows[nearest]
    return particle


class SeedTask(sr.Task):
    """The base of both ECAL tasks. A particle labels the object whose seed is the particle's highest-ET cluster."""

    FLAVOURS: ClassVar[tuple[int, ...]]
    """The flavours of the particles that are learned from."""

    def check(self, fields: sr.Schema) -> None:
        if "seedIdx" not in fields:
            raise ValueError("the objects must have the field 'seedIdx'")

    def uses_match_radius(self) -> bool:
        return False

    def truth(self, fields: sr.Schema) -> Mapping[str, sr.Schema]:
        return TRUTH_TABLES

    def truth_read(self, fields: sr.Schema) -> Collection[str]:
        """Return the names of the truth fields that are read from the files."""
        return {*TRUTH_TABLES["generated"], "isSignal"}

    def supported(self, online: Collection[str], truth: Mapping[str, Collection[str]]) -> Mapping[str, bool]:
        """Return whether the files have the generated particles, without which the energy cannot be learned."""
        return {"energy": "generated" in truth}

    def pair(self, objects: sr.Table, events: sr.Events, radius: float | None) -> sr.Array:
        """Return for each object the row of the generated particle whose highest-ET cluster is its seed, or -1."""
        particle = particle_of_cluster(events)
        by_falling_et = sorted_clusters(events)["source"]
        particles, first_occurrence = np.unique(particle[by_falling_et], return_index=True)
        hardest_cluster = by_falling_et[first_occurrence]

        # The index -1 means no particle, and picks the appended False.
        is_learned = np.append(np.isin(np.abs(events["generated"]["flavour"]), self.FLAVOURS), False)
        partner_of_cluster = np.full(len(particle), -1)
        partner_of_cluster[hardest_cluster] = np.where(is_learned[particles], particles, -1)
        seed_rows = events["clusters"].offsets[objects.owners] + objects["seedIdx"].astype(int)
        return np.asarray(partner_of_cluster[seed_rows])

    def label(self, batch: sr.Batch, partners: sr.Array, events: sr.Events) -> dict[str, sr.Columns]:
        """Label each object with the fields of its generated particle. The flavour loses its sign."""
        generated = events["generated"]
        labels = {name: generated[name][partners] for name in TRUTH_TABLES["generated"] if name in generated}
        labels["flavour"] = np.abs(labels["flavour"])
        return {sr.OBJECTS: labels}
