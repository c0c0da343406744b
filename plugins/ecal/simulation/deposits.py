"""How the energy of a particle that reaches the calorimeter spreads over the crystals. Energies are in GeV.

`simulate_detector` calls `simulate_showers`. A cell is a crystal's number on the grid of `geometry`, and a crack is a
gap between modules. A particle's `primary` is the row of the generated particle that it comes from, and its `slant` is
the sine of its angle of incidence in phi.
"""

from typing import NamedTuple

import numpy as np

import scouting_sr as sr
from scouting_sr.plugins.ecal.simulation import geometry

_PROFILE = ((0.69, 0.075), (0.245, 0.33), (0.065, 0.92))
"""A shower's core, body and halo: each one's share of the energy, and its logistic scale in barrel crystals."""
_ENDCAP_WIDTH_FACTOR = 0.82
"""A shower's width in an endcap's crystals over that in the barrel's."""
_HALF_CRACK = np.float32(0.057)
"""Half the width of a crack, in crystals."""
_TILT = 0.16
"""The barrel's crystals do not point at the vertex, so a shower drifts by this many crystals per unit of depth."""
_CONTAINED_FRACTION = 0.997
_MIN_DEPOSIT = 0.015
"""A smaller deposit cannot matter beside the noise."""
_RING_ENERGIES = (0.3, 3.0, 15.0)
"""Above each of these energies, a particle's deposits are followed one ring of crystals further out."""


class Showering(NamedTuple):
    """Where the energy of some particles went.

    Attributes:
        deposits: the `energy` that a particle left in a `cell`, with that particle's `primary`.
        leaked: for each particle, the energy that left through the back of the calorimeter.
        faint: for each particle, the energy in crystals that got too little of it to be listed.
    """

    deposits: sr.Columns
    leaked: sr.Array
    faint: sr.Array


def simulate_showers(rng: np.random.Generator, particles: sr.Table) -> Showering:
    """Spread the energy of particles, as `tracker.propagate` returns them, over the crystals."""
    energy = particles["energy"]
    # The depth has a mean of 0 and a standard deviation of 1, with a tail of late showers, which leak more.
    depth = rng.gamma(2.0, 2**-0.5, particles.size) - 2**0.5
    leaked_fraction = np.minimum(0.007 * np.maximum(energy / 30, 1e-3) ** 0.2 * np.exp(0.62 * depth), 0.6)
    contained = energy * (1 - leaked_fraction) * _CONTAINED_FRACTION
    particles = particles.with_columns(energy=contained, depth=depth)

    rings_needed = np.searchsorted(_RING_ENERGIES, energy)
    accounted_for = np.zeros(particles.size)
    deposits = []
    for n_rings in range(len(_RING_ENERGIES) + 1):
        in_group = rings_needed == n_rings
        group_deposits, accounted_for[in_group] = _deposit(rng, particles.where(in_group), n_rings)
        deposits.append(group_deposits)
    return Showering(sr.concatenate(deposits), leaked=energy * leaked_fraction, faint=contained - accounted_for)


def _deposit(rng: np.random.Generator, particles: sr.Table, n_rings: int) -> tuple[sr.Columns, sr.Array]:
    """Return the deposits within `n_rings` rings of each particle's crystal, and the energy that this accounts for.

    That energy includes what is lost in cracks and beyond the detector's edges.
    """
    row, column = geometry.grid_position(particles["eta"], particles["phi"])
    steps = np.arange(-n_rings, n_rings + 1)[:, None]
    rows = np.floor(row).astype(np.int32) + steps
    columns = np.floor(column).astype(np.int32) + steps
    shares, covered_share = _lateral_profile(rng, particles, (row, column), (rows, columns))

    energy = particles["energy"].astype(np.float32)
    deposit = shares * energy
    is_listed = deposit > _MIN_DEPOSIT
    row_step, column_step, particle = np.nonzero(is_listed)
    cell = rows[row_step, particle] * geometry.COLUMNS + columns[column_step, particle] % geometry.COLUMNS
    deposits = sr.Table({"primary": particles["primary"][particle], "cell": cell, "energy": deposit[is_listed]})
    unlisted_energy = (deposit * ~is_listed).sum((0, 1))
    return deposits.where(geometry.cells()["has_crystal"][cell]).columns, covered_share * energy - unlisted_energy


def _lateral_profile(
    rng: np.random.Generator, particles: sr.Table, impact: tuple[sr.Array, sr.Array], square: tuple[sr.Array, sr.Array]
) -> tuple[sr.Array, sr.Array]:
    """Return the share of each particle's energy in every cell of a square, and in the whole square with its cracks.

    Args:
        rng: draws each shower's width.
        particles: with `energy`, `eta`, `depth` and `slant`.
        impact: the row and the column at which each particle arrives.
        square: the rows and the columns around that point, both of shape (side, particles).

    Returns:
        Arrays of shape (side, side, particles) and (particles,).
    """
    row, column = impact
    rows, columns = square
    energy, depth, slant = (particles[name].astype(np.float32) for name in ("energy", "depth", "slant"))
    in_barrel = row < geometry.BARREL_END
    row_cracks = [geometry.CRACK_BEFORE_ROW[rows + edge] for edge in (0, 1)]
    column_cracks = [in_barrel & ((columns + edge) % geometry.SUPERMODULE_COLUMNS == 0) for edge in (0, 1)]
    width_fluctuation = np.hypot(0.04, 0.12 / np.sqrt(energy + 0.1))
    width = np.where(in_barrel, 1, _ENDCAP_WIDTH_FACTOR) * np.exp(rng.normal(0, width_fluctuation))
    tilt = np.where(in_barrel, _TILT, 0)
    barrel_slant = np.where(in_barrel, slant, np.float32(0))

    shares = np.zeros((len(rows), len(columns), particles.size), np.float32)
    covered_share = np.zeros(particles.size)
    for component, (share, scale) in enumerate(_PROFILE):
        # The wider components lie deeper, where the crystals' tilt and the particle's slant have moved them further.
        drift = tilt * (0.25 * depth + 0.5 * component)
        centre_row = row - np.sign(particles["eta"]) * drift
        centre_column = column - drift + barrel_slant * (2.0 + 0.7 * component)
        row_scale = scale * width
        column_scale = row_scale * np.hypot(1, 4 * slant)
        in_row, in_any_row = _strip_shares(rows - centre_row, row_cracks, row_scale)
        in_column, in_any_column = _strip_shares(columns - centre_column, column_cracks, column_scale)
        shares += (share * in_row)[:, None] * in_column
        covered_share += share * in_any_row * in_any_column
    return shares, covered_share


def _strip_shares(starts: sr.Array, cracks: list[sr.Array], scale: sr.Array) -> tuple[sr.Array, sr.Array]:
    """Return the share of a logistic profile in each strip of crystals, and from the first strip to the last.

    Args:
        starts: each strip's lower edge, in crystals from the profile's centre, of shape (strips, particles).
        cracks: whether there is a crack at each strip's lower edge, and whether there is one at its upper edge.
        scale: each profile's scale, in crystals.
    """
    starts = starts.astype(np.float32)
    steepness = (0.5 / scale).astype(np.float32)
    crack_below, crack_above = cracks
    # The integral of a logistic density is a tanh.
    lower = np.tanh((starts + _HALF_CRACK * crack_below) * steepness)
    upper = np.tanh((starts + 1 - _HALF_CRACK * crack_above) * steepness)
    return (upper - lower) / 2, (upper[-1] - lower[0]) / 2
