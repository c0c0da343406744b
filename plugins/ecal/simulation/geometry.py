"""The simulated crystals. Lengths are in cm and energies in GeV.

All crystals lie on one grid of cells, so that a single integer, `row * COLUMNS + column`, names any of them. The rows
are the barrel's rings, then the negative endcap's, then the positive endcap's. Empty rows before and after each part
keep a shower from spreading into the next.

In the barrel a row is a ring in eta and a column a step in phi. In an endcap they are steps in x and y. A crack is a
gap between modules. The other modules of the simulation look up crystals through `grid_position` and `cells`.
"""

import functools
import math

import numpy as np

import scouting_sr as sr
from scouting_sr.plugins.ecal.fields import BARREL_ETA

BARREL_RADIUS = 129.0
ENDCAP_Z = 317.0
BARREL_CRYSTAL_SIZE = 0.0174
"""In eta, and in phi."""
SUPERMODULE_COLUMNS = 20
COLUMNS = 360

_BARREL_RINGS = 170
_ENDCAP_ROWS = 108
_EMPTY_ROWS = 8
_ROWS = _BARREL_RINGS + 2 * _ENDCAP_ROWS + 4 * _EMPTY_ROWS
N_CELLS = _ROWS * COLUMNS

_BARREL_START = _EMPTY_ROWS
BARREL_END = _BARREL_START + _BARREL_RINGS
"""The first row after the barrel."""
_NEGATIVE_ENDCAP_START = BARREL_END + _EMPTY_ROWS
_POSITIVE_ENDCAP_START = _NEGATIVE_ENDCAP_START + _ENDCAP_ROWS + _EMPTY_ROWS
_ENDCAP_CRYSTAL_SIZE = 2.86
_ENDCAP_MAX_ETA = 3

CRACK_BEFORE_ROW = np.isin(np.arange(_ROWS) - _BARREL_START - _BARREL_RINGS // 2, [-65, -45, -25, 0, 25, 45, 65])
"""For each row, whether a crack between modules separates it from the one before."""


def grid_position(eta: sr.Array, phi: sr.Array) -> tuple[sr.Array, sr.Array]:
    """Return the row and the column, as real numbers, that a direction from the origin points at."""
    barrel_row = _BARREL_START + _BARREL_RINGS / 2 + eta / BARREL_CRYSTAL_SIZE
    barrel_column = (phi + math.pi) / math.tau % 1 * COLUMNS

    radius_in_crystals = ENDCAP_Z / np.sinh(np.maximum(np.abs(eta), BARREL_ETA)) / _ENDCAP_CRYSTAL_SIZE
    endcap_start = np.where(eta < 0, _NEGATIVE_ENDCAP_START, _POSITIVE_ENDCAP_START)
    endcap_row = endcap_start + _ENDCAP_ROWS / 2 + radius_in_crystals * np.cos(phi)
    endcap_column = _ENDCAP_ROWS / 2 + radius_in_crystals * np.sin(phi)

    in_barrel = np.abs(eta) < BARREL_ETA
    return np.where(in_barrel, barrel_row, endcap_row), np.where(in_barrel, barrel_column, endcap_column)


@functools.cache
def cells() -> sr.Table:
    """Return a table of every cell of the grid.

    It has `has_crystal`, the indices `ieta`, `iphi` and `iz`, the position `xyz`, `cosh_eta`, and the readout's
    `noise`, `threshold` and `gain`.
    """
    row, column = np.divmod(np.arange(N_CELLS), COLUMNS)
    part_starts = np.array([_BARREL_START, _NEGATIVE_ENDCAP_START, _POSITIVE_ENDCAP_START])
    # `part` is 0 for the barrel, 1 for the negative endcap and 2 for the positive one.
    part = np.searchsorted(part_starts[1:] - _EMPTY_ROWS / 2, row, side="right")
    iz = np.array([0, -1, 1])[part]
    in_barrel = iz == 0
    row_in_part = row - part_starts[part]

    ring = row_in_part + 0.5 - _BARREL_RINGS / 2
    barrel_phi = (column + 0.5) / COLUMNS * math.tau - math.pi
    endcap_x = (row_in_part + 0.5 - _ENDCAP_ROWS / 2) * _ENDCAP_CRYSTAL_SIZE
    endcap_y = (column + 0.5 - _ENDCAP_ROWS / 2) * _ENDCAP_CRYSTAL_SIZE
    x = np.where(in_barrel, BARREL_RADIUS * np.cos(barrel_phi), endcap_x)
    y = np.where(in_barrel, BARREL_RADIUS * np.sin(barrel_phi), endcap_y)
    z = np.where(in_barrel, BARREL_RADIUS * np.sinh(ring * BARREL_CRYSTAL_SIZE), iz * ENDCAP_Z)
    abs_eta = np.abs(np.arcsinh(z / np.hypot(x, y)))

    is_barrel_crystal = np.abs(ring) < _BARREL_RINGS / 2
    is_endcap_crystal = (abs_eta > BARREL_ETA) & (abs_eta < _ENDCAP_MAX_ETA)
    columns = {
        "has_crystal": np.where(in_barrel, is_barrel_crystal, is_endcap_crystal),
        "ieta": np.where(in_barrel, ring + 0.5 * np.sign(ring), row_in_part + 1),
        "iphi": column + 1,
        "iz": iz,
        "xyz": np.column_stack([x, y, z]),
        "cosh_eta": np.cosh(abs_eta),
    }
    return sr.Table(columns | _readout_constants(abs_eta, in_barrel))


def _readout_constants(abs_eta: sr.Array, in_barrel: sr.Array) -> sr.Columns:
    """Return each crystal's noise and threshold, and its miscalibrated gain, which is the same in every sample."""
    barrel_noise = 0.065 + 0.025 * (abs_eta / BARREL_ETA) ** 2
    endcap_noise = 0.15 * np.exp(1.57 * (np.minimum(abs_eta, _ENDCAP_MAX_ETA) - BARREL_ETA))
    noise = np.where(in_barrel, barrel_noise, endcap_noise)
    threshold_in_sigmas = np.where(abs_eta < 2.5, 3, 4)
    miscalibration = np.where(in_barrel, 0.006 + 0.006 * (abs_eta / BARREL_ETA) ** 2, 0.02)
    gain = 1 + miscalibration * np.random.default_rng(0).standard_normal(N_CELLS)
    return {"noise": noise, "threshold": noise * threshold_in_sigmas, "gain": gain}
