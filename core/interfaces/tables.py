"""Named tables of flat columns: the one shape in which data moves through the pipeline."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntFlag
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
Columns = dict[str, Any]
"""Equally long arrays by name: numpy arrays in the pipeline, tensors inside a network."""

OBJECTS = "objects"
BUILT = "built."
"""Before the name of a table that a builder has made."""
CORRECTED = "corrected."
"""Before the name of an object type: the table of its corrected objects, in the events of a later stage."""


class Flag(IntFlag):
    """Cautions about one object. They are written as the `flags` column."""

    OUTSIDE_RANGE = 1
    OUTSIDE_PERIOD = 2
    BAD_PARTICLES = 4
    BAD_INPUT = 8
    EMPTY_CLOUD = 16
    COPY = 32
    INVALID = 64
    NOT_SELECTED = 128


UNUSABLE = (Flag.INVALID | Flag.NOT_SELECTED).value


def offsets_of(counts: Array) -> Array:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def gather(offsets: Array, parents: Array) -> tuple[Array, Array]:
    """The rows that belong to `parents`, in that order, and their new offsets."""
    starts = offsets[parents]
    counts = offsets[parents + 1] - starts
    packed = offsets_of(counts)
    return np.repeat(starts - packed[:-1], counts) + np.arange(packed[-1]), packed


@dataclass(frozen=True)
class Table:
    """Rows `offsets[i]` to `offsets[i + 1]` belong to row i of the parent, which is an event or another table."""

    columns: Columns
    offsets: Any = None
    parent: str | None = None

    def __getitem__(self, name: str) -> Any:
        return self.columns[name]

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    @property
    def size(self) -> int:
        return len(next(iter(self.columns.values())))

    @property
    def owners(self) -> Array:
        """For each row, the row of its parent."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    @property
    def positions(self) -> Array:
        """For each row, its place among its parent's rows."""
        return np.asarray(np.arange(self.offsets[-1]) - np.repeat(self.offsets[:-1], np.diff(self.offsets)))

    def sums(self, values: Array) -> Array:
        """For each parent, the sum of its rows' values, in float64."""
        return np.where(np.diff(self.offsets) > 0, np.add.reduceat(np.append(values, 0.0), self.offsets[:-1]), 0.0)

    def sorted(self, *keys: Array) -> "Table":
        """Each parent's rows by the first key, and then by the next. None may be NaN."""
        # One sort of integers is several times as fast as sorting by each key, which is left for the ties.
        bits = (keys[0].astype(np.float32) + np.float32(0)).view(np.int32).astype(np.int64)
        packed = (self.owners << 32) + np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
        order = np.argsort(packed, kind="stable")
        same = np.diff(packed[order]) == 0
        tied = np.union1d(np.flatnonzero(same), np.flatnonzero(same) + 1)
        rows = order[tied]
        order[tied] = rows[np.lexsort([key[rows] for key in (*reversed(keys), packed)])]
        return replace(self, columns=_pick(self.columns, order))

    def of_parents(self, parents: Array) -> "Table":
        """The rows of these parents, in this order. A parent may come more than once."""
        rows, offsets = gather(self.offsets, parents)
        return Table(_pick(self.columns, rows), offsets, self.parent)

    @staticmethod
    def grouped(columns: Columns, owners: Array, parents: int) -> "Table":
        """From rows in any order, each with the row of its parent."""
        counts = np.bincount(owners, minlength=parents)
        return Table(_pick(columns, np.argsort(owners, kind="stable")), offsets_of(counts))

    def where(self, keep: Array) -> "Table":
        """The rows where `keep` is true, under the same parents."""
        if keep.all():
            return self
        rows = np.flatnonzero(keep)
        offsets = None if self.offsets is None else np.searchsorted(rows, self.offsets)
        return Table(_pick(self.columns, rows), offsets, self.parent)

    def with_columns(self, **columns: Any) -> "Table":
        return replace(self, columns=self.columns | columns)


Events = dict[str, Table]
"""The tables of a chunk of events, each with offsets into the events and a `flags` column. Rows are never removed,
so that indices between tables hold. "event" has one row per event."""


@dataclass(frozen=True)
class Batch:
    """Objects with the tables below them.

    `inputs` holds online quantities only, and is all that a network sees. `labels` holds what is learned, per table.
    `meta` holds the objects' identifiers and weights. Parents come before their children.
    """

    inputs: dict[str, Table]
    labels: dict[str, Columns] = field(default_factory=dict)
    meta: Columns = field(default_factory=dict)

    def __len__(self) -> int:
        return self.inputs[OBJECTS].size

    @property
    def objects(self) -> Table:
        return self.inputs[OBJECTS]

    def take(self, rows: Array | slice, pick: Callable[[Columns, Any], Columns] | None = None) -> "Batch":
        """These objects, with everything that belongs to them. `pick` takes rows of columns that are not numpy's."""
        pick = pick or _pick
        picks: dict[str | None, Any] = {OBJECTS: rows}
        inputs = {}
        for name, table in self.inputs.items():
            offsets = None
            if name != OBJECTS:
                parents = picks[table.parent]
                if isinstance(parents, slice):
                    bounds = table.offsets[parents.start : parents.stop + 1]
                    picks[name], offsets = slice(int(bounds[0]), int(bounds[-1])), bounds - bounds[0]
                else:
                    picks[name], offsets = gather(table.offsets, parents)
            inputs[name] = Table(pick(table.columns, picks[name]), offsets, table.parent)
        labels = {name: pick(columns, picks[name]) for name, columns in self.labels.items()}
        return Batch(inputs, labels, pick(self.meta, rows))

    def pieces(self, size: int) -> Iterator["Batch"]:
        """Consecutive views of at most `size` objects. An empty batch is its own one piece."""
        for start in range(0, max(len(self), 1), size):
            yield self.take(slice(start, min(start + size, len(self))))

    def mapped(self, convert: Callable[[Any], Any], convert_offsets: Callable[[Any], Any]) -> "Batch":
        """The same batch with its arrays converted, as to tensors."""

        def each(columns: Columns) -> Columns:
            return {name: convert(column) for name, column in columns.items()}

        inputs = {
            name: Table(each(table.columns), None if name == OBJECTS else convert_offsets(table.offsets), table.parent)
            for name, table in self.inputs.items()
        }
        return Batch(inputs, {name: each(columns) for name, columns in self.labels.items()}, each(self.meta))

    @staticmethod
    def concatenate(batches: Sequence["Batch"], xp: Any = np) -> "Batch":
        if len(batches) == 1:
            return batches[0]
        inputs = {name: concatenate_tables([batch.inputs[name] for batch in batches], xp) for name in batches[0].inputs}
        labels = {name: concatenate([batch.labels[name] for batch in batches], xp) for name in batches[0].labels}
        return Batch(inputs, labels, concatenate([batch.meta for batch in batches], xp))


def usable(table: Table) -> Array:
    """Which rows of a table that was read from a file count."""
    return np.asarray(table["flags"] & UNUSABLE == 0)


def concatenate(parts: Sequence[Mapping[str, Array]], xp: Any = np) -> Columns:
    return {name: xp.concatenate([part[name] for part in parts]) for name in parts[0]}


def concatenate_tables(tables: Sequence[Table], xp: Any = np) -> Table:
    """The rows of tables whose parents follow one another."""
    offsets = None
    if tables[0].offsets is not None:
        offsets = offsets_of(np.concatenate([np.diff(table.offsets) for table in tables]))
    return Table(concatenate([table.columns for table in tables], xp), offsets, tables[0].parent)


def _pick(columns: Columns, rows: Any) -> Columns:
    if isinstance(rows, slice):
        return {name: column[rows] for name, column in columns.items()}
    return {name: column.take(rows, axis=0) for name, column in columns.items()}
