"""Toy muons from 5 GeV to 1 TeV, seen by the trigger through a slightly misaligned tracker.

`sr simulate` calls `generate` for the true particles, passes those through the shared toy detector, and then calls
`reconstruct`. There, `primaries` holds the true muons, and `collisions` the online (trigger) and offline particle-flow
candidates. Each `sr.Table` holds flat columns, with `offsets` that group the rows by event.
"""

import numpy as np

import scouting_sr as sr
from scouting_sr import simulation as toy

_MUON = 13
"""Its Particle Data Group code, which has the opposite sign to its charge."""


class MuonSimulator(sr.Part):
    """Simulates pairs of muons."""

    def generate(self, rng: np.random.Generator, events: int, settings: toy.Settings) -> toy.Generated:
        """Generate two muons of opposite charge in each event."""
        muons = toy.back_to_back(rng, events, settings, pt=(5, 1000), eta=2.4)
        return toy.single_particles(muons, -_MUON * muons["charge"])

    def reconstruct(
        self, rng: np.random.Generator, primaries: sr.Table, collisions: toy.Collisions
    ) -> dict[str, sr.Table]:
        """Return the online and offline muons. Offline only the pt is smeared; online the misalignment is added."""
        size = primaries.size
        eta = primaries["eta"]
        phi = primaries["phi"]
        charge = primaries["charge"]
        offline_pt = primaries["pt"] * np.exp(rng.normal(0, 0.01, size))
        # A misalignment shifts the curvature, charge / pt, here in 1 / GeV. So it matters most at high pt.
        curvature_shift = 1e-4 * (np.sin(phi + 0.7) + 0.4 * eta) + rng.normal(0, 5e-5, size)
        online = {
            "pt": offline_pt / (1 + charge * offline_pt * curvature_shift) * np.exp(rng.normal(0, 0.004, size)),
            "eta": eta + 2e-4 * np.cos(phi) + rng.normal(0, 3e-4, size),
            "phi": toy.wrap(phi + 2 * curvature_shift + rng.normal(0, 3e-4, size)),
            "charge": charge,
            "normChi2": rng.gamma(10, 0.1, size),
            **toy.isolations(primaries, collisions.online),
        }
        return {
            "online": sr.Table(online, primaries.offsets),
            "offline": primaries.with_columns(pt=offline_pt, **toy.isolations(primaries, collisions.offline)),
        }
