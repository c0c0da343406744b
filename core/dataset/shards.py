"""Writes batches to Parquet files and reads them back.

A shard is what one input file contributes to one split (training, validation or test). It has a file for each table,
such as the objects or their particles, at SPLIT/TABLE/SHARD.parquet. Each batch that is written becomes one Parquet row
group in every one of those files, so row groups of the same number line up. `pairing` writes shards, and `store` reads
them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Columns, Table, offsets_of
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.manifest import Shard


@dataclass(frozen=True)
class StoredTable:
    """The columns of one table's file, by their role. Only this class knows how they are named in the file.

    Attributes:
        inputs: the online quantities.
        labels: what is learned for each row.
        child_counts: for each child table, such as the particles of objects, how many of its rows belong to each row.
        meta: the identifiers and weights. Only the table of objects has them.
    """

    inputs: Columns = field(default_factory=dict)
    labels: Columns = field(default_factory=dict)
    child_counts: Columns = field(default_factory=dict)
    meta: Columns = field(default_factory=dict)

    @classmethod
    def from_batch(cls, batch: Batch, name: str) -> "StoredTable":
        """Return what is stored for one table of a batch."""
        child_counts = {
            child: np.diff(table.offsets).astype(np.int32)
            for child, table in batch.inputs.items()
            if table.parent == name
        }
        meta = batch.meta if name == OBJECTS else {}
        return cls(batch.inputs[name].columns, batch.labels.get(name, {}), child_counts, meta)

    @classmethod
    def from_file_columns(cls, columns: Columns) -> "StoredTable":
        """Sort the columns of a file by their role."""
        table = cls()
        by_prefix = table._by_prefix()
        for name, values in columns.items():
            prefix = next((prefix for prefix in by_prefix if name.startswith(prefix)), None)
            if prefix is None:
                table.inputs[name] = values
            else:
                by_prefix[prefix][name.removeprefix(prefix)] = values
        return table

    def file_columns(self) -> Columns:
        """Return all columns under the names that they have in the file."""
        columns = dict(self.inputs)
        for prefix, group in self._by_prefix().items():
            columns |= {prefix + name: values for name, values in group.items()}
        return columns

    def _by_prefix(self) -> dict[str, Columns]:
        return {"label.": self.labels, "count.": self.child_counts, "meta.": self.meta}


@dataclass(frozen=True)
class RowGroup:
    """One batch as it was written: the row group with this number in each file of a shard."""

    split: str
    """The folder that the shard is in."""
    shard: Shard
    number: int

    @property
    def n_objects(self) -> int:
        return self.shard.rows[self.number]

    @property
    def nbytes(self) -> int:
        """Its size in memory."""
        return self.shard.bytes[self.number]


class ShardWriter:
    """Writes the shard called `name` into the folder of a split, one batch at a time."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder = folder
        self._name = name
        self._table_writers: dict[str, Any] = {}
        self._group_objects: list[int] = []
        self._group_bytes: list[int] = []

    def write(self, batch: Batch) -> None:
        """Add the batch as one row group, unless it is empty."""
        if not len(batch):
            return
        nbytes = 0
        for name in batch.inputs:
            rows = _to_arrow_table(StoredTable.from_batch(batch, name).file_columns())
            if name not in self._table_writers:
                self._table_writers[name] = _new_parquet_file(_path(self._folder, name, self._name), rows.schema)
            self._table_writers[name].write_table(rows, row_group_size=max(len(rows), 1))
            nbytes += rows.nbytes
        self._group_objects.append(len(batch))
        self._group_bytes.append(nbytes)

    def close(self) -> list[Shard]:
        """Finish the files, and return the shard's entry for the manifest. There is none if nothing was written."""
        for writer in self._table_writers.values():
            writer.close()
            writer.where.close()  # This is the underlying file, which pyarrow leaves open.
        if not self._group_objects:
            return []
        return [Shard(name=self._name, rows=tuple(self._group_objects), bytes=tuple(self._group_bytes))]


def read_batch(folder: Path, parents: Mapping[str, str | None], groups: Sequence[RowGroup]) -> Batch:
    """Return some row groups as one batch. Raises `DataError` if a file is missing or fails its checksums.

    Args:
        folder: the folder of the dataset.
        parents: the name of each table, with that of the table that its rows belong to.
        groups: the row groups, in the order wanted.
    """
    stored = {name: _read_table(folder, name, groups) for name in parents}
    inputs = {}
    for name, parent in parents.items():
        offsets = offsets_of(stored[parent].child_counts[name]) if parent else None
        inputs[name] = Table(stored[name].inputs, offsets, parent)
    labels = {name: table.labels for name, table in stored.items() if table.labels}
    return Batch(inputs, labels, stored[OBJECTS].meta)


def _read_table(folder: Path, table: str, groups: Sequence[RowGroup]) -> StoredTable:
    parts = []
    for group in groups:
        path = _path(folder / group.split, table, group.shard.name)
        try:
            with path.open("rb") as stream:
                parts.append(pq.ParquetFile(stream, page_checksum_verification=True).read_row_group(group.number))
        except (OSError, IndexError, pa.ArrowException) as error:
            raise DataError(f"{path} is missing or damaged ({error}).", "Prepare the dataset again.") from None
    rows = pa.concat_tables(parts)
    return StoredTable.from_file_columns({name: rows[name].to_numpy() for name in rows.column_names})


def _path(folder: Path, table: str, shard: str) -> Path:
    return folder / table / f"{shard}.parquet"


def _new_parquet_file(path: Path, schema: Any) -> Any:
    """Return a writer that neither compresses nor encodes, because training may read the file in every epoch."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return pq.ParquetWriter(
        pa.OSFile(str(path), "wb"),
        schema,
        compression="none",
        use_dictionary=False,
        write_statistics=False,
        write_page_checksum=True,
    )


def _to_arrow_table(columns: Columns) -> Any:
    fields = [pa.field(name, pa.from_numpy_dtype(values.dtype), nullable=False) for name, values in columns.items()]
    return pa.Table.from_arrays([_to_arrow(values) for values in columns.values()], schema=pa.schema(fields))


def _to_arrow(column: Array) -> Any:
    """Return the column as an Arrow array. `pa.array` would do the same, but it imports pandas, which is slow."""
    data = np.packbits(column, bitorder="little") if column.dtype == bool else np.ascontiguousarray(column)
    return pa.Array.from_buffers(pa.from_numpy_dtype(column.dtype), len(column), [None, pa.py_buffer(data)])
