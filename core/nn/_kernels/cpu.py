"""The compiled loops as torch operations, with their gradients. `operations` has checked the arguments.

Gradients are enabled inside `backward` only if the gradient is itself to be differentiated (`create_graph=True`).
autograd cannot follow a compiled loop, so the gradient is then made of torch's operations.
"""

import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.nn._kernels import graphs, pairs, plain, products, rows
from scouting_sr.core.nn._kernels.lanes import NARROWEST
from scouting_sr.core.nn._kernels.packing import Packing

_WIDE = torch.backends.cpu.get_cpu_capability() == "AVX512"
_NO_ROWS, _NO_BIAS = np.empty((0, 0), np.float32), np.empty(0, np.float32)
_ROWS_PER_THREAD = 200
_pool = threading.local()


def _threads(size: int) -> int:
    """torch's setting governs both libraries, which then share one OpenMP pool.

    Only the main thread uses it: where numba has no OpenMP, its own pool aborts if two threads enter at once.
    """
    wanted = torch.get_num_threads()
    if getattr(_pool, "size", None) != wanted:
        _pool.size = wanted
        numba.set_num_threads(min(wanted, numba.config.NUMBA_NUM_THREADS))
        if torch.get_num_threads() != wanted:  # Starting numba's pool resets the shared runtime.
            torch.set_num_threads(wanted)
    return max(min(wanted, size // _ROWS_PER_THREAD), 1) if threading.current_thread() is threading.main_thread() else 1


def _view(tensor: Tensor) -> Array:
    return tensor.contiguous().numpy(force=True)


def _new(*shape: int) -> tuple[Tensor, Array]:
    """torch aligns its memory with the cache's lines, and numpy does not."""
    tensor = torch.empty(shape, dtype=torch.float32, device="cpu")
    return tensor, tensor.numpy()


def _operation(function: type[torch.autograd.Function]) -> Callable[..., Tensor]:
    """Without gradients, autograd's bookkeeping is skipped. `forward` then gets None for its context."""

    def call(*arguments: Any) -> Tensor:
        out: Tensor = function.apply(*arguments) if torch.is_grad_enabled() else function.forward(None, *arguments)
        return out

    return call


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, add: Tensor | None, relu: bool) -> Tensor:
        (out, array), inputs = _new(x.shape[0], weight.shape[0]), (_view(x), _view(weight))
        terms = (_NO_BIAS if bias is None else _view(bias), _NO_ROWS if add is None else _view(add))
        products.linear(*inputs, *terms, relu, array, _WIDE, _threads(len(array)))
        if ctx:
            ctx.save_for_backward(x, weight, out if relu else None)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, out), (needs_x, _, needs_bias, needs_add, _) = ctx.saved_tensors, ctx.needs_input_grad
        if torch.is_grad_enabled():
            passed = grad if out is None else grad * (out > 0)
            return (
                passed @ weight,
                passed.T @ x,
                passed.sum(0) if needs_bias else None,
                passed if needs_add else None,
                None,
            )
        fits = x.shape[1] % NARROWEST == 0
        d_x, x_array = _new(*x.shape) if needs_x and fits else (None, _NO_ROWS)
        d_add, add_array = (
            _new(*grad.shape) if out is not None and (needs_add or (needs_x and not fits)) else (grad, _NO_ROWS)
        )
        saved = (_view(x), _view(weight), _NO_ROWS if out is None else _view(out))
        d_weight, d_bias = products.linear_backward(
            *saved, _view(grad), x_array, add_array, _WIDE, _threads(x.shape[0])
        )
        return (
            d_add @ weight if needs_x and not fits else d_x,
            torch.from_numpy(d_weight),
            torch.from_numpy(d_bias) if needs_bias else None,
            d_add if needs_add else None,
            None,
        )


def neighbours(points: Tensor, offsets: Tensor, k: int, angular: bool) -> Tensor:
    threads = _threads(points.shape[0])
    return torch.from_numpy(graphs.neighbours(_view(points), _view(offsets), k, angular, _WIDE, threads))


def nearest(*tensors: Tensor, most: int) -> tuple[Tensor, ...]:
    arguments: list[Any] = [*map(_view, tensors), most]
    return tuple(map(torch.from_numpy, graphs.nearest(*arguments)))


class _EdgeMean(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, centre: Tensor, neighbour: Tensor, ends: Tensor, offsets: Tensor) -> Tensor:
        out, array = _new(*centre.shape)
        graphs.edge_mean(_view(centre), _view(neighbour), _view(ends), array, _threads(len(array)))
        if ctx:
            ctx.save_for_backward(centre, neighbour, ends, offsets)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            centre, neighbour, ends, _ = ctx.saved_tensors
            return *plain.edge_mean_gradients(centre, neighbour, ends, grad), None, None
        (d_centre, first), (d_neighbour, second) = _new(*grad.shape), _new(*grad.shape)
        arguments: list[Any] = [*map(_view, (*ctx.saved_tensors, grad)), first, second, _threads(len(first))]
        graphs.edge_mean_backward(*arguments)
        return d_centre, d_neighbour, None, None


class _CloudSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, weights: Tensor, packing: Packing) -> Tensor:
        out, array = _new(packing.clouds, weights.shape[1], values.shape[1])
        rows.cloud_sum(_view(values), _view(weights), _view(packing.host), array)
        if ctx:
            ctx.save_for_backward(values if ctx.needs_input_grad[1] else None, weights)
            ctx.packing = packing
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        values, weights = ctx.saved_tensors
        packing = ctx.packing
        d_weights = None if values is None else torch.einsum("rsc,rc->rs", grad[packing.owners], values)
        if torch.is_grad_enabled():
            return torch.einsum("rsc,rs->rc", grad[packing.owners], weights), d_weights, None
        d_values, array = _new(weights.shape[0], grad.shape[2])
        rows.cloud_sum_backward(_view(grad), _view(weights), _view(packing.host), array)
        return d_values, d_weights, None


class _AddRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, size: int, targets: Tensor, values: Tensor) -> Tensor:
        out = values.new_zeros(size, values.shape[1])
        rows.add_rows(_view(targets), _view(values), out.numpy())
        if ctx:
            ctx.save_for_backward(targets)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, grad.contiguous().index_select(0, *ctx.saved_tensors)


class _TakeRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, sources: Tensor) -> Tensor:
        if ctx:
            ctx.save_for_backward(sources)
            ctx.size = values.shape[0]
        return values.contiguous().index_select(0, sources)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return add_rows(ctx.size, *ctx.saved_tensors, grad), None


class _TellEnds(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, ends: Tensor, message: Tensor, strength: Tensor) -> Tensor:
        out, array = _new(*x.shape)
        rows.add_to_endpoints(_view(x), _view(ends), _view(message), _view(strength), array)
        if ctx:
            ctx.save_for_backward(ends, message, strength, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        ends, message, strength, out = saved = ctx.saved_tensors
        if torch.is_grad_enabled():
            passed = grad * (out > 0)
            both_ends = passed[ends].sum(1)
            return passed, None, both_ends * strength[:, None], (both_ends * message).sum(1)
        (d_x, first), (d_message, second), (d_strength, third) = (_new(*t.shape) for t in (grad, message, strength))
        arguments: list[Any] = [*map(_view, (*saved, grad)), first, second, third]
        rows.tell_ends_backward(*arguments)
        return d_x, None, d_message, d_strength


class _CloudMax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, packing: Packing) -> Tensor:
        out, array = _new(packing.clouds, values.shape[1])
        pairs.cloud_max(_view(values), _view(packing.host), array)
        if ctx:
            ctx.save_for_backward(values, out)
            ctx.packing = packing
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        values, out = ctx.saved_tensors
        # The loop multiplies each row's share of the maximum by a factor. With ones, it gives the shares alone.
        differentiable = torch.is_grad_enabled()
        factor = torch.ones_like(grad) if differentiable else grad
        d_values, array = _new(*values.shape)
        pairs.cloud_max_backward(_view(values), _view(ctx.packing.host), _view(out), _view(factor), array)
        return d_values * grad[ctx.packing.owners] if differentiable else d_values, None


class _PairDots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, first: Tensor, second: Tensor) -> Tensor:
        out, array = _new(first.shape[0])
        pairs.pair_dots(_view(a), _view(b), _view(first), _view(second), array)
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
    @staticmethod
    def forward(ctx: Any, size: int, weights: Tensor, values: Tensor, first: Tensor, second: Tensor) -> Tensor:
        out = values.new_zeros(size, values.shape[1])
        pairs.pair_sum(_view(weights), _view(values), _view(first), _view(second), out.numpy())
        if ctx:
            ctx.save_for_backward(weights, values, first, second)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        weights, values, first, second = ctx.saved_tensors
        d_weights = pair_dots(grad, values, first, second) if ctx.needs_input_grad[1] else None
        return None, d_weights, pair_sum(values.shape[0], weights, grad, second, first), None, None


def both_ways(ends: Tensor, widest: int) -> Tensor:
    return torch.from_numpy(pairs.both_ways(_view(ends), widest))


def partners(points: Tensor, ends: Tensor, rounds: int) -> Tensor:
    return torch.from_numpy(pairs.partners(_view(points), _view(ends), rounds))


def standardise(columns: Tensor, bounds: Tensor) -> Tensor:
    out, array = _new(columns.shape[1], columns.shape[0])
    low, high, mean, spread = _view(bounds)
    rows.standardise(_view(columns), low, high, mean, spread, array)
    return out


linear = _operation(_Linear)
edge_mean = _operation(_EdgeMean)
cloud_sum = _operation(_CloudSum)
add_rows = _operation(_AddRows)
take_rows = _operation(_TakeRows)
cloud_max = _operation(_CloudMax)
pair_dots = _operation(_PairDots)
pair_sum = _operation(_PairSum)
add_to_endpoints = _operation(_TellEnds)
