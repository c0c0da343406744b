"""Wrap the numba loops of this folder as torch functions with gradients, for tensors on the CPU.

Only `operations` calls these. It checks the arguments first, and its docstrings say what each function computes. A
cloud is the set of particles or hits of one object, and `packing.host` holds the row at which each cloud starts.

In a `backward`, `grad` is the gradient of the loss with respect to the output, and `d_x` is that with respect to `x`.
Gradients are enabled there only if the gradient is itself to be differentiated (`create_graph=True`). autograd cannot
follow a compiled loop, so the gradient is then made of torch's operations.
"""

import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.nn._kernels import edge_mean as edge_mean_loops
from scouting_sr.core.nn._kernels import linear as linear_loops
from scouting_sr.core.nn._kernels import nearest as nearest_loops
from scouting_sr.core.nn._kernels import neighbours as neighbour_loops
from scouting_sr.core.nn._kernels import pairs as pair_loops
from scouting_sr.core.nn._kernels import plain
from scouting_sr.core.nn._kernels import pooling as pooling_loops
from scouting_sr.core.nn._kernels import rows as row_loops
from scouting_sr.core.nn._kernels.packing import Packing
from scouting_sr.core.nn._kernels.simd import WIDTH

_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"

# The loops take an empty array for an optional argument that is absent.
_NO_MATRIX = np.empty((0, 0), np.float32)
_NO_BIAS = np.empty(0, np.float32)

_MIN_ROWS_PER_THREAD = 200
"""With fewer rows, starting a thread costs more than it saves."""

_numba_setting = threading.local()
"""Remembers, as `threads`, the thread count last given to numba, which keeps that setting for each Python thread."""


def _threads_for(n_rows: int) -> int:
    """Return how many threads a loop should use. torch's setting governs numba too, and they share one OpenMP pool."""
    torch_threads = torch.get_num_threads()
    if getattr(_numba_setting, "threads", None) != torch_threads:
        _numba_setting.threads = torch_threads
        numba.set_num_threads(min(torch_threads, numba.config.NUMBA_NUM_THREADS))
        if torch.get_num_threads() != torch_threads:  # Starting numba's pool resets the shared OpenMP runtime.
            torch.set_num_threads(torch_threads)
    if threading.current_thread() is not threading.main_thread():
        return 1  # Where numba has no OpenMP, its own pool aborts if two threads enter it at once.
    return max(min(torch_threads, n_rows // _MIN_ROWS_PER_THREAD), 1)


def _array(tensor: Tensor) -> Array:
    """Return the values as a C-contiguous array, which shares the tensor's memory if it can."""
    return tensor.contiguous().numpy(force=True)


def _empty(*shape: int) -> Tensor:
    """Return memory for a loop to fill. torch aligns it with the processor's cache lines, and numpy would not."""
    return torch.empty(shape, dtype=torch.float32, device="cpu")


def _as_function(operation: type[torch.autograd.Function]) -> Callable[..., Tensor]:
    """Return a function that runs the operation. Without gradients it skips autograd, and `ctx` is then None."""

    def run(*arguments: Any) -> Tensor:
        out: Tensor = operation.apply(*arguments) if torch.is_grad_enabled() else operation.forward(None, *arguments)
        return out

    return run


class _Linear(torch.autograd.Function):
    """x @ weight.T + bias + add, with an optional ReLU."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, add: Tensor | None, relu: bool) -> Tensor:
        out = _empty(x.shape[0], weight.shape[0])
        bias_array = _NO_BIAS if bias is None else _array(bias)
        add_array = _NO_MATRIX if add is None else _array(add)
        threads = _threads_for(x.shape[0])
        linear_loops.forward(_array(x), _array(weight), bias_array, add_array, relu, out.numpy(), _HAS_AVX512, threads)
        if ctx:
            ctx.save_for_backward(x, weight, out if relu else None)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, relu_output = ctx.saved_tensors
        needs_x, _, needs_bias, needs_add, _ = ctx.needs_input_grad
        # `d_sum` is the gradient before the ReLU, which is also that of `add`.
        if torch.is_grad_enabled():
            d_sum = grad if relu_output is None else grad * (relu_output > 0)
            return d_sum @ weight, d_sum.T @ x, d_sum.sum(0) if needs_bias else None, d_sum if needs_add else None, None

        # The loop can compute `d_x` only for a multiple of 16 inputs. Otherwise torch computes it from `d_sum`.
        loop_makes_d_x = needs_x and x.shape[1] % WIDTH == 0
        torch_makes_d_x = needs_x and not loop_makes_d_x
        loop_makes_d_sum = relu_output is not None and (needs_add or torch_makes_d_x)
        d_x = _empty(*x.shape) if loop_makes_d_x else None
        d_sum = _empty(*grad.shape) if loop_makes_d_sum else grad
        d_weight, d_bias = linear_loops.backward(
            _array(x),
            _array(weight),
            _NO_MATRIX if relu_output is None else _array(relu_output),
            _array(grad),
            _NO_MATRIX if d_x is None else d_x.numpy(),
            d_sum.numpy() if loop_makes_d_sum else _NO_MATRIX,
            _HAS_AVX512,
            _threads_for(x.shape[0]),
        )
        return (
            d_sum @ weight if torch_makes_d_x else d_x,
            torch.from_numpy(d_weight),
            torch.from_numpy(d_bias) if needs_bias else None,
            d_sum if needs_add else None,
            None,
        )


class _EdgeMean(torch.autograd.Function):
    """The mean of relu(centre[i] + neighbour[j]) over the neighbours j of each point i."""

    @staticmethod
    def forward(ctx: Any, centre: Tensor, neighbour: Tensor, rows: Tensor, offsets: Tensor) -> Tensor:
        out = _empty(*centre.shape)
        threads = _threads_for(centre.shape[0])
        edge_mean_loops.forward(_array(centre), _array(neighbour), _array(rows), out.numpy(), threads)
        if ctx:
            ctx.save_for_backward(centre, neighbour, rows, offsets)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        centre, neighbour, rows, offsets = ctx.saved_tensors
        if torch.is_grad_enabled():
            return *plain.edge_mean_gradients(centre, neighbour, rows, grad), None, None
        d_centre = _empty(*grad.shape)
        d_neighbour = _empty(*grad.shape)
        inputs = (_array(centre), _array(neighbour), _array(rows), _array(offsets), _array(grad))
        edge_mean_loops.backward(*inputs, d_centre.numpy(), d_neighbour.numpy(), _threads_for(grad.shape[0]))
        return d_centre, d_neighbour, None, None


class _CloudSum(torch.autograd.Function):
    """Weighted sums over each cloud's rows."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, weights: Tensor, packing: Packing) -> Tensor:
        out = _empty(packing.clouds, weights.shape[1], values.shape[1])
        row_loops.cloud_sum(_array(values), _array(weights), _array(packing.host), out.numpy())
        if ctx:
            _, needs_weights, _ = ctx.needs_input_grad
            ctx.save_for_backward(values if needs_weights else None, weights)
            ctx.packing = packing
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        values, weights = ctx.saved_tensors
        packing = ctx.packing
        # The axes are r for rows, s for sums and c for channels.
        d_weights = None if values is None else torch.einsum("rsc,rc->rs", grad[packing.owners], values)
        if torch.is_grad_enabled():
            return torch.einsum("rsc,rs->rc", grad[packing.owners], weights), d_weights, None
        d_values = _empty(weights.shape[0], grad.shape[2])
        row_loops.cloud_sum_backward(_array(grad), _array(weights), _array(packing.host), d_values.numpy())
        return d_values, d_weights, None


class _AddRows(torch.autograd.Function):
    """Adds each `values[n]` to the row `rows[n]` of an array of zeros. The gradient is `grad[rows]`."""

    @staticmethod
    def forward(ctx: Any, size: int, rows: Tensor, values: Tensor) -> Tensor:
        out = values.new_zeros(size, values.shape[1])
        row_loops.add_rows(_array(rows), _array(values), out.numpy())
        if ctx:
            ctx.save_for_backward(rows)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (rows,) = ctx.saved_tensors
        return None, None, grad.contiguous().index_select(0, rows)


class _TakeRows(torch.autograd.Function):
    """torch's `index_select`, with the compiled `add_rows` as its gradient."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, rows: Tensor) -> Tensor:
        if ctx:
            ctx.save_for_backward(rows)
            ctx.size = values.shape[0]
        return values.contiguous().index_select(0, rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (rows,) = ctx.saved_tensors
        return add_rows(ctx.size, rows, grad), None


class _AddToEndpoints(torch.autograd.Function):
    """Adds each edge's weighted message to both its ends, and applies a ReLU."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, ends: Tensor, message: Tensor, strength: Tensor) -> Tensor:
        out = _empty(*x.shape)
        row_loops.add_to_endpoints(_array(x), _array(ends), _array(message), _array(strength), out.numpy())
        if ctx:
            ctx.save_for_backward(ends, message, strength, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        ends, message, strength, out = ctx.saved_tensors
        if torch.is_grad_enabled():
            d_x = grad * (out > 0)
            both_ends = d_x[ends].sum(1)
            return d_x, None, both_ends * strength[:, None], (both_ends * message).sum(1)
        d_x = _empty(*grad.shape)
        d_message = _empty(*message.shape)
        d_strength = _empty(*strength.shape)
        inputs = (_array(ends), _array(message), _array(strength), _array(out), _array(grad))
        row_loops.add_to_endpoints_backward(*inputs, d_x.numpy(), d_message.numpy(), d_strength.numpy())
        return d_x, None, d_message, d_strength


class _PairDots(torch.autograd.Function):
    """The dot product of each pair's two rows. Its gradients are pair sums."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, first: Tensor, second: Tensor) -> Tensor:
        out = _empty(first.shape[0])
        pair_loops.pair_dots(_array(a), _array(b), _array(first), _array(second), out.numpy())
        if ctx:
            ctx.save_for_backward(a, b, first, second)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        a, b, first, second = ctx.saved_tensors
        d_a = pair_sum(a.shape[0], grad, b, first, second)
        d_b = pair_sum(b.shape[0], grad, a, second, first)
        return d_a, d_b, None, None


class _PairSum(torch.autograd.Function):
    """For each of `size` rows, the weighted sum of the rows that it is paired with."""

    @staticmethod
    def forward(ctx: Any, size: int, weights: Tensor, values: Tensor, first: Tensor, second: Tensor) -> Tensor:
        out = values.new_zeros(size, values.shape[1])
        pair_loops.pair_sum(_array(weights), _array(values), _array(first), _array(second), out.numpy())
        if ctx:
            ctx.save_for_backward(weights, values, first, second)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        weights, values, first, second = ctx.saved_tensors
        _, needs_weights, *_ = ctx.needs_input_grad
        d_weights = pair_dots(grad, values, first, second) if needs_weights else None
        d_values = pair_sum(values.shape[0], weights, grad, second, first)
        return None, d_weights, d_values, None, None


linear = _as_function(_Linear)
edge_mean = _as_function(_EdgeMean)
cloud_sum = _as_function(_CloudSum)
add_rows = _as_function(_AddRows)
take_rows = _as_function(_TakeRows)
add_to_endpoints = _as_function(_AddToEndpoints)
pair_dots = _as_function(_PairDots)
pair_sum = _as_function(_PairSum)

# The operations below have no gradients.


def neighbours(points: Tensor, packing: Packing, k: int, *, angular: bool) -> Tensor:
    """Return the rows of each point's k nearest neighbours, as int32."""
    threads = _threads_for(points.shape[0])
    rows = neighbour_loops.search(_array(points), _array(packing.host), k, angular, _HAS_AVX512, threads)
    return torch.from_numpy(rows)


def nearest(
    probes: Tensor,
    clouds: Tensor,
    eta: Tensor,
    phi: Tensor,
    eligible: Tensor,
    packing: Packing,
    reach: Tensor,
    most: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Pair each probe, such as an extrapolated track, with the rows near it. See `operations.nearest`."""
    cloud_arrays = (_array(eta), _array(phi), _array(eligible), _array(packing.host))
    probe, row, limit = nearest_loops.search(_array(probes), _array(clouds), *cloud_arrays, _array(reach), most)
    return torch.from_numpy(probe), torch.from_numpy(row), torch.from_numpy(limit)


def both_ways(rows: Tensor, packing: Packing) -> Tensor:
    """Return the neighbour table in which every edge goes both ways."""
    return torch.from_numpy(pooling_loops.both_ways(_array(rows.int()), packing.widest(1)))


def partners(points: Tensor, rows: Tensor, rounds: int) -> Tensor:
    """Return the row that each point is pooled with."""
    return torch.from_numpy(pooling_loops.partners(_array(points), _array(rows), rounds))


def standardise(columns: Tensor, bounds: Tensor) -> Tensor:
    """Return the clipped z-scores of (columns, rows) as (rows, columns)."""
    out = _empty(columns.shape[1], columns.shape[0])
    low, high, mean, spread = _array(bounds)
    row_loops.standardise(_array(columns), low, high, mean, spread, out.numpy())
    return out
