"""`sr.networks`: the building blocks for a plugin that defines its own neural network. It imports torch.

A cloud is the set of particles around one object, and a `Backbone` is the network that turns a cloud into one vector.
`Learner` is the base class of a whole trainable model. The functions from `_kernels` are fast sums, maxima and
neighbour searches over clouds of different sizes.
"""

from scouting_sr.core.nn._kernels.operations import (
    add_rows,
    both_ways,
    cloud_max,
    cloud_sum,
    edge_mean,
    neighbours,
    pair_dots,
    pair_sum,
    partners,
    take_rows,
)
from scouting_sr.core.nn._kernels.packing import Packing
from scouting_sr.core.nn.backbones.base import Backbone, Particles
from scouting_sr.core.nn.layers import Layer, layers, zero_linear
from scouting_sr.core.nn.learner import Encoding, Learner, fit_inputs

__all__ = [
    "Backbone",
    "Encoding",
    "Layer",
    "Learner",
    "Packing",
    "Particles",
    "add_rows",
    "both_ways",
    "cloud_max",
    "cloud_sum",
    "edge_mean",
    "fit_inputs",
    "layers",
    "neighbours",
    "pair_dots",
    "pair_sum",
    "partners",
    "take_rows",
    "zero_linear",
]
