"""`sr run`: prepare, train and evaluate, for one object type or several.

The dataset of matched online-offline pairs, the model and the report all go into one "run folder". A declaration is the
`ObjectType` with which a plugin describes one kind of object. An earlier stage is a trained model whose outputs another
model reads, as a model of the missing momentum reads corrected objects. The backbone is the network that reads an
object's cloud, the set of its particles.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from scouting_sr.core.commands import run_folder
from scouting_sr.core.commands.dataset_building import prepare_in
from scouting_sr.core.commands.evaluate import Result, evaluate_in
from scouting_sr.core.commands.folder_claim import claim_folder
from scouting_sr.core.commands.input_files import InputOptions
from scouting_sr.core.commands.model_loading import load_earlier_stages, stages_for
from scouting_sr.core.commands.multi_type_run import MultiTypeRun
from scouting_sr.core.commands.train import train_in
from scouting_sr.core.dataset.store import Dataset
from scouting_sr.core.evaluation.page import REPORT
from scouting_sr.core.interfaces.registry import Registry, Wanted, means_all
from scouting_sr.core.io.paths import Files, as_list
from scouting_sr.core.io.workers import Workers
from scouting_sr.core.model.model import Model
from scouting_sr.core.nn.tensors import choose_device
from scouting_sr.core.simulation.sample import to_simulate
from scouting_sr.schemas.config import Config, ConfigLike, load_config
from scouting_sr.schemas.locations import local_path


def run(
    object: Wanted,
    files: Files = (),
    *,
    out: str | Path | None = None,
    layout: str | Path | None = None,
    offline: Files = (),
    lumi_mask: str | Path | None = None,
    models: Files = (),
    config: ConfigLike = None,
    source: str | None = None,
    target: str | None = None,
    split: str | None = None,
    backbone: str | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    device: str = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    plugins: Sequence[str | Path] = (),
    overwrite: bool = False,
) -> Result:
    """Go from files to a trained model and its report. This is `prepare`, `train` and `evaluate` in one call.

    After an interruption, the same call goes on from where it stopped.

    Args:
        object: the name or the declaration of an object type, a list of them, or "all" for every type that the files
            support. Several types each get a folder in `out`, beside an overview.
        files: ROOT or Parquet files with the online objects: names, patterns, folders, URLs or "@list.txt". With
            none, the plugin simulates some events.
        out: the run folder, by default runs/NAME.
        layout: the name of a layout or a TOML file, which says which branch gives each field. By default it is
            detected.
        offline: files with the offline objects, if those are not in `files`. Events are joined on their identifiers.
        lumi_mask: a JSON file of certified luminosity blocks. Other events are left out.
        models: run folders with the earlier stages, for a type that builds on other models.
        config: "default", "paper" for the published method that docs/method.md describes, a TOML file, or the settings
            themselves.
        source: the online collection, if the layout offers several.
        target: the offline collection, if the layout offers several.
        split: "event" tests on events chosen by a hash, and "time" on the latest ones.
        backbone: the name of the network that reads the cloud.
        epochs: passes over the training split. By default the number follows from its size.
        seed: the random seed. It does not change the split.
        device: where the network runs: "auto", "cpu", "cuda" or "cuda:N".
        workers: share the files among this many local processes.
        scheduler: share the files out on the Dask cluster at this address.
        plugins: Python files with plugins that are not installed.
        overwrite: replace the folder's results, and any dataset or model from other files or settings.

    Returns:
        The metrics, the verdict and the path of the report. For several types, `metrics["objects"]` has the metrics
        of each, and `metrics["skipped"]` the reason why any was left out.

    Raises:
        DataError: if the files cannot be read, lack a required field, or give too few pairs.
        UsageError: if the options do not fit together, or the folder holds other work.
    """
    settings = load_config(config).overridden(
        source=source, target=target, split=split, backbone=backbone, epochs=epochs, seed=seed
    )
    registry = Registry(plugins)
    torch_device = choose_device(device)
    pool = Workers(workers, scheduler, plugins)
    options = InputOptions(as_list(files), as_list(offline), layout, lumi_mask, pool)
    declarations = registry.several(object)
    all_types = means_all(object)
    default_name = "all" if all_types else "_".join(declaration.name for declaration in declarations)
    folder = local_path(out, "--out") if out else Path("runs", default_name)
    earlier_models = load_earlier_stages(as_list(models), declarations, registry)
    if not options.files and not earlier_models:
        # Nothing else can supply a type's earlier stages, so they are simulated and trained too.
        declarations = to_simulate(registry.with_needs(declarations), every=all_types)
    train_and_evaluate = functools.partial(
        _train_and_evaluate, config=settings, device=torch_device, overwrite=overwrite
    )

    if all_types or len(declarations) > 1:
        multi_type_run = MultiTypeRun(
            folder=folder,
            config=settings,
            device=str(torch_device),
            overwrite=overwrite,
            skip_unsupported=all_types,
            models=earlier_models,
            train_and_evaluate=train_and_evaluate,
        )
        with pool:
            return multi_type_run.run(declarations, registry, options)

    declaration = declarations[0].configured(settings)
    stages = stages_for(declaration, earlier_models, str(torch_device))
    # `work` is the run folder, or a hidden subfolder of it while finished results are being overwritten.
    with pool, claim_folder(folder, entries=run_folder.ALL_ENTRIES, protected=[REPORT], overwrite=overwrite) as work:
        prepare_in(work, declaration, stages, registry, options, settings, overwrite=overwrite, training_follows=True)
        result = train_and_evaluate(work)
    return replace(result, folder=folder)


def _train_and_evaluate(work: Path, config: Config, device: torch.device, overwrite: bool) -> Result:
    """Train and evaluate in a prepared folder. A saved model with the same dataset and settings is reused."""
    dataset = Dataset(work / run_folder.DATASET)
    is_trained = False
    if (work / run_folder.MODEL).exists():
        saved = Model(work).manifest
        is_trained = saved.config == config and saved.dataset == dataset.checksum
        if not is_trained and not overwrite:
            raise run_folder.already_holds(work, "a model with other settings")
    if not is_trained:
        train_in(work, dataset, config, device)
    return evaluate_in(work, Model(work, str(device)), dataset)
