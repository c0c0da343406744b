"""Reading a file together with its friend."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np

from scouting_sr.core.expressions import parse
from scouting_sr.core.io.failures import DamagedFileError, InaccessibleFileError, MissingFileError, reason_of
from scouting_sr.core.io.files import DataFile, open_file
from scouting_sr.core.io.output.filesystems import ReadableFileSystem, locate_for_reading
from scouting_sr.core.io.paths import SUFFIXES
from scouting_sr.core.io.sources import Source
from scouting_sr.core.model.friends.places import Places, private_places_in
from scouting_sr.core.model.friends.provenance import ForeignFileError, Provenance, provenance_in
from scouting_sr.core.model.friends.stored import StoredFriend, friend_at
from scouting_sr.schemas.errors import DataError, suggest
from scouting_sr.schemas.locations import is_url

_REDO = "Give this file's own friend, or run sr apply on it again."


def read_with_friend(file: str | Path, friend: str | Path, branches: Sequence[str] | str = "*") -> Any:
    """The events of `file` with the corrected collections beside them, as one awkward array.

    Args:
        file: the source.
        friend: its friend, or the folder that `sr apply` wrote it to. Either may be a URL.
        branches: names or wildcard patterns of the source's branches to read. The friend is read whole.

    Raises:
        DataError: if the friend is damaged, is not of this very file as it is now, or does not line up with it.
    """
    name = str(file) if is_url(str(file)) else os.path.abspath(file)  # noqa: PTH100 (as apply records it)
    with open_file(name) as main, _checked_friend(main, os.fspath(friend)) as stored, stored.open() as extra:
        recorded = provenance_in(extra, str(stored.address))
        source, beside = main.source(recorded.tree), extra.source(None)
        if source.entries != beside.entries:
            cause = f"{stored.address} has {beside.entries:,} entries, and {file} has {source.entries:,}."
            raise DataError(cause, _REDO)
        wanted = _matching(source, [branches] if isinstance(branches, str) else branches)
        identifying = {branch for text in recorded.identifiers.values() for branch in parse(text).names}
        ours = _read(source, {*wanted, *identifying} & source.branches.keys())
        theirs = _read(beside, beside.branches)
    _check_identifiers(recorded, ours, theirs, f"{stored.address} does not line up with {file}")
    return ak.Array({branch: ours[branch] for branch in wanted} | theirs)


@contextmanager
def _checked_friend(file: DataFile, location: str) -> Iterator[StoredFriend]:
    """Give the friend at this location or in this folder, if it is whole and was made from this file."""
    system, path = locate_for_reading(location)
    try:
        status = system.status(path)
        if status is None:
            raise MissingFileError(f"{location} does not exist.", "Check the path or the address.")
        friend = _choose_in_folder(file, system, path) if status.is_folder else friend_at(system, path)
        if friend is None:
            raise DataError(f"{location} holds no friend of {file.name}.", _REDO)
        if not friend.contents.were_made_from(file):
            cause = f"{friend.address} is not a friend of {file.name} as it is now"
            raise DataError(f"{cause}: it was made from {friend.contents.source}.", _REDO)
        # A friend without a seal has no digest to check, and is about to be read anyway.
        if friend.seal != "none" and not friend.is_intact():
            cause = f"{friend.address} has been damaged or edited: its checksum does not match."
            raise DamagedFileError(cause, "Run sr apply on its source again.")
        yield friend
    except OSError as error:
        cause = f"{location} cannot be read: {reason_of(error)}."
        raise InaccessibleFileError(cause, "Check the path or the address, and the permissions.") from None


def _choose_in_folder(file: DataFile, system: ReadableFileSystem, folder: Path) -> StoredFriend | None:
    """Return the friend that was made from this file. Failing that, return the nearest miss, for the message."""
    misses: list[StoredFriend] = []
    unrecognised: list[ForeignFileError] = []
    for path in _candidates(file.name, system, folder):
        try:
            friend = friend_at(system, path)
        except ForeignFileError as error:
            unrecognised.append(error)
            continue
        if friend is not None and friend.contents.were_made_from(file):
            return friend
        if friend is not None:
            misses.append(friend)
    if unrecognised:
        raise unrecognised[0]
    return misses[0] if misses else None


def _candidates(source: str, system: ReadableFileSystem, folder: Path) -> Iterator[Path]:
    by_format = [Places.of(source, folder, suffix) for suffix in SUFFIXES]
    for places in by_format:
        yield places.private
        yield places.usual
    # A subfolder is named after the path by which apply knew the source. It may have moved, or have another path.
    for places in by_format:
        yield from private_places_in(system, folder, places.usual.name)


def _matching(source: Source, patterns: Sequence[str]) -> list[str]:
    # RNTuples converted from NanoAOD hold each collection twice.
    plain = [name for name in source.usual_names if not name.startswith("_collection")]
    found: dict[str, None] = {}
    for pattern in patterns:
        matches = [pattern] if pattern in source.branches else [name for name in plain if fnmatchcase(name, pattern)]
        if not matches and pattern != "*":
            raise DataError(f"{source.name} has no branch {pattern}.{suggest(pattern, plain)}", "Correct the name.")
        found |= dict.fromkeys(matches)
    return list(found)


def _read(source: Source, names: Collection[str]) -> dict[str, Any]:
    chunks = list(source.chunks(names, max(source.entries, 1))) if names else []
    arrays = {}
    for name in names:
        columns = [chunk.columns[name] for chunk in chunks]
        parts = [
            ak.Array(c.values) if c.offsets is None else ak.unflatten(c.values, np.diff(c.offsets)) for c in columns
        ]
        nothing = ak.unflatten(np.zeros(0), np.zeros(0, int)) if source.is_list(name) else ak.Array(np.zeros(0))
        arrays[name] = ak.concatenate(parts) if parts else nothing
    return arrays


def _check_identifiers(recorded: Provenance, ours: dict[str, Any], theirs: dict[str, Any], problem: str) -> None:
    for branch, text in recorded.identifiers.items():
        expression, written = parse(text), ak.to_numpy(theirs[branch])
        if expression.is_name and len(written):
            expected = ak.to_numpy(ours[expression.names[0]])
            unsigned = expected.view(f"u{expected.itemsize}") if expected.dtype.kind == "i" else expected
            if len(different := np.flatnonzero(unsigned != written)):
                raise DataError(f"{problem}: {branch} differs at entry {different[0]}.", _REDO)
