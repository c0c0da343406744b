"""`sr.read_with_friend`: reading a file together with its friend, after checking that the two belong together.

A friend is the output file of `sr apply`: it has the corrected objects of one input file, its source, with the same
events in the same order. Its provenance is the metadata that names the source and the tree. Its seal is a line of text
in the file that holds a checksum. Identifiers are the run, luminosity block and event numbers, which the friend
repeats.
"""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np

from scouting_sr.core.expressions import parse
from scouting_sr.core.io.columns import Column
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

_APPLY_AGAIN = "Give this file's own friend, or run sr apply on it again."


def read_with_friend(file: str | Path, friend: str | Path, branches: Sequence[str] | str = "*") -> Any:
    """Read the events of a file together with the corrected collections in its friend.

    Args:
        file: the file that was given to `sr apply`, as a path or a URL.
        friend: its friend, or the folder that `sr apply` wrote it to, as a path or a URL.
        branches: names or wildcard patterns of the branches to read from `file`. The friend is read whole.

    Returns:
        An awkward array with one record per event, and one field per branch of either file.

    Raises:
        DataError: if the friend is damaged, is not of this very file as it is now, or does not line up with it.
    """
    file_name = str(file) if is_url(str(file)) else os.path.abspath(file)  # noqa: PTH100 (as apply records it)
    patterns = [branches] if isinstance(branches, str) else branches
    with (
        open_file(file_name) as main_file,
        _checked_friend(main_file, os.fspath(friend)) as stored,
        stored.open() as friend_file,
    ):
        provenance = provenance_in(friend_file, str(stored.address))
        main_tree = main_file.source(provenance.tree)
        friend_tree = friend_file.source(None)
        if main_tree.entries != friend_tree.entries:
            cause = f"{stored.address} has {friend_tree.entries:,} entries, and {file} has {main_tree.entries:,}."
            raise DataError(cause, _APPLY_AGAIN)
        requested = _matching_branches(main_tree, patterns)
        identifier_branches = {
            branch for expression in provenance.identifiers.values() for branch in parse(expression).names
        }
        main_arrays = _read_branches(main_tree, {*requested, *identifier_branches} & main_tree.branches.keys())
        friend_arrays = _read_branches(friend_tree, friend_tree.branches)
    _check_identifiers(provenance, main_arrays, friend_arrays, f"{stored.address} does not line up with {file}")
    # Identifiers and counters such as nJet have no underscore. They may be in both files, with the same values.
    if hidden := [branch for branch in requested if branch in friend_arrays and "_" in branch]:
        raise DataError(
            f"{file} and its friend both have the branch {hidden[0]}, so one would hide the other.",
            "Leave it out of `branches`, or apply the model under another name: --model NAME=DIR.",
        )
    return ak.Array({branch: main_arrays[branch] for branch in requested} | friend_arrays)


@contextmanager
def _checked_friend(file: DataFile, location: str) -> Iterator[StoredFriend]:
    """Yield the friend at this location or in this folder, if it is whole and was made from this file."""
    system, path = locate_for_reading(location)
    try:
        status = system.status(path)
        if status is None:
            raise MissingFileError(f"{location} does not exist.", "Check the path or the address.")
        friend = _choose_in_folder(file, system, path) if status.is_folder else friend_at(system, path)
        if friend is None:
            raise DataError(f"{location} holds no friend of {file.name}.", _APPLY_AGAIN)
        if not friend.contents.were_made_from(file):
            cause = f"{friend.address} is not a friend of {file.name} as it is now"
            raise DataError(f"{cause}: it was made from {friend.contents.source}.", _APPLY_AGAIN)
        # A friend of version 0.1.0 has no checksum. Any damage to it will show when it is read.
        if friend.seal != "none" and not friend.is_intact():
            cause = f"{friend.address} has been damaged or edited: its checksum does not match."
            raise DamagedFileError(cause, "Run sr apply on its source again.")
        yield friend
    except OSError as error:
        cause = f"{location} cannot be read: {reason_of(error)}."
        raise InaccessibleFileError(cause, "Check the path or the address, and the permissions.") from None


def _choose_in_folder(file: DataFile, system: ReadableFileSystem, folder: Path) -> StoredFriend | None:
    """Return the friend in the folder that was made from this file.

    If there is none, return the friend of another file of the same name, so that the caller's error can name it, or
    else None.
    """
    friends_of_other_files: list[StoredFriend] = []
    foreign_file_errors: list[ForeignFileError] = []
    for path in _possible_paths(file.name, system, folder):
        try:
            friend = friend_at(system, path)
        except ForeignFileError as error:
            foreign_file_errors.append(error)
            continue
        if friend is None:
            continue
        if friend.contents.were_made_from(file):
            return friend
        friends_of_other_files.append(friend)
    if foreign_file_errors:
        raise foreign_file_errors[0]
    return friends_of_other_files[0] if friends_of_other_files else None


def _possible_paths(source: str, system: ReadableFileSystem, folder: Path) -> Iterator[Path]:
    """Yield the paths in the folder at which a friend of this source may be, the likeliest first."""
    places_by_format = [Places.of(source, folder, suffix) for suffix in SUFFIXES]
    for places in places_by_format:
        yield places.private
        yield places.usual
    # A subfolder's name has a hash of the source's path at the time of `sr apply`. The source may have moved since,
    # so try all subfolders.
    for places in places_by_format:
        yield from private_places_in(system, folder, places.usual.name)


def _matching_branches(source: Source, patterns: Sequence[str]) -> list[str]:
    """Return the branches that match any of the names or patterns, each once, in the order of the patterns."""
    # RNTuples converted from NanoAOD hold each collection a second time, under names that start "_collection".
    available = [name for name in source.usual_names if not name.startswith("_collection")]
    branches = []
    for pattern in patterns:
        if pattern in source.branches:
            branches.append(pattern)
            continue
        matches = [name for name in available if fnmatchcase(name, pattern)]
        if not matches and pattern != "*":
            raise DataError(f"{source.name} has no branch {pattern}.{suggest(pattern, available)}", "Correct the name.")
        branches += matches
    return list(dict.fromkeys(branches))


def _read_branches(source: Source, names: Collection[str]) -> dict[str, Any]:
    """Return each branch, for all events, as an awkward array."""
    if not names:
        return {}
    chunks = list(source.chunks(names, max(source.entries, 1)))
    if not chunks:
        return {name: _no_events(is_list=source.is_list(name)) for name in names}
    return {name: ak.concatenate([_to_awkward(chunk.columns[name]) for chunk in chunks]) for name in names}


def _to_awkward(column: Column) -> Any:
    if column.offsets is None:
        return ak.Array(column.values)
    return ak.unflatten(column.values, np.diff(column.offsets))


def _no_events(*, is_list: bool) -> Any:
    return ak.unflatten(np.zeros(0), np.zeros(0, int)) if is_list else ak.Array(np.zeros(0))


def _check_identifiers(
    provenance: Provenance, main_arrays: dict[str, Any], friend_arrays: dict[str, Any], cause: str
) -> None:
    """Raise if the friend's run, luminosity block or event numbers differ from those of the main file."""
    for branch, text in provenance.identifiers.items():
        expression = parse(text)
        in_friend = ak.to_numpy(friend_arrays[branch])
        # An identifier that was computed from several branches, or with arithmetic, is not compared.
        if not expression.is_name or len(in_friend) == 0:
            continue
        in_main_file = ak.to_numpy(main_arrays[expression.names[0]])
        if in_main_file.dtype.kind == "i":
            # A friend's identifiers are unsigned, so a negative one has wrapped round.
            in_main_file = in_main_file.view(f"u{in_main_file.itemsize}")
        differing_entries = np.flatnonzero(in_main_file != in_friend)
        if len(differing_entries):
            raise DataError(f"{cause}: {branch} differs at entry {differing_entries[0]}.", _APPLY_AGAIN)
