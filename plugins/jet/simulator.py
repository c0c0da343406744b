"""Toy jets from 15 GeV to 3 TeV. A jet is the sum of each view's candidates in a cone round the true direction."""

import numpy as np

import scouting_sr as sr
from scouting_sr import simulation as toy


class JetSimulator(sr.Part):
    radius: float = 0.5

    def generate(self, rng: np.random.Generator, events: int, settings: toy.Settings) -> toy.Generated:
        jets = toy.back_to_back(rng, events, settings, pt=(15, 3000), eta=2.7)
        counts = 2 + rng.poisson(2.2 * jets["pt"] ** 0.42)
        owner = np.repeat(np.arange(jets.size), counts)
        share = rng.gamma(0.6, size=len(owner)) + 1e-3
        share /= np.bincount(owner, share)[owner]
        spread = np.minimum(0.2 / np.sqrt(share * jets["pt"][owner]), 0.2)
        pdg_id = rng.choice([211, -211, 22, 130], len(owner), p=[0.31, 0.31, 0.27, 0.11])
        return toy.particles_of(jets, counts, share, rng.normal(0, spread), rng.normal(0, spread), pdg_id)

    def reconstruct(
        self, rng: np.random.Generator, primaries: sr.Table, collisions: toy.Collisions
    ) -> dict[str, sr.Table]:
        online, member_of = _cluster(primaries, collisions.online, self.radius)
        offline, _ = _cluster(primaries, collisions.offline, self.radius)
        kept, candidates = online["pt"] > 20, collisions.online
        online, event = online.where(kept), candidates.owners
        links = {
            "object": (np.cumsum(kept) - 1)[member_of] - online.offsets[event],
            "candidate": np.arange(candidates.size) - candidates.offsets[event],
        }
        return {
            "online": online,
            "offline": offline.where(offline["pt"] > 15),
            "constituents": sr.Table(links, candidates.offsets).where((member_of >= 0) & kept[member_of]),
        }


def _cluster(axes: sr.Table, candidates: sr.Table, radius: float) -> tuple[sr.Table, sr.Array]:
    member_of, charged = toy.members(axes, candidates, radius), toy.is_charged(candidates)
    jets, energy = toy.four_vector(axes, member_of, candidates), candidates["pt"] * np.cosh(candidates["eta"])
    kinds = {"chargedEF": charged, "neutralEF": candidates["pdgId"] == 130, "photonEF": candidates["pdgId"] == 22}
    for name, kind in kinds.items():
        jets[name] = toy.cone_sum(axes, member_of, energy * kind) / np.maximum(jets["energy"], 1e-9)
    return sr.Table(jets | {"nCharged": toy.cone_sum(axes, member_of, charged)}, axes.offsets), member_of
