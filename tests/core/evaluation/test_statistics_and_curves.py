"""Intervals, bins and ROC curves, against scipy, numpy and plain loops."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from scouting_sr.core.evaluation.binning import Grid, response_profile
from scouting_sr.core.evaluation.roc import Roc
from scouting_sr.core.evaluation.statistics import ONE_SIGMA, wilson

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(("passed", "total"), [(0, 10), (3, 10), (10, 10), (400, 1000)])
def test_the_wilson_interval_is_scipys(passed, total):
    expected = binomtest(passed, total).proportion_ci(ONE_SIGMA, method="wilson")
    assert wilson(np.array(passed), np.array(total)) == pytest.approx(tuple(expected), abs=1e-4)


def test_a_grid_counts_like_a_two_dimensional_histogram():
    rng = np.random.default_rng(0)
    values = {"pt": rng.exponential(50, 6000), "eta": rng.normal(size=6000)}
    grid = Grid.for_sample(values)
    expected, *_ = np.histogram2d(values["pt"], values["eta"], list(grid.edges.values()))
    assert min(grid.shape) > 1
    assert np.bincount(grid.cells(values)).tolist() == expected.ravel().tolist()


def test_a_profile_recovers_a_known_response_and_leaves_an_empty_bin_out():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 2, 20_000)
    ratio = np.where(x < 1, 0.8, 1.2) * rng.normal(1, 0.1, len(x))
    profile = response_profile(x, ratio, np.array([0.0, 1.0, 2.0, 3.0]))
    assert profile.response[:2] == pytest.approx([0.8, 1.2], abs=0.005)
    assert profile.resolution[:2] == pytest.approx([0.1, 0.1], abs=0.005)
    assert profile.as_json()["response"][2] is None


scores = st.lists(st.integers(0, 5), min_size=1, max_size=8)


@given(scores, scores)
def test_the_area_is_the_share_of_pairs_that_are_ranked_correctly(signal, background):
    wins = [(s > b) + 0.5 * (s == b) for s in signal for b in background]
    rows = np.arange(len(signal) + len(background))
    roc = Roc(np.array(signal + background), rows < len(signal), np.ones(len(rows)), rows)
    assert roc.area == pytest.approx(np.mean(wins))
