"""Reading chunks into tables, compared with plain loops over events."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import scouting_sr as sr
from scouting_sr.core.expressions import parse
from scouting_sr.core.io.columns import Chunk, Column
from scouting_sr.core.io.layouts.field_checks import TableValidator, as_identifier
from scouting_sr.core.io.layouts.rows import TableRows
from scouting_sr.schemas.tally import FieldTally

pytestmark = pytest.mark.quick

SMALL_LISTS = st.lists(st.integers(-100, 100), max_size=3)


def rows_of(dtype, **branches):
    """Return the rows of the first of these branches, each of which is a list of lists."""
    columns = {}
    for name, lists in branches.items():
        values = np.array([value for event in lists for value in event], dtype)
        columns[name] = Column(values, np.cumsum([0, *map(len, lists)]))
    first = next(iter(branches))
    return TableRows(Chunk("a.root", 0, len(branches[first]), columns), {}, [parse(first)], "online")


@given(st.lists(st.tuples(SMALL_LISTS, SMALL_LISTS), min_size=1, max_size=4))
def test_reductions_over_another_collection_equal_a_loop(events):
    rows = rows_of(np.int8, x=[x for x, _ in events], y=[y for _, y in events])
    values = rows.evaluate(parse("x * x + sum(y) + 7 * count(y) + first(y, -1) + row_index"))
    expected = [
        value * value + sum(y) + 7 * len(y) + (y[0] if y else -1) + index
        for x, y in events
        for index, value in enumerate(x)
    ]
    assert values.tolist() == expected


def test_lists_of_different_lengths_are_refused_at_the_right_entry():
    rows = rows_of(np.float32, x=[[1], [2], [3]], y=[[1], [2], []])
    with pytest.raises(sr.DataError, match="y and x differ in length at entry 2"):
        rows.evaluate(parse("y"))


@given(st.lists(st.sampled_from([0.0, 5.0, -2.0, 11.0, math.nan, math.inf]), min_size=1, max_size=6), st.booleans())
def test_each_bad_value_is_flagged_and_counted_unless_its_row_is_cut(values, required):
    rows = rows_of(np.float32, x=[[value] for value in values])
    validator = TableValidator(rows, parse("x != 11"), {})
    tally = FieldTally()
    spec = sr.FieldSpec(ge=0, le=10, required=required)
    column = validator.validated(rows.evaluate(parse("x")), spec, parse("x"), tally)

    flag_if_bad = sr.Flag.INVALID if required else sr.Flag.BAD_INPUT
    for value, result, flags in zip(values, column, validator.flags, strict=True):
        if value == 11:
            assert flags == sr.Flag.NOT_SELECTED
        elif value in (0, 5):
            assert (flags, result) == (0, value)
        else:
            assert flags == flag_if_bad
            np.testing.assert_equal(result, value if required else math.nan)
    assert tally.out_of_range == values.count(-2.0)
    assert tally.non_finite == sum(not math.isfinite(value) for value in values)


def test_an_event_number_that_overflowed_a_signed_branch_is_recovered():
    stored = np.array([3_000_000_000], np.uint32).astype(np.int32)
    assert as_identifier(stored, sr.FieldSpec(dtype="uint64"), "event").tolist() == [3_000_000_000]


def test_an_event_number_that_a_float_may_have_rounded_is_refused():
    with pytest.raises(sr.DataError, match="may not be, the exact number"):
        as_identifier(np.array([2**24], np.float32), sr.FieldSpec(dtype="uint64"), "event")
