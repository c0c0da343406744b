"""Particle-flow clustering. Each local maximum starts a cluster, and clusters that touch share out their hits.

`simulate_detector` calls `cluster_hits`. A peak is a hit above a threshold with more energy than all its neighbours. A
link gives a fraction of one hit to one cluster, and a cell is a crystal's number on the grid of `geometry`.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import scouting_sr as sr
from scouting_sr.plugins.ecal.simulation import geometry

# A peak must have at least these, in GeV.
_BARREL_PEAK_ENERGY = 0.23
_ENDCAP_PEAK_ENERGY = 0.6
_ENDCAP_PEAK_ET = 0.15

_SHOWER_WIDTH = 1.5
"""The standard deviation in cm of the Gaussian by which hits are shared."""
_MAX_EXPONENT = 600
"""This keeps the Gaussian above zero, so that a far hit still belongs to some cluster."""
_ITERATIONS = 3
_LOG_WEIGHT_OFFSET = 4.2
"""A hit with less than exp(-4.2) of a cluster's energy does not count in its position."""
_MIN_FRACTION = 1e-3


def cluster_hits(keys: sr.Array, energy: sr.Array) -> tuple[sr.Table, sr.Array]:
    """Return each cluster's links, with the columns `hit` and `fraction`, and its position as (clusters, 3) in cm.

    Args:
        keys: each hit's `event * N_CELLS + cell`, in rising order.
        energy: each hit's energy in GeV.
    """
    n_hits = len(keys)
    cell = keys % geometry.N_CELLS
    first, second = _touching_pairs(keys)
    is_peak = _is_above_peak_threshold(cell, energy)
    softer_of_pair = np.where(energy[first] < energy[second], first, second)
    is_peak[softer_of_pair] = False
    peaks = np.flatnonzero(is_peak)

    # An island is a set of hits that are connected. Every cluster is linked to all hits of its peak's island.
    adjacency = coo_array((np.ones(len(first)), (first, second)), (n_hits, n_hits))
    n_islands, island = connected_components(adjacency, directed=False)
    links = sr.Table.grouped({"hit": np.arange(n_hits)}, island, n_islands).of_parents(island[peaks])
    hit, cluster = links["hit"], links.owners
    is_other_peak = is_peak[hit] & (hit != peaks[cluster])

    xyz = geometry.cells()["xyz"][cell]
    linked_xyz = xyz[hit]
    cluster_energy = energy[peaks]
    cluster_xyz = xyz[peaks]
    # Alternate two steps: share each hit by the energy that each cluster's Gaussian predicts there, and then update the
    # clusters' energies and log-weighted positions.
    for _ in range(_ITERATIONS):
        exponent = np.square(linked_xyz - cluster_xyz[cluster]).sum(1) / (2 * _SHOWER_WIDTH**2)
        expected = cluster_energy[cluster] * np.exp(-np.minimum(exponent, _MAX_EXPONENT))
        expected[is_other_peak] = 0
        fraction = expected / np.bincount(hit, expected, n_hits)[hit]
        linked_energy = fraction * energy[hit]
        cluster_energy = links.sums(linked_energy)
        log_share = np.log(linked_energy / cluster_energy[cluster] + 1e-30)
        # The small term gives a position even to a cluster that has no hit above the offset.
        weight = np.maximum(_LOG_WEIGHT_OFFSET + log_share, 0) + 1e-9 * fraction
        weighted_sums = np.column_stack([links.sums(weight * coordinate) for coordinate in linked_xyz.T])
        cluster_xyz = weighted_sums / links.sums(weight)[:, None]
    return links.with_columns(fraction=fraction).where(fraction > _MIN_FRACTION), cluster_xyz


def _is_above_peak_threshold(cell: sr.Array, energy: sr.Array) -> sr.Array:
    cells = geometry.cells()
    endcap_threshold = np.maximum(_ENDCAP_PEAK_ENERGY, _ENDCAP_PEAK_ET * cells["cosh_eta"][cell])
    return np.asarray(energy > np.where(cells["iz"][cell] == 0, _BARREL_PEAK_ENERGY, endcap_threshold))


def _touching_pairs(keys: sr.Array) -> tuple[sr.Array, sr.Array]:
    """Return the rows of the two hits of every pair that has a side or a corner in common. Each pair comes once."""
    column = keys % geometry.COLUMNS
    start_of_row = keys - column
    # `searchsorted` may return the index one past the last key, so an entry that matches nothing is appended.
    padded_keys = np.append(keys, -1)
    first, second = [], []
    for row_step, column_step in ((0, 1), (1, -1), (1, 0), (1, 1)):
        neighbour_key = start_of_row + row_step * geometry.COLUMNS + (column + column_step) % geometry.COLUMNS
        neighbour_row = np.searchsorted(keys, neighbour_key)
        has_neighbour = np.flatnonzero(padded_keys[neighbour_row] == neighbour_key)
        first.append(has_neighbour)
        second.append(neighbour_row[has_neighbour])
    return np.concatenate(first), np.concatenate(second)
