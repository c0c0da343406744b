"""`Table` and `Batch` against the same operations on nested Python lists."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import scouting_sr as sr

pytestmark = pytest.mark.quick

NESTED = st.lists(st.lists(st.floats(-100, 100, width=32), max_size=5), min_size=1, max_size=6)


def table_of(lists):
    values = np.array([value for inner in lists for value in inner], np.float32)
    return sr.Table({"x": values}, sr.offsets_of(np.array([len(inner) for inner in lists])), sr.OBJECTS)


def lists_of(table):
    return [inner.tolist() for inner in np.split(table["x"], table.offsets[1:-1])]


@given(NESTED)
def test_sums_positions_and_owners_are_those_of_the_lists(lists):
    table = table_of(lists)
    assert table.sums(table["x"]) == pytest.approx([sum(inner) for inner in lists])
    expected = [(owner, position) for owner, inner in enumerate(lists) for position in range(len(inner))]
    assert list(zip(table.owners, table.positions, strict=True)) == expected


@given(NESTED)
def test_sorting_and_masking_work_within_each_parent(lists):
    table = table_of(lists)
    assert lists_of(table.sorted(table["x"])) == [sorted(inner) for inner in lists]
    assert lists_of(table.where(table["x"] > 0)) == [[value for value in inner if value > 0] for inner in lists]


@given(NESTED, st.data())
def test_taking_objects_takes_their_particles(lists, data):
    batch = sr.Batch({sr.OBJECTS: sr.Table({"row": np.arange(len(lists))}), "particles": table_of(lists)})
    rows = data.draw(st.lists(st.integers(0, len(lists) - 1), min_size=1, max_size=8))
    assert lists_of(batch.take(np.array(rows)).inputs["particles"]) == [lists[row] for row in rows]
    assert lists_of(sr.Batch.concatenate(list(batch.pieces(2))).inputs["particles"]) == lists
