"""Compiled loops that add up or rearrange whole rows. Each computes the same as its namesake in `plain.py`.

They do little arithmetic, so their time is that of moving memory, and they use one thread. Each is faster than its
torch version because it does in one pass what torch does in several, with temporary tensors in between.

`d_x` is the gradient of the loss with respect to `x`, and `grad` is that with respect to the output.

A row holds the features (channels) of one particle. A cloud is the set of particles of one object, and cloud c has the
rows from `offsets[c]` up to `offsets[c + 1]`. `cpu.py` calls these numba loops. `load`, `store`, `broadcast` and the
like work on `WIDTH` (16) floats at once, and are explained in `simd.py`.
"""

import numpy as np

from scouting_sr.core._util.jit import compiled
from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.nn._kernels.simd import WIDTH, broadcast, element, load, store, sum_lanes, where_greater

_BLOCK_ROWS = 64
"""The number of rows that `standardise` takes at a time, so that it transposes them within the fastest cache."""


@compiled()
def cloud_sum(values: Array, weights: Array, offsets: Array, out: Array) -> None:
    """Set `out[cloud]` to `weights[rows].T @ values[rows]`, where `rows` are those of the cloud."""
    channels = values.shape[1]
    n_sums = weights.shape[1]
    for cloud in range(len(offsets) - 1):
        for column in range(n_sums):
            for channel in range(0, channels, WIDTH):
                total = broadcast(0, WIDTH)
                for row in range(offsets[cloud], offsets[cloud + 1]):
                    weight = broadcast(element(weights, row * n_sums + column), WIDTH)
                    total = total + weight * load(values, row * channels + channel, WIDTH)
                store(out, (cloud * n_sums + column) * channels + channel, total)


@compiled()
def cloud_sum_backward(grad: Array, weights: Array, offsets: Array, d_values: Array) -> None:
    """Set `d_values[rows]` to `weights[rows] @ grad[cloud]` for each cloud."""
    channels = d_values.shape[1]
    n_sums = weights.shape[1]
    for cloud in range(len(offsets) - 1):
        for row in range(offsets[cloud], offsets[cloud + 1]):
            for channel in range(0, channels, WIDTH):
                total = broadcast(0, WIDTH)
                for column in range(n_sums):
                    d_sum = load(grad, (cloud * n_sums + column) * channels + channel, WIDTH)
                    total = total + broadcast(element(weights, row * n_sums + column), WIDTH) * d_sum
                store(d_values, row * channels + channel, total)


@compiled()
def add_rows(rows: Array, values: Array, out: Array) -> None:
    """Do `np.add.at(out, rows, values)`, for any number of channels."""
    channels = values.shape[1]
    for source, target in enumerate(rows):
        if channels % WIDTH:
            for channel in range(channels):
                out[target, channel] += values[source, channel]
        else:
            for channel in range(0, channels, WIDTH):
                index = target * channels + channel
                store(out, index, load(out, index, WIDTH) + load(values, source * channels + channel, WIDTH))


@compiled()
def add_to_endpoints(x: Array, ends: Array, message: Array, strength: Array, out: Array) -> None:
    """Copy `x` to `out`, add `strength[edge] * message[edge]` to both rows `ends[edge]`, and apply a ReLU."""
    channels = x.shape[1]
    zero = broadcast(0, WIDTH)
    for index in range(0, x.size, WIDTH):
        store(out, index, load(x, index, WIDTH))
    for edge in range(len(ends)):
        weight = broadcast(element(strength, edge), WIDTH)
        for channel in range(0, channels, WIDTH):
            weighted_message = weight * load(message, edge * channels + channel, WIDTH)
            for side in range(2):
                index = element(ends, 2 * edge + side) * channels + channel
                store(out, index, load(out, index, WIDTH) + weighted_message)
    for index in range(0, x.size, WIDTH):
        total = load(out, index, WIDTH)
        store(out, index, where_greater(zero, total, zero, total))


@compiled()
def add_to_endpoints_backward(
    ends: Array,
    message: Array,
    strength: Array,
    out: Array,
    grad: Array,
    d_x: Array,
    d_message: Array,
    d_strength: Array,
) -> None:
    """Fill in the three gradients. `d_x` is `grad` where the ReLU is above zero, and an edge gets it from both ends."""
    channels = out.shape[1]
    zero = broadcast(0, WIDTH)
    for index in range(0, out.size, WIDTH):
        store(d_x, index, where_greater(load(out, index, WIDTH), zero, load(grad, index, WIDTH), zero))
    for edge in range(len(ends)):
        first_start = element(ends, 2 * edge) * channels
        second_start = element(ends, 2 * edge + 1) * channels
        products = zero
        for channel in range(0, channels, WIDTH):
            both_ends = load(d_x, first_start + channel, WIDTH) + load(d_x, second_start + channel, WIDTH)
            store(d_message, edge * channels + channel, both_ends * broadcast(element(strength, edge), WIDTH))
            products = products + both_ends * load(message, edge * channels + channel, WIDTH)
        d_strength[edge] = sum_lanes(products)


@compiled()
def standardise(columns: Array, low: Array, high: Array, mean: Array, spread: Array, out: Array) -> None:
    """Set `out` to `((columns.clip(low, high) - mean) / spread).T`, with zero for NaN."""
    n_columns, n_rows = columns.shape
    block = np.empty((n_columns, _BLOCK_ROWS), np.float32)
    for start in range(0, n_rows, _BLOCK_ROWS):
        size = min(_BLOCK_ROWS, n_rows - start)
        for column in range(n_columns):
            values = columns[column, start : start + size]
            scores = block[column]
            # As plain variables, these let numba vectorise the loop below.
            lowest, highest = low[column], high[column]
            centre = mean[column]
            scale = np.float32(1) / spread[column]
            for i in range(size):
                is_number = values[i] == values[i]  # Only NaN differs from itself.
                scores[i] = (min(max(values[i], lowest), highest) - centre) * scale if is_number else np.float32(0)
        for i in range(size):
            out_row = out[start + i]
            for column in range(n_columns):
                out_row[column] = element(block, column * _BLOCK_ROWS + i)
