"""Writing and reading the files of a model folder. `train` saves a model, and `Model` loads it.

The folder has the manifest (the JSON description of the model), the weights, the reference values, hashes of the
training events, and copies of any earlier stages. An earlier stage is a trained model whose outputs another model
reads, as a model of the missing momentum reads corrected objects. The predictor is the network with its input scaling
and calibration.

"Reference" has two meanings here. Reference values are stored inputs and outputs for a self-test, whereas a
`ModelReference` points to a stored model.
"""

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
WEIGHTS = "model.safetensors"
REFERENCE = "reference.safetensors"
"""A few inputs with their outputs, which are computed again and compared whenever the model is loaded."""
TRAINED_ON = "trained_on.safetensors"
"""Hashes of the training and validation events, so that the model is never tested on them."""
STAGES = "stages"
"""The subfolder in which a later stage's dataset and model keep copies of the earlier models, by object type."""

_OUTPUT_PREFIX = "output."
"""Starts the names of the outputs in the file of reference values. The other arrays are inputs."""


class ModelReference(NamedTuple):
    """Enough to load a model and its stages again, in another process.

    Attributes:
        folder: where the model is stored.
        hash: what its hash must be.
        stages: pairs of an object type's name and the `ModelReference` of that earlier stage.
        manifest_json: the manifest of a fixed algorithm, which has no folder.
    """

    folder: Path
    hash: str
    stages: tuple[tuple[str, Any], ...]
    manifest_json: str | None = None


def save_model(
    folder: Path,
    manifest: ModelManifest,
    predictor: Predictor,
    *,
    reference_inputs: Batch,
    reference_outputs: Columns,
    training_event_keys: Columns,
    stages: Mapping[str, ModelReference],
) -> None:
    """Write a model folder. It appears complete or not at all, and its manifest gets the checksum of each file."""
    weights = {name: tensor.cpu().numpy() for name, tensor in predictor.module.state_dict().items()}
    reference = flatten(model_inputs(predictor, reference_inputs))
    reference |= {_OUTPUT_PREFIX + name: column for name, column in reference_outputs.items()}
    files = {
        WEIGHTS: _to_safetensors(weights),
        REFERENCE: _to_safetensors(reference),
        TRAINED_ON: _to_safetensors(training_event_keys),
    }
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    parents = {name: table.parent or "" for name, table in reference_inputs.inputs.items()}
    with atomic(folder) as partial:
        partial.mkdir()
        for name, content in files.items():
            (partial / name).write_bytes(content)
        copy_stages(stages, partial)
        write_json(partial / MANIFEST, manifest.replace(checksums=checksums, parents=parents).document())


def _to_safetensors(arrays: Columns) -> bytes:
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})


def copy_stages(stages: Mapping[str, ModelReference], folder: Path) -> None:
    """Copy earlier models into `folder`, each with the earlier models that it needs itself."""
    for name, stage in stages.items():
        copy = folder / STAGES / name
        copy.mkdir(parents=True)
        for file in (MANIFEST, WEIGHTS, REFERENCE, TRAINED_ON):
            shutil.copyfile(stage.folder / file, copy / file)
        _, copied_hash = ModelManifest.load(copy / MANIFEST)
        if copied_hash != stage.hash:
            raise changed_while_in_use(stage.folder)
        copy_stages(dict(stage.stages), copy)


def changed_while_in_use(folder: Path) -> DataError:
    """Return the error for a model that another command has replaced since this one first loaded it."""
    return DataError(f"The model in {folder} changed while it was in use.", "Run the command again.")


def find_model(path: Path) -> Path:
    """Return the model folder, given either that folder or the run folder that holds it."""
    for folder in (path / "model", path):
        if (folder / MANIFEST).exists() or (folder / WEIGHTS).exists():
            return folder
    raise DataError(f"{path} holds no trained model.", "Give a folder that sr run or sr train wrote.")


def read_arrays(folder: Path, manifest: ModelManifest, file_name: str) -> dict[str, Array]:
    """Read one of a model's safetensors files, and check it against the checksum in the manifest."""
    path = folder / file_name
    remedy = "Restore the model from a copy, or train it again."
    try:
        content = path.read_bytes()
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}.", remedy) from None
    if hashlib.sha256(content).hexdigest() != manifest.checksums.get(file_name):
        raise DataError(f"{path} is truncated, edited or from another model: its checksum does not match.", remedy)
    return dict(safetensors.numpy.load(content))


def load_weights(folder: Path, manifest: ModelManifest, predictor: Predictor) -> None:
    """Put the stored weights into the predictor."""
    weights = read_arrays(folder, manifest, WEIGHTS)
    predictor.module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})


def read_reference(folder: Path, manifest: ModelManifest, predictor: Predictor) -> tuple[Batch, Columns]:
    """Return the stored reference inputs, and the outputs that they gave when the model was saved."""
    arrays = read_arrays(folder, manifest, REFERENCE)
    inputs = Batch(unflatten(arrays, predictor, manifest.parents))
    outputs = {
        name.removeprefix(_OUTPUT_PREFIX): array for name, array in arrays.items() if name.startswith(_OUTPUT_PREFIX)
    }
    return inputs, outputs


def flatten(batch: Batch) -> Columns:
    """Return a batch's inputs as arrays named TABLE_FIELD and TABLE_offsets, which an exported graph also takes."""
    arrays: Columns = {}
    for name, table in batch.inputs.items():
        arrays |= {f"{name}_{field}": column for field, column in table.columns.items()}
        if name != OBJECTS:
            arrays[f"{name}_offsets"] = table.offsets
    return arrays


def unflatten(arrays: Columns, predictor: Predictor, parents: dict[str, str]) -> dict[str, Table]:
    """Undo `flatten` for the columns that the predictor reads.

    `parents` gives for each table the table that its rows belong to, as particles belong to objects, or "" if none.
    """
    tables = {}
    for name, fields in predictor.inputs.items():
        columns = {field: arrays[f"{name}_{field}"] for field in fields}
        offsets = None if name == OBJECTS else arrays[f"{name}_offsets"]
        tables[name] = Table(columns, offsets, parents[name] or None)
    return tables
