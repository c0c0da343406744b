"""The names by which a layout can ask for what a file stores."""

import functools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from scouting_sr.schemas.errors import DataError


class Stored(NamedTuple):
    """One branch or field of a file."""

    full_name: str
    """Its name after those of the objects that hold it, such as "hlt.pt"."""
    other_names: tuple[str, ...]
    """Such as "pt" for a member of a split object, or "hlt_pt" for a field of a record."""
    handle: Any
    """What the format's reader needs to find it."""
    data: Hashable = None
    """Equal for fields that are views of the same stored values, in a format that has such views."""


class BranchNames:
    """Gives each stored branch one qualified name that nothing else has, and leads every other name to it.

    The qualified name is the full name, unless another branch answers to that too. It then starts with a slash.
    """

    def __init__(self, source: str, branches: Iterable[Stored]) -> None:
        self._source = source
        branches = list(branches)
        claims: dict[str, int] = defaultdict(int)
        for branch in branches:
            for name in (branch.full_name, *branch.other_names):
                claims[name] += 1
        self.stored: dict[str, Stored] = {}
        """By qualified name."""
        self.meanings: dict[str, list[str]] = {}
        """For each name, the qualified names of the branches that answer to it."""
        for branch in branches:
            qualified = branch.full_name
            if claims[qualified] > 1:
                earlier = sum(self.stored[other].full_name == qualified for other in self.meanings.get(qualified, ()))
                qualified = f"/{qualified};{earlier + 1}" if earlier else f"/{qualified}"
                self.meanings[qualified] = [qualified]
            self.stored[qualified] = branch
            for name in (branch.full_name, *branch.other_names):
                self.meanings.setdefault(name, []).append(qualified)

    def resolve(self, name: str) -> list[str]:
        """Return the qualified names of the branches to read for a name.

        There are several if it is the full name of one branch, and another answers to it too. That is harmless when one
        is a copy of the other, as a record often is of flat columns. The caller must check that their values agree.

        Raises:
            DataError: if several branches answer to the name, and it is the full name of none.
        """
        if self._is_refused(name):
            raise self.ambiguous(name)
        return self.meanings[name]

    def _is_refused(self, name: str) -> bool:
        meanings = self.meanings[name]
        return len(meanings) > 1 and all(self.stored[meaning].full_name != name for meaning in meanings)

    def ambiguous(self, name: str) -> DataError:
        """Return the error for a name that several branches answer to."""
        choices = [meaning if meaning[0] != "/" else f"`{meaning}`" for meaning in self.meanings[name]]
        return DataError(
            f"{self._source}: the name {name} is ambiguous. It could mean {' or '.join(choices)}.",
            "Write the one that you mean in the layout.",
        )

    @property
    def usual(self) -> list[str]:
        """One name for each branch: the shortest kind of name that is not ambiguous."""
        names = []
        for qualified, branch in self.stored.items():
            choices = (*branch.other_names, branch.full_name, qualified)
            names.append(next(name for name in choices if not self._is_refused(name)))
        return list(dict.fromkeys(names))

    @functools.cached_property
    def synonyms(self) -> Mapping[str, frozenset[str]]:
        """For each name that reads the same values as others do: all of those names, itself included."""
        names_of_data: dict[Hashable, set[str]] = defaultdict(set)
        for name, meanings in self.meanings.items():
            if self._is_refused(name):
                continue
            for meaning in meanings:
                names_of_data[self.stored[meaning].data or meaning].add(name)
        synonyms: dict[str, frozenset[str]] = {}
        for names in names_of_data.values():
            # Two branches that share a name are copies of each other wherever that name can be read.
            group = frozenset(names).union(*(synonyms.get(name, ()) for name in names))
            if len(group) > 1:
                synonyms |= dict.fromkeys(group, group)
        return synonyms
