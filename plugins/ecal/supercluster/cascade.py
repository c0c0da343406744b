"""The last step of superclustering, which turns overlapping windows into superclusters that share no cluster.

A window is the set of clusters around one seed, a cluster above a threshold in ET. Its clusters are called members.
After the network DeepSC has scored the members, the core calls `Cascade.finalise`. There, `outputs` has a row for each
window, and `scored` is the batch of windows with the scores attached. The Mustache, the geometric algorithm, uses the
same step without scores.

A flavour is the kind of particle that made a shower: a photon, an electron or a jet.
"""

from collections.abc import Mapping

import numpy as np
from pydantic import Field

import scouting_sr as sr
from scouting_sr.plugins.ecal.clusters import sum_clusters
from scouting_sr.plugins.ecal.faults import append_invalid_clusters, flag_where, may_have_wrong_clusters
from scouting_sr.plugins.ecal.fields import FLAVOURS
from scouting_sr.plugins.ecal.overlaps import propagate_flags, resolve_overlaps
from scouting_sr.plugins.ecal.seeds import SEED_INDEX

CLUSTER_COLLECTION = "Cluster"
"""The second collection that is written. It has one row for each cluster of the file."""

FLAVOUR_SCORES = [f"{name}Score" for name in FLAVOURS]

SCORE_THRESHOLD = 0.5
"""A window accepts the clusters to which DeepSC gives a higher score."""


def accepted_members(scored: sr.Batch) -> sr.Table:
    """Return the members that each window accepts, before overlaps are resolved."""
    return scored.inputs["members"].where(_is_accepted(scored))


def _is_accepted(scored: sr.Batch) -> sr.Array:
    """Return for each member whether its window accepts it. Without a network, all are accepted."""
    members = scored.inputs["members"]
    member_outputs = scored.inputs.get(f"{sr.OUTPUTS}.members")
    if member_outputs is None:
        return np.ones(members.size, bool)
    is_accepted: sr.Array = member_outputs["score"] > SCORE_THRESHOLD
    # A window keeps its seed, and so its row, even if the scores are NaN.
    is_accepted[members.offsets[:-1]] = True
    return is_accepted


class Cascade(sr.Part):
    """Makes the superclusters of each event. Windows take their clusters in the order of falling seed ET.

    A window may take the seed of a later window, which then gives no supercluster.
    """

    learned: bool = True
    """Whether a network has given an energy correction and flavour scores."""
    least_et: float = Field(0.0, ge=0)
    """Superclusters with less transverse energy than this, in GeV, are not written."""

    def columns(self) -> Mapping[str, sr.Schema]:
        fields = {
            "seedIdx": SEED_INDEX,
            "rawEnergy": sr.FieldSpec(unit="GeV", description="The sum of its clusters' energies"),
            "eta": sr.FieldSpec(description="Energy-weighted mean of its clusters'"),
            "phi": sr.FieldSpec(unit="rad", description="The same"),
        }
        if self.learned:
            energy = sr.FieldSpec(unit="GeV", description="Corrected to an electron's or photon's at the vertex")
            score = sr.FieldSpec(description="Probability, if the three were equally common")
            fields |= {"energy": energy, **dict.fromkeys(FLAVOUR_SCORES, score)}
        super_index = sr.FieldSpec(description="The row of its supercluster, or -1", dtype="int32")
        return {sr.OBJECTS: fields, CLUSTER_COLLECTION: {"superIdx": super_index}}

    def finalise(self, outputs: sr.Table, scored: sr.Batch, events: sr.Events) -> dict[str, sr.Table]:
        clusters = events["clusters"]
        # `corrected` marks the windows that were processed. They are sorted by seed ET, so their position is their
        # rank.
        windows = outputs.where(outputs["corrected"])
        rank = windows.positions
        candidates = scored.inputs["members"]
        event = windows.owners[candidates.owners]
        cluster_rows = clusters.offsets[event] + candidates["index"].astype(int)
        candidates = candidates.with_columns(cluster=cluster_rows, accepted=_is_accepted(scored))

        members = resolve_overlaps(candidates.where(candidates["accepted"]), rank, clusters.size)
        in_doubt = propagate_flags(may_have_wrong_clusters(windows), candidates, rank, clusters.size)
        flags = windows["flags"] | flag_where(in_doubt, sr.Flag.BAD_PARTICLES)
        superclusters = windows.with_columns(**sum_clusters(members), flags=flags)
        if self.learned:
            superclusters = superclusters.with_columns(energy=superclusters["rawEnergy"] * superclusters["correction"])

        # A window that has lost its seed has no energy, so this drops it too.
        is_written = superclusters["rawEnergy"] / np.cosh(superclusters["eta"]) > self.least_et
        # Keep the superclusters above the threshold, and give each cluster its supercluster's row in the event, or -1.
        written = superclusters.where(is_written)
        super_index_of_window = np.full(windows.size, -1)
        super_index_of_window[is_written] = written.positions
        super_index = np.full(clusters.size, -1)
        super_index[members["cluster"]] = super_index_of_window[members.owners]
        return {
            sr.OBJECTS: append_invalid_clusters(written, events),
            CLUSTER_COLLECTION: sr.Table({"superIdx": super_index}, clusters.offsets),
        }
