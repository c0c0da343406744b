"""Deep Sets: the same small network for each particle, followed by sums over the cloud.

A backbone turns the particles in or around each object (its cloud) into one vector for the regressor. Crossings, if the
model has them, pair each track with the calorimeter deposits near where it arrives; `Messages` in `nn/crossings.py`
passes information along those pairs after the first layer. Channels are the learned features of a particle, and its
"moments" are its contributions to the object's pt, eta, phi and mass.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from scouting_sr.core.nn._kernels.operations import cloud_sum
from scouting_sr.core.nn.backbones.base import Backbone, Particles
from scouting_sr.core.nn.crossings import CROSSINGS, Messages
from scouting_sr.core.nn.layers import Layer, layers
from scouting_sr.schemas.config import NetworkConfig

_FOUR_VECTOR = 4
"""The number of columns of `Particles.moments` after the constant: one each for pt, eta, phi and mass."""
_WEIGHT_SETS = 4
"""How many differently weighted four-vectors the pooling rebuilds."""


class MomentPooling(nn.Module):
    """Pools a cloud into the sum of each channel, and the object's four-vector rebuilt with learned particle weights.

    A particle's weight is linear in its channels. So the channels are summed with each moment first, and the layer
    `weights` is applied once for each object, not once for each particle.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weights = Layer(_FOUR_VECTOR * channels, _FOUR_VECTOR * _WEIGHT_SETS)
        self.width = channels + _FOUR_VECTOR * _WEIGHT_SETS

    def forward(self, x: Tensor, particles: Particles) -> Tensor:
        """Turn (particles, channels) into (objects, `width`)."""
        sums = cloud_sum(x, particles.moments, particles.packing)
        channel_sums = sums[:, 0]
        four_vectors = self.weights(sums[:, 1:].flatten(1))
        return torch.cat([channel_sums, four_vectors], 1)


class DeepSets(Backbone):
    """Passes each particle through `config.blocks` layers and pools the cloud. Only crossings connect particles."""

    NEEDS = ("moments",)
    USES_NEIGHBOURS = False

    def __init__(self, widths: Mapping[str, int], config: NetworkConfig) -> None:
        super().__init__(widths, config)
        has_crossings = CROSSINGS in widths
        channels = self.layer_channels(config, has_crossings=has_crossings)
        self.sums = self.pooling(channels[-1])
        self.width = self.sums.width
        # `Messages` ends in a ReLU, which then serves the first layer too.
        self.first = Layer(self.n_features, channels[0], "" if has_crossings else "relu")
        self.messages = Messages(widths[CROSSINGS], channels[0]) if has_crossings else None
        self.rest = layers(channels)

    def layer_channels(self, config: NetworkConfig, *, has_crossings: bool) -> list[int]:
        """Return the number of channels after each layer."""
        return [config.channels] * config.blocks

    def pooling(self, channels: int) -> Any:
        """Return the module that pools a cloud. Its attribute `width` is the length of the result."""
        return MomentPooling(channels)

    def embed(self, particles: Particles) -> Tensor:
        x = self.first(particles.features)
        if self.messages:
            x = self.messages(x, particles.tables[CROSSINGS], particles.packing)
        pooled: Tensor = self.sums(self.rest(x), particles)
        return pooled
