"""Writing so that nothing partial is ever visible under a final name."""

import glob
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from scouting_sr.schemas.errors import DataError, UsageError


@contextmanager
def atomic(final: Path, *, sync: bool = True) -> Iterator[Path]:
    """A hidden name beside `final`, for a file or a folder. It becomes `final` when the block ends well.

    What a killed process left under such a name is removed first. Without `sync`, a power cut may
    leave damaged content, which suits only what has checksums and can be made again.
    """
    stem = f".{final.name[:100]}."
    partial = final.with_name(f"{stem}{uuid.uuid4().hex[:12]}.partial")
    with writing(final):
        final.parent.mkdir(parents=True, exist_ok=True)
        for stale in final.parent.glob(f"{glob.escape(stem)}{'?' * 12}.partial"):
            remove(stale)
        try:
            yield partial
            for file in partial.rglob("*") if partial.is_dir() else [partial]:
                if sync and file.is_file():
                    with file.open("rb+") as written:
                        os.fsync(written.fileno())
            if partial.is_dir():
                remove(final)
            partial.replace(final)
        finally:
            remove(partial)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Explain a failure to write."""
    try:
        yield
    except OSError as error:
        remedy = "Check the folder's permissions and free space, then run the same command again."
        raise DataError(f"{path} cannot be written: {error.strerror or error}.", remedy) from None


@contextmanager
def scratch(parent: Path, purpose: str) -> Iterator[Path]:
    """An empty hidden folder beside the outputs, where workers on other machines can reach it too."""
    folder = parent.absolute() / f".{purpose}"
    try:
        with writing(parent):
            remove(folder)
            folder.mkdir(parents=True)
            yield folder
    finally:
        remove(folder)


def require_folder(path: Path) -> None:
    """Raise unless `path` is a folder, or can become one."""
    existing = next(place for place in (path, *path.absolute().parents) if os.path.lexists(place))
    if not existing.is_dir():
        raise UsageError(f"{existing} is a file.", "Give a folder with --out.")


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


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, json.dumps(value, indent=1, allow_nan=False).encode() + b"\n")
