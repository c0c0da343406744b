"""The tables of separate offline files, kept on disk so that any entry can be fetched."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from scouting_sr.core.interfaces.tables import Array, Events, Table, gather, offsets_of
from scouting_sr.schemas.fields import Schema

_WIDE_TYPES = ("float64", "uint64")
"""The reader holds fields of every other type as float32."""


@dataclass(frozen=True)
class Spool:
    folder: Path
    fields: Mapping[str, Schema]
    """The fields that are kept of each table."""
    starts: Array
    """The first entry of each offline file, among all of them."""

    def append(self, file: int, events: Events, *, fresh: bool) -> None:
        """`fresh` starts the file again, which a job that is tried twice needs."""
        mode: Literal["wb", "ab"] = "wb" if fresh else "ab"
        self.folder.mkdir(exist_ok=True)
        for name in self.fields:
            table, (rows_path, offsets_path) = events[name], self._paths(file, name)
            rows = np.empty(table.size, self._row(name))
            for column in [*self.fields[name], "flags"]:
                rows[column] = table[column]
            with rows_path.open(mode) as rows_file, offsets_path.open(mode) as offsets_file:
                ends = table.offsets[1 if offsets_file.tell() else 0 :] + rows_file.tell() // rows.itemsize
                offsets_file.write(ends.tobytes())
                rows_file.write(rows.tobytes())

    def fetch(self, entries: Array) -> Events:
        """The tables of these entries, in this order. A negative entry gives an empty event."""
        files = np.where(entries < 0, -1, np.searchsorted(self.starts, entries, side="right") - 1)
        order = np.argsort(files, kind="stable")
        tables = {}
        for name in self.fields:
            parts, counts = [np.empty(0, self._row(name))], [np.zeros(np.count_nonzero(files < 0), np.int64)]
            for file in np.unique(files[files >= 0]):
                rows_path, offsets_path = self._paths(file, name)
                rows, offsets = gather(
                    np.memmap(offsets_path, np.int64, "r"), entries[files == file] - self.starts[file]
                )
                counts.append(np.diff(offsets))
                if len(rows):
                    parts.append(np.memmap(rows_path, self._row(name), "r")[rows])
            rows, offsets = gather(offsets_of(np.concatenate(counts)), np.argsort(order))
            fetched = np.concatenate(parts)[rows]
            tables[name] = Table({column: fetched[column].copy() for column in [*self.fields[name], "flags"]}, offsets)
        return tables

    def _row(self, table: str) -> np.dtype[np.void]:
        types = {name: spec.dtype if spec.dtype in _WIDE_TYPES else "f4" for name, spec in self.fields[table].items()}
        return np.dtype([*types.items(), ("flags", "u1")])

    def _paths(self, file: int, table: str) -> tuple[Path, Path]:
        return self.folder / f"{table}.{file}.rows", self.folder / f"{table}.{file}.offsets"
