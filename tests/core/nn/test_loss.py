import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import scouting_sr as sr
from scouting_sr.core.nn.loss import Whitening, whitened_huber

RNG = np.random.default_rng(0)
ONLINE = RNG.standard_t(4, (500, 3)) @ np.array([[1, 0.8, 0], [0, 0.6, 0.01], [0, 0, 0.02]]) + [0.3, 0, 0]


def loop_loss(residuals, scales, sigma):
    terms = []
    for row in residuals:
        present = ~np.isnan(row)
        y = np.linalg.solve(np.linalg.cholesky(sigma[np.ix_(present, present)]), (row / scales)[present])
        terms += [0.5 * v * v if abs(v) <= 1 else abs(v) - 0.5 for v in y]
    return np.mean(terms)


@pytest.mark.parametrize("masked", [False, True])
def test_the_loss_is_the_papers(masked):
    whitening, corrected = Whitening.fit(ONLINE), 0.5 * ONLINE[::-1] + 0.1 * ONLINE
    if masked:
        corrected[::2, 0] = np.nan
    scales, sigma = ONLINE.std(0), np.corrcoef(ONLINE.T)
    expected = loop_loss(corrected, scales, sigma) / loop_loss(ONLINE, scales, sigma)
    assert whitening.loss(ONLINE) == pytest.approx(1)
    assert whitening.loss(corrected) == pytest.approx(expected)
    tensor = torch.tensor(corrected, requires_grad=True)
    losses, counts = whitened_huber(tensor, torch.tensor(whitening.matrices()), torch)
    losses.sum().backward()
    assert (losses.sum() / counts.sum()).item() / whitening.norm == pytest.approx(expected)
    assert tensor.grad.isfinite().all()
    assert not tensor.grad[tensor.isnan()].any()


def test_a_weight_of_two_is_two_copies():
    whitening, weights = Whitening.fit(ONLINE), np.where(np.arange(500) < 100, 2.0, 1.0)
    assert whitening.loss(ONLINE, weights) == pytest.approx(whitening.loss(np.concatenate([ONLINE, ONLINE[:100]])))


def test_duplicate_and_constant_targets_stay_finite():
    residuals = np.column_stack([ONLINE[:, 0], ONLINE[:, 0], np.full(500, 0.25)])
    assert Whitening.fit(residuals).loss(0.5 * residuals) == pytest.approx(0.3, abs=0.1)


@given(
    st.floats(-3, 3),
    st.floats(-2, 2),
    st.sampled_from([sr.SignedLog(), sr.Difference(), sr.Wrapped()]),
    st.sampled_from([np, torch]),
)
def test_shift_inverts_residual(value, step, transform, xp):
    x = xp.asarray([value], dtype=xp.float64)
    assert float(transform.residual(transform.shift(x, step, xp), x, xp)[0]) == pytest.approx(step, abs=1e-9)


def test_residual_values():
    assert sr.SignedLog().residual(np.array(math.e - 1), np.array(1 - math.e), np) == pytest.approx(2)
    assert sr.Wrapped().residual(np.array(3.1), np.array(-3.1), np) == pytest.approx(6.2 - math.tau)
    assert np.abs(sr.Wrapped().physical(np.array([math.pi, 3.15625, -4], "f4"), np).astype(float)).max() <= math.pi
