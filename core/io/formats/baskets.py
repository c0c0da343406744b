"""Decodes the baskets of a TTree's branch, about a megabyte at a time, for `trees.TreeSource`.

`entry_format` works out from uproot's metadata how a branch's entries are stored, and `read_branch` then yields them as
columns. A basket consists of a header (ROOT's "key"), the values and, if the entries differ in length, usually a table
of where each entry starts. A "packed" type is Double32_t or Float16_t. Names such as "fLeaves" are members of ROOT's
own classes.
"""

import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import uproot

from scouting_sr.core.interfaces.tables import Array, offsets_of
from scouting_sr.core.io.chunking import PART_BYTES, spans
from scouting_sr.core.io.columns import Column
from scouting_sr.core.io.formats.packed_floats import Plain, packed_encoding
from scouting_sr.core.io.formats.records import Record, RecordFetcher, UnpackedRecord

_KEY_START = struct.Struct(">ihiIh")
"""The first fields of a basket's header: stored size, version, unpacked size, date, and the size of the header."""
_KEY_END = struct.Struct(">iiB")
"""The last fields of the header: the number of entries, the byte at which their values end, and a flag."""
_OFFSET = np.dtype(">i4")
_ENTRIES_AT_ONCE = 1 << 16

_PACKED_LEAVES = {"TLeafD32": "Double32_t", "TLeafF16": "Float16_t"}
_PACKED_MEMBERS = {
    code + kind: typename
    for code, typename in {uproot.const.kDouble32: "Double32_t", uproot.const.kFloat16: "Float16_t"}.items()
    for kind in (0, uproot.const.kOffsetL, uproot.const.kOffsetP)
}
"""The packed type for each of ROOT's type codes of a class member: a number, a fixed array, or a pointer to one."""
_PACKED_VECTOR = re.compile(r"(?:std::vector|vector|ROOT::VecOps::RVec)<(Double32_t|Float16_t)>")
_VECTOR_HEADER = 10
"""The bytes before each vector's values: a byte count (4), a version (2) and the length (4)."""
_POINTER_HEADER = 1
"""The byte before an array that a member points to, which says whether the pointer was null."""
_IN_COLLECTION = (31, 41)
"""ROOT's codes for the branch of a member of each object in a TClonesArray or in a standard container."""


@dataclass(frozen=True)
class EntryFormat:
    """How each entry of a branch is stored, if it is a number or a list of numbers."""

    encoding: Plain
    typename: str
    variable: bool = False
    """Whether entries differ in length."""
    header: int = 0
    """The bytes before the values of an entry of variable length."""
    length: int | None = None
    """The length of a fixed array."""

    @property
    def is_list(self) -> bool:
        return self.variable or self.length is not None


def packed_type(branch: Any) -> str | None:
    """Return "Double32_t" or "Float16_t" if the branch holds that type, in whatever shape."""
    for leaf in branch.member("fLeaves"):
        if leaf.classname in _PACKED_LEAVES:
            return _PACKED_LEAVES[leaf.classname]
        if leaf.classname == "TLeafElement" and leaf.member("fType") in _PACKED_MEMBERS:
            return _PACKED_MEMBERS[leaf.member("fType")]
    match = re.search("Double32_t|Float16_t", _declared_type(branch))
    return match[0] if match else None


def entry_format(branch: Any) -> EntryFormat | None:
    """Return how the branch's entries are stored, or None if they are not plain numbers or lists of them."""
    if typename := packed_type(branch):
        return _packed_format(branch, typename)
    interpretation = branch.interpretation
    variable = isinstance(interpretation, uproot.AsJagged)
    numbers = interpretation.content if variable else interpretation
    if type(numbers) is not uproot.AsDtype:
        return None
    shape = numbers.from_dtype.shape
    list_depth = len(shape) + (1 if variable else 0)
    if numbers.from_dtype.base.kind not in "biuf" or list_depth > 1:
        return None
    encoding = Plain(numbers.from_dtype.base, numbers.to_dtype.base)
    header = interpretation.header_bytes if variable else 0
    return EntryFormat(encoding, str(branch.typename), variable, header, shape[0] if shape else None)


def _packed_format(branch: Any, typename: str) -> EntryFormat | None:
    """Return how a branch of Double32_t or Float16_t is stored, or None if it cannot be decoded."""
    leaf, *other_leaves = branch.member("fLeaves")
    # A leaf's title looks like "pt[nJet]/d[0,100,12]": the name and dimensions, then the type, range and bits.
    dimensions, _, leaf_specification = leaf.member("fTitle").partition("/")
    variable = leaf.member("fLeafCount") is not None
    is_fixed_array = leaf.member("fLen") > 1 or ("[1]" in dimensions and not variable)
    length = leaf.member("fLen") if is_fixed_array else None
    if other_leaves or dimensions.count("[") > 1 or (variable and length):
        return None
    header = 0
    if leaf.classname in _PACKED_LEAVES:
        # In the first version of these leaves, the specification took the place of the title.
        title = leaf_specification or dimensions
    elif _PACKED_VECTOR.fullmatch(_declared_type(branch)) and not variable:
        # A range in the comment of a vector has no effect in ROOT.
        title = ""
        variable = True
        header = _VECTOR_HEADER
    elif leaf.member("fType") in _PACKED_MEMBERS and (member := _member_description(branch)) is not None:
        title = member.member("fTitle")
        if leaf.member("fType") > uproot.const.kOffsetP:  # The member is a pointer to an array.
            if branch.member("fType") in _IN_COLLECTION:
                return None
            header = _POINTER_HEADER
    else:
        return None
    encoding = packed_encoding(typename, title)
    if encoding is None:
        return None
    if variable:
        typename += "[]"
    elif length:
        typename += f"[{length}]"
    return EntryFormat(encoding, typename, variable, header, length)


def _member_description(branch: Any) -> Any:
    """Return the file's description of the class member that a branch holds, or None.

    It is looked up by the class's checksum, since a file can describe several versions of a class, with other ranges.
    """
    if branch.classname != "TBranchElement" or branch.member("fID") < 0:
        return None
    versions = branch.file.streamers.get(uproot.model.classname_regularize(branch.member("fClassName")), {})
    matching = [info for info in versions.values() if info.member("fCheckSum") == branch.member("fCheckSum")]
    same_version = [info for info in matching if info.class_version == branch.member("fClassVersion")]
    name = branch.name.partition("[")[0].rpartition(".")[2]
    members = [member for info in same_version or matching for member in info.elements if member.name == name]
    return members[0] if len(members) == 1 else None


def _declared_type(branch: Any) -> str:
    """Return the C++ type of a branch that holds a container, or else nothing."""
    if branch.classname != "TBranchElement":
        return ""
    if branch.member("fID") < 0:
        return str(branch.member("fClassName"))
    member = _member_description(branch)
    return "" if member is None else str(member.typename)


def basket_records(branch: Any) -> list[Record]:
    """Return where each basket lies in the file. Baskets embedded in the TTree object itself are left out."""
    count = branch.num_baskets - len(branch.embedded_baskets)
    columns = [branch.member(name)[:count].tolist() for name in ("fBasketEntry", "fBasketSeek", "fBasketBytes")]
    return [Record(*values) for values in zip(*columns, strict=True)]


@dataclass(frozen=True)
class _Basket:
    """One open basket: some consecutive entries of a branch."""

    first_entry: int
    entries: int
    read: Callable[[int, int], Array]
    """`read(start, stop)` returns that range of the values' bytes."""
    size: int
    """The number of bytes of the values."""
    starts: Callable[[int, int], Array] | None
    """`starts(first, stop)` returns the byte at which each of these entries starts. None if the basket has no table."""


def read_branch(branch: Any, stored_as: EntryFormat, fetcher: RecordFetcher) -> Iterator[Column]:
    """Yield a branch's entries in order."""
    for basket in _baskets(branch, fetcher):
        yield from (
            _variable_entries(branch, basket, stored_as) if stored_as.variable else _fixed_entries(basket, stored_as)
        )


def _baskets(branch: Any, fetcher: RecordFetcher) -> Iterator[_Basket]:
    """Yield a branch's baskets in order. Each can be read until the next is asked for."""
    first_entry = 0
    for record in basket_records(branch):
        read = fetcher.open(record)
        stored_size, _, size, _, key_size = _KEY_START.unpack(read(0, _KEY_START.size))
        entries, values_end, _ = _KEY_END.unpack(read(key_size - _KEY_END.size, key_size))
        if stored_size != record.length or first_entry != record.first_entry:
            raise ValueError(f"a basket of {branch.name} is not the one that the tree describes")
        values_size = values_end - key_size
        with UnpackedRecord(read, key_size, stored_size, size, positions=2) as content:
            starts = _recorded_starts(content, values_size, key_size) if values_size < size else None
            yield _Basket(first_entry, entries, content.read, values_size, starts)
        first_entry += entries
    for embedded in branch.embedded_baskets:
        starts = None if embedded.byte_offsets is None else _slicer(embedded.byte_offsets)
        yield _Basket(first_entry, embedded.num_entries, _slicer(embedded.data), len(embedded.data), starts)
        first_entry += embedded.num_entries


def _slicer(array: Array) -> Callable[[int, int], Array]:
    return lambda start, stop: array[start:stop]


def _recorded_starts(content: UnpackedRecord, values_size: int, key_size: int) -> Callable[[int, int], Array]:
    """Return a reader of the basket's table of where each entry starts, in bytes from the first value.

    After the values come the table's length and then the table. The stored positions count from the start of the
    basket's header, so the header's size is subtracted.
    """
    table = values_size + _OFFSET.itemsize

    def starts(first: int, stop: int) -> Array:
        stored = content.read(table + first * _OFFSET.itemsize, table + stop * _OFFSET.itemsize)
        return stored.view(_OFFSET).astype(np.int64) - key_size

    return starts


def _fixed_entries(basket: _Basket, stored_as: EntryFormat) -> Iterator[Column]:
    """Yield a basket whose entries all have the same length, as columns of about `PART_BYTES`."""
    entry_size = stored_as.encoding.stored.itemsize * (stored_as.length or 1)
    if basket.size != basket.entries * entry_size:
        raise ValueError(f"a basket of {basket.entries:,} entries of {stored_as.typename} has {basket.size:,} bytes")
    step = max(PART_BYTES // entry_size, 1)
    for first in range(0, basket.entries, step):
        stop = min(first + step, basket.entries)
        values = stored_as.encoding.decode(basket.read(first * entry_size, stop * entry_size))
        yield Column(values, np.arange(stop - first + 1) * stored_as.length if stored_as.length else None)


def _variable_entries(branch: Any, basket: _Basket, stored_as: EntryFormat) -> Iterator[Column]:
    """Yield a basket of lists, as columns of about `PART_BYTES`. Raise if the lists' lengths do not add up."""
    value_size = stored_as.encoding.stored.itemsize
    position = 0
    for first in range(0, basket.entries, _ENTRIES_AT_ONCE):
        stop = min(first + _ENTRIES_AT_ONCE, basket.entries)
        # `bounds` is the byte at which each entry starts, then the byte at which the last one ends. If the basket has
        # no table of these, they follow from the counter branch, such as nJet.
        if basket.starts is None:
            counts = branch.count_branch.array(
                entry_start=basket.first_entry + first, entry_stop=basket.first_entry + stop, library="np"
            )
            bounds = position + offsets_of(counts.astype(np.int64) * value_size + stored_as.header)
        elif stop < basket.entries:
            bounds = basket.starts(first, stop + 1)
        else:
            bounds = np.append(basket.starts(first, stop), basket.size)
        lengths, spare_bytes = np.divmod(bounds[1:] - bounds[:-1] - stored_as.header, value_size)
        ends_right = stop < basket.entries or bounds[-1] == basket.size
        if bounds[0] != position or not ends_right or lengths.min() < 0 or spare_bytes.any():
            raise ValueError(f"the entries of a basket of {branch.name} are not whole lists of {stored_as.typename}")
        for start, end in spans(bounds, PART_BYTES):
            content = basket.read(int(bounds[start]), int(bounds[end]))
            if stored_as.header:
                content = _without_headers(content, bounds[start:end] - bounds[start], stored_as.header)
            yield Column(stored_as.encoding.decode(content), offsets_of(lengths[start:end]))
        position = bounds[-1]


def _without_headers(content: Array, entry_starts: Array, header: int) -> Array:
    """Return the bytes of some entries, without the `header` bytes with which each starts."""
    is_value = np.ones(len(content), bool)
    is_value[entry_starts[:, None] + np.arange(header)] = False
    return content[is_value]
