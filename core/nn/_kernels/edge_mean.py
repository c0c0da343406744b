"""Compiled loops for the mean of relu(centre[i] + neighbour[j]) over the neighbours j of each point i.

This is the message passing of an EdgeConv layer, in which an edge joins i and j. `plain.edge_mean` writes a tensor
of (points, k, channels) to memory, reads it several times, and keeps it for the backward pass. Here an edge exists
only in registers, and the backward pass computes it again.

A cloud is the set of particles or hits (the points) of one object, which take up consecutive rows of an array.
`rows` is (points, k). It lists each point's neighbours, which are in its own cloud, padded with -1.

`cpu.py` calls these numba loops. Their tests compare them with the reference in `plain.py`, which is ordinary torch.
`load`, `store`, `broadcast` and the like work on `WIDTH` (16) floats at once, and are explained in `simd.py`.
"""

import numba
import numpy as np

from scouting_sr.core._util.jit import compiled
from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.nn._kernels.neighbours import offsets_of_thread
from scouting_sr.core.nn._kernels.simd import WIDTH, broadcast, element, load, store, where_greater

_WIDE = 64
"""Channels are handled this many at a time if their number allows, so that each neighbour is looked up less often."""


@compiled(inline="always")
def _count_neighbours(rows: Array, i: int) -> int:
    count = 0
    for slot in range(rows.shape[1]):
        count += element(rows, i * rows.shape[1] + slot) >= 0
    return count


@compiled(parallel=True)
def forward(centre: Array, neighbour: Array, rows: Array, out: Array, threads: int) -> None:
    """Set `out` to the mean. Each thread takes an equal share of the points."""
    if threads == 1:
        # For a literal 0, numba would compile a second version.
        _forward_points(centre, neighbour, rows, np.int64(0), len(rows), out)  # type: ignore[arg-type]
        return
    for thread in numba.prange(threads):
        start = len(rows) * thread // threads
        stop = len(rows) * (thread + 1) // threads
        _forward_points(centre, neighbour, rows, start, stop, out)


@compiled()
def _forward_points(centre: Array, neighbour: Array, rows: Array, start: int, stop: int, out: Array) -> None:
    if centre.shape[1] % _WIDE == 0:
        _forward_with_width(centre, neighbour, rows, start, stop, out, _WIDE)
    else:
        _forward_with_width(centre, neighbour, rows, start, stop, out, WIDTH)


@compiled(inline="always")
def _forward_with_width(
    centre: Array, neighbour: Array, rows: Array, start: int, stop: int, out: Array, width: int
) -> None:
    """Compute the mean for the points from `start` up to `stop`, taking `width` channels at a time.

    Since relu(a + b) = a + max(b, -a), an edge needs only a maximum and a sum, and the centre `a` is added once.
    """
    channels = centre.shape[1]
    k = rows.shape[1]
    zero = broadcast(0, width)
    for i in range(start, stop):
        count = _count_neighbours(rows, i)
        inverse_count = broadcast(np.float32(1) / np.float32(max(count, 1)), width)
        for channel in range(0, channels, width):
            minus_centre = zero - load(centre, i * channels + channel, width)
            total = zero
            for slot in range(count):
                j = element(rows, i * k + slot)
                other = load(neighbour, j * channels + channel, width)
                total = total + where_greater(minus_centre, other, minus_centre, other)
            store(out, i * channels + channel, total * inverse_count - minus_centre if count else zero)


@compiled(parallel=True)
def backward(
    centre: Array,
    neighbour: Array,
    rows: Array,
    offsets: Array,
    grad: Array,
    d_centre: Array,
    d_neighbour: Array,
    threads: int,
) -> None:
    """Fill in the gradients of both terms, given `grad`, that of the mean.

    A thread takes whole clouds, so no two threads add to the same row of `d_neighbour`.
    """
    for thread in numba.prange(threads):
        _backward_clouds(
            centre, neighbour, rows, offsets_of_thread(offsets, thread, threads), grad, d_centre, d_neighbour
        )


@compiled()
def _backward_clouds(
    centre: Array, neighbour: Array, rows: Array, offsets: Array, grad: Array, d_centre: Array, d_neighbour: Array
) -> None:
    if centre.shape[1] % _WIDE == 0:
        _backward_with_width(centre, neighbour, rows, offsets, grad, d_centre, d_neighbour, _WIDE)
    else:
        _backward_with_width(centre, neighbour, rows, offsets, grad, d_centre, d_neighbour, WIDTH)


@compiled(inline="always")
def _backward_with_width(
    centre: Array,
    neighbour: Array,
    rows: Array,
    offsets: Array,
    grad: Array,
    d_centre: Array,
    d_neighbour: Array,
    width: int,
) -> None:
    """Add grad[i] / count to both ends of each edge, in the channels where the edge's ReLU is above zero."""
    channels = centre.shape[1]
    k = rows.shape[1]
    zero = broadcast(0, width)
    for cloud in range(len(offsets) - 1):
        for index in range(offsets[cloud] * channels, offsets[cloud + 1] * channels, width):
            store(d_neighbour, index, zero)
        for i in range(offsets[cloud], offsets[cloud + 1]):
            count = _count_neighbours(rows, i)
            inverse_count = broadcast(np.float32(1) / np.float32(max(count, 1)), width)
            for channel in range(0, channels, width):
                minus_centre = zero - load(centre, i * channels + channel, width)
                grad_per_edge = inverse_count * load(grad, i * channels + channel, width)
                total = zero
                for slot in range(count):
                    index = element(rows, i * k + slot) * channels + channel
                    d_edge = where_greater(load(neighbour, index, width), minus_centre, grad_per_edge, zero)
                    store(d_neighbour, index, load(d_neighbour, index, width) + d_edge)
                    total = total + d_edge
                store(d_centre, i * channels + channel, total)
