"""Lipschitz networks: the output changes by at most a constant times the summed absolute changes of the inputs.

The bound makes a classifier robust against small mismodelling of its inputs, and lets the output be made monotonic in
chosen inputs. `tasks/classification/classifier.py` trains networks with many constants at once, and keeps one.
"""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn


def sort_pairs(x: Tensor) -> Tensor:
    """Apply the GroupSort activation to (..., units, rows): sort each pair of units, the smaller first."""
    a, b = x.unflatten(-2, (-1, 2)).unbind(-2)
    return torch.stack([torch.minimum(a, b), torch.maximum(a, b)], -2).flatten(-3, -2)


class LipschitzCandidates(nn.Module):
    """Several Lipschitz networks of one shape, stored side by side so that they all train in one pass.

    Each of a network's n layers is limited to the n-th root of its constant. In the first layer the limit applies to
    each weight, and in the others to the sum of absolute weights of each unit.

    Args:
        widths: the number of units of each hidden layer. Each must be even.
        constants: the Lipschitz constant of each network.
        monotone: for each input, 1 or -1 if the output must rise or fall with it, and otherwise 0. The term
            constant * monotone * input is added to the output, and no slope of the layers can outweigh it.

    Attributes:
        centre: a typical value of each input, which the caller may set. Training measures the inputs from there.
    """

    constants: Tensor
    monotone: Tensor
    centre: Tensor

    def __init__(self, widths: Sequence[int], constants: Sequence[float], monotone: Sequence[int]) -> None:
        super().__init__()
        sizes = list(itertools.pairwise([len(monotone), *widths, 1]))
        self.weights = nn.ParameterList(torch.randn(len(constants), n_out, n_in) * n_in**-0.5 for n_in, n_out in sizes)
        self.biases = nn.ParameterList(torch.zeros(len(constants), n_out, 1) for _, n_out in sizes)
        self.register_buffer("constants", torch.tensor(constants, dtype=torch.float32)[:, None, None], persistent=False)
        self.register_buffer("monotone", torch.tensor([monotone], dtype=torch.float32), persistent=False)
        self.register_buffer("centre", torch.zeros(len(monotone), 1), persistent=False)
        self._has_monotone_inputs = any(monotone)

    def bounded(self) -> list[tuple[Tensor, Tensor]]:
        """Return each layer's weight and bias, with the weights scaled down where they exceed the bound."""
        limit = self.constants ** (1 / len(self.weights))
        weights = []
        for number, weight in enumerate(self.weights):
            norm = weight.abs() if number == 0 else weight.abs().sum(2, keepdim=True)
            weights.append(weight / (norm / limit).clamp(min=1))
        # Training is easier with inputs measured from their `centre`, which only shifts two biases.
        biases = list(self.biases)
        biases[0] = biases[0] - weights[0] @ self.centre
        biases[-1] = biases[-1] - self.constants * (self.monotone @ self.centre)
        return list(zip(weights, biases, strict=True))

    def forward(self, x: Tensor, layers: Sequence[tuple[Tensor, Tensor]] | None = None) -> Tensor:
        """Turn (inputs, rows) into logits as (networks, rows).

        During training, pass the result of `bounded` as `layers`. A network that `settled` returned needs no `layers`,
        because its stored weights obey the bound already.
        """
        *hidden, (weight, bias) = layers or zip(self.weights, self.biases, strict=True)
        y = x.expand(weight.shape[0], -1, -1)
        for hidden_weight, hidden_bias in hidden:
            y = sort_pairs(torch.baddbmm(hidden_bias, hidden_weight, y))
        out = torch.baddbmm(bias, weight, y)
        if self._has_monotone_inputs:
            out = out + self.constants * (self.monotone @ x)
        return out[:, 0]

    def settled(self, number: int) -> "LipschitzCandidates":
        """Return the network at position `number` alone, with its bounded weights stored as its final parameters."""
        widths = [bias.shape[1] for bias in self.biases][:-1]
        constant = self.constants[number].item()
        monotone = self.monotone[0].int().tolist()
        single = LipschitzCandidates(widths, [constant], monotone).to(self.centre.device)
        for layer, weight, bias in zip(self.bounded(), single.weights, single.biases, strict=True):
            weight.data, bias.data = (values[number : number + 1].detach().clone() for values in layer)
        return single

    def slopes(self) -> Tensor:
        """Return a bound on the logit's slope along each input, for a network that came from `settled`."""
        bound = self.weights[0][0].abs()
        for weight in list(self.weights)[1:]:
            # `bound` is (units, inputs). The activation either swaps a pair of units or leaves it, so take the
            # larger slope of the two cases.
            pairs = bound.unflatten(0, (-1, 2))
            pair_weights = weight[0].abs().unflatten(1, (-1, 2))
            orders = [(pair_weights[:, :, :, None] * order).sum(2) for order in (pairs, pairs.flip(1))]
            bound = torch.maximum(*orders).sum(1)
        slopes: Tensor = bound[0] + self.constants[0, 0] * self.monotone[0].abs()
        return slopes.detach()
