"""Toy taus from 20 to 500 GeV: one or three charged hadrons and two photons, summed in a cone that is wider online.

`sr simulate` calls `generate` for the true particles, passes those through the shared toy detector, and then calls
`reconstruct`. There, `primaries` holds the true taus, and `collisions` the online (trigger) and offline particle-flow
candidates. Each `sr.Table` holds flat columns, with `offsets` that group the rows by event.
"""

import numpy as np

import scouting_sr as sr
from scouting_sr import simulation as toy

# Particle Data Group codes.
_CHARGED_HADRON = 211
_PHOTON = 22

_N_PHOTONS = 2
"""From the one neutral pion of each decay."""
# The radii of the signal cone, in eta and phi.
_ONLINE_RADIUS = 0.25
_OFFLINE_RADIUS = 0.12
_MIN_PT = 15
"""In GeV."""


class TauSimulator(sr.Part):
    """Simulates pairs of taus that decay to hadrons."""

    def generate(self, rng: np.random.Generator, events: int, settings: toy.Settings) -> toy.Generated:
        """Generate the visible decay products of two taus in each event: first the photons, and then the prongs."""
        taus = toy.back_to_back(rng, events, settings, pt=(20, 500), eta=2.3)
        multiplicity = _N_PHOTONS + rng.choice([1, 3], taus.size, p=[0.75, 0.25])
        tau_of_particle = np.repeat(np.arange(taus.size), multiplicity)
        position_in_tau = np.arange(len(tau_of_particle)) - sr.offsets_of(multiplicity)[tau_of_particle]
        is_photon = position_in_tau < _N_PHOTONS

        # The prongs' charges alternate, so that they add up to the tau's.
        prong_charge = taus["charge"][tau_of_particle] * (-1) ** position_in_tau
        pdg_id = np.where(is_photon, _PHOTON, _CHARGED_HADRON * prong_charge)
        # Each particle's share of the tau's pt. On average a prong carries three times as much as a photon.
        share = rng.gamma(np.where(is_photon, 1.0, 3.0)) + 1e-3
        share /= np.bincount(tau_of_particle, share)[tau_of_particle]

        # The opening angle is about the visible mass over the momentum.
        spread = 1.2 / taus["pt"][tau_of_particle]
        d_eta = rng.normal(0, spread)
        d_phi = rng.normal(0, spread)
        return toy.particles_of(taus, multiplicity, share, d_eta, d_phi, pdg_id)

    def reconstruct(
        self, rng: np.random.Generator, primaries: sr.Table, collisions: toy.Collisions
    ) -> dict[str, sr.Table]:
        """Return the online and offline taus."""
        return {
            "online": _taus_in_cones(primaries, collisions.online, _ONLINE_RADIUS),
            "offline": _taus_in_cones(primaries, collisions.offline, _OFFLINE_RADIUS),
        }


def _taus_in_cones(axes: sr.Table, candidates: sr.Table, radius: float) -> sr.Table:
    """Sum the candidates around each true direction (`axes`), and keep the sums above the pt threshold with a track."""
    tau_of_candidate = toy.members(axes, candidates, radius)
    taus = toy.four_vector(axes, tau_of_candidate, candidates)
    taus["nProngs"] = toy.cone_sum(axes, tau_of_candidate, toy.is_charged(candidates))
    taus["chargedIso"] = toy.isolations(axes, candidates)["trackIso"]
    return sr.Table(taus, axes.offsets).where((taus["pt"] > _MIN_PT) & (taus["nProngs"] > 0))
