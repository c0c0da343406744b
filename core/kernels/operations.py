"""Each operation of `plain`, by the fastest route for its tensors.

On the CPU, float32 with a multiple of 16 channels goes to compiled loops. On a GPU, the Triton kernels are used only
with SR_TRITON=1 in the environment. Everything else, and every export, takes the plain definition.
"""

import os

import torch
from torch import Tensor

from scouting_sr.core.kernels import cpu, plain
from scouting_sr.core.kernels.lanes import NARROWEST
from scouting_sr.core.kernels.packing import Packing


def _compiled(tensor: Tensor, channels: int = 0) -> bool:
    usual = tensor.is_cpu and tensor.dtype is torch.float32 and not torch.is_autocast_enabled("cpu")
    return usual and not torch.compiler.is_exporting() and channels % NARROWEST == 0


def _triton(tensor: Tensor) -> bool:
    return tensor.is_cuda and os.environ.get("SR_TRITON") == "1"


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, add: Tensor | None = None, relu: bool = False
) -> Tensor:
    return (cpu.linear if _compiled(x, weight.shape[0]) else plain.linear)(x, weight, bias, add, relu)


def neighbours(points: Tensor, packing: Packing, k: int, *, angular: bool = False) -> Tensor:
    """The order within a row is not defined, but -1 comes last."""
    if _compiled(points):
        return cpu.neighbours(points, packing.host, k, angular)
    if _triton(points):
        from scouting_sr.core.kernels import gpu

        return gpu.neighbours(points.detach().float(), packing, k, angular=angular)
    with torch.autocast("cuda" if points.is_cuda else "cpu", enabled=False):
        return plain.neighbours(points.detach().float(), packing, k, angular=angular)


def nearest(
    probes: Tensor,
    clouds: Tensor,
    eta: Tensor,
    phi: Tensor,
    eligible: Tensor,
    packing: Packing,
    reach: Tensor,
    most: int,
) -> tuple[Tensor, ...]:
    if _compiled(probes):
        return cpu.nearest(probes, clouds, eta, phi, eligible, packing.host, reach, most=most)
    return plain.nearest(probes, clouds, eta, phi, eligible, packing, reach, most)


def edge_mean(centre: Tensor, neighbour: Tensor, rows: Tensor, packing: Packing) -> Tensor:
    if _compiled(centre, centre.shape[1]):
        return cpu.edge_mean(centre, neighbour, rows, packing.host)
    if _triton(centre):
        from scouting_sr.core.kernels import gpu

        return gpu.edge_mean(centre, neighbour, rows)
    return plain.edge_mean(centre, neighbour, rows)


def cloud_sum(values: Tensor, weights: Tensor, packing: Packing) -> Tensor:
    """No gradient reaches the weights."""
    if _compiled(values, values.shape[1]):
        return cpu.cloud_sum(values, weights, packing.host)
    return plain.cloud_sum(values, weights, packing)


def add_rows(size: int, rows: Tensor, values: Tensor) -> Tensor:
    return (cpu.add_rows if _compiled(values) else plain.add_rows)(size, rows, values)


def take_rows(values: Tensor, rows: Tensor) -> Tensor:
    return cpu.take_rows(values, rows) if _compiled(values) else values.index_select(0, rows)


def cloud_max(values: Tensor, packing: Packing) -> Tensor:
    return cpu.cloud_max(values, packing.host) if _compiled(values) else plain.cloud_max(values, packing)


def pair_dots(a: Tensor, b: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return (cpu.pair_dots if _compiled(a, a.shape[1]) else plain.pair_dots)(a, b, first, second)


def pair_sum(weights: Tensor, values: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return (cpu.pair_sum if _compiled(values, values.shape[1]) else plain.pair_sum)(weights, values, first, second)


def both_ways(rows: Tensor, packing: Packing) -> Tensor:
    if rows.is_cpu and not torch.compiler.is_exporting():
        return cpu.both_ways(rows.int(), packing.widest(1))
    return plain.both_ways(rows, packing)


def partners(points: Tensor, rows: Tensor, rounds: int) -> Tensor:
    if _compiled(points, points.shape[1]):
        return cpu.partners(points, rows, rounds)
    return plain.partners(points.detach().float(), rows.long(), rounds)


def tell_ends(x: Tensor, ends: Tensor, message: Tensor, strength: Tensor) -> Tensor:
    return (cpu.tell_ends if _compiled(x, x.shape[1]) else plain.tell_ends)(x, ends, message, strength)


def standardise(columns: Tensor, bounds: Tensor) -> Tensor:
    return (cpu.standardise if _compiled(columns) else plain.standardise)(columns, bounds)
