"""The operations that are not public, by the compiled and the plain route, against numpy."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from scouting_sr.core.nn._kernels import checks, operations, plain
from scouting_sr.core.nn._kernels.packing import Packing

pytestmark = pytest.mark.quick

both_routes = pytest.mark.parametrize("route", [operations, plain], ids=["compiled", "plain"])
seeds = st.integers(0, 1000)


def as_float32(array):
    return torch.tensor(array, dtype=torch.float32)


@both_routes
@settings(max_examples=20)
@given(counts=st.lists(st.sampled_from([0, 1, 16, 17, 40]), min_size=1, max_size=3), most=st.integers(1, 4), seed=seeds)
def test_nearest_takes_the_closest_eligible_rows_within_reach(route, counts, most, seed):
    rng = np.random.default_rng(seed)
    packing = Packing.of_counts(torch.tensor(counts), torch.device("cpu"))
    owners = np.repeat(np.arange(len(counts)), counts)
    eta = rng.uniform(-1, 1, len(owners))
    phi = rng.uniform(-math.pi, math.pi, len(owners))
    eligible = rng.random(len(owners)) < 0.8
    probes = rng.uniform([-1, -math.pi], [1, math.pi], (6, 2))
    clouds = rng.integers(len(counts), size=len(probes))
    reach = rng.uniform(0.2, 2, len(probes))

    expected = []
    for probe, (probe_eta, probe_phi) in enumerate(probes):
        distance = np.hypot(eta - probe_eta, np.angle(np.exp(1j * (phi - probe_phi))))
        within_reach = np.flatnonzero(eligible & (owners == clouds[probe]) & (distance < reach[probe]))
        closest = within_reach[np.argsort(distance[within_reach])[:most]]
        expected += [(probe, row) for row in sorted(closest)]

    columns = (as_float32(eta), as_float32(phi), torch.tensor(eligible))
    probe, row, _ = route.nearest(as_float32(probes), torch.tensor(clouds), *columns, packing, as_float32(reach), most)
    assert list(zip(probe.tolist(), row.tolist(), strict=True)) == expected


@both_routes
@pytest.mark.parametrize("n_rows", [0, 1, 64, 130])
def test_standardise_clips_scales_and_zeroes_nan(route, n_rows):
    values = np.random.default_rng(n_rows).normal(size=(n_rows, 2))
    values[::7, 1] = np.nan
    low, high, mean, spread = bounds = np.array([[-1, -0.5], [1, 2], [0.1, 0.3], [2, 0.5]])
    expected = np.nan_to_num((values.clip(low, high) - mean) / spread)
    np.testing.assert_allclose(route.standardise(as_float32(values.T), as_float32(bounds)), expected, atol=1e-6)


@both_routes
def test_add_to_endpoints_adds_each_message_to_both_ends(route):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5, 32))
    ends = rng.integers(len(x), size=(9, 2))
    message = rng.normal(size=(9, 32))
    strength = rng.random(9)

    expected = x.copy()
    for side in ends.T:
        np.add.at(expected, side, strength[:, None] * message)
    result = route.add_to_endpoints(as_float32(x), torch.tensor(ends), as_float32(message), as_float32(strength))
    np.testing.assert_allclose(result, expected.clip(min=0), atol=1e-5)


@pytest.mark.parametrize(
    ("rows", "accepted"),
    [
        ([[1, -1], [0, 0], [-1, -1]], True),
        ([[-1, 1], [0, -1], [-1, -1]], False),
        ([[2, -1], [0, -1], [-1, -1]], False),
        ([[1, -2], [0, -1], [-1, -1]], False),
    ],
    ids=["sound", "row after a gap", "row of another cloud", "below -1"],
)
def test_only_sound_neighbour_tables_reach_the_compiled_loops(rows, accepted):
    assert checks.is_neighbour_table(torch.tensor(rows, dtype=torch.int32), torch.tensor([0, 2, 3])) == accepted
