"""Keeps the tables of separate offline files on disk, in a form from which any entry can be fetched quickly.

With `--offline`, the offline objects are in other files than the online ones, and in another order. `file_jobs` first
copies them here, and then fetches the matching entry for each online event. A table is one collection, such as the
offline objects, and a chunk is the events that are read at one time.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from scouting_sr.core.interfaces.tables import Array, Events, Table, gather, offsets_of
from scouting_sr.schemas.fields import Schema

_WIDE_TYPES = ("float64", "uint64")
"""The types that are stored as declared. A field of any other type is float32 once it has been read."""
_NO_FILE = -1


@dataclass(frozen=True)
class OfflineCache:
    """For each table of each offline file, a file of its rows and a file of the row at which each entry starts.

    Attributes:
        folder: where those files are.
        fields: the fields that are kept of each table.
        file_starts: the first entry of each offline file, counted through all of them.
    """

    folder: Path
    fields: Mapping[str, Schema]
    file_starts: Array

    def append(self, file_number: int, events: Events, *, is_first_chunk: bool) -> None:
        """Add the next chunk of an offline file. The first chunk overwrites anything left by a failed attempt."""
        mode: Literal["wb", "ab"] = "wb" if is_first_chunk else "ab"
        self.folder.mkdir(exist_ok=True)
        for name in self.fields:
            table = events[name]
            rows = np.empty(table.size, self._row_type(name))
            for column in self._columns(name):
                rows[column] = table[column]
            rows_path, offsets_path = self._paths(file_number, name)
            with rows_path.open(mode) as rows_file, offsets_path.open(mode) as offsets_file:
                rows_before = rows_file.tell() // rows.itemsize
                # A later chunk's first offset is in the file already, as the end of the chunk before it.
                new_offsets = table.offsets[1:] if offsets_file.tell() else table.offsets
                offsets_file.write((new_offsets + rows_before).tobytes())
                rows_file.write(rows.tobytes())

    def fetch(self, entries: Array) -> Events:
        """Return the tables of these entries, in this order. A negative entry gives an event with no rows."""
        file_numbers = np.searchsorted(self.file_starts, entries, side="right") - 1
        file_numbers[entries < 0] = _NO_FILE
        by_file = np.argsort(file_numbers, kind="stable")
        back_to_requested = np.argsort(by_file)
        tables = {}
        for name in self.fields:
            rows, counts = self._read_file_by_file(name, entries, file_numbers)
            positions, offsets = gather(offsets_of(counts), back_to_requested)
            rows = rows[positions]
            tables[name] = Table({column: rows[column].copy() for column in self._columns(name)}, offsets)
        return tables

    def _read_file_by_file(self, table: str, entries: Array, file_numbers: Array) -> tuple[Array, Array]:
        """Return the entries' rows and the number of rows of each, with the entries sorted by their file's number."""
        row_type = self._row_type(table)
        rows = [np.empty(0, row_type)]
        counts = [np.zeros(np.count_nonzero(file_numbers == _NO_FILE), np.int64)]
        for file_number in np.unique(file_numbers[file_numbers != _NO_FILE]):
            rows_path, offsets_path = self._paths(file_number, table)
            entries_in_file = entries[file_numbers == file_number] - self.file_starts[file_number]
            positions, offsets = gather(np.memmap(offsets_path, np.int64, "r"), entries_in_file)
            counts.append(np.diff(offsets))
            if len(positions):  # An empty file cannot be mapped.
                rows.append(np.memmap(rows_path, row_type, "r")[positions])
        return np.concatenate(rows), np.concatenate(counts)

    def _columns(self, table: str) -> list[str]:
        return [*self.fields[table], "flags"]

    def _row_type(self, table: str) -> np.dtype[np.void]:
        types = {name: spec.dtype if spec.dtype in _WIDE_TYPES else "f4" for name, spec in self.fields[table].items()}
        return np.dtype([*types.items(), ("flags", "u1")])

    def _paths(self, file_number: int, table: str) -> tuple[Path, Path]:
        return self.folder / f"{table}.{file_number}.rows", self.folder / f"{table}.{file_number}.offsets"
