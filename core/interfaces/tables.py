"""`Table` and `Batch`: the containers of named, flat columns in which all data move through the package.

A jagged collection, such as the particles of each object, is stored flat. An array of offsets says which rows belong to
which parent, as in NanoAOD and awkward.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntFlag
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
"""A numpy array of any type."""

Columns = dict[str, Any]
"""Equally long arrays by name. They are numpy arrays in the pipeline, and torch tensors inside a network."""

OBJECTS = "objects"
"""The name of a batch's top table, which has one row for each object."""

BUILT = "built."
"""In `Events`, the name prefix of a table that was computed by a `Builder` and not read from a file."""

CORRECTED = "corrected."
"""In `Events`, the name prefix of a table of objects that an earlier model has corrected, as in "corrected.NAME"."""


PAIRED = "paired"
"""In a batch that also holds objects with no labels, the column of `meta` that is true for those with labels."""

MATCHED = "matched"
"""The column of `meta` that says whether an object has an offline partner, if the task learns from those without one.

It differs from "paired" only for an object that fails the training selection, which has a partner and no labels.
"""

OUTPUT_FLAGS = np.uint16
"""The type of the flags that a model writes. The flags of a table that is read from a file fit into one byte."""


class Flag(IntFlag):
    """The bits of an object's `flags` column. docs/apply.md explains each."""

    OUTSIDE_RANGE = 1  # An input is beyond its training range.
    OUTSIDE_PERIOD = 2  # The event is outside the time span of the training data.
    BAD_PARTICLES = 4  # One of the object's particles was invalid.
    BAD_INPUT = 8  # An optional input was invalid or unexpectedly missing.
    EMPTY_CLOUD = 16  # There is no particle around the object.
    COPY = 32  # The object duplicates one of higher pt.
    INVALID = 64  # A required field is invalid.
    NOT_SELECTED = 128  # The row is of another object type, or fails the selection.
    LIKELY_UNMATCHED = 256  # The probability of an offline partner is below one half.


UNUSABLE = (Flag.INVALID | Flag.NOT_SELECTED).value
"""A row with either of these flags must be skipped."""


def offsets_of(counts: Array) -> Array:
    """Return the offsets of a table whose parents have these numbers of rows.

    >>> offsets_of(np.array([2, 0, 1])).tolist()
    [0, 2, 2, 3]
    """
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def gather(offsets: Array, parents: Array) -> tuple[Array, Array]:
    """Return the numbers of the rows that belong to `parents`, in that order, and the offsets of those rows."""
    old_starts = offsets[parents]
    counts = offsets[parents + 1] - old_starts
    new_offsets = offsets_of(counts)
    shift = np.repeat(old_starts - new_offsets[:-1], counts)
    return shift + np.arange(new_offsets[-1]), new_offsets


@dataclass(frozen=True)
class Table:
    """Flat columns whose rows are grouped under parents. A parent is an event, or a row of another table.

    Attributes:
        columns: one array for each field, all of one length.
        offsets: (parents + 1,). Rows `offsets[i]` up to `offsets[i + 1]` belong to parent i. The top table of a
            batch has None.
        parent: in a batch, the name of the table whose rows are the parents.

    >>> particles = Table({"pt": np.array([5.0, 7.0, 2.0])}, offsets=np.array([0, 2, 2, 3]))
    >>> particles.owners.tolist()
    [0, 0, 2]
    >>> particles.sums(particles["pt"]).tolist()
    [12.0, 0.0, 2.0]
    >>> particles.where(particles["pt"] > 3).offsets.tolist()
    [0, 2, 2, 2]
    """

    columns: Columns
    offsets: Any = None
    parent: str | None = None

    def __getitem__(self, name: str) -> Any:
        return self.columns[name]

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(next(iter(self.columns.values())))

    @property
    def owners(self) -> Array:
        """For each row, the number of its parent."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    @property
    def positions(self) -> Array:
        """For each row, its position among the rows of its parent, counted from 0."""
        first_of_parent = np.repeat(self.offsets[:-1], np.diff(self.offsets))
        return np.asarray(np.arange(self.offsets[-1]) - first_of_parent)

    def sums(self, values: Array) -> Array:
        """Return for each parent the sum of `values` over its rows, in float64."""
        # reduceat needs every start to be a valid row, and gives that row's value for a parent without rows.
        sums = np.add.reduceat(np.append(values, 0.0), self.offsets[:-1])
        return np.where(np.diff(self.offsets) > 0, sums, 0.0)

    def sorted(self, *keys: Array) -> "Table":
        """Return the table with each parent's rows in rising order of the first key. Later keys break ties.

        No key may be NaN.
        """
        # The parent and the first key are packed into one integer, since one sort of integers is several times as
        # fast as a sort by several keys. Only the rows that tie are then sorted by all the keys.
        parent_then_key = (self.owners << 32) + _sortable_bits(keys[0])
        order = np.argsort(parent_then_key, kind="stable")
        equal_to_next = np.flatnonzero(np.diff(parent_then_key[order]) == 0)
        tied = np.union1d(equal_to_next, equal_to_next + 1)
        tied_rows = order[tied]
        order[tied] = tied_rows[np.lexsort([key[tied_rows] for key in (*reversed(keys), parent_then_key)])]
        return replace(self, columns=_take_rows(self.columns, order))

    def of_parents(self, parents: Array) -> "Table":
        """Return the rows of these parents, in this order. A parent may be named more than once."""
        rows, offsets = gather(self.offsets, parents)
        return Table(_take_rows(self.columns, rows), offsets, self.parent)

    @staticmethod
    def grouped(columns: Columns, owners: Array, parents: int) -> "Table":
        """Make a table from rows in any order.

        Args:
            columns: the rows.
            owners: for each row, the number of its parent.
            parents: how many parents there are.
        """
        counts = np.bincount(owners, minlength=parents)
        return Table(_take_rows(columns, np.argsort(owners, kind="stable")), offsets_of(counts))

    def where(self, keep: Array) -> "Table":
        """Return the rows where the mask `keep` is true. The parents stay, even those that lose all their rows."""
        if keep.all():
            return self
        rows = np.flatnonzero(keep)
        offsets = None if self.offsets is None else np.searchsorted(rows, self.offsets)
        return Table(_take_rows(self.columns, rows), offsets, self.parent)

    def with_columns(self, **columns: Any) -> "Table":
        """Return a copy of the table with these columns added or replaced."""
        return replace(self, columns=self.columns | columns)


Events = dict[str, Table]
"""The tables of the events that are read at one time, by name, such as "online", "offline" and "tracks".

Each has offsets into the events, and a `flags` column. Rows are never removed, so indices between tables stay valid.
The table "event" has one row for each event.
"""


@dataclass(frozen=True)
class Batch:
    """Objects, with the tables whose rows belong to them, such as their particles.

    Attributes:
        inputs: the tables of online quantities, which are all that a network sees. "objects" is the first, and a
            parent comes before its children.
        labels: what is learned, for each table that has labels.
        meta: the objects' event identifiers, weights and flags.
    """

    inputs: dict[str, Table]
    labels: dict[str, Columns] = field(default_factory=dict)
    meta: Columns = field(default_factory=dict)

    def __len__(self) -> int:
        return self.inputs[OBJECTS].size

    @property
    def objects(self) -> Table:
        """The table with one row for each object."""
        return self.inputs[OBJECTS]

    def take(self, rows: Array | slice, pick: Callable[[Columns, Any], Columns] | None = None) -> "Batch":
        """Return these objects, with everything that belongs to them.

        Args:
            rows: the numbers of the objects, or a slice with both ends given.
            pick: takes rows out of columns, for columns that are not numpy arrays.
        """
        take_rows = pick or _take_rows
        rows_by_table: dict[str | None, Any] = {OBJECTS: rows}
        inputs = {}
        for name, table in self.inputs.items():
            offsets = None
            if name != OBJECTS:
                rows_by_table[name], offsets = _rows_of_parents(table.offsets, rows_by_table[table.parent])
            inputs[name] = Table(take_rows(table.columns, rows_by_table[name]), offsets, table.parent)
        labels = {name: take_rows(columns, rows_by_table[name]) for name, columns in self.labels.items()}
        return Batch(inputs, labels, take_rows(self.meta, rows))

    def pieces(self, size: int) -> Iterator["Batch"]:
        """Yield consecutive views of at most `size` objects. An empty batch gives one empty piece."""
        for start in range(0, max(len(self), 1), size):
            yield self.take(slice(start, min(start + size, len(self))))

    def mapped(self, convert: Callable[[Any], Any], convert_offsets: Callable[[Any], Any]) -> "Batch":
        """Return the batch with its columns and its offsets converted, for example to tensors."""

        def converted(columns: Columns) -> Columns:
            return {name: convert(column) for name, column in columns.items()}

        inputs = {}
        for name, table in self.inputs.items():
            offsets = None if name == OBJECTS else convert_offsets(table.offsets)
            inputs[name] = Table(converted(table.columns), offsets, table.parent)
        labels = {name: converted(columns) for name, columns in self.labels.items()}
        return Batch(inputs, labels, converted(self.meta))

    @staticmethod
    def concatenate(batches: Sequence["Batch"], xp: Any = np) -> "Batch":
        """Join batches with the same tables. `xp` is the module of their arrays, numpy or torch."""
        if len(batches) == 1:
            return batches[0]
        inputs = {name: concatenate_tables([batch.inputs[name] for batch in batches], xp) for name in batches[0].inputs}
        labels = {name: concatenate([batch.labels[name] for batch in batches], xp) for name in batches[0].labels}
        return Batch(inputs, labels, concatenate([batch.meta for batch in batches], xp))


def usable(table: Table) -> Array:
    """Return the mask of the rows that are neither invalid nor deselected, for a table that was read from a file."""
    return np.asarray(table["flags"] & UNUSABLE == 0)


def concatenate(parts: Sequence[Mapping[str, Array]], xp: Any = np) -> Columns:
    """Join dictionaries of columns, column by column. `xp` is the module of the arrays, numpy or torch."""
    return {name: xp.concatenate([part[name] for part in parts]) for name in parts[0]}


def concatenate_tables(tables: Sequence[Table], xp: Any = np) -> Table:
    """Join tables, such as those of consecutive chunks. The parents of each follow those of the one before."""
    offsets = None
    if tables[0].offsets is not None:
        offsets = offsets_of(np.concatenate([np.diff(table.offsets) for table in tables]))
    return Table(concatenate([table.columns for table in tables], xp), offsets, tables[0].parent)


def _rows_of_parents(offsets: Array, parents: Array | slice) -> tuple[Array | slice, Array]:
    """Like `gather`, but a slice of parents gives a slice of rows, which needs no copy."""
    if isinstance(parents, slice):
        bounds = offsets[parents.start : parents.stop + 1]
        return slice(int(bounds[0]), int(bounds[-1])), bounds - bounds[0]
    return gather(offsets, parents)


def _take_rows(columns: Columns, rows: Any) -> Columns:
    if isinstance(rows, slice):
        return {name: column[rows] for name, column in columns.items()}
    return {name: column.take(rows, axis=0) for name, column in columns.items()}


def _sortable_bits(values: Array) -> Array:
    """Return integers of at most 32 bits that are in the same order as the values rounded to float32."""
    without_negative_zero = values.astype(np.float32) + np.float32(0)
    bits = without_negative_zero.view(np.int32).astype(np.int64)
    # A float is a sign bit and a magnitude. Negating the magnitude of the negative ones puts them in order.
    return np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
