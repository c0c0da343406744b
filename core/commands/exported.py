"""Telling the files of an earlier `sr export` from the user's own."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scouting_sr.schemas.errors import UsageError

GRAPH, DESCRIPTION, REFERENCE = "model.onnx", "description.json", "reference.json"

_UNLISTED_FILES = {
    GRAPH: b"\n\nmodel_hash\x12@",
    REFERENCE: b'"model_hash"',
    "scale_uncertainty.json": b"The uncertainty of the corrected scale, relative to the offline one.",
    "allen.json": b'"format_version": 1',
}
"""Exports of version 0.1.0 have no list of their files. Each is known by its name and by something that it holds."""


def checksum_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def earlier_export(folder: Path, object_name: str, task_files: Mapping[str, bytes]) -> set[str]:
    """Return the names of the files in the folder that an export wrote.

    Args:
        object_name: the type of the model that is about to be exported.
        task_files: what its task is about to write, beside the graph and its description.

    Raises:
        UsageError: if any other file has a name that is needed, or if a file of that export has been edited.
    """
    description = _own_description(folder)
    listed = description.get("files")
    if listed is not None:
        # A description may come from anywhere, so it must not lead to files outside its folder.
        listed = {name: value for name, value in listed.items() if ".." not in name and not name.startswith("/")}
    names = {GRAPH, DESCRIPTION, REFERENCE, *task_files, *(listed or ())}
    own = set()
    if description and listed is None:
        others = [*_UNLISTED_FILES, *(header.name for header in folder.glob("*.h"))]
        own = {name for name in others if _has_mark(folder / name)}
        if description["object"] == object_name:
            # Nothing is known of what a plugin's task writes, but the same type wrote the same names.
            own |= {name for name in task_files if _mark_of(name) is None and (folder / name).is_file()}

    for name in sorted(names - own):
        path = folder / name
        if not os.path.lexists(path):
            continue
        if not path.is_file():
            is_own = False
        elif name == DESCRIPTION:
            is_own = bool(description)
        elif listed is not None:
            is_own = checksum_of(path.read_bytes()) == listed.get(name)
        else:
            is_own = name in (GRAPH, REFERENCE) and _has_mark(path)
        # A run's exports/ folder already has the task's files, and writing the same bytes again loses nothing.
        if not is_own and not (path.is_file() and path.read_bytes() == task_files.get(name)):
            raise UsageError(
                f"{path} was not written by sr export, or has been changed since.",
                "Move it away, or choose another folder with --out.",
            )
        own.add(name)
    return own


def _own_description(folder: Path) -> dict[str, Any]:
    """Return the description in the folder, or nothing if no export wrote one."""
    try:
        description = dict(json.loads((folder / DESCRIPTION).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
    has_keys = description.keys() >= {"format_version", "object", "model_hash", "opset", "binding"}
    return description if has_keys and isinstance(description.get("files", {}), dict) else {}


def _mark_of(name: str) -> bytes | None:
    if name.endswith(".h"):
        return f"// The {name.removesuffix('.h')} classifier, written by scouting-sr.".encode()
    return _UNLISTED_FILES.get(name)


def _has_mark(path: Path) -> bool:
    mark = _mark_of(path.name)
    return mark is not None and path.is_file() and mark in path.read_bytes()
