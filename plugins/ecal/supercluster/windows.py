"""A window round every seed, with its clusters and their hits."""

from collections.abc import Mapping

import numpy as np
from pydantic import Field

import scouting_sr as sr
from scouting_sr.plugins.ecal import clusters as clustering
from scouting_sr.plugins.ecal import faults
from scouting_sr.plugins.ecal.crystals import MOST_HITS, Crystal, Grid, hits_of, peaks_of
from scouting_sr.plugins.ecal.fields import READ
from scouting_sr.plugins.ecal.mustache import Tuning, mustache
from scouting_sr.plugins.ecal.seeds import FromSeeds, Seeded, published

MOST_MEMBERS = 64
BASELINES: dict[str, Tuning] = {"Mustache": "run3", "Mustache, Run 2": "run2"}
_SUMMARISED = ("energy", "et", "dEta", "dPhi", "dEnergy", "dEt")


class Claimed(sr.Fields):
    index: int = sr.field("", "The cluster's row in its event", dtype="int32")
    energy: float = sr.field("GeV", "Energy")
    eta: float = sr.field("", "Pseudorapidity")
    phi: float = sr.angle()


class Member(Claimed):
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


WINDOW = Seeded.specs() | {
    "count": sr.FieldSpec(description="Clusters in the window", input=sr.Log1p()),
    **{
        f"{name}{summary}": Member.specs()[name].replace(description=f"{summary} of the clusters' {name}")
        for name in _SUMMARISED
        for summary in ("Min", "Max", "Mean")
    },
}


def in_window(near: sr.Table) -> sr.Array:
    """The rectangle that DeepSC is trained with. It grows in eta, and shrinks in phi, away from the middle."""
    a, d_eta = np.abs(near["seedEta"]), near["dEta"]
    inside = (d_eta < 0.1 + a / 15) & (d_eta > -0.1 - 2 / 15 * np.maximum(a - 1.5, 0))
    return np.asarray(inside & (np.abs(near["dPhi"]) < 0.7 - a / 30))


def _claimed(near: sr.Table) -> sr.Table:
    return published(sr.Table({name: near[name] for name in Claimed.specs()}, near.offsets), parent=sr.OBJECTS)


class Windows(FromSeeds):
    grid: Grid = Field(default_factory=Grid)

    def schemas(self) -> Mapping[str, sr.Schema]:
        return {
            "members": Member.specs(),
            "crystals": Crystal.specs(),
            **dict.fromkeys(BASELINES.values(), Claimed.specs()),
        }

    def build(self, events: sr.Events) -> dict[str, sr.Table]:
        clusters = clustering.ranked(events)
        seeds = self.seeds(clusters)
        whole, *baselines = clustering.round_seeds(
            clusters, seeds["cluster"], in_window, *map(mustache, BASELINES.values())
        )
        members = whole.where(whole.positions < MOST_MEMBERS)
        hits, faulty = hits_of(clusters, events)
        counts, rows, owners = np.diff(hits.offsets), members["cluster"], members.owners
        hits = hits.where(hits.positions < MOST_HITS)
        crystals = sr.Table(
            self.grid.placed(hits, peaks_of(hits), clusters["eta"], clusters["phi"]), hits.offsets, "members"
        )
        members = members.with_columns(
            crystals=counts[rows],
            dEnergy=seeds["seedEnergy"][owners] - members["energy"],
            dEt=seeds["seedEt"][owners] - members["et"],
        )
        count = np.diff(members.offsets)
        summaries = {"count": count}
        for name in _SUMMARISED:
            summaries[f"{name}Min"] = np.minimum.reduceat(members[name], members.offsets[:-1])
            summaries[f"{name}Max"] = np.maximum.reduceat(members[name], members.offsets[:-1])
            summaries[f"{name}Mean"] = members.sums(members[name]) / count
        suspect = faulty | (counts > MOST_HITS) | faults.near_invalid_clusters(clusters, events)
        lossy = (members.sums(suspect[rows]) > 0) | (np.diff(whole.offsets) > count)
        return {
            sr.OBJECTS: published(seeds.with_columns(**summaries, flags=faults.as_flag(lossy))),
            "members": published(members, parent=sr.OBJECTS),
            "crystals": crystals.of_parents(rows),
            **dict(zip(BASELINES.values(), map(_claimed, baselines), strict=True)),
        }


class Mustaches(FromSeeds):
    """Windows that hold just what the Mustache accepts. They need no hits."""

    tuning: Tuning = "run3"

    def tables(self) -> Mapping[str, sr.Schema]:
        return {"clusters": READ["clusters"]}

    def schemas(self) -> Mapping[str, sr.Schema]:
        return {"members": Claimed.specs()}

    def build(self, events: sr.Events) -> dict[str, sr.Table]:
        clusters = clustering.ranked(events)
        seeds = self.seeds(clusters)
        (members,) = clustering.round_seeds(clusters, seeds["cluster"], mustache(self.tuning))
        lossy = members.sums(faults.near_invalid_clusters(clusters, events)[members["cluster"]]) > 0
        return {sr.OBJECTS: published(seeds.with_columns(flags=faults.as_flag(lossy))), "members": _claimed(members)}
