"""The Dynamic Reduction Network (DRN), after section 4.1 of "Machine Learning Techniques for Calorimetry".

Each hit becomes a point in a learned space. Every step convolves a point with its nearest neighbours there, and then
merges pairs of points. docs/ecal.md lists the departures from the paper.

`EnergyPredictor` runs this network. The points of all showers are the rows of one tensor, and a `Packing` says which
rows belong to which shower. `net.cloud_sum` and `net.cloud_max` reduce over the points of each shower.
"""

import torch
from torch import Tensor, nn

from scouting_sr import networks as net

NEIGHBOURS = 16
"""The number of nearest neighbours that each point is connected to."""

ROUNDS = 4
"""The number of times that the unpaired points look for a partner to merge with."""

_HEAD_WIDTHS = (128, 64)


class EdgeConvolution(nn.Module):
    """EdgeConv with a residual connection, summed over a point's neighbours and the point itself.

    The first layer is split into a term for each end of an edge, and the second is applied after the sum. So no
    matrix product is needed for each edge.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.centre = net.Layer(channels, channels)
        self.neighbour = net.Layer(channels, channels, bias=False)
        self.out = net.Layer(channels, channels, "relu")

    def forward(self, points: Tensor, packing: net.Packing) -> tuple[Tensor, Tensor]:
        """Return the new features, and the rows that each point is connected to, padded with -1."""
        neighbour_rows = net.both_ways(net.neighbours(points, packing, NEIGHBOURS), packing)
        as_centre = self.centre(points)
        as_neighbour = self.neighbour(points)
        degree = (neighbour_rows >= 0).sum(1, keepdim=True)
        own_message = (as_centre + as_neighbour).relu()
        mean_message = net.edge_mean(as_centre, as_neighbour, neighbour_rows, packing)
        # The point's own message, plus its neighbours' mean message times their number.
        message_sum = torch.addcmul(own_message, mean_message, degree.to(points.dtype))
        return self.out(message_sum / NEIGHBOURS, add=points), neighbour_rows


def merge_pairs(
    points: Tensor, weights: Tensor, neighbour_rows: Tensor, packing: net.Packing
) -> tuple[Tensor, Tensor, net.Packing]:
    """Pair up neighbouring points and merge each pair, and return the new points, weights and packing.

    A merged point has the larger value of each feature, and the sum of the weights. An unpaired point stays as it is.
    """
    partner = net.partners(points, neighbour_rows, ROUNDS)
    # An unpaired point is its own partner. Of a pair, the earlier row is kept.
    is_kept = partner >= torch.arange(points.shape[0], device=points.device)
    kept_rows = is_kept.nonzero()[:, 0]
    partner_rows = partner[kept_rows]
    kept_before_row = nn.functional.pad(is_kept.long().cumsum(0), (1, 0))
    offsets = kept_before_row[packing.offsets]

    kept_points = net.take_rows(points, kept_rows)
    # This is the elementwise maximum of the two points: a + relu(b - a) = max(a, b).
    maximum = kept_points + (net.take_rows(points, partner_rows) - kept_points).relu()
    is_pair = partner_rows != kept_rows
    summed_weights = weights[kept_rows] + weights[partner_rows] * is_pair[:, None]
    return maximum, summed_weights, net.Packing(offsets.cpu(), kept_rows.shape[0], points.device)


class DynamicReduction(nn.Module):
    """The whole network: an embedding of the hits, steps of convolution and merging, and a dense head.

    The head gets the maximum over the last points. Since energy is additive, it also gets two sums over the points
    after every step: one weighted by energy, and one by the number of hits.
    """

    def __init__(self, hit_inputs: int, shower_inputs: int, channels: int, steps: int, outputs: int) -> None:
        super().__init__()
        self.embed = net.layers([hit_inputs, channels, channels])
        self.steps = nn.ModuleList(EdgeConvolution(channels) for _ in range(steps))
        pooled_width = channels * (1 + 2 * steps)
        hidden_layers = net.layers([pooled_width + shower_inputs, *_HEAD_WIDTHS], "elu")
        self.head = nn.Sequential(*hidden_layers, net.zero_linear(_HEAD_WIDTHS[-1], outputs))

    def forward(self, hits: Tensor, share: Tensor, packing: net.Packing, showers: Tensor) -> Tensor:
        """Return outputs of shape (showers, outputs).

        Args:
            hits: standardised features, of shape (hits, hit_inputs).
            share: each hit's share of its shower's energy.
            packing: which hits are in which shower.
            showers: standardised features, of shape (showers, shower_inputs).
        """
        points = self.embed(hits)
        # The second weight counts hits. It is scaled down so that both sums have a similar size.
        weights = torch.stack([share, torch.full_like(share, 1 / NEIGHBOURS)], 1)
        sums = []
        for number, convolution in enumerate(self.steps, start=1):
            points, neighbour_rows = convolution(points, packing)
            sums.append(net.cloud_sum(points, weights, packing).flatten(1))
            # Merging just before the last maximum would change nothing.
            if number < len(self.steps):
                points, weights, packing = merge_pairs(points, weights, neighbour_rows, packing)
        outputs: Tensor = self.head(torch.cat([net.cloud_max(points, packing), *sums, showers], 1))
        return outputs
