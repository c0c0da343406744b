"""Trained models as they travel to workers, and as the earlier stages of a dataset."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from scouting_sr.core.io.layouts.for_model import check_kind
from scouting_sr.core.io.layouts.inventory import Kind
from scouting_sr.core.io.output.atomic import writing
from scouting_sr.core.io.sources import Source
from scouting_sr.core.model.bound import BoundStages, ModelBinder
from scouting_sr.core.model.fixed import FixedModel
from scouting_sr.core.model.model import Model, ModelReference
from scouting_sr.core.model.storage import copy_stages
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.manifest import StageRecord


@functools.lru_cache(maxsize=64)
def cached_model(pointer: ModelReference, device: str) -> Model:
    """A process loads each model once."""
    model = FixedModel(pointer.manifest) if pointer.manifest else Model(pointer.folder, device)
    if model.hash != pointer.hash:
        raise DataError(f"The model in {pointer.folder} changed while it was in use.", "Run the command again.")
    model.stages = {name: cached_model(stage, device) for name, stage in pointer.stages}
    return model


@dataclass(frozen=True)
class Stages:
    models: Mapping[str, ModelReference]
    device: str

    def records(self) -> dict[str, StageRecord]:
        return {
            name: StageRecord(hash=pointer.hash, folder=str(pointer.folder)) for name, pointer in self.models.items()
        }

    def copy_into(self, folder: Path) -> None:
        """Keep copies of the models with a dataset, so that training one of them again cannot spoil it."""
        with writing(folder):
            copy_stages(self.models, folder)

    def check(self, file: str, kind: Kind) -> None:
        for pointer in self.models.values():
            origin = cached_model(pointer, self.device).manifest.origin
            check_kind(file, kind.simulation_for(origin), origin.simulation)

    def bind(self, source: Source) -> BoundStages:
        binder = ModelBinder(source, allow_other_kind=True)
        return BoundStages(
            {name: binder.bind(cached_model(pointer, self.device)) for name, pointer in self.models.items()}
        )
