"""`Source`, the interface through which events are read from any format, and `ArraySource`, for events in memory.

`DataFile.source` returns the source of a file. The subclasses for TTrees, RNTuples and Parquet files are in `formats`.
A subclass decodes each branch in small runs of consecutive entries, called parts. `Source.chunks` joins these into
chunks, which hold all requested branches for one range of events.

A "form" is awkward's description of an array's nested type, without the data.
"""

import abc
import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import awkward as ak
import numpy as np

from scouting_sr.core._util.threads import prefetch
from scouting_sr.core.interfaces.tables import offsets_of
from scouting_sr.core.io.chunking import CHUNK_BYTES, Part, chunked, entries_in, spans
from scouting_sr.core.io.columns import Chunk, list_lengths, refuse_long_lists, to_column
from scouting_sr.core.io.failures import damaged
from scouting_sr.core.io.names import BranchNames, StoredBranch
from scouting_sr.schemas.errors import DataError, SRError
from scouting_sr.schemas.locations import is_url

_FEW_EVENTS = 100
"""An array of up to this many events is converted in one piece, which is quicker than measuring and splitting it."""


class Source(abc.ABC):
    """The events of one tree, Parquet file or array.

    A "handle" is whatever object the subclass needs to find a branch, such as uproot's TBranch.

    Attributes:
        name: the file's path or URL, for messages.
        entries: the number of events.
        branches: has a key for every name under which a branch can be asked for. Ambiguous names are included, and
            raise an error only when they are read or their type is asked for.
    """

    path: str | None = None
    """Where the tree is in its ROOT file."""

    def __init__(self, name: str, entries: int, stored: list[StoredBranch]) -> None:
        self.name = name
        self.entries = entries
        self._names = BranchNames(name, stored)
        self.branches: Mapping[str, Any] = self._names.meanings

    @abc.abstractmethod
    def _typename(self, handle: Any) -> str:
        """Return the type of a branch, in the format's own words."""

    @abc.abstractmethod
    def _is_list(self, handle: Any) -> bool:
        """Return whether a branch has a list of values in each entry."""

    @abc.abstractmethod
    def _streams(self, handles: Mapping[str, Any], size: int) -> list[Iterator[Part]]:
        """Return iterators that each yield some of these branches in parts of limited size, and together cover all.

        Args:
            handles: the branches, by the unique names that `BranchNames` gave them.
            size: the most entries that a chunk will have.
        """

    @property
    def usual_names(self) -> list[str]:
        """One name for each stored branch: the short or flat one, such as `pt` or `Jet_pt`, unless it is ambiguous."""
        return self._names.usual

    @property
    def synonyms(self) -> Mapping[str, frozenset[str]]:
        """Maps a name to the set of all names of the same branch. A name with no synonym is left out."""
        return self._names.synonyms

    def typename(self, branch: str) -> str:
        return self._typename(self._handle(branch))

    def is_list(self, branch: str) -> bool:
        return self._is_list(self._handle(branch))

    def _handle(self, branch: str) -> Any:
        return self._names.stored[self._names.resolve(branch)[0]].handle

    def chunks(self, names: Collection[str], size: int) -> Iterator[Chunk]:
        """Yield these branches, at most `size` entries and `CHUNK_BYTES` at a time. A thread reads ahead."""
        return prefetch(self._chunks(sorted(names), size), mostly_waiting=is_url(self.name))

    def head(self, names: Collection[str]) -> Chunk | None:
        """Return these branches of the first entry, or None if there is no entry."""
        return next(self._chunks(sorted(names), 1), None)

    def _chunks(self, names: list[str], size: int) -> Iterator[Chunk]:
        # A name can match several stored branches. All are read, `_check` compares them, and the first is returned.
        meanings = {name: self._names.resolve(name) for name in names}
        all_meanings = itertools.chain.from_iterable(meanings.values())
        handles = {meaning: self._names.stored[meaning].handle for meaning in all_meanings}
        first = 0
        try:
            for part in self._parts(handles, size) if self.entries else ():
                self._check(part, meanings)
                columns = {name: part[meaning] for name, (meaning, *_) in meanings.items()}
                yield Chunk(self.name, first, entries_in(part), columns)
                first += entries_in(part)
        except (SRError, MemoryError):
            raise
        except Exception as error:  # Damage shows as whatever the decompressor or the parser raises.
            raise damaged(self.name, error, f" after entry {first:,}") from None

    def _parts(self, handles: Mapping[str, Any], size: int) -> Iterator[Part]:
        """Yield the content of each chunk."""
        return chunked(self._streams(handles, size), self.entries, size)

    def _check(self, part: Part, meanings: Mapping[str, list[str]]) -> None:
        """Raise for an overlong list, or if two branches that match the same name have different values."""
        for name, (meaning, *copies) in meanings.items():
            column = part[meaning]
            if column.offsets is not None:
                refuse_long_lists(self.name, name, column.offsets[1:] - column.offsets[:-1])
            if not all(column.equals(part[copy]) for copy in copies):
                raise self._names.ambiguous(name)


class NestedSource(Source):
    """A source whose fields may be records. The field `pt` of `X` can be read as `X.pt` or as `X_pt`.

    A branch's handle is its path: ("X", "pt"), or ("rho",) for a field that is no record.
    """

    def __init__(self, name: str, entries: int, events: Any) -> None:
        """`events` is the awkward form of an entry."""
        self._forms = dict(_fields(events))
        stored = []
        for outer, form in _fields(events):
            members = [inner for inner, _ in _fields(form)]
            for inner in members:
                path = (outer, inner)
                stored.append(StoredBranch(f"{outer}.{inner}", (f"{outer}_{inner}",), path, self._data_of(path)))
            if not members:
                stored.append(StoredBranch(outer, (), (outer,), self._data_of((outer,))))
        super().__init__(name, entries, stored)

    def _data_of(self, path: tuple[str, ...]) -> tuple[str, ...] | None:
        """Identify the stored values behind a field, in a format where two fields can share them."""
        return None

    def _levels(self, path: tuple[str, ...]) -> list[Any]:
        """Return the forms of the lists and optional types around a field, outermost first, then that of its values."""
        form = self._forms[path[0]]
        members = list(path[1:])
        levels = []
        # Step inwards until the numbers are reached, or a record of which no member was asked for.
        while hasattr(form, "content") and not (form.is_record and not members):
            if form.is_record:
                form = form.content(members.pop())
            else:
                levels.append(form)
                form = form.content
        return [*levels, form]

    def _typename(self, handle: tuple[str, ...]) -> str:
        *containers, values = self._levels(handle)
        if any(form.parameter("__array__") in ("string", "bytestring") for form in containers):
            return "text"
        lists = "".join(f"{form.size if form.is_regular else 'var'} * " for form in containers if form.is_list)
        return lists + str(values.copy(parameters=None).type)

    def _is_list(self, handle: tuple[str, ...]) -> bool:
        return any(form.is_list or (form.is_numpy and form.inner_shape) for form in self._levels(handle))


def _fields(form: Any) -> list[tuple[str, Any]]:
    """Return the names and forms of the fields of a record, or of a list of records."""
    while hasattr(form, "content") and not form.is_record:
        form = form.content
    return list(zip(form.fields, form.contents, strict=True)) if form.is_record and not form.is_tuple else []


class ArraySource(NestedSource):
    """Events in memory: flat like a file's, or grouped into records like coffea's."""

    def __init__(self, events: Any) -> None:
        if not isinstance(events, ak.Array) or not events.fields:
            raise DataError("The events are not an awkward array of records.", "Pass one record per event.")
        if events.layout.is_option and ak.any(ak.is_none(events)):
            raise DataError(
                "Some events of the array are None.", "Select with events[condition], not events.mask[...]."
            )
        super().__init__("the array", len(events), events.layout.form)
        self._events = events

    def chunks(self, names: Collection[str], size: int) -> Iterator[Chunk]:
        return self._chunks(sorted(names), size)

    def _streams(self, handles: Mapping[str, Any], size: int) -> list[Iterator[Part]]:
        layout = self._events.layout
        is_plain = isinstance(layout, ak.contents.RecordArray) and layout.is_all_materialized
        whole = {}  # The branches that are converted in one piece.
        streams = []
        for name, path in handles.items():
            # Take the column directly if possible. For one event, `events[path]` takes longer than the neural network.
            is_direct = is_plain and len(path) == 1
            array = ak.Array(layout.content(path[0])) if is_direct else ak.materialize(self._events[path])
            if self.entries <= _FEW_EVENTS or array.ndim != 2:
                whole[name] = to_column(self.name, name, array)
            else:
                streams.append(self._flattened(name, array))
        return [iter([whole]), *streams] if whole else streams

    def _flattened(self, name: str, lists: Any) -> Iterator[Part]:
        """Yield a list branch in parts. Flattening a selected or sorted array copies it, so parts bound the memory."""
        # Assume 8 bytes per value, and keep a part well below a chunk, which has to hold the other branches too.
        bytes_before = offsets_of(list_lengths(lists)) * np.float64().itemsize
        for start, stop in spans(bytes_before, CHUNK_BYTES // 4):
            yield {name: to_column(self.name, name, lists[start:stop])}
