"""Writing into a run folder: one command at a time, and without replacing finished work or the user's own files.

A run folder holds the dataset, the model and the results of one training. Its "entries" are the files and subfolders at
its top level, and its "record" is `run.json`. To claim the folder is to lock it and to check that the entries which the
command writes may be replaced. The commands that write to a run folder do so inside `claim_folder`.
"""

import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import filelock

from scouting_sr.core.commands.run_folder import (
    ALL_ENTRIES,
    DATASET,
    MODEL,
    RESULTS,
    WRITTEN_FILES,
    already_holds,
    read_record,
    update_record,
)
from scouting_sr.core.io.output.atomic import remove, require_folder, write_json, writing
from scouting_sr.core.io.paths import RUN_RECORD
from scouting_sr.schemas.errors import UsageError

_LOCK = ".sr-lock"
_PENDING = ".pending"
"""The prefix of the hidden subfolder in which a command works while the old results are still in place."""


@contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Keep other commands out of the folder. If it has to be created and then stays empty, it is removed.

    The operating system releases the lock of a killed process, so the next command does not have to wait.
    """
    require_folder(folder)
    new_folders = [path for path in (folder, *folder.parents) if not path.exists()]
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
        # Delete the lock file before releasing it. This is safe, since filelock disregards a lock on a deleted file.
        with suppress(OSError):
            (folder / _LOCK).unlink()
        lock.release()
        with suppress(OSError):
            for path in new_folders:
                path.rmdir()


@contextmanager
def claim_folder(folder: Path, *, entries: Sequence[str], protected: Sequence[str], overwrite: bool) -> Iterator[Path]:
    """Lock a run folder, and yield the folder that the command is to write in.

    That is the run folder itself, unless a model or results are being overwritten. Then it is a hidden subfolder,
    whose content replaces the old entries only once the block has ended without an error.

    Args:
        folder: the run folder.
        entries: the names that the command writes, or makes out of date.
        protected: the entries that count as finished work. It is an error if one exists, unless `overwrite` is given.
        overwrite: whether the user has allowed replacing finished work.
    """
    with lock_folder(folder):
        existing = [name for name in entries if os.path.lexists(folder / name)]
        _require_run_folder(folder, entries, existing)
        finished = [name for name in existing if name in protected]
        if finished and not overwrite:
            has_report = RESULTS[-1] in existing  # The report is the last of the results.
            raise already_holds(folder, "finished results" if has_report else f"a {finished[0]}")
        _refuse_users_files(folder, entries)

        # Each kind of command has its own hidden folder, so that it resumes only its own work.
        command_id = zlib.crc32(repr((entries, protected)).encode())
        pending = folder / f"{_PENDING}-{command_id:08x}"
        replaces_work = overwrite and (bool(finished) or MODEL in existing)
        work = pending if replaces_work else folder
        try:
            with nullcontext() if replaces_work else _recording_written_files(folder, entries):
                yield work
        except BaseException:
            if not existing:
                _remove_lone_record(work)
            with suppress(OSError):
                pending.rmdir()
            raise
        if replaces_work:
            with writing(folder), _recording_written_files(folder, entries):
                _move_into_place(pending, folder, [name for name in entries if name != RUN_RECORD])


def _require_run_folder(folder: Path, entries: Sequence[str], existing: Sequence[str]) -> None:
    """Raise if the folder belongs to a run of several types, or has files with our names that we did not write."""
    record = read_record(folder)
    type_names = record.get("objects")
    if DATASET in entries and type_names:
        cause = f"{folder} is the folder of several object types: {', '.join(type_names)}."
        raise UsageError(cause, "Choose another with --out.")
    in_the_way = [RUN_RECORD] if os.path.lexists(folder / RUN_RECORD) else existing
    if in_the_way and not record:
        cause = f"{folder} is no run folder, and has a '{in_the_way[0]}' of its own."
        raise UsageError(cause, "Choose another with --out.")


def _refuse_users_files(folder: Path, entries: Sequence[str]) -> None:
    """Raise if the user has put a file, such as a plot, inside an entry. Entries are replaced whole."""
    written = read_record(folder).get(WRITTEN_FILES)
    if written is None:
        return
    for name in _visible_files(folder, entries):
        if name not in written:
            raise UsageError(
                f"{folder / name} was not written by this run, and would be lost.",
                "Move it away, or choose another folder with --out.",
            )


def _remove_lone_record(folder: Path) -> None:
    """Remove the record if it is all that a failed command has written."""
    if folder.is_dir() and {path.name for path in folder.iterdir()} <= {RUN_RECORD, _LOCK}:
        remove(folder / RUN_RECORD)


@contextmanager
def _recording_written_files(folder: Path, entries: Sequence[str]) -> Iterator[None]:
    """List the files of the model and the results in the run's record, once the block has ended.

    `_refuse_users_files` takes any file that is not on this list for the user's own. The list is removed while the
    block runs, so that the files which a killed command leaves behind are not mistaken for the user's.
    """
    record = read_record(folder)
    written_before = record.pop(WRITTEN_FILES, None)
    if written_before is None:
        written_before = _visible_files(folder, ALL_ENTRIES)
    else:
        write_json(folder / RUN_RECORD, record)
    in_other_entries = [name for name in written_before if Path(name).parts[0] not in entries]
    try:
        yield
    finally:
        record = read_record(folder)
        if record:
            written = sorted([*in_other_entries, *_visible_files(folder, entries)])
            write_json(folder / RUN_RECORD, record | {WRITTEN_FILES: written})


def _visible_files(folder: Path, entries: Sequence[str]) -> list[str]:
    """Return the relative paths of the files in those entries that are the model or results, except hidden files."""
    paths = []
    for name in entries:
        if name in (MODEL, *RESULTS):
            entry = folder / name
            paths += [path.relative_to(folder) for path in (entry, *entry.rglob("*")) if path.is_file()]
    return [path.as_posix() for path in paths if not any(part.startswith(".") for part in path.parts)]


def _move_into_place(pending: Path, folder: Path, entries: Sequence[str]) -> None:
    """Replace the folder's entries with those in `pending`.

    The old report is removed first and the new one is moved in last, since a report marks the folder as finished.
    """
    for name in reversed(entries):
        remove(folder / name)
    update_record(folder, **read_record(pending))
    for name in entries:
        if (pending / name).exists():
            (pending / name).rename(folder / name)
    # The pending work of other, interrupted commands builds on what has just been replaced.
    any_command_id = "[0-9a-f]" * 8
    for leftover in list(folder.glob(f"{_PENDING}-{any_command_id}")):
        remove(leftover)
