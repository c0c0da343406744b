"""The inputs and the outputs of the energy regression.

A shower is a supercluster with its crystal hits, and its raw energy is the sum of its clusters' energies. The
superclusters come from a `supercluster` model if one has run first, and otherwise from the Mustache, the geometric
algorithm of CMS. Each has a seed, its cluster of highest ET, and its clusters are called members.

The core calls `Showers.build` before the network (the DRN) runs, and `WithSeeds.finalise` after it. An `sr.Table` holds
flat columns whose rows are grouped, for example hits by shower. `owners` is each row's group, `positions` its place
within the group, and `sums` adds up over each group.
"""

from collections.abc import Mapping

import numpy as np
from pydantic import Field

import scouting_sr as sr
from scouting_sr.plugins.ecal import faults
from scouting_sr.plugins.ecal.clusters import select_around_seeds, sorted_clusters
from scouting_sr.plugins.ecal.crystals import MAX_HITS, Crystal, Grid, hardest_first, hits_by_cluster
from scouting_sr.plugins.ecal.mustache import Tuning, mustache_region
from scouting_sr.plugins.ecal.overlaps import propagate_flags, resolve_overlaps
from scouting_sr.plugins.ecal.seeds import SEED_INDEX, FromSeeds, Seeded, as_built_table
from scouting_sr.plugins.ecal.supercluster.cascade import CLUSTER_COLLECTION

SUPERCLUSTER_TYPE = "supercluster"
"""The name of the object type whose model may run first."""

# The tables that such a model adds to the events.
_EARLIER_SUPERCLUSTERS = sr.CORRECTED + SUPERCLUSTER_TYPE
_EARLIER_CLUSTERS = f"{_EARLIER_SUPERCLUSTERS}.{CLUSTER_COLLECTION}"


class Shower(Seeded):
    """A supercluster whose energy is to be measured."""

    rawEnergy: float = sr.field("GeV", "The sum of its clusters' energies", gt=0, input=sr.Log(), required=True)
    rawEt: float = sr.field("GeV", "Transverse raw energy", gt=0, input=sr.Log(), required=True)
    clusters: float = sr.field("", "Number of clusters", input=sr.Log1p())
    hits: int = sr.field("", "Number of valid hits", dtype="int32")
    mustacheEnergy: float = sr.field("GeV", "What the Mustache collects round the same seed")
    chained: float = sr.field("", "1 if the clusters are an earlier model's choice")


class ShowerCrystal(Crystal):
    """A hit of a shower. `seeded` is the fraction of its energy that belongs to the seed cluster."""

    logShare: float = sr.field("", "The share again, on another scale", input=sr.Log(floor=1e-5), formula="share")
    seeded: float = sr.field("", "How much of it is the seed cluster's", input=sr.Linear())
    absEta: float = sr.field("", "That of the seed", input=sr.Linear(), formula="object.absEta")
    endcap: float = sr.field("", "1 in an endcap", input=sr.Linear(), formula="object.endcap")


class Showers(FromSeeds):
    """Builds the DRN's inputs: one object for each supercluster, with its hits as "crystals"."""

    tuning: Tuning = "run3"
    """The parameters of the Mustache."""
    grid: Grid = Field(default_factory=Grid)

    def schemas(self) -> Mapping[str, sr.Schema]:
        return {"crystals": ShowerCrystal.specs()}

    def build(self, events: sr.Events) -> dict[str, sr.Table]:
        clusters = sorted_clusters(events)
        seeds, members = self._superclusters(clusters, events)
        cluster_hits, has_faulty_hits = hits_by_cluster(clusters, events)
        all_hits = _merge_hits(members, cluster_hits)
        hit_counts = np.diff(all_hits.offsets)

        hits = all_hits.where(all_hits.positions < MAX_HITS)
        seed_rows = seeds["cluster"]
        features = self.grid.crystal_features(hits, clusters["eta"][seed_rows], clusters["phi"][seed_rows])
        crystals = sr.Table(features | {"seeded": hits["seeded"]}, hits.offsets)

        has_faulty_member = members.sums(has_faulty_hits[members["cluster"]]) > 0
        flags = seeds["flags"] | faults.flag_where(has_faulty_member | (hit_counts > MAX_HITS), sr.Flag.BAD_PARTICLES)
        flags |= faults.flag_where(hit_counts == 0, sr.Flag.EMPTY_CLOUD)
        raw_energy = members.sums(clusters["energy"][members["cluster"]])
        showers = seeds.with_columns(
            rawEnergy=raw_energy,
            rawEt=raw_energy / np.cosh(seeds["absEta"]),
            clusters=np.diff(members.offsets),
            hits=hit_counts,
            chained=np.full(seeds.size, _EARLIER_SUPERCLUSTERS in events),
            flags=flags,
        )
        return {sr.OBJECTS: as_built_table(showers), "crystals": as_built_table(crystals, parent=sr.OBJECTS)}

    def _superclusters(self, clusters: sr.Table, events: sr.Events) -> tuple[sr.Table, sr.Table]:
        """Return the seeds that no higher-ET seed has taken, with `mustacheEnergy` and `flags`, and their members."""
        seeds = self.find_seeds(clusters)
        (mustaches,) = select_around_seeds(clusters, seeds["cluster"], mustache_region(self.tuning))
        if _EARLIER_SUPERCLUSTERS in events:
            members, in_doubt = _members_from_earlier_model(clusters, seeds, events)
        else:
            members, in_doubt = _members_from_mustache(clusters, seeds, mustaches, events)
        seeds = seeds.with_columns(
            mustacheEnergy=mustaches.sums(mustaches["energy"]),
            flags=faults.flag_where(in_doubt, sr.Flag.BAD_PARTICLES),
        )
        has_members = np.diff(members.offsets) > 0
        return seeds.where(has_members), members.of_parents(np.flatnonzero(has_members))


def _members_from_mustache(
    clusters: sr.Table, seeds: sr.Table, mustaches: sr.Table, events: sr.Events
) -> tuple[sr.Table, sr.Array]:
    """Return for each seed the clusters that its Mustache keeps, and whether an invalid cluster may affect them."""
    rank = seeds.positions
    flagged = mustaches.sums(faults.near_invalid_cluster(clusters, events)[mustaches["cluster"]]) > 0
    candidates = mustaches.with_columns(accepted=np.ones(mustaches.size, bool))
    in_doubt = propagate_flags(flagged, candidates, rank, clusters.size)
    return resolve_overlaps(mustaches, rank, clusters.size), in_doubt


def _members_from_earlier_model(clusters: sr.Table, seeds: sr.Table, events: sr.Events) -> tuple[sr.Table, sr.Array]:
    """Return for each seed the clusters of the earlier model's supercluster, and whether that one is flagged."""
    superclusters = events[_EARLIER_SUPERCLUSTERS]
    file_clusters = events["clusters"]
    seed_of_file_cluster = np.full(file_clusters.size, -1)
    seed_of_file_cluster[clusters["source"][seeds["cluster"]]] = np.arange(seeds.size)
    seed_of_supercluster = seed_of_file_cluster[file_clusters.offsets[superclusters.owners] + superclusters["seedIdx"]]

    # `superIdx` is the row, within its event, of a cluster's supercluster, or -1.
    super_index = events[_EARLIER_CLUSTERS]["superIdx"][clusters["source"]]
    member_rows = np.flatnonzero(super_index >= 0)
    supercluster_of_member = superclusters.offsets[clusters.owners[member_rows]] + super_index[member_rows]
    seed_of_member = seed_of_supercluster[supercluster_of_member]
    # The earlier model may have had a lower threshold for seeds.
    has_seed = seed_of_member >= 0
    members = sr.Table.grouped({"cluster": member_rows[has_seed]}, seed_of_member[has_seed], seeds.size)

    in_doubt = np.zeros(seeds.size, bool)
    is_flagged = faults.may_have_wrong_clusters(superclusters) & (seed_of_supercluster >= 0)
    in_doubt[seed_of_supercluster[is_flagged]] = True
    return members, in_doubt


def _merge_hits(members: sr.Table, cluster_hits: sr.Table) -> sr.Table:
    """Return each shower's hits by falling energy. A crystal that several of its clusters share becomes one hit."""
    fractions = cluster_hits.of_parents(members["cluster"])
    member = fractions.owners
    shower = members.owners[member]
    # One integer for each pair of shower and hit lets `np.unique` find the shared crystals.
    n_hits = fractions["hit"].max(initial=0) + 1
    _, first_row, merged_row = np.unique(shower * n_hits + fractions["hit"], return_index=True, return_inverse=True)

    energy = np.bincount(merged_row, fractions["energy"], len(first_row))
    belongs_to_seed = (members.positions == 0)[member]
    seed_energy = np.bincount(merged_row, fractions["energy"] * belongs_to_seed, len(first_row))
    columns = {name: column[first_row] for name, column in fractions.columns.items()}
    columns |= {"energy": energy, "seeded": seed_energy / energy}
    n_showers = len(members.offsets) - 1
    return hardest_first(sr.Table.grouped(columns, shower[first_row], n_showers))


class WithSeeds(sr.Part):
    """The last step of the energy regression, which writes each shower's energy with the index of its seed.

    A shower that the network cannot measure, such as one with no valid hit, keeps its raw energy.
    """

    def columns(self) -> Mapping[str, sr.Schema]:
        energy = sr.FieldSpec(unit="GeV", description="The energy at the vertex, taken as a photon's")
        error = sr.FieldSpec(unit="GeV", description="68% of photons are within this of their true energy")
        return {sr.OBJECTS: {"seedIdx": SEED_INDEX, "energy": energy, "energyErr": error}}

    def finalise(self, outputs: sr.Table, scored: sr.Batch, events: sr.Events) -> dict[str, sr.Table]:
        energy = np.where(np.isfinite(outputs["energy"]), outputs["energy"], outputs["rawEnergy"])
        return {sr.OBJECTS: faults.append_invalid_clusters(outputs.with_columns(energy=energy), events)}
