"""Toy jets from 15 GeV to 3 TeV. A jet is the sum of the candidates in a cone around the true direction.

`sr simulate` calls `generate` for the true particles, passes those through the shared toy detector, and then calls
`reconstruct`. There, `primaries` holds the true jets, and `collisions` the online (trigger) and offline particle-flow
candidates. Each `sr.Table` holds flat columns, with `offsets` that group the rows by event.
"""

import numpy as np

import scouting_sr as sr
from scouting_sr import simulation as toy

# Particle Data Group codes.
_CHARGED_HADRON = 211
_PHOTON = 22
_NEUTRAL_HADRON = 130

# In GeV.
_ONLINE_MIN_PT = 20
_OFFLINE_MIN_PT = 15


class JetSimulator(sr.Part):
    """Simulates dijet events. `radius` is that of the cone in which candidates are summed."""

    radius: float = 0.5

    def generate(self, rng: np.random.Generator, events: int, settings: toy.Settings) -> toy.Generated:
        """Generate two jets in each event, and fragment them into hadrons and photons."""
        jets = toy.back_to_back(rng, events, settings, pt=(15, 3000), eta=2.7)
        multiplicity = 2 + rng.poisson(2.2 * jets["pt"] ** 0.42)
        jet_of_particle = np.repeat(np.arange(jets.size), multiplicity)
        n_particles = len(jet_of_particle)

        # Each particle's share of its jet's pt.
        share = rng.gamma(0.6, size=n_particles) + 1e-3
        share /= np.bincount(jet_of_particle, share)[jet_of_particle]
        species = [_CHARGED_HADRON, -_CHARGED_HADRON, _PHOTON, _NEUTRAL_HADRON]
        pdg_id = rng.choice(species, n_particles, p=[0.31, 0.31, 0.27, 0.11])

        # The higher a particle's pt, the closer it is to the axis.
        spread = np.minimum(0.2 / np.sqrt(share * jets["pt"][jet_of_particle]), 0.2)
        d_eta = rng.normal(0, spread)
        d_phi = rng.normal(0, spread)
        return toy.particles_of(jets, multiplicity, share, d_eta, d_phi, pdg_id)

    def reconstruct(
        self, rng: np.random.Generator, primaries: sr.Table, collisions: toy.Collisions
    ) -> dict[str, sr.Table]:
        """Return the online and offline jets, and the links from the online jets to their candidates."""
        online, jet_of_candidate = _cluster(primaries, collisions.online, self.radius)
        offline, _ = _cluster(primaries, collisions.offline, self.radius)
        is_stored = online["pt"] > _ONLINE_MIN_PT
        return {
            "online": online.where(is_stored),
            "offline": offline.where(offline["pt"] > _OFFLINE_MIN_PT),
            "constituents": _links(online, is_stored, collisions.online, jet_of_candidate),
        }


def _cluster(axes: sr.Table, candidates: sr.Table, radius: float) -> tuple[sr.Table, sr.Array]:
    """Return a jet for each true direction (`axes`), and for each candidate the row of its jet or -1."""
    jet_of_candidate = toy.members(axes, candidates, radius)
    jets = toy.four_vector(axes, jet_of_candidate, candidates)
    candidate_energy = candidates["pt"] * np.cosh(candidates["eta"])
    is_charged = toy.is_charged(candidates)
    counted_in_fraction = {
        "chargedEF": is_charged,
        "neutralEF": candidates["pdgId"] == _NEUTRAL_HADRON,
        "photonEF": candidates["pdgId"] == _PHOTON,
    }
    for name, is_counted in counted_in_fraction.items():
        energy = toy.cone_sum(axes, jet_of_candidate, np.where(is_counted, candidate_energy, 0.0))
        jets[name] = energy / np.maximum(jets["energy"], 1e-9)
    jets["nCharged"] = toy.cone_sum(axes, jet_of_candidate, is_charged)
    return sr.Table(jets, axes.offsets), jet_of_candidate


def _links(jets: sr.Table, is_stored: sr.Array, candidates: sr.Table, jet_of_candidate: sr.Array) -> sr.Table:
    """Return a (jet, candidate) pair of indices for each candidate of a jet that passes the pt threshold.

    Both indices count within the event, as in a file.
    """
    row_among_stored = np.cumsum(is_stored) - 1
    first_stored_in_event = jets.where(is_stored).offsets[candidates.owners]
    links = {"object": row_among_stored[jet_of_candidate] - first_stored_in_event, "candidate": candidates.positions}
    is_linked = (jet_of_candidate >= 0) & is_stored[jet_of_candidate]
    return sr.Table(links, candidates.offsets).where(is_linked)
