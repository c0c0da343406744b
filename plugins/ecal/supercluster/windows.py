"""Builders that open a window around every seed, and fill it with clusters and their hits.

A window is the set of clusters around one seed, a cluster above a threshold in ET. Its clusters are called members. The
core calls `build` on each chunk of events, to make the objects from the file's clusters and hits. `Windows` does so for
the network DeepSC, and `Mustaches` for the Mustache, the geometric algorithm of CMS.

An `sr.Table` holds flat columns whose rows are grouped, for example members by window. `owners` is each row's group,
`positions` its place within the group, and `sums` adds up over each group.
"""

from collections.abc import Mapping

import numpy as np
from pydantic import Field

import scouting_sr as sr
from scouting_sr.plugins.ecal.clusters import select_around_seeds, sorted_clusters
from scouting_sr.plugins.ecal.crystals import MAX_HITS, Crystal, Grid, hits_by_cluster
from scouting_sr.plugins.ecal.faults import flag_where, near_invalid_cluster
from scouting_sr.plugins.ecal.fields import RECO_TABLES
from scouting_sr.plugins.ecal.mustache import Tuning, mustache_region
from scouting_sr.plugins.ecal.seeds import FromSeeds, Seeded, as_built_table

MAX_MEMBERS = 64
"""DeepSC sees at most this many clusters of a window, those of highest ET."""

_BASELINE_TUNINGS: tuple[Tuning, ...] = ("run3", "run2")
"""For the report, a table under each of these names holds what that Mustache takes around the same seed."""
_SUMMARISED_FIELDS = ("energy", "et", "dEta", "dPhi", "dEnergy", "dEt")
"""A window has the minimum, maximum and mean of each of these fields of its members."""


class MustacheMember(sr.Fields):
    """A cluster inside a seed's Mustache."""

    index: int = sr.field("", "The cluster's row in its event", dtype="int32")
    energy: float = sr.field("GeV", "Energy")
    eta: float = sr.field("", "Pseudorapidity")
    phi: float = sr.angle()


class Member(MustacheMember):
    """A cluster inside DeepSC's window.

    The magnetic field bends a particle by an angle that goes as 1 / ET, so `kick` is about the same for soft and hard
    clusters that were radiated at the same place.
    """

    energy: float = sr.field("GeV", "Energy", input=sr.Log())
    et: float = sr.field("GeV", "Transverse energy", input=sr.Log())
    isSeed: float = sr.field("", "1 for the seed, which comes first", input=sr.Linear())
    crystals: float = sr.field("", "Number of hits", input=sr.Log1p())
    dEta: float = sr.field("", "From the seed, towards higher abs(eta)", input=sr.Log1p(scale=0.02))
    dPhi: float = sr.field("rad", "From the seed", input=sr.Log1p(scale=0.05))
    dEnergy: float = sr.field("GeV", "The seed's energy less this one's", input=sr.Log1p())
    dEt: float = sr.field("GeV", "The same in transverse energy", input=sr.Log1p())
    offEta: float = sr.field("", "The size of dEta", input=sr.Log1p(scale=0.01), formula="abs(dEta)")
    offPhi: float = sr.field("rad", "The size of dPhi", input=sr.Log1p(scale=0.05), formula="abs(dPhi)")
    kick: float = sr.field(
        "GeV rad", "What a bend in the field leaves constant", input=sr.Log1p(scale=0.1), formula="et * dPhi"
    )


_SUMMARY_FIELDS = {
    f"{name}{statistic}": Member.specs()[name].replace(description=f"{statistic} of the clusters' {name}")
    for name in _SUMMARISED_FIELDS
    for statistic in ("Min", "Max", "Mean")
}
WINDOW = {
    **Seeded.specs(),
    "count": sr.FieldSpec(description="Clusters in the window", input=sr.Log1p()),
    **_SUMMARY_FIELDS,
}
"""The fields of one of DeepSC's windows."""


def deepsc_region(neighbours: sr.Table) -> sr.Array:
    """Return which neighbours are in DeepSC's rectangle. With abs(eta) it gets wider in eta and narrower in phi."""
    abs_eta = np.abs(neighbours["seedEta"])
    max_d_eta = 0.1 + abs_eta / 15
    min_d_eta = -0.1 - 2 / 15 * np.maximum(abs_eta - 1.5, 0)
    max_d_phi = 0.7 - abs_eta / 30
    within_eta = (min_d_eta < neighbours["dEta"]) & (neighbours["dEta"] < max_d_eta)
    return np.asarray(within_eta & (np.abs(neighbours["dPhi"]) < max_d_phi))


class Windows(FromSeeds):
    """Builds DeepSC's inputs: for each seed a window, its clusters as "members", and their hits as "crystals"."""

    grid: Grid = Field(default_factory=Grid)

    def schemas(self) -> Mapping[str, sr.Schema]:
        baselines: dict[str, sr.Schema] = dict.fromkeys(_BASELINE_TUNINGS, MustacheMember.specs())
        return {"members": Member.specs(), "crystals": Crystal.specs(), **baselines}

    def build(self, events: sr.Events) -> dict[str, sr.Table]:
        clusters = sorted_clusters(events)
        seeds = self.find_seeds(clusters)
        baseline_regions = [mustache_region(tuning) for tuning in _BASELINE_TUNINGS]
        all_members, *baselines = select_around_seeds(clusters, seeds["cluster"], deepsc_region, *baseline_regions)

        all_hits, has_faulty_hits = hits_by_cluster(clusters, events)
        hit_counts = np.diff(all_hits.offsets)
        hits = all_hits.where(all_hits.positions < MAX_HITS)
        features = self.grid.crystal_features(hits, clusters["eta"], clusters["phi"])
        crystals_by_cluster = sr.Table(features, hits.offsets, "members")

        members = all_members.where(all_members.positions < MAX_MEMBERS)
        window = members.owners
        members = members.with_columns(
            crystals=hit_counts[members["cluster"]],
            dEnergy=seeds["seedEnergy"][window] - members["energy"],
            dEt=seeds["seedEt"][window] - members["et"],
        )

        cluster_is_suspect = has_faulty_hits | (hit_counts > MAX_HITS) | near_invalid_cluster(clusters, events)
        has_suspect_member = members.sums(cluster_is_suspect[members["cluster"]]) > 0
        is_truncated = np.diff(all_members.offsets) > MAX_MEMBERS
        flags = flag_where(has_suspect_member | is_truncated, sr.Flag.BAD_PARTICLES)

        tables = {
            sr.OBJECTS: as_built_table(seeds.with_columns(**_summaries(members), flags=flags)),
            "members": as_built_table(members, parent=sr.OBJECTS),
            "crystals": crystals_by_cluster.of_parents(members["cluster"]),
        }
        for tuning, baseline in zip(_BASELINE_TUNINGS, baselines, strict=True):
            tables[tuning] = _mustache_members(baseline)
        return tables


class Mustaches(FromSeeds):
    """Builds windows whose "members" are just the clusters that the Mustache accepts. It needs no hits."""

    tuning: Tuning = "run3"

    def tables(self) -> Mapping[str, sr.Schema]:
        return {"clusters": RECO_TABLES["clusters"]}

    def schemas(self) -> Mapping[str, sr.Schema]:
        return {"members": MustacheMember.specs()}

    def build(self, events: sr.Events) -> dict[str, sr.Table]:
        clusters = sorted_clusters(events)
        seeds = self.find_seeds(clusters)
        (members,) = select_around_seeds(clusters, seeds["cluster"], mustache_region(self.tuning))
        has_suspect_member = members.sums(near_invalid_cluster(clusters, events)[members["cluster"]]) > 0
        windows = seeds.with_columns(flags=flag_where(has_suspect_member, sr.Flag.BAD_PARTICLES))
        return {sr.OBJECTS: as_built_table(windows), "members": _mustache_members(members)}


def _summaries(members: sr.Table) -> sr.Columns:
    """Return each window's number of members, and the minimum, maximum and mean of their fields."""
    count = np.diff(members.offsets)
    # `reduceat` is wrong for an empty group, but every window has its seed.
    starts = members.offsets[:-1]
    summaries = {"count": count}
    for name in _SUMMARISED_FIELDS:
        summaries[f"{name}Min"] = np.minimum.reduceat(members[name], starts)
        summaries[f"{name}Max"] = np.maximum.reduceat(members[name], starts)
        summaries[f"{name}Mean"] = members.sums(members[name]) / count
    return summaries


def _mustache_members(neighbours: sr.Table) -> sr.Table:
    """Return the neighbours with only the fields of `MustacheMember`, as a table below the objects."""
    columns = {name: neighbours[name] for name in MustacheMember.specs()}
    return as_built_table(sr.Table(columns, neighbours.offsets), parent=sr.OBJECTS)
