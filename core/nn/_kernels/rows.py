"""The operations of `plain` that move whole rows, compiled. They are bound by memory, so they use one thread."""

import numpy as np

from scouting_sr.core._util.jit import compiled
from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.nn._kernels.lanes import NARROWEST, item, load, splat, store, total, where_above


@compiled()
def cloud_sum(values: Array, weights: Array, offsets: Array, out: Array) -> None:
    channels, sums = values.shape[1], weights.shape[1]
    for cloud in range(len(offsets) - 1):
        for n in range(sums):
            for c in range(0, channels, NARROWEST):
                lanes = splat(0, NARROWEST)
                for i in range(offsets[cloud], offsets[cloud + 1]):
                    lanes = lanes + splat(item(weights, i * sums + n), NARROWEST) * load(
                        values, i * channels + c, NARROWEST
                    )
                store(out, (cloud * sums + n) * channels + c, lanes)


@compiled()
def cloud_sum_backward(grad: Array, weights: Array, offsets: Array, d_values: Array) -> None:
    channels, sums = d_values.shape[1], weights.shape[1]
    for cloud in range(len(offsets) - 1):
        for i in range(offsets[cloud], offsets[cloud + 1]):
            for c in range(0, channels, NARROWEST):
                lanes = splat(0, NARROWEST)
                for n in range(sums):
                    own = load(grad, (cloud * sums + n) * channels + c, NARROWEST)
                    lanes = lanes + splat(item(weights, i * sums + n), NARROWEST) * own
                store(d_values, i * channels + c, lanes)


@compiled()
def add_rows(rows: Array, values: Array, out: Array) -> None:
    channels = values.shape[1]
    for i, row in enumerate(rows):
        if channels % NARROWEST:
            for c in range(channels):
                out[row, c] += values[i, c]
        else:
            for c in range(0, channels, NARROWEST):
                at = row * channels + c
                store(out, at, load(out, at, NARROWEST) + load(values, i * channels + c, NARROWEST))


@compiled()
def add_to_endpoints(x: Array, ends: Array, message: Array, strength: Array, out: Array) -> None:
    channels, zero = x.shape[1], splat(0, NARROWEST)
    for at in range(0, x.size, NARROWEST):
        store(out, at, load(x, at, NARROWEST))
    for n in range(len(ends)):
        weight = splat(item(strength, n), NARROWEST)
        for c in range(0, channels, NARROWEST):
            lanes = weight * load(message, n * channels + c, NARROWEST)
            for side in range(2):
                at = item(ends, 2 * n + side) * channels + c
                store(out, at, load(out, at, NARROWEST) + lanes)
    for at in range(0, x.size, NARROWEST):
        lanes = load(out, at, NARROWEST)
        store(out, at, where_above(zero, lanes, zero, lanes))


@compiled()
def tell_ends_backward(
    ends: Array,
    message: Array,
    strength: Array,
    out: Array,
    grad: Array,
    d_x: Array,
    d_message: Array,
    d_strength: Array,
) -> None:
    channels, zero = out.shape[1], splat(0, NARROWEST)
    for at in range(0, out.size, NARROWEST):
        store(d_x, at, where_above(load(out, at, NARROWEST), zero, load(grad, at, NARROWEST), zero))
    for n in range(len(ends)):
        first, second, products = item(ends, 2 * n) * channels, item(ends, 2 * n + 1) * channels, zero
        for c in range(0, channels, NARROWEST):
            both = load(d_x, first + c, NARROWEST) + load(d_x, second + c, NARROWEST)
            store(d_message, n * channels + c, both * splat(item(strength, n), NARROWEST))
            products = products + both * load(message, n * channels + c, NARROWEST)
        d_strength[n] = total(products)


@compiled()
def standardise(columns: Array, low: Array, high: Array, mean: Array, spread: Array, out: Array) -> None:
    """A few rows at a time, so that turning them stays within the first cache."""
    block = np.empty((len(columns), 64), np.float32)
    for first in range(0, columns.shape[1], 64):
        size = min(64, columns.shape[1] - first)
        for c in range(len(columns)):
            line, scores = columns[c, first : first + size], block[c]
            least, most, centre, scale = low[c], high[c], mean[c], np.float32(1) / spread[c]
            for i in range(size):
                scores[i] = (min(max(line[i], least), most) - centre) * scale if line[i] == line[i] else np.float32(0)
        for i in range(size):
            row = out[first + i]
            for c in range(len(columns)):
                row[c] = item(block, c * 64 + i)
