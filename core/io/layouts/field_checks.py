"""Validates the values of each field against its declared range, and flags the rows that fail.

`EventReader` calls this for each table (such as the objects or the tracks) of each chunk of events. A field's `spec`
gives its valid range and whether it is required, and its `tally` counts the faults found in the file so far. `where` is
the cut on rows that the user gave in the layout, the TOML file that says how each field is read from branches.

A bad optional value becomes NaN, and its row gets the flag BAD_INPUT. A bad required value stays as it is, and its row
gets INVALID. A row that fails `where`, or whose required value the layout marks as missing, gets NOT_SELECTED.
"""

from collections.abc import Mapping

import numpy as np

from scouting_sr.core.expressions import Expression
from scouting_sr.core.interfaces.tables import Array, Events, Flag
from scouting_sr.core.io.layouts.rows import TableRows, in_64_bits
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.fields import LARGEST, FieldSpec
from scouting_sr.schemas.tally import FieldTally


class TableValidator:
    """Validates the columns of one table in a chunk, one after another.

    Args:
        rows: the table's rows.
        where: the layout's cut on the rows, if it has one.
        earlier_tables: the tables that have been read already, into which an index may point.

    Attributes:
        flags: the `Flag` bits of each row, so far.
    """

    def __init__(self, rows: TableRows, where: Expression | None, earlier_tables: Events) -> None:
        self._rows = rows
        self._earlier_tables = earlier_tables
        self._is_selected: Array | None = None
        self.flags = np.zeros(rows.size, np.uint8)
        if where is not None:
            condition = rows.evaluate(where)
            self._is_selected = (condition != 0) & ~np.isnan(condition)
            self.flags[~self._is_selected] = Flag.NOT_SELECTED

    def selected(self, values: Array) -> Array:
        """Return the values of the rows that pass `where`."""
        return values if self._is_selected is None else values[self._is_selected]

    def validated(self, values: Array, spec: FieldSpec, expression: Expression, tally: FieldTally) -> Array:
        """Return a column that `expression` gave, with bad optional values as NaN. Count its faults in `tally`."""
        selected = self.selected(values)
        tally.values += len(selected)
        if not len(selected):
            return values
        # Nearly every column is valid, so first check only its minimum and maximum. Both are NaN if any value is.
        low = selected.min()
        high = selected.max()
        usual = largest_usual_value(spec)
        if usual and not -usual <= low <= high <= usual:
            magnitudes = np.abs(selected)
            # Values beyond LARGEST are treated like infinity, and say nothing about the unit.
            tally.unusual += int(np.count_nonzero((magnitudes > usual) & (magnitudes < LARGEST)))
        # A field with `row_of` holds a row number in that other table, and the row must exist in the same event.
        indexed_table = self._earlier_tables.get(spec.row_of) if spec.row_of else None
        if spec.accepts(low) and spec.accepts(high) and indexed_table is None:
            return values

        is_bad = ~spec.accepts(values)
        if indexed_table is not None:
            rows_available = self._rows.per_row(np.diff(indexed_table.offsets))
            is_bad |= (values >= rows_available) | (values != np.floor(values))
        if self._is_selected is not None:
            is_bad &= self._is_selected
        return self._flag_bad_values(values, is_bad, spec, expression, tally) if is_bad.any() else values

    def computed(self, spec: FieldSpec, formula: Expression, columns: Mapping[str, Array]) -> Array:
        """Return a column that is computed from other fields. An optional one is NaN where it is out of range."""
        arguments = {name: in_64_bits(columns[name]) for name in formula.names}
        values = as_float_column(np.asarray(formula(arguments)), spec)
        is_bad = ~spec.accepts(values)
        if not spec.required:
            return np.where(is_bad, np.nan, values)
        is_selected = (self.flags & Flag.NOT_SELECTED.value) == 0
        self.flags[is_bad & is_selected] |= Flag.INVALID.value
        return values

    def _flag_bad_values(
        self, values: Array, is_bad: Array, spec: FieldSpec, expression: Expression, tally: FieldTally
    ) -> Array:
        """Count and flag the bad values. Values that the layout's expression sets to `missing` are not errors."""
        is_missing = np.zeros_like(is_bad)
        if expression.marks_missing:
            # A NaN that comes out of finite branches is taken to be the constant `missing`.
            is_missing = is_bad & np.isnan(values) & self._rows.has_finite_branches(expression)
        invalid_rows = np.flatnonzero(is_bad & ~is_missing)
        n_out_of_range = int(np.count_nonzero(np.abs(values[invalid_rows]) <= LARGEST))
        faults = FieldTally(
            non_finite=len(invalid_rows) - n_out_of_range,
            out_of_range=n_out_of_range,
            missing=int(is_missing.sum()),
            first_entries=self._rows.example_entries(invalid_rows),
        )
        tally.add(faults)
        if spec.required:
            self.flags[is_missing] |= Flag.NOT_SELECTED.value
            self.flags[invalid_rows] |= Flag.INVALID.value
            return values
        self.flags[invalid_rows] |= Flag.BAD_INPUT.value
        return np.where(is_bad, np.nan, values)


def largest_usual_value(spec: FieldSpec) -> float | None:
    """Return the magnitude above which many values suggest a wrong unit. For an angle it is the end of its range."""
    if spec.usual:
        return spec.usual
    return spec.le if spec.unit == "rad" else None


def as_float_column(values: Array, spec: FieldSpec) -> Array:
    """Return values as float32, or float64 if the field asks for it. Integers too, so that they can be NaN."""
    with np.errstate(over="ignore"):
        return values.astype(np.float64 if spec.dtype == "float64" else np.float32, copy=False)


def as_identifier(values: Array, spec: FieldSpec, description: str) -> Array:
    """Return run, luminosity block or event numbers exactly, as uint64. `description` names them in an error.

    A signed branch that has overflowed is read as the unsigned number that was stored in it.
    """
    if values.dtype.kind == "i":
        values = values.view(f"u{values.dtype.itemsize}")
    elif values.dtype.kind == "f":
        exact_below = 2.0 ** (np.finfo(values.dtype).nmant + 1)
        is_exact = (values >= 0) & (values < exact_below) & (values == np.floor(values))
        if not is_exact.all():
            raise DataError(
                f"{description} is a {values.dtype} that is not, or may not be, the exact number.",
                "Use an integer branch, or leave the identifiers out of the layout.",
            )
    # `le` ("less or equal") is the upper end of the field's valid range.
    if spec.le is not None and values.max(initial=0) > spec.le:
        cause = f"{description} reaches {values.max()}, above {spec.le:.0f}."
        raise DataError(cause, "Check the branch in the layout.")
    return values.astype(np.uint64, copy=False)
