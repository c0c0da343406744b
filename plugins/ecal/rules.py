"""Checks that the tables of a file agree with each other. Each is an `sr.Rule`.

The core runs them when it reads a file. `broken` returns which rows fail the check. `about` returns the checked field,
and the words that follow "3 values of FIELD" in the message. A failing row is flagged, and a file with many is refused.
A link gives a fraction of one hit's energy to one cluster.

A flavour is the kind of particle that made a shower: a photon, an electron or a jet.
"""

import math

import numpy as np
from pydantic import Field

import scouting_sr as sr
from scouting_sr.plugins.ecal.crystals import Grid
from scouting_sr.plugins.ecal.fields import BARREL_ETA, FLAVOURS, FRACTION_TOLERANCE
from scouting_sr.plugins.ecal.links import valid_links

_CORE_SHARE = 0.15
"""A hit with more than this share of a cluster's energy is in the cluster's core."""
_MAX_CORE_DISTANCE = 6
"""A core hit lies within this many crystals of its cluster."""
_MAX_MOMENTUM_FACTOR = 3
_MAX_ETA = 10


class LinksGiveTheEnergy(sr.Part):
    """A cluster's energy is the sum of its fractions of hits."""

    def about(self) -> tuple[str, str]:
        problem = f"differ by over {FRACTION_TOLERANCE:.0%} from the sum of their links' fractions of hits"
        return "clusters.energy", problem

    def broken(self, events: sr.Events) -> sr.Array:
        links = valid_links(events)
        clusters = events["clusters"]
        linked_energy = np.bincount(links["cluster"], links["energy"], clusters.size)
        stated_energy = np.where(sr.usable(clusters), clusters["energy"], 1)
        return np.asarray(np.abs(linked_energy / stated_energy - 1) > FRACTION_TOLERANCE)


class HitsAreSharedOnce(sr.Part):
    """The fractions of one hit's energy that the clusters get add up to at most 1."""

    def about(self) -> tuple[str, str]:
        return "hits.energy", "are shared out in fractions that add up to more than 1"

    def broken(self, events: sr.Events) -> sr.Array:
        links = valid_links(events)
        return np.bincount(links["hit"], links["fraction"], events["hits"].size) > 1 + FRACTION_TOLERANCE


class HitsLieAtTheirClusters(sr.Part):
    """A barrel hit's indices are those of a crystal, and a cluster's core hits are close to its eta and phi."""

    grid: Grid = Field(default_factory=Grid)

    def about(self) -> tuple[str, str]:
        return "hits.ieta", "are, with their iphi and iz, no crystal, or not where their cluster is"

    def broken(self, events: sr.Events) -> sr.Array:
        hits = events["hits"]
        clusters = events["clusters"]
        no_such_ring = (hits["ieta"] == 0) | (np.abs(hits["ieta"]) > max(self.grid.eta_cracks))
        is_broken = (hits["iz"] == 0) & (no_such_ring | (hits["iphi"] > self.grid.phi_crystals))

        links = valid_links(events)
        in_core = links["energy"] > _CORE_SHARE * clusters["energy"][links["cluster"]]
        core = links.where(sr.usable(clusters)[links["cluster"]] & in_core)
        hit_iz = hits["iz"][core["hit"]]
        # `iz` is 0 in the barrel, and -1 or 1 in an endcap.
        in_other_part = hit_iz != clusters["iz"][core["cluster"]]
        is_broken[core["hit"][in_other_part]] = True

        barrel_core = core.where(hit_iz == 0)
        too_far = self._distances(barrel_core, hits, clusters) > _MAX_CORE_DISTANCE
        is_broken[barrel_core["hit"][too_far]] = True
        return np.asarray(is_broken)

    def _distances(self, links: sr.Table, hits: sr.Table, clusters: sr.Table) -> sr.Array:
        """Return for each barrel link the distance in crystals from hit to cluster: the larger of eta and phi."""
        hit, cluster = links["hit"], links["cluster"]
        d_eta = hits["ieta"][hit] - clusters["eta"][cluster] * (max(self.grid.eta_cracks) / BARREL_ETA)
        # iphi may start at any phi, so each hit's offset is compared with that of the first one in its event.
        phi_offset = hits["iphi"][hit] * (math.tau / self.grid.phi_crystals) - clusters["phi"][cluster]
        _, first_of_event, event = np.unique(hits.owners[hit], return_index=True, return_inverse=True)
        d_phi = sr.wrap(phi_offset - phi_offset[first_of_event[event]]) * (self.grid.phi_crystals / math.tau)
        return np.asarray(np.maximum(np.abs(d_eta), np.abs(d_phi)))


class FlavoursAreKnown(sr.Part):
    """A generated particle is a photon, an electron or a jet."""

    def about(self) -> tuple[str, str]:
        return "generated.flavour", "are none of 22, 11, -11 and 0"

    def broken(self, events: sr.Events) -> sr.Array:
        return ~np.isin(np.abs(events["generated"]["flavour"]), list(FLAVOURS.values()))


class MomentaFitTheEnergies(sr.Part):
    """A generated particle's momentum is about its energy. This catches the two being in different units."""

    def about(self) -> tuple[str, str]:
        return "generated.pt", f"differ from energy / cosh(eta) by over a factor of {_MAX_MOMENTUM_FACTOR}"

    def broken(self, events: sr.Events) -> sr.Array:
        generated = events["generated"]
        # An invalid eta could overflow the cosh.
        momentum = generated["pt"] * np.cosh(np.clip(generated["eta"], -_MAX_ETA, _MAX_ETA))
        too_high = momentum > _MAX_MOMENTUM_FACTOR * generated["energy"]
        too_low = _MAX_MOMENTUM_FACTOR * momentum < generated["energy"]
        return np.asarray(too_high | too_low)


def rules(grid: Grid) -> tuple[sr.Rule, ...]:
    """Return all the rules, for a detector with this grid of crystals."""
    return (
        LinksGiveTheEnergy(),
        HitsAreSharedOnce(),
        HitsLieAtTheirClusters(grid=grid),
        FlavoursAreKnown(),
        MomentaFitTheEnergies(),
    )
