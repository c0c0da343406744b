"""Fully connected layers that several networks share.

`Layer` computes the same as `torch.nn.Linear` followed by an activation, but is faster on a CPU, where it does the
matrix product and the ReLU in one compiled loop.
"""

import itertools
from collections.abc import Callable, Sequence

from torch import Tensor, nn

from scouting_sr.core.nn._kernels.operations import linear

_SMOOTH_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"silu": nn.functional.silu, "elu": nn.functional.elu}


class Layer(nn.Linear):
    """A linear layer with its activation: "relu", "silu", "elu", or "" for none."""

    def __init__(self, inputs: int, outputs: int, activation: str = "", *, bias: bool = True) -> None:
        if activation and activation not in ("relu", *_SMOOTH_ACTIVATIONS):
            raise ValueError(
                f"A Layer has no activation {activation!r}. Choose from: relu, {', '.join(_SMOOTH_ACTIVATIONS)}. "
                "For any other, give the Layer none and put torch's own module after it."
            )
        super().__init__(inputs, outputs, bias=bias)
        self.activation = activation

    def forward(self, input: Tensor, add: Tensor | None = None) -> Tensor:
        """Return activation(input W^T + bias + add), as (rows, outputs) for an input of (rows, inputs)."""
        relu = self.activation == "relu"
        out = linear(input, self.weight, self.bias, add=add, relu=relu)
        if relu or not self.activation:
            return out
        return _SMOOTH_ACTIVATIONS[self.activation](out)


def layers(widths: Sequence[int], activation: str = "relu") -> nn.Sequential:
    """Return a `Layer` from each of the `widths` to the next, all with the same activation."""
    return nn.Sequential(*(Layer(*sizes, activation) for sizes in itertools.pairwise(widths)))


def zero_linear(inputs: int, outputs: int) -> nn.Linear:
    """Return a linear layer that starts at zero, so that an untrained network changes nothing."""
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
