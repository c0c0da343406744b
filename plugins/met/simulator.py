"""Toy missing momentum: minus the vector sum of the candidates, in events where a hadron has an invisible recoil.

`sr simulate` calls `generate` for the true particles, passes those through the shared toy detector, and then calls
`reconstruct`. There, `collisions` holds the online and offline particle-flow candidates. Each `sr.Table` holds flat
columns, with `offsets` that group the rows by event.
"""

import numpy as np

import scouting_sr as sr
from scouting_sr import simulation as toy

_NEUTRAL_HADRON = 130
"""Its Particle Data Group code."""


class MetSimulator(sr.Part):
    """Simulates events with true missing momentum from 5 to 300 GeV."""

    def generate(self, rng: np.random.Generator, events: int, settings: toy.Settings) -> toy.Generated:
        """Generate a back-to-back pair in each event, of which only the first is visible."""
        pairs = toy.back_to_back(rng, events, settings, pt=(5, 300), eta=2.4)
        visible = pairs.where(pairs.positions == 0)
        return toy.single_particles(visible, _NEUTRAL_HADRON)

    def reconstruct(
        self, rng: np.random.Generator, primaries: sr.Table, collisions: toy.Collisions
    ) -> dict[str, sr.Table]:
        """Return the online and offline missing momentum, each with one row per event."""
        return {"online": _missing_momentum(collisions.online), "offline": _missing_momentum(collisions.offline)}


def _missing_momentum(candidates: sr.Table) -> sr.Table:
    """Return minus the vector sum of each event's candidates, and their scalar sum."""
    n_events = len(candidates.offsets) - 1
    event = candidates.owners
    pt = candidates["pt"]
    sum_px = np.bincount(event, pt * np.cos(candidates["phi"]), n_events)
    sum_py = np.bincount(event, pt * np.sin(candidates["phi"]), n_events)
    sum_et = np.bincount(event, pt, n_events)
    return sr.Table({"pt": np.hypot(sum_px, sum_py), "phi": np.arctan2(-sum_py, -sum_px), "sumEt": sum_et})
