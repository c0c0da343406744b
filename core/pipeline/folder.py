"""The run folder, and the rule that nothing finished in it is replaced unasked."""

import importlib.metadata
import json
import os
import platform
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from scouting_sr.core.io.atomic import remove, require_folder, write_bytes, write_json, writing
from scouting_sr.core.io.paths import RUN_RECORD
from scouting_sr.schemas.errors import UsageError

DATASET, MODEL, CHECKPOINT = "dataset", "model", "checkpoint.safetensors"
RESULTS = ("predictions.nc", "binned.nc", "history.nc", "figures", "exports", "metrics.json", "report.html")
"""In the order in which they appear: a folder with a report is finished."""
TRAINED = (CHECKPOINT, MODEL, *RESULTS)
EVERYTHING = (RUN_RECORD, DATASET, *TRAINED)
_PENDING = ".pending"


def versions() -> dict[str, str]:
    packages = ("scouting-sr", "torch", "numpy", "numba", "uproot", "awkward", "pyarrow")
    return {"python": platform.python_version()} | {name: importlib.metadata.version(name) for name in packages}


def read_record(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        record = dict(json.loads((folder / RUN_RECORD).read_bytes()))
        return record if "scouting-sr" in record.get("versions", ()) else {}
    return {}


def update_record(folder: Path, **entries: Any) -> None:
    write_json(folder / RUN_RECORD, {"format_version": 1} | read_record(folder) | entries | {"versions": versions()})


def write_exports(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        write_bytes(folder / "exports" / name, content)


def occupied(folder: Path, what: str) -> UsageError:
    return UsageError(
        f"{folder} already holds {what}.", "Choose another folder with --out, or replace it with --overwrite."
    )


@contextmanager
def claim(folder: Path, entries: Sequence[str], finished: Sequence[str], *, overwrite: bool) -> Iterator[Path]:
    """The folder to write `entries` in. It is an error if any of `finished` exists, unless `overwrite` is given.

    A model or results are overwritten from a hidden subfolder, and only once the new work there is complete.
    """
    require_folder(folder)
    if DATASET in entries and (types := read_record(folder).get("objects")):
        raise UsageError(
            f"{folder} is the folder of several object types: {', '.join(types)}.", "Choose another with --out."
        )
    present = [name for name in entries if os.path.lexists(folder / name)]
    if present and not read_record(folder):
        raise UsageError(
            f"{folder} is no run folder, and has a '{present[0]}' of its own.", "Choose another with --out."
        )
    if not overwrite and any(name in finished for name in present):
        kept = next(name for name in present if name in finished)
        raise occupied(folder, "finished results" if RESULTS[-1] in present else f"a {kept}")
    # Each command has its own hidden folder, so that it resumes only its own work.
    pending = folder / f"{_PENDING}-{zlib.crc32(repr((entries, finished)).encode()):08x}"
    work = pending if overwrite and {*present} & {MODEL, *finished} else folder
    created = [path for path in (work, *work.parents) if not path.exists()]
    try:
        yield work
    except BaseException:
        if work.is_dir() and {path.name for path in work.iterdir()} <= {RUN_RECORD} and not present:
            remove(work / RUN_RECORD)
        with suppress(OSError):
            for path in created:
                path.rmdir()
        raise
    if work != folder:
        with writing(folder):
            _swap(work, folder, [name for name in entries if name != RUN_RECORD])


def _swap(work: Path, folder: Path, entries: Sequence[str]) -> None:
    for name in reversed(entries):
        remove(folder / name)
    update_record(folder, **read_record(work))
    for name in (name for name in entries if (work / name).exists()):
        (work / name).rename(folder / name)
    for pending in list(folder.glob(f"{_PENDING}-*")):
        remove(pending)
