"""A batch that is too large to hold in the process's memory, and from which any objects can be taken quickly.

`store` uses it to sort and shuffle large training sets. A batch is a table of objects, with tables "below" it, whose
rows belong to those objects: for example their particles. Only the table of objects stays in memory.
"""

import itertools
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Columns, Table, gather, offsets_of
from scouting_sr.schemas.errors import DataError

_ALIGNMENT = 64
"""In bytes, as torch aligns its own tensors. The rounding of some of its operations depends on the alignment."""


class _Records(NamedTuple):
    """Some columns of one table, as the file holds them: one record for each row.

    Fetching an object takes a little time for each of these, so a table's plain columns are stored together.
    """

    table: str
    is_label: bool
    dtype: np.dtype[np.void]
    """The type of a record, with a field for each column."""

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize

    def values_in(self, batch: Batch) -> Array:
        """Return the records of a batch."""
        columns = batch.labels[self.table] if self.is_label else batch.inputs[self.table].columns
        records = np.empty(batch.inputs[self.table].size, self.dtype)
        for name in self.dtype.names or ():
            records[name] = columns[name]
        return records

    def unpack(self, records: Array) -> Columns:
        """Return the columns that these records hold, each contiguous and aligned."""
        columns = {}
        for name in self.dtype.names or ():
            columns[name] = values = records[name]
            if not values.flags.c_contiguous:
                columns[name] = _aligned_empty(len(values), values.dtype, values.shape[1:])
                columns[name][...] = values
        return columns


class BatchOnDisk:
    """Consecutive batches as one, with the tables below the objects in a temporary file.

    Those tables, such as the particles, are nearly all of a batch's size. In the file, all that belongs to one
    object lies together, so one call of the operating system fetches it. The system keeps the file in its cache while
    it has memory to spare, so this is about as fast as taking rows from an array. A memory map is not used, since
    the pages that it has read would count towards the process's memory use.

    The file has no name, so it is gone when this object is, or when the process is killed.
    """

    def __init__(self, batches: Iterable[Batch]) -> None:
        """Write the batches to the file, holding only one at a time. There must be at least one."""
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (it lives as long as this object)
        weakref.finalize(self, self._file.close)
        columns = _GrowingColumns()
        labels = _GrowingColumns()
        meta = _GrowingColumns()
        counts = _GrowingColumns()
        for batch in batches:
            self._parents = {name: table.parent for name, table in batch.inputs.items()}
            self._labelled_tables = list(batch.labels)
            self._stored_records = list(_columns_below_objects(batch))
            columns.append(batch.objects.columns)
            labels.append(batch.labels.get(OBJECTS, {}))
            meta.append(batch.meta)
            counts.append({name: np.diff(table.offsets) for name, table in batch.inputs.items() if name != OBJECTS})
            self._write(batch)
        self._objects = Batch({OBJECTS: Table(columns.arrays())}, {OBJECTS: labels.arrays()}, meta.arrays())
        self._offsets = {name: offsets_of(count) for name, count in counts.arrays().items()}
        # An object starts in the file after the bytes of all earlier objects, summed over the columns.
        first_rows = self._first_rows(self._offsets, len(self))
        self._file_positions = np.zeros(len(self) + 1, np.int64)
        for column in self._stored_records:
            self._file_positions += first_rows[column.table] * column.row_bytes

    def __len__(self) -> int:
        return len(self._objects)

    @property
    def meta(self) -> Columns:
        return self._objects.meta

    def take(self, rows: Array) -> Batch:
        """Return these objects with everything that belongs to them, as `Batch.take` does."""
        offsets = self._offsets_below(rows)
        arrays = self._read(rows, offsets)
        inputs = {name: Table({}, offsets.get(name), parent) for name, parent in self._parents.items()}
        labels: dict[str, Columns] = {name: {} for name in self._labelled_tables}
        for column, array in zip(self._stored_records, arrays, strict=True):
            columns = labels[column.table] if column.is_label else inputs[column.table].columns
            columns |= column.unpack(array)
        objects = self._objects.take(rows, _aligned_rows)
        if OBJECTS in labels:
            labels |= objects.labels
        return Batch(inputs | objects.inputs, labels, objects.meta)

    def _read(self, rows: Array, offsets: dict[str, Array]) -> list[Array]:
        """Return the values of each file column for these objects, whose tables have these offsets."""
        arrays = [_aligned_empty(int(offsets[column.table][-1]), column.dtype, ()) for column in self._stored_records]
        buffers_by_object = self._buffers_by_object(arrays, self._first_rows(offsets, len(rows)))
        descriptor = self._file.fileno()
        # There are no buffers at all if the objects have no table below them.
        for buffers, position in zip(buffers_by_object, self._file_positions[rows].tolist(), strict=False):
            os.preadv(descriptor, buffers, position)
        return arrays

    def _write(self, batch: Batch) -> None:
        """Append the batch's tables below the objects to the file, object by object."""
        offsets = {name: table.offsets for name, table in batch.inputs.items() if name != OBJECTS}
        arrays = [column.values_in(batch) for column in self._stored_records]
        by_object = self._buffers_by_object(arrays, self._first_rows(offsets, len(batch)))
        unwritten = memoryview(b"".join(itertools.chain.from_iterable(by_object)))
        try:
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
        except OSError as error:
            raise DataError(
                f"A temporary file in {Path(tempfile.gettempdir())} cannot be written: {error.strerror}.",
                "Set TMPDIR to a local folder with more free space, or lower data.memory_mb.",
            ) from None

    def _buffers_by_object(self, arrays: list[Array], first_rows: dict[str, Array]) -> Iterator[tuple[memoryview, ...]]:
        """Yield for each object a view of the bytes that belong to it in each of the arrays."""
        per_column = []
        for column, array in zip(self._stored_records, arrays, strict=True):
            array_bytes = array.reshape(-1).view(np.uint8).data
            bounds = (first_rows[column.table] * column.row_bytes).tolist()
            # This runs once per object and column, and `map` is faster than a loop in Python.
            slices = map(slice, bounds[:-1], bounds[1:])
            per_column.append(map(array_bytes.__getitem__, slices))
        return zip(*per_column, strict=True)

    def _first_rows(self, offsets: dict[str, Array], n_objects: int) -> dict[str, Array]:
        """Return for each table, however far below the objects, each object's first row, and then the row count."""
        first_rows: dict[str, Array] = {OBJECTS: np.arange(n_objects + 1)}
        for name, table_offsets in offsets.items():
            parent = str(self._parents[name])
            first_rows[name] = table_offsets[first_rows[parent]]
        return first_rows

    def _offsets_below(self, rows: Array) -> dict[str, Array]:
        """Return the offsets that each table has once these objects are taken."""
        taken_rows = {OBJECTS: rows}
        offsets = {}
        for name, all_offsets in self._offsets.items():
            parent_rows = taken_rows[str(self._parents[name])]
            has_children = name in self._parents.values()
            if has_children:
                taken_rows[name], offsets[name] = gather(all_offsets, parent_rows)
            else:
                offsets[name] = offsets_of(all_offsets[parent_rows + 1] - all_offsets[parent_rows])
        return offsets


def _columns_below_objects(batch: Batch) -> Iterator[_Records]:
    for table in batch.inputs:
        if table == OBJECTS:
            continue
        for is_label, columns in ((False, batch.inputs[table].columns), (True, batch.labels.get(table, {}))):
            fields = [(name, values.dtype, values.shape[1:]) for name, values in columns.items()]
            # A wide column, such as the encoded features, stays by itself, so that it is read with no further copy.
            for is_wide, neighbours in itertools.groupby(fields, key=lambda field: bool(field[2])):
                for group in [[field] for field in neighbours] if is_wide else [list(neighbours)]:
                    yield _Records(table, is_label, np.dtype(group))


def _aligned_empty(rows: int, dtype: np.dtype[np.generic], row_shape: tuple[int, ...]) -> Array:
    """Return an unfilled array whose address is a multiple of `_ALIGNMENT`."""
    size = rows * int(np.prod(row_shape)) * dtype.itemsize
    padded = np.empty(size + _ALIGNMENT, np.uint8)
    start = -padded.ctypes.data % _ALIGNMENT
    return padded[start : start + size].view(dtype).reshape(rows, *row_shape)


def _aligned_rows(columns: Columns, rows: Array) -> Columns:
    """Return these rows of the columns, in aligned arrays."""
    # Without mode="clip", numpy would fill a buffer of its own first.
    return {
        name: column.take(rows, axis=0, out=_aligned_empty(len(rows), column.dtype, column.shape[1:]), mode="clip")
        for name, column in columns.items()
    }


class _GrowingColumns:
    """Columns that are joined as they come. `np.concatenate` would hold all of them twice at the end."""

    def __init__(self) -> None:
        self._bytes: dict[str, bytearray] = {}
        self._types: dict[str, tuple[np.dtype[np.generic], tuple[int, ...]]] = {}
        self._rows: dict[str, int] = {}

    def append(self, columns: Columns) -> None:
        for name, values in columns.items():
            self._bytes.setdefault(name, bytearray()).extend(values.tobytes())
            self._types[name] = values.dtype, values.shape[1:]
            self._rows[name] = self._rows.get(name, 0) + len(values)

    def arrays(self) -> Columns:
        return {
            name: np.frombuffer(self._bytes[name], dtype).reshape(self._rows[name], *row_shape)
            for name, (dtype, row_shape) in self._types.items()
        }
