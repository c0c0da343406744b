"""How an arriving particle's energy spreads over the crystals."""

import numpy as np

import scouting_sr as sr
from scouting_sr.plugins.ecal.simulation import lattice

_PROFILE = ((0.69, 0.075), (0.245, 0.33), (0.065, 0.92))
"""The core, the body and the halo: each one's share, and its logistic scale in barrel crystals."""
_CRACK = 0.057
"""Half a crack's width, in crystals."""
_TILT = 0.16
"""Crystals by which a shower moves sideways over a standard deviation of its depth."""
_LEAST = 0.015
"""GeV: a deposit that cannot matter beside the noise."""
_REACHES = (0.3, 3.0, 15.0)
"""GeV. With each of these, a particle's deposits are followed one ring of crystals further."""
_ENDCAP = 0.82
"""A shower's width in an endcap's crystals over that in the barrel's."""


def spread(rng: np.random.Generator, arriving: sr.Table) -> tuple[sr.Columns, sr.Array, sr.Array]:
    """The deposits, as `primary`, `crystal` and `energy`. Then for each particle, what it leaks out at the back, and
    what it leaves in further crystals, far below any threshold."""
    energy = arriving["energy"]
    depth = rng.gamma(2.0, 2**-0.5, arriving.size) - 2**0.5
    leak = np.minimum(0.007 * np.maximum(energy / 30, 1e-3) ** 0.2 * np.exp(0.62 * depth), 0.6)
    arriving = arriving.with_columns(energy=energy * (1 - leak) * 0.997, depth=depth)
    reach = np.searchsorted(_REACHES, energy)
    parts = [_deposits(rng, arriving.where(reach == rings), rings) for rings in range(len(_REACHES) + 1)]
    halo = arriving["energy"] - np.bincount(
        np.concatenate([np.flatnonzero(reach == rings) for rings in range(len(parts))]),
        np.concatenate([covered for _, covered in parts]),
        arriving.size,
    )
    return sr.concatenate([deposits for deposits, _ in parts]), energy * leak, halo


def _deposits(rng: np.random.Generator, arriving: sr.Table, reach: int) -> tuple[sr.Columns, sr.Array]:
    """Also the energy that they account for, with what cracks and edges take."""
    row, column = lattice.position(arriving["eta"], arriving["phi"])
    barrel, steps = row < lattice.RINGS + lattice.GAP, np.arange(-reach, reach + 1)[:, None]
    energy, depth, slant = (arriving[name].astype(np.float32) for name in ("energy", "depth", "slant"))
    rows, columns = (np.floor(centre).astype(np.int32) + steps for centre in (row, column))
    cracked = [lattice.CRACKED[rows + edge] for edge in (0, 1)]
    cracked += [((columns + edge) % lattice.SUPERMODULE == 0) & barrel for edge in (0, 1)]
    width = np.where(barrel, 1, _ENDCAP) * np.exp(rng.normal(0, np.hypot(0.04, 0.12 / np.sqrt(energy + 0.1))))
    shares, covered = np.zeros((len(steps), len(steps), arriving.size), np.float32), np.zeros(arriving.size)
    for number, (share, scale) in enumerate(_PROFILE):
        # The wider parts lie deeper, where the crystals' tilt and the particle's slant have moved them further.
        deeper = barrel * _TILT * (0.25 * depth + 0.5 * number)
        down, tall = _strips(rows - (row - np.sign(arriving["eta"]) * deeper), cracked[:2], scale * width)
        sideways = column - deeper + barrel * slant * (2.0 + 0.7 * number)
        across, wide = _strips(columns - sideways, cracked[2:], scale * width * np.hypot(1, 4 * slant))
        shares += (share * down)[:, None] * across
        covered += share * tall * wide
    deposit = shares * energy
    down_at, across_at, particle = np.nonzero(deposit > _LEAST)
    crystal = rows[down_at, particle] * lattice.COLUMNS + columns[across_at, particle] % lattice.COLUMNS
    found = {"primary": arriving["primary"][particle], "crystal": crystal, "energy": deposit[deposit > _LEAST]}
    faint = (deposit * (deposit <= _LEAST)).sum((0, 1))
    return sr.Table(found).where(lattice.crystals()["live"][crystal]).columns, covered * energy - faint


def _strips(starts: sr.Array, cracked: list[sr.Array], scale: sr.Array) -> tuple[sr.Array, sr.Array]:
    """The share of a logistic profile in each strip of crystals, less any crack at its edges, and in all together."""
    starts, steepness, crack = starts.astype(np.float32), (0.5 / scale).astype(np.float32), np.float32(_CRACK)
    low, high = (
        np.tanh((starts + crack * cracked[0]) * steepness),
        np.tanh((starts + 1 - crack * cracked[1]) * steepness),
    )
    return (high - low) / 2, (high[-1] - low[0]) / 2
