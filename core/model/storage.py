"""The model folder: a manifest, the weights, reference values, hashes of its events, and its earlier stages."""

import hashlib
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
import torch

from scouting_sr.core.interfaces.predictor import Predictor
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Columns, Table
from scouting_sr.core.io.output.atomic import atomic, write_json
from scouting_sr.core.nn.inference import model_inputs
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.manifest import ModelManifest

MANIFEST = "model.json"
WEIGHTS, REFERENCE, TRAINED_ON = "model.safetensors", "reference.safetensors", "trained_on.safetensors"
STAGES = "stages"
"""The subfolder in which a later stage's dataset and model keep copies of the earlier models, by object type."""


class ModelReference(NamedTuple):
    """Enough to load a model and its stages again, in another process."""

    folder: Path
    hash: str
    stages: tuple[tuple[str, Any], ...]
    manifest: str | None = None
    """The whole of a model that has no folder."""


def save_model(
    folder: Path,
    manifest: ModelManifest,
    predictor: Predictor,
    reference: Batch,
    outputs: Columns,
    trained_on: Columns,
    stages: Mapping[str, ModelReference],
) -> None:
    weights = {name: tensor.cpu().numpy() for name, tensor in predictor.module.state_dict().items()}
    examples = flatten(model_inputs(predictor, reference)) | {
        f"output.{name}": column for name, column in outputs.items()
    }
    parents = {name: table.parent or "" for name, table in reference.inputs.items()}
    files = {
        name: safetensors.numpy.save({key: np.asarray(array, order="C") for key, array in arrays.items()})
        for name, arrays in {WEIGHTS: weights, REFERENCE: examples, TRAINED_ON: trained_on}.items()
    }
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    with atomic(folder) as partial:
        partial.mkdir()
        for name, content in files.items():
            (partial / name).write_bytes(content)
        copy_stages(stages, partial)
        write_json(partial / MANIFEST, manifest.replace(checksums=checksums, parents=parents).document())


def copy_stages(stages: Mapping[str, ModelReference], folder: Path) -> None:
    """Copy earlier models into `folder`, each with the earlier models that it needs itself."""
    for name, stage in stages.items():
        copy = folder / STAGES / name
        copy.mkdir(parents=True)
        for file in (MANIFEST, WEIGHTS, REFERENCE, TRAINED_ON):
            shutil.copyfile(stage.folder / file, copy / file)
        _, copied_hash = ModelManifest.load(copy / MANIFEST)
        if copied_hash != stage.hash:
            raise DataError(f"The model in {stage.folder} changed while it was in use.", "Run the command again.")
        copy_stages(dict(stage.stages), copy)


def find_model(path: Path) -> Path:
    """The model folder, given it or the run folder that holds it."""
    for folder in (path / "model", path):
        if (folder / MANIFEST).exists() or (folder / WEIGHTS).exists():
            return folder
    raise DataError(f"{path} holds no trained model.", "Give a folder that sr run or sr train wrote.")


def read_arrays(folder: Path, manifest: ModelManifest, name: str) -> dict[str, Array]:
    path, remedy = folder / name, "Restore the model from a copy, or train it again."
    try:
        content = path.read_bytes()
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}.", remedy) from None
    if hashlib.sha256(content).hexdigest() != manifest.checksums.get(name):
        raise DataError(f"{path} is truncated, edited or from another model: its checksum does not match.", remedy)
    return dict(safetensors.numpy.load(content))


def load_weights(folder: Path, manifest: ModelManifest, predictor: Predictor) -> None:
    weights = read_arrays(folder, manifest, WEIGHTS)
    predictor.module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})


def read_reference(folder: Path, manifest: ModelManifest, predictor: Predictor) -> tuple[Batch, Columns]:
    arrays = read_arrays(folder, manifest, REFERENCE)
    outputs = {key.removeprefix("output."): value for key, value in arrays.items() if key.startswith("output.")}
    return Batch(unflatten(arrays, predictor, manifest.parents)), outputs


def flatten(batch: Batch) -> Columns:
    """A batch's inputs as arrays named TABLE_FIELD and TABLE_offsets, which are also an exported graph's inputs."""
    arrays: Columns = {}
    for name, table in batch.inputs.items():
        arrays |= {f"{name}_{field}": column for field, column in table.columns.items()}
        if name != OBJECTS:
            arrays[f"{name}_offsets"] = table.offsets
    return arrays


def unflatten(arrays: Columns, predictor: Predictor, parents: dict[str, str]) -> dict[str, Table]:
    return {
        name: Table(
            {field: arrays[f"{name}_{field}"] for field in fields},
            None if name == OBJECTS else arrays[f"{name}_offsets"],
            parents[name] or None,
        )
        for name, fields in predictor.inputs.items()
    }
