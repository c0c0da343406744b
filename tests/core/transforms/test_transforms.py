"""Each transform gives the same in numpy and torch, and each residual transform inverts."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import scouting_sr as sr

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (sr.Linear(), [[-2, 0, 1]]),
        (sr.Log(floor=0.5), [np.log([0.5, 0.5, 1])]),
        (sr.LogAbs(floor=0.1, decimal=True), [np.log10([2, 0.1, 1])]),
        (sr.Log1p(scale=2), [[-np.log(2), 0, np.log(1.5)]]),
        (sr.SinCos(), [np.sin([-2, 0, 1]), np.cos([-2, 0, 1])]),
        (sr.OneHot(classes=2), [[0, 1, 0], [0, 0, 1]]),
    ],
)
@pytest.mark.parametrize("xp", [np, torch])
def test_an_input_transform_gives_its_formula_and_keeps_nan(transform, expected, xp):
    columns = np.array([np.asarray(column) for column in transform.encode(xp.asarray([-2.0, 0.0, 1.0, np.nan]), xp)])
    np.testing.assert_allclose(columns[:, :3], expected, rtol=1e-6)
    assert np.isnan(columns[:, 3]).all()


@pytest.mark.parametrize("transform", [sr.Difference(), sr.SignedLog(), sr.Wrapped()])
@given(value=st.floats(-1000, 1000), step=st.floats(-3, 3))
def test_a_shifted_value_has_that_residual(transform, value, step):
    shifted = transform.shift(np.array([value]), np.array([step]), np)
    assert transform.residual(shifted, np.array([value]), np) == pytest.approx([step], abs=1e-9)
