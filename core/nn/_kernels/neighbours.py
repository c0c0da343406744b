"""Compiled loops that find each point's k nearest neighbours in its own cloud.

A cloud is the set of particles or hits (the points) of one object, which take up consecutive rows of an array.
Cloud c has the rows from `offsets[c]` up to `offsets[c + 1]`.

`plain.neighbours` pads every cloud to the size of the largest, and sorts all distances of each point. Here each cloud
in turn gets a small matrix of distances, which stays in the processor's cache, and nothing is sorted: the k-th
smallest distance is found for 16 points at once, and then every point within that distance is taken.

A thread works on whole clouds, so the number of threads cannot change a result.

`cpu.py` calls these numba loops. Their tests compare them with the reference in `plain.py`, which is ordinary torch.
`load`, `store`, `broadcast` and the like work on `WIDTH` (16) floats at once, and are explained in `simd.py`.
"""

import math

import numba
import numpy as np

from scouting_sr.core._util.jit import compiled
from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.nn._kernels.linear import matmul
from scouting_sr.core.nn._kernels.simd import WIDTH, broadcast, element, load, store, where_greater


@compiled(inline="always")
def offsets_of_thread(offsets: Array, thread: int, threads: int) -> Array:
    """Return the offsets of one thread's clouds. All threads get about equally many rows."""
    n_rows = offsets[-1]
    n_clouds = len(offsets) - 1
    first_cloud = np.searchsorted(offsets, n_rows * thread // threads) if thread else 0
    end_cloud = np.searchsorted(offsets, n_rows * (thread + 1) // threads) if thread + 1 < threads else n_clouds
    return offsets[first_cloud : end_cloud + 1]


@compiled(parallel=True)
def search(points: Array, offsets: Array, k: int, angular: bool, avx512: bool, threads: int) -> Array:
    """Return the rows of each point's neighbours as (points, k), in rising order, and then -1 if there are too few.

    `angular` says that the coordinates are eta and phi, and `avx512` that the processor has AVX-512 instructions.
    """
    rows = np.empty((len(points), k), np.int32)
    if threads == 1:
        _search_clouds(points, offsets, angular, rows, avx512)
        return rows
    for thread in numba.prange(threads):
        _search_clouds(points, offsets_of_thread(offsets, thread, threads), angular, rows, avx512)
    return rows


@compiled()
def _search_clouds(points: Array, offsets: Array, angular: bool, rows: Array, avx512: bool) -> None:
    """Fill in `rows` for the clouds that `offsets` delimits."""
    k = rows.shape[1]
    channels = points.shape[1]

    # The working memory is allocated once, for the largest cloud and its padding.
    capacity = 0
    for cloud in range(len(offsets) - 1):
        capacity = max(capacity, offsets[cloud + 1] - offsets[cloud] + WIDTH)
    centred = np.empty((capacity, channels), np.float32)
    transposed_memory = np.zeros(channels * capacity, np.float32)
    distance_memory = np.empty(capacity * capacity, np.float32)
    smallest = np.empty(k * WIDTH, np.float32)
    candidates = np.empty(capacity + k, np.int32)

    for cloud in range(len(offsets) - 1):
        start = offsets[cloud]
        size = offsets[cloud + 1] - start
        cloud_rows = rows[start : start + size]
        if size <= k + 1:
            _list_all_others(start, cloud_rows)
            continue
        padded_size = (size + WIDTH - 1) // WIDTH * WIDTH
        transposed = transposed_memory[: channels * padded_size].reshape(channels, padded_size)
        distance = distance_memory[: size * padded_size].reshape(size, padded_size)
        if angular:
            _angular_distances(points[start : start + size], transposed, distance)
        else:
            _euclidean_distances(points[start : start + size], centred, transposed, distance, avx512)
        _select_nearest(distance, start, smallest, candidates, cloud_rows)


@compiled(inline="always")
def _list_all_others(start: int, cloud_rows: Array) -> None:
    """Make every point a neighbour of every other, in a cloud that is too small to leave a choice."""
    size, k = cloud_rows.shape
    for i in range(size):
        for slot in range(k):
            other = slot + (slot >= i)  # This skips the point itself.
            cloud_rows[i, slot] = start + other if slot < size - 1 else -1


@compiled()
def _angular_distances(points: Array, transposed: Array, distance: Array) -> None:
    """Set `distance[j, i]` to the squared distance in (eta, phi). `transposed` is working memory.

    The float32 arithmetic is that of `plain.neighbours`, step for step, so that exact ties stay exact.
    """
    two_pi = np.float32(math.tau)
    for i in range(len(points)):
        transposed[0, i] = points[i, 0]
        transposed[1, i] = points[i, 1]
    for j in range(len(points)):
        eta, phi = points[j, 0], points[j, 1]
        for i in range(distance.shape[1]):
            d_eta = transposed[0, i] - eta
            d_phi = transposed[1, i] - phi
            d_phi -= two_pi * np.rint(d_phi / two_pi)
            distance[j, i] = d_eta * d_eta + d_phi * d_phi


@compiled()
def _euclidean_distances(points: Array, centred: Array, transposed: Array, distance: Array, avx512: bool) -> None:
    """Set `distance[j, i]` to |x_j|^2 - 2 x_j . x_i, with one matrix product. The other arrays are working memory.

    That is the squared distance less |x_i|^2, a term that does not change which points are nearest to i.
    """
    size, channels = points.shape
    padded_size = distance.shape[1]
    # Measured from the cloud's first point, the terms are small, and so their difference keeps its precision.
    for i in range(size):
        for channel in range(channels):
            centred[i, channel] = points[i, channel] - points[0, channel]
    for channel in range(channels):
        for i in range(size):
            transposed[channel, i] = element(centred, i * channels + channel)

    no_bias = transposed[0, :0]
    no_add = transposed[:0]
    # `bool(0)` means no ReLU. For a literal False, numba would compile a second version of `matmul`.
    matmul(centred, (channels, 1), channels, transposed, no_bias, no_add, bool(0), distance, avx512)
    for j in range(size):
        squared_length = broadcast(distance[j, j], WIDTH)
        for index in range(j * padded_size, (j + 1) * padded_size, WIDTH):
            store(distance, index, squared_length - broadcast(2, WIDTH) * load(distance, index, WIDTH))


@compiled()
def _select_nearest(distance: Array, start: int, smallest: Array, candidates: Array, cloud_rows: Array) -> None:
    """Write the neighbours of one cloud's points to `cloud_rows`. Column i of `distance` belongs to point i.

    `start` is the cloud's first row. `smallest` and `candidates` are working memory.
    """
    size, padded_size = distance.shape
    k = cloud_rows.shape[1]
    for j in range(size):
        distance[j, j] = np.inf  # A point is not its own neighbour.

    for first in range(0, size, WIDTH):
        _smallest_of_columns(distance, first, k, smallest)
        for i in range(first, min(first + WIDTH, size)):
            kth_distance = element(smallest, (k - 1) * WIDTH + i - first)

            # Every point is written to the list, but `count` advances only past a near one. This avoids an `if`,
            # which the processor would often mispredict.
            count = np.uint64(0)  # An unsigned index spares numba's test for a negative one.
            for j in range(size):
                candidates[count] = j
                count += np.uint64(element(distance, j * padded_size + i) <= kth_distance)

            # If several tie for the last place, the later ones are dropped.
            for position in range(np.int64(count) - 1, -1, -1):
                if count <= k:
                    break
                if element(distance, candidates[position] * padded_size + i) == kth_distance:
                    count -= np.uint64(1)
                    for later in range(position, np.int64(count)):
                        candidates[later] = candidates[later + 1]

            for slot in range(k):
                cloud_rows[i, slot] = start + candidates[slot] if slot < count else -1


@compiled(inline="always")
def _smallest_of_columns(distance: Array, first: int, k: int, smallest: Array) -> None:
    """Set `smallest` to `np.sort(distance[:, first : first + WIDTH], axis=0)[:k]`, flattened.

    It is an insertion sort with no branch: each place keeps the smaller of its value and the new one, and passes the
    larger one on. So all columns take the same steps, and can share them.
    """
    size, padded_size = distance.shape
    smallest[:] = np.inf
    for j in range(size):
        new = load(distance, j * padded_size + first, WIDTH)
        for place in range(0, min(j + 1, k) * WIDTH, WIDTH):
            old = load(smallest, place, WIDTH)
            store(smallest, place, where_greater(old, new, new, old))
            new = where_greater(old, new, old, new)
