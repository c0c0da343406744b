"""The collections that a new version of a friend takes over from the old one."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from scouting_sr.core.interfaces.tables import Columns, Table, concatenate_tables
from scouting_sr.core.io.columns import Column
from scouting_sr.core.io.files import DataFile
from scouting_sr.core.io.output.writers import empty_columns
from scouting_sr.core.model.friends.provenance import CollectionRecord
from scouting_sr.core.model.friends.stored import table_of
from scouting_sr.schemas.errors import DataError

OVERWRITE = "drop the old collections with --overwrite"
_PLAIN = ""
"""The name of the table that holds the branches with one value per event."""


def check_can_share(friend: str, old: Mapping[str, CollectionRecord], new: Mapping[str, CollectionRecord]) -> None:
    """Raise unless the `new` collections can stand beside those of the `old` ones that they do not replace."""
    kept = {name: record for name, record in old.items() if name not in new}
    _check_distinct_tables(friend, kept, new)
    together = kept | dict(new)
    model_hashes = {model for record in together.values() for model in record.models}
    for name, record in together.items():
        for usual_name, stage_hash in record.lines_up_with.items():
            if stage_hash in model_hashes:
                continue
            # The stage that built this collection's rows is absent. Another model must not stand in its place.
            names_of_stage = [usual_name, *(other for other in old if stage_hash in old[other].models)]
            for other in names_of_stage:
                only_one_is_new = (other in new) != (name in new)
                if other in together and only_one_is_new:
                    raise DataError(
                        f"In {friend}, the rows of {name} would no longer line up with those of {other}, "
                        "since they come from different models.",
                        f"Give the models of both in one command, or {OVERWRITE}.",
                    )


def _check_distinct_tables(
    friend: str, kept: Mapping[str, CollectionRecord], new: Mapping[str, CollectionRecord]
) -> None:
    new_tables = {table for record in new.values() for table in record.tables}
    for name, record in kept.items():
        clashing = new_tables.intersection(record.tables)
        if clashing:
            raise DataError(
                f"{friend} already has {min(clashing)}, from the model of {name}.",
                f"Give the new model its own collection with --model NAME=DIR, or {OVERWRITE}.",
            )


class KeptBranches:
    """Reads some tables and identifiers of a friend in step with its source, holding one chunk at a time."""

    def __init__(self, friend: DataFile, tables: Collection[str], identifiers: Collection[str], size: int) -> None:
        no_events = empty_columns(friend)
        owners = {branch: table_of(branch, tables) for branch in no_events}
        self._owners = {branch: table for branch, table in owners.items() if table or branch in identifiers}
        self._chunks = friend.source(None).chunks(self._owners, size)
        self._current_chunk = self._as_tables(no_events, 0)
        self._events_taken = 0

    def take(self, events: int) -> tuple[Columns, dict[str, Table]]:
        """Return the plain branches and the collections of the next events."""
        pieces = list(self._pieces(events))
        tables = {name: concatenate_tables([piece[name] for piece in pieces]) for name in self._current_chunk}
        return tables.pop(_PLAIN).columns, tables

    def _pieces(self, events: int) -> Iterator[dict[str, Table]]:
        # The friend's chunks need not end where the source's do.
        while True:
            available = len(self._current_chunk[_PLAIN].offsets) - 1 - self._events_taken
            count = min(events, available)
            wanted = np.arange(self._events_taken, self._events_taken + count)
            yield {name: table.of_parents(wanted) for name, table in self._current_chunk.items()}
            self._events_taken += count
            events -= count
            if events == 0:
                return
            chunk = next(self._chunks)
            self._current_chunk = self._as_tables(chunk.columns, chunk.size)
            self._events_taken = 0

    def _as_tables(self, columns: Mapping[str, Column], events: int) -> dict[str, Table]:
        tables = {_PLAIN: Table({}, np.arange(events + 1))}
        for branch, name in self._owners.items():
            column = columns[branch]
            if column.offsets is None:
                tables[_PLAIN].columns[branch] = column.values
            else:
                table = tables.setdefault(name, Table({}, column.offsets))
                table.columns[branch.removeprefix(f"{name}_")] = column.values
        return tables
