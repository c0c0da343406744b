"""Physical outputs, the do-no-harm rule and the calibration of uncertainties, without any training."""

import numpy as np
import pytest
import torch

import scouting_sr as sr
from scouting_sr.core.tasks.residuals.do_no_harm import clearly_improves
from scouting_sr.core.tasks.residuals.targets import Targets
from scouting_sr.core.tasks.residuals.uncertainty import Uncertainty, piecewise_linear

pytestmark = pytest.mark.quick


def test_shares_are_scaled_down_to_a_sum_of_one_before_outputs_are_derived():
    targets = Targets(
        targets={"a": sr.Difference(), "b": sr.Difference()}, shares=("a", "b"), derived={"rest": "1 - a - b"}
    )
    online = {name: np.full(2, 0.3) for name in ("a", "b", "rest")}
    outputs = targets.physical_outputs(online, {"a": np.array([0.2, 1.2])}, np)
    assert outputs["a"] == pytest.approx([0.2, 0.8])
    assert outputs["b"] == pytest.approx([0.3, 0.2])
    assert outputs["rest"] == pytest.approx([0.5, 0.0])


def test_a_group_is_corrected_only_if_it_gains_clearly_and_no_member_loses():
    rng = np.random.default_rng(0)
    before = rng.normal(size=(2000, 2))
    weights = np.ones(2000)
    assert clearly_improves(before, 0.5 * before, weights)
    assert not clearly_improves(before, before * [0.1, 1.05], weights)
    assert not clearly_improves(before, rng.permutation(before) * 0.999, weights)


def test_the_piecewise_linear_function_is_numpys_interpolation():
    x = torch.linspace(-2, 6, 50)
    knots = torch.tensor([[0.0, 1.0, 2.5, 4.0]])
    values = torch.tensor([[1.0, -1.0, 0.0, 2.0]])
    expected = np.interp(x.numpy(), knots[0].numpy(), values[0].numpy())
    assert piecewise_linear(x[:, None], knots, values)[:, 0].numpy() == pytest.approx(expected, abs=0.003)


def test_calibration_makes_too_small_uncertainties_cover_68_percent():
    rng = np.random.default_rng(0)
    predicted = rng.normal(size=(8000, 1)).astype("f4")
    log_errors = predicted + np.log(np.abs(rng.normal(0, 3, predicted.shape)))
    model = Uncertainty(1, 1)
    model.calibrate(predicted, log_errors, np.ones(8000))
    calibrated = predicted + piecewise_linear(torch.tensor(predicted), model.knots, model.shifts).numpy()
    assert np.mean(log_errors < calibrated) == pytest.approx(0.683, abs=0.01)
