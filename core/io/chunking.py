"""Cuts events into chunks that are limited both in entries and in bytes.

A chunk is all requested branches for one range of events. Each file format decodes its branches in smaller runs of
entries, called parts, which follow its baskets, pages or batches and so end at different entries in different branches.
A stream is an iterator over the parts of one or more branches. `Source.chunks` calls `chunked` to line up the streams.
Where a chunk ends depends only on the events' sizes, and not on how the file is stored.
"""

import heapq
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.io.columns import Column, joined

CHUNK_BYTES = 24 << 20
"""A chunk has fewer events than asked for if they would take more than this."""

PART_BYTES = 1 << 20
"""How much of one branch is decoded at a time, when it is stored in larger parts."""

Part = Mapping[str, Column]
"""The same consecutive entries of one or more branches."""


def spans(bytes_before: Array, most_bytes: int) -> Iterator[tuple[int, int]]:
    """Yield the start and stop of the longest runs of entries that keep to the limit. A run has at least one entry.

    Args:
        bytes_before: for each entry and for the end, the bytes that all earlier entries take.
        most_bytes: the limit on a run's bytes.
    """
    entries = len(bytes_before) - 1
    start = 0
    while start < entries:
        limit = int(bytes_before[start]) + most_bytes
        stop = entries
        if limit < bytes_before[-1]:
            stop = max(int(np.searchsorted(bytes_before, limit, side="right")) - 1, start + 1)
        yield start, stop
        start = stop


def entries_in(part: Part) -> int:
    return next(iter(part.values())).entries


def chunked(streams: Sequence[Iterator[Part]], entries: int, size: int) -> Iterator[Part]:
    """Read streams of parts side by side, and yield chunks that have the branches of all of them.

    Args:
        streams: each gives some of the branches, from the first entry on.
        entries: how many entries to read in all.
        size: the most entries in a chunk.
    """
    buffers = [_Buffer(stream) for stream in streams]
    while entries:
        ready = _fill(buffers, min(size, entries))
        length = _entries_that_fit(buffers, ready)
        yield {name: column for buffer in buffers for name, column in buffer.take(length).items()}
        entries -= length


class _Buffer:
    """The parts of one stream that have been read and not yet handed on."""

    def __init__(self, stream: Iterator[Part]) -> None:
        self._stream = stream
        self.parts: list[Part] = []
        self.entries: list[int] = []
        """The number of entries in each part."""

    def read_to(self, index: int) -> None:
        """Make sure that the part with this index has been read."""
        while index >= len(self.parts):
            part = next(self._stream, None)
            if part is None:
                raise ValueError("a branch ends before the last entry")
            if entries := entries_in(part):
                self.parts.append(part)
                self.entries.append(entries)

    def first(self, length: int) -> list[Part]:
        """Return the parts that hold the first `length` entries, with the last of them cut to fit."""
        leading = []
        for part, entries in zip(self.parts, self.entries, strict=True):
            leading.append(part if entries <= length else _sliced(part, 0, length))
            length -= entries
            if length <= 0:
                break
        return leading

    def take(self, length: int) -> Part:
        """Remove the first `length` entries, and return them as one part."""
        taken = self.first(length)
        last = self.parts[len(taken) - 1]
        # If the last part was cut, its remaining entries stay in the buffer.
        rest = [] if last is taken[-1] else [_sliced(last, entries_in(taken[-1]), entries_in(last))]
        self.parts[: len(taken)] = rest
        self.entries[: len(taken)] = map(entries_in, rest)
        return {name: joined([part[name] for part in taken]) for name in last}


def _sliced(part: Part, start: int, stop: int) -> Part:
    return {name: column.sliced(start, stop) for name, column in part.items()}


def _fill(buffers: Sequence[_Buffer], wanted: int) -> int:
    """Read parts until every buffer has `wanted` entries, or the bytes are enough for a chunk.

    The next part is always read from the stream with the fewest entries so far.

    Returns:
        The number of entries that every buffer now has, at most `wanted`.
    """
    # A heap with one item per stream: (entries counted, index of the stream, parts counted). The smallest is first.
    furthest_behind = [(0, index, 0) for index in range(len(buffers))]
    bytes_in_all = 0
    while True:
        n_entries, index, n_parts = furthest_behind[0]
        if n_parts:
            # No other stream is behind this one, so its latest part lies within the entries that all of them have.
            bytes_in_all += sum(column.nbytes for column in buffers[index].parts[n_parts - 1].values())
        if n_entries >= wanted or bytes_in_all >= CHUNK_BYTES:
            return min(n_entries, wanted)
        buffers[index].read_to(n_parts)
        n_entries += buffers[index].entries[n_parts]
        heapq.heapreplace(furthest_behind, (n_entries, index, n_parts + 1))


def _entries_that_fit(buffers: Sequence[_Buffer], ready: int) -> int:
    """Return how many of the first `ready` entries fit into a chunk."""
    leading = [buffer.first(ready) for buffer in buffers]
    if sum(column.nbytes for part in itertools.chain(*leading) for column in part.values()) <= CHUNK_BYTES:
        return ready
    entry_bytes = np.zeros(ready, np.int64)
    for parts in leading:
        start = 0
        for part in parts:
            stop = start + entries_in(part)
            for values, offsets in part.values():
                if offsets is None:
                    entry_bytes[start:stop] += values.itemsize
                else:
                    entry_bytes[start:stop] += (offsets[1:] - offsets[:-1]) * values.itemsize + offsets.itemsize
            start = stop
    return max(1, int(np.searchsorted(np.cumsum(entry_bytes), CHUNK_BYTES, side="right")))
