"""`sr compare`: a table and a report that put the results of several evaluations side by side.

A "run" here is a folder that `sr run` or `sr evaluate` wrote, not an LHC run. This module compares the numbers that
every object type has, such as the test loss. The type's task, which defines what is learned, adds its own sections.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from scouting_sr.core.commands import run_folder
from scouting_sr.core.commands.folder_claim import claim_folder
from scouting_sr.core.evaluation.page import REPORT, write_report
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.core.interfaces.results import Section
from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.io.output.atomic import write_json
from scouting_sr.core.io.paths import RUN_RECORD, Files, as_list
from scouting_sr.schemas.errors import DataError, UsageError
from scouting_sr.schemas.locations import local_path
from scouting_sr.schemas.manifest import ModelManifest


@dataclass(frozen=True)
class Comparison:
    """What `compare` returns.

    Attributes:
        metrics: the content of `metrics.json`. "runs" has the main figures of each run, and "same_test_objects" says
            whether all were tested on the same objects.
        sections: the sections of the report. The first has the table of those figures.
        report: the path of the HTML report, if one was written.
    """

    metrics: dict[str, Any]
    sections: Sequence[Section]
    report: Path | None = None


@dataclass(frozen=True)
class _EvaluatedRun:
    """What is read from one folder: `metrics.json`, the model's `model.json` and `predictions.nc`."""

    metrics: dict[str, Any]
    model: ModelManifest
    predictions: xr.Dataset

    @property
    def is_simulation(self) -> bool:
        return bool(self.metrics["simulation"])


def compare(
    runs: Files, *, out: str | Path | None = None, plugins: Sequence[str | Path] = (), overwrite: bool = False
) -> Comparison:
    """Put the results of several runs of one object type side by side.

    For one run on data and one on simulation, it also gives the ratios of their scales and of their resolutions.

    Args:
        runs: two or more folders that `run` or `evaluate` wrote.
        out: a folder for a report and its metrics. By default nothing is written.
        plugins: Python files with plugins that are not installed.
        overwrite: replace the comparison that `out` already has.

    Returns:
        The figures of each run, and the tables made of them.

    Raises:
        DataError: if a folder has no results, or damaged ones.
        UsageError: if there are fewer than two runs, they are of different types, or `out` holds other work.
    """
    Registry(plugins)  # Import the plugins, since a stored model refers to their classes by name.
    folder = None if out is None else local_path(out, "--out")
    evaluated = {name: _read_results(local_path(name, "A run folder")) for name in as_list(runs)}
    _check_comparable(evaluated)
    data_and_simulation = _data_and_simulation(evaluated)

    model = next(iter(evaluated.values())).model
    declaration = ObjectType(**model.declaration)
    predictions = {name: run.predictions for name, run in evaluated.items()}
    setup = declaration.setup(model.origin.online, model.config)
    task_comparison = declaration.task.compare(setup, predictions, data_and_simulation)

    same_objects = _have_same_test_objects(list(evaluated.values()))
    verdict = f"The runs were tested on {'the same' if same_objects else 'different'} objects."
    has_both_kinds = len({run.is_simulation for run in evaluated.values()}) == 2
    if has_both_kinds and data_and_simulation is None:
        verdict += " For the ratios of data to simulation, give one run of each."
    figures = {name: _main_figures(run) for name, run in evaluated.items()}
    metrics = {"format_version": 1, "object": model.object, "same_test_objects": same_objects, "runs": figures}
    verdict_rows = [[name, run.metrics["verdict"]] for name, run in evaluated.items()]
    sections = [
        Section("Runs", verdict, side_by_side(figures)),
        Section("Verdicts", table=[["Run", "Verdict"], *verdict_rows]),
        *task_comparison.sections,
    ]
    comparison = Comparison(metrics | task_comparison.metrics, sections)
    if folder is None:
        return comparison
    _write(folder, comparison, evaluated, verdict, task_comparison.files, overwrite)
    return replace(comparison, report=folder / REPORT)


def _read_results(folder: Path) -> _EvaluatedRun:
    run_folder.refuse_several_types(folder)
    if not (folder / run_folder.PREDICTIONS).exists():
        remedy = "Give a folder that sr run wrote, or run sr evaluate on this one first."
        raise DataError(f"{folder} holds no results.", remedy)
    # The record of an evaluation on new files has the path of the model's folder.
    model_folder = folder / run_folder.read_record(folder).get("model", run_folder.MODEL)
    model, _ = ModelManifest.load(model_folder / "model.json")
    try:
        metrics = json.loads((folder / run_folder.METRICS).read_bytes())
        predictions = xr.load_dataset(folder / run_folder.PREDICTIONS, engine="h5netcdf")
    except (OSError, ValueError) as error:
        cause = f"The results in {folder} are damaged ({error})."
        raise DataError(cause, "Evaluate it again, with --overwrite.") from None
    return _EvaluatedRun(metrics, model, predictions)


def _check_comparable(runs: Mapping[str, _EvaluatedRun]) -> None:
    if len(runs) < 2:
        raise UsageError("There is nothing to compare.", "Give two or more different run folders.")
    run_of_type = {run.model.object: name for name, run in runs.items()}
    if len(run_of_type) > 1:
        examples = ", ".join(f"{name} has {type_name}" for type_name, name in run_of_type.items())
        raise UsageError(f"The runs are of different object types: {examples}.", "Compare one type at a time.")


def _data_and_simulation(runs: Mapping[str, _EvaluatedRun]) -> tuple[str, str] | None:
    """Return the names of the run on data and the run on simulation, if there is exactly one of each."""
    on_data = [name for name, run in runs.items() if not run.is_simulation]
    on_simulation = [name for name, run in runs.items() if run.is_simulation]
    if len(on_data) == len(on_simulation) == 1:
        return on_data[0], on_simulation[0]
    return None


def _have_same_test_objects(runs: Sequence[_EvaluatedRun]) -> bool:
    first, *others = (_test_object_ids(run) for run in runs)
    return all(np.array_equal(first, other) for other in others)


def _test_object_ids(run: _EvaluatedRun) -> Array:
    """Return the sorted run numbers, event numbers and rows of the test objects, with shape (objects, 3)."""
    columns = [run.predictions[name].astype(np.uint64) for name in ("run", "event", "row")]
    return np.unique(np.column_stack(columns), axis=0)


def _main_figures(run: _EvaluatedRun) -> dict[str, Any]:
    """Return the settings and results of one run that the table shows, by the heading of their row."""
    metrics = run.metrics
    config = run.model.config
    task = ObjectType(**run.model.declaration).task
    has_cloud = len(run.model.parents) > 1  # One entry for each input table; a second table is the particles.
    figures: dict[str, Any] = {
        "sample": "simulation" if run.is_simulation else "data",
        "configuration": config.base,
        "backbone": task.backbone(config) if has_cloud else None,
        "seed": config.seed,
        "fine-tuned": run.model.start is not None,
    }
    if "stale" in metrics:
        figures["stale"] = metrics["stale"]
    for split, count in metrics["counts"].items():
        figures[f"{split} pairs"] = count
    figures["test loss"] = metrics["loss"]["test"]
    for name, region in metrics.get("regions", {}).items():
        figures[f"loss in {name}"] = region["loss"]
    for name, target in metrics.get("targets", {}).items():
        figures[f"{name} bias"] = target["corrected"]["bias"]
        figures[f"{name} mae"] = target["corrected"]["mae"]
    return figures


def side_by_side(figures: Mapping[str, Mapping[str, Any]]) -> list[list[str]]:
    """Return a table with a column for each run, and a row for each quantity that any run has."""
    headings = dict.fromkeys(name for run in figures.values() for name, value in run.items() if value is not None)
    rows = [["Figure", *figures]]
    for heading in headings:
        rows.append([heading, *(_as_text(run.get(heading)) for run in figures.values())])
    return rows


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _write(
    folder: Path,
    comparison: Comparison,
    runs: Mapping[str, _EvaluatedRun],
    verdict: str,
    exports: Mapping[str, bytes],
    overwrite: bool,
) -> None:
    """Write `run.json`, the task's files for other tools (`exports`), `metrics.json` and the report."""
    if (folder / run_folder.MODEL).exists() or "model_hash" in run_folder.read_record(folder):
        raise UsageError(f"{folder} holds a model's own results.", "Give another folder with --out.")
    type_name = next(iter(runs.values())).model.object
    only_simulation = all(run.is_simulation for run in runs.values())
    sample = f"{type_name}, simulation" if only_simulation else type_name
    entries = (RUN_RECORD, *run_folder.RESULTS)
    with claim_folder(folder, entries=entries, protected=[REPORT], overwrite=overwrite) as work:
        run_folder.update_record(work, compared=list(runs))
        run_folder.write_exports(work, exports)
        write_json(work / run_folder.METRICS, comparison.metrics)
        write_report(work, f"Comparison of {type_name} models", sample, verdict, [], comparison.sections)
