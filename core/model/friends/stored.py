"""A friend that exists already: whose it is, what it holds, and whether it is still whole."""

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

_CHECKED_EVENTS = 10_000


@dataclass(frozen=True)
class StoredFriend:
    system: ReadableFileSystem
    path: Path
    head: bytes
    """The first bytes of the file. They hold its digest, so they differ for each version that is written."""
    contents: Contents
    seal: Literal["found", "broken", "none"]
    """Version 0.1.0 wrote none."""

    @property
    def address(self) -> Path | str:
        return self.system.address(self.path)

    @contextmanager
    def open(self) -> Iterator[DataFile]:
        with self.system.local_copy(self.path) as local, open_file(str(local)) as file:
            yield file

    def is_intact(self) -> bool:
        """Check the digest. Of a friend that has none, all that can be checked is that every branch can be read."""
        if self.seal == "found":
            with self.system.open(self.path) as stream:
                return seal.is_intact(stream)
        if self.seal == "broken":
            return False
        try:
            with self.open() as file:
                source = file.source(None)
                return sum(chunk.size for chunk in source.chunks(source.branches, _CHECKED_EVENTS)) == source.entries
        except InaccessibleFileError:
            raise
        except DataError:
            return False


def friend_at(system: ReadableFileSystem, path: Path, seen: StoredFriend | None = None) -> StoredFriend | None:
    """Return the friend under this name, or None if the name is free or the file is empty.

    Args:
        seen: what was found there before. It is returned again if the file is still the same.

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

    unsealed = None
    try:
        with system.local_copy(path) as local, open_file(str(local)) as file:
            contents = _infer_contents(provenance_in(file, address), list(file.source(None).branches))
            if not was_sealed(file):
                return StoredFriend(system, path, head, contents, "none")
            unsealed = StoredFriend(system, path, head, contents, "broken")
    except ForeignFileError as error:
        unrecognised = error
    except InaccessibleFileError:
        raise
    except DataError:
        pass
    with system.open(path) as stream:
        record = seal.search_record(stream)
    if record:
        refuse_newer_format(address, record["format_version"])
        return StoredFriend(system, path, head, Contents.model_validate(record), "broken")
    if unsealed is None:
        raise unrecognised
    return unsealed


def table_of(branch: str, tables: Iterable[str]) -> str:
    """Return "SRJet" for "SRJet_pt". Counters and identifiers belong to no table, and give an empty name."""
    return max((table for table in tables if branch.startswith(f"{table}_")), key=len, default="")


def _infer_contents(provenance: Provenance, branches: Sequence[str]) -> Contents:
    """Work out from its provenance and its branches what a friend without a seal holds."""
    tables: dict[str, list[str]] = {name: [] for name in provenance.models}
    owner = next(iter(tables), "")
    counted = [branch[1:] for branch in branches if branch.startswith("n")]
    in_order = dict.fromkeys(table_of(branch, [*counted, *tables]) for branch in branches)
    for table in filter(None, in_order):
        # A table that comes with a renamed collection starts with that name. Any other follows its collection.
        owner = max((name for name in tables if table.startswith(name)), key=len, default=owner)
        tables.setdefault(owner, []).append(table)
    collections = {
        name: CollectionRecord(
            models=models, layout=provenance.layout, tables=tables[name], lines_up_with={}, verified=False
        )
        for name, models in provenance.models.items()
    }
    return Contents(source=provenance.source, signature=provenance.signature, checksum=None, collections=collections)
