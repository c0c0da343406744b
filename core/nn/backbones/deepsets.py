"""The default backbone: one small network for each particle, and sums over the cloud."""

import torch
from torch import Tensor, nn

from scouting_sr.core.interfaces.tables import Table
from scouting_sr.core.nn._kernels.operations import cloud_sum
from scouting_sr.core.nn._kernels.packing import Packing
from scouting_sr.core.nn.crossings import CROSSINGS, Messages
from scouting_sr.core.nn.layers import Layer, layers
from scouting_sr.core.objects.clouds import PARTICLES
from scouting_sr.schemas.config import NetworkConfig

MOMENTS, _SETS = 4, 4


class Sums(nn.Module):
    """The sum of each channel over the cloud, and the object's four-vector rebuilt with a few sets of learned weights.

    The columns of "moments" are a constant, then a particle's part in the object's pt, direction and mass. A weight
    is linear in the channels, so it can be applied after the sum.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weights = Layer(MOMENTS * channels, MOMENTS * _SETS)
        self.width = channels + MOMENTS * _SETS

    def forward(self, x: Tensor, particles: Table, packing: Packing) -> Tensor:
        sums = cloud_sum(x, particles["moments"], packing)
        return torch.cat([sums[:, 0], self.weights(sums[:, 1:].flatten(1))], 1)


class DeepSets(nn.Module):
    NEEDS = ("moments",)

    def __init__(self, widths: dict[str, int], config: NetworkConfig) -> None:
        super().__init__()
        self.sums = Sums(config.channels)
        self.width = self.sums.width
        self.first = Layer(widths[PARTICLES], config.channels, "" if CROSSINGS in widths else "relu")
        self.messages = Messages(widths[CROSSINGS], config.channels) if CROSSINGS in widths else None
        self.rest = layers([config.channels] * config.blocks)

    def forward(self, tables: dict[str, Table]) -> Tensor:
        particles = tables[PARTICLES]
        x, packing = self.first(particles["features"]), Packing.of(particles)
        x = self.messages(x, tables[CROSSINGS], packing) if self.messages else x
        out: Tensor = self.sums(self.rest(x), particles, packing)
        return out
