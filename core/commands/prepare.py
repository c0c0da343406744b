"""`sr prepare`: matching online objects to offline ones, and storing the pairs as a dataset for `sr train`.

This module resolves the options and locks the run folder, where the dataset and later the model are kept.
`dataset_building.prepare_in` does the work. A declaration is the `ObjectType` with which a plugin describes one kind of
object. An earlier stage is a trained model whose outputs another model reads, as a model of the missing momentum reads
corrected objects.
"""

from collections.abc import Sequence
from pathlib import Path

from scouting_sr.core.commands import run_folder
from scouting_sr.core.commands.dataset_building import prepare_in
from scouting_sr.core.commands.folder_claim import claim_folder
from scouting_sr.core.commands.input_files import InputOptions
from scouting_sr.core.dataset.earlier_stages import EarlierStages
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.core.io.paths import Files, as_list
from scouting_sr.core.io.workers import Workers
from scouting_sr.schemas.config import ConfigLike, load_config
from scouting_sr.schemas.locations import local_path


def prepare(
    object: str | ObjectType,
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
    seed: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    plugins: Sequence[str | Path] = (),
    overwrite: bool = False,
) -> Path:
    """Match online objects to offline ones, split the pairs, and store them in a run folder for `train`.

    Args:
        object: the name or the declaration of an object type.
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
        seed: the random seed. It does not change the split.
        workers: share the files among this many local processes.
        scheduler: share the files out on the Dask cluster at this address.
        plugins: Python files with plugins that are not installed.
        overwrite: replace a dataset from other files or settings. That also deletes the folder's model and results.

    Returns:
        The run folder.

    Raises:
        DataError: if the files cannot be read, lack a required field, or give too few pairs.
        UsageError: if the options do not fit together, or the folder holds other work.
    """
    settings = load_config(config).overridden(source=source, target=target, split=split, seed=seed)
    registry = Registry(plugins)
    declaration = registry.get(object).configured(settings)
    stages = _earlier_stages(declaration, as_list(models), registry)
    folder = local_path(out or Path("runs", declaration.name), "--out")
    pool = Workers(workers, scheduler, plugins)
    options = InputOptions(as_list(files), as_list(offline), layout, lumi_mask, pool)
    claim = claim_folder(
        folder, entries=run_folder.ALL_ENTRIES, protected=run_folder.MODEL_AND_RESULTS, overwrite=overwrite
    )
    # `work` is the run folder, or a hidden subfolder of it while a model or results are being overwritten.
    with pool, claim as work:
        prepare_in(work, declaration, stages, registry, options, settings, overwrite=overwrite, training_follows=False)
    return folder


def _earlier_stages(declaration: ObjectType, folders: Sequence[str], registry: Registry) -> EarlierStages | None:
    """Load the models that the type builds on, if there are any."""
    needs_stages = declaration.needs and not declaration.stands_alone
    if not folders and not needs_stages:
        return None
    # Models need torch, which is slow to import and is otherwise not needed here.
    from scouting_sr.core.commands.model_loading import load_earlier_stages, stages_for

    return stages_for(declaration, load_earlier_stages(folders, [declaration], registry), "cpu")
