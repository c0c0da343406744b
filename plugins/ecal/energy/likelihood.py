"""The double-sided Crystal Ball density: a Gaussian core with a power-law tail on each side."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

_UNIT = 0.03
"""Outputs of order one then describe a usual shower."""


class CrystalBall(NamedTuple):
    mean: Tensor
    width: Tensor
    cuts: Tensor
    """(showers, 2): where the left and the right tail begin, in widths."""
    powers: Tensor

    @classmethod
    def of(cls, out: Tensor) -> "CrystalBall":
        """From six free numbers for each shower."""
        out = out.float()
        width = _UNIT * softplus(out[:, 1]) + 0.001
        return cls(_UNIT * out[:, 0], width, softplus(out[:, 2:4] + 1) + 0.001, softplus(out[:, 4:] + 2) + 1.001)

    def log_density(self, t: Tensor) -> Tensor:
        z = (t - self.mean) / self.width
        side = (z > 0).long()[:, None]
        cut, power = self.cuts.gather(1, side)[:, 0], self.powers.gather(1, side)[:, 0]
        shape = -torch.minimum(z.abs(), cut).square() / 2 - power * torch.log1p(cut * (z.abs() - cut).relu() / power)
        core = math.sqrt(math.pi / 2) * torch.erf(self.cuts / math.sqrt(2))
        tails = self.powers * torch.exp(-self.cuts.square() / 2) / (self.cuts * (self.powers - 1))
        return shape - torch.log(self.width * (core + tails).sum(1))
