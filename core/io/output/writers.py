"""The output formats: a NanoAOD-style TTree, and Parquet with the same column names.

`sr apply` writes its friend files with these: files with one entry for each event of an input file. A file can also
carry its provenance (JSON that names the models and the input it was made from) and a seal (a short text that holds
the file's own checksum, see `model.friends.seal`).

To add a format, derive a class from `Writer` and enter it in `WRITERS`, which `--format` chooses from. `sr apply` opens
its outputs again to check and update them, so the format must also be readable: see `DataFile` in `io.files`,
`SUFFIXES` in `io.paths`, and the three functions at the end of this module.
"""

import abc
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import awkward as ak
import numpy as np
import uproot

from scouting_sr.core.interfaces.tables import Array, Table
from scouting_sr.core.io.columns import Column, to_column
from scouting_sr.core.io.files import DataFile

TREE = "Events"
PROVENANCE = "sr_provenance"
"""The key under which a file says, as JSON, which models and which source it was made from."""
SEAL = "sr_seal"
"""The key of the text that holds a file's own checksum."""


class Writer(abc.ABC):
    """Writes events to one new file. In a `with` block, call `write` once or more, then optionally `describe`.

    Args:
        path: the file to create.
        seal: a text with a placeholder for the checksum. It is stored uncompressed near the start of the file, and
            again by `describe`. The caller can thus find it in the raw bytes: to fill in the checksum once the file is
            closed, and later to read it even from a file that is too damaged to open.
    """

    suffix: ClassVar[str]
    """The ending of the format's file names, with its dot."""

    def __init__(self, path: Path, seal: str = "") -> None:
        self._seal = seal
        self._open(path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abc.abstractmethod
    def _open(self, path: Path) -> None:
        """Create the file."""

    @abc.abstractmethod
    def write(self, scalars: Mapping[str, Array], collections: Mapping[str, Table]) -> None:
        """Append some events. The first call fixes the branches, so it must be made even if there are no events.

        Args:
            scalars: the branches with one value per event.
            collections: the objects of these events, by collection. NAME becomes the branches nNAME and NAME_field.
        """

    @abc.abstractmethod
    def describe(self, provenance: Mapping[str, Any]) -> None:
        """Store these JSON values under `PROVENANCE`, and the second copy of the seal."""

    @abc.abstractmethod
    def close(self) -> None:
        """Finish the file. This is called after a failure too."""


class TreeWriter(Writer):
    """Writes a ROOT file with the TTree "Events"."""

    suffix = ".root"
    compression = uproot.ZSTD(1)

    def _open(self, path: Path) -> None:
        self._stream = path.open("w+b")
        self._file = uproot.recreate(self._stream, compression=self.compression)
        self._tree: Any = None
        self._write_seal(SEAL)

    def write(self, scalars: Mapping[str, Array], collections: Mapping[str, Table]) -> None:
        arrays = {**scalars, **{name: to_awkward(table) for name, table in collections.items()}}
        if self._tree is None:
            types = {name: _entry_type(array) for name, array in arrays.items()}
            # Assigning the arrays to the file would make an RNTuple.
            self._tree = self._file.mktree(TREE, types)
        n_events = len(next(iter(arrays.values())))
        if n_events:
            self._tree.extend(arrays)

    def describe(self, provenance: Mapping[str, Any]) -> None:
        self._file[PROVENANCE] = json.dumps(provenance)
        self._write_seal(f"{SEAL}_copy")

    def close(self) -> None:
        with self._stream:
            self._file.close()

    def _write_seal(self, key: str) -> None:
        if self._seal:
            self._file.compression = None
            self._file[key] = self._seal
            self._file.compression = self.compression


class ParquetWriter(Writer):
    """Writes a Parquet file with one row per event, and a column for each branch that the TTree would have."""

    suffix = ".parquet"

    def _open(self, path: Path) -> None:
        self._stream = path.open("wb")
        self._writer: Any = None

    def write(self, scalars: Mapping[str, Array], collections: Mapping[str, Table]) -> None:
        columns = {name: Column(values, None) for name, values in scalars.items()}
        for name, table in collections.items():
            columns[f"n{name}"] = Column(np.diff(table.offsets).astype(np.int32), None)
            columns |= {f"{name}_{field}": Column(values, table.offsets) for field, values in table.columns.items()}
        self.write_columns(columns)

    def write_columns(self, columns: Mapping[str, Column]) -> None:
        """Append some events that are given as finished branches, such as those of a chunk that was read."""
        # pyarrow is slow to import, and many jobs have no use for it.
        import pyarrow as pa
        import pyarrow.parquet as pq

        arrays = {}
        for name, (values, offsets) in columns.items():
            arrays[name] = pa.array(values)
            if offsets is not None:
                arrays[name] = pa.ListArray.from_arrays(offsets.astype(np.int32), arrays[name])
        events = pa.table(arrays)
        if self._writer is None:
            sink = pa.PythonFile(self._stream, mode="w")
            self._writer = pq.ParquetWriter(
                sink, events.schema, compression="zstd", use_dictionary=False, store_schema=False
            )
            # The seal goes before the first column. Readers skip it, since they find the columns through the footer.
            sink.write(self._seal.encode())
        self._writer.write_table(events)

    def describe(self, provenance: Mapping[str, Any]) -> None:
        self._writer.add_key_value_metadata({PROVENANCE: json.dumps(provenance)})
        if self._seal:
            self._writer.add_key_value_metadata({SEAL: self._seal})

    def close(self) -> None:
        with self._stream:
            if self._writer is not None:
                self._writer.close()


WRITERS: dict[str, type[Writer]] = {"root": TreeWriter, "parquet": ParquetWriter}
"""Each output format, by the name that `--format` takes."""


def to_awkward(table: Table) -> Any:
    """Return a table as an awkward array that has a list of records for each event."""
    contents = [ak.contents.NumpyArray(column) for column in table.columns.values()]
    records = ak.contents.RecordArray(contents, list(table.columns))
    return ak.Array(ak.contents.ListOffsetArray(ak.index.Index64(table.offsets), records))


def _entry_type(array: Any) -> Any:
    """Return the type of one entry of a numpy or an awkward array."""
    return array.dtype if isinstance(array, np.ndarray) else array.type.content


def _parquet_metadata(file: DataFile) -> Mapping[bytes, bytes]:
    return file.parquet.metadata.metadata or {}


def read_provenance(file: DataFile) -> dict[str, Any] | None:
    """Return what `Writer.describe` stored in a file, or None if this program did not write it."""
    text: bytes | str | None
    if file.parquet is not None:
        text = _parquet_metadata(file).get(PROVENANCE.encode())
    else:
        text = str(file.root[PROVENANCE]) if PROVENANCE in file.root else None
    return dict(json.loads(text)) if text else None


def was_sealed(file: DataFile) -> bool:
    """Return whether the file was written with a seal, even if the seal is damaged now."""
    if file.parquet is not None:
        return SEAL.encode() in _parquet_metadata(file)
    return SEAL in file.root


def empty_columns(file: DataFile) -> dict[str, Column]:
    """Return each branch of a file that a `Writer` wrote, in order, with its type and no entries."""
    if file.parquet is not None:
        events = ak.from_arrow(file.parquet.schema_arrow.empty_table())
        arrays = {name: events[name] for name in events.fields}
    else:
        arrays = file.root[TREE].arrays(entry_stop=0, how=dict)
    return {name: to_column(file.name, name, array) for name, array in arrays.items()}
