"""The dataset on disk: one Parquet file per split, table and input file, with row groups that line up."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Columns, Table, offsets_of
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.manifest import DatasetManifest, Shard

MANIFEST = "dataset.json"
_LABEL, _META, _COUNT = "label.", "meta.", "count."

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


class Dataset:
    def __init__(self, folder: Path, view: Callable[[Batch], Batch] = lambda batch: batch) -> None:
        """Every block goes through `view`."""
        self.folder, self._view = folder, view
        if not (folder / MANIFEST).exists():
            raise DataError(
                f"{folder.parent} holds no prepared dataset.", "Make one with sr prepare, or check the path."
            )
        self.manifest, self.checksum = DatasetManifest.load(folder / MANIFEST)

    def is_whole_for(self, request: str) -> bool:
        """Whether it was made for this request, and still has all its files."""
        shards = [(split, shard.name) for split, found in self.manifest.shards.items() for shard in found]
        paths = (
            self.folder / split / table / f"{name}.parquet" for split, name in shards for table in self.manifest.parents
        )
        return self.manifest.request == request and all(path.exists() for path in paths)

    def size(self, split: str) -> int:
        """Bytes in memory."""
        return sum(sum(shard.bytes) for shard in self.manifest.shards[split])

    def blocks(self, split: str, budget: float, rng: np.random.Generator | None = None) -> Iterator[Batch]:
        """The split in blocks of at most `budget` bytes, or of one row group. `rng` shuffles the row groups.

        A block is sorted by its content, so a split that fits in one does not depend on how it was prepared.
        """
        groups = [(shard, index) for shard in self.manifest.shards[split] for index in range(len(shard.rows))]
        block: list[Group] = []
        used = 0
        for position in rng.permutation(len(groups)) if rng else range(len(groups)):
            shard, index = groups[position]
            if block and used + shard.bytes[index] > budget:
                yield self._block(split, block)
                block, used = [], 0
            block.append((shard, index))
            used += shard.bytes[index]
        if block:
            yield self._block(split, block)

    def _block(self, split: str, groups: Sequence[Group]) -> Batch:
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
        meta = _under(_META, stored[OBJECTS])
        order = np.lexsort((meta["row"], meta["digest"], meta["number"], meta["run"]))
        return self._view(Batch(inputs, labels, meta).take(order))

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
