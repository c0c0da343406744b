"""Evaluates a layout's expressions on the rows of one table, such as the tracks of a chunk of events.

A layout is the TOML file that gives each field as an expression of branches, such as "Track_pt / 1000". A row is one
object, and an entry is one event of the file. A branch with one value per event is repeated for each row, so that it
can be combined with list branches. `EventReader` makes a `TableRows` for each table of each chunk that it reads.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from scouting_sr.core.expressions import Expression
from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.io.columns import Chunk
from scouting_sr.core.io.layouts.binder import ROW_INDEX
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.tally import EXAMPLES

_ROWS_SEARCHED = 1000
"""An error message quotes a few entry numbers as examples. They are taken from at most this many bad rows."""


class TableRows:
    """The rows of one table in a chunk.

    Args:
        chunk: the branches of some consecutive events.
        constants: the layout's named numbers, which expressions may use.
        defining: the expressions of the table's required fields. The first list branch in them gives the number of
            rows in each event. If they have no list branch, the table has one row per event.
        table: the table's name, for messages.

    Attributes:
        offsets: where each event's rows start, of shape (events + 1,).
        size: the number of rows.
    """

    def __init__(
        self, chunk: Chunk, constants: Mapping[str, float], defining: Sequence[Expression], table: str
    ) -> None:
        self._chunk = chunk
        self._constants = constants
        self._table = table
        self._list_branch: str | None = None
        self.offsets: Array = np.arange(chunk.size + 1)
        for name in (name for expression in defining for name in expression.row_names if name in chunk.columns):
            offsets = chunk.columns[name].offsets
            if offsets is not None:
                self._list_branch = name
                self.offsets = offsets
                break
        self.size = int(self.offsets[-1])

    def evaluate(self, expression: Expression) -> Array:
        """Return an expression's value for each row.

        A bare branch keeps its type. Arithmetic is done in 64 bits, so that small integers cannot overflow.
        """
        lookup = self._values if expression.is_name else self._values_in_64_bits
        values = np.asarray(expression(lookup, np, self._reduce))
        return values if values.ndim else np.full(self.size, values)

    def has_finite_branches(self, expression: Expression) -> Array:
        """Return for each row whether all the branches that an expression reads are finite."""
        finite = np.ones(self.size, bool)
        for name in expression.row_names:
            finite &= np.isfinite(self._values(name))
        return finite

    def per_row(self, per_event: Array) -> Array:
        """Repeat each event's value for its rows."""
        return np.repeat(per_event, np.diff(self.offsets)) if self._list_branch else per_event

    def example_entries(self, rows: Array) -> list[int]:
        """Return the numbers of the first few entries of the file that hold these rows."""
        return example_entries(self._chunk, self.offsets, rows)

    def _values(self, name: str) -> Any:
        """Return what a name in an expression stands for: a constant, or one value per row."""
        if name in self._constants:
            return self._constants[name]
        if name == ROW_INDEX:
            return np.arange(self.size) - self.per_row(self.offsets[:-1])
        values, offsets = self._chunk.columns[name]
        if offsets is None:
            return self.per_row(values)
        if not self._list_branch:
            raise DataError(
                f"{self._chunk.source}: {name} is a list, and the table '{self._table}' has one value per entry.",
                f"Use count({name}), sum({name}) or first({name}, 0), or another branch.",
            )
        if not np.array_equal(offsets, self.offsets):
            # Offset i is the end of event i - 1.
            entry = self._chunk.first + int(np.argmax(offsets != self.offsets)) - 1
            raise DataError(
                f"{self._chunk.source}: {name} and {self._list_branch} differ in length at entry {entry}.",
                f"The fields of the table '{self._table}' must come from one collection. Correct the layout.",
            )
        return values

    def _values_in_64_bits(self, name: str) -> Any:
        return in_64_bits(self._values(name))

    def _reduce(self, function: str, argument: Expression, default: Any) -> Array:
        """Evaluate count(x), sum(x) or first(x, default) in each event. The list x may be of another collection."""
        argument_rows = TableRows(self._chunk, self._constants, [argument], argument.text)
        counts = np.diff(argument_rows.offsets)
        if function == "count":
            return self.per_row(counts)
        values = argument_rows.evaluate(argument)
        if function == "sum":
            event_of_value = np.repeat(np.arange(len(counts)), counts)
            return self.per_row(np.bincount(event_of_value, values, len(counts)))
        # The appended zero gives empty events at the end of the chunk something to point at.
        first_values = np.append(values, 0)[argument_rows.offsets[:-1]]
        return np.where(self.per_row(counts > 0), self.per_row(first_values), default)


def in_64_bits(values: Any) -> Any:
    """Return an array as float64 or int64. Booleans, uint64 and plain numbers stay as they are."""
    if not isinstance(values, np.ndarray) or values.dtype in (np.uint64, np.bool_):
        return values
    return values.astype(np.float64 if values.dtype.kind == "f" else np.int64, copy=False)


def example_entries(chunk: Chunk, offsets: Array, rows: Array) -> list[int]:
    """Return the numbers of the first few entries of the file that hold these rows of a table with these offsets."""
    events = np.searchsorted(offsets, rows[:_ROWS_SEARCHED], side="right") - 1
    entries = chunk.first + np.unique(events)
    return list(entries[:EXAMPLES].tolist())
