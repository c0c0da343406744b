"""`sr export`: an ONNX graph, its description, and reference values."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from scouting_sr.core.interfaces.abilities import Exporting
from scouting_sr.core.interfaces.tables import OBJECTS, Columns, Flag
from scouting_sr.core.io.atomic import remove, require_folder, write_bytes, write_json
from scouting_sr.core.model.model import Model
from scouting_sr.core.model.onnx import EXTRAS, OPSET, check_onnx, to_onnx
from scouting_sr.core.pipeline.folder import occupied
from scouting_sr.core.pipeline.load import load_model
from scouting_sr.core.registry import Registry
from scouting_sr.schemas.errors import UsageError

GRAPH, DESCRIPTION, REFERENCE = "model.onnx", "description.json", "reference.json"


def export(run: str | Path, out: str | Path, *, plugins: Sequence[str | Path] = (), overwrite: bool = False) -> Path:
    """Write the model as ONNX, once it has agreed with the model in onnxruntime. Returns the graph's path."""
    if not all(map(importlib.util.find_spec, EXTRAS)):
        raise UsageError("Exporting needs onnx, onnxscript and onnxruntime.", "pip install 'scouting-sr[onnx]'")
    model, folder = load_model(Path(run), "cpu", Registry(plugins)), Path(out)
    require_folder(folder)
    if not overwrite and (folder / GRAPH).exists():
        raise occupied(folder, GRAPH)
    graph = to_onnx(model)
    trials = check_onnx(model, graph)
    cases = [{"inputs": _lists(inputs), "outputs": _lists(outputs)} for inputs, outputs in trials]
    # The graph goes first and comes last, so that it never stands beside another model's description.
    remove(folder / GRAPH)
    write_json(folder / DESCRIPTION, _description(model, *trials[0]))
    write_json(folder / REFERENCE, {"format_version": 1, "model_hash": model.hash, "missing": None, "cases": cases})
    if isinstance(task := model.declaration.task, Exporting):
        for name, content in task.exports(model.setup, model.predictor).items():
            write_bytes(folder / name, content)
    write_bytes(folder / GRAPH, graph)
    return folder / GRAPH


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
