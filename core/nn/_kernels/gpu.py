"""The neighbour search and the edge mean of `plain` as Triton kernels. Neither writes an edge to memory."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from scouting_sr.core.nn._kernels import plain
from scouting_sr.core.nn._kernels.packing import Packing

_POINTS, _ROWS = 16, 32
"""Points of one cloud that a program searches for, and rows whose mean it takes."""


def _search(
    points: tl.tensor,
    offsets: tl.tensor,
    rows: tl.tensor,
    channels: tl.constexpr,
    k: tl.constexpr,
    angular: tl.constexpr,
    own: tl.constexpr,
    width: tl.constexpr,
) -> None:
    start = tl.load(offsets + tl.program_id(0))
    size = tl.load(offsets + tl.program_id(0) + 1) - start
    if tl.program_id(1) * own < size:
        i, j = tl.program_id(1) * own + tl.arange(0, own), tl.arange(0, width)
        distance = tl.zeros((own, width), tl.float32)
        for c in range(channels):
            ours = tl.load(points + (start + i) * channels + c, i < size, 0.0)
            step = ours[:, None] - tl.load(points + (start + j) * channels + c, j < size, 0.0)[None, :]
            if angular and c == 1:
                step -= 6.283185307179586 * tl.floor(step / 6.283185307179586 + 0.5)
            distance += step * step
        distance = tl.where((j[None, :] < size) & (j[None, :] != i[:, None]), distance, float("inf"))
        for slot in range(k):
            best = tl.argmin(distance, 1, tie_break_left=True)
            tl.store(rows + (start + i) * k + slot, tl.where(slot < size - 1, start + best, -1), i < size)
            distance = tl.where(j[None, :] == best[:, None], float("inf"), distance)


def _edges(
    centre: tl.tensor,
    neighbour: tl.tensor,
    rows: tl.tensor,
    out: tl.tensor,
    grad: tl.tensor,
    d_neighbour: tl.tensor,
    size: tl.tensor,
    channels: tl.constexpr,
    k: tl.constexpr,
    backward: tl.constexpr,
    block: tl.constexpr,
    width: tl.constexpr,
) -> None:
    """Forward, `out` gets the mean. Backward, it gets the centre's gradient, and `d_neighbour` is added to."""
    i, c = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block), tl.arange(0, width)
    at, inside = i[:, None] * channels + c[None, :], (i[:, None] < size) & (c[None, :] < channels)
    degree = tl.zeros((block,), tl.float32)
    for slot in range(k):
        degree += (tl.load(rows + i * k + slot, i < size, -1) >= 0).to(tl.float32)
    share = 1 / tl.maximum(degree, 1.0)[:, None]
    own, total = tl.load(centre + at, inside, 0.0).to(tl.float32), tl.zeros((block, width), tl.float32)
    if backward:
        share = share * tl.load(grad + at, inside, 0.0).to(tl.float32)
    for slot in range(k):
        j = tl.load(rows + i * k + slot, i < size, -1).to(tl.int64)
        there, present = j[:, None] * channels + c[None, :], inside & (j[:, None] >= 0)
        edge = tl.where(present, own + tl.load(neighbour + there, present, 0.0).to(tl.float32), 0.0)
        if backward:
            term = tl.where(edge > 0, share, 0.0)
            tl.atomic_add(d_neighbour + there, term, present)
        else:
            term = tl.maximum(edge, 0.0) * share
        total += term
    tl.store(out + at, total, inside)


_search_kernel, _edges_kernel = triton.jit(_search), triton.jit(_edges)


def neighbours(points: Tensor, packing: Packing, k: int, *, angular: bool) -> Tensor:
    rows = torch.empty(points.shape[0], k, dtype=torch.int32, device=points.device)
    if points.shape[0]:
        width = triton.next_power_of_2(packing.widest(_POINTS))
        # A fused multiply-add would round differently from the definition, and so break exact ties.
        _search_kernel[packing.clouds, width // _POINTS](
            points.contiguous(),
            packing.offsets,
            rows,
            points.shape[1],
            k,
            angular,
            _POINTS,
            width,
            enable_fp_fusion=False,
        )
    return rows


def _launch(centre: Tensor, neighbour: Tensor, rows: Tensor, grad: Tensor | None) -> tuple[Tensor, Tensor]:
    out, (size, channels) = torch.empty_like(centre), centre.shape
    d_neighbour = out if grad is None else torch.zeros_like(neighbour, dtype=torch.float32)
    if size and channels:
        tensors = (centre, neighbour, rows, out, out if grad is None else grad, d_neighbour)
        shape = (size, channels, rows.shape[1], grad is not None, _ROWS, triton.next_power_of_2(channels))
        _edges_kernel[(triton.cdiv(size, _ROWS),)](*tensors, *shape, enable_fp_fusion=True)
    return out, d_neighbour


class _EdgeMean(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, centre: Tensor, neighbour: Tensor, rows: Tensor) -> Tensor:
        ctx.save_for_backward(centre, neighbour, rows)
        return _launch(centre, neighbour, rows, None)[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        centre, neighbour, rows = ctx.saved_tensors
        if torch.is_grad_enabled():  # The gradient is to be differentiated again, and autograd cannot follow a kernel.
            d_centre, d_neighbour = plain.edge_mean_gradients(centre, neighbour, rows, grad)
            return d_centre, d_neighbour, None
        d_centre, d_neighbour = _launch(centre, neighbour, rows, grad.contiguous())
        return d_centre, d_neighbour.to(neighbour.dtype), None


def edge_mean(centre: Tensor, neighbour: Tensor, rows: Tensor) -> Tensor:
    mean: Tensor = _EdgeMean.apply(centre.contiguous(), neighbour.contiguous(), rows.contiguous())  # type: ignore[no-untyped-call]
    return mean
