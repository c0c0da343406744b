"""Writing so that nothing partial is ever visible under a final name."""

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
    """Give a hidden path near `final`, for a file or a folder. It becomes `final` when the block ends well.

    What killed processes left of the same output is removed, and the drafts of live ones are not. Without `sync`, a
    power cut may leave damaged content, which suits only what has checksums and can be made again.
    """
    with writing(final), Draft(MOUNTED, final, subject=final.name) as draft:
        with MOUNTED.creating(draft.path) if sync else nullcontext():
            yield draft.path
        if draft.path.is_dir() and os.path.lexists(final):
            # A rename cannot replace a folder. The old one is removed with the draft's own folder.
            final.rename(draft.path.with_name("replaced"))
        draft.publish(final)


@contextmanager
def writing(path: Path | str) -> Iterator[None]:
    """Explain a failure to write."""
    try:
        yield
    except OSError as error:
        reason = error.strerror or " ".join(str(error).split())
        remedy = "Check the folder's permissions and free space, then run the same command again."
        raise DataError(f"{path} cannot be written: {reason}.", remedy) from None


@contextmanager
def scratch(parent: Path, purpose: str) -> Iterator[Path]:
    """An empty hidden folder beside the outputs, where workers on other machines can reach it too.

    The caller must have claimed `parent`. The folder's name is one that no user would give to a folder of their own.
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
    """Raise unless `path` is a folder, or can become one."""
    local_path(path, "--out")
    with writing(system.address(path)):
        for place in (path, *path.absolute().parents):
            if status := system.status(place):
                if not status.is_folder:
                    raise UsageError(f"{system.address(place)} is a file.", "Give a folder with --out.")
                return


def remove(path: Path) -> None:
    """Remove a file or a folder, if there is one. A folder first loses its name, so it is never seen half gone."""
    if not os.path.lexists(path):
        return
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path.rename(path.with_name(f".{uuid.uuid4().hex[:12]}.removed")), ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content)


def json_bytes(value: Any) -> bytes:
    return json.dumps(value, indent=1, allow_nan=False).encode() + b"\n"


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, json_bytes(value))
