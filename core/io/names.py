"""Works out which stored branch is meant by a branch name that the user has written.

Users name branches in a layout, the TOML file that says which branch gives each input. One branch can have several
names: the member `pt` of an object `hlt` has the full name "hlt.pt", and may also be called "pt" or "hlt_pt". One name
can also match several branches. Every `Source` (an open tree of events) keeps a `BranchNames` to sort this out.
"""

import functools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from scouting_sr.schemas.errors import DataError


class StoredBranch(NamedTuple):
    """One branch or field of a file."""

    full_name: str
    """Its name, preceded by the names of the objects that contain it, such as "hlt.pt"."""
    other_names: tuple[str, ...]
    """Its alternative names, such as "pt" for a member of a split object, or "hlt_pt" for a field of a record."""
    handle: Any
    """What the format's reader needs to find the branch: uproot's TBranch, or the path of a field."""
    data: Hashable = None
    """Identifies the stored values. An RNTuple can show the same values as two fields, which then have equal `data`."""


class BranchNames:
    """Maps every name of a branch to the branch's qualified name, which is unique in the file.

    The qualified name is normally the full name. If the full name also matches another branch, a slash is put in front:
    "/Jet_pt". Further branches with the very same full name become "/Jet_pt;2", "/Jet_pt;3" and so on.

    Args:
        source: the file's name, for messages.
        branches: all branches of the file.
    """

    def __init__(self, source: str, branches: Iterable[StoredBranch]) -> None:
        self._source = source
        branches = list(branches)
        branches_per_name: dict[str, int] = defaultdict(int)
        for branch in branches:
            for name in (branch.full_name, *branch.other_names):
                branches_per_name[name] += 1
        self.stored: dict[str, StoredBranch] = {}
        """The branches, by qualified name."""
        self.meanings: dict[str, list[str]] = {}
        """For each name, the qualified names of the branches that it can mean."""
        for branch in branches:
            qualified = branch.full_name
            if branches_per_name[qualified] > 1:
                earlier = sum(self.stored[other].full_name == qualified for other in self.meanings.get(qualified, ()))
                qualified = f"/{qualified};{earlier + 1}" if earlier else f"/{qualified}"
                self.meanings[qualified] = [qualified]
            self.stored[qualified] = branch
            for name in (branch.full_name, *branch.other_names):
                self.meanings.setdefault(name, []).append(qualified)

    def resolve(self, name: str) -> list[str]:
        """Return the qualified names of the branches to read for a name.

        There are several if the name is the full name of one branch and an alternative name of another. For example, a
        file may have both a column "Hit_pt" and a record "Hit" with the field "pt". That is harmless if they have the
        same values, which the caller must check.

        Raises:
            DataError: if the name matches several branches, and is the full name of none.
        """
        if self._is_ambiguous(name):
            raise self.ambiguous(name)
        return self.meanings[name]

    def _is_ambiguous(self, name: str) -> bool:
        """Return whether the name matches several branches and is the full name of none of them."""
        meanings = self.meanings[name]
        return len(meanings) > 1 and all(self.stored[meaning].full_name != name for meaning in meanings)

    def ambiguous(self, name: str) -> DataError:
        """Return the error for a name that matches several branches."""
        choices = [meaning if meaning[0] != "/" else f"`{meaning}`" for meaning in self.meanings[name]]
        return DataError(
            f"{self._source}: the name {name} is ambiguous. It could mean {' or '.join(choices)}.",
            "Write the one that you mean in the layout.",
        )

    @property
    def usual(self) -> list[str]:
        """One name for each branch: the first unambiguous one of its alternative, full and qualified names."""
        names = []
        for qualified, branch in self.stored.items():
            choices = (*branch.other_names, branch.full_name, qualified)
            names.append(next(name for name in choices if not self._is_ambiguous(name)))
        return list(dict.fromkeys(names))

    @functools.cached_property
    def synonyms(self) -> Mapping[str, frozenset[str]]:
        """Maps a name to the set of all names that read the same values. A name with no synonym is left out."""
        names_of_data: dict[Hashable, set[str]] = defaultdict(set)
        for name, meanings in self.meanings.items():
            if self._is_ambiguous(name):
                continue
            for meaning in meanings:
                names_of_data[self.stored[meaning].data or meaning].add(name)
        synonyms: dict[str, frozenset[str]] = {}
        for names in names_of_data.values():
            # Merge groups that share a name. Such a name can only be read if its branches have the same values.
            group = frozenset(names).union(*(synonyms.get(name, ()) for name in names))
            if len(group) > 1:
                synonyms |= dict.fromkeys(group, group)
        return synonyms
