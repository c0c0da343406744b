"""A fast parametrised simulation of showers in a CMS-like calorimeter."""

import numpy as np

import scouting_sr as sr
from scouting_sr import simulation as toy


class ShowerSimulator(sr.Part):
    """Single photons, electrons and jets, and pairs of photons from a resonance, all with pile-up."""

    @property
    def layout(self) -> str:
        return "ecal"

    def simulate(self, rng: np.random.Generator, events: int, settings: toy.Settings) -> dict[str, sr.Table]:
        from scouting_sr.plugins.ecal.simulation.detector import detect
        from scouting_sr.plugins.ecal.simulation.particles import primaries

        for name in ("slope", "pair_mass"):
            if getattr(settings, name) is not None:
                cause = f"The shower simulator has no setting '{name}'."
                raise sr.UsageError(cause, "Leave it out of [simulation].")
        return detect(rng, primaries(rng, events, settings), settings.pileup)
