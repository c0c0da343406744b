"""`sr train`: training a model on the dataset of a run folder, and saving it.

The dataset holds pairs: online objects with their matched offline objects. `fit_predictor` trains the predictor, which
is the network with its input scaling and calibration. This module checks the settings beforehand, and afterwards saves
the predictor with its manifest, the JSON description of the model. `sr run` enters through `train_in`.

An earlier stage is a trained model whose outputs another model reads, as a model of the missing momentum reads
corrected objects. The backbone is the network that reads an object's cloud, the set of its particles.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from scouting_sr.core._util.progress import log
from scouting_sr.core.commands import run_folder
from scouting_sr.core.commands.folder_claim import claim_folder
from scouting_sr.core.commands.model_loading import find_stages, load_trained_model
from scouting_sr.core.dataset.identity import event_keys
from scouting_sr.core.dataset.store import Dataset
from scouting_sr.core.interfaces.backbones import find_backbone
from scouting_sr.core.interfaces.declaration_checks import changed_settings, check_settings
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.predictor import Predictor
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.core.interfaces.tables import Batch, Columns
from scouting_sr.core.io.layouts.units import refuse_wrong_units
from scouting_sr.core.io.output.atomic import remove
from scouting_sr.core.model.fitting import fit_predictor
from scouting_sr.core.model.model import Model
from scouting_sr.core.model.reference import synthetic_reference
from scouting_sr.core.model.storage import save_model
from scouting_sr.core.nn.inference import predict
from scouting_sr.core.nn.tensors import choose_device
from scouting_sr.core.nn.training.loader import block_bytes
from scouting_sr.schemas.config import PAIRING_SETTINGS, Config, ConfigLike, load_config
from scouting_sr.schemas.errors import DataError, UsageError
from scouting_sr.schemas.locations import local_path
from scouting_sr.schemas.manifest import DatasetManifest, ModelManifest, Origin
from scouting_sr.schemas.units import Magnitudes

_OBJECTS_FOR_REFERENCE = 2000
"""The number of validation objects whose distributions are used to generate the reference inputs."""

_PREPARE_AGAIN = "Prepare the pairs again with this configuration."
_OR_FROM_SCRATCH = "or train without --from."


def train(
    run: str | Path,
    *,
    out: str | Path | None = None,
    from_: str | Path | None = None,
    config: ConfigLike = None,
    backbone: str | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    device: str = "auto",
    plugins: Sequence[str | Path] = (),
    overwrite: bool = False,
) -> Path:
    """Train a model on the dataset of a run folder. An interrupted training goes on from its last epoch.

    Args:
        run: a run folder that `prepare` or `run` wrote.
        out: another run folder for the model, which then refers to this dataset. By default the model goes to `run`.
        from_: a run folder whose model is fine-tuned. Its network settings hold, and unless the configuration sets
            one, the learning rate is a third of the usual.
        config: "default", "paper" for the published method that docs/method.md describes, a TOML file, or the settings
            themselves. By default they are those that the dataset was prepared with. They must not change which pairs
            it holds.
        backbone: the name of the network that reads the cloud.
        epochs: passes over the training split. By default the number follows from its size.
        seed: the random seed. It does not change the split.
        device: where the network runs: "auto", "cpu", "cuda" or "cuda:N".
        plugins: Python files with plugins that are not installed.
        overwrite: replace the folder's model. That also deletes its results.

    Returns:
        The run folder that has the model.

    Raises:
        DataError: if the dataset is missing or damaged, or if the model of `from_` was trained on its test events.
        UsageError: if the settings do not fit the dataset or the model of `from_`, or the folder already has a model.
    """
    registry = Registry(plugins)
    dataset = open_dataset(local_path(run, "The run folder"))
    folder = local_path(out or run, "--out")
    prepared = dataset.manifest.config
    requested = load_config(config) if config else prepared
    settings = settings_for_dataset(requested.overridden(backbone=backbone, epochs=epochs, seed=seed), prepared, run)
    if settings.network != prepared.network:  # Those of the dataset were checked when it was prepared.
        ObjectType(**dataset.manifest.declaration).check_network(settings)

    start_from = None
    if from_:
        start_from = load_trained_model(local_path(from_, "--from"), "cpu", registry)
        _check_fine_tuning(start_from, dataset, settings, backbone)
        settings = settings.replace(network=start_from.manifest.config.network)

    to_other_folder = folder.resolve() != Path(run).resolve()
    if to_other_folder and folder.resolve() == dataset.folder.resolve().parent:
        raise UsageError(f"{folder} holds the dataset that {run} refers to.", f"Train in it with: sr train {folder}")
    entries = run_folder.ALL_ENTRIES if to_other_folder else run_folder.MODEL_AND_RESULTS
    protected = (run_folder.MODEL, run_folder.DATASET)
    with claim_folder(folder, entries=entries, protected=protected, overwrite=overwrite) as work:
        if to_other_folder:
            record = run_folder.read_record(Path(run)) | {"dataset": str(dataset.folder.resolve())}
            run_folder.update_record(work, **record)
        train_in(work, dataset, settings, choose_device(device), start_from)
    return folder


def open_dataset(run: Path) -> Dataset:
    """Open the dataset of a run folder. It is in another run folder if the model was trained with --out."""
    return Dataset(run / run_folder.read_record(run).get("dataset", run_folder.DATASET))


def settings_for_dataset(requested: Config, prepared: Config, run: str | Path) -> Config:
    """Return the requested settings, except that those which decided the pairs keep their `prepared` values.

    Raise if the user has explicitly asked to change one of them, since that needs a new dataset.
    """
    if requested.base != prepared.base:
        raise UsageError(
            f"The pairs in {run} were selected for the configuration '{prepared.base}', not '{requested.base}'.",
            f'Prepare them again with this configuration, or put base = "{prepared.base}" in it.',
        )
    conflict = f"is part of what {run} was prepared for, and this configuration changes it."
    for section in ("task", "cloud"):
        if getattr(requested, section) not in ({}, getattr(prepared, section)):
            raise UsageError(f"[{section}] {conflict}", _PREPARE_AGAIN)
    pairing_settings = {name: getattr(prepared.data, name) for name in PAIRING_SETTINGS}
    for name, prepared_value in pairing_settings.items():
        default = getattr(load_config(prepared.base).data, name)
        if getattr(requested.data, name) not in (prepared_value, default):
            raise UsageError(f"data.{name} {conflict}", _PREPARE_AGAIN)
    prepared_sections = {name: getattr(prepared, name) for name in ("simulation", "task", "cloud")}
    return requested.replace(data=requested.data.replace(**pairing_settings), **prepared_sections)


def _check_fine_tuning(model: Model, dataset: Dataset, settings: Config, backbone: str | None) -> None:
    """Raise unless the model can be trained further on this dataset, and then be tested fairly."""
    if model.declaration.fingerprint() != ObjectType(**dataset.manifest.declaration).fingerprint():
        cause = f"The model in {model.folder} is of another object type, configuration or version of its plugin."
        raise UsageError(cause, f"Prepare the pairs as that model's were, {_OR_FROM_SCRATCH}")
    _refuse_other_network(model, settings, backbone)
    origin = dataset.manifest.origin
    if _stage_hashes(model.manifest.origin) != _stage_hashes(origin):
        cause = f"The model in {model.folder} builds on other earlier stages."
        raise UsageError(cause, f"Prepare the pairs with those, {_OR_FROM_SCRATCH}")
    refuse_wrong_units(dataset.manifest, model.expected_sizes)

    test_blocks = dataset.blocks("test", block_bytes(settings.data.memory_mb))
    n_seen = sum(int(model.has_seen(block.meta, by_identifiers=origin.identifies).sum()) for block in test_blocks)
    if n_seen:
        cause = f"The model in {model.folder} was trained on the events of {n_seen:,} of these test pairs."
        raise DataError(cause, f"Give newer files, or split both samples by event, {_OR_FROM_SCRATCH}")


def _refuse_other_network(model: Model, settings: Config, backbone: str | None) -> None:
    """Raise if the user has set a network option to another value than the one that the model has."""
    models_network = model.manifest.config.network
    set_by_user = set(changed_settings(settings.network, load_config(settings.base).network))
    if backbone:
        set_by_user.add("backbone")
    conflicts = set_by_user.intersection(changed_settings(settings.network, models_network))
    if conflicts:
        name = min(conflicts)
        option = "--backbone" if name == "backbone" else f"network.{name}"
        raise UsageError(
            f"The model in {model.folder} has the {name} {getattr(models_network, name)}, which it keeps.",
            f"Leave {option} out, {_OR_FROM_SCRATCH}",
        )


def _stage_hashes(origin: Origin) -> dict[str, str]:
    return {type_name: stage.hash for type_name, stage in origin.stages.items()}


def train_in(
    work: Path, dataset: Dataset, config: Config, device: torch.device, start_from: Model | None = None
) -> None:
    """Train a model, or fine-tune `start_from`, and save it in the folder `work`, which the caller has locked."""
    declaration = ObjectType(**dataset.manifest.declaration)
    if start_from is None:
        has_cloud = len(dataset.manifest.parents) > 1  # One entry for each input table, the objects' own included.
        for note in check_settings(declaration, config, has_cloud=has_cloud):
            log.warning(note)
    stages = find_stages(dataset.manifest.origin, dataset.folder, (), "cpu")
    predictor, history = fit_predictor(dataset, config, device, work / run_folder.CHECKPOINT, start_from)
    _log_notes(predictor, dataset.manifest.origin)

    manifest = ModelManifest(
        object=declaration.name,
        declaration=dataset.manifest.declaration,
        fingerprint=declaration.fingerprint(),
        dataset=dataset.checksum,
        config=config,
        origin=dataset.manifest.origin.without_folders(),
        state=predictor.state(),
        history=history,
        versions=run_folder.versions(),
        backbone_provider=find_backbone(config.network.backbone).provider,
        device=device.type,
        start=start_from.hash if start_from else None,
        magnitudes=_online_magnitudes(dataset.manifest),
    )
    reference_inputs = _reference_inputs(dataset, config)
    run_folder.update_record(work, seed=config.seed, config=config.model_dump(mode="json"), device=device.type)
    save_model(
        work / run_folder.MODEL,
        manifest,
        predictor,
        reference_inputs=reference_inputs,
        reference_outputs=predict(predictor, reference_inputs, device),
        training_event_keys=_training_event_keys(dataset, config, start_from),
        stages={name: stage.to_reference() for name, stage in stages.items()},
    )
    remove(work / run_folder.CHECKPOINT)


def _log_notes(predictor: Predictor, origin: Origin) -> None:
    inputs = {name for names in predictor.inputs.values() for name in names}
    for name in (*origin.online.extras, *origin.online.particle_extras):
        if name not in inputs:
            log.warning("The model goes without the extra input %s, which has no value in the training pairs.", name)
    for note in predictor.notes():
        log.warning(note)


def _online_magnitudes(manifest: DatasetManifest) -> dict[str, Magnitudes]:
    """Return the typical size of each online field, by "TABLE.FIELD". It later reveals files in other units."""
    magnitudes = {}
    for key, tally in manifest.cut_flow.fields.items():
        table, _, _ = key.partition(".")
        if table in manifest.origin.online.tables and tally.magnitudes:
            magnitudes[key] = tally.magnitudes
    return magnitudes


def _reference_inputs(dataset: Dataset, config: Config) -> Batch:
    """Return a few synthetic objects. The model stores them with its outputs, and checks those at every load."""
    first_block = next(dataset.blocks("validation", block_bytes(config.data.memory_mb)))
    return synthetic_reference(next(first_block.pieces(_OBJECTS_FOR_REFERENCE)))


def _training_event_keys(dataset: Dataset, config: Config, start_from: Model | None) -> Columns:
    """Return the sorted hashes of the training and validation events, with those of the model that was fine-tuned."""
    max_bytes = block_bytes(config.data.memory_mb)
    blocks = (block for split in ("train", "validation") for block in dataset.blocks(split, max_bytes, unpaired=True))
    keys_by_block = [event_keys(block.meta) for block in blocks]
    if start_from is not None:
        keys_by_block.append(dict(start_from.training_event_keys))
    # There are two kinds of hash: of an event's identifiers, and of its content.
    return {kind: np.unique(np.concatenate([keys[kind] for keys in keys_by_block])) for kind in keys_by_block[0]}
