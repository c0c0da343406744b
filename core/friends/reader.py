"""Reading a file together with its friend."""

import os
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np

from scouting_sr.core.expressions import parse
from scouting_sr.core.friends.provenance import Provenance, places, provenance_of
from scouting_sr.core.io.files import open_file
from scouting_sr.core.io.paths import SUFFIXES
from scouting_sr.core.io.sources import Source
from scouting_sr.schemas.errors import DataError, suggest
from scouting_sr.schemas.locations import is_url

_REDO = "Give this file's own friend, or run sr apply on it again."


def read_with_friend(file: str | Path, friend: str | Path, branches: Sequence[str] | str = "*") -> Any:
    """The events of `file` with the corrected collections beside them, as one awkward array.

    Args:
        file: the source.
        friend: its friend, or the folder that `sr apply` wrote it to.
        branches: names or wildcard patterns of the source's branches to read. The friend is read whole.

    Raises:
        DataError: if the friend is not of this very file, or does not line up with it entry by entry.
    """
    name = str(file) if is_url(str(file)) else os.path.abspath(file)  # noqa: PTH100 (as apply records it)
    friend = _find(name, Path(friend)) if Path(friend).is_dir() else friend
    recorded = provenance_of(friend)
    with open_file(name) as main, open_file(str(friend)) as extra:
        if main.signature != recorded.signature:
            raise DataError(
                f"{friend} is not a friend of {file} as it is now: it was made from {recorded.source}.", _REDO
            )
        source, beside = main.source(recorded.tree), extra.source(None)
        if source.entries != beside.entries:
            raise DataError(f"{friend} has {beside.entries:,} entries, and {file} has {source.entries:,}.", _REDO)
        wanted = _matching(source, [branches] if isinstance(branches, str) else branches)
        identifying = {branch for text in recorded.identifiers.values() for branch in parse(text).names}
        ours, theirs = _read(source, {*wanted, *identifying} & source.branches.keys()), _read(beside, beside.branches)
    _check_identifiers(recorded, ours, theirs, f"{friend} does not line up with {file}")
    return ak.Array({branch: ours[branch] for branch in wanted} | theirs)


def _find(source: str, folder: Path) -> Path:
    for path in (path for suffix in SUFFIXES for path in reversed(places(source, folder, suffix))):
        if path.exists():
            return path
    raise DataError(f"{folder} holds no friend of {source}.", _REDO)


def _matching(source: Source, patterns: Sequence[str]) -> list[str]:
    # Records answer to two names, and RNTuples converted from NanoAOD hold each collection twice.
    plain = [
        n
        for n in source.branches
        if not n.startswith("_collection") and ("." not in n or n.replace(".", "_") not in source.branches)
    ]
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
