"""`sr prepare`: from files to a dataset of pairs."""

from collections.abc import Sequence
from pathlib import Path

from scouting_sr.core.commands import run_folder
from scouting_sr.core.commands.datasets import build_one
from scouting_sr.core.commands.inputs import Inputs, opened_inputs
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
    """Match online objects to offline ones and store the pairs. Returns the run folder.

    `models` are the earlier stages of a type that needs some.
    """
    settings = load_config(config).overridden(source=source, target=target, split=split, seed=seed)
    registry, stages = Registry(plugins), None
    declaration = registry.get(object).configured(settings)
    if as_list(models) or (declaration.needs and not declaration.stands_alone):
        from scouting_sr.core.commands.load import given_models, stages_for

        stages = stages_for(declaration, given_models(as_list(models), [declaration], registry), "cpu")
    folder, pool = local_path(out or Path("runs", declaration.name), "--out"), Workers(workers, scheduler, plugins)
    inputs = Inputs(as_list(files), as_list(offline), layout, lumi_mask, pool)
    with (
        pool,
        run_folder.claim(folder, run_folder.EVERYTHING, run_folder.TRAINED, overwrite=overwrite) as work,
        opened_inputs([declaration], registry, inputs, settings, work) as found,
    ):
        build_one(
            work,
            found.plan(declaration, settings).building_on(stages, found.online),
            found,
            settings,
            overwrite=overwrite,
        )
    return folder
