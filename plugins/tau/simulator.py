"""Toy taus from 20 to 500 GeV: one or three charged hadrons and two photons, summed in a cone that is wider online."""

import numpy as np

import scouting_sr as sr
from scouting_sr import simulation as toy


class TauSimulator(sr.Part):
    def generate(self, rng: np.random.Generator, events: int, settings: toy.Settings) -> toy.Generated:
        taus = toy.back_to_back(rng, events, settings, pt=(20, 500), eta=2.3)
        counts = rng.choice([3, 5], taus.size, p=[0.75, 0.25])
        owner = np.repeat(np.arange(taus.size), counts)
        position = np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
        share = rng.gamma(np.where(position < 2, 1.0, 3.0)) + 1e-3
        spread = 1.2 / taus["pt"][owner]
        pdg_id = np.where(position < 2, 22, 211 * taus["charge"][owner] * (-1) ** position)
        share /= np.bincount(owner, share)[owner]
        return toy.particles_of(taus, counts, share, rng.normal(0, spread), rng.normal(0, spread), pdg_id)

    def reconstruct(
        self, rng: np.random.Generator, primaries: sr.Table, collisions: toy.Collisions
    ) -> dict[str, sr.Table]:
        views = {}
        for name, candidates, radius in (("online", collisions.online, 0.25), ("offline", collisions.offline, 0.12)):
            member_of = toy.members(primaries, candidates, radius)
            columns = toy.four_vector(primaries, member_of, candidates)
            columns["nProngs"] = toy.cone_sum(primaries, member_of, toy.is_charged(candidates))
            columns["chargedIso"] = toy.isolations(primaries, candidates)["trackIso"]
            views[name] = sr.Table(columns, primaries.offsets).where((columns["pt"] > 15) & (columns["nProngs"] > 0))
        return views
