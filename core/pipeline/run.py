"""`sr run`: prepare, train and evaluate."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from scouting_sr.core.dataset.store import Dataset
from scouting_sr.core.declaration import ObjectType
from scouting_sr.core.io.paths import Files, as_list
from scouting_sr.core.layouts.catalogue import Catalogue
from scouting_sr.core.model.model import Model
from scouting_sr.core.networks.tensors import choose_device
from scouting_sr.core.pipeline import folder as run_folder
from scouting_sr.core.pipeline.evaluate import Result, evaluate_in
from scouting_sr.core.pipeline.prepare import Inputs, prepare_in
from scouting_sr.core.pipeline.train import train_in
from scouting_sr.core.registry import Registry
from scouting_sr.core.workers import Workers
from scouting_sr.schemas.config import Config, ConfigLike, load_config


def run(
    object: str | ObjectType,
    files: Files = (),
    *,
    out: str | Path | None = None,
    layout: str | Path | None = None,
    offline: Files = (),
    lumi_mask: str | Path | None = None,
    config: ConfigLike = None,
    source: str | None = None,
    target: str | None = None,
    backbone: str | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    device: str = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    plugins: Sequence[str | Path] = (),
    overwrite: bool = False,
) -> Result:
    """From files to a model and its report, in `out` (by default runs/NAME). With no files, the plugin simulates some.

    After an interruption, the same call goes on from where it stopped.
    """
    settings = load_config(config).overridden(source=source, target=target, backbone=backbone, epochs=epochs, seed=seed)
    registry, chosen = Registry(plugins), choose_device(device)
    declaration = registry.get(object).variant(settings.base)
    folder = Path(out or Path("runs", declaration.name))
    with run_folder.claim(folder, run_folder.EVERYTHING, run_folder.RESULTS[-1:], overwrite=overwrite) as work:
        with Workers(workers, scheduler, plugins) as pool:
            inputs = Inputs(as_list(files), as_list(offline), layout, lumi_mask, pool)
            prepare_in(work, declaration, Catalogue([declaration, *registry.types]), inputs, settings, overwrite)
        result = finish(work, settings, chosen, overwrite)
    return replace(result, folder=folder)


def finish(work: Path, config: Config, device: torch.device, overwrite: bool) -> Result:
    """Train and evaluate in a prepared folder. A model that this very run saved before it was stopped is kept."""
    dataset = Dataset(work / run_folder.DATASET)
    saved = Model(work).manifest if (work / run_folder.MODEL).exists() else None
    if saved is None or (saved.config, saved.dataset) != (config, dataset.checksum):
        if saved and not overwrite:
            raise run_folder.occupied(work, "a model with other settings")
        train_in(work, dataset, config, device)
    return evaluate_in(work, Model(work, str(device)), dataset)
