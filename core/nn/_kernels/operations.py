"""The operations that networks call. Each checks its arguments, and picks the fastest implementation for its tensors.

On the CPU, float32 tensors go to compiled loops (`cpu`), most of which need a multiple of 16 channels. On a GPU, the
Triton kernels (`gpu`) are used only with SR_TRITON=1 in the environment. Everything else, and every ONNX export, uses
the ordinary torch in `plain`. All implementations refuse the same arguments, and give the same values and gradients up
to rounding.

A cloud is the set of particles or hits (the points) of one object. A tensor has one row for each point of all clouds
together, and one column for each feature (channel). A `Packing` says which rows belong to which cloud.
"""

import operator
import os

import torch
from torch import Tensor

from scouting_sr.core.nn._kernels import checks, cpu, plain
from scouting_sr.core.nn._kernels.packing import Packing
from scouting_sr.core.nn._kernels.simd import WIDTH


def _compiled(*tensors: Tensor | None) -> bool:
    """Return whether the compiled loops can be used for all these tensors."""
    for tensor in tensors:
        if tensor is not None and not (tensor.is_cpu and tensor.dtype is torch.float32):
            return False
    return not torch.is_autocast_enabled("cpu") and not torch.compiler.is_exporting()


def _fills_vectors(channels: int) -> bool:
    """Return whether the number of channels is a multiple of 16, the number that a compiled loop handles at once."""
    return channels > 0 and channels % WIDTH == 0


def _use_triton(tensor: Tensor) -> bool:
    return tensor.is_cuda and os.environ.get("SR_TRITON") == "1" and not torch.compiler.is_exporting()


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, add: Tensor | None = None, relu: bool = False
) -> Tensor:
    """Return x @ weight.T + bias + add, after a ReLU if `relu`. Other shapes are left to torch to broadcast or refuse.

    Args:
        x: (rows, inputs).
        weight: (outputs, inputs).
        bias: (outputs,).
        add: (rows, outputs), such as a residual connection.
        relu: whether negative results become zero.
    """
    if _compiled(x, weight, bias, add) and x.ndim == 2 and weight.ndim == 2:
        rows, inputs = x.shape
        outputs, expected_inputs = weight.shape
        bias_fits = bias is None or bias.shape == (outputs,)
        add_fits = add is None or add.shape == (rows, outputs)
        if inputs == expected_inputs and bias_fits and add_fits and _fills_vectors(outputs):
            return cpu.linear(x, weight, bias, add, relu)
    return plain.linear(x, weight, bias, add, relu)


def neighbours(points: Tensor, packing: Packing, k: int, *, angular: bool = False) -> Tensor:
    """Find each point's `k` nearest neighbours among the other points of its cloud.

    Args:
        points: (points, coordinates).
        packing: the clouds.
        k: the number of neighbours.
        angular: whether the two coordinates are eta and phi in radians, so that phi wraps around.

    Returns:
        (points, k) row numbers in no defined order, followed by -1 where a cloud has too few points. Of equally
        distant points, the earlier row is taken.

    Example:
        >>> import torch
        >>> import scouting_sr as sr
        >>> packing = sr.networks.Packing.of_counts(torch.tensor([3, 1]), torch.device("cpu"))
        >>> sr.networks.neighbours(torch.tensor([[0.0], [1.0], [5.0], [0.0]]), packing, 1).tolist()
        [[1], [0], [1], [-1]]
    """
    checks.packed("points", points, packing)
    if angular:
        checks.shape("points", points, None, 2)
    if operator.index(k) < 0:
        raise ValueError(f"`k` is {k}, but a number of neighbours cannot be negative.")
    has_work = k > 0 and points.shape[1] > 0
    if has_work and _compiled(points):
        return cpu.neighbours(points, packing, k, angular=angular)
    if has_work and _use_triton(points):
        from scouting_sr.core.nn._kernels import gpu  # Triton may not be installed.

        return gpu.neighbours(points.detach().float(), packing, k, angular=angular)
    # Distances in bfloat16 would tie, and so change the neighbours.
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
    """Pair each probe, such as the end of a track, with the rows of its cloud that are nearest in (eta, phi).

    A row is paired if its squared distance is below the probe's limit. The limit is the squared distance of the next
    row after the `most` nearest, or the square of the probe's reach if that is less. The arguments are not checked.

    Args:
        probes: (probes, 2), eta and phi.
        clouds: (probes,), the cloud in which each probe searches.
        eta: (rows,).
        phi: (rows,), in radians.
        eligible: (rows,), whether a row may be paired.
        packing: the clouds.
        reach: (probes,), the largest distance.
        most: the largest number of rows for one probe.

    Returns:
        The probe, the row and the limit of each pair, each as (pairs,), sorted by probe and then by row.
    """
    if _compiled(probes, eta, phi, reach):
        return cpu.nearest(probes, clouds, eta, phi, eligible, packing, reach, most)
    return plain.nearest(probes, clouds, eta, phi, eligible, packing, reach, most)


def edge_mean(centre: Tensor, neighbour: Tensor, rows: Tensor, packing: Packing) -> Tensor:
    """Return for each point i the mean over its neighbours j of relu(centre[i] + neighbour[j]).

    This is an EdgeConv layer whose linear map has been split into a term for each end of an edge.

    Args:
        centre: (points, channels), the term of a point at the centre.
        neighbour: (points, channels), the term of a point as another's neighbour.
        rows: (points, k), each point's neighbours with -1 for none, as `neighbours` returns them.
        packing: the clouds.

    Returns:
        (points, channels), with zeros for a point that has no neighbour.
    """
    checks.packed("centre", centre, packing)
    checks.shape("neighbour", neighbour, *centre.shape)
    checks.same_device("neighbour", neighbour, centre)
    checks.packed("rows", rows, packing)
    checks.index_type("rows", rows)
    terms_suit_loops = _compiled(centre, neighbour) and _fills_vectors(centre.shape[1])
    if terms_suit_loops and checks.is_neighbour_table(rows, packing.host):
        return cpu.edge_mean(centre, neighbour, rows, packing.host)
    checks.row_numbers("rows", rows, packing.rows, centre, padded=True)
    type_suits_triton = centre.dtype == neighbour.dtype != torch.float64 and centre.is_floating_point()
    if _use_triton(centre) and type_suits_triton:
        from scouting_sr.core.nn._kernels import gpu  # Triton may not be installed.

        return gpu.edge_mean(centre, neighbour, rows)
    return plain.edge_mean(centre, neighbour, rows)


def cloud_sum(values: Tensor, weights: Tensor, packing: Packing) -> Tensor:
    """Add up the rows of each cloud, once with each column of weights.

    Args:
        values: (rows, channels).
        weights: (rows, sums).
        packing: the clouds.

    Returns:
        (clouds, sums, channels), with zeros for an empty cloud.

    Example:
        >>> import torch
        >>> import scouting_sr as sr
        >>> packing = sr.networks.Packing.of_counts(torch.tensor([2, 1]), torch.device("cpu"))
        >>> sr.networks.cloud_sum(torch.tensor([[1.0], [2.0], [4.0]]), torch.ones(3, 1), packing).tolist()
        [[[3.0]], [[4.0]]]
    """
    checks.packed("values", values, packing)
    checks.packed("weights", weights, packing)
    if _compiled(values, weights) and _fills_vectors(values.shape[1]):
        return cpu.cloud_sum(values, weights, packing)
    return plain.cloud_sum(values, weights, packing)


def cloud_max(values: Tensor, packing: Packing) -> Tensor:
    """Return each channel's largest value in each cloud, or zero if that is more.

    Args:
        values: (rows, channels).
        packing: the clouds.

    Returns:
        (clouds, channels).
    """
    checks.packed("values", values, packing)
    return plain.cloud_max(values, packing)


def add_rows(size: int, rows: Tensor, values: Tensor) -> Tensor:
    """Start from zeros, and add each `values[n]` to the row `rows[n]`.

    Args:
        size: the number of rows of the result.
        rows: (n,) row numbers below `size`. They may repeat.
        values: (n, channels).

    Returns:
        (size, channels).

    Example:
        >>> import torch
        >>> import scouting_sr as sr
        >>> sr.networks.add_rows(3, torch.tensor([2, 0, 2]), torch.tensor([[1.0], [2.0], [4.0]])).tolist()
        [[2.0], [0.0], [5.0]]
    """
    checks.shape("values", values, None, None)
    checks.shape("rows", rows, values.shape[0])
    checks.row_numbers("rows", rows, size, values)
    if _compiled(values):
        return cpu.add_rows(size, rows, values)
    return plain.add_rows(size, rows, values)


def take_rows(values: Tensor, rows: Tensor) -> Tensor:
    """Return `values.index_select(0, rows)`, with a gradient that is faster on the CPU.

    Args:
        values: (size, channels).
        rows: (n,) row numbers below `size`. They may repeat.

    Returns:
        (n, channels).
    """
    checks.same_device("rows", rows, values)
    checks.index_type("rows", rows)
    # Both implementations go through index_select, which checks the row numbers.
    if _compiled(values) and values.ndim == 2 and rows.ndim == 1:
        return cpu.take_rows(values, rows)
    return plain.take_rows(values, rows)


def pair_dots(a: Tensor, b: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Return for each pair n the dot product of `a[first[n]]` and `b[second[n]]`, such as the logits of attention.

    Args:
        a: (rows of a, channels).
        b: (rows of b, channels).
        first: (pairs,) rows of `a`.
        second: (pairs,) rows of `b`. `Packing.pairs` gives both for all pairs within a cloud.

    Returns:
        (pairs,).
    """
    checks.shape("a", a, None, None)
    checks.shape("b", b, None, a.shape[1])
    checks.pairs(first, second, a, b)
    if _compiled(a, b) and _fills_vectors(a.shape[1]):
        return cpu.pair_dots(a, b, first, second)
    return plain.pair_dots(a, b, first, second)


def pair_sum(weights: Tensor, values: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Return for each row i the sum of `weights[n] * values[second[n]]` over the pairs n with `first[n] == i`.

    Args:
        weights: (pairs,), such as the weights of attention.
        values: (rows, channels).
        first: (pairs,), the row that is added to.
        second: (pairs,), the row that is added.

    Returns:
        (rows, channels).
    """
    checks.shape("values", values, None, None)
    checks.pairs(first, second, values, values)
    checks.shape("weights", weights, first.shape[0])
    checks.same_device("weights", weights, values)
    if _compiled(weights, values) and _fills_vectors(values.shape[1]):
        return cpu.pair_sum(values.shape[0], weights, values, first, second)
    return plain.pair_sum(weights, values, first, second)


def both_ways(rows: Tensor, packing: Packing) -> Tensor:
    """Make a graph undirected: list each point's neighbours, and the points that have it as a neighbour.

    Args:
        rows: (points, k), each point's neighbours with -1 for none, as `neighbours` returns them.
        packing: the clouds.

    Returns:
        (points, size of the largest cloud) row numbers in rising order, followed by -1.
    """
    checks.packed("rows", rows, packing)
    checks.index_type("rows", rows)
    if not torch.compiler.is_exporting() and checks.is_neighbour_table(rows, packing.host):
        return cpu.both_ways(rows, packing)
    checks.within_clouds("rows", rows, packing)
    return plain.both_ways(rows, packing)


def partners(points: Tensor, rows: Tensor, rounds: int) -> Tensor:
    """Pair up neighbouring points, so that each pair can be pooled into one point.

    The edge between i and j weighs |x_i - x_j| * (1 / degree_i + 1 / degree_j). In each round, every unpaired point
    picks its heaviest edge to another unpaired one, and two that pick each other are paired. Of equally heavy edges,
    the first is picked.

    Args:
        points: (points, channels).
        rows: an undirected graph, as `both_ways` returns it.
        rounds: the number of rounds.

    Returns:
        (points,), the row of each point's partner, or its own row if it has none.
    """
    checks.shape("points", points, None, None)
    checks.shape("rows", rows, points.shape[0], None)
    checks.index_type("rows", rows)
    if operator.index(rounds) < 0:
        raise ValueError(f"`rounds` is {rounds}, but it cannot be negative.")
    if _compiled(points) and _fills_vectors(points.shape[1]):
        offsets_of_one_cloud = torch.tensor([0, points.shape[0]], device="cpu")
        if checks.is_neighbour_table(rows, offsets_of_one_cloud):
            return cpu.partners(points, rows, rounds)
    checks.row_numbers("rows", rows, points.shape[0], points, padded=True)
    return plain.partners(points.detach().float(), rows.long(), rounds)


def add_to_endpoints(x: Tensor, ends: Tensor, message: Tensor, strength: Tensor) -> Tensor:
    """Add each edge's message, times its strength, to both its ends, and return the ReLU of the result.

    Args:
        x: (rows, channels).
        ends: (edges, 2) rows of `x`.
        message: (edges, channels).
        strength: (edges,).
    """
    checks.row_numbers("ends", ends, x.shape[0], x)
    if _compiled(x, message, strength) and _fills_vectors(x.shape[1]):
        return cpu.add_to_endpoints(x, ends, message, strength)
    return plain.add_to_endpoints(x, ends, message, strength)


def standardise(columns: Tensor, bounds: Tensor) -> Tensor:
    """Return the z-scores of clipped features as (rows, columns), with zero for NaN.

    Args:
        columns: (columns, rows).
        bounds: (4, columns), each column's lowest value, highest value, mean and spread.
    """
    if _compiled(columns, bounds) and bounds.shape == (4, columns.shape[0]) and not columns.requires_grad:
        return cpu.standardise(columns, bounds)
    return plain.standardise(columns, bounds)
