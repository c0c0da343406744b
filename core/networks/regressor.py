"""The regressor: EdgeConv blocks on the packed cloud, a mean pool, and a head that also sees the object's fields."""

import torch
from torch import Tensor, nn

from scouting_sr.core.interfaces.tables import OBJECTS, Table
from scouting_sr.core.kernels.operations import edge_mean, neighbours
from scouting_sr.core.kernels.packing import Packing
from scouting_sr.core.kernels.plain import cloud_mean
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
        centre, neighbour = nn.functional.linear(x, own - relative, self.edge.bias), nn.functional.linear(x, relative)
        mean = edge_mean(centre, neighbour, rows, packing)
        return torch.addmm(self.shortcut(x), mean, self.mix.weight.T).relu_()


class EdgeConvBackbone(nn.Module):
    """Neighbours are found first in (eta, phi), then in the space that the previous block learned."""

    def __init__(self, inputs: int, config: NetworkConfig) -> None:
        super().__init__()
        self.k, self.width = config.neighbours, config.channels
        self.blocks = nn.ModuleList(
            EdgeBlock(config.channels if n else inputs, config.channels) for n in range(config.blocks)
        )

    def forward(self, particles: Table) -> Tensor:
        x = particles["features"]
        packing = Packing(particles.offsets, x.shape[0], x.device)
        for number, block in enumerate(self.blocks):
            x = block(
                x, neighbours(x if number else particles["position"], packing, self.k, angular=not number), packing
            )
        return cloud_mean(x, packing)


class Regressor(nn.Module):
    """From encoded tables to one number per target. The last layer starts at zero, so it starts as no correction."""

    def __init__(self, widths: dict[str, int], outputs: int, config: NetworkConfig) -> None:
        super().__init__()
        self.backbone = EdgeConvBackbone(widths[PARTICLES], config) if PARTICLES in widths else None
        self.hidden = nn.Linear(widths[OBJECTS] + (self.backbone.width if self.backbone else 0), config.head)
        self.dropout = nn.Dropout(config.dropout)
        self.last = nn.Linear(config.head, outputs)
        nn.init.zeros_(self.last.weight)
        nn.init.zeros_(self.last.bias)

    def forward(self, tables: dict[str, Table]) -> Tensor:
        x = tables[OBJECTS]["features"]
        if self.backbone:
            x = torch.cat([self.backbone(tables[PARTICLES]), x], dim=1)
        out: Tensor = self.last(self.dropout(self.hidden(x).relu()))
        return out
