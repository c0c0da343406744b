"""Pile-up, noise and thresholds, which turn deposits into hits. Energies are in GeV.

Pile-up and noise are simulated only in a rectangle around each generated particle, which saves most of the time.

`simulate_detector` calls this module. A deposit is the energy that one particle leaves in one cell, which is a
crystal's number on the grid of `geometry`. Its `primary` is the row of the generated particle that it comes from or
lies near.
"""

import numpy as np

import scouting_sr as sr
from scouting_sr.plugins.ecal.simulation import geometry

_HALF_WIDTH_ETA = 0.3
_HALF_WIDTH_PHI = 0.75

_PILEUP_DENSITY = 1.7
"""The particles from one collision in a unit area of eta and phi."""
# The ET of a pile-up particle follows a Pareto distribution with this mean and this power.
_PILEUP_MEAN_ET = 0.22
_PILEUP_ET_POWER = 5

_NOISE_HIT_DENSITY = 0.00135 / geometry.BARREL_CRYSTAL_SIZE**2
"""The barrel's noise hits in a unit area of eta and phi. 0.00135 is the Gaussian tail beyond 3 sigma."""
_ENDCAP_NOISE_HIT_FACTOR = 0.4

# The stochastic terms of the resolution, in the square root of GeV.
_BARREL_STOCHASTIC = 0.025
_ENDCAP_STOCHASTIC = 0.05


def pileup_particles(rng: np.random.Generator, generated: sr.Table, activity: sr.Array) -> sr.Table:
    """Return soft pile-up particles at the calorimeter, around each generated particle.

    `activity` is the effective number of collisions in each generated particle's event.
    """
    points = _random_points_around(rng, generated, _PILEUP_DENSITY * activity)
    size = len(points["eta"])
    et = _PILEUP_MEAN_ET * (_PILEUP_ET_POWER - 1) * rng.pareto(_PILEUP_ET_POWER, size)
    return sr.Table(points | {"energy": et * np.cosh(points["eta"]), "slant": np.zeros(size)})


def read_out(rng: np.random.Generator, generated: sr.Table, signal: sr.Columns, pileup: sr.Columns) -> sr.Table:
    """Return the crystals above their thresholds, from the deposits of the generated particles and of pile-up.

    A hit has its `energy`, the true `signal` in it, `ieta`, `iphi` and `iz`. The hits are sorted by `key`, which is
    `event * N_CELLS + cell`.
    """
    cells = geometry.cells()
    noise_hits, noise_hit_energy = _noise_hits(rng, generated)
    deposits = sr.concatenate([signal, pileup, noise_hits])
    event = generated.owners[deposits["primary"]]
    keys, hit_of_deposit = np.unique(event * geometry.N_CELLS + deposits["cell"], return_inverse=True)
    cell = keys % geometry.N_CELLS
    hit_of_signal = hit_of_deposit[: len(signal["energy"])]
    hit_of_noise = hit_of_deposit[len(hit_of_deposit) - len(noise_hit_energy) :]

    deposited = np.bincount(hit_of_deposit, deposits["energy"], len(keys))
    noise = rng.normal(0, cells["noise"][cell])
    noise[hit_of_noise] = noise_hit_energy
    stochastic_term = np.where(cells["iz"][cell] == 0, _BARREL_STOCHASTIC, _ENDCAP_STOCHASTIC)
    fluctuation = rng.normal(0, stochastic_term * np.sqrt(deposited))
    energy = (deposited + fluctuation) * cells["gain"][cell] + noise

    signal_energy = np.bincount(hit_of_signal, signal["energy"], len(keys))
    is_read = cells["has_crystal"][cell] & (energy > cells["threshold"][cell])
    hits = sr.Table({"key": keys, "energy": energy, "signal": signal_energy}).where(is_read)
    return hits.with_columns(**{name: cells[name][cell[is_read]] for name in ("ieta", "iphi", "iz")})


def _noise_hits(rng: np.random.Generator, generated: sr.Table) -> tuple[sr.Columns, sr.Array]:
    """Return the crystals whose noise alone passes the threshold, as deposits of no energy, and the noise in each."""
    cells = geometry.cells()
    density = _NOISE_HIT_DENSITY * np.where(np.abs(generated["eta"]) < 1.5, 1, _ENDCAP_NOISE_HIT_FACTOR)
    points = _random_points_around(rng, generated, density)
    row, column = geometry.grid_position(points["eta"], points["phi"])
    cell = row.astype(int) * geometry.COLUMNS + column.astype(int) % geometry.COLUMNS
    # Beyond three standard deviations, a Gaussian's tail is about exponential.
    noise = cells["threshold"][cell] + cells["noise"][cell] * rng.exponential(0.3, len(cell))
    return {"primary": points["primary"], "cell": cell, "energy": np.zeros(len(cell))}, noise


def _random_points_around(rng: np.random.Generator, generated: sr.Table, density: sr.Array) -> sr.Columns:
    """Return points spread evenly around each generated particle: their `eta`, `phi` and `primary`."""
    area = 4 * _HALF_WIDTH_ETA * _HALF_WIDTH_PHI
    primary = np.repeat(np.arange(generated.size), rng.poisson(density * area, generated.size))
    eta = generated["eta"][primary] + rng.uniform(-_HALF_WIDTH_ETA, _HALF_WIDTH_ETA, len(primary))
    phi = generated["phi"][primary] + rng.uniform(-_HALF_WIDTH_PHI, _HALF_WIDTH_PHI, len(primary))
    return {"primary": primary, "eta": eta, "phi": phi}
