"""A backbone made of torch-geometric's graph attention (GATv2) layers.

A backbone turns the particles in or around each object (its cloud) into one vector for the regressor. Crossings, if the
model has them, pair each track with the calorimeter deposits near where it arrives; `Messages` in `nn/crossings.py`
passes information along those pairs after the first layer. This is the only module that imports torch-geometric at load
time, which takes seconds.
"""

import math
from collections.abc import Mapping

from torch import Tensor, nn
from torch_geometric.nn import GATv2Conv  # type: ignore[import-untyped, unused-ignore]

from scouting_sr.core.nn.backbones.base import Backbone, Particles
from scouting_sr.core.nn.backbones.deepsets import MomentPooling
from scouting_sr.core.nn.crossings import CROSSINGS, Messages
from scouting_sr.core.nn.layers import Layer
from scouting_sr.schemas.config import NetworkConfig

_MOST_HEADS = 4
"""The number of attention heads. There are fewer if it does not divide the number of channels."""


class GraphAttention(Backbone):
    """In each block, a particle attends to its nearest neighbours in (eta, phi). The pooling is that of `DeepSets`."""

    NEEDS = ("position", "moments")

    def __init__(self, widths: Mapping[str, int], config: NetworkConfig) -> None:
        super().__init__(widths, config)
        channels = config.channels
        heads = math.gcd(channels, _MOST_HEADS)  # The heads share the channels equally.
        self.first = Layer(self.n_features, channels)
        self.messages = Messages(widths[CROSSINGS], channels) if CROSSINGS in widths else None
        # The shortcut round each block carries a particle's own state, so the graph needs no self-loops.
        self.blocks = nn.ModuleList(
            GATv2Conv(channels, channels // heads, heads=heads, add_self_loops=False) for _ in range(config.blocks)
        )
        self.sums = MomentPooling(channels)
        self.width = self.sums.width

    def embed(self, particles: Particles) -> Tensor:
        graph = particles.graph()
        x = self.first(graph.x)
        if self.messages:
            x = self.messages(x, particles.tables[CROSSINGS], particles.packing)
        x = x.relu()
        for block in self.blocks:
            x = (x + block(x, graph.edge_index)).relu()
        pooled: Tensor = self.sums(x, particles)
        return pooled
