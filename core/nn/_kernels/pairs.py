"""The operations of `plain` on pairs of rows, and those that pool a graph, compiled."""

import numpy as np

from scouting_sr.core._util.jit import compiled
from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.nn._kernels.lanes import NARROWEST, item, load, splat, store, total


@compiled()
def pair_dots(a: Array, b: Array, first: Array, second: Array, out: Array) -> None:
    channels = a.shape[1]
    for n in range(len(first)):
        i, j, lanes = item(first, n) * channels, item(second, n) * channels, splat(0, NARROWEST)
        for c in range(0, channels, NARROWEST):
            lanes = lanes + load(a, i + c, NARROWEST) * load(b, j + c, NARROWEST)
        out[n] = total(lanes)


@compiled()
def pair_sum(weights: Array, values: Array, first: Array, second: Array, out: Array) -> None:
    channels = values.shape[1]
    for n in range(len(first)):
        i, j, weight = item(first, n) * channels, item(second, n) * channels, splat(item(weights, n), NARROWEST)
        for c in range(0, channels, NARROWEST):
            store(out, i + c, load(out, i + c, NARROWEST) + weight * load(values, j + c, NARROWEST))


@compiled()
def cloud_max(values: Array, offsets: Array, out: Array) -> None:
    for cloud in range(len(out)):
        best = out[cloud]
        for c in range(len(best)):
            best[c] = 0
        for i in range(offsets[cloud], offsets[cloud + 1]):
            row = values[i]
            for c in range(len(best)):
                is_nan = row[c] != row[c]
                best[c] = row[c] if (row[c] > best[c]) | is_nan else best[c]


@compiled()
def cloud_max_backward(values: Array, offsets: Array, out: Array, grad: Array, d_values: Array) -> None:
    """As in torch, all that tie for a maximum share its gradient equally. The floor of zero counts as one of them."""
    share = np.empty(values.shape[1], np.float32)
    for cloud in range(len(out)):
        best = out[cloud]
        for c in range(len(best)):
            share[c] = np.float32(best[c] == 0)
        for i in range(offsets[cloud], offsets[cloud + 1]):
            row = values[i]
            for c in range(len(best)):
                share[c] += np.float32(row[c] == best[c])
        for c in range(len(best)):
            share[c] = grad[cloud, c] / share[c]
        for i in range(offsets[cloud], offsets[cloud + 1]):
            row, d_row = values[i], d_values[i]
            for c in range(len(best)):
                d_row[c] = share[c] * np.float32(row[c] == best[c])


@compiled()
def both_ways(rows: Array, widest: int) -> Array:
    """Going through the points in order, twice, leaves each list sorted."""
    size = len(rows)
    pointing, counts = np.empty((size, widest), np.int32), np.empty(size, np.int64)
    out, filled = np.empty((size, widest), np.int32), np.empty(size, np.int64)
    for i in range(size):
        counts[i] = filled[i] = 0
        for slot in range(widest):
            out[i, slot] = -1
    for i in range(size):
        for j in rows[i]:
            if j >= 0 and not (counts[j] and pointing[j, counts[j] - 1] == i):  # A repeated neighbour counts once.
                pointing[j, counts[j]] = i
                counts[j] += 1
    for i in range(size):
        for linked in (rows[i], pointing[i, : counts[i]]):
            for j in linked:
                if j >= 0 and not (filled[j] and out[j, filled[j] - 1] == i):
                    out[j, filled[j]] = i
                    filled[j] += 1
    return out


@compiled()
def partners(points: Array, rows: Array, rounds: int) -> Array:
    size, channels = points.shape
    degree, partner, picked = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size, np.int64)
    weights, one = np.empty(rows.shape, np.float32), np.float32(1)
    for i in range(size):
        degree[i], partner[i] = 0, i
        for j in rows[i]:
            degree[i] += j >= 0
    for i in range(size):
        for slot in range(degree[i]):
            j, lanes = rows[i, slot], splat(0, NARROWEST)
            for c in range(0, channels, NARROWEST):
                step = load(points, i * channels + c, NARROWEST) - load(points, j * channels + c, NARROWEST)
                lanes = lanes + step * step
            weights[i, slot] = np.sqrt(total(lanes)) * (one / np.float32(degree[i]) + one / np.float32(degree[j]))
    for _ in range(rounds):
        for i in range(size):
            picked[i], best = i, -one
            for slot in range(degree[i] if partner[i] == i else 0):
                j = rows[i, slot]
                if weights[i, slot] > best and partner[j] == j:
                    picked[i], best = j, weights[i, slot]
        for i in range(size):
            if partner[i] == i and picked[picked[i]] == i:
                partner[i] = picked[i]
    return partner
