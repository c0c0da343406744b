"""The double-sided Crystal Ball density: a Gaussian core with a power-law tail on each side.

The energy network gives its parameters for each shower, as the density of ln(raw / true energy). `EnergyPredictor`
trains the network by minimising minus `log_density`.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

N_PARAMETERS = 6

_TYPICAL_RESOLUTION = 0.03
"""The unit of the mean and the width, so that network outputs of about 1 describe a usual shower."""


class CrystalBall(NamedTuple):
    """One density for each shower.

    Attributes:
        mean: the centre of the Gaussian core, of shape (showers,).
        width: the core's standard deviation, of shape (showers,).
        tail_starts: where the left and the right tail begin, in widths from the mean, of shape (showers, 2).
        tail_powers: the powers with which the left and the right tail fall, of shape (showers, 2).
    """

    mean: Tensor
    width: Tensor
    tail_starts: Tensor
    tail_powers: Tensor

    @classmethod
    def from_outputs(cls, outputs: Tensor) -> "CrystalBall":
        """Turn unbounded network outputs of shape (showers, 6) into valid parameters."""
        outputs = outputs.float()
        # Softplus makes a parameter positive, and the 0.001 keeps it away from its limit. The shifts by 1 and 2 set the
        # tails of an untrained network, whose outputs are 0.
        width = _TYPICAL_RESOLUTION * softplus(outputs[:, 1]) + 0.001
        mean = _TYPICAL_RESOLUTION * outputs[:, 0]
        tail_starts = softplus(outputs[:, 2:4] + 1) + 0.001
        # A tail has a finite area only if its power is above 1.
        tail_powers = softplus(outputs[:, 4:] + 2) + 1.001
        return cls(mean, width, tail_starts, tail_powers)

    def log_density(self, value: Tensor) -> Tensor:
        """Return the logarithm of each shower's normalised density at its value."""
        pull = (value - self.mean) / self.width
        side = (pull > 0).long()[:, None]
        start = self.tail_starts.gather(1, side)[:, 0]
        power = self.tail_powers.gather(1, side)[:, 0]
        log_core = -torch.minimum(pull.abs(), start).square() / 2
        distance_into_tail = (pull.abs() - start).relu()
        log_shape = log_core - power * torch.log1p(start * distance_into_tail / power)
        return log_shape - torch.log(self._area())

    def _area(self) -> Tensor:
        """Return the integral of the shape whose maximum is 1."""
        starts, powers = self.tail_starts, self.tail_powers
        core_halves = math.sqrt(math.pi / 2) * torch.erf(starts / math.sqrt(2))
        tails = powers * torch.exp(-starts.square() / 2) / (starts * (powers - 1))
        return self.width * (core_halves + tails).sum(1)
