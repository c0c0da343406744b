"""The uncertainty of each output: the size that its error stays below for 68% of similar objects.

Everything here is a "log error": the logarithm of an error's size, in units of the output's typical online error.

The small network here is part of `CorrectionNetwork`. `learning` trains it after the correction, and `calibration` then
adjusts it on the validation split.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from scouting_sr.core.evaluation.statistics import ONE_SIGMA, weighted_quantile
from scouting_sr.core.interfaces.predictor import Phase
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Columns, concatenate
from scouting_sr.core.nn.layers import layers, zero_linear

# Predicted errors lie between about 1e-4 and 400 times the typical online error.
MIN_LOG_ERROR = -9.0
MAX_LOG_ERROR = 6.0

_WIDTH = 32
_MAX_EPOCHS = 12
_N_KNOTS = 4
_MIN_OBJECTS_PER_KNOT = 400

_CALIBRATION_ROUNDS = 12
"""The shift at one knot also affects objects near the neighbouring knots, so the shifts are found by iteration."""


def quantile_loss(log_errors: Tensor, predicted: Tensor) -> Tensor:
    """Return the pinball loss, whose mean is lowest where `predicted` is the 68% quantile. A NaN label costs 0."""
    excess = (log_errors - predicted).nan_to_num(0.0)
    return torch.maximum(ONE_SIGMA * excess, (ONE_SIGMA - 1) * excess)


class Uncertainty(nn.Module):
    """Predicts the 68% quantile of each output's log error.

    A model's errors are smaller on its training split than elsewhere. So the prediction is afterwards shifted to
    cover 68% of the validation split, by an amount that is a piecewise linear function of the prediction itself.

    Attributes:
        network: gives the prediction before that calibration.
        knots: (outputs, knots), the predictions at which the function bends.
        shifts: (outputs, knots), its values there.
    """

    knots: Tensor
    shifts: Tensor

    def __init__(self, n_inputs: int, n_outputs: int) -> None:
        super().__init__()
        self.network = nn.Sequential(*layers([n_inputs, _WIDTH, _WIDTH]), zero_linear(_WIDTH, n_outputs))
        self.register_buffer("knots", torch.arange(float(_N_KNOTS)).repeat(n_outputs, 1))
        self.register_buffer("shifts", torch.zeros(n_outputs, _N_KNOTS))

    def forward(self, features: Tensor) -> Tensor:
        """Return the calibrated prediction, as (objects, outputs)."""
        predicted: Tensor = self.network(features).float()
        calibrated = predicted + piecewise_linear(predicted, self.knots, self.shifts)
        return calibrated.clamp(MIN_LOG_ERROR, MAX_LOG_ERROR)

    def calibrate(self, predicted: Array, log_errors: Array, weights: Array) -> None:
        """Set `knots` and `shifts` so that 68% of the errors are covered, among small and large predictions alike.

        Args:
            predicted: (objects, outputs), from `network`.
            log_errors: (objects, outputs), with NaN where there is no offline value.
            weights: (objects,).
        """
        for output in range(predicted.shape[1]):
            rows = ~np.isnan(log_errors[:, output])
            if rows.any():
                knots, shifts = _fit_calibration(predicted[rows, output], log_errors[rows, output], weights[rows])
                self.knots[output] = knots
                self.shifts[output] = shifts


def uncertainty_phase(name: str, uncertainty: Uncertainty, encode: Callable[[Batch], Batch]) -> Phase:
    """Return the phase that trains `uncertainty`. `encode` must give the input "inputs" and the label "log_errors"."""

    def objective(batch: Batch) -> tuple[Tensor, Tensor]:
        log_errors = batch.labels[OBJECTS]["log_errors"]
        weights = batch.meta["weight"]
        losses = quantile_loss(log_errors, uncertainty.network(batch.objects["inputs"]))
        n_labels = (~log_errors.isnan()).sum(1)
        return (weights * losses.sum(1)).sum(), (weights * n_labels).sum()

    return Phase(name, list(uncertainty.parameters()), objective, encode=encode, most_epochs=_MAX_EPOCHS)


def with_training(validation: Columns, training: Columns) -> Columns:
    """Join the arguments of `Uncertainty.calibrate` for validation objects with those for training objects.

    A small validation split can measure the overall size of the errors, but hardly how that differs between small and
    large predictions. The training objects add that, once their errors have been raised to the validation split's size.
    """
    raised = training["log_errors"].copy()
    for output in range(raised.shape[1]):
        # A log error at its floor is an error of zero, which stays one.
        is_nonzero = raised[:, output] > MIN_LOG_ERROR
        raised[is_nonzero, output] += _overall_excess(validation, output) - _overall_excess(training, output)
    return concatenate([validation, training | {"log_errors": raised}])


def _overall_excess(sample: Columns, output: int) -> float:
    """Return by how much all predictions of one output would have to rise to cover 68% of the sample."""
    excess = sample["log_errors"][:, output] - sample["predicted"][:, output]
    rows = ~np.isnan(excess)
    return weighted_quantile(excess[rows], ONE_SIGMA, sample["weights"][rows]).item() if rows.any() else 0.0


def _fit_calibration(predicted: Array, log_errors: Array, weights: Array) -> tuple[Tensor, Tensor]:
    """Return the knots and the shifts of one output. Each knot is the median of a group of similar predictions."""
    n_groups = np.clip(len(predicted) // _MIN_OBJECTS_PER_KNOT, 1, _N_KNOTS)
    groups = np.array_split(np.argsort(predicted, kind="stable"), n_groups)
    while len(groups) < _N_KNOTS:  # The number of knots is fixed, so a small sample repeats its last one.
        groups.append(groups[-1])
    knots = torch.tensor([float(np.median(predicted[group])) for group in groups])

    excess = log_errors - predicted
    shifts = torch.zeros(_N_KNOTS)
    for _ in range(_CALIBRATION_ROUNDS):
        applied = piecewise_linear(torch.tensor(predicted)[:, None], knots[None], shifts[None])[:, 0].numpy()
        remaining = excess - applied
        steps = [weighted_quantile(remaining[group], ONE_SIGMA, weights[group]).item() for group in groups]
        shifts += torch.tensor(steps)
    return knots, shifts


def piecewise_linear(x: Tensor, knots: Tensor, values: Tensor) -> Tensor:
    """Interpolate each column of `x` between its own knots, and keep the outer values beyond them.

    Args:
        x: (rows, columns).
        knots: (columns, knots), rising.
        values: (columns, knots), the function at the knots.
    """
    result = values[:, 0].expand_as(x)
    for knot in range(1, knots.shape[1]):
        spacing = knots[:, knot] - knots[:, knot - 1] + 1e-3  # Two knots may coincide.
        ramp = ((x - knots[:, knot - 1]) / spacing).clamp(0, 1)
        result = result + ramp * (values[:, knot] - values[:, knot - 1])
    return result
