"""Small pieces that several networks share."""

import itertools
from collections.abc import Sequence

from torch import nn

ACTIVATIONS = {"relu": nn.ReLU, "silu": nn.SiLU}


def layers(widths: Sequence[int], activation: str = "relu") -> nn.Sequential:
    """Linear layers, each followed by the activation."""
    pairs = [(nn.Linear(*sizes), ACTIVATIONS[activation](inplace=True)) for sizes in itertools.pairwise(widths)]
    return nn.Sequential(*itertools.chain.from_iterable(pairs))


def silent(inputs: int, outputs: int) -> nn.Linear:
    """A linear layer that starts at zero, so that an untrained network changes nothing."""
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
