"""Writes and removes files and folders so that nothing partial is ever visible under a final name.

The content is first written under a hidden name, as a "draft" (see `drafts`), and is renamed when it is complete. The
commands use this for datasets, models and reports.
"""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from scouting_sr.core.io.output.drafts import Draft
from scouting_sr.core.io.output.filesystems import MOUNTED, FileSystem
from scouting_sr.schemas.errors import DataError, UsageError
from scouting_sr.schemas.locations import local_path


@contextmanager
def atomic(final: Path, *, sync: bool = True) -> Iterator[Path]:
    """Yield a hidden path at which to write a file or a folder, and rename it to `final` if the block succeeds.

    Unfinished copies of the same output are removed if their process was killed, and left alone if it still runs.

    Args:
        final: the name that the result is to have. Whatever has that name is replaced.
        sync: whether the content is flushed to disk before it is renamed. Without that, a power cut may leave it
            damaged, so turn it off only for files that have checksums and can be made again.
    """
    with writing(final), Draft(MOUNTED, final, subject=final.name) as draft:
        with MOUNTED.creating(draft.path) if sync else nullcontext():
            yield draft.path
        if not (draft.path.is_dir() and os.path.lexists(final)):
            draft.publish(final)
            return
        # A rename cannot replace a folder. Move the old one beside the draft, where it is cleaned up.
        old = draft.path.with_name("replaced")
        try:
            final.rename(old)
            draft.publish(final)
        finally:
            if not os.path.lexists(final):  # The new folder did not arrive, so the old one goes back.
                old.rename(final)


@contextmanager
def writing(path: Path | str) -> Iterator[None]:
    """Turn an `OSError` in this block into an error which says that `path` cannot be written, and what to do."""
    try:
        yield
    except OSError as error:
        reason = error.strerror or " ".join(str(error).split())
        remedy = "Check the folder's permissions and free space, then run the same command again."
        raise DataError(f"{path} cannot be written: {reason}.", remedy) from None


@contextmanager
def scratch(parent: Path, purpose: str) -> Iterator[Path]:
    """Yield an empty hidden folder in `parent`, and remove it afterwards.

    It lies beside the outputs so that workers on other machines can reach it too. A folder of the same name is removed
    first, so the caller must make sure that no other process is writing to `parent`.
    """
    folder = parent.absolute() / f".{purpose}.sr-scratch"
    try:
        with writing(parent):
            remove(folder)
            folder.mkdir(parents=True)
            yield folder
    finally:
        remove(folder)


def require_folder(path: Path, system: FileSystem = MOUNTED) -> None:
    """Raise unless `path` is a folder, or could be created because the nearest parent that exists is a folder."""
    local_path(path, "--out")  # This raises if the path is really a URL.
    with writing(system.address(path)):
        for place in (path, *path.absolute().parents):
            status = system.status(place)
            if status is None:
                continue
            if status.is_folder:
                return
            raise UsageError(f"{system.address(place)} is a file.", "Give a folder with --out.")


def remove(path: Path) -> None:
    """Remove a file or a folder, if there is one. A folder is first renamed, so it is never seen half deleted."""
    if not os.path.lexists(path):
        return
    if path.is_dir() and not path.is_symlink():
        hidden = path.with_name(f".{uuid.uuid4().hex[:12]}.removed")
        path.rename(hidden)
        shutil.rmtree(hidden, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    """Write a file, which appears under its name only once it is complete."""
    with atomic(path) as draft:
        draft.write_bytes(content)


def json_bytes(value: Any) -> bytes:
    """Return a value as indented JSON. NaN and infinity, which JSON does not have, raise `ValueError`."""
    return json.dumps(value, indent=1, allow_nan=False).encode() + b"\n"


def write_json(path: Path, value: Any) -> None:
    """Write a value as a JSON file, which appears under its name only once it is complete."""
    write_bytes(path, json_bytes(value))
