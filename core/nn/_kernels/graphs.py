"""The searches and the edge mean of `plain`, compiled. A thread owns whole clouds, so timing cannot change a result."""

import math

import numba
import numpy as np

from scouting_sr.core._util.jit import compiled
from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.nn._kernels.lanes import NARROWEST, item, load, rounded, splat, store, total, where_above
from scouting_sr.core.nn._kernels.products import product


@compiled(inline="always")
def clouds_of(offsets: Array, part: int, threads: int) -> Array:
    """The offsets of one thread's clouds. Each thread gets about as many rows."""
    first = np.searchsorted(offsets, offsets[-1] * part // threads) if part else 0
    last = np.searchsorted(offsets, offsets[-1] * (part + 1) // threads) if part + 1 < threads else len(offsets) - 1
    return offsets[first : last + 1]


@compiled()
def _angular_distances(points: Array, across: Array, distance: Array) -> None:
    """Step for step the float32 arithmetic of the definition, so that exact ties stay exact."""
    tau = np.float32(math.tau)
    for i in range(len(points)):
        across[0, i], across[1, i] = points[i, 0], points[i, 1]
    for j in range(len(points)):
        eta, phi = points[j, 0], points[j, 1]
        for i in range(distance.shape[1]):
            d_eta, d_phi = across[0, i] - eta, across[1, i] - phi
            d_phi -= tau * np.rint(d_phi / tau)
            distance[j, i] = d_eta * d_eta + d_phi * d_phi


@compiled()
def _euclidean_distances(points: Array, centred: Array, across: Array, distance: Array, wide: bool) -> None:
    """distance[j, i] is the square of that from i to j, less a term of i alone."""
    size, channels = points.shape
    for i in range(size):
        for c in range(channels):
            centred[i, c] = points[i, c] - points[0, c]
    for c in range(channels):
        for i in range(size):
            across[c, i] = item(centred, i * channels + c)
    product(centred, (channels, 1), channels, across, across[0, :0], across[:0], bool(0), distance, wide)
    for j in range(size):
        square = splat(distance[j, j], NARROWEST)
        for at in range(j * distance.shape[1], (j + 1) * distance.shape[1], NARROWEST):
            store(distance, at, square - splat(2, NARROWEST) * load(distance, at, NARROWEST))


@compiled()
def _choose(distance: Array, start: int, least: Array, found: Array, rows: Array) -> None:
    """Sixteen points at a time find their k-th distance, by insertions that have no branch to mispredict."""
    size, padded, k = len(distance), distance.shape[1], rows.shape[1]
    for j in range(size):
        distance[j, j] = np.inf
    for first in range(0, size, NARROWEST):
        least[:] = np.inf
        for j in range(size):
            new = load(distance, j * padded + first, NARROWEST)
            for at in range(0, min(j + 1, k) * NARROWEST, NARROWEST):
                old = load(least, at, NARROWEST)
                store(least, at, where_above(old, new, new, old))
                new = where_above(old, new, old, new)
        for i in range(first, min(first + NARROWEST, size)):
            limit, count = item(least, (k - 1) * NARROWEST + i - first), np.uint64(0)
            for j in range(size):
                found[count] = j
                count += np.uint64(item(distance, j * padded + i) <= limit)
            for n in range(np.int64(count) - 1, -1, -1):  # Of those that tie for the last place, the later ones go.
                if count <= k:
                    break
                if item(distance, found[n] * padded + i) == limit:
                    count -= np.uint64(1)
                    for later in range(n, np.int64(count)):
                        found[later] = found[later + 1]
            for slot in range(k):
                rows[i, slot] = start + found[slot] if slot < count else -1


@compiled()
def _search(points: Array, offsets: Array, angular: bool, rows: Array, wide: bool) -> None:
    k, channels, most = rows.shape[1], points.shape[1], 0
    for cloud in range(len(offsets) - 1):
        most = max(most, offsets[cloud + 1] - offsets[cloud] + NARROWEST)
    centred, least = np.empty((most, channels), np.float32), np.empty(k * NARROWEST, np.float32)
    turned, square = np.zeros(channels * most, np.float32), np.empty(most * most, np.float32)
    found = np.empty(most + k, np.int32)
    for cloud in range(len(offsets) - 1):
        start, size = offsets[cloud], offsets[cloud + 1] - offsets[cloud]
        own, padded = rows[start : start + size], -(-size // NARROWEST) * NARROWEST
        if size <= k + 1:
            for i in range(size):
                for slot in range(k):
                    own[i, slot] = start + slot + (slot >= i) if slot < size - 1 else -1
            continue
        across, distance = (
            turned[: channels * padded].reshape(channels, padded),
            square[: size * padded].reshape(size, padded),
        )
        if angular:
            _angular_distances(points[start : start + size], across, distance)
        else:
            _euclidean_distances(points[start : start + size], centred, across, distance, wide)
        _choose(distance, start, least, found, own)


@compiled(parallel=True)
def neighbours(points: Array, offsets: Array, k: int, angular: bool, wide: bool, threads: int) -> Array:
    rows = np.empty((len(points), k), np.int32)
    if threads == 1:
        _search(points, offsets, angular, rows, wide)
        return rows
    for part in numba.prange(threads):
        _search(points, clouds_of(offsets, part, threads), angular, rows, wide)
    return rows


@compiled()
def nearest(
    probes: Array, clouds: Array, eta: Array, phi: Array, eligible: Array, offsets: Array, reach: Array, most: int
) -> tuple[Array, Array, Array]:
    which, rows = np.empty((2, len(probes) * most + 1), np.int64)
    limits, count, current = np.empty(len(which), np.float32), 0, -1
    # The eligible rows of the current cloud, padded with far ones so that the loop over them has no remainder.
    found, size = np.empty(len(eta) + 1, np.int64), 0
    etas, phis, squared = np.empty((3, len(eta) + NARROWEST), np.float32)
    least, tau = np.empty(most + 1, np.float32), np.float32(math.tau)
    for probe in range(len(probes)):
        if clouds[probe] != current:
            current, size = clouds[probe], 0
            for row in range(offsets[current], offsets[current + 1]):
                found[size], etas[size], phis[size] = row, item(eta, row), item(phi, row)
                size += item(eligible, row)
            store(etas, size, splat(1e6, NARROWEST))
            store(phis, size, splat(0, NARROWEST))
        limit, inside = reach[probe] * reach[probe], splat(0, NARROWEST)
        for first in range(0, size, NARROWEST):
            d_eta = load(etas, first, NARROWEST) - splat(probes[probe, 0], NARROWEST)
            d_phi = load(phis, first, NARROWEST) - splat(probes[probe, 1], NARROWEST)
            d_phi = d_phi - splat(tau, NARROWEST) * rounded(d_phi * splat(1 / tau, NARROWEST))
            lanes = d_eta * d_eta + d_phi * d_phi
            store(squared, first, lanes)
            inside = inside + where_above(splat(limit, NARROWEST), lanes, splat(1, NARROWEST), splat(0, NARROWEST))
        near = total(inside)
        if near > most:
            least[:] = limit
            for distance in squared[:size]:
                for place in range(most + 1):  # An insertion with no branch to mispredict.
                    least[place], distance = min(item(least, place), distance), max(item(least, place), distance)
            limit = least[most]
        for n in range(size if near else 0):
            at = np.uint64(count)
            which[at], rows[at], limits[at] = probe, item(found, n), limit
            count += item(squared, n) < limit
    return which[:count], rows[:count], limits[:count]


@compiled(inline="always")
def _degree(rows: Array, i: int) -> int:
    degree = 0
    for slot in range(rows.shape[1]):
        degree += item(rows, i * rows.shape[1] + slot) >= 0
    return degree


@compiled(inline="always")
def _mean(centre: Array, neighbour: Array, rows: Array, first: int, last: int, out: Array, width: int) -> None:
    """relu(a + b) is a + max(b, -a), which leaves two instructions an edge."""
    channels, zero = centre.shape[1], splat(0, width)
    for i in range(first, last):
        degree = _degree(rows, i)
        share = splat(np.float32(1) / np.float32(max(degree, 1)), width)
        for c in range(0, channels, width):
            floor, added = zero - load(centre, i * channels + c, width), zero
            for slot in range(degree):
                other = load(neighbour, item(rows, i * rows.shape[1] + slot) * channels + c, width)
                added = added + where_above(floor, other, floor, other)
            store(out, i * channels + c, added * share - floor if degree else zero)


@compiled()
def _edge_mean(centre: Array, neighbour: Array, rows: Array, first: int, last: int, out: Array) -> None:
    if centre.shape[1] % 64 == 0:
        _mean(centre, neighbour, rows, first, last, out, 64)
    else:
        _mean(centre, neighbour, rows, first, last, out, NARROWEST)


@compiled(parallel=True)
def edge_mean(centre: Array, neighbour: Array, rows: Array, out: Array, threads: int) -> None:
    if threads == 1:
        _edge_mean(centre, neighbour, rows, threads - 1, len(rows), out)
        return
    for part in numba.prange(threads):
        _edge_mean(centre, neighbour, rows, len(rows) * part // threads, len(rows) * (part + 1) // threads, out)


@compiled(inline="always")
def _gradients(
    centre: Array,
    neighbour: Array,
    rows: Array,
    offsets: Array,
    grad: Array,
    d_centre: Array,
    d_neighbour: Array,
    width: int,
) -> None:
    channels, zero = centre.shape[1], splat(0, width)
    for cloud in range(len(offsets) - 1):
        for at in range(offsets[cloud] * channels, offsets[cloud + 1] * channels, width):
            store(d_neighbour, at, zero)
        for i in range(offsets[cloud], offsets[cloud + 1]):
            degree = _degree(rows, i)
            share = splat(np.float32(1) / np.float32(max(degree, 1)), width)
            for c in range(0, channels, width):
                floor, added = zero - load(centre, i * channels + c, width), zero
                each = share * load(grad, i * channels + c, width)
                for slot in range(degree):
                    at = item(rows, i * rows.shape[1] + slot) * channels + c
                    passed = where_above(load(neighbour, at, width), floor, each, zero)
                    store(d_neighbour, at, load(d_neighbour, at, width) + passed)
                    added = added + passed
                store(d_centre, i * channels + c, added)


@compiled()
def _edge_mean_backward(
    centre: Array, neighbour: Array, rows: Array, offsets: Array, grad: Array, d_centre: Array, d_neighbour: Array
) -> None:
    if centre.shape[1] % 64 == 0:
        _gradients(centre, neighbour, rows, offsets, grad, d_centre, d_neighbour, 64)
    else:
        _gradients(centre, neighbour, rows, offsets, grad, d_centre, d_neighbour, NARROWEST)


@compiled(parallel=True)
def edge_mean_backward(
    centre: Array,
    neighbour: Array,
    rows: Array,
    offsets: Array,
    grad: Array,
    d_centre: Array,
    d_neighbour: Array,
    threads: int,
) -> None:
    for part in numba.prange(threads):
        _edge_mean_backward(centre, neighbour, rows, clouds_of(offsets, part, threads), grad, d_centre, d_neighbour)
