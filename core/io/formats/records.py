"""Fetches and decompresses the baskets of a TTree and the pages of an RNTuple, for `baskets` and `pages`.

Both are called records here. uproot decompresses a record whole, and by default it writes a whole branch as a single
record, which can be huge. ROOT's format, however, compresses a record in separate blocks of at most 16 MB.
Decompressing one block at a time keeps the memory independent of the record's size. "Packed" means compressed.
"""

import bisect
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Iterable
from typing import IO, NamedTuple, Self

import numpy as np
import uproot

from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.io.failures import InaccessibleFileError, reason_of
from scouting_sr.core.io.storage import Storage

LARGE_BYTES = 4 << 20
"""A record beyond this size, packed or unpacked, is not kept in memory."""

_BLOCK_HEADER = 9
"""Two bytes name the algorithm and one its version. The packed and the unpacked size follow, in three bytes each."""

ReadBytes = Callable[[int, int], bytes | memoryview]
"""Returns a record's bytes from a start to a stop, as they are stored."""


class Record(NamedTuple):
    """Where a basket or a page lies in the file, in bytes."""

    first_entry: int
    """The first event that it holds. For a page this is an estimate, which only decides when the page is fetched."""
    position: int
    length: int


class RecordFetcher:
    """Reads the stored bytes of records. From a server, records that will soon be needed are fetched together.

    Args:
        storage: the file's bytes.
        records: every record that will be opened, listed once for each time that it will be.
        chunk_entries: the number of events that the caller reads at a time. Nothing further ahead is fetched.
    """

    def __init__(self, storage: Storage, records: Iterable[Record], chunk_entries: int) -> None:
        self._storage = storage
        self._chunk_entries = chunk_entries
        # A record is wanted several times if branches share it, as the fields of a collection share their offsets.
        self._uses = Counter(record for record in records if record.length <= LARGE_BYTES)
        self._upcoming = deque(sorted(self._uses) if storage.read_ahead else ())
        self._fetched: dict[Record, bytes] = {}

    def open(self, record: Record) -> ReadBytes:
        """Return a function that reads the record's stored bytes."""
        if record.position + record.length > self._storage.size:
            raise ValueError("it points to a place beyond its last byte")
        if record.length > LARGE_BYTES:
            return lambda start, stop: self._storage.read(record.position + start, record.position + stop)
        if record not in self._fetched:
            self._fetch(record)
        self._uses[record] -= 1
        content = memoryview(self._fetched[record] if self._uses[record] > 0 else self._fetched.pop(record))
        return lambda start, stop: content[start:stop]

    def _fetch(self, needed: Record) -> None:
        """Read a record, and as many records of the next `chunk_entries` events as `storage.read_ahead` allows."""
        wanted = [needed]
        room = self._storage.read_ahead - sum(map(len, self._fetched.values()))
        while self._upcoming and room > 0 and self._upcoming[0].first_entry < needed.first_entry + self._chunk_entries:
            record = self._upcoming.popleft()
            if record != needed and self._uses[record] > 0 and record not in self._fetched:
                wanted.append(record)
                room -= record.length
        ranges = [(record.position, record.position + record.length) for record in wanted]
        self._fetched.update(zip(wanted, self._storage.read_ranges(ranges), strict=True))


class _Block(NamedTuple):
    """One compressed block: where it lies in the record, and where its content lies in the unpacked whole."""

    packed_start: int
    packed_stop: int
    start: int
    stop: int


class UnpackedRecord:
    """The uncompressed content of a record.

    A small record is unpacked at once. The blocks of a large one are unpacked when they are needed, and are kept in
    temporary files: with a block in memory for each branch, a file of many branches would take gigabytes.
    """

    def __init__(self, read: ReadBytes, start: int, stop: int, length: int, positions: int) -> None:
        """Find the record's blocks, and unpack them if it is small.

        Args:
            read: gives the record's bytes.
            start: where the packed content starts in the record.
            stop: where it stops.
            length: its size when unpacked.
            positions: at how many positions in the content the caller reads in alternation, such as 2 for a basket's
                values and its table of offsets. Two blocks are cached for each position.
        """
        self._read = read
        self._start = start
        self._length = length
        self._most_cached = 2 * positions
        # A record whose stored size equals its unpacked size is not compressed.
        self._blocks = [] if stop - start == length else _blocks_of(read, start, stop, length)
        self._cached: dict[_Block, IO[bytes]] = {}
        self._whole = None
        if self._blocks and length <= LARGE_BYTES:
            self._whole = _joined([self._unpack(block) for block in self._blocks])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for file in self._cached.values():
            file.close()

    def read(self, start: int, stop: int) -> Array:
        """Return these bytes of the content, as an array of uint8."""
        if not 0 <= start <= stop <= self._length:
            raise ValueError("a basket or page is shorter than its entries")
        if self._whole is not None:
            return self._whole[start:stop]
        if not self._blocks:
            return np.frombuffer(self._read(self._start + start, self._start + stop), np.uint8)
        first = bisect.bisect_right(self._blocks, start, key=lambda block: block.stop)
        end = bisect.bisect_left(self._blocks, stop, key=lambda block: block.start)
        return _joined([self._read_block(block, start, stop) for block in self._blocks[first:end]])

    def _read_block(self, block: _Block, start: int, stop: int) -> Array:
        """Return the overlap of this block with the content's bytes from `start` to `stop`, and cache the block."""
        start = max(start, block.start) - block.start
        stop = min(stop, block.stop) - block.start
        content = None if block in self._cached else self._unpack(block)
        try:
            # Move the block to the end of the dict, so that the first item is always the least recently used.
            file = self._cached.pop(block) if content is None else tempfile.TemporaryFile()  # noqa: SIM115
            self._cached[block] = file
            if len(self._cached) > self._most_cached:
                self._cached.pop(next(iter(self._cached))).close()
            if content is not None:
                file.write(content.data)
            file.seek(start)
            return np.frombuffer(file.read(stop - start), np.uint8)
        except OSError as error:
            raise InaccessibleFileError(
                f"A large basket or page cannot be unpacked into the temporary folder ({reason_of(error)}).",
                "Set TMPDIR to a folder with room for about 50 MB per branch.",
            ) from None

    def _unpack(self, block: _Block) -> Array:
        packed = np.frombuffer(self._read(block.packed_start, block.packed_stop), np.uint8)
        chunk = uproot.source.chunk.Chunk.wrap(None, packed)
        cursor = uproot.source.cursor.Cursor(0)
        content = uproot.compression.decompress(chunk, cursor, {}, len(packed), block.stop - block.start)
        return np.asarray(content.raw_data)


def _blocks_of(read: ReadBytes, packed_start: int, packed_stop: int, length: int) -> list[_Block]:
    """Return the compressed blocks of a record, from their headers."""
    blocks = []
    position = packed_start
    unpacked = 0
    while position < packed_stop and unpacked < length:
        header = read(position, position + _BLOCK_HEADER)
        packed_size = _BLOCK_HEADER + int.from_bytes(header[3:6], "little")
        size = int.from_bytes(header[6:9], "little")
        if not size:
            break
        blocks.append(_Block(position, position + packed_size, unpacked, unpacked + size))
        position += packed_size
        unpacked += size
    if position > packed_stop or unpacked != length:
        raise ValueError("the compressed blocks of a basket or page do not add up to its size")
    return blocks


def _joined(arrays: list[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate([np.zeros(0, np.uint8), *arrays])
