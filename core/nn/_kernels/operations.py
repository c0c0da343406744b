"""Each operation of `plain`, by the fastest route for its tensors.

On the CPU, float32 with a multiple of 16 channels goes to compiled loops. On a GPU, the Triton kernels are used only
with SR_TRITON=1 in the environment. Everything else, and every export, takes the plain definition.

Every route refuses the same arguments, and gives the same values and gradients.
"""

import operator
import os

import torch
from torch import Tensor

from scouting_sr.core.nn._kernels import checks, cpu, plain
from scouting_sr.core.nn._kernels.lanes import NARROWEST
from scouting_sr.core.nn._kernels.packing import Packing


def _compiled(*tensors: Tensor | None) -> bool:
    """Whether the compiled loops can read all these tensors."""
    for tensor in tensors:
        if tensor is not None and not (tensor.is_cpu and tensor.dtype is torch.float32):
            return False
    return not torch.is_autocast_enabled("cpu") and not torch.compiler.is_exporting()


def _fills_lanes(channels: int) -> bool:
    return channels > 0 and channels % NARROWEST == 0


def _triton(tensor: Tensor) -> bool:
    return tensor.is_cuda and os.environ.get("SR_TRITON") == "1" and not torch.compiler.is_exporting()


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, add: Tensor | None = None, relu: bool = False
) -> Tensor:
    """x weight^T + bias + add, rectified if `relu`. Shapes that differ are left to torch, to broadcast or refuse."""
    if _compiled(x, weight, bias, add) and x.ndim == 2 and weight.ndim == 2:
        rows, inputs = x.shape
        outputs, expected_inputs = weight.shape
        bias_fits = bias is None or bias.shape == (outputs,)
        add_fits = add is None or add.shape == (rows, outputs)
        if inputs == expected_inputs and bias_fits and add_fits and _fills_lanes(outputs):
            return cpu.linear(x, weight, bias, add, relu)
    return plain.linear(x, weight, bias, add, relu)


def neighbours(points: Tensor, packing: Packing, k: int, *, angular: bool = False) -> Tensor:
    """The rows of each point's `k` nearest others in its cloud, as (points, k), with -1 where the cloud runs out.

    `points` is (points, coordinates); with `angular`, the two coordinates are eta and phi. The order of a point's
    neighbours is not defined, but -1 comes last.
    """
    checks.packed("points", points, packing)
    if angular:
        checks.shape("points", points, None, 2)
    if operator.index(k) < 0:
        raise ValueError(f"`k` is {k}, but a number of neighbours cannot be negative.")
    has_work = k > 0 and points.shape[1] > 0
    if has_work and _compiled(points):
        return cpu.neighbours(points, packing.host, k, angular)
    if has_work and _triton(points):
        from scouting_sr.core.nn._kernels import gpu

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
    if _compiled(probes, eta, phi, reach):
        return cpu.nearest(probes, clouds, eta, phi, eligible, packing.host, reach, most=most)
    return plain.nearest(probes, clouds, eta, phi, eligible, packing, reach, most)


def edge_mean(centre: Tensor, neighbour: Tensor, rows: Tensor, packing: Packing) -> Tensor:
    """For each point i, the mean over its neighbours j of relu(centre[i] + neighbour[j]), or zero if it has none.

    `centre` and `neighbour` are (points, channels), and `rows` is as `neighbours` returns it.
    """
    checks.packed("centre", centre, packing)
    checks.shape("neighbour", neighbour, *centre.shape)
    checks.same_device("neighbour", neighbour, centre)
    checks.packed("rows", rows, packing)
    checks.index_type("rows", rows)
    if _compiled(centre, neighbour) and _fills_lanes(centre.shape[1]) and checks.is_neighbour_table(rows, packing.host):
        return cpu.edge_mean(centre, neighbour, rows, packing.host)
    checks.row_numbers("rows", rows, packing.rows, centre, padded=True)
    if _triton(centre) and centre.dtype == neighbour.dtype != torch.float64 and centre.is_floating_point():
        from scouting_sr.core.nn._kernels import gpu

        return gpu.edge_mean(centre, neighbour, rows)
    return plain.edge_mean(centre, neighbour, rows)


def cloud_sum(values: Tensor, weights: Tensor, packing: Packing) -> Tensor:
    """Each cloud's `values` (rows, channels), added up with each column of `weights` (rows, sums).

    Returns (clouds, sums, channels).
    """
    checks.packed("values", values, packing)
    checks.packed("weights", weights, packing)
    if _compiled(values, weights) and _fills_lanes(values.shape[1]):
        return cpu.cloud_sum(values, weights, packing)
    return plain.cloud_sum(values, weights, packing)


def add_rows(size: int, rows: Tensor, values: Tensor) -> Tensor:
    """Start from zeros of (size, channels), and add `values[n]` to the row `rows[n]` for each n."""
    checks.shape("values", values, None, None)
    checks.shape("rows", rows, values.shape[0])
    checks.row_numbers("rows", rows, size, values)
    return (cpu.add_rows if _compiled(values) else plain.add_rows)(size, rows, values)


def take_rows(values: Tensor, rows: Tensor) -> Tensor:
    """`values.index_select(0, rows)`, with a faster gradient."""
    checks.same_device("rows", rows, values)
    checks.index_type("rows", rows)
    # Both routes go through index_select, which checks the row numbers.
    if _compiled(values) and values.ndim == 2 and rows.ndim == 1:
        return cpu.take_rows(values, rows)
    return values.index_select(0, rows)


def cloud_max(values: Tensor, packing: Packing) -> Tensor:
    """Each channel's largest value in each cloud, or zero if that is more, as (clouds, channels)."""
    checks.packed("values", values, packing)
    return cpu.cloud_max(values, packing) if _compiled(values) else plain.cloud_max(values, packing)


def pair_dots(a: Tensor, b: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """For each pair n, the dot product of the rows `a[first[n]]` and `b[second[n]]`."""
    checks.shape("a", a, None, None)
    checks.shape("b", b, None, a.shape[1])
    _check_pairs(first, second, a, b)
    if _compiled(a, b) and _fills_lanes(a.shape[1]):
        return cpu.pair_dots(a, b, first, second)
    return plain.pair_dots(a, b, first, second)


def pair_sum(weights: Tensor, values: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """For each row i, the sum of `weights[n] * values[second[n]]` over the pairs n whose `first[n]` is i."""
    checks.shape("values", values, None, None)
    _check_pairs(first, second, values, values)
    checks.shape("weights", weights, first.shape[0])
    checks.same_device("weights", weights, values)
    if _compiled(weights, values) and _fills_lanes(values.shape[1]):
        return cpu.pair_sum(values.shape[0], weights, values, first, second)
    return plain.pair_sum(weights, values, first, second)


def _check_pairs(first: Tensor, second: Tensor, of_first: Tensor, of_second: Tensor) -> None:
    checks.shape("first", first, None)
    checks.shape("second", second, first.shape[0])
    checks.same_device("second", second, first)
    checks.row_numbers("first", first, of_first.shape[0], of_first)
    checks.row_numbers("second", second, of_second.shape[0], of_second)


def both_ways(rows: Tensor, packing: Packing) -> Tensor:
    """The neighbours of each point, and the points that have it as a neighbour, by rising row and then -1."""
    checks.packed("rows", rows, packing)
    checks.index_type("rows", rows)
    if not torch.compiler.is_exporting() and checks.is_neighbour_table(rows, packing.host):
        return cpu.both_ways(rows.int(), packing.widest(1))
    checks.within_clouds("rows", rows, packing)
    return plain.both_ways(rows, packing)


def partners(points: Tensor, rows: Tensor, rounds: int) -> Tensor:
    """The row that each point is pooled with after so many `rounds`, or its own. `rows` comes from `both_ways`."""
    checks.shape("points", points, None, None)
    checks.shape("rows", rows, points.shape[0], None)
    checks.index_type("rows", rows)
    if operator.index(rounds) < 0:
        raise ValueError(f"`rounds` is {rounds}, but it cannot be negative.")
    if _compiled(points) and _fills_lanes(points.shape[1]):
        one_cloud = torch.tensor([0, points.shape[0]], device="cpu")
        if checks.is_neighbour_table(rows, one_cloud):
            return cpu.partners(points, rows, rounds)
    checks.row_numbers("rows", rows, points.shape[0], points, padded=True)
    return plain.partners(points.detach().float(), rows.long(), rounds)


def add_to_endpoints(x: Tensor, ends: Tensor, message: Tensor, strength: Tensor) -> Tensor:
    checks.row_numbers("ends", ends, x.shape[0], x)
    if _compiled(x, message, strength) and _fills_lanes(x.shape[1]):
        return cpu.add_to_endpoints(x, ends, message, strength)
    return plain.add_to_endpoints(x, ends, message, strength)


def standardise(columns: Tensor, bounds: Tensor) -> Tensor:
    if _compiled(columns, bounds) and bounds.shape == (4, columns.shape[0]) and not columns.requires_grad:
        return cpu.standardise(columns, bounds)
    return plain.standardise(columns, bounds)
