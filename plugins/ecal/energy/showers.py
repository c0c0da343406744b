"""Superclusters with their hits: an earlier model's if there is one, and otherwise the Mustache's."""

from collections.abc import Mapping

import numpy as np
from pydantic import Field

import scouting_sr as sr
from scouting_sr.plugins.ecal import clusters as clustering
from scouting_sr.plugins.ecal import faults
from scouting_sr.plugins.ecal.crystals import MOST_HITS, Crystal, Grid, hardest_first, hits_of, peaks_of
from scouting_sr.plugins.ecal.mustache import Tuning, mustache
from scouting_sr.plugins.ecal.seeds import SEED_INDEX, FromSeeds, Seeded, published
from scouting_sr.plugins.ecal.supercluster.cascade import CLUSTERS

STAGE = "supercluster"


class Shower(Seeded):
    rawEnergy: float = sr.field("GeV", "The sum of its clusters' energies", gt=0, input=sr.Log(), required=True)
    rawEt: float = sr.field("GeV", "Transverse raw energy", gt=0, input=sr.Log(), required=True)
    clusters: float = sr.field("", "Number of clusters", input=sr.Log1p())
    hits: int = sr.field("", "Number of valid hits", dtype="int32")
    mustacheEnergy: float = sr.field("GeV", "What the Mustache collects round the same seed")
    chained: float = sr.field("", "1 if the clusters are an earlier model's choice")


class ShowerCrystal(Crystal):
    logShare: float = sr.field("", "The share again, on another scale", input=sr.Log(floor=1e-5), formula="share")
    seeded: float = sr.field("", "How much of it is the seed cluster's", input=sr.Linear())
    absEta: float = sr.field("", "That of the seed", input=sr.Linear(), formula="object.absEta")
    endcap: float = sr.field("", "1 in an endcap", input=sr.Linear(), formula="object.endcap")


class Showers(FromSeeds):
    tuning: Tuning = "run3"
    grid: Grid = Field(default_factory=Grid)

    def schemas(self) -> Mapping[str, sr.Schema]:
        return {"crystals": ShowerCrystal.specs()}

    def build(self, events: sr.Events) -> dict[str, sr.Table]:
        clusters, chained = clustering.ranked(events), sr.CORRECTED + STAGE in events
        seeds = self.seeds(clusters)
        (mustaches,) = clustering.round_seeds(clusters, seeds["cluster"], mustache(self.tuning))
        if chained:
            members, in_doubt = _chosen(clusters, seeds, events)
        else:
            members, in_doubt = _settled_mustaches(clusters, seeds, mustaches, events)
        alive = np.diff(members.offsets) > 0
        seeds = seeds.with_columns(mustacheEnergy=mustaches.sums(mustaches["energy"])).where(alive)
        members = members.of_parents(np.flatnonzero(alive))
        hits, faulty = hits_of(clusters, events)
        merged = _merged(members, hits)
        crystals = merged.where(merged.positions < MOST_HITS)
        rows = seeds["cluster"]
        placed = self.grid.placed(crystals, peaks_of(crystals), clusters["eta"][rows], clusters["phi"][rows])
        raw, count = members.sums(clusters["energy"][members["cluster"]]), np.diff(merged.offsets)
        lossy = in_doubt[alive] | (members.sums(faulty[members["cluster"]]) > 0) | (count > MOST_HITS)
        own = {
            "rawEnergy": raw,
            "rawEt": raw / np.cosh(seeds["absEta"]),
            "clusters": np.diff(members.offsets),
            "hits": count,
            "chained": np.full(seeds.size, chained),
            "flags": faults.as_flag(lossy) | (count == 0) * np.uint8(sr.Flag.EMPTY_CLOUD),
        }
        return {
            sr.OBJECTS: published(seeds.with_columns(**own)),
            "crystals": published(
                sr.Table(placed | {"seeded": crystals["seeded"]}, crystals.offsets), parent=sr.OBJECTS
            ),
        }


def _settled_mustaches(
    clusters: sr.Table, seeds: sr.Table, mustaches: sr.Table, events: sr.Events
) -> tuple[sr.Table, sr.Array]:
    """For each seed, the clusters that its Mustache keeps, and whether an invalid cluster puts them in doubt."""
    flagged = mustaches.sums(faults.near_invalid_clusters(clusters, events)[mustaches["cluster"]]) > 0
    candidates, turn = mustaches.with_columns(accepted=np.ones(mustaches.size, bool)), seeds.positions
    in_doubt = faults.through_cascade(flagged, candidates, turn, clusters.size)
    return clustering.settled(mustaches, turn, clusters.size), in_doubt


def _chosen(clusters: sr.Table, seeds: sr.Table, events: sr.Events) -> tuple[sr.Table, sr.Array]:
    """For each seed, the clusters of the earlier model's supercluster that grew from it, and whether it is flagged."""
    supers, index = events[sr.CORRECTED + STAGE], events[f"{sr.CORRECTED}{STAGE}.{CLUSTERS}"]["superIdx"]
    seed_of_source = np.full(events["clusters"].size, -1)
    seed_of_source[clusters["source"][seeds["cluster"]]] = np.arange(seeds.size)
    seed_of_super = seed_of_source[events["clusters"].offsets[supers.owners] + supers["seedIdx"]]
    taken = np.flatnonzero(index[clusters["source"]] >= 0)
    seed = seed_of_super[supers.offsets[clusters.owners[taken]] + index[clusters["source"][taken]]]
    flagged = np.zeros(seeds.size, bool)
    flagged[seed_of_super[faults.is_flagged(supers) & (seed_of_super >= 0)]] = True
    return sr.Table.grouped({"cluster": taken[seed >= 0]}, seed[seed >= 0], seeds.size), flagged


def _merged(members: sr.Table, hits: sr.Table) -> sr.Table:
    """Each supercluster's crystals, once each, although several of its clusters may share one."""
    parts = hits.of_parents(members["cluster"])
    shower, stride = members.owners[parts.owners], parts["hit"].max(initial=0) + 1
    _, first, crystal = np.unique(shower * stride + parts["hit"], return_index=True, return_inverse=True)
    energy = np.bincount(crystal, parts["energy"], len(first))
    seeded = np.bincount(crystal, parts["energy"] * (members.positions == 0)[parts.owners], len(first))
    columns = {name: column[first] for name, column in parts.columns.items()}
    columns |= {"energy": energy, "seeded": seeded / energy}
    return hardest_first(sr.Table.grouped(columns, shower[first], len(members.offsets) - 1))


class WithSeeds(sr.Part):
    """A shower that the network cannot measure, such as one with no valid hit, keeps its raw energy."""

    def columns(self) -> Mapping[str, sr.Schema]:
        energy = sr.FieldSpec(unit="GeV", description="The energy at the vertex, taken as a photon's")
        error = sr.FieldSpec(unit="GeV", description="68% of photons are within this of their true energy")
        return {sr.OBJECTS: {"seedIdx": SEED_INDEX, "energy": energy, "energyErr": error}}

    def finalise(self, outputs: sr.Table, scored: sr.Batch, events: sr.Events) -> dict[str, sr.Table]:
        energy = np.where(np.isfinite(outputs["energy"]), outputs["energy"], outputs["rawEnergy"])
        return {sr.OBJECTS: faults.with_invalid_clusters(outputs.with_columns(energy=energy), events)}
