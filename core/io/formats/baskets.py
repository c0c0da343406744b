"""Decoding the baskets of a TTree's branch, a bounded part at a time."""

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
from scouting_sr.core.io.formats.records import Record, RecordFetcher, Unpacked

_KEY_START = struct.Struct(">ihiIh")
"""A basket's stored size, version, unpacked size and date, and the size of this header."""
_KEY_END = struct.Struct(">iiB")
"""The number of entries, where their values end, and a flag."""
_OFFSET = np.dtype(">i4")
_ENTRIES_AT_ONCE = 1 << 16

_PACKED_LEAVES = {"TLeafD32": "Double32_t", "TLeafF16": "Float16_t"}
_PACKED_MEMBERS = {
    code + kind: typename
    for code, typename in {uproot.const.kDouble32: "Double32_t", uproot.const.kFloat16: "Float16_t"}.items()
    for kind in (0, uproot.const.kOffsetL, uproot.const.kOffsetP)
}
"""By ROOT's code for a member's type: a number, a fixed array, or a pointer to an array."""
_PACKED_VECTOR = re.compile(r"(?:std::vector|vector|ROOT::VecOps::RVec)<(Double32_t|Float16_t)>")
_VECTOR_HEADER = 10
_POINTER_HEADER = 1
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
    dimensions, _, leaf_specification = leaf.member("fTitle").partition("/")
    variable = leaf.member("fLeafCount") is not None
    length = leaf.member("fLen") if leaf.member("fLen") > 1 or ("[1]" in dimensions and not variable) else None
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
    elif leaf.member("fType") in _PACKED_MEMBERS and (member := _member(branch)) is not None:
        title = member.member("fTitle")
        if leaf.member("fType") > uproot.const.kOffsetP:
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


def _member(branch: Any) -> Any:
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
    member = _member(branch)
    return "" if member is None else str(member.typename)


def basket_records(branch: Any) -> list[Record]:
    """Return where the baskets are, but for those that are stored inside the tree itself."""
    count = branch.num_baskets - len(branch.embedded_baskets)
    columns = [branch.member(name)[:count].tolist() for name in ("fBasketEntry", "fBasketSeek", "fBasketBytes")]
    return [Record(*values) for values in zip(*columns, strict=True)]


@dataclass(frozen=True)
class _Basket:
    """One open basket: some consecutive entries of a branch."""

    first_entry: int
    entries: int
    read: Callable[[int, int], Array]
    """Gives bytes of the values."""
    size: int
    """The number of bytes of the values."""
    starts: Callable[[int, int], Array] | None
    """Gives the byte at which each of some entries starts, if the basket records that."""


def read_branch(branch: Any, form: EntryFormat, fetcher: RecordFetcher) -> Iterator[Column]:
    """Yield a branch's entries in order."""
    for basket in _baskets(branch, fetcher):
        yield from _variable_entries(branch, basket, form) if form.variable else _fixed_entries(basket, form)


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
        with Unpacked(read, key_size, stored_size, size, places=2) as content:
            starts = _recorded_starts(content, values_size, key_size) if values_size < size else None
            yield _Basket(first_entry, entries, content.read, values_size, starts)
        first_entry += entries
    for embedded in branch.embedded_baskets:
        starts = None if embedded.byte_offsets is None else _slicer(embedded.byte_offsets)
        yield _Basket(first_entry, embedded.num_entries, _slicer(embedded.data), len(embedded.data), starts)
        first_entry += embedded.num_entries


def _slicer(array: Array) -> Callable[[int, int], Array]:
    return lambda start, stop: array[start:stop]


def _recorded_starts(content: Unpacked, values_size: int, key_size: int) -> Callable[[int, int], Array]:
    """Return a reader of the basket's table of where each entry starts, in bytes from the first value.

    The table follows the values and its own length. As stored, it counts from the start of the basket's header.
    """
    table = values_size + _OFFSET.itemsize

    def starts(first: int, stop: int) -> Array:
        stored = content.read(table + first * _OFFSET.itemsize, table + stop * _OFFSET.itemsize)
        return stored.view(_OFFSET).astype(np.int64) - key_size

    return starts


def _fixed_entries(basket: _Basket, form: EntryFormat) -> Iterator[Column]:
    """Yield in parts the entries of a basket that are all of one length."""
    entry_size = form.encoding.stored.itemsize * (form.length or 1)
    if basket.size != basket.entries * entry_size:
        raise ValueError(f"a basket of {basket.entries:,} entries of {form.typename} has {basket.size:,} bytes")
    step = max(PART_BYTES // entry_size, 1)
    for first in range(0, basket.entries, step):
        stop = min(first + step, basket.entries)
        values = form.encoding.decode(basket.read(first * entry_size, stop * entry_size))
        yield Column(values, np.arange(stop - first + 1) * form.length if form.length else None)


def _variable_entries(branch: Any, basket: _Basket, form: EntryFormat) -> Iterator[Column]:
    """Yield in parts the entries of a basket of lists, and raise if their lengths do not add up."""
    value_size = form.encoding.stored.itemsize
    position = 0
    for first in range(0, basket.entries, _ENTRIES_AT_ONCE):
        stop = min(first + _ENTRIES_AT_ONCE, basket.entries)
        if basket.starts is None:
            counts = branch.count_branch.array(
                entry_start=basket.first_entry + first, entry_stop=basket.first_entry + stop, library="np"
            )
            bounds = position + offsets_of(counts.astype(np.int64) * value_size + form.header)
        elif stop < basket.entries:
            bounds = basket.starts(first, stop + 1)
        else:
            bounds = np.append(basket.starts(first, stop), basket.size)
        lengths, spare_bytes = np.divmod(bounds[1:] - bounds[:-1] - form.header, value_size)
        ends_right = stop < basket.entries or bounds[-1] == basket.size
        if bounds[0] != position or not ends_right or lengths.min() < 0 or spare_bytes.any():
            raise ValueError(f"the entries of a basket of {branch.name} are not whole lists of {form.typename}")
        for start, end in spans(bounds, PART_BYTES):
            content = basket.read(int(bounds[start]), int(bounds[end]))
            if form.header:
                content = _without_headers(content, bounds[start:end] - bounds[start], form.header)
            yield Column(form.encoding.decode(content), offsets_of(lengths[start:end]))
        position = bounds[-1]


def _without_headers(content: Array, entry_starts: Array, header: int) -> Array:
    """Return the bytes of some entries, without the `header` bytes with which each starts."""
    is_value = np.ones(len(content), bool)
    is_value[entry_starts[:, None] + np.arange(header)] = False
    return content[is_value]
