"""`sr export`: writing a model as an ONNX graph, with a description of its inputs and outputs and with test values.

`core/model/onnx.py` makes and checks the graph. This module writes the files. The model's task, which defines what is
learned, may add files in other formats. The graph's inputs are flat arrays, one for each field of each table. A table
is the objects themselves, or rows that belong to them, such as their particles.
"""

import importlib.util
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from scouting_sr.core.commands.earlier_export import DESCRIPTION, GRAPH, REFERENCE, checksum_of, files_of_earlier_export
from scouting_sr.core.commands.folder_claim import lock_folder
from scouting_sr.core.commands.model_loading import load_trained_model
from scouting_sr.core.commands.run_folder import already_holds
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.core.interfaces.tables import OBJECTS, Columns, Flag
from scouting_sr.core.io.output.atomic import json_bytes, remove, write_bytes, write_json, writing
from scouting_sr.core.model.model import Model
from scouting_sr.core.model.onnx import EXTRAS, OPSET, check_onnx, to_onnx
from scouting_sr.schemas.errors import UsageError
from scouting_sr.schemas.locations import local_path


def export(run: str | Path, out: str | Path, *, plugins: Sequence[str | Path] = (), overwrite: bool = False) -> Path:
    """Write a model as an ONNX graph, after checking in onnxruntime that the graph gives the model's outputs.

    Beside `model.onnx` go `description.json`, with the names, types and units of the inputs and outputs,
    `reference.json`, with values to test another runtime on, and any files of the model's task.

    Args:
        run: the model's run folder.
        out: the folder to write to.
        plugins: Python files with plugins that are not installed.
        overwrite: replace an earlier export, with all its files. No other file is ever replaced.

    Returns:
        The path of `model.onnx`.

    Raises:
        DataError: if the model cannot be loaded, or the graph gives other outputs.
        UsageError: if the extra `onnx` is not installed, or a file is in the way.
    """
    run_folder = local_path(run, "The run folder")
    folder = local_path(out, "--out")
    if not all(importlib.util.find_spec(package) for package in EXTRAS):
        raise UsageError("Exporting needs onnx, onnxscript and onnxruntime.", "pip install 'scouting-sr[onnx]'")
    model = load_trained_model(run_folder, "cpu", Registry(plugins))
    task_files = dict(model.declaration.task.exports(model.setup, model.predictor))
    with lock_folder(folder):
        # Check for files in the way now, to fail before the slow export, and again after it, in case one appeared.
        _files_to_replace(folder, model, task_files, overwrite)
        graph = to_onnx(model)
        test_cases = check_onnx(model, graph)
        files = {REFERENCE: _reference_file(model, test_cases), **task_files, GRAPH: graph}
        example_inputs, example_outputs = test_cases[0]
        description = _description(model, example_inputs, example_outputs)
        description["files"] = {name: checksum_of(content) for name, content in files.items()}
        old_files = _files_to_replace(folder, model, task_files, overwrite)
        _replace_export(folder, old_files, description, files)
    return folder / GRAPH


def _files_to_replace(folder: Path, model: Model, task_files: Mapping[str, bytes], overwrite: bool) -> set[str]:
    """Return the names of the files of an earlier export in the folder. Raise if anything is in the way."""
    with writing(folder):
        old_files = files_of_earlier_export(folder, model.declaration.name, task_files)
    if GRAPH in old_files and not overwrite:
        raise already_holds(folder, GRAPH)
    return old_files


def _replace_export(folder: Path, old_files: set[str], description: dict[str, Any], files: Mapping[str, bytes]) -> None:
    """Remove the files of an earlier export and write the new ones.

    The old graph is removed first and the new one is written last, so that a graph is never beside another model's
    files. The description is written before the other new files, so that it lists any that a killed command leaves
    behind.
    """
    with writing(folder):
        if GRAPH in old_files:
            remove(folder / GRAPH)
        for name in old_files - {GRAPH, DESCRIPTION}:
            remove(folder / name)
    write_json(folder / DESCRIPTION, description)
    for name, content in files.items():
        write_bytes(folder / name, content)


def _reference_file(model: Model, test_cases: Sequence[tuple[Columns, Columns]]) -> bytes:
    """Return the content of `reference.json`: inputs and expected outputs, with null for a missing value."""
    cases = [{"inputs": _as_json(inputs), "outputs": _as_json(outputs)} for inputs, outputs in test_cases]
    return json_bytes({"format_version": 1, "model_hash": model.hash, "missing": None, "cases": cases})


def _as_json(columns: Columns) -> dict[str, list[Any]]:
    """Return the columns as lists. JSON has no NaN, so that becomes None."""
    return {
        name: [None if math.isnan(value) else value for value in column.tolist()] for name, column in columns.items()
    }


def _description(model: Model, example_inputs: Columns, example_outputs: Columns) -> dict[str, Any]:
    """Return what a programmer needs to know to feed the graph. The examples give the types of the arrays."""
    origin = model.manifest.origin
    declaration = model.declaration.stored()
    return {
        "format_version": 1,
        "object": model.declaration.name,
        "model_hash": model.hash,
        "opset": OPSET,
        "trained_on": "simulation" if origin.simulation else "data",
        "inputs": _describe_inputs(model, example_inputs),
        "outputs": _describe_outputs(model, example_outputs),
        **{key: declaration[key] for key in ("selection", "features", "cloud", "build", "finalise")},
        "binding": origin.online.model_dump(mode="json"),
    }


def _describe_inputs(model: Model, example: Columns) -> list[dict[str, Any]]:
    """Describe each input array. For the objects' own fields, also say how they are computed from branches."""
    bound_tables = model.manifest.origin.online.tables
    # The anchor is the type's main table. `read` has the expression of branches that gives each field.
    expressions = bound_tables["event"].read | bound_tables[model.declaration.anchor].read
    inputs = []
    for table, fields in model.predictor.inputs.items():
        for field in fields:
            name = f"{table}_{field}"
            spec = model.setup.schemas[table][field]
            entry = {
                "name": name,
                "dtype": example[name].dtype.name,
                "shape": [table],
                "unit": spec.unit,
                "description": spec.description,
            }
            if table == OBJECTS:
                entry |= {"from": expressions.get(field, spec.formula), "may_be_nan": not spec.required}
            inputs.append(entry)
        if table != OBJECTS:
            inputs.append(_describe_offsets(table, model.manifest.parents[table]))
    return inputs


def _describe_offsets(table: str, parent: str) -> dict[str, Any]:
    """Describe the input array that says which rows of `table` belong to each row of `parent`."""
    return {
        "name": f"{table}_offsets",
        "dtype": "int64",
        "shape": [f"{parent} + 1"],
        "description": f"Row i of {parent} has the rows offsets[i] to offsets[i + 1] of {table}",
    }


def _describe_outputs(model: Model, example: Columns) -> list[dict[str, Any]]:
    """Describe each output array. One called TABLE.NAME has a value per row of that table, and others per object."""
    outputs: list[dict[str, Any]] = []
    for name, unit in model.units.items():
        table, _, _ = name.rpartition(".")
        outputs.append({"name": name, "dtype": example[name].dtype.name, "shape": [table or OBJECTS], "unit": unit})
    bits = {flag.name: flag.value for flag in Flag}
    outputs.append({"name": "flags", "dtype": "int32", "shape": [OBJECTS], "bits": bits})
    return outputs
