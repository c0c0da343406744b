"""Particle-flow clustering: local maxima share out the hits that they are connected to."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import scouting_sr as sr
from scouting_sr.plugins.ecal.simulation import lattice

_SHOWER_WIDTH = 1.5
"""cm"""
_LEAST_FRACTION = 1e-3


def cluster(keys: sr.Array, energy: sr.Array) -> tuple[sr.Table, sr.Array]:
    """Links (`cluster`, `hit`, `fraction`) grouped by cluster, and each cluster's position.

    A hit's key is its event times `CRYSTALS`, plus its crystal. The keys are sorted.
    """
    cells, crystal = lattice.crystals(), keys % lattice.CRYSTALS
    first, second = _touching(keys)
    peak = (energy > np.where(cells["iz"][crystal] == 0, 0.23, 0.6)) & (
        energy > 0.15 * cells["cosh"][crystal] * (cells["iz"][crystal] != 0)
    )
    peak[np.where(energy[first] < energy[second], first, second)] = False
    islands, island = connected_components(
        coo_array((np.ones(len(first)), (first, second)), (len(keys),) * 2), directed=False
    )
    seeds = np.flatnonzero(peak)
    links = sr.Table.grouped({"hit": np.arange(len(keys))}, island, islands).of_parents(island[seeds])
    hit, owner, place = links["hit"], links.owners, cells["place"][crystal]
    # A peak is wholly its own cluster's.
    allowed = ~peak[hit] | (hit == seeds[owner])
    total, centre = energy[seeds], place[seeds]
    for _ in range(3):
        distance = np.square(place[hit] - centre[owner]).sum(1) / (2 * _SHOWER_WIDTH**2)
        claim = allowed * total[owner] * np.exp(-np.minimum(distance, 600))
        fraction = claim / np.bincount(hit, claim, len(keys))[hit]
        total = links.sums(fraction * energy[hit])
        weight = np.maximum(4.2 + np.log(fraction * energy[hit] / total[owner] + 1e-30), 0) + 1e-9 * fraction
        centre = np.column_stack([links.sums(weight * axis) for axis in place[hit].T]) / links.sums(weight)[:, None]
    return links.with_columns(fraction=fraction).where(fraction > _LEAST_FRACTION), centre


def _touching(keys: sr.Array) -> tuple[sr.Array, sr.Array]:
    """Each pair of hits with a side or a corner in common, once."""
    column, pairs = keys % lattice.COLUMNS, []
    for down, across in ((0, 1), (1, -1), (1, 0), (1, 1)):
        wanted = keys - column + down * lattice.COLUMNS + (column + across) % lattice.COLUMNS
        at = np.searchsorted(keys, wanted)
        found = np.flatnonzero(np.append(keys, -1)[at] == wanted)
        pairs.append([found, at[found]])
    first, second = np.concatenate(pairs, axis=1)
    return first, second
