"""The definition of each operation in plain torch.

These run on any device, are what a model exports, and are the reference against which the compiled loops and the Triton
kernels are tested. They do not check their arguments. The functions of the same names in `operations` check and
describe the arguments, and call these.

A cloud is the set of particles or hits of one object, and a `Packing` says which rows belong to which cloud.
Where each row must see its whole cloud, the clouds are padded to one size. A "slot" is then a place in a padded cloud.
"""

import torch
from torch import Tensor

from scouting_sr.core.expressions import wrap
from scouting_sr.core.nn._kernels.packing import Packing

_BELOW_ANY_VALUE = -1e30
"""Stands in for the features of a missing neighbour. Whatever is added to it, a ReLU makes the sum zero."""

_NO_EDGE = -1.0
"""The weight of an edge that cannot be picked. Real weights are never negative."""


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, add: Tensor | None, relu: bool) -> Tensor:
    """Return x @ weight.T + bias + add, after a ReLU if `relu`."""
    out = torch.nn.functional.linear(x, weight, bias)
    if add is not None:
        out = out + add
    return out.relu() if relu else out


def neighbours(points: Tensor, packing: Packing, k: int, *, angular: bool) -> Tensor:
    """Return the rows of each point's k nearest others in its cloud, nearest first, and then -1 if there are too few.

    Of equally distant points, the earlier row counts as nearer.
    """
    n_points, n_coordinates = points.shape
    slots = torch.arange(packing.widest(k + 1), device=points.device)
    owners = packing.owners
    starts = packing.offsets[:-1]
    slot_of_point = torch.arange(n_points, device=points.device) - starts[owners]
    is_filled = slots < packing.counts[:, None]
    with_zero_row = torch.cat([points, points.new_zeros(1, n_coordinates)])
    padded = with_zero_row[torch.where(is_filled, starts[:, None] + slots, n_points)]  # (clouds, slots, coordinates)

    if angular:
        difference = points[:, None, :] - padded[owners]
        d_eta = difference[..., 0]
        d_phi = wrap(difference[..., 1], torch)
        distance = d_eta * d_eta + d_phi * d_phi
    else:
        # |x_j|^2 - 2 x_i . x_j ranks the points j as their distance from i does. Measured from the cloud's first point,
        # the two terms are small, and so their difference keeps its precision.
        padded = padded - padded[:, :1]
        squared_lengths = (padded * padded).sum(2)
        distance = (squared_lengths[:, None, :] - 2 * padded @ padded.transpose(1, 2))[owners, slot_of_point]

    is_other_point = is_filled[owners] & (slots != slot_of_point[:, None])
    nearest_slots = _smallest(torch.where(is_other_point, distance, torch.inf), k)
    exists = torch.arange(k, device=points.device) < packing.counts[owners, None] - 1
    return torch.where(exists, starts[owners, None] + nearest_slots, -1)


def _smallest(distance: Tensor, k: int) -> Tensor:
    """Return the columns of each row's k smallest values. Of equal values, the earlier column comes first."""
    if torch.compiler.is_exporting():  # ONNX's TopK puts the lower index first; torch's promises no order.
        return distance.topk(k, dim=1, largest=False).indices
    return distance.sort(dim=1, stable=True).indices[:, :k]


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
    """Pair each probe, such as an extrapolated track, with up to `most` eligible rows within the distance `reach`.

    Return each pair's probe, its row, and its limit, which is the squared distance below which the probe took rows.
    """
    slots = torch.arange(packing.widest(most + 1), device=probes.device)
    is_filled = slots < packing.counts[clouds, None]
    rows = torch.where(is_filled, packing.offsets[clouds, None] + slots, packing.rows)  # (probes, slots)
    # An empty slot points to one further row of zeros, which is not eligible.
    eta, phi, eligible = (torch.cat([column, column.new_zeros(1)])[rows] for column in (eta, phi, eligible))

    d_eta = eta - probes[:, :1]
    d_phi = wrap(phi - probes[:, 1:], torch)
    squared = torch.where(eligible, d_eta * d_eta + d_phi * d_phi, torch.inf)
    next_after_nearest = squared.topk(most + 1, dim=1, largest=False).values[:, -1]
    limit = next_after_nearest.minimum(reach * reach)
    probe, slot = (squared < limit[:, None]).nonzero().unbind(1)
    return probe, packing.offsets[clouds[probe]] + slot, limit[probe]


def edge_mean(centre: Tensor, neighbour: Tensor, rows: Tensor) -> Tensor:
    """Return for each point i the mean over its neighbours j of relu(centre[i] + neighbour[j]), or zero for none."""
    n_points, channels = neighbour.shape
    exists = rows >= 0
    with_missing_row = torch.cat([neighbour, neighbour.new_full((1, channels), _BELOW_ANY_VALUE)])
    gathered = torch.nn.functional.embedding(torch.where(exists, rows, n_points), with_missing_row)
    edges = torch.relu(centre[:, None, :] + gathered)  # (points, k, channels)
    return edges.sum(1) / exists.sum(1, keepdim=True).clamp(min=1)


def edge_mean_gradients(centre: Tensor, neighbour: Tensor, rows: Tensor, grad: Tensor) -> tuple[Tensor, ...]:
    """Return the gradients of `edge_mean` in both terms, in a form that can be differentiated again.

    The terms may be detached, because the mean is piecewise linear in them: the result varies only with `grad`.
    """
    centre = centre.detach().requires_grad_()
    neighbour = neighbour.detach().requires_grad_()
    return torch.autograd.grad(edge_mean(centre, neighbour, rows), [centre, neighbour], grad, create_graph=True)


def add_rows(size: int, rows: Tensor, values: Tensor) -> Tensor:
    """Return `size` rows of zeros, with each `values[n]` added to the row `rows[n]`."""
    return values.new_zeros(size, values.shape[1]).scatter_add(0, rows[:, None].expand_as(values), values)


def take_rows(values: Tensor, rows: Tensor) -> Tensor:
    """Return `values[rows]`."""
    return values.index_select(0, rows)


def cloud_sum(values: Tensor, weights: Tensor, packing: Packing) -> Tensor:
    """Return the sum of each cloud's values with each column of `weights`, as (clouds, sums, channels)."""
    terms = (weights[:, :, None] * values[:, None, :]).flatten(1)
    sums = add_rows(packing.clouds, packing.owners, terms)
    return sums.reshape(packing.clouds, weights.shape[1], values.shape[1])


def cloud_max(values: Tensor, packing: Packing) -> Tensor:
    """Return each channel's largest value in each cloud, or zero if that is more."""
    zeros = values.new_zeros(packing.clouds, values.shape[1])
    return zeros.scatter_reduce(0, packing.owners[:, None].expand_as(values), values, "amax")


def pair_dots(a: Tensor, b: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Return for each pair n the dot product of `a[first[n]]` and `b[second[n]]`."""
    return (a.index_select(0, first) * b.index_select(0, second)).sum(1)


def pair_sum(weights: Tensor, values: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Return for each row i the sum of `weights[n] * values[second[n]]` over the pairs n with `first[n] == i`."""
    return add_rows(values.shape[0], first, weights[:, None] * values.index_select(0, second))


def both_ways(rows: Tensor, packing: Packing) -> Tensor:
    """Return each point's neighbours and the points that have it as a neighbour, by rising row and then -1."""
    n_points = rows.shape[0]
    slots = torch.arange(packing.widest(1), device=rows.device)
    cloud_start = packing.offsets[packing.owners, None]
    point = torch.arange(n_points, device=rows.device)[:, None]
    is_filled = slots < packing.counts[packing.owners, None]
    others = torch.where(is_filled, cloud_start + slots, point)  # (points, slots)

    has_as_neighbour = (rows[:, None, :] == others[:, :, None]).any(2)
    is_neighbour_of = has_as_neighbour[others, point - cloud_start]
    is_linked = is_filled & (has_as_neighbour | is_neighbour_of)
    # A number above all rows sorts the gaps to the end.
    ordered = torch.where(is_linked, others, n_points).sort(1).values
    return torch.where(ordered < n_points, ordered, -1)


def partners(points: Tensor, rows: Tensor, rounds: int) -> Tensor:
    """Pair up neighbours along the edges of largest weight. Return each point's partner, or its own row for none.

    An edge's weight is its length times the sum of 1 / degree of its two ends, where a point's degree is its number of
    neighbours. In each round, two unpaired points are paired if each picks the other.
    """
    point = torch.arange(points.shape[0], device=points.device)
    exists = rows >= 0
    others = torch.where(exists, rows, point[:, None])
    inverse_degree = 1 / exists.sum(1).clamp(min=1)
    difference = points[:, None, :] - torch.nn.functional.embedding(others, points)
    lengths = (difference * difference).sum(2).sqrt()
    weights = torch.where(exists, lengths * (inverse_degree[:, None] + inverse_degree[others]), _NO_EDGE)

    partner = point
    for _ in range(rounds):
        is_free = partner == point
        weights_to_free = torch.where(is_free[others], weights, _NO_EDGE)
        heaviest = weights_to_free.argmax(1, keepdim=True)
        can_pick = is_free & (weights_to_free.gather(1, heaviest)[:, 0] >= 0)
        picked = torch.where(can_pick, others.gather(1, heaviest)[:, 0], point)
        is_mutual = picked[picked] == point
        partner = torch.where(is_free & is_mutual, picked, partner)
    return partner


def add_to_endpoints(x: Tensor, ends: Tensor, message: Tensor, strength: Tensor) -> Tensor:
    """Add each edge's message, times its strength, to the two rows of `x` that `ends` names, and return the ReLU."""
    n_rows = x.shape[0]
    weighted = (message * strength[:, None]).to(x.dtype)
    return (x + add_rows(n_rows, ends[:, 0], weighted) + add_rows(n_rows, ends[:, 1], weighted)).relu()


def standardise(columns: Tensor, bounds: Tensor) -> Tensor:
    """Return the clipped z-scores of (columns, rows) as (rows, columns), with zero for NaN."""
    low, high, mean, spread = bounds[:, :, None]
    scores: Tensor = (columns.clamp(low, high) - mean) / spread
    return scores.masked_fill(columns.isnan(), 0.0).T.contiguous()
