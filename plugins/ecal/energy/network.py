"""The Dynamic Reduction Network: edge convolutions among neighbours in a learned space, and pooling between them."""

import torch
from torch import Tensor, nn

from scouting_sr import networks as net

NEIGHBOURS, ROUNDS = 16, 4


class Reduction(nn.Module):
    """EdgeConv, summed over neighbours both ways and the point itself. Its first layer splits into a term for each end
    of an edge, and its second commutes with the sum, so no product is left per edge."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.centre, self.neighbour = net.Layer(channels, channels), net.Layer(channels, channels, bias=False)
        self.out = net.Layer(channels, channels, "relu")

    def forward(self, x: Tensor, packing: net.Packing) -> tuple[Tensor, Tensor]:
        rows = net.both_ways(net.neighbours(x, packing, NEIGHBOURS), packing)
        centre, neighbour = self.centre(x), self.neighbour(x)
        degree = (rows >= 0).sum(1, keepdim=True)
        total = torch.addcmul(
            (centre + neighbour).relu(), net.edge_mean(centre, neighbour, rows, packing), degree.to(x.dtype)
        )
        return self.out(total / NEIGHBOURS, add=x), rows


def pooled(x: Tensor, weights: Tensor, rows: Tensor, packing: net.Packing) -> tuple[Tensor, Tensor, net.Packing]:
    """Each pair becomes one point, with the larger of each feature and the sum of the weights."""
    partner = net.partners(x, rows, ROUNDS)
    own = torch.arange(x.shape[0], device=x.device)
    leads = partner >= own
    kept = leads.nonzero()[:, 0]
    other = partner[kept]
    offsets = nn.functional.pad(leads.long().cumsum(0), (1, 0))[packing.offsets]
    first = net.take_rows(x, kept)
    merged = first + (net.take_rows(x, other) - first).relu()
    joined = weights[kept] + weights[other] * (other != kept)[:, None]
    return merged, joined, net.Packing(offsets.cpu(), kept.shape[0], x.device)


class DynamicReduction(nn.Module):
    """Beside the last maximum, the head gets sums over the points of every step, since energy is a sum."""

    def __init__(self, hit_inputs: int, shower_inputs: int, channels: int, steps: int, outputs: int) -> None:
        super().__init__()
        self.embed = net.layers([hit_inputs, channels, channels])
        self.steps = nn.ModuleList(Reduction(channels) for _ in range(steps))
        pooled_width = channels * (1 + 2 * steps)
        self.head = nn.Sequential(
            *net.layers([pooled_width + shower_inputs, 128, 64], "elu"), net.zero_linear(64, outputs)
        )

    def forward(self, hits: Tensor, share: Tensor, packing: net.Packing, shower: Tensor) -> Tensor:
        x, weights, sums = self.embed(hits), torch.stack([share, torch.full_like(share, 1 / NEIGHBOURS)], 1), []
        for step in self.steps:
            x, rows = step(x, packing)
            sums.append(net.cloud_sum(x, weights, packing).flatten(1))
            # Pooling before the last maximum would change nothing.
            if len(sums) < len(self.steps):
                x, weights, packing = pooled(x, weights, rows, packing)
        out: Tensor = self.head(torch.cat([net.cloud_max(x, packing), *sums, shower], 1))
        return out
