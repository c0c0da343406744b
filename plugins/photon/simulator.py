"""Toy photons from 10 GeV to 1 TeV. The trigger's cluster misses part of a converted photon's shower."""

import numpy as np

import scouting_sr as sr
from scouting_sr import simulation as toy


class PhotonSimulator(sr.Part):
    def generate(self, rng: np.random.Generator, events: int, settings: toy.Settings) -> toy.Generated:
        return toy.single_particles(toy.back_to_back(rng, events, settings, pt=(10, 1000), eta=2.45), 22)

    def reconstruct(
        self, rng: np.random.Generator, primaries: sr.Table, collisions: toy.Collisions
    ) -> dict[str, sr.Table]:
        size, pt, eta = primaries.size, primaries["pt"], primaries["eta"]
        r9 = 0.97 - 0.3 * rng.beta(0.6, 2, size)
        cluster = {"eta": eta, "phi": primaries["phi"], "r9": r9, **toy.shower_shape(rng, eta)}
        offline = pt * np.exp(rng.normal(0, np.hypot(0.04 / np.sqrt(pt), 0.008)))
        online = (
            offline
            * (1 + collisions.of_events("lag", primaries))
            * (1 - 0.1 * (0.97 - r9) + rng.normal(0, 0.004, size))
        )
        return {
            name: sr.Table(
                cluster | {"pt": seen, "energy": seen * np.cosh(eta)} | toy.isolations(primaries, candidates),
                primaries.offsets,
            )
            for name, seen, candidates in (
                ("online", online, collisions.online),
                ("offline", offline, collisions.offline),
            )
        }
