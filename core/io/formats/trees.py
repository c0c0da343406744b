"""Events in a TTree."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from scouting_sr.core.io.chunking import Part
from scouting_sr.core.io.columns import not_numbers, to_column
from scouting_sr.core.io.formats.baskets import basket_records, entry_format, packed_type, read_branch
from scouting_sr.core.io.formats.records import RecordFetcher
from scouting_sr.core.io.names import Stored
from scouting_sr.core.io.sources import Source
from scouting_sr.core.io.storage import Storage
from scouting_sr.schemas.errors import DataError

_BASE_CLASS = 1
"""ROOT's code for the branch that holds the members which an object inherits."""


class TreeSource(Source):
    """The events of a TTree. A member of a split object is read as `hlt.pt`, or as `pt` if no other has that name."""

    def __init__(self, name: str, tree: Any, storage: Storage) -> None:
        branches = list(_leaf_branches(tree.branches, "", ""))
        full_names = {full_name for full_name, _ in branches}
        # As in ROOT, a name that a branch has in full is never taken as short for a member.
        stored = [
            Stored(full_name, () if branch.name in full_names else (branch.name,), branch)
            for full_name, branch in branches
        ]
        super().__init__(name, tree.num_entries, stored)
        self._storage = storage

    def _typename(self, handle: Any) -> str:
        form = entry_format(handle)
        if form:
            return form.typename
        return packed_type(handle) or str(handle.typename)

    def _is_list(self, handle: Any) -> bool:
        form = entry_format(handle)
        return form.is_list if form else re.search(r"[\[*]|vector|RVec", self._typename(handle)) is not None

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
        if form := entry_format(branch):
            yield from ({name: column} for column in read_branch(branch, form, fetcher))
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


def _leaf_branches(branches: Any, holder: str, holder_written: str) -> Iterator[tuple[str, Any]]:
    """Yield each branch that holds values, with its full name.

    Args:
        branches: the branches of a tree or of a split object.
        holder: the object's full name and a dot, or nothing for a tree.
        holder_written: the object's name in the file and a dot. ROOT repeats it in some of the members' names.
    """
    for branch in branches:
        member = branch.name.removeprefix(holder_written)
        if not branch.branches:
            # ROOT appends the length of an array to a member's name.
            yield holder + (member.partition("[")[0] if holder else member), branch
        elif branch.member("fType", none_if_missing=True) == _BASE_CLASS:
            inherited = branch.name + "."
            repeats_base = all(child.name.startswith(inherited) for child in branch.branches)
            yield from _leaf_branches(branch.branches, holder, inherited if repeats_base else holder_written)
        else:
            yield from _leaf_branches(branch.branches, f"{holder}{member.rstrip('.')}.", branch.name.rstrip(".") + ".")
