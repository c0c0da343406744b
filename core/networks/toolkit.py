"""What a plugin's own network is built from. It is public as `scouting_sr.networks`, and imports torch."""

from scouting_sr.core.kernels.operations import (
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
from scouting_sr.core.kernels.packing import Packing
from scouting_sr.core.networks.layers import Layer, layers, silent
from scouting_sr.core.networks.learner import Encoding, Learner, fit_inputs

__all__ = [
    "Encoding",
    "Layer",
    "Learner",
    "Packing",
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
    "silent",
    "take_rows",
]
