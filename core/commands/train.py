"""`sr train`: from a dataset to a model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from scouting_sr.core._util.progress import log
from scouting_sr.core.commands import run_folder
from scouting_sr.core.commands.load import find_stages, load_model
from scouting_sr.core.dataset.identity import event_keys
from scouting_sr.core.dataset.store import Dataset
from scouting_sr.core.interfaces.declaration_checks import changed_settings, check_settings
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.core.interfaces.tables import OBJECTS, Columns
from scouting_sr.core.io.layouts.units import refuse_other_units
from scouting_sr.core.io.output.atomic import remove
from scouting_sr.core.model.fitting import learn
from scouting_sr.core.model.model import Model
from scouting_sr.core.model.reference import synthetic_reference
from scouting_sr.core.model.storage import save_model
from scouting_sr.core.nn.inference import predict
from scouting_sr.core.nn.tensors import choose_device
from scouting_sr.core.nn.training.loader import block_bytes
from scouting_sr.schemas.config import Config, ConfigLike, DataConfig, load_config
from scouting_sr.schemas.errors import DataError, UsageError
from scouting_sr.schemas.locations import local_path
from scouting_sr.schemas.manifest import DatasetManifest, ModelManifest
from scouting_sr.schemas.units import Magnitudes

_OBJECTS_OUTLINED = 2000
"""The reference inputs are invented after the distributions of this many validation objects."""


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
    """Train on a run folder's dataset, by default with the configuration that it was prepared with.

    An interrupted training goes on from its last epoch. With `out`, the model goes to another run folder, which
    refers to this dataset. Returns the run folder that has the model.

    Args:
        from_: a run folder whose model is the starting point. Its network settings hold, and unless the
            configuration sets one, the learning rate is a third of the usual.
    """
    registry = Registry(plugins)
    dataset, folder = open_dataset(local_path(run, "The run folder")), local_path(out or run, "--out")
    prepared = dataset.manifest.config
    settings = (load_config(config) if config else prepared).overridden(backbone=backbone, epochs=epochs, seed=seed)
    if settings.base != prepared.base:
        raise UsageError(
            f"The pairs in {run} were selected for the configuration '{prepared.base}', not '{settings.base}'.",
            f'Prepare them again with this configuration, or put base = "{prepared.base}" in it.',
        )
    if settings.task not in ({}, prepared.task):
        raise UsageError(
            f"[task] is part of what {run} was prepared for, and this configuration changes it.",
            "Prepare the pairs again with this configuration.",
        )
    for name in ("source", "target", "split"):
        asked, fixed = getattr(settings.data, name), getattr(prepared.data, name)
        if asked not in (fixed, getattr(DataConfig(), name)):
            raise UsageError(
                f"data.{name} is part of what {run} was prepared for, and this configuration changes it.",
                "Prepare the pairs again with this configuration.",
            )
    settings = settings.overridden(
        source=prepared.data.source, target=prepared.data.target, split=prepared.data.split
    ).replace(simulation=prepared.simulation, task=prepared.task)
    ObjectType(**dataset.manifest.declaration).check_network(settings)
    earlier = load_model(local_path(from_, "--from"), "cpu", registry) if from_ else None
    if earlier:
        settings = _fine_tuning(earlier, dataset, settings, backbone)
    elsewhere = folder.resolve() != Path(run).resolve()
    entries = run_folder.EVERYTHING if elsewhere else run_folder.TRAINED
    if dataset.folder.resolve().parent == folder.resolve() and elsewhere:
        raise UsageError(f"{folder} holds the dataset that {run} refers to.", f"Train in it with: sr train {folder}")
    with run_folder.claim(folder, entries, (run_folder.MODEL, run_folder.DATASET), overwrite=overwrite) as work:
        if elsewhere:
            run_folder.update_record(
                work, **run_folder.read_record(Path(run)) | {"dataset": str(dataset.folder.resolve())}
            )
        train_in(work, dataset, settings, choose_device(device), earlier)
    return folder


def _fine_tuning(earlier: Model, dataset: Dataset, settings: Config, backbone: str | None) -> Config:
    old, origin, again = earlier.manifest, dataset.manifest.origin, "or train without --from."
    if earlier.declaration.fingerprint() != ObjectType(**dataset.manifest.declaration).fingerprint():
        cause = f"The model in {earlier.folder} is of another object type, configuration or version of its plugin."
        raise UsageError(cause, f"Prepare the pairs as that model's were, {again}")
    asked = {
        *changed_settings(settings.network, load_config(settings.base).network),
        *(["backbone"] if backbone else []),
    }
    for name in sorted(asked.intersection(changed_settings(settings.network, old.config.network))):
        raise UsageError(
            f"The model in {earlier.folder} has the {name} {getattr(old.config.network, name)}, which it keeps.",
            f"Leave {'--backbone' if name == 'backbone' else f'network.{name}'} out, {again}",
        )
    if {n: s.hash for n, s in old.origin.stages.items()} != {n: s.hash for n, s in origin.stages.items()}:
        raise UsageError(
            f"The model in {earlier.folder} builds on other earlier stages.", f"Prepare the pairs with those, {again}"
        )
    refuse_other_units(dataset.manifest, earlier.expected_sizes)
    blocks = dataset.blocks("test", block_bytes(settings.data.memory_mb))
    if seen := sum(int(earlier.has_seen(block.meta, by_identifiers=origin.identifies).sum()) for block in blocks):
        cause = f"The model in {earlier.folder} was trained on the events of {seen:,} of these test pairs."
        raise DataError(cause, f"Give newer files, or split both samples by event, {again}")
    return settings.replace(network=old.config.network)


def open_dataset(run: Path) -> Dataset:
    return Dataset(run / run_folder.read_record(run).get("dataset", run_folder.DATASET))


def train_in(work: Path, dataset: Dataset, config: Config, device: torch.device, earlier: Model | None = None) -> None:
    manifest, budget = dataset.manifest, block_bytes(config.data.memory_mb)
    declaration = ObjectType(**manifest.declaration)
    if earlier is None:
        for note in check_settings(declaration, config, has_cloud=len(manifest.parents) > 1):
            log.warning(note)
    stages = find_stages(manifest.origin, dataset.folder, (), "cpu")
    predictor, history = learn(dataset, config, device, work / run_folder.CHECKPOINT, earlier)
    for name in manifest.origin.online.extras:
        if name not in predictor.inputs[OBJECTS]:
            log.warning("The model goes without the extra input %s, which has no value in the training pairs.", name)
    for note in predictor.notes():
        log.warning(note)
    model = ModelManifest(
        object=declaration.name,
        declaration=manifest.declaration,
        fingerprint=declaration.fingerprint(),
        dataset=dataset.checksum,
        config=config,
        origin=manifest.origin.without_folders(),
        state=predictor.state(),
        history=history,
        versions=run_folder.versions(),
        device=device.type,
        start=earlier and earlier.hash,
        magnitudes=_online_magnitudes(manifest),
    )
    reference = synthetic_reference(next(next(dataset.blocks("validation", budget)).pieces(_OBJECTS_OUTLINED)))
    run_folder.update_record(work, seed=config.seed, config=config.model_dump(mode="json"), device=device.type)
    save_model(
        work / run_folder.MODEL,
        model,
        predictor,
        reference,
        predict(predictor, reference, device),
        _trained_on(dataset, budget, earlier),
        {name: stage.pointer() for name, stage in stages.items()},
    )
    remove(work / run_folder.CHECKPOINT)


def _online_magnitudes(manifest: DatasetManifest) -> dict[str, Magnitudes]:
    online = manifest.origin.online.tables
    tallies = manifest.cut_flow.fields
    return {
        key: tally.magnitudes for key, tally in tallies.items() if key.partition(".")[0] in online and tally.magnitudes
    }


def _trained_on(dataset: Dataset, budget: float, earlier: Model | None) -> Columns:
    keys = [event_keys(block.meta) for split in ("train", "validation") for block in dataset.blocks(split, budget)]
    keys += [dict(earlier.trained_on)] if earlier else []
    return {name: np.unique(np.concatenate([part[name] for part in keys])) for name in keys[0]}
