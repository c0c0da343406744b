"""The default backbone: one small network for each particle, and sums over the cloud."""

from torch import Tensor, nn

from scouting_sr.core.interfaces.tables import Table
from scouting_sr.core.kernels.operations import cloud_sum
from scouting_sr.core.kernels.packing import Packing
from scouting_sr.core.networks.crossings import CROSSINGS, Messages
from scouting_sr.core.networks.layers import layers
from scouting_sr.core.objects.clouds import PARTICLES
from scouting_sr.schemas.config import NetworkConfig


def weighted_sums(x: Tensor, particles: Table, packing: Packing) -> Tensor:
    """Each eighth of the channels is summed with its own column of "moments"."""
    moments = particles["moments"].to(x.dtype)
    return cloud_sum((x.unflatten(1, (moments.shape[1], -1)) * moments[:, :, None]).flatten(1), packing)


class DeepSets(nn.Module):
    NEEDS = ("moments",)

    def __init__(self, widths: dict[str, int], config: NetworkConfig) -> None:
        super().__init__()
        self.width = config.channels
        self.first = nn.Linear(widths[PARTICLES], config.channels)
        self.messages = Messages(widths[CROSSINGS], config.channels) if CROSSINGS in widths else None
        self.rest = layers([config.channels] * config.blocks)

    def forward(self, tables: dict[str, Table]) -> Tensor:
        particles = tables[PARTICLES]
        x, packing = self.first(particles["features"]), Packing.of(particles)
        if self.messages:
            x = self.messages(x, tables[CROSSINGS], packing)
        return weighted_sums(self.rest(x.relu_()), particles, packing)
