"""Inspecting an existing friend: which source it belongs to, what it holds, and whether it is undamaged.

A friend is the output file of `sr apply`: it has the corrected objects of one input file, its source, with the same
events in the same order. Its seal is a line of text, stored at the start of the file and again near the end. The seal
has a checksum of the file and the friend's `Contents`, the list of its collections. Friends of version 0.1.0 have no
seal, only the metadata called `Provenance`. `FriendFinder` and `read_with_friend` call `friend_at`.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from scouting_sr.core.io.failures import InaccessibleFileError
from scouting_sr.core.io.files import DataFile, open_file
from scouting_sr.core.io.output.filesystems import ReadableFileSystem
from scouting_sr.core.io.output.writers import was_sealed
from scouting_sr.core.model.friends import seal
from scouting_sr.core.model.friends.provenance import (
    CollectionRecord,
    Contents,
    ForeignFileError,
    Provenance,
    provenance_in,
    refuse_newer_format,
)
from scouting_sr.schemas.errors import DataError

_EVENTS_PER_CHUNK = 10_000
"""How many events are read at a time to check a friend that has no checksum."""


@dataclass(frozen=True)
class StoredFriend:
    """A friend that was found on disk or on a server. Two are equal if they are the same version of the same file."""

    system: ReadableFileSystem
    path: Path
    head: bytes
    """The first bytes of the file. They hold its checksum, so they differ for each version that is written."""
    contents: Contents
    seal: Literal["found", "broken", "none"]
    """The state of the seal at the file's start: readable, damaged, or never written, as by version 0.1.0."""

    @property
    def address(self) -> Path | str:
        """The friend's path, or its URL if it is on a server."""
        return self.system.address(self.path)

    @contextmanager
    def open(self) -> Iterator[DataFile]:
        """Open the friend as a ROOT or Parquet file, by way of a local copy if it is on a server."""
        with self.system.local_copy(self.path) as local, open_file(str(local)) as file:
            yield file

    def is_intact(self) -> bool:
        """Return whether the checksum matches or, for a friend without one, whether every branch can be read."""
        if self.seal == "found":
            with self.system.open(self.path) as stream:
                return seal.is_intact(stream)
        if self.seal == "broken":
            return False
        try:
            with self.open() as file:
                source = file.source(None)
                return sum(chunk.size for chunk in source.chunks(source.branches, _EVENTS_PER_CHUNK)) == source.entries
        except InaccessibleFileError:
            raise
        except DataError:
            return False


def friend_at(system: ReadableFileSystem, path: Path, seen: StoredFriend | None = None) -> StoredFriend | None:
    """Return the friend at this path, or None if there is no file or an empty one.

    Args:
        system: the file system that `path` is on.
        path: where to look.
        seen: the friend that was found there before. It is returned again if the file is still the same.

    Raises:
        ForeignFileError: if the name is taken by anything that cannot be recognised as a friend.
    """
    address = str(system.address(path))
    status = system.status(path)
    if status is None:
        return None
    unrecognised = ForeignFileError(
        f"{address} was not written by sr apply, or is damaged beyond recognition.",
        "Move it away, or choose another folder.",
    )
    if status.is_folder:
        raise unrecognised
    with system.open(path) as stream:
        head = stream.read(seal.HEAD_BYTES)
    if not head:  # A crash or a full disk can leave an empty file, and replacing that loses nothing.
        return None
    if seen is not None and seen.head == head:
        return seen
    if record := seal.record_in(head):
        refuse_newer_format(address, record["format_version"])
        return StoredFriend(system, path, head, Contents.model_validate(record), "found")

    # The start of the file has no readable seal. It is of version 0.1.0, damaged, or no friend. Try its provenance.
    from_provenance = None
    try:
        with system.local_copy(path) as local, open_file(str(local)) as file:
            contents = _infer_contents(provenance_in(file, address), list(file.source(None).branches))
            if not was_sealed(file):
                return StoredFriend(system, path, head, contents, "none")
            from_provenance = StoredFriend(system, path, head, contents, "broken")
    except ForeignFileError as error:
        unrecognised = error
    except InaccessibleFileError:
        raise
    except DataError:
        pass

    # The second copy of the seal may have survived, and says more than the provenance does.
    with system.open(path) as stream:
        record = seal.search_record(stream)
    if record:
        refuse_newer_format(address, record["format_version"])
        return StoredFriend(system, path, head, Contents.model_validate(record), "broken")
    if from_provenance is None:
        raise unrecognised
    return from_provenance


def table_of(branch: str, tables: Iterable[str]) -> str:
    """Return "SRJet" for "SRJet_pt". Counters and identifiers belong to no table, and give an empty name."""
    return max((table for table in tables if branch.startswith(f"{table}_")), key=len, default="")


def _infer_contents(provenance: Provenance, branches: Sequence[str]) -> Contents:
    """Work out from its provenance and its branches what a friend without a seal holds."""
    tables: dict[str, list[str]] = {name: [] for name in provenance.models}
    owner = next(iter(tables), "")
    # A table is a group of branches with one prefix. One with a list per event has a counter, such as nSRJet.
    tables_with_counter = [branch[1:] for branch in branches if branch.startswith("n")]
    tables_in_file_order = dict.fromkeys(table_of(branch, [*tables_with_counter, *tables]) for branch in branches)
    for table in filter(None, tables_in_file_order):
        # A table belongs to the collection with the longest name that its own starts with. If there is none, it
        # belongs to the same collection as the table before it.
        owner = max((name for name in tables if table.startswith(name)), key=len, default=owner)
        tables.setdefault(owner, []).append(table)
    collections = {
        name: CollectionRecord(
            models=models, layout=provenance.layout, tables=tables[name], lines_up_with={}, verified=False
        )
        for name, models in provenance.models.items()
    }
    return Contents(source=provenance.source, signature=provenance.signature, checksum=None, collections=collections)
