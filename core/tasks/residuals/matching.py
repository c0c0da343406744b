"""The probability that an online object has an offline partner, and so is neither pile-up nor a fake.

A small classifier reads what the network of the corrections has made of the object. It learns from the matched and the
unmatched objects with their event weights, and never with the weights that flatten the spectrum, so that its output is
a probability in the sample as it is. `calibrate` then corrects that output on the validation split.
"""

import numpy as np
import torch
from scipy import optimize, special
from torch import Tensor, nn

from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.nn.layers import layers, zero_linear
from scouting_sr.schemas.values import Value

MIN_OBJECTS = 50
"""With fewer unmatched training objects than this, or fewer matched ones, the probability is a constant."""

_WIDTH = 32

_CALIBRATION_PRIOR = 0.5
"""The slope and the offset of the calibration are pulled towards 1 and 0 with this standard deviation."""

_SIGNIFICANCE = 2.0
"""The classifier must beat the constant on the validation split by this many standard errors."""


class Matching(Value):
    """What a model stores about the match probability, beside the weights of its classifier."""

    matched: int
    unmatched: int
    """The numbers of training objects."""
    share: float
    """The matched share of the training objects, with their event weights."""
    lowest_scale: float | None = None
    """The least pt, or other scale, of any training object."""
    calibration: tuple[float, float] | None = (1.0, 0.0)
    """The slope and the offset that correct the classifier's logit. None means that it does not beat `share`."""

    @property
    def has_classifier(self) -> bool:
        """Whether there are enough objects of both kinds to train a classifier."""
        return min(self.matched, self.unmatched) >= MIN_OBJECTS

    @property
    def is_constant(self) -> bool:
        """Whether every object gets `share` as its probability."""
        return not self.has_classifier or self.calibration is None

    @property
    def unmatched_fraction_in_first_phase(self) -> float:
        """The fraction of the unmatched objects that makes them as many as the matched ones, or 1 if they are fewer."""
        return min(self.matched / max(self.unmatched, 1), 1.0)


class MatchClassifier(nn.Module):
    """Gives the logit of the match probability before its calibration. Untrained, it gives that of `share`."""

    def __init__(self, n_inputs: int, share: float) -> None:
        super().__init__()
        self.network = nn.Sequential(*layers([n_inputs, _WIDTH, _WIDTH], "silu"), zero_linear(_WIDTH, 1))
        self._prior_logit = float(special.logit(share))

    def forward(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.network(inputs)[:, 0].float() + self._prior_logit
        return logits


def match_probability(matching: Matching, classifier: MatchClassifier | None, inputs: Tensor) -> Tensor:
    """Return the calibrated probability of each object, given the classifier's (objects, features) inputs."""
    if classifier is None or matching.calibration is None:
        return torch.full_like(inputs[:, 0], matching.share)
    slope, offset = matching.calibration
    return torch.sigmoid(slope * classifier(inputs) + offset)


def calibrate(matching: Matching, logits: Array, is_matched: Array, weights: Array) -> Matching:
    """Return `matching` with the calibration that the validation split gives, or with none if a constant is as good.

    This is Platt scaling: a straight line in the logit, fitted by maximum likelihood.
    """
    logits = logits.astype(float)
    weights = weights / weights.mean(dtype=float)

    def losses(shifted_logits: Array) -> Array:
        return np.asarray(weights * np.logaddexp(0, np.where(is_matched, -shifted_logits, shifted_logits)))

    def penalised_loss(parameters: Array) -> float:
        slope, offset = parameters
        penalty = ((slope - 1) ** 2 + offset**2) / (2 * _CALIBRATION_PRIOR**2)
        return float(losses(slope * logits + offset).sum() + penalty)

    slope, offset = optimize.minimize(penalised_loss, [1.0, 0.0], method="Nelder-Mead").x.tolist()
    gains = losses(np.full_like(logits, special.logit(matching.share))) - losses(slope * logits + offset)
    beats_constant = gains.mean() > _SIGNIFICANCE * gains.std() / np.sqrt(len(gains))
    return matching.replace(calibration=(slope, offset) if beats_constant else None)
