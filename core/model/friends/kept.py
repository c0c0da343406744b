"""Copying the collections that other models wrote from an old friend into the new one that replaces it.

A friend is the output file of `sr apply`: it has the corrected objects of one input file, its source, with the same
events in the same order. Applying a further model writes the whole friend anew, and the collections that are copied
over are called "kept". `FriendJob` calls `check_can_share` first, and `FriendWriter` reads them with `KeptBranches`. A
table is a group of branches with one prefix, such as SRJet_; one model may write several.
"""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from scouting_sr.core.interfaces.tables import Columns, Table, concatenate_tables
from scouting_sr.core.io.columns import Column
from scouting_sr.core.io.files import DataFile
from scouting_sr.core.io.output.writers import empty_columns
from scouting_sr.core.model.friends.provenance import CollectionRecord
from scouting_sr.core.model.friends.stored import table_of
from scouting_sr.schemas.errors import DataError

OVERWRITE_REMEDY = "drop the old collections with --overwrite"
_PER_EVENT = ""
"""The name of the table that holds the branches with one value per event."""


def check_can_share(friend: str, old: Mapping[str, CollectionRecord], new: Mapping[str, CollectionRecord]) -> None:
    """Raise unless the `new` collections can be in one friend with the `old` ones that they do not replace.

    Their branch names must differ. Also, one collection may correct objects that another model built, row for row, as
    an energy regression corrects merged clusters. Neither of the two may be replaced alone by one whose rows differ.
    """
    kept = {name: record for name, record in old.items() if name not in new}
    _check_distinct_tables(friend, kept, new)
    together = kept | dict(new)
    model_hashes = {model for record in together.values() for model in record.models}
    for name, record in together.items():
        for usual_name, builder_hash in record.lines_up_with.items():
            if builder_hash in model_hashes:
                continue
            # The model that built this collection's objects is not in the friend. A reader would wrongly match its
            # rows to a collection that has that model's name, but comes from a different model.
            names_of_builder = [usual_name, *(other for other in old if builder_hash in old[other].models)]
            for other in names_of_builder:
                only_one_is_new = (other in new) != (name in new)
                if other in together and only_one_is_new:
                    raise DataError(
                        f"In {friend}, the rows of {name} would no longer line up with those of {other}, "
                        "since they come from different models.",
                        f"Give the models of both in one command, or {OVERWRITE_REMEDY}.",
                    )


def _check_distinct_tables(
    friend: str, kept: Mapping[str, CollectionRecord], new: Mapping[str, CollectionRecord]
) -> None:
    """Raise if a new collection would write branches with the same prefix as a kept one."""
    new_tables = {table for record in new.values() for table in record.tables}
    for name, record in kept.items():
        clashing = new_tables.intersection(record.tables)
        if clashing:
            raise DataError(
                f"{friend} already has {min(clashing)}, from the model of {name}.",
                f"Give the new model its own collection with --model NAME=DIR, or {OVERWRITE_REMEDY}.",
            )


class KeptBranches:
    """Reads some branches of an old friend in order, holding one chunk of events at a time.

    Args:
        friend: the old friend.
        tables: the prefixes of the branches to read.
        identifiers: further branches to read, such as the run and event numbers.
        chunk_events: the number of events to read at a time.
    """

    def __init__(
        self, friend: DataFile, tables: Collection[str], identifiers: Collection[str], chunk_events: int
    ) -> None:
        empty_branches = empty_columns(friend)
        table_of_branch = {branch: table_of(branch, tables) for branch in empty_branches}
        self._table_of_branch = {
            branch: table for branch, table in table_of_branch.items() if table or branch in identifiers
        }
        self._chunks = friend.source(None).chunks(self._table_of_branch, chunk_events)
        self._current_chunk = self._as_tables(empty_branches, 0)
        self._events_taken = 0

    def take(self, n_events: int) -> tuple[Columns, dict[str, Table]]:
        """Return the next `n_events` events: the branches with one value per event, and the tables with lists."""
        pieces = list(self._pieces(n_events))
        tables = {name: concatenate_tables([piece[name] for piece in pieces]) for name in self._current_chunk}
        return tables.pop(_PER_EVENT).columns, tables

    def _pieces(self, n_events: int) -> Iterator[dict[str, Table]]:
        """Yield the next events in pieces, since the friend's chunks need not end where the source's do."""
        while True:
            events_in_chunk = len(self._current_chunk[_PER_EVENT].offsets) - 1
            available = events_in_chunk - self._events_taken
            count = min(n_events, available)
            wanted = np.arange(self._events_taken, self._events_taken + count)
            yield {name: table.of_parents(wanted) for name, table in self._current_chunk.items()}
            self._events_taken += count
            n_events -= count
            if n_events == 0:
                return
            chunk = next(self._chunks)
            self._current_chunk = self._as_tables(chunk.columns, chunk.size)
            self._events_taken = 0

    def _as_tables(self, columns: Mapping[str, Column], n_events: int) -> dict[str, Table]:
        """Group the branches of one chunk into tables, and take the prefix off the names of the lists."""
        tables = {_PER_EVENT: Table({}, np.arange(n_events + 1))}
        for branch, name in self._table_of_branch.items():
            column = columns[branch]
            if column.offsets is None:
                tables[_PER_EVENT].columns[branch] = column.values
            else:
                table = tables.setdefault(name, Table({}, column.offsets))
                table.columns[branch.removeprefix(f"{name}_")] = column.values
        return tables
