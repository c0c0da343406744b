"""`Packing` against Python loops over the clouds."""

import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from scouting_sr.core.nn._kernels.packing import Packing

pytestmark = pytest.mark.quick

CPU = torch.device("cpu")


@settings(max_examples=40)
@given(st.lists(st.integers(0, 5), max_size=6))
def test_owners_and_pairs_match_a_loop_over_the_clouds(counts):
    packing = Packing.of_counts(torch.tensor(counts, dtype=torch.int64), CPU)
    owners = [cloud for cloud, count in enumerate(counts) for _ in range(count)]
    pairs = [(i, j) for i, j in itertools.product(range(len(owners)), repeat=2) if owners[i] == owners[j]]

    first, second = packing.pairs
    assert packing.counts.tolist() == counts
    assert packing.owners.tolist() == owners
    assert list(zip(first.tolist(), second.tolist(), strict=True)) == pairs
    assert packing.widest(2) == max([2, *counts])


def test_changing_the_offsets_afterwards_does_not_change_the_packing():
    offsets = torch.tensor([0, 2, 5])
    packing = Packing(offsets, 5, CPU)
    offsets[1] = 100
    assert packing.counts.tolist() == [2, 3]
