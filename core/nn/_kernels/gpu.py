"""The neighbour search and the edge mean as GPU kernels, written in Triton.

The search finds each particle's k nearest neighbours in its cloud, which is the set of particles of one object. The
edge mean is the EdgeConv step: the mean of relu(centre[i] + neighbour[j]) over the neighbours j of each particle i.
`operations` calls these kernels if the environment has SR_TRITON=1.

The ordinary torch versions, `plain.neighbours` and `plain.edge_mean`, write every distance and every edge to the GPU's
memory. These kernels keep them in registers.

A Triton kernel is run many times in parallel. Each run, called a program, learns from `tl.program_id` which block of
the data is its own. A tensor argument is a pointer, so `tl.load(pointer + indices, mask, other)` is
`np.where(mask, array.flat[indices], other)`, and `tl.store` writes where its mask is true. The sizes of a block must be
powers of two, and the masks leave out what lies beyond the data.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from scouting_sr.core.nn._kernels import plain
from scouting_sr.core.nn._kernels.packing import Packing

_SEARCH_BLOCK = 16
"""The number of points of one cloud whose neighbours one program finds."""

_EDGES_BLOCK = 32
"""The number of points whose mean one program computes."""

_TWO_PI = tl.constexpr(6.283185307179586)


def _search(
    points: tl.tensor,
    offsets: tl.tensor,
    rows: tl.tensor,
    channels: tl.constexpr,
    k: tl.constexpr,
    angular: tl.constexpr,
    block: tl.constexpr,
    width: tl.constexpr,
) -> None:
    """Write to `rows` the neighbours of `block` points i, among the up to `width` points j of their cloud."""
    cloud = tl.program_id(0)
    first = tl.program_id(1) * block
    start = tl.load(offsets + cloud)
    size = tl.load(offsets + cloud + 1) - start
    if first < size:
        i = first + tl.arange(0, block)
        j = tl.arange(0, width)
        distance = tl.zeros((block, width), tl.float32)
        for channel in range(channels):
            x_i = tl.load(points + (start + i) * channels + channel, i < size, 0.0)
            x_j = tl.load(points + (start + j) * channels + channel, j < size, 0.0)
            difference = x_i[:, None] - x_j[None, :]
            if angular and channel == 1:
                difference -= _TWO_PI * tl.floor(difference / _TWO_PI + 0.5)
            distance += difference * difference
        is_other_point = (j[None, :] < size) & (j[None, :] != i[:, None])
        distance = tl.where(is_other_point, distance, float("inf"))

        # Take the nearest point k times, and strike it out each time.
        for slot in range(k):
            nearest = tl.argmin(distance, 1, tie_break_left=True)
            tl.store(rows + (start + i) * k + slot, tl.where(slot < size - 1, start + nearest, -1), i < size)
            distance = tl.where(j[None, :] == nearest[:, None], float("inf"), distance)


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
    """Go over the edges of `block` points, of `size` in all. `width` is `channels`, raised to a power of two.

    Forward, `out` gets the mean. Backward, `out` gets the gradient of `centre`, and `d_neighbour` is added to.
    """
    i = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    channel = tl.arange(0, width)
    centre_index = i[:, None] * channels + channel[None, :]
    in_bounds = (i[:, None] < size) & (channel[None, :] < channels)

    count = tl.zeros((block,), tl.float32)
    for slot in range(k):
        count += (tl.load(rows + i * k + slot, i < size, -1) >= 0).to(tl.float32)
    edge_weight = 1 / tl.maximum(count, 1.0)[:, None]
    if backward:
        edge_weight = edge_weight * tl.load(grad + centre_index, in_bounds, 0.0).to(tl.float32)

    centre_term = tl.load(centre + centre_index, in_bounds, 0.0).to(tl.float32)
    total = tl.zeros((block, width), tl.float32)
    for slot in range(k):
        j = tl.load(rows + i * k + slot, i < size, -1).to(tl.int64)
        neighbour_index = j[:, None] * channels + channel[None, :]
        exists = in_bounds & (j[:, None] >= 0)
        neighbour_term = tl.load(neighbour + neighbour_index, exists, 0.0).to(tl.float32)
        edge = tl.where(exists, centre_term + neighbour_term, 0.0)
        if backward:
            term = tl.where(edge > 0, edge_weight, 0.0)
            tl.atomic_add(d_neighbour + neighbour_index, term, exists)
        else:
            term = tl.maximum(edge, 0.0) * edge_weight
        total += term
    tl.store(out + centre_index, total, in_bounds)


_search_kernel = triton.jit(_search)
_edges_kernel = triton.jit(_edges)


def neighbours(points: Tensor, packing: Packing, k: int, *, angular: bool) -> Tensor:
    """Return what `plain.neighbours` does, as int32."""
    n_points, channels = points.shape
    rows = torch.empty(n_points, k, dtype=torch.int32, device=points.device)
    if not n_points:
        return rows
    width = triton.next_power_of_2(packing.widest(_SEARCH_BLOCK))
    programs = (packing.clouds, width // _SEARCH_BLOCK)
    # A fused multiply-add would round differently from `plain.neighbours`, and so break exact ties.
    _search_kernel[programs](
        points.contiguous(), packing.offsets, rows, channels, k, angular, _SEARCH_BLOCK, width, enable_fp_fusion=False
    )
    return rows


def _run_edges(
    centre: Tensor, neighbour: Tensor, rows: Tensor, out: Tensor, grad: Tensor, d_neighbour: Tensor, *, backward: bool
) -> None:
    """Run the kernel `_edges` on all points."""
    size, channels = centre.shape
    if not size or not channels:
        return
    programs = (triton.cdiv(size, _EDGES_BLOCK),)
    constants = (channels, rows.shape[1], backward, _EDGES_BLOCK, triton.next_power_of_2(channels))
    _edges_kernel[programs](centre, neighbour, rows, out, grad, d_neighbour, size, *constants, enable_fp_fusion=True)


class _EdgeMean(torch.autograd.Function):
    """The edge mean of contiguous tensors, with its gradients."""

    @staticmethod
    def forward(ctx: Any, centre: Tensor, neighbour: Tensor, rows: Tensor) -> Tensor:
        ctx.save_for_backward(centre, neighbour, rows)
        mean = torch.empty_like(centre)
        # The forward kernel touches neither gradient, so any tensor can stand in for them.
        _run_edges(centre, neighbour, rows, mean, grad=mean, d_neighbour=mean, backward=False)
        return mean

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        centre, neighbour, rows = ctx.saved_tensors
        if torch.is_grad_enabled():  # The gradient is to be differentiated again, and autograd cannot follow a kernel.
            d_centre, d_neighbour = plain.edge_mean_gradients(centre, neighbour, rows, grad)
            return d_centre, d_neighbour, None
        d_centre = torch.empty_like(centre)
        d_neighbour = torch.zeros_like(neighbour, dtype=torch.float32)
        _run_edges(centre, neighbour, rows, d_centre, grad.contiguous(), d_neighbour, backward=True)
        return d_centre, d_neighbour.to(neighbour.dtype), None


def edge_mean(centre: Tensor, neighbour: Tensor, rows: Tensor) -> Tensor:
    """Return what `plain.edge_mean` does."""
    contiguous = (centre.contiguous(), neighbour.contiguous(), rows.contiguous())
    mean: Tensor = _EdgeMean.apply(*contiguous)  # type: ignore[no-untyped-call]
    return mean
