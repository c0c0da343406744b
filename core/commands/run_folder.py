"""The names of the files and subfolders ("entries") of a run folder, and reading and writing its record `run.json`.

A run folder holds the dataset, the model and the results of one training; it has nothing to do with an LHC run. The
record says which files, settings and package versions were used. All commands take these names from here.
"""

import importlib.metadata
import json
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scouting_sr.core.io.output.atomic import write_bytes, write_json
from scouting_sr.core.io.paths import RUN_RECORD
from scouting_sr.schemas.errors import UsageError

DATASET = "dataset"
MODEL = "model"
CHECKPOINT = "checkpoint.safetensors"
PREDICTIONS = "predictions.nc"
EXPORTS = "exports"
METRICS = "metrics.json"
RESULTS = (PREDICTIONS, "binned.nc", "history.nc", "figures", EXPORTS, METRICS, "report.html")
"""What an evaluation writes, in order. The report is last, so a folder that has one is finished."""
MODEL_AND_RESULTS = (CHECKPOINT, MODEL, *RESULTS)
ALL_ENTRIES = (RUN_RECORD, DATASET, *MODEL_AND_RESULTS)

WRITTEN_FILES = "written"
"""The key under which the record lists the files of the model and the results. Any other file is the user's."""

_RECORDED_PACKAGES = ("scouting-sr", "torch", "numpy", "numba", "uproot", "awkward", "pyarrow")


def versions() -> dict[str, str]:
    """Return the versions of Python and of the packages that can affect a result."""
    packages = {name: importlib.metadata.version(name) for name in _RECORDED_PACKAGES}
    return {"python": platform.python_version()} | packages


def read_record(folder: Path) -> dict[str, Any]:
    """Return the folder's record. It is empty if there is none, or if another program wrote that file."""
    try:
        record = dict(json.loads((folder / RUN_RECORD).read_bytes()))
        is_ours = "scouting-sr" in record.get("versions", ())
    except (OSError, ValueError, TypeError):
        return {}
    return record if is_ours else {}


def update_record(folder: Path, **entries: Any) -> None:
    """Set these keys in the folder's record, and note the present package versions."""
    # The caller may be copying another folder's record, whose list of written files does not apply here.
    entries.pop(WRITTEN_FILES, None)
    write_json(folder / RUN_RECORD, {"format_version": 1} | read_record(folder) | entries | {"versions": versions()})


def refuse_several_types(folder: Path) -> None:
    """Raise if this is the parent folder of a run of several object types, where one model is wanted."""
    type_names = read_record(folder).get("objects")
    if type_names:
        remedy = f"Give one of its folders, such as {folder / type_names[0]}."
        raise UsageError(f"{folder} holds several models.", remedy)


def write_exports(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write a task's files for other tools, given by name, into the folder's `exports/`."""
    for name, content in files.items():
        write_bytes(folder / EXPORTS / name, content)


def already_holds(folder: Path, what: str) -> UsageError:
    """Return the error for finished work that only --overwrite may replace."""
    return UsageError(
        f"{folder} already holds {what}.", "Choose another folder with --out, or replace it with --overwrite."
    )
