"""Small pieces that several networks share."""

import itertools
from collections.abc import Callable, Sequence

from torch import Tensor, nn

from scouting_sr.core.kernels.operations import linear

_SMOOTH: dict[str, Callable[[Tensor], Tensor]] = {"silu": nn.functional.silu, "elu": nn.functional.elu}


class Layer(nn.Linear):
    """A linear layer with its activation: "relu", "silu", "elu" or none."""

    def __init__(self, inputs: int, outputs: int, activation: str = "", *, bias: bool = True) -> None:
        super().__init__(inputs, outputs, bias=bias)
        self.activation = activation

    def forward(self, input: Tensor, add: Tensor | None = None) -> Tensor:
        out = linear(input, self.weight, self.bias, add=add, relu=self.activation == "relu")
        return _SMOOTH[self.activation](out) if self.activation in _SMOOTH else out


def layers(widths: Sequence[int], activation: str = "relu") -> nn.Sequential:
    return nn.Sequential(*(Layer(*sizes, activation) for sizes in itertools.pairwise(widths)))


def silent(inputs: int, outputs: int) -> nn.Linear:
    """A linear layer that starts at zero, so that an untrained network changes nothing."""
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
