"""Toy missing momentum: minus the sum of each view's candidates, with a hadron that recoils against nothing."""

import numpy as np

import scouting_sr as sr
from scouting_sr import simulation as toy


class MetSimulator(sr.Part):
    def generate(self, rng: np.random.Generator, events: int, settings: toy.Settings) -> toy.Generated:
        pairs = toy.back_to_back(rng, events, settings, pt=(5, 300), eta=2.4)
        return toy.single_particles(pairs.where(np.arange(pairs.size) % 2 == 0), 130)

    def reconstruct(
        self, rng: np.random.Generator, primaries: sr.Table, collisions: toy.Collisions
    ) -> dict[str, sr.Table]:
        views = {}
        for name, candidates in (("online", collisions.online), ("offline", collisions.offline)):
            pt, phi = candidates["pt"], candidates["phi"]
            x, y, total = (
                toy.cone_sum(collisions.event, candidates.owners, pt * f) for f in (np.cos(phi), np.sin(phi), 1)
            )
            views[name] = sr.Table({"pt": np.hypot(x, y), "phi": np.arctan2(-y, -x), "sumEt": total})
        return views
