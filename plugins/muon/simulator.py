"""Toy muons from 5 GeV to 1 TeV, seen by the trigger through a slightly misaligned tracker."""

import numpy as np

import scouting_sr as sr
from scouting_sr import simulation as toy


class MuonSimulator(sr.Part):
    def generate(self, rng: np.random.Generator, events: int, settings: toy.Settings) -> toy.Generated:
        muons = toy.back_to_back(rng, events, settings, pt=(5, 1000), eta=2.4)
        return toy.single_particles(muons, -13 * muons["charge"])

    def reconstruct(
        self, rng: np.random.Generator, primaries: sr.Table, collisions: toy.Collisions
    ) -> dict[str, sr.Table]:
        size, eta, phi, charge = primaries.size, primaries["eta"], primaries["phi"], primaries["charge"]
        pt = primaries["pt"] * np.exp(rng.normal(0, 0.01, size))
        shift = 1e-4 * (np.sin(phi + 0.7) + 0.4 * eta) + rng.normal(0, 5e-5, size)
        online = {
            "pt": pt / (1 + charge * pt * shift) * np.exp(rng.normal(0, 0.004, size)),
            "eta": eta + 2e-4 * np.cos(phi) + rng.normal(0, 3e-4, size),
            "phi": toy.wrap(phi + 2 * shift + rng.normal(0, 3e-4, size)),
            "charge": charge,
            "normChi2": rng.gamma(10, 0.1, size),
        }
        offline = primaries.with_columns(pt=pt, **toy.isolations(primaries, collisions.offline))
        return {
            "online": sr.Table(online | toy.isolations(primaries, collisions.online), primaries.offsets),
            "offline": offline,
        }
