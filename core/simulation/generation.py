"""Helpers that generate the true objects of toy events, and the particles that those objects are made of.

A plugin's simulator calls them from its `generate` method, as `sr.simulation.NAME`. The true objects are also called
primaries. A `Table` holds flat columns, and its offsets say which rows belong to which event, or to which primary.
"""

import math

import numpy as np

from scouting_sr.core.expressions import wrap
from scouting_sr.core.interfaces.simulator import Generated
from scouting_sr.core.interfaces.tables import Array, Table, offsets_of
from scouting_sr.schemas.config import SimulationConfig
from scouting_sr.schemas.errors import UsageError

_FLAT_SLOPE = 1e-6
"""Stands in for a slope of zero, at which the formula of the power law is singular."""
_PARENT_ETA_SHARE = 0.8
"""The parents of boosted pairs fill this share of the range in eta, so that their daughters mostly stay inside."""
_LARGEST_DECAY_COSINE = 0.7
"""The limit on |cos theta| in the parent's rest frame. Near 1, the daughter that flies backwards would be very soft."""


def pt_range(settings: SimulationConfig, usual: tuple[float, float]) -> tuple[float, float]:
    """Return the lowest and highest pt to generate, in GeV.

    Args:
        settings: the user's [simulation], whose `pt_min` and `pt_max` take precedence.
        usual: the plugin's own range.

    Example:
        >>> import scouting_sr as sr
        >>> sr.simulation.pt_range(sr.simulation.Settings(pt_max=200), usual=(20, 1000))
        (20, 200.0)
    """
    low = settings.pt_min or usual[0]
    high = settings.pt_max or usual[1]
    if low >= high:
        raise UsageError(f"The simulated pt range, {low:g} to {high:g} GeV, is empty.", "Set both pt_min and pt_max.")
    return low, high


def back_to_back(
    rng: np.random.Generator, events: int, settings: SimulationConfig, pt: tuple[float, float], eta: float
) -> Table:
    """Generate two objects in each event, with equal pt, opposite azimuths and opposite charges.

    Args:
        rng: the source of random numbers.
        events: the number of events.
        settings: the user's [simulation]. It can ask for another spectrum, for a resonance, or for boosted pairs in
            place of back-to-back ones.
        pt: the range in GeV over which the spectrum falls, unless `settings` gives another.
        eta: the largest absolute pseudorapidity.

    Returns:
        A table of pt, eta, phi and charge, with offsets into the events.

    Example:
        >>> import numpy as np, scouting_sr as sr
        >>> toy = sr.simulation
        >>> toy.back_to_back(np.random.default_rng(0), 3, toy.Settings(), pt=(20, 500), eta=2.4).offsets
        array([0, 2, 4, 6])
    """
    # An array with a value for each event has the shape (events, 1), and one for each object has (events, 2).
    event_pt = _falling_spectrum(rng, events, *pt_range(settings, pt), settings.slope)
    etas = rng.uniform(-eta, eta, (events, 2))
    phis = wrap(rng.uniform(-math.pi, math.pi, (events, 1)) + np.array([0, math.pi]))

    resonance_mass = settings.resonance or 0.0
    is_resonant = np.zeros((events, 1), bool)
    if resonance_mass:
        is_resonant = rng.random((events, 1)) < settings.resonance_share

    if settings.pair_mass:
        lightest, heaviest = settings.pair_mass
        continuum_mass = lightest * (heaviest / lightest) ** rng.random((events, 1))
        parent_mass = np.where(is_resonant, resonance_mass, continuum_mass)
        pts, etas, phis = _two_body_decays(rng, parent_mass, event_pt, _PARENT_ETA_SHARE * etas[:, :1], phis[:, :1])
    else:
        # Two massless objects that are back to back have the mass 2 pt cosh(delta eta / 2).
        resonant_pt = resonance_mass / (2 * np.cosh((etas[:, :1] - etas[:, 1:]) / 2))
        pts = np.repeat(np.where(is_resonant, resonant_pt, event_pt), 2, axis=1)

    charges = rng.choice([-1, 1], (events, 1)) * np.array([1, -1])
    columns = {"pt": pts, "eta": etas, "phi": phis, "charge": charges}
    return Table({name: column.ravel() for name, column in columns.items()}, 2 * np.arange(events + 1))


def _falling_spectrum(rng: np.random.Generator, events: int, low: float, high: float, slope: float | None) -> Array:
    """Draw values of pt, as (events, 1). Their number per log pt falls as pt**-slope, or by default linearly."""
    if slope is None:
        return np.asarray(low * (high / low) ** rng.beta(1.0, 2.0, (events, 1)))
    # Invert the cumulative distribution of the power law between `low` and `high`.
    power = slope or _FLAT_SLOPE
    share_in_range = 1 - (low / high) ** power
    return np.asarray(low * (1 - rng.random((events, 1)) * share_in_range) ** (-1 / power))


def _two_body_decays(
    rng: np.random.Generator, mass: Array, pt: Array, eta: Array, phi: Array
) -> tuple[Array, Array, Array]:
    """Decay each parent, given as (parents, 1), to two massless daughters. Return their pt, eta and phi."""
    momentum = np.stack([pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(eta)])
    p = np.linalg.norm(momentum, axis=0)
    energy = np.hypot(p, mass)
    flight_direction = momentum / p
    perpendicular = np.cross(flight_direction, rng.normal(size=flight_direction.shape), axis=0)
    cos_theta = rng.uniform(-_LARGEST_DECAY_COSINE, _LARGEST_DECAY_COSINE, mass.shape)
    side = np.array([1, -1])

    # Twice each daughter's momentum across and along the parent's flight, after the boost.
    across = side * mass * np.sqrt(1 - cos_theta**2) * perpendicular / np.linalg.norm(perpendicular, axis=0)
    along = flight_direction * (p + side * cos_theta * energy)
    px, py, pz = (across + along) / 2
    daughter_pt = np.hypot(px, py)
    return daughter_pt, np.arcsinh(pz / daughter_pt), np.arctan2(py, px)


def particles_of(primaries: Table, counts: Array, share: Array, d_eta: Array, d_phi: Array, pdg_id: Array) -> Generated:
    """Split each true object into particles.

    Args:
        primaries: the true objects, with pt, eta and phi.
        counts: the number of particles of each object. The other arrays have a value for each particle, in order.
        share: the particle's fraction of its object's pt.
        d_eta: its offset from the object in eta.
        d_phi: its offset from the object in phi.
        pdg_id: its particle code. The detector knows 22, 130, and 11, 13 and 211 with either sign.

    Returns:
        What a simulator's `generate` must return.
    """
    primary = np.repeat(np.arange(primaries.size), counts)
    columns = {
        "pt": primaries["pt"][primary] * share,
        "eta": primaries["eta"][primary] + d_eta,
        "phi": wrap(primaries["phi"][primary] + d_phi),
        "pdgId": pdg_id,
    }
    return Generated(primaries, Table(columns, offsets_of(counts)))


def single_particles(primaries: Table, pdg_id: Array | int) -> Generated:
    """Make each true object one particle.

    Args:
        primaries: the true objects, with pt, eta and phi.
        pdg_id: the particle code of all of them, or of each.

    Returns:
        What a simulator's `generate` must return.
    """
    ones = np.ones(primaries.size, np.int64)
    zeros = np.zeros_like(ones)
    return particles_of(primaries, counts=ones, share=ones, d_eta=zeros, d_phi=zeros, pdg_id=pdg_id * ones)
