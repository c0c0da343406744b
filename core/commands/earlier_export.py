"""Finding which files of a folder an earlier `sr export` wrote, so that a new export never replaces the user's own.

`export` calls `files_of_earlier_export`. An export's `description.json` lists its files with their checksums. Exports
of version 0.1.0 have no such list, and are recognised by marker bytes in each file. "Task files" are the extra files
that a model's task writes beside the ONNX graph, such as a C++ header.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scouting_sr.schemas.errors import UsageError

GRAPH = "model.onnx"
DESCRIPTION = "description.json"
REFERENCE = "reference.json"

_DESCRIPTION_KEYS = {"format_version", "object", "model_hash", "opset", "binding"}
"""A `description.json` that has all these keys is taken to be from `sr export`."""

_MARKERS = {
    GRAPH: b"\n\nmodel_hash\x12@",  # The start of the metadata entry "model_hash", as protobuf encodes it.
    REFERENCE: b'"model_hash"',
    "scale_uncertainty.json": b"The uncertainty of the corrected scale, relative to the offline one.",
    "allen.json": b'"format_version": 1',
}
"""For each file that version 0.1.0 exported, some bytes that it always contains."""


def checksum_of(content: bytes) -> str:
    """Return the checksum under which a description lists a file."""
    return hashlib.sha256(content).hexdigest()


def files_of_earlier_export(folder: Path, object_name: str, task_files: Mapping[str, bytes]) -> set[str]:
    """Return the names of the files in the folder that an export wrote.

    Args:
        folder: where a model is about to be exported.
        object_name: the type of that model.
        task_files: what its task is about to write, beside the graph and its description.

    Raises:
        UsageError: if any other file has a name that is needed, or if a file of that export has been edited.
    """
    description = _read_description(folder)
    checksums = _listed_checksums(description)
    exported = set()
    if description and checksums is None:
        exported = _files_of_unlisted_export(folder, task_files, same_type=description["object"] == object_name)

    needed_or_listed = {GRAPH, DESCRIPTION, REFERENCE, *task_files, *(checksums or ())}
    for name in sorted(needed_or_listed - exported):
        path = folder / name
        if not os.path.lexists(path):
            continue
        # A run's exports/ folder already has the task's files, and writing the same bytes again loses nothing.
        can_replace = path.is_file() and (
            _was_exported(folder, name, description, checksums) or path.read_bytes() == task_files.get(name)
        )
        if not can_replace:
            raise UsageError(
                f"{path} was not written by sr export, or has been changed since.",
                "Move it away, or choose another folder with --out.",
            )
        exported.add(name)
    return exported


def _read_description(folder: Path) -> dict[str, Any]:
    """Return the description in the folder, or an empty one if no export wrote it."""
    try:
        description = dict(json.loads((folder / DESCRIPTION).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
    is_ours = description.keys() >= _DESCRIPTION_KEYS and isinstance(description.get("files", {}), dict)
    return description if is_ours else {}


def _listed_checksums(description: Mapping[str, Any]) -> dict[str, str] | None:
    """Return the checksum of each file that a description lists, or None if it has no list."""
    if "files" not in description:
        return None
    # A description may come from anywhere, so it must not lead to files outside its folder.
    return {
        name: checksum
        for name, checksum in description["files"].items()
        if ".." not in name and not name.startswith("/")
    }


def _was_exported(folder: Path, name: str, description: Mapping[str, Any], checksums: Mapping[str, str] | None) -> bool:
    """Return whether an existing file is as an export wrote it."""
    if name == DESCRIPTION:
        return bool(description)
    if checksums is not None:
        return checksum_of((folder / name).read_bytes()) == checksums.get(name)
    return name in (GRAPH, REFERENCE) and _has_marker(folder / name)


def _files_of_unlisted_export(folder: Path, task_files: Mapping[str, bytes], *, same_type: bool) -> set[str]:
    """Return the files of an export of version 0.1.0, whose description does not list them."""
    headers = [header.name for header in folder.glob("*.h")]
    names = {name for name in [*_MARKERS, *headers] if _has_marker(folder / name)}
    if same_type:
        # The files of a plugin's own task have no known marker. Assume that the same type wrote the same names.
        names |= {name for name in task_files if _marker_for(name) is None and (folder / name).is_file()}
    return names


def _marker_for(name: str) -> bytes | None:
    """Return the bytes that an exported file of this name contains, or None if none are known."""
    if name.endswith(".h"):
        return f"// The {name.removesuffix('.h')} classifier, written by scouting-sr.".encode()
    return _MARKERS.get(name)


def _has_marker(path: Path) -> bool:
    marker = _marker_for(path.name)
    return marker is not None and path.is_file() and marker in path.read_bytes()
