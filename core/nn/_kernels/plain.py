"""The definition of each operation in plain torch: for any device, for export, and as the tests' oracle."""

import torch
from torch import Tensor

from scouting_sr.core.expressions import wrap
from scouting_sr.core.nn._kernels.packing import Packing


def neighbours(points: Tensor, packing: Packing, k: int, *, angular: bool) -> Tensor:
    """The rows of each point's k nearest others in its cloud, as (points, k), with -1 where the cloud runs out.

    With `angular`, the two coordinates are eta and phi. Of equally distant points, the earlier row is nearer.
    """
    slots = torch.arange(packing.widest(k + 1), device=points.device)
    owners, starts = packing.owners, packing.offsets[:-1]
    own_slot = torch.arange(points.shape[0], device=points.device) - starts[owners]
    filled = slots < packing.counts[:, None]
    extended = torch.cat([points, points.new_zeros(1, points.shape[1])])
    padded = extended[torch.where(filled, starts[:, None] + slots, points.shape[0])]
    if angular:
        step = points[:, None, :] - padded[owners]
        d_eta, d_phi = step[..., 0], wrap(step[..., 1], torch)
        distance = d_eta * d_eta + d_phi * d_phi
    else:
        # Measured from each cloud's first point, which keeps the expanded square from cancelling.
        padded = padded - padded[:, :1]
        squares = (padded * padded).sum(2)
        distance = (squares[:, None, :] - 2 * padded @ padded.transpose(1, 2))[owners, own_slot]
    allowed = filled[owners] & (slots != own_slot[:, None])
    nearest = _smallest(torch.where(allowed, distance, torch.inf), k)
    ranks = torch.arange(k, device=points.device)
    return torch.where(ranks < packing.counts[owners, None] - 1, starts[owners, None] + nearest, -1)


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
    """Pairs of a probe, which is an (eta, phi) in one of the `clouds`, and an eligible row of that cloud.

    A row is paired if its squared distance is below the probe's limit: that of the next after the `most` nearest, or
    the square of its `reach` if that is less. Returns each pair's probe, row and limit, by probe and then by row.
    """
    slots = torch.arange(packing.widest(most + 1), device=probes.device)
    rows = torch.where(slots < packing.counts[clouds, None], packing.offsets[clouds, None] + slots, packing.rows)
    eta, phi, eligible = (torch.cat([column, column.new_zeros(1)])[rows] for column in (eta, phi, eligible))
    d_eta, d_phi = eta - probes[:, :1], wrap(phi - probes[:, 1:], torch)
    squared = torch.where(eligible, d_eta * d_eta + d_phi * d_phi, torch.inf)
    limit = squared.topk(most + 1, dim=1, largest=False).values[:, -1].minimum(reach * reach)
    which, slot = (squared < limit[:, None]).nonzero().unbind(1)
    return which, packing.offsets[clouds[which]] + slot, limit[which]


def _smallest(distance: Tensor, k: int) -> Tensor:
    if torch.compiler.is_exporting():  # ONNX's TopK puts the lower index first; torch's promises no order.
        return distance.topk(k, dim=1, largest=False).indices
    return distance.sort(dim=1, stable=True).indices[:, :k]


def edge_mean(centre: Tensor, neighbour: Tensor, rows: Tensor) -> Tensor:
    """For each point i, the mean over its neighbours j of relu(centre[i] + neighbour[j]); zero if it has none."""
    present = rows >= 0
    # A row that no sum survives stands in for the neighbours that are not there.
    extended = torch.cat([neighbour, neighbour.new_full((1, neighbour.shape[1]), -1e30)])
    edges = torch.nn.functional.embedding(torch.where(present, rows, neighbour.shape[0]), extended)
    return torch.relu(centre[:, None, :] + edges).sum(1) / present.sum(1, keepdim=True).clamp(min=1)


def edge_mean_gradients(centre: Tensor, neighbour: Tensor, rows: Tensor, grad: Tensor) -> tuple[Tensor, ...]:
    """The gradients of `edge_mean`, in a form that can be differentiated again. Only their slope in `grad` is not 0."""
    terms = [term.detach().requires_grad_() for term in (centre, neighbour)]
    return torch.autograd.grad(edge_mean(terms[0], terms[1], rows), terms, grad, create_graph=True)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, add: Tensor | None, relu: bool) -> Tensor:
    """x weight^T + bias + add, rectified or not."""
    out = torch.nn.functional.linear(x, weight, bias)
    out = out if add is None else out + add
    return out.relu() if relu else out


def add_rows(size: int, rows: Tensor, values: Tensor) -> Tensor:
    """So many rows, each the sum of the `values` for which `rows` names it."""
    return values.new_zeros(size, values.shape[1]).scatter_add(0, rows[:, None].expand_as(values), values)


def cloud_sum(values: Tensor, weights: Tensor, packing: Packing) -> Tensor:
    """(clouds, sums, channels): each cloud's rows, added up with each column of `weights`."""
    terms = (weights[:, :, None] * values[:, None, :]).flatten(1)
    return add_rows(packing.clouds, packing.owners, terms).reshape(packing.clouds, weights.shape[1], values.shape[1])


def cloud_max(values: Tensor, packing: Packing) -> Tensor:
    """Each channel's largest value in each cloud, or zero if that is more."""
    zeros = values.new_zeros(packing.clouds, values.shape[1])
    return zeros.scatter_reduce(0, packing.owners[:, None].expand_as(values), values, "amax")


def pair_dots(a: Tensor, b: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """For each pair of rows, a[first] . b[second]."""
    return (a.index_select(0, first) * b.index_select(0, second)).sum(1)


def pair_sum(weights: Tensor, values: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """For each row, the sum of weight times values[second] over the pairs in which it is `first`."""
    return add_rows(values.shape[0], first, weights[:, None] * values.index_select(0, second))


def both_ways(rows: Tensor, packing: Packing) -> Tensor:
    """The neighbours of each point, and the points that have it as one, by rising row and then -1."""
    slots = torch.arange(packing.widest(1), device=rows.device)
    starts, own = packing.offsets[packing.owners, None], torch.arange(rows.shape[0], device=rows.device)[:, None]
    filled = slots < packing.counts[packing.owners, None]
    others = torch.where(filled, starts + slots, own)
    linked = (rows[:, None, :] == others[:, :, None]).any(2)
    linked = filled & (linked | linked[others, own - starts])
    ordered = torch.where(linked, others, rows.shape[0]).sort(1).values
    return torch.where(ordered < rows.shape[0], ordered, -1)


def partners(points: Tensor, rows: Tensor, rounds: int) -> Tensor:
    """The row that each point is pooled with, or its own. `rows` are neighbours both ways.

    An edge weighs its length times the sum of its ends' inverse degrees. In each round every free point picks its
    heaviest edge to another free one, and two that pick each other are paired. Of equal edges, the first counts.
    """
    own, present = torch.arange(points.shape[0], device=points.device), rows >= 0
    others, inverse = torch.where(present, rows, own[:, None]), 1 / present.sum(1).clamp(min=1)
    step = points[:, None, :] - torch.nn.functional.embedding(others, points)
    weights = torch.where(present, (step * step).sum(2).sqrt() * (inverse[:, None] + inverse[others]), -1.0)
    partner = own
    for _ in range(rounds):
        free = partner == own
        open_ = torch.where(free[others], weights, -1.0)
        slot = open_.argmax(1, keepdim=True)
        picked = torch.where(free & (open_.gather(1, slot)[:, 0] >= 0), others.gather(1, slot)[:, 0], own)
        partner = torch.where(free & (picked[picked] == own), picked, partner)
    return partner


def add_to_endpoints(x: Tensor, ends: Tensor, message: Tensor, strength: Tensor) -> Tensor:
    """relu of x, with each message times its strength added to the two rows that `ends` names."""
    values = (message * strength[:, None]).to(x.dtype)
    return (x + add_rows(x.shape[0], ends[:, 0], values) + add_rows(x.shape[0], ends[:, 1], values)).relu()


def standardise(columns: Tensor, bounds: Tensor) -> Tensor:
    """From (column, row) to (row, column): clipped z-scores, and zero for NaN. `bounds` is low, high, mean, spread."""
    low, high, mean, spread = bounds[:, :, None]
    scores: Tensor = (columns.clamp(low, high) - mean) / spread
    return scores.masked_fill(columns.isnan(), 0.0).T.contiguous()
