"""A backbone of EdgeConv blocks on each particle's nearest neighbours, followed by a mean over the particles.

This is the network of the paper "Scouting Super Resolution", and resembles ParticleNet. A backbone turns the particles
in or around each object (its cloud) into one vector for the regressor. Crossings, if the model has them, pair each
track with the calorimeter deposits near where it arrives; `Messages` in `nn/crossings.py` passes information along
those pairs after the first block. `packing` says which particles belong to which object.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from scouting_sr.core.nn._kernels.operations import cloud_sum, edge_mean, linear
from scouting_sr.core.nn._kernels.packing import Packing
from scouting_sr.core.nn.backbones.base import Backbone, Particles
from scouting_sr.core.nn.crossings import CROSSINGS, Messages
from scouting_sr.schemas.config import NetworkConfig


class EdgeBlock(nn.Module):
    """Computes relu(shortcut(x_i) + mean_j mix(relu(edge([x_i, x_j - x_i])))), over the neighbours j of particle i.

    `edge` is linear, so it splits into a term of i and a term of j, and `mix` can be applied after the mean. That
    leaves no matrix product to be done for each edge.
    """

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.edge = nn.Linear(2 * inputs, channels)
        self.mix = nn.Linear(channels, channels, bias=False)
        self.shortcut = nn.Linear(inputs, channels)

    def forward(self, x: Tensor, neighbour_rows: Tensor, packing: Packing) -> Tensor:
        """Turn (particles, inputs) into (particles, channels)."""
        centre_weight, difference_weight = self.edge.weight.chunk(2, dim=1)
        centre_term = linear(x, centre_weight - difference_weight, self.edge.bias)
        neighbour_term = linear(x, difference_weight)
        mean = edge_mean(centre_term, neighbour_term, neighbour_rows, packing)
        shortcut = linear(x, self.shortcut.weight, self.shortcut.bias)
        return linear(mean, self.mix.weight, add=shortcut, relu=True)


class EdgeConv(Backbone):
    """The first block finds its neighbours in (eta, phi), and each later one in the output of the block before it."""

    def __init__(self, widths: Mapping[str, int], config: NetworkConfig) -> None:
        super().__init__(widths, config)
        self.blocks = nn.ModuleList([EdgeBlock(self.n_features, config.channels)])
        self.blocks.extend(EdgeBlock(config.channels, config.channels) for _ in range(config.blocks - 1))
        self.messages = Messages(widths[CROSSINGS], config.channels) if CROSSINGS in widths else None

    def embed(self, particles: Particles) -> Tensor:
        packing = particles.packing
        first_block, *later_blocks = self.blocks
        x = first_block(particles.features, particles.neighbours(), packing)
        if self.messages:
            x = self.messages(x, particles.tables[CROSSINGS], packing)
        for block in later_blocks:
            x = block(x, particles.neighbours(x), packing)
        ones = torch.ones(x.shape[0], 1, device=x.device)
        total = cloud_sum(x, ones, packing)[:, 0]
        return total / packing.counts[:, None].clamp(min=1)
