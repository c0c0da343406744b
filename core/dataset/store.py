"""The dataset on disk: one Parquet file per split, table and input file, with row groups that line up."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from scouting_sr.core.dataset.ondisk import BatchOnDisk
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Columns, Table, offsets_of
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.manifest import DatasetManifest, Shard

MANIFEST = "dataset.json"
_LABEL, _META, _COUNT = "label.", "meta.", "count."

_PIECES_PER_BLOCK = 32
"""A block that is over this share of its budget waits on disk, and comes into memory in pieces of that size."""
_PIECE_MULTIPLE = 2048
"""The fits go through a block this many objects at a time, so pieces of a multiple leave their results unchanged."""

Group = tuple[Shard, int]


class ShardWriter:
    """Each batch becomes a row group in every table's file. A parent has a column with each child's row count."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._name = folder, name
        self._writers: dict[str, Any] = {}
        self._rows: list[int] = []
        self._bytes: list[int] = []

    def write(self, batch: Batch) -> None:
        if not len(batch):
            return
        size = 0
        for name, table in batch.inputs.items():
            columns = table.columns | {_LABEL + key: value for key, value in batch.labels.get(name, {}).items()}
            columns |= {
                _COUNT + key: np.diff(t.offsets).astype(np.int32) for key, t in batch.inputs.items() if t.parent == name
            }
            if name == OBJECTS:
                columns |= {_META + key: value for key, value in batch.meta.items()}
            schema = pa.schema(
                pa.field(key, pa.from_numpy_dtype(c.dtype), nullable=False) for key, c in columns.items()
            )
            if name not in self._writers:
                (self._folder / name).mkdir(parents=True, exist_ok=True)
                options = {"use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
                path = self._folder / name / f"{self._name}.parquet"
                self._writers[name] = pq.ParquetWriter(
                    pa.OSFile(str(path), "wb"), schema, compression="none", **options
                )
            arrow = pa.Table.from_arrays([_to_arrow(column) for column in columns.values()], schema=schema)
            self._writers[name].write_table(arrow, row_group_size=max(len(arrow), 1))
            size += arrow.nbytes
        self._rows.append(len(batch))
        self._bytes.append(size)

    def close(self) -> list[Shard]:
        for writer in self._writers.values():
            writer.close()
            writer.where.close()
        return [Shard(name=self._name, rows=tuple(self._rows), bytes=tuple(self._bytes))] if self._rows else []


def _to_arrow(column: Array) -> Any:
    """From the buffer, since `pa.array` would import pandas."""
    data = np.packbits(column, bitorder="little") if column.dtype == bool else np.ascontiguousarray(column)
    return pa.Array.from_buffers(pa.from_numpy_dtype(column.dtype), len(column), [None, pa.py_buffer(data)])


@dataclass(frozen=True)
class Block:
    """Some row groups of a split, in a given order. They may be in memory or on disk."""

    unsorted: Batch | BatchOnDisk
    order: Array
    piece_size: int
    """The number of objects to hold in memory at a time."""
    view: Callable[[Batch], Batch]

    def __len__(self) -> int:
        return len(self.order)

    def take(self, rows: Array | slice) -> Batch:
        return self.view(self.unsorted.take(self.order[rows]))

    def pieces(self, size: int | None = None) -> Iterator[Batch]:
        size = size or self.piece_size
        for start in range(0, len(self), size):
            yield self.take(slice(start, start + size))

    def where(self, condition: Callable[[Batch], Array]) -> "Block":
        """Return the block of the objects that meet the condition."""
        kept = np.concatenate([condition(piece) for piece in self.pieces()])
        return replace(self, order=self.order[np.flatnonzero(kept)])


class Dataset:
    def __init__(self, folder: Path, view: Callable[[Batch], Batch] = lambda batch: batch) -> None:
        """Every block goes through `view`."""
        self.folder, self._view = folder, view
        if not (folder / MANIFEST).exists():
            raise DataError(
                f"{folder.parent} holds no prepared dataset.", "Make one with sr prepare, or check the path."
            )
        self.manifest, self.checksum = DatasetManifest.load(folder / MANIFEST)

    def verify(self) -> None:
        """Read every file against its checksums, and raise if one is missing or damaged."""
        for split in self.manifest.shards:
            for group in self._groups(split):
                self._read(split, [group])

    def size(self, split: str) -> int:
        """Bytes in memory."""
        return sum(sum(shard.bytes) for shard in self.manifest.shards[split])

    def blocks(self, split: str, budget: float, rng: np.random.Generator | None = None) -> Iterator[Batch]:
        """Yield the objects of `sorted_blocks`, in their order, in pieces that are small enough to keep in memory."""
        for block in self.sorted_blocks(split, budget, rng):
            yield from block.pieces()

    def sorted_blocks(self, split: str, budget: float, rng: np.random.Generator | None = None) -> Iterator[Block]:
        """Yield the split in blocks of at most `budget` bytes, or of one row group. `rng` shuffles the row groups.

        A block is sorted by its content, so a split that fits in one does not depend on how it was prepared.
        """
        groups = self._groups(split)
        block: list[Group] = []
        used = 0
        for position in rng.permutation(len(groups)) if rng else range(len(groups)):
            shard, index = groups[position]
            if block and used + shard.bytes[index] > budget:
                yield self._block(split, block, budget)
                block, used = [], 0
            block.append((shard, index))
            used += shard.bytes[index]
        if block:
            yield self._block(split, block, budget)

    def _groups(self, split: str) -> list[Group]:
        return [(shard, index) for shard in self.manifest.shards[split] for index in range(len(shard.rows))]

    def _block(self, split: str, groups: Sequence[Group], budget: float) -> Block:
        objects = sum(shard.rows[index] for shard, index in groups)
        size = sum(shard.bytes[index] for shard, index in groups)
        piece_bytes = budget / _PIECES_PER_BLOCK
        unsorted: Batch | BatchOnDisk
        if size <= piece_bytes:
            unsorted, piece_size = self._read(split, groups), objects
        else:
            unsorted = BatchOnDisk(self._read(split, [group]) for group in groups)
            piece_size = _PIECE_MULTIPLE * max(int(objects * piece_bytes / size) // _PIECE_MULTIPLE, 1)
        meta = unsorted.meta
        order = np.lexsort((meta["row"], meta["digest"], meta["number"], meta["run"]))
        return Block(unsorted, order, piece_size, self._view)

    def _read(self, split: str, groups: Sequence[Group]) -> Batch:
        stored = {name: self._columns(split, name, groups) for name in self.manifest.parents}
        inputs = {
            name: Table(
                {key: value for key, value in stored[name].items() if not key.startswith((_LABEL, _META, _COUNT))},
                offsets_of(stored[parent][_COUNT + name]) if parent else None,
                parent,
            )
            for name, parent in self.manifest.parents.items()
        }
        labels = {name: found for name in stored if (found := _under(_LABEL, stored[name]))}
        return Batch(inputs, labels, _under(_META, stored[OBJECTS]))

    def _columns(self, split: str, table: str, groups: Sequence[Group]) -> Columns:
        parts = []
        for shard, index in groups:
            path = self.folder / split / table / f"{shard.name}.parquet"
            try:
                with path.open("rb") as stream:
                    parts.append(pq.ParquetFile(stream, page_checksum_verification=True).read_row_group(index))
            except (OSError, IndexError, pa.ArrowException) as error:
                raise DataError(f"{path} is missing or damaged ({error}).", "Prepare the dataset again.") from None
        whole = pa.concat_tables(parts)
        return {name: whole[name].to_numpy() for name in whole.column_names}


def _under(prefix: str, columns: Columns) -> Columns:
    return {key.removeprefix(prefix): value for key, value in columns.items() if key.startswith(prefix)}
