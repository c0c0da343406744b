"""The uncertainty of each output: the size that its error stays below for 68% of such objects."""

import numpy as np
import torch
from torch import Tensor, nn

from scouting_sr.core.evaluation.statistics import ONE_SIGMA, weighted_quantile
from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.nn.layers import layers, zero_linear

SMALLEST, LARGEST = -9.0, 6.0
"""Logarithms of errors, in units of the usual one, are kept in this range."""
_PER_BIN, _KNOTS = 400, 4


def pinball(sizes: Tensor, predicted: Tensor) -> Tensor:
    """Least, on average, where `predicted` is the 68% quantile of the sizes. NaN sizes cost nothing."""
    excess = (sizes - predicted).nan_to_num(0.0)
    return torch.maximum(ONE_SIGMA * excess, (ONE_SIGMA - 1) * excess)


class Uncertainty(nn.Module):
    """Logarithms of uncertainties, from what the frozen regressor has made of an object.

    A network's errors are smaller on its training split, so the result is then shifted to cover 68% of the
    validation split, by an amount that is a broken line in the result itself.
    """

    knots: Tensor
    shifts: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.network = nn.Sequential(*layers([inputs, 32, 32]), zero_linear(32, outputs))
        self.register_buffer("knots", torch.arange(float(_KNOTS)).repeat(outputs, 1))
        self.register_buffer("shifts", torch.zeros(outputs, _KNOTS))

    def forward(self, features: Tensor) -> Tensor:
        raw: Tensor = self.network(features).float()
        return (raw + _broken_line(raw, self.knots, self.shifts)).clamp(SMALLEST, LARGEST)

    def calibrate(self, raw: Array, sizes: Array, weights: Array) -> None:
        """All are (objects, outputs) but the weights. `raw` comes from `network`."""
        for output, (x, size) in enumerate(zip(raw.T, sizes.T, strict=True)):
            known = ~np.isnan(size)
            if not known.any():
                continue
            x, excess, weight = x[known], (size - x)[known], weights[known]
            groups = np.array_split(np.argsort(x, kind="stable"), np.clip(len(x) // _PER_BIN, 1, _KNOTS))
            groups += groups[-1:] * (_KNOTS - len(groups))
            knots, shifts = torch.tensor([[float(np.median(x[group])) for group in groups]]), torch.zeros(1, _KNOTS)
            for _ in range(4):  # Each knot also moves its neighbours' objects.
                left = excess - _broken_line(torch.tensor(x)[:, None], knots, shifts)[:, 0].numpy()
                shifts += torch.tensor([weighted_quantile(left[g], ONE_SIGMA, weight[g]).item() for g in groups])
            self.knots[output], self.shifts[output] = knots[0], shifts[0]


def _broken_line(x: Tensor, knots: Tensor, values: Tensor) -> Tensor:
    """Through each column's own knots, and level beyond them."""
    line = values[:, 0].expand_as(x)
    for n in range(1, knots.shape[1]):
        ramp = ((x - knots[:, n - 1]) / (knots[:, n] - knots[:, n - 1] + 1e-3)).clamp(0, 1)
        line = line + ramp * (values[:, n] - values[:, n - 1])
    return line
