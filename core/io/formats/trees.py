"""`TreeSource`, which reads the events of a TTree. `DataFile.source` creates it.

uproot provides the tree's metadata, and the module `baskets` decodes the values. Each branch is yielded in runs of
about a megabyte, called parts, which `chunking` joins into chunks of events. A `handle` is uproot's TBranch. A "packed"
type is Double32_t or Float16_t.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from scouting_sr.core.io.chunking import Part
from scouting_sr.core.io.columns import not_numbers, to_column
from scouting_sr.core.io.formats.baskets import basket_records, entry_format, packed_type, read_branch
from scouting_sr.core.io.formats.records import RecordFetcher
from scouting_sr.core.io.names import StoredBranch
from scouting_sr.core.io.sources import Source
from scouting_sr.core.io.storage import Storage
from scouting_sr.schemas.errors import DataError

_BASE_CLASS = 1
"""ROOT's code for the branch that holds the members which an object inherits."""


class TreeSource(Source):
    """The events of a TTree. A member of a split object is read as `hlt.pt`, or as `pt` if that is unambiguous."""

    def __init__(self, name: str, tree: Any, storage: Storage) -> None:
        branches = list(_leaf_branches(tree.branches, "", ""))
        full_names = {full_name for full_name, _ in branches}
        # As in ROOT, a member does not get its short name if that is the full name of another branch.
        stored = [
            StoredBranch(full_name, () if branch.name in full_names else (branch.name,), branch)
            for full_name, branch in branches
        ]
        super().__init__(name, tree.num_entries, stored)
        self._storage = storage

    def _typename(self, handle: Any) -> str:
        stored_as = entry_format(handle)
        if stored_as:
            return stored_as.typename
        return packed_type(handle) or str(handle.typename)

    def _is_list(self, handle: Any) -> bool:
        stored_as = entry_format(handle)
        if stored_as:
            return stored_as.is_list
        # Otherwise go by the C++ type: an array, a pointer or a vector.
        return re.search(r"[\[*]|vector|RVec", self._typename(handle)) is not None

    def _streams(self, handles: Mapping[str, Any], size: int) -> list[Iterator[Part]]:
        records = [record for branch in handles.values() for record in basket_records(branch)]
        fetcher = RecordFetcher(self._storage, records, size)
        return [self._stream(name, branch, fetcher) for name, branch in handles.items()]

    def _stream(self, name: str, branch: Any, fetcher: RecordFetcher) -> Iterator[Part]:
        """Yield the entries of one branch in parts, or raise if it does not hold numbers."""
        if branch.num_entries < self.entries:
            raise DataError(
                f"{self.name}: the branch {name} has {branch.num_entries:,} entries, and its tree {self.entries:,}.",
                "Its values cannot be assigned to events. Write the file again, filling every branch in every entry.",
            )
        if stored_as := entry_format(branch):
            yield from ({name: column} for column in read_branch(branch, stored_as, fetcher))
        elif typename := packed_type(branch):
            raise DataError(
                f"{self.name}: the branch {name} holds {typename} in a form that cannot be decoded ({branch.title}).",
                "Use another branch, or write this one as a number or a list of numbers per entry, of float or double.",
            )
        elif isinstance(branch.interpretation, Exception):
            raise not_numbers(self.name, name, "a type that the file does not describe")
        else:
            # Other containers of numbers, such as sets, are left to uproot.
            for number in range(branch.num_baskets):
                yield {name: to_column(self.name, name, branch.basket(number).array())}


def _leaf_branches(branches: Any, prefix: str, stored_prefix: str) -> Iterator[tuple[str, Any]]:
    """Yield each branch that holds values, with its full name.

    Args:
        branches: the branches of a tree or of a split object.
        prefix: the split object's full name and a dot, such as "event.hlt.". It is empty for a tree.
        stored_prefix: the name of the object's own branch and a dot. ROOT repeats this in some members' names.
    """
    for branch in branches:
        member = branch.name.removeprefix(stored_prefix)
        if not branch.branches:
            # ROOT appends the length of an array to a member's name.
            yield prefix + (member.partition("[")[0] if prefix else member), branch
        elif branch.member("fType", none_if_missing=True) == _BASE_CLASS:
            # Inherited members count as the object's own, so the base class is left out of their names.
            inherited = branch.name + "."
            repeats_base = all(child.name.startswith(inherited) for child in branch.branches)
            yield from _leaf_branches(branch.branches, prefix, inherited if repeats_base else stored_prefix)
        else:
            yield from _leaf_branches(branch.branches, f"{prefix}{member.rstrip('.')}.", branch.name.rstrip(".") + ".")
