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
