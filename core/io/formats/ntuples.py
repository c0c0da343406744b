"""`NTupleSource`, which reads the events of an RNTuple. `DataFile.source` creates it.

An RNTuple stores a field as several columns: one of values, and one of lengths for each list or optional type around
them. The module `pages` decodes single columns, and this module puts them together. uproot describes each of these
levels by an awkward "form", whose key names the column. Entries are yielded in runs of about a megabyte, called parts,
which `chunking` joins into chunks of events.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from scouting_sr.core.interfaces.tables import Array, offsets_of
from scouting_sr.core.io.chunking import PART_BYTES, Part, spans
from scouting_sr.core.io.columns import Column, not_numbers, refuse_long_lists
from scouting_sr.core.io.formats.pages import pages_of, read_column
from scouting_sr.core.io.formats.records import RecordFetcher
from scouting_sr.core.io.sources import NestedSource
from scouting_sr.core.io.storage import Storage

Take = Callable[[int], Array]
"""A reader of one column: `take(n)` returns the next n elements."""

# The limits on the entries read in one step. Fewer would be slow, and more would take much memory.
_FEWEST_ENTRIES_AT_ONCE = 1000
_MOST_ENTRIES_AT_ONCE = 1 << 16


class NTupleSource(NestedSource):
    """The events of an RNTuple. Its pages are read here, since uproot can only read whole clusters of events."""

    def __init__(self, name: str, ntuple: Any, storage: Storage) -> None:
        super().__init__(name, ntuple.num_entries, ntuple.to_akform()[0])
        self._ntuple = ntuple
        self._storage = storage

    def _data_of(self, path: tuple[str, ...]) -> tuple[str, ...] | None:
        # A "projected" field, such as Jet_pt in converted NanoAOD, is an alias that shares another field's column.
        values = self._levels(path)[-1]
        return (values.form_key,) if values.is_numpy else None

    def _streams(self, handles: Mapping[str, Any], size: int) -> list[Iterator[Part]]:
        levels = {name: self._levels(path) for name, path in handles.items()}
        for name, (*containers, values) in levels.items():
            is_text = values.parameter("__array__") is not None
            if not values.is_numpy or is_text or sum(form.is_list for form in containers) > 1:
                raise not_numbers(self.name, name, self._typename(handles[name]))
        columns = [_column_of(form) for forms in levels.values() for form in forms if not form.is_regular]
        pages = pages_of(self._ntuple, set(columns))
        fetcher = RecordFetcher(self._storage, [page.record for column in columns for page in pages[column]], size)

        def reader(form: Any) -> Take:
            if form.is_regular:  # An array of fixed length has no column of lengths.
                return lambda count: np.full(count, form.size)
            column = _column_of(form)
            return _ElementBuffer(read_column(self._ntuple, column, pages[column], fetcher)).take

        return [self._stream(name, forms, reader, size) for name, forms in levels.items()]

    def _stream(self, name: str, levels: list[Any], reader: Callable[[Any], Take], size: int) -> Iterator[Part]:
        """Yield the entries of one field in parts. `levels` are its forms, outermost first; `reader` opens each."""
        *containers, innermost = levels
        take_values = reader(innermost)
        take_lengths = None
        # A container that is no list is an optional type. An absent value becomes NaN, and an absent list is empty.
        for form in reversed(containers):
            if form.is_list:
                take_lengths = reader(form)
            elif take_lengths is None:
                take_values = _optional(reader(form), take_values, np.nan)
            else:
                take_lengths = _optional(reader(form), take_lengths, 0)
        step = min(max(size, _FEWEST_ENTRIES_AT_ONCE), _MOST_ENTRIES_AT_ONCE)
        for first in range(0, self.entries, step):
            count = min(step, self.entries - first)
            if take_lengths is None:
                yield {name: Column(take_values(count), None)}
                continue
            lengths = take_lengths(count)
            refuse_long_lists(self.name, name, lengths)
            offsets = offsets_of(lengths)
            for start, stop in spans(offsets * np.dtype(innermost.primitive).itemsize, PART_BYTES):
                bounds = offsets[start : stop + 1] - offsets[start]
                yield {name: Column(take_values(int(bounds[-1])), bounds)}


def _column_of(form: Any) -> int:
    """Return the number of a form's column. uproot's key for the form is "column-7", or that with a suffix."""
    return int(form.form_key.split("-")[1])


def _optional(take_lengths: Take, take_present: Take, absent: float) -> Take:
    """Return a reader of optional values, with `absent` for a null. Each is stored as a list of one or none."""

    def take(count: int) -> Array:
        is_present = take_lengths(count) > 0
        present = take_present(int(is_present.sum()))
        if len(present) == count:
            return present
        filled = np.full(count, absent, np.result_type(present, absent))
        filled[is_present] = present
        return filled

    return take


class _ElementBuffer:
    """Buffers a column's decoded arrays, so that `take` can return any number of elements."""

    def __init__(self, parts: Iterator[Array]) -> None:
        self._parts = parts
        self._rest = next(parts)

    def take(self, count: int) -> Array:
        taken = []
        while count > len(self._rest):
            if len(self._rest):
                taken.append(self._rest)
                count -= len(self._rest)
            part = next(self._parts, None)
            if part is None:
                raise ValueError("a column ends before the last entry")
            self._rest = part
        taken.append(self._rest[:count])
        self._rest = self._rest[count:]
        return taken[0] if len(taken) == 1 else np.concatenate(taken)
