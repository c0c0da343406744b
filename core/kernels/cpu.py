"""The operations of `plain` as parallel numba loops. A thread owns whole clouds, so results do not depend on timing."""

import math

import numba
import numpy as np

from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.jit import compiled

_SUMS_IN_ANY_ORDER = {"reassoc", "contract", "nsz"}
_LANES = 16


@compiled(inline="always")
def _angular_distances(points: Array, distance: Array) -> None:
    """Step for step the float32 arithmetic of the definition, so that exact ties stay exact."""
    tau = points.dtype.type(math.tau)
    eta, phi = points[:, 0].copy(), points[:, 1].copy()
    for i in range(len(points)):
        for j in range(len(points)):
            d_eta, d_phi = eta[i] - eta[j], phi[i] - phi[j]
            d_phi -= tau * np.rint(d_phi / tau)
            distance[i, j] = d_eta * d_eta + d_phi * d_phi


@compiled(fastmath=_SUMS_IN_ANY_ORDER)
def _euclidean_distances(points: Array, distance: Array) -> None:
    for i in range(len(points)):
        distance[i, i] = 0
        for j in range(i):
            total = points.dtype.type(0)
            for channel in range(points.shape[1]):
                step = points[i, channel] - points[j, channel]
                total += step * step
            distance[i, j] = distance[j, i] = total


@compiled(parallel=True)
def neighbours(points: Array, offsets: Array, k: int, angular: bool) -> Array:
    rows = np.empty((len(points), k), np.int32)
    for cloud in numba.prange(len(offsets) - 1):
        _search(points[offsets[cloud] : offsets[cloud + 1]], offsets[cloud], angular, rows[offsets[cloud] :])
    return rows


@compiled()
def _search(points: Array, start: int, angular: bool, rows: Array) -> None:
    size, k = len(points), rows.shape[1]
    if size <= k + 1:
        for i in range(size):
            for slot in range(k):
                rows[i, slot] = start + slot + (slot >= i) if slot < size - 1 else -1
        return
    distance = np.full((size, -(-size // _LANES) * _LANES), np.inf, points.dtype)
    if angular:
        _angular_distances(points, distance)
    else:
        _euclidean_distances(points, distance)
    for i in range(size):
        line = distance[i]
        line[i] = np.inf
        # A point's rank is the number of nearer ones. Counting has no branch to mispredict, unlike sorting.
        rows[i] = -1
        for j in range(size):
            rank = np.int32(0)
            for other in range(len(line)):
                rank = np.int32(rank + np.int32(line[other] < line[j]))
            while rank < k and rows[i, rank] >= 0:
                rank += np.int32(1)
            if rank < k:
                rows[i, rank] = start + j


@compiled()
def nearest(
    probes: Array, clouds: Array, eta: Array, phi: Array, eligible: Array, offsets: Array, reach: float, most: int
) -> tuple[Array, Array, Array]:
    which, rows = np.empty((2, len(probes) * most + 1), np.int64)
    limits, count, current = np.empty(len(which), np.float32), 0, -1
    found, size = np.empty(len(eta) + 1, np.int64), 0
    squared, least = np.empty(len(found), np.float32), np.empty(most + 1, np.float32)
    tau = np.float32(math.tau)
    for probe in range(len(probes)):
        if clouds[probe] != current:
            current, size = clouds[probe], 0
            for row in range(offsets[current], offsets[current + 1]):
                found[size] = row
                size += eligible[row]
        least[:] = reach * reach
        for n in range(size):
            d_eta, d_phi = eta[found[n]] - probes[probe, 0], phi[found[n]] - probes[probe, 1]
            d_phi -= tau * np.rint(d_phi / tau)
            squared[n] = distance = d_eta * d_eta + d_phi * d_phi
            for place in range(most + 1 if size > most else 0):  # An insertion with no branch to mispredict.
                least[place], distance = min(least[place], distance), max(least[place], distance)
        for n in range(size):
            which[count], rows[count], limits[count] = probe, found[n], least[most]
            count += squared[n] < least[most]
    return which[:count], rows[:count], limits[:count]


@compiled(inline="always")
def _degree(rows: Array, i: int) -> int:
    degree = 0
    for slot in range(rows.shape[1]):
        degree += rows[i, slot] >= 0
    return degree


@compiled(parallel=True, fastmath=_SUMS_IN_ANY_ORDER)
def edge_mean(centre: Array, neighbour: Array, rows: Array, out: Array) -> None:
    zero, channels = centre.dtype.type(0), centre.shape[1]
    for i in numba.prange(len(centre)):
        degree = _degree(rows, i)
        share = centre.dtype.type(1 / max(degree, 1))
        for c in range(channels):
            out[i, c] = zero
        for slot in range(degree):
            j = np.uint32(rows[i, slot])
            for c in range(channels):
                out[i, c] += share * max(centre[i, c] + neighbour[j, c], zero)


@compiled(parallel=True, fastmath=_SUMS_IN_ANY_ORDER)
def edge_mean_backward(
    centre: Array, neighbour: Array, rows: Array, offsets: Array, grad: Array, d_centre: Array, d_neighbour: Array
) -> None:
    zero, channels = centre.dtype.type(0), centre.shape[1]
    for cloud in numba.prange(len(offsets) - 1):
        for i in range(np.uint64(offsets[cloud]), np.uint64(offsets[cloud + 1])):
            for c in range(channels):
                d_centre[i, c] = d_neighbour[i, c] = zero
        for i in range(np.uint64(offsets[cloud]), np.uint64(offsets[cloud + 1])):
            degree = _degree(rows, i)
            share = centre.dtype.type(1 / max(degree, 1))
            for slot in range(degree):
                j = np.uint32(rows[i, slot])
                for c in range(channels):
                    passed = share * grad[i, c] if centre[i, c] + neighbour[j, c] > zero else zero
                    d_centre[i, c] += passed
                    d_neighbour[j, c] += passed
