"""What must hold between the tables of a file."""

import math

import numpy as np
from pydantic import Field

import scouting_sr as sr
from scouting_sr.plugins.ecal.crystals import Grid
from scouting_sr.plugins.ecal.fields import BARREL, FLAVOURS, TOLERANCE, sound_links

_CORE, _CRYSTALS_OFF = 0.15, 6
"""A hit with this share of its cluster lies within so many crystals of it."""


class LinksGiveTheEnergy(sr.Part):
    def about(self) -> tuple[str, str]:
        return "clusters.energy", f"differ by over {TOLERANCE:.0%} from the sum of their links' fractions of hits"

    def broken(self, events: sr.Events) -> sr.Array:
        links, clusters = sound_links(events), events["clusters"]
        total = np.bincount(links["cluster"], links["energy"], clusters.size)
        return np.asarray(np.abs(total / np.where(sr.usable(clusters), clusters["energy"], 1) - 1) > TOLERANCE)


class HitsAreSharedOnce(sr.Part):
    def about(self) -> tuple[str, str]:
        return "hits.energy", "are shared out in fractions that add up to more than 1"

    def broken(self, events: sr.Events) -> sr.Array:
        links = sound_links(events)
        return np.bincount(links["hit"], links["fraction"], events["hits"].size) > 1 + TOLERANCE


class HitsLieAtTheirClusters(sr.Part):
    """iphi may start anywhere, so its offset from phi is held against that of the event's first barrel hit."""

    grid: Grid = Field(default_factory=Grid)

    def about(self) -> tuple[str, str]:
        return "hits.ieta", "are, with their iphi and iz, no crystal, or not where their cluster is"

    def broken(self, events: sr.Events) -> sr.Array:
        hits, clusters, links = events["hits"], events["clusters"], sr.Table(sound_links(events))
        rings, around = max(self.grid.eta_cracks), self.grid.phi_crystals
        found = (hits["iz"] == 0) & ((hits["ieta"] == 0) | (np.abs(hits["ieta"]) > rings) | (hits["iphi"] > around))
        cluster = links["cluster"]
        core = links.where(sr.usable(clusters)[cluster] & (links["energy"] > _CORE * clusters["energy"][cluster]))
        found[core["hit"][hits["iz"][core["hit"]] != clusters["iz"][core["cluster"]]]] = True
        barrel = core.where(hits["iz"][core["hit"]] == 0)
        hit, cluster = barrel["hit"], barrel["cluster"]
        offset = hits["iphi"][hit] * (math.tau / around) - clusters["phi"][cluster]
        _, first, event = np.unique(hits.owners[hit], return_index=True, return_inverse=True)
        across = sr.wrap(offset - offset[first[event]]) * (around / math.tau)
        along = hits["ieta"][hit] - clusters["eta"][cluster] * (rings / BARREL)
        found[hit[np.maximum(np.abs(along), np.abs(across)) > _CRYSTALS_OFF]] = True
        return np.asarray(found)


class FlavoursAreKnown(sr.Part):
    def about(self) -> tuple[str, str]:
        return "generated.flavour", "are none of 22, 11, -11 and 0"

    def broken(self, events: sr.Events) -> sr.Array:
        return ~np.isin(np.abs(events["generated"]["flavour"]), list(FLAVOURS.values()))


class MomentaFitTheEnergies(sr.Part):
    def about(self) -> tuple[str, str]:
        return "generated.pt", "differ from energy / cosh(eta) by over a factor of 3"

    def broken(self, events: sr.Events) -> sr.Array:
        generated = events["generated"]
        momentum = generated["pt"] * np.cosh(np.clip(generated["eta"], -10, 10))
        return np.asarray((momentum > 3 * generated["energy"]) | (3 * momentum < generated["energy"]))


def rules(grid: Grid) -> tuple[sr.Rule, ...]:
    hits = (LinksGiveTheEnergy(), HitsAreSharedOnce(), HitsLieAtTheirClusters(grid=grid))
    return (*hits, FlavoursAreKnown(), MomentaFitTheEnergies())
