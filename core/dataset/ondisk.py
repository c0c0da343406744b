"""A batch that is too large to hold in the process's memory, and from which any objects can be taken quickly."""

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


class _Stored(NamedTuple):
    """One column of a table below the objects."""

    table: str
    name: str
    is_label: bool
    dtype: np.dtype[np.generic]
    row_shape: tuple[int, ...]

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * int(np.prod(self.row_shape))


class BatchOnDisk:
    """Consecutive batches as one, with the tables below the objects in a temporary file.

    Those tables, such as the particle clouds, are nearly all of a batch's size. In the file, all that belongs to one
    object lies together, so one call of the operating system fetches it. The system keeps the file in its cache while
    it has memory to spare, so this is about as fast as taking rows from an array. A memory map would not do: the
    pages that it has touched count as the process's own.

    The file has no name, so it is gone when this object is, or when the process is killed.
    """

    def __init__(self, parts: Iterable[Batch]) -> None:
        """There must be at least one part. Only one is held at a time."""
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (it lives as long as this object)
        weakref.finalize(self, self._file.close)
        columns, labels, meta, counts = (_GrowingColumns() for _ in range(4))
        for part in parts:
            self._parents = {name: table.parent for name, table in part.inputs.items()}
            self._labelled = list(part.labels)
            self._stored = list(_stored_columns(part))
            columns.append(part.objects.columns)
            labels.append(part.labels.get(OBJECTS, {}))
            meta.append(part.meta)
            counts.append({name: np.diff(table.offsets) for name, table in part.inputs.items() if name != OBJECTS})
            self._write(part)
        self._objects = Batch({OBJECTS: Table(columns.arrays())}, {OBJECTS: labels.arrays()}, meta.arrays())
        self._offsets = {name: offsets_of(count) for name, count in counts.arrays().items()}
        # For each object, and for the end: its first row in each table, and where it starts in the file.
        self._first_rows = self._rows_of_objects(self._offsets, len(self))
        self._positions = np.zeros(len(self) + 1, np.int64)
        for column in self._stored:
            self._positions += self._first_rows[column.table] * column.row_bytes

    def __len__(self) -> int:
        return len(self._objects)

    @property
    def meta(self) -> Columns:
        return self._objects.meta

    def take(self, rows: Array) -> Batch:
        """Return these objects with everything that belongs to them, as `Batch.take` does."""
        offsets = self._offsets_below(rows)
        first_rows = self._rows_of_objects(offsets, len(rows))
        arrays = [_empty(int(offsets[c.table][-1]), c.dtype, c.row_shape) for c in self._stored]
        descriptor = self._file.fileno()
        for buffers, position in zip(self._by_object(arrays, first_rows), self._positions[rows].tolist(), strict=False):
            os.preadv(descriptor, buffers, position)

        inputs = {name: Table({}, offsets.get(name), parent) for name, parent in self._parents.items()}
        labels: dict[str, Columns] = {name: {} for name in self._labelled}
        for column, array in zip(self._stored, arrays, strict=True):
            (labels[column.table] if column.is_label else inputs[column.table].columns)[column.name] = array
        objects = self._objects.take(rows, _aligned_rows)
        if OBJECTS in labels:
            labels |= objects.labels
        return Batch(inputs | objects.inputs, labels, objects.meta)

    def _write(self, part: Batch) -> None:
        offsets = {name: table.offsets for name, table in part.inputs.items() if name != OBJECTS}
        arrays = [
            np.ascontiguousarray((part.labels if c.is_label else part.inputs)[c.table][c.name]) for c in self._stored
        ]
        by_object = self._by_object(arrays, self._rows_of_objects(offsets, len(part)))
        unwritten = memoryview(b"".join(buffer for buffers in by_object for buffer in buffers))
        try:
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
        except OSError as error:
            raise DataError(
                f"A temporary file in {Path(tempfile.gettempdir())} cannot be written: {error.strerror}.",
                "Set TMPDIR to a local folder with more free space, or lower data.memory_mb.",
            ) from None

    def _by_object(self, arrays: list[Array], first_rows: dict[str, Array]) -> Iterator[tuple[memoryview, ...]]:
        """For each object, the bytes of each stored column that belong to it."""
        per_column = []
        for column, array in zip(self._stored, arrays, strict=True):
            whole = array.reshape(-1).view(np.uint8).data
            bounds = (first_rows[column.table] * column.row_bytes).tolist()
            per_column.append(map(whole.__getitem__, map(slice, bounds[:-1], bounds[1:])))
        return zip(*per_column, strict=True)

    def _rows_of_objects(self, offsets: dict[str, Array], objects: int) -> dict[str, Array]:
        """For each table, the first row that belongs to each object, however far below the objects it lies."""
        first_rows: dict[str, Array] = {OBJECTS: np.arange(objects + 1)}
        for name, own in offsets.items():
            first_rows[name] = own[first_rows[str(self._parents[name])]]
        return first_rows

    def _offsets_below(self, rows: Array) -> dict[str, Array]:
        """The offsets that each table has once these objects are taken."""
        taken, offsets = {OBJECTS: rows}, {}
        for name, own in self._offsets.items():
            parents = taken[str(self._parents[name])]
            if name in self._parents.values():
                taken[name], offsets[name] = gather(own, parents)
            else:
                offsets[name] = offsets_of(own[parents + 1] - own[parents])
        return offsets


def _stored_columns(batch: Batch) -> Iterator[_Stored]:
    for table in (name for name in batch.inputs if name != OBJECTS):
        for is_label, columns in ((False, batch.inputs[table].columns), (True, batch.labels.get(table, {}))):
            for name, values in columns.items():
                yield _Stored(table, name, is_label, values.dtype, values.shape[1:])


def _empty(rows: int, dtype: np.dtype[np.generic], row_shape: tuple[int, ...]) -> Array:
    size = rows * int(np.prod(row_shape)) * dtype.itemsize
    spacious = np.empty(size + _ALIGNMENT, np.uint8)
    start = -spacious.ctypes.data % _ALIGNMENT
    return spacious[start : start + size].view(dtype).reshape(rows, *row_shape)


def _aligned_rows(columns: Columns, rows: Array) -> Columns:
    # Without mode="clip", numpy would fill a buffer of its own first.
    return {
        name: column.take(rows, axis=0, out=_empty(len(rows), column.dtype, column.shape[1:]), mode="clip")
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
