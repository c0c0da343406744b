"""What a plugin's simulator is built from. It is public as `scouting_sr.simulation`."""

import math

import numpy as np

from scouting_sr.core.expressions import parse, wrap
from scouting_sr.core.interfaces.simulator import Collisions, Generated
from scouting_sr.core.interfaces.tables import Array, Columns, Table, offsets_of
from scouting_sr.schemas.config import SimulationConfig as Settings
from scouting_sr.schemas.errors import UsageError

__all__ = [
    "Collisions",
    "Generated",
    "Settings",
    "back_to_back",
    "bend",
    "cone_sum",
    "four_vector",
    "is_charged",
    "isolations",
    "members",
    "particles_of",
    "pt_range",
    "shower_shape",
    "single_particles",
    "wrap",
]


def pt_range(settings: Settings, usual: tuple[float, float]) -> tuple[float, float]:
    low, high = settings.pt_min or usual[0], settings.pt_max or usual[1]
    if low >= high:
        raise UsageError(f"The simulated pt range, {low:g} to {high:g} GeV, is empty.", "Set both pt_min and pt_max.")
    return low, high


def back_to_back(
    rng: np.random.Generator, events: int, settings: Settings, pt: tuple[float, float], eta: float
) -> Table:
    """Two opposite objects per event, with pt, eta, phi and charge.

    The spectrum falls over the range `pt`, unless `settings` gives another spectrum, a resonance, or boosted pairs.
    """
    low, high = pt_range(settings, pt)
    if settings.slope is None:
        pts = low * (high / low) ** rng.beta(1.0, 2.0, (events, 1))
    else:
        power = settings.slope or 1e-6
        pts = low * (1 - rng.random((events, 1)) * (1 - (low / high) ** power)) ** (-1 / power)
    etas = rng.uniform(-eta, eta, (events, 2))
    phis = wrap(rng.uniform(-math.pi, math.pi, (events, 1)) + np.array([0, math.pi]))
    mass, resonant = settings.resonance or 0.0, np.zeros((events, 1), bool)
    if mass:
        resonant = rng.random((events, 1)) < settings.resonance_share
    if settings.pair_mass:
        light, heavy = settings.pair_mass
        masses = np.where(resonant, mass, light * (heavy / light) ** rng.random((events, 1)))
        pts, etas, phis = _decays(rng, masses, pts, 0.8 * etas[:, :1], phis[:, :1])
    else:
        pts = np.repeat(np.where(resonant, mass / (2 * np.cosh((etas[:, :1] - etas[:, 1:]) / 2)), pts), 2, axis=1)
    charges = rng.choice([-1, 1], (events, 1)) * np.array([1, -1])
    columns = {"pt": pts, "eta": etas, "phi": phis, "charge": charges}
    return Table({name: column.ravel() for name, column in columns.items()}, 2 * np.arange(events + 1))


def _decays(rng: np.random.Generator, mass: Array, pt: Array, eta: Array, phi: Array) -> tuple[Array, Array, Array]:
    """pt, eta and phi of two massless daughters, as (parents, 2). None flies close to its parent's own line."""
    momentum = np.stack([pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(eta)])
    size = np.linalg.norm(momentum, axis=0)
    along = momentum / size
    across = np.cross(along, rng.normal(size=along.shape), axis=0)
    cosine, sign = rng.uniform(-0.7, 0.7, mass.shape), np.array([1, -1])
    sideways = sign * mass * np.sqrt(1 - cosine**2) * across / np.linalg.norm(across, axis=0)
    x, y, z = (sideways + along * (size + sign * cosine * np.hypot(size, mass))) / 2
    return np.hypot(x, y), np.arcsinh(z / np.hypot(x, y)), np.arctan2(y, x)


def particles_of(primaries: Table, counts: Array, share: Array, d_eta: Array, d_phi: Array, pdg_id: Array) -> Generated:
    """`counts` particles per primary, each with a share of its pt and an offset from its direction."""
    owner = np.repeat(np.arange(primaries.size), counts)
    columns = {
        "pt": primaries["pt"][owner] * share,
        "eta": primaries["eta"][owner] + d_eta,
        "phi": wrap(primaries["phi"][owner] + d_phi),
        "pdgId": pdg_id,
    }
    return Generated(primaries, Table(columns, offsets_of(counts)))


def single_particles(primaries: Table, pdg_id: Array | int) -> Generated:
    """Each primary is one particle."""
    ones = np.ones(primaries.size, np.int64)
    return particles_of(primaries, ones, ones, 0 * ones, 0 * ones, pdg_id * ones)


def shower_shape(rng: np.random.Generator, eta: Array) -> Columns:
    """sigmaIetaIeta and hOverE of electromagnetic showers."""
    width = np.where(np.abs(eta) < 1.479, 0.0092, 0.026) * np.exp(rng.normal(0, 0.06, len(eta)))
    return {"sigmaIetaIeta": width, "hOverE": rng.exponential(0.01, len(eta)) * (rng.random(len(eta)) < 0.3)}


def isolations(axes: Table, candidates: Table) -> Columns:
    """ecalIso, hcalIso and trackIso: sums of pt from 0.15 to 0.4 away."""
    ring, code = members(axes, candidates, 0.4, inner=0.15), candidates["pdgId"]
    kinds = {"ecalIso": code == 22, "hcalIso": code == 130, "trackIso": is_charged(candidates)}
    return {name: cone_sum(axes, ring, candidates["pt"] * kind) for name, kind in kinds.items()}


def bend(pt: Array, eta: Array) -> Array:
    """The azimuth that a unit positive charge loses on its way to the simulated calorimeter."""
    return np.asarray(parse("bend(pt, eta, 3.8, 129, 317)")({"pt": pt, "eta": eta}))


def is_charged(candidates: Table) -> Array:
    return np.isin(np.abs(candidates["pdgId"]), (11, 13, 211))


def members(axes: Table, candidates: Table, radius: float, inner: float = 0.0) -> Array:
    """For each candidate, the closest of the `axes` if that is from `inner` to `radius` away, or else -1."""
    from scouting_sr.core.objects.geometry import closest

    sides = [(t.offsets, t["eta"].astype(np.float32), t["phi"].astype(np.float32)) for t in (candidates, axes)]
    rows, distance = closest(*sides[0], *sides[1])
    return np.where((distance >= inner) & (distance < radius), rows, -1)


def cone_sum(axes: Table, member_of: Array, values: Array) -> Array:
    """For each of the `axes`, the sum of its members' values."""
    return np.bincount(member_of + 1, values, axes.size + 1)[1:]


def four_vector(axes: Table, member_of: Array, candidates: Table) -> Columns:
    """pt, eta, phi, mass and energy of the sum of each axis's members, taken as massless."""
    pt, eta, phi = (candidates[name] for name in ("pt", "eta", "phi"))
    x, y, z, energy = (
        cone_sum(axes, member_of, pt * f) for f in (np.cos(phi), np.sin(phi), np.sinh(eta), np.cosh(eta))
    )
    total = np.hypot(x, y)
    mass = np.sqrt(np.maximum(energy**2 - total**2 - z**2, 0))
    return {
        "pt": total,
        "eta": np.arcsinh(z / np.maximum(total, 1e-9)),
        "phi": np.arctan2(y, x),
        "mass": mass,
        "energy": energy,
    }
