"""The default backbone: one small network for each particle, and sums over the cloud."""

import torch
from torch import Tensor, nn

from scouting_sr.core.interfaces.tables import Table
from scouting_sr.core.kernels.operations import cloud_sum
from scouting_sr.core.kernels.packing import Packing
from scouting_sr.core.networks.crossings import CROSSINGS, Messages
from scouting_sr.core.networks.layers import layers
from scouting_sr.core.objects.clouds import PARTICLES
from scouting_sr.schemas.config import NetworkConfig


_COUNTED = 0.1
"""Brings the sum over a cloud near 1."""
MOMENTS = 4


class Sums(nn.Module):
    """The sum of each channel over the cloud, and the object's four-vector rebuilt with learned weights.

    Each column of "moments" is a particle's part in the object's pt, direction or mass.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weights = nn.Linear(channels, MOMENTS * 4)
        self.width = channels + self.weights.out_features

    def forward(self, x: Tensor, particles: Table, packing: Packing) -> Tensor:
        parts = self.weights(x).unflatten(1, (MOMENTS, -1)) * particles["moments"].to(x.dtype)[:, :, None]
        return torch.cat([_COUNTED * cloud_sum(x, packing), cloud_sum(parts.flatten(1), packing)], 1)


class DeepSets(nn.Module):
    NEEDS = ("moments",)

    def __init__(self, widths: dict[str, int], config: NetworkConfig) -> None:
        super().__init__()
        self.sums = Sums(config.channels)
        self.width = self.sums.width
        self.first = nn.Linear(widths[PARTICLES], config.channels)
        self.messages = Messages(widths[CROSSINGS], config.channels) if CROSSINGS in widths else None
        self.rest = layers([config.channels] * config.blocks)

    def forward(self, tables: dict[str, Table]) -> Tensor:
        particles = tables[PARTICLES]
        x, packing = self.first(particles["features"]), Packing.of(particles)
        x = self.messages(x, tables[CROSSINGS], packing) if self.messages else x.relu_()
        out: Tensor = self.sums(self.rest(x), particles, packing)
        return out
