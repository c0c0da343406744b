"""The default backbone, which learns a weight for each particle and rebuilds the object with it, as PUPPI does.

A backbone turns the particles in or around each object (its cloud) into one vector for the regressor. This one is Deep
Sets with another pooling. A particle's "moments" are its contributions to the object's pt, eta, phi and mass. The
first of them is 4 times its share of the object's pt, so a rebuilt pt here has no unit, and is about 4 if every weight
is 1. Crossings, which `nn/crossings.py` describes, pair each track with the calorimeter deposits near where it arrives.
"""

import torch
from torch import Tensor, nn

from scouting_sr.core.nn._kernels.operations import cloud_sum
from scouting_sr.core.nn.backbones.base import Particles
from scouting_sr.core.nn.backbones.deepsets import DeepSets
from scouting_sr.core.nn.layers import Layer
from scouting_sr.schemas.config import NetworkConfig

_WEIGHT_SETS = 16
"""How many weights each particle gets. One set may come to keep the hard collision, another its charged part."""

_EMPTY_PT = 0.04
_NARROWEST = 0.02
"""These are added to a rebuilt pt and a squared width, so that an object with no weight at all has finite values."""

_AXIS_SCALE = 3.0
"""Brings a usual shift of the axis to a size of about 1."""


class WeightedRebuilding(nn.Module):
    """Pools a cloud into the sum of each channel, and the object's pt, axis and width under each set of weights.

    The axis and the width are ratios of sums, and the corrections are logarithms. A network needs many examples to
    learn such arithmetic, so it is written out here.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weights = Layer(channels, _WEIGHT_SETS)
        self.width = channels + 4 * _WEIGHT_SETS

    def forward(self, x: Tensor, particles: Particles) -> Tensor:
        """Turn (particles, channels) into (objects, `width`)."""
        constant, moments = particles.moments.split([1, 4], dim=1)
        channel_sums = cloud_sum(x, constant.contiguous(), particles.packing)[:, 0]
        weights = self.weights(x).sigmoid()
        sums = cloud_sum(weights, moments.contiguous(), particles.packing).float()
        pt, eta_sum, phi_sum, square_sum = sums.unbind(1)

        pt = pt + _EMPTY_PT
        eta = eta_sum / pt
        phi = phi_sum / pt
        squared_width = (square_sum / pt - eta * eta - phi * phi).clamp(min=0)
        # An untrained network has weights of one half, and so a rebuilt pt of 2. That gives a logarithm of 0.
        log_pt = 2 * torch.log(pt / 2)
        log_width = torch.log(squared_width + _NARROWEST)
        return torch.cat([channel_sums, log_pt, _AXIS_SCALE * eta, _AXIS_SCALE * phi, log_width], 1)


class Reweighting(DeepSets):
    """Passes each particle through a few layers, weights it, and rebuilds the object from the cloud."""

    def layer_channels(self, config: NetworkConfig, *, has_crossings: bool) -> list[int]:
        """Return a first layer, and `config.blocks` more with half as many channels again as `config.channels`.

        Crossings are the costly part of a model that has them, so there the first layer is kept narrow.
        """
        wide = config.channels * 3 // 2
        return [config.channels if has_crossings else wide, *[wide] * config.blocks]

    def pooling(self, channels: int) -> WeightedRebuilding:
        return WeightedRebuilding(channels)
