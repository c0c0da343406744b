"""`sr compare`: evaluated runs side by side."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from scouting_sr.core.commands import run_folder
from scouting_sr.core.evaluation.page import REPORT, write_report
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.core.interfaces.results import Section
from scouting_sr.core.io.output.atomic import write_json
from scouting_sr.core.io.paths import RUN_RECORD, Files, as_list
from scouting_sr.schemas.errors import DataError, UsageError
from scouting_sr.schemas.locations import local_path
from scouting_sr.schemas.manifest import ModelManifest


@dataclass(frozen=True)
class Comparison:
    metrics: dict[str, Any]
    sections: Sequence[Section]
    report: Path | None = None


@dataclass(frozen=True)
class _Run:
    metrics: dict[str, Any]
    model: ModelManifest
    predictions: xr.Dataset


def compare(
    runs: Files, *, out: str | Path | None = None, plugins: Sequence[str | Path] = (), overwrite: bool = False
) -> Comparison:
    """The results of run or evaluation folders of one object type. With `out`, also a report there.

    One run on data and one on simulation are twins, and get their ratios of scale and resolution.
    """
    Registry(plugins)
    out = None if out is None else local_path(out, "--out")
    found = {name: _open(local_path(name, "A run folder")) for name in as_list(runs)}
    if len(found) < 2:
        raise UsageError("There is nothing to compare.", "Give two or more different run folders.")
    if len(types := {run.model.object: name for name, run in found.items()}) > 1:
        listed = ", ".join(f"{name} has {kind}" for kind, name in types.items())
        raise UsageError(f"The runs are of different object types: {listed}.", "Compare one type at a time.")
    kinds = {run.metrics["simulation"]: name for name, run in found.items()}
    twins = (kinds[False], kinds[True]) if len(found) == len(kinds) == 2 else None
    model = next(iter(found.values())).model
    declaration = ObjectType(**model.declaration)
    predictions = {name: run.predictions for name, run in found.items()}
    own = declaration.task.compare(declaration.setup(model.origin.online, model.config), predictions, twins)
    first, *others = (
        np.unique(np.column_stack([r.predictions[c].astype("u8") for c in ("run", "event", "row")]), axis=0)
        for r in found.values()
    )
    same = all(np.array_equal(first, other) for other in others)
    verdict = "The runs were tested on the same objects." if same else "The runs were tested on different objects."
    verdict += " For the ratios of data to simulation, give one run of each." * (len(kinds) == 2 and not twins)
    figures = {name: _figures(run) for name, run in found.items()}
    metrics = {"format_version": 1, "object": model.object, "same_test_objects": same, "runs": figures} | own.metrics
    verdicts = Section(
        "Verdicts", table=[["Run", "Verdict"], *([n, run.metrics["verdict"]] for n, run in found.items())]
    )
    result = Comparison(metrics, [Section("Runs", verdict, _table(figures)), verdicts, *own.sections])
    if out is None:
        return result
    if (Path(out) / run_folder.MODEL).exists() or "model_hash" in run_folder.read_record(Path(out)):
        raise UsageError(f"{out} holds a model's own results.", "Give another folder with --out.")
    with run_folder.claim(Path(out), (RUN_RECORD, *run_folder.RESULTS), [REPORT], overwrite=overwrite) as work:
        run_folder.update_record(work, compared=list(found))
        run_folder.write_exports(work, own.files)
        write_json(work / "metrics.json", metrics)
        sample = model.object + ", simulation" * (False not in kinds)
        write_report(work, f"Comparison of {model.object} models", sample, verdict, [], result.sections)
    return replace(result, report=Path(out, REPORT))


def _open(folder: Path) -> _Run:
    record = run_folder.read_record(folder)
    if types := record.get("objects"):
        raise UsageError(f"{folder} holds several models.", f"Give one of its folders, such as {folder / types[0]}.")
    if not (folder / "predictions.nc").exists():
        raise DataError(
            f"{folder} holds no results.", "Give a folder that sr run wrote, or run sr evaluate on this one first."
        )
    model, _ = ModelManifest.load(folder / record.get("model", run_folder.MODEL) / "model.json")
    try:
        return _Run(
            json.loads((folder / "metrics.json").read_bytes()),
            model,
            xr.load_dataset(folder / "predictions.nc", engine="h5netcdf"),
        )
    except (OSError, ValueError) as error:
        raise DataError(
            f"The results in {folder} are damaged ({error}).", "Evaluate it again, with --overwrite."
        ) from None


def _figures(run: _Run) -> dict[str, Any]:
    metrics, config, task = run.metrics, run.model.config, ObjectType(**run.model.declaration).task
    return {
        "sample": "simulation" if metrics["simulation"] else "data",
        "configuration": config.base,
        "backbone": task.backbone(config) if len(run.model.parents) > 1 else None,
        "seed": config.seed,
        "fine-tuned": run.model.start is not None,
        **({"stale": metrics["stale"]} if "stale" in metrics else {}),
        **{f"{split} pairs": count for split, count in metrics["counts"].items()},
        "test loss": metrics["loss"]["test"],
        **{f"loss in {name}": region["loss"] for name, region in metrics.get("regions", {}).items()},
        **{
            f"{name} {key}": views["corrected"][key]
            for name, views in metrics.get("targets", {}).items()
            for key in ("bias", "mae")
        },
    }


def _table(figures: Mapping[str, Mapping[str, Any]]) -> list[list[str]]:
    def shown(value: Any) -> str:
        return "" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)

    keys = dict.fromkeys(key for run in figures.values() for key in run if run[key] is not None)
    return [["Figure", *figures], *([key, *(shown(run.get(key)) for run in figures.values())] for key in keys)]
