"""The run folder, which one command uses at a time, and in which nothing finished is replaced unasked."""

import importlib.metadata
import json
import os
import platform
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import filelock

from scouting_sr.core.io.output.atomic import remove, require_folder, write_bytes, write_json, writing
from scouting_sr.core.io.paths import RUN_RECORD
from scouting_sr.schemas.errors import UsageError

DATASET, MODEL, CHECKPOINT = "dataset", "model", "checkpoint.safetensors"
RESULTS = ("predictions.nc", "binned.nc", "history.nc", "figures", "exports", "metrics.json", "report.html")
"""In the order in which they appear: a folder with a report is finished."""
TRAINED = (CHECKPOINT, MODEL, *RESULTS)
EVERYTHING = (RUN_RECORD, DATASET, *TRAINED)
_PENDING = ".pending"
_LOCK = ".sr-lock"
_WRITTEN = "written"


def versions() -> dict[str, str]:
    packages = ("scouting-sr", "torch", "numpy", "numba", "uproot", "awkward", "pyarrow")
    return {"python": platform.python_version()} | {name: importlib.metadata.version(name) for name in packages}


def read_record(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        record = dict(json.loads((folder / RUN_RECORD).read_bytes()))
        return record if "scouting-sr" in record.get("versions", ()) else {}
    return {}


def update_record(folder: Path, **entries: Any) -> None:
    entries.pop(_WRITTEN, None)  # Entries may be copied from the record of another folder, which has other files.
    write_json(folder / RUN_RECORD, {"format_version": 1} | read_record(folder) | entries | {"versions": versions()})


def write_exports(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        write_bytes(folder / "exports" / name, content)


def occupied(folder: Path, what: str) -> UsageError:
    return UsageError(
        f"{folder} already holds {what}.", "Choose another folder with --out, or replace it with --overwrite."
    )


@contextmanager
def exclusively(folder: Path) -> Iterator[None]:
    """Keep other commands out of the folder. A folder that was made for the block and stays empty is removed.

    The operating system releases the lock of a killed process, so the next command does not have to wait.
    """
    require_folder(folder)
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    lock = filelock.FileLock(folder / _LOCK)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise UsageError(
                f"{folder} is in use: another sr command is already running in it.",
                "Wait until that one has finished, or choose another folder with --out.",
            ) from None
    try:
        yield
    finally:
        # The file goes while it is still locked. filelock does not count a lock on a file that has lost its name.
        with suppress(OSError):
            (folder / _LOCK).unlink()
        lock.release()
        with suppress(OSError):
            for path in created:
                path.rmdir()


@contextmanager
def claim(folder: Path, entries: Sequence[str], finished: Sequence[str], *, overwrite: bool) -> Iterator[Path]:
    """Give the folder to write `entries` in, and keep other commands out of it until the block ends.

    It is an error if any of `finished` exists, unless `overwrite` is given. A model or results are overwritten from a
    hidden subfolder, and only once the new work there is complete.
    """
    with exclusively(folder):
        present = [name for name in entries if os.path.lexists(folder / name)]
        _check_is_own(folder, entries, present)
        if not overwrite and any(name in finished for name in present):
            kept = next(name for name in present if name in finished)
            raise occupied(folder, "finished results" if RESULTS[-1] in present else f"a {kept}")
        _refuse_foreign_files(folder, entries)
        # Each command has its own hidden folder, so that it resumes only its own work.
        pending = folder / f"{_PENDING}-{zlib.crc32(repr((entries, finished)).encode()):08x}"
        work = pending if overwrite and {*present} & {MODEL, *finished} else folder
        try:
            with _listing_what_is_written(folder, entries) if work == folder else nullcontext():
                yield work
        except BaseException:
            if work.is_dir() and {path.name for path in work.iterdir()} <= {RUN_RECORD, _LOCK} and not present:
                remove(work / RUN_RECORD)
            with suppress(OSError):
                pending.rmdir()
            raise
        if work != folder:
            with writing(folder), _listing_what_is_written(folder, entries):
                _swap(work, folder, [name for name in entries if name != RUN_RECORD])


def _check_is_own(folder: Path, entries: Sequence[str], present: Sequence[str]) -> None:
    record = read_record(folder)
    if DATASET in entries and (types := record.get("objects")):
        raise UsageError(
            f"{folder} is the folder of several object types: {', '.join(types)}.", "Choose another with --out."
        )
    in_the_way = [RUN_RECORD] if os.path.lexists(folder / RUN_RECORD) else present
    if in_the_way and not record:
        raise UsageError(
            f"{folder} is no run folder, and has a '{in_the_way[0]}' of its own.", "Choose another with --out."
        )


def _refuse_foreign_files(folder: Path, entries: Sequence[str]) -> None:
    """Entries are replaced whole, which would take with them a plot or a README that the user has put there."""
    written = read_record(folder).get(_WRITTEN)
    if written is None:
        return
    for name in _files_of(folder, entries):
        if name not in written:
            raise UsageError(
                f"{folder / name} was not written by this run, and would be lost.",
                "Move it away, or choose another folder with --out.",
            )


@contextmanager
def _listing_what_is_written(folder: Path, entries: Sequence[str]) -> Iterator[None]:
    """Record the files of the model and the results in the run's record, once the block has ended.

    Meanwhile the record has no list, so the files of a killed command are not taken for the user's.
    """
    record = read_record(folder)
    before = record.pop(_WRITTEN, None)
    if before is not None:
        write_json(folder / RUN_RECORD, record)
    else:
        before = _files_of(folder, EVERYTHING)
    untouched = [name for name in before if Path(name).parts[0] not in entries]
    try:
        yield
    finally:
        if record := read_record(folder):
            written = sorted([*untouched, *_files_of(folder, entries)])
            write_json(folder / RUN_RECORD, record | {_WRITTEN: written})


def _files_of(folder: Path, entries: Sequence[str]) -> list[str]:
    """Return the visible files of the model and the results among these entries, relative to the folder."""
    paths = []
    for entry in (folder / name for name in entries if name in (MODEL, *RESULTS)):
        paths += [path.relative_to(folder) for path in (entry, *entry.rglob("*")) if path.is_file()]
    return [path.as_posix() for path in paths if not any(part.startswith(".") for part in path.parts)]


def _swap(work: Path, folder: Path, entries: Sequence[str]) -> None:
    for name in reversed(entries):
        remove(folder / name)
    update_record(folder, **read_record(work))
    for name in (name for name in entries if (work / name).exists()):
        (work / name).rename(folder / name)
    for pending in list(folder.glob(f"{_PENDING}-{'[0-9a-f]' * 8}")):
        remove(pending)
