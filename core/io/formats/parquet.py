"""`ParquetSource`, which reads the events of a Parquet file. `DataFile.source` creates it.

A Parquet file is divided into row groups, and stores one "leaf" column for each innermost field of a record. pyarrow
decodes the leaves in batches of rows. Batches are gathered into runs of events, called parts, which `chunking` cuts
into chunks. `handles` maps each requested name to the path of its field, such as ("Track", "pt").
"""

from collections.abc import Iterator, Mapping
from typing import Any

import awkward as ak
import pyarrow as pa
import pyarrow.parquet

from scouting_sr.core.io.chunking import CHUNK_BYTES, PART_BYTES, Part
from scouting_sr.core.io.columns import to_column
from scouting_sr.core.io.sources import NestedSource
from scouting_sr.core.io.storage import Storage, StorageStream
from scouting_sr.schemas.errors import DataError

_CAUTIOUS_ROWS = 256
"""Rows decoded at a time in a large row group. Few, since the group's largest events may all lie together."""
_VALUE_BYTES = 8
"""The size assumed for a decoded value, which is that of the widest type."""


def open_parquet(storage: Storage) -> Any:
    """Return pyarrow's reader for the file, set to read in small parts and to verify the pages' checksums."""
    # Without a buffer of a set size, pyarrow reads a column of a row group whole.
    return pyarrow.parquet.ParquetFile(
        StorageStream(storage), pre_buffer=False, buffer_size=PART_BYTES, page_checksum_verification=True
    )


class ParquetSource(NestedSource):
    """The events of a Parquet file, one per row. Only the columns that are asked for are read."""

    def __init__(self, name: str, file: Any) -> None:
        self._file = file
        self._schema = file.schema_arrow
        super().__init__(name, file.metadata.num_rows, ak.from_arrow_schema(self._schema))

    def _streams(self, handles: Mapping[str, Any], size: int) -> list[Iterator[Part]]:
        leaves = self._leaves(handles)
        columns = [self._file.schema.column(leaf).path for leaf in leaves]
        batches = self._file.iter_batches(self._batch_rows(leaves, size), columns=columns, use_threads=False)
        return [(self._part(handles, group) for group in _grouped(batches, size))]

    def _leaves(self, handles: Mapping[str, Any]) -> list[int]:
        """Return the numbers of the stored columns that hold these fields, and not the other fields of a record."""
        paths = [(field.name, *inner) for field in self._schema for inner in _leaf_paths(field.type)]
        leaves: set[int] = set()
        # A leaf is needed if its path starts with the wanted path, or the other way round.
        for wanted in handles.values():
            if self._schema.names.count(wanted[0]) > 1:
                raise DataError(f"{self.name} has several columns named {wanted[0]}.", "Give each its own name.")
            leaves.update(leaf for leaf, path in enumerate(paths) if path[: len(wanted)] == wanted[: len(path)])
        return sorted(leaves)

    def _batch_rows(self, leaves: list[int], size: int) -> int:
        """Return how many rows can be decoded at once.

        The memory is estimated from the number of values. The byte sizes that the file records are of no use, since
        encoded values can be thousands of times smaller than decoded ones.
        """
        rows = max(size, _CAUTIOUS_ROWS)
        for number in range(self._file.num_row_groups):
            group = self._file.metadata.row_group(number)
            group_bytes = _VALUE_BYTES * sum(group.column(leaf).num_values for leaf in leaves)
            if group_bytes > CHUNK_BYTES:
                rows = min(rows, _CAUTIOUS_ROWS)
            if group_bytes:
                # A batch can span several row groups, so the bytes per row of a small group limit it too.
                rows = min(rows, max(CHUNK_BYTES * group.num_rows // group_bytes, 1))
        return rows

    def _part(self, handles: Mapping[str, Any], batches: list[Any]) -> Part:
        """Convert Arrow batches to flat columns. `batches` is emptied, so that their memory is freed."""
        table = pa.Table.from_batches(batches)
        batches.clear()
        outer_names = {path[0] for path in handles.values()}
        arrays = {outer: ak.from_arrow(_contiguous(table[outer])) for outer in outer_names}
        return {
            name: to_column(self.name, name, arrays[outer][inner[0]] if inner else arrays[outer])
            for name, (outer, *inner) in handles.items()
        }


def _contiguous(column: Any) -> Any:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _leaf_paths(arrow_type: Any) -> list[tuple[str, ...]]:
    """Return the names of the record fields that lead to each stored column of an Arrow type."""
    if isinstance(arrow_type, pa.BaseExtensionType):
        # pyarrow cannot read only some fields of such a type.
        return [()] * len(_leaf_paths(arrow_type.storage_type))
    children = [arrow_type.field(number) for number in range(arrow_type.num_fields)]
    if pa.types.is_struct(arrow_type):
        return [(child.name, *path) for child in children for path in _leaf_paths(child.type)]
    return [path for child in children for path in _leaf_paths(child.type)] if children else [()]


def _grouped(batches: Iterator[Any], rows: int) -> Iterator[list[Any]]:
    """Gather small batches, since converting one costs the same whatever its size."""
    group: list[Any] = []
    group_rows = 0
    group_bytes = 0
    for batch in batches:
        group.append(batch)
        group_rows += batch.num_rows
        group_bytes += batch.get_total_buffer_size()
        if group_rows >= rows or group_bytes >= CHUNK_BYTES // 2:
            yield group
            group = []
            group_rows = 0
            group_bytes = 0
    if group:
        yield group
