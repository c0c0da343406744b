"""Writing events as a NanoAOD-style TTree, or as Parquet with the same column names."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import awkward as ak
import numpy as np
import uproot

from scouting_sr.core.interfaces.tables import Array, Table
from scouting_sr.core.io.columns import Column, to_column
from scouting_sr.core.io.files import DataFile

TREE = "Events"
PROVENANCE = "sr_provenance"
SEAL = "sr_seal"


def to_awkward(table: Table) -> Any:
    """A list of records for each parent."""
    contents = [ak.contents.NumpyArray(column) for column in table.columns.values()]
    records = ak.contents.RecordArray(contents, list(table.columns))
    return ak.Array(ak.contents.ListOffsetArray(ak.index.Index64(table.offsets), records))


class TreeWriter:
    """The first call of `write` fixes the branches, so it must be made even for no events.

    A `seal` is stored as plain text at the start of the file, and once more by `describe`. It can therefore be found
    in a file that is too damaged to open.
    """

    suffix = ".root"
    compression = uproot.ZSTD(1)

    def __init__(self, path: Path, seal: str = "") -> None:
        self._stream = path.open("w+b")
        self._file = uproot.recreate(self._stream, compression=self.compression)
        self._tree: Any = None
        self._seal = seal
        self._write_seal(SEAL)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._stream:
            self._file.close()

    def write(self, scalars: Mapping[str, Array], collections: Mapping[str, Table]) -> None:
        arrays = {**scalars, **{name: to_awkward(table) for name, table in collections.items()}}
        if self._tree is None:
            types = {name: a.dtype if isinstance(a, np.ndarray) else a.type.content for name, a in arrays.items()}
            self._tree = self._file.mktree(TREE, types)  # Assigning to the file would make an RNTuple.
        if len(next(iter(arrays.values()))):
            self._tree.extend(arrays)

    def describe(self, provenance: Mapping[str, Any]) -> None:
        self._file[PROVENANCE] = json.dumps(provenance)
        self._write_seal(f"{SEAL}_copy")

    def _write_seal(self, key: str) -> None:
        if self._seal:
            self._file.compression = None
            self._file[key] = self._seal
            self._file.compression = self.compression


class ParquetWriter:
    """It is used like a `TreeWriter`."""

    suffix = ".parquet"

    def __init__(self, path: Path, seal: str = "") -> None:
        self._stream = path.open("wb")
        self._writer: Any = None
        self._seal = seal

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._stream:
            if self._writer is not None:
                self._writer.close()

    def write(self, scalars: Mapping[str, Array], collections: Mapping[str, Table]) -> None:
        columns = {name: Column(values, None) for name, values in scalars.items()}
        for name, table in collections.items():
            columns[f"n{name}"] = Column(np.diff(table.offsets).astype(np.int32), None)
            columns |= {f"{name}_{field}": Column(values, table.offsets) for field, values in table.columns.items()}
        self.write_columns(columns)

    def write_columns(self, columns: Mapping[str, Column]) -> None:
        import pyarrow as pa
        import pyarrow.parquet

        arrays = {
            name: pa.array(values)
            if offsets is None
            else pa.ListArray.from_arrays(offsets.astype(np.int32), pa.array(values))
            for name, (values, offsets) in columns.items()
        }
        rows = pa.table(arrays)
        if self._writer is None:
            options = {"compression": "zstd", "use_dictionary": False, "store_schema": False}
            sink = pa.PythonFile(self._stream, mode="w")
            self._writer = pyarrow.parquet.ParquetWriter(sink, rows.schema, **options)
            # Readers find each column by its offset in the footer, so they never see the bytes before the first.
            sink.write(self._seal.encode())
        self._writer.write_table(rows)

    def describe(self, provenance: Mapping[str, Any]) -> None:
        self._writer.add_key_value_metadata({PROVENANCE: json.dumps(provenance)})
        if self._seal:
            self._writer.add_key_value_metadata({SEAL: self._seal})


WRITERS: dict[str, type[TreeWriter] | type[ParquetWriter]] = {"root": TreeWriter, "parquet": ParquetWriter}


def read_provenance(file: DataFile) -> dict[str, Any] | None:
    """What `describe` wrote, if this file is one of ours."""
    if file.parquet is not None:
        text = (file.parquet.metadata.metadata or {}).get(PROVENANCE.encode())
    else:
        text = str(file.root[PROVENANCE]) if PROVENANCE in file.root else None
    return dict(json.loads(text)) if text else None


def was_sealed(file: DataFile) -> bool:
    """Whether the file was written with a seal, whatever has become of that."""
    if file.parquet is not None:
        return SEAL.encode() in (file.parquet.metadata.metadata or {})
    return SEAL in file.root


def empty_columns(file: DataFile) -> dict[str, Column]:
    """Return each branch of a file that these writers wrote, in order, with its type and no entries."""
    if file.parquet is not None:
        events = ak.from_arrow(file.parquet.schema_arrow.empty_table())
        arrays = {name: events[name] for name in events.fields}
    else:
        arrays = file.root[TREE].arrays(entry_stop=0, how=dict)
    return {name: to_column(file.name, name, array) for name, array in arrays.items()}
