"""A compiled loop that finds the particles near each of some points in (eta, phi).

The points are called probes. In `nn/crossings.py` a probe is a track extrapolated to the calorimeter, and the eligible
particles are the neutral deposits. A probe searches only one cloud, which is the set of particles of one object. It
takes at most `most` particles within the distance `reach`. Its "limit" is the squared distance below which it takes
them.

`plain.nearest` copies a cloud, padded to the size of the largest, for each of its probes. Here the eligible rows of a
cloud are gathered once for all its probes, and are compared with a probe 16 at a time. Most probes have few rows within
reach, so their distances need no ranking.

`cpu.py` calls these numba loops. Their tests compare them with the reference in `plain.py`, which is ordinary torch.
`load`, `store`, `broadcast` and the like work on `WIDTH` (16) floats at once, and are explained in `simd.py`.
"""

import math

import numpy as np

from scouting_sr.core._util.jit import compiled
from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.nn._kernels.simd import WIDTH, broadcast, element, load, rint, store, sum_lanes, where_greater

_FAR_ETA = 1e6
"""The eta of the padding that fills a cloud's last vector. No probe reaches it."""


@compiled()
def search(
    probes: Array, clouds: Array, eta: Array, phi: Array, eligible: Array, offsets: Array, reach: Array, most: int
) -> tuple[Array, Array, Array]:
    """Return the probe, the row and the limit of each pair. `operations.nearest` describes the arguments.

    In place of an `if` that the processor would often mispredict, every candidate is written to the end of its list,
    and the list's length grows only if it is accepted. So the lists have room for one more.
    """
    pair_probe, pair_row = np.empty((2, len(probes) * most + 1), np.int64)
    pair_limit = np.empty(len(pair_probe), np.float32)
    n_pairs = 0

    # The candidates are the eligible rows of the current cloud.
    cloud = -1
    n_candidates = 0
    candidate_row = np.empty(len(eta) + 1, np.int64)
    candidate_eta, candidate_phi, squared = np.empty((3, len(eta) + WIDTH), np.float32)
    smallest = np.empty(most + 1, np.float32)

    for probe in range(len(probes)):
        if clouds[probe] != cloud:
            cloud = clouds[probe]
            n_candidates = 0
            for row in range(offsets[cloud], offsets[cloud + 1]):
                candidate_row[n_candidates] = row
                candidate_eta[n_candidates] = element(eta, row)
                candidate_phi[n_candidates] = element(phi, row)
                n_candidates += element(eligible, row)
            store(candidate_eta, n_candidates, broadcast(_FAR_ETA, WIDTH))
            store(candidate_phi, n_candidates, broadcast(0, WIDTH))

        limit = reach[probe] * reach[probe]
        n_within_reach = _squared_distances(
            probes[probe, 0], probes[probe, 1], candidate_eta, candidate_phi, n_candidates, limit, squared
        )
        if not n_within_reach:
            continue
        if n_within_reach > most:
            limit = _next_after_nearest(squared, n_candidates, limit, most, smallest)
        for candidate in range(n_candidates):
            end = np.uint64(n_pairs)  # An unsigned index spares numba's test for a negative one.
            pair_probe[end] = probe
            pair_row[end] = element(candidate_row, candidate)
            pair_limit[end] = limit
            n_pairs += element(squared, candidate) < limit
    return pair_probe[:n_pairs], pair_row[:n_pairs], pair_limit[:n_pairs]


@compiled(inline="always")
def _squared_distances(
    probe_eta: float, probe_phi: float, eta: Array, phi: Array, size: int, limit: float, squared: Array
) -> float:
    """Write the squared distances of `size` points from the probe to `squared`. Return how many are below `limit`."""
    two_pi = np.float32(math.tau)
    zero = broadcast(0, WIDTH)
    one = broadcast(1, WIDTH)
    counts = zero
    for first in range(0, size, WIDTH):
        d_eta = load(eta, first, WIDTH) - broadcast(probe_eta, WIDTH)
        d_phi = load(phi, first, WIDTH) - broadcast(probe_phi, WIDTH)
        d_phi = d_phi - broadcast(two_pi, WIDTH) * rint(d_phi * broadcast(1 / two_pi, WIDTH))
        distances = d_eta * d_eta + d_phi * d_phi
        store(squared, first, distances)
        counts = counts + where_greater(broadcast(limit, WIDTH), distances, one, zero)
    count: float = sum_lanes(counts)
    return count


@compiled(inline="always")
def _next_after_nearest(squared: Array, size: int, limit: float, most: int, smallest: Array) -> float:
    """Return `min(limit, np.sort(squared[:size])[most])`. `smallest` is working memory.

    It is an insertion sort with no branch: each place keeps the smaller value, and passes the larger one on.
    """
    smallest[:] = limit
    for candidate in range(size):
        new = element(squared, candidate)
        for place in range(most + 1):
            old = element(smallest, place)
            smallest[place] = min(old, new)
            new = max(old, new)
    next_distance: float = smallest[most]
    return next_distance
