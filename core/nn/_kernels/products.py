"""Linear layers and their gradients, for many rows of few channels.

At these shapes a general BLAS spends its time packing, and then the bias and the activation each take another pass
over memory. Here six rows by up to 64 columns stay in registers from the first product to the activation.
"""

import numba
import numpy as np

from scouting_sr.core._util.jit import compiled
from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.nn._kernels.lanes import NARROWEST, item, load, splat, store, where_above

_TILE = 96
"""Rows whose gradient stays in the first cache while it is used three times."""


@compiled(inline="always")
def _product(
    a: Array, steps: tuple[int, int], depth: int, b: Array, bias: Array, add: Array, relu: bool, out: Array, width: int
) -> None:
    rows, columns = out.shape
    zero = splat(0, width)
    for i in range(0, rows, 6):
        # Past the end, the last row is computed again.
        r0, r1, r2, r3, r4, r5 = (
            i,
            min(i + 1, rows - 1),
            min(i + 2, rows - 1),
            min(i + 3, rows - 1),
            min(i + 4, rows - 1),
            min(i + 5, rows - 1),
        )
        for j in range(0, columns, width):
            c0 = c1 = c2 = c3 = c4 = c5 = load(bias, j, width) if bias.size else zero
            if add.size:
                c0, c1 = c0 + load(add, r0 * columns + j, width), c1 + load(add, r1 * columns + j, width)
                c2, c3 = c2 + load(add, r2 * columns + j, width), c3 + load(add, r3 * columns + j, width)
                c4, c5 = c4 + load(add, r4 * columns + j, width), c5 + load(add, r5 * columns + j, width)
            for k in range(depth):
                line, at = load(b, k * columns + j, width), k * steps[1]
                c0 = c0 + line * splat(item(a, r0 * steps[0] + at), width)
                c1 = c1 + line * splat(item(a, r1 * steps[0] + at), width)
                c2 = c2 + line * splat(item(a, r2 * steps[0] + at), width)
                c3 = c3 + line * splat(item(a, r3 * steps[0] + at), width)
                c4 = c4 + line * splat(item(a, r4 * steps[0] + at), width)
                c5 = c5 + line * splat(item(a, r5 * steps[0] + at), width)
            if relu:
                c0, c1 = where_above(zero, c0, zero, c0), where_above(zero, c1, zero, c1)
                c2, c3 = where_above(zero, c2, zero, c2), where_above(zero, c3, zero, c3)
                c4, c5 = where_above(zero, c4, zero, c4), where_above(zero, c5, zero, c5)
            store(out, r0 * columns + j, c0)
            store(out, r1 * columns + j, c1)
            store(out, r2 * columns + j, c2)
            store(out, r3 * columns + j, c3)
            store(out, r4 * columns + j, c4)
            store(out, r5 * columns + j, c5)


@compiled()
def product(
    a: Array, steps: tuple[int, int], depth: int, b: Array, bias: Array, add: Array, relu: bool, out: Array, wide: bool
) -> None:
    """out = A b + bias + add, where A[i, k] is element i * steps[0] + k * steps[1] of `a`, for k below `depth`.

    `bias` and `add` may be empty, and `add` may be `out`. The columns of `out` are a multiple of `NARROWEST`. `wide`
    says that the processor has 32 registers of 16 floats.
    """
    if wide and out.shape[1] % 64 == 0:
        _product(a, steps, depth, b, bias, add, relu, out, 64)
    elif wide and out.shape[1] % 32 == 0:
        _product(a, steps, depth, b, bias, add, relu, out, 32)
    else:
        _product(a, steps, depth, b, bias, add, relu, out, NARROWEST)


@compiled()
def transposed(matrix: Array) -> Array:
    out = np.empty((matrix.shape[1], matrix.shape[0]), np.float32)
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            out[j, i] = matrix[i, j]
    return out


@compiled(parallel=True)
def linear(x: Array, weight: Array, bias: Array, add: Array, relu: bool, out: Array, wide: bool, threads: int) -> None:
    b, steps = transposed(weight), (x.shape[1], 1)
    if threads == 1:
        product(x, steps, steps[0], b, bias, add, relu, out, wide)
        return
    for part in numba.prange(threads):
        first, last = len(x) * part // threads, len(x) * (part + 1) // threads
        product(x[first:last], (x.shape[1], 1), x.shape[1], b, bias, add[first:last], relu, out[first:last], wide)


@compiled()
def _backward(
    x: Array,
    weight: Array,
    out: Array,
    grad: Array,
    d_x: Array,
    d_add: Array,
    d_weight: Array,
    d_bias: Array,
    wide: bool,
) -> None:
    nothing, columns = np.empty((0, 0), np.float32), grad.shape[1]
    no_bias, buffer, zero = np.empty(0, np.float32), np.empty((_TILE, columns), np.float32), splat(0, NARROWEST)
    d_weight[:], d_bias[:] = 0, 0
    for first in range(0, len(x), _TILE):
        last = min(first + _TILE, len(x))
        passed = (d_add[first:last] if d_add.size else buffer) if out.size else grad[first:last]
        for j in range(0, columns, NARROWEST):
            total = load(d_bias, j, NARROWEST)
            for i in range(first, last):
                lanes = load(grad, i * columns + j, NARROWEST)
                if out.size:
                    lanes = where_above(load(out, i * columns + j, NARROWEST), zero, lanes, zero)
                    store(passed, (i - first) * columns + j, lanes)
                total = total + lanes
            store(d_bias, j, total)
        if d_x.size:
            product(passed, (columns, 1), columns, weight, no_bias, nothing, bool(0), d_x[first:last], wide)
        product(x[first:last], (1, x.shape[1]), last - first, passed, no_bias, d_weight, bool(0), d_weight, wide)


@compiled(parallel=True)
def linear_backward(
    x: Array, weight: Array, out: Array, grad: Array, d_x: Array, d_add: Array, wide: bool, threads: int
) -> tuple[Array, Array]:
    """The gradients of the weight and the bias. `out` is empty without a ReLU; `d_x` and `d_add` if not wanted."""
    d_weight = np.empty((threads, x.shape[1], grad.shape[1]), np.float32)
    d_bias = np.empty((threads, grad.shape[1]), np.float32)
    for part in numba.prange(threads):
        a, b = len(x) * part // threads, len(x) * (part + 1) // threads
        _backward(x[a:b], weight, out[a:b], grad[a:b], d_x[a:b], d_add[a:b], d_weight[part], d_bias[part], wide)
    return _summed(d_weight, d_bias)


@compiled()
def _summed(d_weight: Array, d_bias: Array) -> tuple[Array, Array]:
    for part in range(1, len(d_bias)):
        for j in range(d_bias.shape[1]):
            d_bias[0, j] += d_bias[part, j]
        for k in range(d_weight.shape[1]):
            for j in range(d_weight.shape[2]):
                d_weight[0, k, j] += d_weight[part, k, j]
    return transposed(d_weight[0]), d_bias[0]
