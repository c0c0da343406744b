"""A fast parametrised simulation of showers in a CMS-like calorimeter.

The steps, which `detector` runs in order after `particles` has generated the events:

1. `tracker`: photons convert, electrons radiate, and the magnetic field bends them.
2. `deposits`: each particle that arrives spreads its energy over the crystals of `geometry`.
3. `readout`: pile-up and noise are added, and crystals above a threshold become hits.
4. `clustering`: the hits are shared out among particle-flow clusters.

`sr simulate` calls `ShowerSimulator.simulate`, and writes the tables that it returns to a file.
"""

import numpy as np

import scouting_sr as sr
from scouting_sr import simulation as toy

_UNSUPPORTED_SETTINGS = ("slope", "pair_mass")


class ShowerSimulator(sr.Part):
    """Simulates single photons, electrons and jets, and pairs of photons from a resonance, all with pile-up."""

    @property
    def layout(self) -> str:
        """The name of the layout, the TOML file that says which branch each field is written to."""
        return "ecal"

    def simulate(self, rng: np.random.Generator, events: int, settings: toy.Settings) -> dict[str, sr.Table]:
        """Simulate `events` events, and return their clusters, hits, links and truth as tables."""
        # Importing these brings in scipy, which would slow the start of every command.
        from scouting_sr.plugins.ecal.simulation.detector import simulate_detector
        from scouting_sr.plugins.ecal.simulation.particles import generate_events

        for name in _UNSUPPORTED_SETTINGS:
            if getattr(settings, name) is not None:
                cause = f"The shower simulator has no setting '{name}'."
                raise sr.UsageError(cause, "Leave it out of [simulation].")
        return simulate_detector(rng, generate_events(rng, events, settings), settings.pileup)
