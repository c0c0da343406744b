"""Networks whose output moves by at most a constant times the 1-norm of a change in their inputs."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn


def sort_pairs(x: Tensor) -> Tensor:
    """Apply the GroupSort activation to (..., units, rows): sort each pair of units, the smaller first."""
    a, b = x.unflatten(-2, (-1, 2)).unbind(-2)
    return torch.stack([torch.minimum(a, b), torch.maximum(a, b)], -2).flatten(-3, -2)


class LipschitzCandidates(nn.Module):
    """One network for each of the `constants`, side by side, so that they all train in one pass.

    The layers share a constant equally. Each weight of the first is bounded, and each row's absolute sum in the others.
    `monotone` has -1, 0 or 1 for each input, and the constant times that is added to the input's slope.
    """

    constants: Tensor
    monotone: Tensor
    centre: Tensor

    def __init__(self, widths: Sequence[int], constants: Sequence[float], monotone: Sequence[int]) -> None:
        super().__init__()
        sizes = list(itertools.pairwise([len(monotone), *widths, 1]))
        self.weights = nn.ParameterList(torch.randn(len(constants), n, m) * m**-0.5 for m, n in sizes)
        self.biases = nn.ParameterList(torch.zeros(len(constants), n, 1) for _, n in sizes)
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
        """Turn (inputs, rows) into logits as (networks, rows). Give `bounded()`, unless this came from `settled`."""
        *hidden, (weight, bias) = layers or zip(self.weights, self.biases, strict=True)
        y = x.expand(weight.shape[0], -1, -1)
        for hidden_weight, hidden_bias in hidden:
            y = sort_pairs(torch.baddbmm(hidden_bias, hidden_weight, y))
        out = torch.baddbmm(bias, weight, y)
        return (out + self.constants * (self.monotone @ x) if self._has_monotone_inputs else out)[:, 0]

    def settled(self, number: int) -> "LipschitzCandidates":
        """Return one of the networks alone, with its bounded weights stored as its parameters."""
        widths = [bias.shape[1] for bias in self.biases][:-1]
        single = LipschitzCandidates(widths, [self.constants[number].item()], self.monotone[0].int().tolist()).to(
            self.centre.device
        )
        for layer, weight, bias in zip(self.bounded(), single.weights, single.biases, strict=True):
            weight.data, bias.data = (values[number : number + 1].detach().clone() for values in layer)
        return single

    def slopes(self) -> Tensor:
        """Return a bound on the logit's slope along each input, for a network that came from `settled`."""
        bound = self.weights[0][0].abs()
        for weight in list(self.weights)[1:]:
            # After sorting, a pair's two units are the same two, in either order.
            pairs = bound.unflatten(0, (-1, 2))
            pair_weights = weight[0].abs().unflatten(1, (-1, 2))
            orders = [(pair_weights[:, :, :, None] * order).sum(2) for order in (pairs, pairs.flip(1))]
            bound = torch.maximum(*orders).sum(1)
        slopes: Tensor = bound[0] + self.constants[0, 0] * self.monotone[0].abs()
        return slopes.detach()
