"""Writing the files of an evaluation: the netCDF arrays, the files for other tools, `metrics.json` and the report.

`evaluate` calls `write_results`. Most of the content comes from the object type's task, which defines what is learned,
as an `Assessment`. A manifest is the stored description of a dataset or a model, and its `origin` says which files the
online-offline pairs came from.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from scouting_sr.core.commands import run_folder
from scouting_sr.core.commands.input_files import SIMULATED
from scouting_sr.core.evaluation.common_sections import data_sections, model_sections
from scouting_sr.core.evaluation.page import write_report
from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.interfaces.tables import Columns, Flag
from scouting_sr.core.io.output.atomic import atomic, write_json
from scouting_sr.core.model.model import Model
from scouting_sr.schemas.manifest import DatasetManifest, Origin

_COORDINATES = {
    "run": "run",
    "lumi": "luminosityBlock",
    "number": "event",
    "file": "file",
    "entry": "entry",
    "row": "row",
}
"""For each identifier of an object in a dataset, its name in `predictions.nc`."""


def write_results(
    work: Path,
    model: Model,
    dataset: DatasetManifest,
    test_objects: Columns,
    assessment: Assessment,
    check_sections: Sequence[Section],
    metrics: dict[str, Any],
) -> None:
    """Write all results into the folder `work`. The report comes last, since it marks the folder as finished.

    Args:
        work: an output folder that this command has already reserved.
        model: the model that was evaluated.
        dataset: the description of the pairs that it was evaluated on.
        test_objects: the identifiers, weights and flags of the test pairs.
        assessment: the task's evaluation of the model, with predictions and a summary.
        check_sections: the sections on drift since training and on simpler models, which follow the summary.
        metrics: the content of `metrics.json`, which includes the verdict and the notes.
    """
    assert assessment.predictions is not None
    assert assessment.summary is not None
    task = model.declaration.task
    predictions = _with_identifiers(assessment.predictions, test_objects, dataset.origin)
    _write_arrays(work / run_folder.PREDICTIONS, predictions, model)
    if assessment.binned is not None:
        _write_arrays(work / "binned.nc", assessment.binned, model)
    history = xr.Dataset({name: ("step", values) for name, values in model.manifest.history.items()})
    _write_arrays(work / "history.nc", history, model)
    run_folder.write_exports(work, task.exports(model.setup, model.predictor))
    write_json(work / run_folder.METRICS, metrics)

    about_data = list(data_sections(dataset.cut_flow, metrics, model.setup))
    *about_training, provenance = model_sections(model.manifest, model.hash, dataset.origin, task)
    sections = [assessment.summary, *check_sections, *about_data, *about_training, *assessment.sections, provenance]
    title = f"Scouting super resolution: {model.declaration.name}"
    sample = _sample_label(model, dataset.origin, n_test_pairs=len(test_objects["row"]))
    write_report(work, title, sample, metrics["verdict"], metrics["notes"], sections)


def _with_identifiers(predictions: xr.Dataset, test_objects: Columns, origin: Origin) -> xr.Dataset:
    """Add to a task's predictions where each object comes from, its weight and its flags."""
    coordinates = {name: ("object", test_objects[key]) for key, name in _COORDINATES.items()}
    # These attributes describe a bit mask in the CF conventions for netCDF files.
    flag_attributes = {
        "flag_masks": [flag.value for flag in Flag],
        "flag_meanings": " ".join(str(flag.name) for flag in Flag),
    }
    # A file's name need not be valid UTF-8, and netCDF text must be.
    file_names = [file.name.encode(errors="backslashreplace").decode() for file in origin.files]
    return predictions.assign_coords(coordinates).assign(
        weight=("object", test_objects["weight"]),
        flags=("object", test_objects["flags"], flag_attributes),
        file_name=("files", file_names),
    )


def _write_arrays(path: Path, arrays: xr.Dataset, model: Model) -> None:
    """Write a netCDF file that names the model. It gets its final name only once it is complete."""
    labelled = arrays.assign_attrs(format_version=1, object_type=model.declaration.name, model_hash=model.hash)
    with atomic(path) as partial:
        labelled.to_netcdf(partial, engine="h5netcdf")


def _sample_label(model: Model, origin: Origin, n_test_pairs: int) -> str:
    """Return the words above each figure, such as "NAME, toy simulation, 1,200 test pairs"."""
    parts = [model.declaration.name]
    if origin.simulation:
        is_toy = origin.files[0].name == SIMULATED
        parts.append("toy simulation" if is_toy else "simulation")
    parts.append(f"{n_test_pairs:,} test pairs")
    return ", ".join(parts)
