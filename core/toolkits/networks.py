"""What a plugin's own network is built from. It is public as `scouting_sr.networks`, and imports torch."""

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
