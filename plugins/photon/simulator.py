"""Toy photons from 10 GeV to 1 TeV. The trigger's cluster misses part of a converted photon's shower.

`sr simulate` calls `generate` for the true particles, passes those through the shared toy detector, and then calls
`reconstruct`. There, `primaries` holds the true photons, and `collisions` the online (trigger) and offline
particle-flow candidates. Each `sr.Table` holds flat columns, with `offsets` that group the rows by event.
"""

import numpy as np

import scouting_sr as sr
from scouting_sr import simulation as toy

_PHOTON = 22
"""Its Particle Data Group code."""
_UNCONVERTED_R9 = 0.97
"""r9 is the share of the energy in the central 3 by 3 crystals. A conversion widens the shower, and so lowers it."""


class PhotonSimulator(sr.Part):
    """Simulates pairs of photons."""

    def generate(self, rng: np.random.Generator, events: int, settings: toy.Settings) -> toy.Generated:
        """Generate two photons in each event."""
        photons = toy.back_to_back(rng, events, settings, pt=(10, 1000), eta=2.45)
        return toy.single_particles(photons, _PHOTON)

    def reconstruct(
        self, rng: np.random.Generator, primaries: sr.Table, collisions: toy.Collisions
    ) -> dict[str, sr.Table]:
        """Return the online and offline photons, which differ in their energies, shapes and isolations."""
        eta = primaries["eta"]
        r9 = _UNCONVERTED_R9 - 0.3 * rng.beta(0.6, 2, primaries.size)
        cluster = {"eta": eta, "phi": primaries["phi"], "r9": r9, **toy.shower_shape(rng, eta)}

        # A stochastic term of 4% and a constant term of 0.8%.
        resolution = np.hypot(0.04 / np.sqrt(primaries["pt"]), 0.008)
        offline_pt = primaries["pt"] * np.exp(rng.normal(0, resolution))
        # `lag` is the relative error of the trigger's ECAL calibration in each event.
        calibration = 1 + collisions.of_events("lag", primaries)
        containment = 1 - 0.1 * (_UNCONVERTED_R9 - r9) + rng.normal(0, 0.004, primaries.size)
        online_pt = offline_pt * calibration * containment

        # A generator of its own leaves the other random numbers of a seed as they are.
        (shape_rng,) = rng.spawn(1)
        # Offline, a noisy crystal is left out of the width. The trigger keeps it, which matters most for a soft shower.
        widening = 0.02 + 0.2 / np.sqrt(primaries["pt"]) + shape_rng.normal(0, 0.015, primaries.size)
        # Both see about the same hadronic energy, and each divides it by its own ECAL energy.
        hadronic_ratio = np.exp(shape_rng.normal(0, 0.1, primaries.size))
        offline_cluster = cluster | {
            "sigmaIetaIeta": cluster["sigmaIetaIeta"] * np.exp(-widening),
            "hOverE": cluster["hOverE"] * online_pt / offline_pt * hadronic_ratio,
        }

        def photons(shower: sr.Columns, pt: sr.Array, candidates: sr.Table) -> sr.Table:
            columns = shower | {"pt": pt, "energy": pt * np.cosh(eta)} | toy.isolations(primaries, candidates)
            return sr.Table(columns, primaries.offsets)

        return {
            "online": photons(cluster, online_pt, collisions.online),
            "offline": photons(offline_cluster, offline_pt, collisions.offline),
        }
