"""The simulated crystals, laid out on one sheet: the barrel's 170 rings, then each endcap's 108 rows."""

import functools
import math

import numpy as np

import scouting_sr as sr
from scouting_sr.plugins.ecal.fields import BARREL
from scouting_sr.plugins.ecal.simulation.particles import END, RADIUS

RINGS, COLUMNS, SIDE, GAP = 170, 360, 108, 8
ROWS = RINGS + 2 * SIDE + 4 * GAP
CRYSTALS = ROWS * COLUMNS
_ETA_STEP, _PITCH = 0.0174, 2.86
_FIRST = {0: GAP, -1: RINGS + 2 * GAP, 1: RINGS + SIDE + 3 * GAP}
"""The first row of each part."""
CRACKED = np.isin(np.arange(ROWS) - GAP - RINGS // 2, [-65, -45, -25, 0, 25, 45, 65])
"""Whether a crack runs before each row."""
SUPERMODULE = 20


def position(eta: sr.Array, phi: sr.Array) -> tuple[sr.Array, sr.Array]:
    """The row and the column, with their fractions, that a direction from the origin points at."""
    barrel, radius = np.abs(eta) < BARREL, END / np.sinh(np.maximum(np.abs(eta), BARREL)) / _PITCH
    end_row = np.where(eta < 0, _FIRST[-1], _FIRST[1]) + SIDE / 2 + radius * np.cos(phi)
    row = np.where(barrel, GAP + RINGS / 2 + eta / _ETA_STEP, end_row)
    return row, np.where(barrel, (phi + math.pi) / math.tau % 1 * COLUMNS, SIDE / 2 + radius * np.sin(phi))


@functools.cache
def crystals() -> sr.Table:
    """Every place on the sheet. Those with no crystal have `live` false."""
    row, column = np.divmod(np.arange(CRYSTALS), COLUMNS)
    iz = np.where(row < RINGS + GAP * 1.5, 0, np.where(row < _FIRST[1] - GAP / 2, -1, 1))
    own = row - np.where(iz == 0, GAP, np.where(iz < 0, _FIRST[-1], _FIRST[1]))
    ring, angle = own + 0.5 - RINGS / 2, (column + 0.5) / COLUMNS * math.tau - math.pi
    x = np.where(iz == 0, RADIUS * np.cos(angle), (own + 0.5 - SIDE / 2) * _PITCH)
    y = np.where(iz == 0, RADIUS * np.sin(angle), (column + 0.5 - SIDE / 2) * _PITCH)
    z = np.where(iz == 0, RADIUS * np.sinh(ring * _ETA_STEP), iz * END)
    a = np.abs(np.arcsinh(z / np.hypot(x, y)))
    spread = np.where(iz == 0, 0.006 + 0.006 * (a / BARREL) ** 2, 0.02)
    noise = np.where(iz == 0, 0.065 + 0.025 * (a / BARREL) ** 2, 0.15 * np.exp(1.57 * (np.minimum(a, 3) - BARREL)))
    columns = {
        "live": np.where(iz == 0, np.abs(ring) < RINGS / 2, (a > BARREL) & (a < 3)),
        "ieta": np.where(iz == 0, ring + 0.5 * np.sign(ring), own + 1),
        "iphi": column + 1,
        "iz": iz,
        "place": np.column_stack([x, y, z]),
        "cosh": np.cosh(a),
        "noise": noise,
        "threshold": noise * np.where(a < 2.5, 3, 4),
        "gain": 1 + spread * np.random.default_rng(0).standard_normal(CRYSTALS),
    }
    return sr.Table(columns)
