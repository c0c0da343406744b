"""`sr export`: an ONNX graph, its description, and reference values."""

import importlib.util
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from scouting_sr.core.commands.exported import DESCRIPTION, GRAPH, REFERENCE, checksum_of, earlier_export
from scouting_sr.core.commands.load import load_model
from scouting_sr.core.commands.run_folder import exclusively, occupied
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.core.interfaces.tables import OBJECTS, Columns, Flag
from scouting_sr.core.io.output.atomic import json_bytes, remove, write_bytes, write_json, writing
from scouting_sr.core.model.model import Model
from scouting_sr.core.model.onnx import EXTRAS, OPSET, check_onnx, to_onnx
from scouting_sr.schemas.errors import UsageError
from scouting_sr.schemas.locations import local_path


def export(run: str | Path, out: str | Path, *, plugins: Sequence[str | Path] = (), overwrite: bool = False) -> Path:
    """Write the model as ONNX, once it has agreed with the model in onnxruntime. Returns the graph's path.

    `overwrite` replaces an earlier export, with all its files. No other file is ever replaced.
    """
    run_folder = local_path(run, "The run folder")
    folder = local_path(out, "--out")
    if not all(map(importlib.util.find_spec, EXTRAS)):
        raise UsageError("Exporting needs onnx, onnxscript and onnxruntime.", "pip install 'scouting-sr[onnx]'")
    model = load_model(run_folder, "cpu", Registry(plugins))
    task = model.declaration.task
    task_files = dict(task.exports(model.setup, model.predictor))
    with exclusively(folder):
        # The first check spares the user a wait, and the second sees what has appeared during it.
        _check_folder(folder, model, task_files, overwrite)
        graph = to_onnx(model)
        trials = check_onnx(model, graph)
        cases = [{"inputs": _lists(inputs), "outputs": _lists(outputs)} for inputs, outputs in trials]
        reference = {"format_version": 1, "model_hash": model.hash, "missing": None, "cases": cases}
        files = {REFERENCE: json_bytes(reference), **task_files, GRAPH: graph}
        checksums = {name: checksum_of(content) for name, content in files.items()}
        earlier = _check_folder(folder, model, task_files, overwrite)

        # The graph goes first and comes last, so that it never stands beside another model's files. The description
        # is replaced in between, so that it lists whatever a killed command leaves.
        with writing(folder):
            for name in sorted(earlier - {DESCRIPTION}, key=lambda name: name != GRAPH):
                remove(folder / name)
        write_json(folder / DESCRIPTION, _description(model, *trials[0]) | {"files": checksums})
        for name, content in files.items():
            write_bytes(folder / name, content)
    return folder / GRAPH


def _check_folder(folder: Path, model: Model, task_files: Mapping[str, bytes], overwrite: bool) -> set[str]:
    """Raise if anything is in the way. Return the names of the files of the earlier export."""
    with writing(folder):
        earlier = earlier_export(folder, model.declaration.name, task_files)
    if GRAPH in earlier and not overwrite:
        raise occupied(folder, GRAPH)
    return earlier


def _lists(columns: Columns) -> dict[str, list[Any]]:
    return {name: [None if value != value else value for value in column.tolist()] for name, column in columns.items()}


def _description(model: Model, example: Columns, found: Columns) -> dict[str, Any]:
    origin, inputs = model.manifest.origin, []
    read = origin.online.tables["event"].read | origin.online.tables[model.declaration.anchor].read
    for table, fields in model.predictor.inputs.items():
        for field in fields:
            spec = model.setup.schemas[table][field]
            entry = {"name": f"{table}_{field}", "dtype": example[f"{table}_{field}"].dtype.name, "shape": [table]}
            source = (
                {"from": read.get(field, spec.formula), "may_be_nan": not spec.required} if table == OBJECTS else {}
            )
            inputs.append(entry | {"unit": spec.unit, "description": spec.description} | source)
        if table != OBJECTS:
            parent = model.manifest.parents[table]
            meaning = f"Row i of {parent} has the rows offsets[i] to offsets[i + 1] of {table}"
            inputs.append(
                {"name": f"{table}_offsets", "dtype": "int64", "shape": [f"{parent} + 1"], "description": meaning}
            )
    outputs: list[dict[str, Any]] = [
        {"name": name, "dtype": found[name].dtype.name, "shape": [name.rpartition(".")[0] or OBJECTS], "unit": unit}
        for name, unit in model.units.items()
    ]
    outputs.append(
        {"name": "flags", "dtype": "int32", "shape": [OBJECTS], "bits": {flag.name: flag.value for flag in Flag}}
    )
    stored = model.declaration.stored()
    return {
        "format_version": 1,
        "object": model.declaration.name,
        "model_hash": model.hash,
        "opset": OPSET,
        "trained_on": "simulation" if origin.simulation else "data",
        "inputs": inputs,
        "outputs": outputs,
        **{key: stored[key] for key in ("selection", "features", "cloud", "build", "finalise")},
        "binding": origin.online.model_dump(mode="json"),
    }
