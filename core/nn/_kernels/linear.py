"""Compiled loops for a linear layer, relu(x @ weight.T + bias + add), and its gradients.

The matrices here have thousands of rows and only 16 to 128 channels. At these shapes torch's matrix library spends
much of its time rearranging its inputs, and then the bias, the added term and the ReLU each take another pass over
memory. `matmul` keeps a tile of the output in registers from the bias to the ReLU, and writes it once.

An optional argument is an empty array where it is absent, so that one compiled version serves all cases. For the same
reason a constant flag is written `bool(0)`: numba would compile another version for a literal `False`.

`cpu.py` calls these numba loops. Their tests compare them with the reference in `plain.py`, which is ordinary torch.
`load`, `store`, `broadcast` and the like work on `WIDTH` (16) floats at once, and are explained in `simd.py`.
"""

import numba
import numpy as np

from scouting_sr.core._util.jit import compiled
from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.nn._kernels.simd import WIDTH, broadcast, element, load, store, where_greater

_TILE_ROWS = 6
"""The rows of one tile, a small rectangle of the output. Six rows of 64 floats fill 24 of the 32 AVX-512 registers."""

_BLOCK_ROWS = 96
"""The backward pass takes this many rows at a time, so that their gradient stays in the cache for its three uses."""


@compiled(inline="always")
def _matmul_in_tiles(
    a: Array,
    strides: tuple[int, int],
    depth: int,
    b: Array,
    bias: Array,
    add: Array,
    relu: bool,
    out: Array,
    width: int,
) -> None:
    """Do `matmul` in tiles of six rows by `width` columns.

    The six rows are written out one by one, since only separate variables are sure to stay in registers. Each piece
    of `b` is then read once for all six.
    """
    n_rows, n_columns = out.shape
    row_stride, depth_stride = strides
    last_row = n_rows - 1
    zero = broadcast(0, width)
    for row0 in range(0, n_rows, _TILE_ROWS):
        # A tile that overhangs the end computes the last row several times.
        row1 = min(row0 + 1, last_row)
        row2 = min(row0 + 2, last_row)
        row3 = min(row0 + 3, last_row)
        row4 = min(row0 + 4, last_row)
        row5 = min(row0 + 5, last_row)
        for column in range(0, n_columns, width):
            sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = load(bias, column, width) if bias.size else zero
            if add.size:
                sum0 = sum0 + load(add, row0 * n_columns + column, width)
                sum1 = sum1 + load(add, row1 * n_columns + column, width)
                sum2 = sum2 + load(add, row2 * n_columns + column, width)
                sum3 = sum3 + load(add, row3 * n_columns + column, width)
                sum4 = sum4 + load(add, row4 * n_columns + column, width)
                sum5 = sum5 + load(add, row5 * n_columns + column, width)
            for k in range(depth):
                b_piece = load(b, k * n_columns + column, width)
                a_column = k * depth_stride
                sum0 = sum0 + b_piece * broadcast(element(a, row0 * row_stride + a_column), width)
                sum1 = sum1 + b_piece * broadcast(element(a, row1 * row_stride + a_column), width)
                sum2 = sum2 + b_piece * broadcast(element(a, row2 * row_stride + a_column), width)
                sum3 = sum3 + b_piece * broadcast(element(a, row3 * row_stride + a_column), width)
                sum4 = sum4 + b_piece * broadcast(element(a, row4 * row_stride + a_column), width)
                sum5 = sum5 + b_piece * broadcast(element(a, row5 * row_stride + a_column), width)
            if relu:
                sum0 = where_greater(zero, sum0, zero, sum0)
                sum1 = where_greater(zero, sum1, zero, sum1)
                sum2 = where_greater(zero, sum2, zero, sum2)
                sum3 = where_greater(zero, sum3, zero, sum3)
                sum4 = where_greater(zero, sum4, zero, sum4)
                sum5 = where_greater(zero, sum5, zero, sum5)
            store(out, row0 * n_columns + column, sum0)
            store(out, row1 * n_columns + column, sum1)
            store(out, row2 * n_columns + column, sum2)
            store(out, row3 * n_columns + column, sum3)
            store(out, row4 * n_columns + column, sum4)
            store(out, row5 * n_columns + column, sum5)


@compiled()
def matmul(
    a: Array,
    strides: tuple[int, int],
    depth: int,
    b: Array,
    bias: Array,
    add: Array,
    relu: bool,
    out: Array,
    avx512: bool,
) -> None:
    """Set `out` to A @ b + bias + add, with a ReLU if `relu`.

    Args:
        a: holds the matrix A, which is (rows, depth).
        strides: A[i, k] is `a.flat[i * strides[0] + k * strides[1]]`. So A may be `a` or, with no copy, its transpose.
        depth: the length of the axis that is summed over.
        b: (depth, columns).
        bias: (columns,), or empty.
        add: (rows, columns), or empty. It may be `out` itself.
        relu: whether negative results become zero.
        out: (rows, columns), where the columns are a multiple of `WIDTH`.
        avx512: whether the processor has the registers for tiles wider than `WIDTH`.
    """
    if avx512 and out.shape[1] % 64 == 0:
        _matmul_in_tiles(a, strides, depth, b, bias, add, relu, out, 64)
    elif avx512 and out.shape[1] % 32 == 0:
        _matmul_in_tiles(a, strides, depth, b, bias, add, relu, out, 32)
    else:
        _matmul_in_tiles(a, strides, depth, b, bias, add, relu, out, WIDTH)


@compiled()
def _transposed(matrix: Array) -> Array:
    """Return a C-contiguous copy of the transpose."""
    out = np.empty((matrix.shape[1], matrix.shape[0]), np.float32)
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            out[j, i] = matrix[i, j]
    return out


@compiled(parallel=True)
def forward(
    x: Array, weight: Array, bias: Array, add: Array, relu: bool, out: Array, avx512: bool, threads: int
) -> None:
    """Set `out` to the layer's output. Each thread takes an equal share of the rows."""
    weight_transposed = _transposed(weight)
    n_inputs = x.shape[1]
    if threads == 1:
        matmul(x, (n_inputs, 1), n_inputs, weight_transposed, bias, add, relu, out, avx512)
        return
    for thread in numba.prange(threads):
        start = len(x) * thread // threads
        stop = len(x) * (thread + 1) // threads
        matmul(
            x[start:stop],
            (n_inputs, 1),
            n_inputs,
            weight_transposed,
            bias,
            add[start:stop],
            relu,
            out[start:stop],
            avx512,
        )


@compiled(parallel=True)
def backward(
    x: Array, weight: Array, out: Array, grad: Array, d_x: Array, d_add: Array, avx512: bool, threads: int
) -> tuple[Array, Array]:
    """Fill in the gradients of `x` and `add`, and return those of the weight and the bias.

    `grad` is the gradient of the output. `out` is the output if the layer has a ReLU, and otherwise empty. `d_x` and
    `d_add` are empty if they are not wanted. Without a ReLU, `d_add` would equal `grad` and is not filled in.
    """
    d_weights = np.empty((threads, x.shape[1], grad.shape[1]), np.float32)
    d_biases = np.empty((threads, grad.shape[1]), np.float32)
    for thread in numba.prange(threads):
        start = len(x) * thread // threads
        stop = len(x) * (thread + 1) // threads
        _backward_rows(
            x[start:stop],
            weight,
            out[start:stop],
            grad[start:stop],
            d_x[start:stop],
            d_add[start:stop],
            d_weights[thread],
            d_biases[thread],
            avx512,
        )
    return _sum_over_threads(d_weights, d_biases)


@compiled()
def _backward_rows(
    x: Array,
    weight: Array,
    out: Array,
    grad: Array,
    d_x: Array,
    d_add: Array,
    d_weight: Array,
    d_bias: Array,
    avx512: bool,
) -> None:
    """Do `backward` for one thread's rows. `d_weight` is transposed: (inputs, outputs).

    With `d_sum` the gradient before the ReLU, d_bias = d_sum.sum(0), d_x = d_sum @ weight and d_weight = x.T @ d_sum.
    """
    n_inputs = x.shape[1]
    n_outputs = grad.shape[1]
    has_relu = out.size > 0
    no_bias = np.empty(0, np.float32)
    no_add = np.empty((0, 0), np.float32)
    scratch = np.empty((_BLOCK_ROWS, n_outputs), np.float32)
    zero = broadcast(0, WIDTH)
    d_weight[:] = 0
    d_bias[:] = 0
    for start in range(0, len(x), _BLOCK_ROWS):
        stop = min(start + _BLOCK_ROWS, len(x))
        if not has_relu:
            d_sum = grad[start:stop]
        elif d_add.size:
            d_sum = d_add[start:stop]
        else:
            d_sum = scratch

        for column in range(0, n_outputs, WIDTH):
            bias_sum = load(d_bias, column, WIDTH)
            for row in range(start, stop):
                gradient = load(grad, row * n_outputs + column, WIDTH)
                if has_relu:
                    gradient = where_greater(load(out, row * n_outputs + column, WIDTH), zero, gradient, zero)
                    store(d_sum, (row - start) * n_outputs + column, gradient)
                bias_sum = bias_sum + gradient
            store(d_bias, column, bias_sum)

        if d_x.size:
            matmul(d_sum, (n_outputs, 1), n_outputs, weight, no_bias, no_add, bool(0), d_x[start:stop], avx512)
        matmul(x[start:stop], (1, n_inputs), stop - start, d_sum, no_bias, d_weight, bool(0), d_weight, avx512)


@compiled()
def _sum_over_threads(d_weights: Array, d_biases: Array) -> tuple[Array, Array]:
    """Return the gradients of the weight and the bias. The order of the sum is fixed, so that runs can be repeated."""
    for thread in range(1, len(d_biases)):
        for j in range(d_biases.shape[1]):
            d_biases[0, j] += d_biases[thread, j]
        for k in range(d_weights.shape[1]):
            for j in range(d_weights.shape[2]):
                d_weights[0, k, j] += d_weights[thread, k, j]
    return _transposed(d_weights[0]), d_biases[0]
