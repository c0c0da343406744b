"""Compiled loops that prepare a neighbour graph for pooling, which merges pairs of neighbouring points into one.

`both_ways` makes the graph undirected, and `partners` chooses the pairs. The points are the hits or particles of one
object, which together are its cloud. `rows` lists each point's neighbours, padded with -1, and a point's degree is its
number of neighbours.

`plain.both_ways` and `plain.partners` work on arrays that are padded to the size of the largest cloud, and the second
copies a row of features for each entry. These loops visit only the edges that exist.

`cpu.py` calls these numba loops. Their tests compare them with the reference in `plain.py`, which is ordinary torch.
`load`, `store`, `broadcast` and the like work on `WIDTH` (16) floats at once, and are explained in `simd.py`.
"""

import numpy as np

from scouting_sr.core._util.jit import compiled
from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.nn._kernels.simd import WIDTH, broadcast, load, sum_lanes


@compiled()
def both_ways(rows: Array, largest_cloud: int) -> Array:
    """Return each point's neighbours and the points that have it as a neighbour, as (points, `largest_cloud`).

    The points i are visited in order, and each appends itself to the lists of others. So every list comes out sorted,
    and a duplicate is found by looking at the last entry alone.
    """
    n_points = len(rows)
    incoming = np.empty((n_points, largest_cloud), np.int32)
    n_incoming = np.empty(n_points, np.int64)
    linked = np.empty((n_points, largest_cloud), np.int32)
    n_linked = np.empty(n_points, np.int64)
    for i in range(n_points):
        n_incoming[i] = 0
        n_linked[i] = 0
        for slot in range(largest_cloud):
            linked[i, slot] = -1

    for i in range(n_points):
        for j in rows[i]:
            if j >= 0 and not (n_incoming[j] and incoming[j, n_incoming[j] - 1] == i):
                incoming[j, n_incoming[j]] = i
                n_incoming[j] += 1

    for i in range(n_points):
        for others in (rows[i], incoming[i, : n_incoming[i]]):
            for j in others:
                if j >= 0 and not (n_linked[j] and linked[j, n_linked[j] - 1] == i):
                    linked[j, n_linked[j]] = i
                    n_linked[j] += 1
    return linked


@compiled()
def partners(points: Array, rows: Array, rounds: int) -> Array:
    """Return each point's partner, or its own row if it has none.

    In each round, every unpaired point picks the unpaired neighbour with the largest edge weight. Two points that pick
    each other become partners.
    """
    n_points = len(points)
    degree = np.empty(n_points, np.int64)
    partner = np.empty(n_points, np.int64)
    picked = np.empty(n_points, np.int64)
    for i in range(n_points):
        partner[i] = i
        degree[i] = 0
        for j in rows[i]:
            degree[i] += j >= 0
    weights = _edge_weights(points, rows, degree)

    # A point is free while it is its own partner.
    for _ in range(rounds):
        for i in range(n_points):
            picked[i] = i
            if partner[i] != i:
                continue
            heaviest = np.float32(-1)
            for slot in range(degree[i]):
                j = rows[i, slot]
                if weights[i, slot] > heaviest and partner[j] == j:
                    picked[i] = j
                    heaviest = weights[i, slot]
        for i in range(n_points):
            if partner[i] == i and picked[picked[i]] == i:
                partner[i] = picked[i]
    return partner


@compiled()
def _edge_weights(points: Array, rows: Array, degree: Array) -> Array:
    """Return |x_i - x_j| * (1 / degree_i + 1 / degree_j) for each edge, in the shape of `rows`."""
    n_points, channels = points.shape
    weights = np.empty(rows.shape, np.float32)
    one = np.float32(1)
    for i in range(n_points):
        for slot in range(degree[i]):
            j = rows[i, slot]
            squares = broadcast(0, WIDTH)
            for channel in range(0, channels, WIDTH):
                difference = load(points, i * channels + channel, WIDTH) - load(points, j * channels + channel, WIDTH)
                squares = squares + difference * difference
            length = np.sqrt(sum_lanes(squares))
            weights[i, slot] = length * (one / np.float32(degree[i]) + one / np.float32(degree[j]))
    return weights
