"""Decodes one column of an RNTuple, about a megabyte at a time, for `ntuples.NTupleSource`.

In ROOT's terms, an RNTuple stores each field in columns: one for the values, and one of offsets for each level of list.
A cluster is a range of events. Within a cluster, a column is stored as compressed pages, which are like the baskets of
a TTree. The numbers in a column are its elements. `ntuple` is uproot's RNTuple object, which provides the metadata.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import uproot
import xxhash

from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.io.chunking import PART_BYTES
from scouting_sr.core.io.formats.records import LARGE_BYTES, ReadBytes, Record, RecordFetcher, UnpackedRecord

_CHECKSUM_BYTES = 8
_ELEMENTS_AT_ONCE = PART_BYTES // 4
"""How many elements are decoded in one step. It is a multiple of eight, so that steps of booleans start at a byte."""


class Page(NamedTuple):
    """One page of a column: where it is stored, and how many elements it has."""

    record: Record
    """The page's position and length in the file. The length includes the checksum, if there is one."""
    has_checksum: bool
    elements: int
    column: int
    """The column that this page belongs to. A field can have alternative columns, of which each cluster uses one."""
    starts_cluster: bool


def pages_of(ntuple: Any, columns: Iterable[int]) -> dict[int, list[Page]]:
    """Return the pages of each of these columns, in order."""
    fields = [record.field_id for record in ntuple.column_records]
    return {
        column: _pages(ntuple, [index for index, field in enumerate(fields) if field == fields[column]])
        for column in columns
    }


def _pages(ntuple: Any, alternatives: list[int]) -> list[Page]:
    """Return the pages of one column. `alternatives` are all the columns in which a cluster may store its field."""
    pages = []
    for cluster, columns in zip(ntuple.cluster_summaries, ntuple.page_link_list, strict=True):
        # A cluster lacks the columns that were added after it was written.
        used = [index for index in alternatives if index < len(columns) and not columns[index].suppressed]
        descriptions = columns[used[0]].pages if used else []
        for number, page in enumerate(descriptions):
            first_entry = cluster.num_first_entry + cluster.num_entries * number // len(descriptions)
            length = page.locator.num_bytes + (_CHECKSUM_BYTES if page.has_checksum else 0)
            record = Record(first_entry, page.locator.offset, length)
            pages.append(Page(record, page.has_checksum, page.num_elements, used[0], number == 0))
    return pages


def read_column(ntuple: Any, column: int, pages: list[Page], fetcher: RecordFetcher) -> Iterator[Array]:
    """Yield a column's elements in order. A column of offsets gives the lengths of its lists."""
    metadata = ntuple.get_field_metadata(column)
    holds_offsets = metadata.dtype_byte in uproot.const.rntuple_index_types
    dtype = np.int64 if holds_offsets else metadata.dtype_result
    # An empty array comes first, so that the caller learns the dtype even if the column has no elements.
    yield np.zeros(0, dtype)
    # A field that was added while the file was being written is zero, or empty, in the entries before.
    unwritten = abs(ntuple.column_records[column].first_element_index)
    for start in range(0, unwritten, _ELEMENTS_AT_ONCE):
        yield np.zeros(min(_ELEMENTS_AT_ONCE, unwritten - start), dtype)
    last_offset = 0
    for page in pages:
        if page.starts_cluster:  # Offsets count from the start of their cluster.
            last_offset = 0
        for elements in _read_page(ntuple, page, fetcher.open(page.record)):
            elements = elements.astype(dtype, copy=False)
            if holds_offsets:
                lengths = np.diff(elements, prepend=last_offset)
                if lengths.min() < 0:
                    raise ValueError("a list has a negative length")
                last_offset = elements[-1]
                elements = lengths
            yield elements


def _read_page(ntuple: Any, page: Page, read: ReadBytes) -> Iterator[Array]:
    """Verify a page's checksum, and yield its decoded elements, `_ELEMENTS_AT_ONCE` at a time."""
    metadata = ntuple.get_field_metadata(page.column)
    stored_size = page.record.length
    if page.has_checksum:
        stored_size -= _CHECKSUM_BYTES
        _verify_checksum(read, stored_size)
    # A split page has the first byte of every element, then the second byte of every element, and so on.
    # Each of these runs of bytes is called a plane. A page that is not split is a single plane.
    planes = metadata.nbits // 8 if metadata.split else 1
    bits = metadata.nbits // planes
    plane_size = _whole_bytes(page.elements * bits)
    running_sum = 0
    with UnpackedRecord(read, 0, stored_size, planes * plane_size, positions=planes) as content:
        for first in range(0, page.elements, _ELEMENTS_AT_ONCE):
            count = min(_ELEMENTS_AT_ONCE, page.elements - first)
            size = _whole_bytes(count * bits)
            # Gather these elements' bytes from each plane into a small page, which uproot decodes in place.
            elements = np.empty(count, metadata.dtype)
            for plane in range(planes):
                start = plane * plane_size + first * bits // 8
                elements.view(np.uint8)[plane * size : (plane + 1) * size] = content.read(start, start + size)
            ntuple.deserialize_page_decompressed_buffer(elements, metadata)
            ntuple.post_process(elements, metadata)
            if metadata.delta:  # The page stores differences, which uproot has summed only within this step.
                elements += running_sum
                running_sum = elements[-1]
            yield elements


def _whole_bytes(bits: int) -> int:
    return (bits + 7) // 8


def _verify_checksum(read: ReadBytes, stored_size: int) -> None:
    """Raise unless the page matches the checksum that ROOT wrote after it. uproot does not verify checksums."""
    hasher = xxhash.xxh3_64()
    for start in range(0, stored_size, LARGE_BYTES):
        hasher.update(read(start, min(start + LARGE_BYTES, stored_size)))
    if hasher.intdigest() != int.from_bytes(read(stored_size, stored_size + _CHECKSUM_BYTES), "little"):
        raise ValueError("a page does not match its checksum")
