"""The paper's backbone: EdgeConv blocks on the packed cloud, and a mean pool."""

import torch
from torch import Tensor, nn

from scouting_sr.core.interfaces.tables import Table
from scouting_sr.core.nn._kernels.operations import cloud_sum, edge_mean, linear, neighbours
from scouting_sr.core.nn._kernels.packing import Packing
from scouting_sr.core.nn.crossings import CROSSINGS, Messages
from scouting_sr.core.objects.clouds import PARTICLES
from scouting_sr.schemas.config import NetworkConfig


class EdgeBlock(nn.Module):
    """relu(shortcut(x_i) + mean_j mix(relu(edge([x_i, x_j - x_i])))).

    `edge` is linear, so it splits into a term of i and a term of j, and `mix` commutes with the mean. No matrix
    product is left per edge.
    """

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.edge = nn.Linear(2 * inputs, channels)
        self.mix = nn.Linear(channels, channels, bias=False)
        self.shortcut = nn.Linear(inputs, channels)

    def forward(self, x: Tensor, rows: Tensor, packing: Packing) -> Tensor:
        own, relative = self.edge.weight.chunk(2, dim=1)
        centre, neighbour = linear(x, own - relative, self.edge.bias), linear(x, relative)
        mean = edge_mean(centre, neighbour, rows, packing)
        return linear(mean, self.mix.weight, add=linear(x, self.shortcut.weight, self.shortcut.bias), relu=True)


class EdgeConv(nn.Module):
    """Neighbours are found first in (eta, phi), then in the space that the previous block learned."""

    NEEDS = ("position",)

    def __init__(self, widths: dict[str, int], config: NetworkConfig) -> None:
        super().__init__()
        self.k, self.width = config.neighbours, config.channels
        self.blocks = nn.ModuleList(
            EdgeBlock(config.channels if n else widths[PARTICLES], config.channels) for n in range(config.blocks)
        )
        self.messages = Messages(widths[CROSSINGS], config.channels) if CROSSINGS in widths else None

    def forward(self, tables: dict[str, Table]) -> Tensor:
        particles = tables[PARTICLES]
        x, packing = particles["features"], Packing.of(particles)
        for number, block in enumerate(self.blocks):
            points = x if number else particles["position"][:, :2]
            x = block(x, neighbours(points, packing, self.k, angular=not number), packing)
            if self.messages and not number:
                x = self.messages(x, tables[CROSSINGS], packing)
        return cloud_sum(x, torch.ones(x.shape[0], 1, device=x.device), packing)[:, 0] / packing.counts[:, None].clamp(
            min=1
        )
