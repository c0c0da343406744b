"""TTrees, RNTuples, Parquet files and arrays in memory, behind one interface."""

import abc
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import awkward as ak
import numpy as np

from scouting_sr.core.ahead import ahead
from scouting_sr.core.io.columns import Chunk, field_paths, to_column
from scouting_sr.schemas.errors import DataError, SRError
from scouting_sr.schemas.locations import is_url

CHUNK_BYTES = 24 << 20
"""A chunk has fewer events than asked for if they would take more than this."""


class Source(abc.ABC):
    """A table of events. `branches` has a key for every name that an expression may read."""

    name: str
    entries: int
    branches: Mapping[str, Any]
    path: str | None = None
    """Where the tree is in its ROOT file."""

    @abc.abstractmethod
    def typename(self, branch: str) -> str: ...

    @abc.abstractmethod
    def _blocks(self, names: list[str], size: int) -> Iterator[Mapping[str, Any]]:
        """Awkward arrays of consecutive entries, about `size` at a time."""

    def is_list(self, branch: str) -> bool:
        return re.search(r"[\[*]|vector|RVec", self.typename(branch)) is not None

    def chunks(self, names: Collection[str], size: int) -> Iterator[Chunk]:
        """These branches, at most `size` entries at a time. A thread reads ahead while the caller works."""
        return ahead(self._chunks(sorted(names), size), mostly_waiting=is_url(self.name))

    def head(self, names: Collection[str]) -> Chunk | None:
        """The first entry, if there is one."""
        return next(self._chunks(sorted(names), 1), None)

    def _chunks(self, names: list[str], size: int) -> Iterator[Chunk]:
        first = 0
        try:
            for block in self._blocks(names, size) if self.entries else ():
                chunk = self._chunk(names, block, first)
                yield from chunk.pieces(size)
                first += chunk.size
            if first != self.entries:
                raise ValueError(f"{self.entries:,} entries were expected")
        except (SRError, MemoryError):
            raise
        except Exception as error:  # Damage shows as whatever the decompressor or the parser raises.
            raise damaged(self.name, error, f" after entry {first:,}") from None

    def _chunk(self, names: list[str], block: Mapping[str, Any], first: int) -> Chunk:
        columns = {name: to_column(self.name, name, block[name]) for name in names}
        return Chunk(self.name, first, len(block[names[0]]), columns)


def damaged(name: str, error: BaseException, where: str = "") -> DataError:
    reason = " ".join(str(error).split())[:160] or type(error).__name__
    return DataError(f"{name} is damaged or cannot be read{where} ({reason}).", "Copy or produce the file again.")


class TreeSource(Source):
    def __init__(self, name: str, tree: Any) -> None:
        self.name, self.entries, self._tree = name, tree.num_entries, tree
        self.branches = {branch.name: branch for branch in tree.itervalues() if not branch.branches}

    def typename(self, branch: str) -> str:
        return str(self.branches[branch].typename)

    def _blocks(self, names: list[str], size: int) -> Iterator[Mapping[str, Any]]:
        wanted = {id(self.branches[name]) for name in names}
        stored = sum(self.branches[name].uncompressed_bytes for name in names)
        step = max(1, min(max(size, 1000), CHUNK_BYTES * self.entries // max(stored, 1)))
        for block in self._tree.iterate(filter_branch=lambda branch: id(branch) in wanted, step_size=step, how=dict):
            yield {path.rpartition("/")[2]: array for path, array in block.items()} | block


class NestedSource(Source):
    """A source whose fields may be records. `events` is the awkward type of one entry."""

    def __init__(self, name: str, entries: int, events: Any) -> None:
        self.name, self.entries, self._types = name, entries, _fields(events)
        self.branches = field_paths({outer: list(_fields(inner)) for outer, inner in self._types.items()})

    def typename(self, branch: str) -> str:
        outer, *inner = self.branches[branch]
        holder = self._types[outer]
        return ("var * " if _is_list(holder) else "") + str(_fields(holder)[inner[0]]) if inner else str(holder)

    def _select(self, array: Any, names: list[str]) -> dict[str, Any]:
        return {name: array[self.branches[name]] for name in names}


def _is_list(kind: Any) -> bool:
    return (
        _is_list(kind.content) if isinstance(kind, ak.types.OptionType) else not isinstance(kind, ak.types.RecordType)
    )


def _fields(kind: Any) -> Mapping[str, Any]:
    """The types of the fields of a record, or of a list of records."""
    while isinstance(kind, ak.types.OptionType | ak.types.ListType | ak.types.RegularType):
        kind = kind.content
    return dict(zip(kind.fields or (), kind.contents, strict=False)) if isinstance(kind, ak.types.RecordType) else {}


class NTupleSource(NestedSource):
    def __init__(self, name: str, ntuple: Any) -> None:
        super().__init__(name, ntuple.num_entries, ntuple.to_akform()[0].type)
        self._ntuple = ntuple

    def _blocks(self, names: list[str], size: int) -> Iterator[Mapping[str, Any]]:
        # uproot decompresses whole clusters, so blocks end where clusters do.
        keys = {".".join(self.branches[name]) for name in names}
        start = 0
        for stop in np.cumsum([cluster.num_entries for cluster in self._ntuple.cluster_summaries]).tolist():
            if stop - start >= size or stop == self.entries > start:
                options = {"entry_start": start, "entry_stop": stop, "array_cache": None}
                yield self._select(self._ntuple.arrays(filter_field=lambda field: field.path in keys, **options), names)
                start = stop


class ParquetSource(NestedSource):
    def __init__(self, name: str, file: Any) -> None:
        super().__init__(name, file.metadata.num_rows, ak.from_arrow(file.schema_arrow.empty_table()).type.content)
        self._file = file

    def _blocks(self, names: list[str], size: int) -> Iterator[Mapping[str, Any]]:
        columns = sorted({self.branches[name][0] for name in names})
        for batch in self._file.iter_batches(max(size, 1000), columns=columns, use_threads=False):
            yield self._select(ak.from_arrow(batch), names)


class ArraySource(NestedSource):
    """Events in memory: flat like a file's, or grouped into records like coffea's."""

    def __init__(self, events: Any) -> None:
        if not isinstance(events, ak.Array) or not events.fields:
            raise DataError("The events are not an awkward array of records.", "Pass one record per event.")
        if events.layout.is_option and ak.any(ak.is_none(events)):
            raise DataError(
                "Some events of the array are None.", "Select with events[condition], not events.mask[...]."
            )
        super().__init__("the array", len(events), events.layout.form.type)
        self._events = events

    def _blocks(self, names: list[str], size: int) -> Iterator[Mapping[str, Any]]:
        layout = self._events.layout
        if (
            isinstance(layout, ak.contents.RecordArray)
            and layout.is_all_materialized
            and all(len(self.branches[n]) == 1 for n in names)
        ):
            # For a single event, awkward's general selection would cost more than the network.
            yield {name: ak.Array(layout.content(name)) for name in names}
        else:
            yield {name: ak.materialize(array) for name, array in self._select(self._events, names).items()}

    def chunks(self, names: Collection[str], size: int) -> Iterator[Chunk]:
        return self._chunks(sorted(names), size)
