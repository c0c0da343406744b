"""Toy jets from 15 GeV to 3 TeV. A jet is the sum of the candidates in a cone around the true direction.

Pile-up adds soft jets, which each event lists after those of the hard collision. The trigger removes no pile-up. The
offline reconstruction does, so that most pile-up jets have no offline partner. Jets of b and c quarks have displaced
tracks, from which the offline jets get a b-tag score. The generator jets are sums of the true particles.

`sr simulate` calls `generate` and `generate_pileup` for the true particles, passes those through the shared toy
detector, and then calls `reconstruct`. There, `primaries` holds the true jets, and `collisions` the online (trigger)
and offline particle-flow candidates. Each `sr.Table` holds flat columns, with `offsets` that group the rows by event.
The leading vertex is that of the hard collision, and the impact parameters dz and dxy are distances from it in cm.
"""

import math

import numpy as np

import scouting_sr as sr
from scouting_sr import simulation as toy

# Particle Data Group codes.
_CHARGED_HADRON = 211
_PHOTON = 22
_NEUTRAL_HADRON = 130

# A jet's hadron flavour, as NanoAOD numbers it.
_LIGHT = 0
_CHARM = 4
_BOTTOM = 5

# In GeV.
_ONLINE_MIN_PT = 20
_OFFLINE_MIN_PT = 15
_GENERATOR_MIN_PT = 10

_MAX_ETA = 2.7
_FOUR_VECTOR = ("pt", "eta", "phi", "mass")

_MOST_PILEUP_JETS = 12
"""The mean number in an event that is full of pile-up."""
_HALF_FULL_PILEUP = 55
"""The number of collisions that makes half as many."""
_PILEUP_SPREAD_IN_Z = 7.0
"""In cm, around the leading vertex."""


class JetSimulator(sr.Part):
    """Simulates dijet events with pile-up jets. `radius` is that of the cone in which candidates are summed."""

    radius: float = 0.5

    def generate(self, rng: np.random.Generator, events: int, settings: toy.Settings) -> toy.Generated:
        """Generate two jets in each event, and fragment them into hadrons and photons."""
        jets = toy.back_to_back(rng, events, settings, pt=(15, 3000), eta=_MAX_ETA)
        particles = _fragment(rng, jets, width=0.2)

        # With a generator of their own, the flavours have no effect on the momenta that a seed gives.
        (flavour_rng,) = rng.spawn(1)
        flavour = flavour_rng.choice([_LIGHT, _CHARM, _BOTTOM], jets.size, p=[0.7, 0.1, 0.2])
        jet = particles.owners
        d_eta = particles["eta"] - jets["eta"][jet]
        d_phi = toy.wrap(particles["phi"] - jets["phi"][jet])
        particles = particles.with_columns(**_decay_displacements(flavour_rng, flavour[jet], d_eta, d_phi))

        is_in_cone = d_eta**2 + d_phi**2 < self.radius**2
        generator_jets = toy.four_vector(jets, np.where(is_in_cone, jet, -1), particles)
        truth = {f"generator.{name}": generator_jets[name] for name in _FOUR_VECTOR}
        return toy.Generated(jets.with_columns(hadronFlavour=flavour, **truth), particles)

    def generate_pileup(self, rng: np.random.Generator, n_collisions: sr.Array) -> toy.Generated:
        """Generate soft, wide jets, in which the particles of several collisions overlap."""
        # An overlap takes two collisions, so the rate rises with the square of their number until the event is full.
        rate = _MOST_PILEUP_JETS * n_collisions**2 / (n_collisions**2 + _HALF_FULL_PILEUP**2)
        offsets = sr.offsets_of(rng.poisson(rate))
        n_jets = offsets[-1]
        columns = {
            "pt": 20 * (1 + rng.pareto(5, n_jets)),
            "eta": rng.uniform(-_MAX_ETA, _MAX_ETA, n_jets),
            "phi": rng.uniform(-math.pi, math.pi, n_jets),
        }
        jets = sr.Table(columns, offsets)
        particles = _fragment(rng, jets, width=0.25)

        # Most of a jet's particles are from one pile-up collision, some from others, and a few from the hard one.
        main_z = rng.normal(0, _PILEUP_SPREAD_IN_Z, n_jets)[particles.owners]
        other_z = rng.normal(0, _PILEUP_SPREAD_IN_Z, particles.size)
        origin = rng.choice(3, particles.size, p=[0.6, 0.35, 0.05])
        return toy.Generated(jets, particles.with_columns(dz=np.choose(origin, [main_z, other_z, 0.0])))

    def reconstruct(
        self, rng: np.random.Generator, primaries: sr.Table, collisions: toy.Collisions
    ) -> dict[str, sr.Table]:
        """Return the online, offline and generator jets, and the links from the online jets to their candidates."""
        axes = _axes(primaries, collisions.pileup)

        candidates = collisions.online.with_columns(row=collisions.online.positions)
        constituents = _constituents(axes, candidates, self.radius, "row")
        online = _sum_up(axes, constituents)
        is_stored = online["pt"] > _ONLINE_MIN_PT

        with_pileup = _constituents(axes, collisions.offline, self.radius, "vertex", "dz", "dzSig", "dxySig")
        offline_constituents = _without_pileup(with_pileup)
        offline = _sum_up(axes, offline_constituents)
        tags = {"hadronFlavour": axes["hadronFlavour"], "btagPNetB": _b_tag_score(axes, offline_constituents)}
        is_stored_offline = offline["pt"] > _OFFLINE_MIN_PT

        generator = sr.Table({name: primaries[f"generator.{name}"] for name in _FOUR_VECTOR}, primaries.offsets)
        return {
            "online": online.where(is_stored),
            "constituents": _links(online, is_stored, constituents),
            "offline": offline.where(is_stored_offline),
            "offline.extra": sr.Table(tags, axes.offsets).where(is_stored_offline),
            "GenJet.extra": generator.where(generator["pt"] > _GENERATOR_MIN_PT),
        }


def _fragment(rng: np.random.Generator, jets: sr.Table, width: float) -> sr.Table:
    """Return the hadrons and photons of each jet. `width` is the spread in eta and phi of a particle of 1 GeV."""
    multiplicity = 2 + rng.poisson(2.2 * jets["pt"] ** 0.42)
    jet_of_particle = np.repeat(np.arange(jets.size), multiplicity)
    n_particles = len(jet_of_particle)

    # Each particle's share of its jet's pt.
    share = rng.gamma(0.6, size=n_particles) + 1e-3
    share /= np.bincount(jet_of_particle, share)[jet_of_particle]
    species = [_CHARGED_HADRON, -_CHARGED_HADRON, _PHOTON, _NEUTRAL_HADRON]
    pdg_id = rng.choice(species, n_particles, p=[0.31, 0.31, 0.27, 0.11])

    # The higher a particle's pt, the closer it is to the axis.
    spread = np.minimum(width / np.sqrt(share * jets["pt"][jet_of_particle]), width)
    d_eta = rng.normal(0, spread)
    d_phi = rng.normal(0, spread)
    return toy.particles_of(jets, multiplicity, share, d_eta, d_phi, pdg_id).particles


def _decay_displacements(rng: np.random.Generator, flavour: sr.Array, d_eta: sr.Array, d_phi: sr.Array) -> sr.Columns:
    """Return the true dz and dxy of each particle, given the flavour of its jet and its offset from the axis.

    They are zero, except for the daughters of a hadron that flies before it decays. In a light jet, that is a strange
    one. The impact parameter is about the parent's lifetime times c, whatever its momentum.
    """
    share_of_daughters = np.select([flavour == _BOTTOM, flavour == _CHARM], [0.45, 0.2], 0.02)
    daughters = np.flatnonzero(rng.random(len(flavour)) < share_of_daughters)
    typical_distance = np.where(flavour[daughters] == _CHARM, 0.025, 0.045)
    displacements = {"dz": np.zeros(len(flavour)), "dxy": np.zeros(len(flavour))}
    for name, offset in (("dz", d_eta), ("dxy", d_phi)):
        # The decay is on the axis, so a daughter that flies off to one side passes the vertex on the other.
        displacements[name][daughters] = -np.sign(offset[daughters]) * rng.exponential(typical_distance)
    return displacements


def _axes(hard: sr.Table, pileup: sr.Table) -> sr.Table:
    """Return the true directions of each event's jets: first those of the hard collision, then those of pile-up."""
    hard_columns = {name: hard[name] for name in ("eta", "phi", "hadronFlavour")} | {"isHard": np.ones(hard.size, bool)}
    pileup = pileup.with_columns(hadronFlavour=np.full(pileup.size, _LIGHT), isHard=np.zeros(pileup.size, bool))
    return toy.joined([sr.Table(hard_columns, hard.offsets), pileup])


def _constituents(axes: sr.Table, candidates: sr.Table, radius: float, *more: str) -> sr.Table:
    """Return the candidates that are in a jet, with pt, eta, phi, pdgId, `more` columns, and their axis's row as `jet`.

    As in the anti-kt algorithm, a hard jet gets its whole cone, and a soft jet beside it gets what is left.
    """
    in_hard_jet = toy.members(axes.where(axes["isHard"]), candidates, radius)
    in_any_jet = toy.members(axes, candidates, radius)
    jet = np.where(in_hard_jet >= 0, np.flatnonzero(axes["isHard"])[in_hard_jet], in_any_jet)
    columns = {name: candidates[name] for name in ("pt", "eta", "phi", "pdgId", *more)}
    return sr.Table(columns | {"jet": jet}, candidates.offsets).where(jet >= 0)


def _without_pileup(candidates: sr.Table) -> sr.Table:
    """Return the candidates that the pile-up removal keeps, with the share of their pt that it leaves them."""
    weight = toy.pileup_weights(candidates)
    return candidates.with_columns(pt=weight * candidates["pt"]).where(weight > 0)


def _sum_up(axes: sr.Table, constituents: sr.Table) -> sr.Table:
    """Return a jet for each axis."""
    jet = constituents["jet"]
    jets = toy.four_vector(axes, jet, constituents)
    candidate_energy = constituents["pt"] * np.cosh(constituents["eta"])
    is_charged = toy.is_charged(constituents)
    counted_in_fraction = {
        "chargedEF": is_charged,
        "neutralEF": constituents["pdgId"] == _NEUTRAL_HADRON,
        "photonEF": constituents["pdgId"] == _PHOTON,
    }
    for name, is_counted in counted_in_fraction.items():
        energy = toy.cone_sum(axes, jet, candidate_energy * is_counted)
        jets[name] = energy / np.maximum(jets["energy"], 1e-9)
    jets["nCharged"] = toy.cone_sum(axes, jet, is_charged)
    return sr.Table(jets, axes.offsets)


def _b_tag_score(axes: sr.Table, constituents: sr.Table) -> sr.Array:
    """Return for each jet a score from 0 to 1, which rises with its number of displaced tracks."""
    # A track counts as displaced by half at 3 standard deviations, and nearly in full at twice that.
    significance2 = constituents["dxySig"] ** 2 + constituents["dzSig"] ** 2
    is_near_vertex = np.abs(constituents["dz"]) < 0.3
    displaced = is_near_vertex * significance2**2 / (significance2**2 + 3.0**4)
    n_displaced = toy.cone_sum(axes, constituents["jet"], displaced)
    n_tracks = toy.cone_sum(axes, constituents["jet"], toy.is_charged(constituents))
    # The resolution alone makes about a tenth of the tracks look displaced.
    excess = n_displaced - 0.1 * n_tracks
    return np.asarray((1 + np.tanh(excess - 1.2)) / 2)


def _links(jets: sr.Table, is_stored: sr.Array, constituents: sr.Table) -> sr.Table:
    """Return a (jet, candidate) pair of indices for each candidate of a jet that passes the pt threshold.

    Both indices count within the event, as in a file. The candidate's is the column `row` of `constituents`.
    """
    jet = constituents["jet"]
    row_among_stored = np.cumsum(is_stored) - 1
    first_stored_in_event = jets.where(is_stored).offsets[constituents.owners]
    links = {"object": row_among_stored[jet] - first_stored_in_event, "candidate": constituents["row"]}
    return sr.Table(links, constituents.offsets).where(is_stored[jet])
