"""Running trained models while a dataset is built, so that their outputs become inputs of a later model.

Such a model is called an earlier stage: a model of the missing momentum, for example, reads the objects that others
have corrected. The dataset builder uses the two classes here through the protocols of `core/dataset/earlier_stages.py`,
so it does not import torch. Worker processes are sent a `ModelReference`, a model's folder and hash, and call
`load_reference`. To bind a model is to find its inputs among the branches of one file.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from scouting_sr.core.interfaces.tables import Array, Events
from scouting_sr.core.io.columns import Chunk
from scouting_sr.core.io.layouts.for_model import check_kind
from scouting_sr.core.io.layouts.inventory import Kind
from scouting_sr.core.io.output.atomic import writing
from scouting_sr.core.io.sources import Source
from scouting_sr.core.model.bound import ChunkResults, ModelBinder, outputs_of_stages, seen_by_stages
from scouting_sr.core.model.fixed import FixedModel
from scouting_sr.core.model.model import Model
from scouting_sr.core.model.storage import ModelReference, changed_while_in_use, copy_stages
from scouting_sr.schemas.manifest import StageRecord


@functools.lru_cache(maxsize=64)  # Far more models than one command uses.
def load_reference(reference: ModelReference, device: str) -> Model:
    """Load a model with its stages. Each process does so once, however many files it is given."""
    model = FixedModel(reference.manifest_json) if reference.manifest_json else Model(reference.folder, device)
    if model.hash != reference.hash:
        raise changed_while_in_use(reference.folder)
    model.stages = {name: load_reference(stage, device) for name, stage in reference.stages}
    return model


class BoundStages:
    """The earlier stages of a dataset, bound to one of its files. This is the dataset builder's `StageReader`."""

    def __init__(self, models: Mapping[str, Model], source: Source) -> None:
        # `Stages.check` has already refused a mix of data and simulation, unless the user allowed it.
        self._binder = ModelBinder(source, allow_other_kind=True)
        self._stages = {name: self._binder.bind(model) for name, model in models.items()}
        self._latest: ChunkResults | None = None

    @property
    def branches(self) -> set[str]:
        """The branches that the models read."""
        return self._binder.branches

    def read(self, chunk: Chunk) -> Events:
        """Run the models, and return the tables of their corrected objects."""
        return outputs_of_stages(self._stages, self._results_for(chunk))

    def seen(self, chunk: Chunk) -> Array:
        """Return for each event whether any of the models was trained or validated on it."""
        return seen_by_stages(self._stages, self._results_for(chunk))

    def refuse_misread(self, file: str) -> None:
        """Raise if the values read so far are in other units than a model was trained on, or are mostly invalid."""
        self._binder.refuse_misread(file)

    def _results_for(self, chunk: Chunk) -> ChunkResults:
        """Let `read` and `seen`, which the builder calls in turn, share their work on a chunk."""
        if self._latest is None or self._latest.chunk.first != chunk.first:
            self._latest = ChunkResults(chunk)
        return self._latest


@dataclass(frozen=True)
class Stages:
    """The models whose outputs are inputs of a dataset. This is the dataset builder's `EarlierStages`.

    Attributes:
        models: by object type. They are references, because they are sent to worker processes.
        device: where they run.
    """

    models: Mapping[str, ModelReference]
    device: str

    def records(self) -> dict[str, StageRecord]:
        """Return what the dataset's manifest says about each model."""
        return {name: StageRecord(hash=model.hash, folder=str(model.folder)) for name, model in self.models.items()}

    def copy_into(self, folder: Path) -> None:
        """Copy the models into a dataset's folder, so that the dataset stays usable if they are trained again."""
        with writing(folder):
            copy_stages(self.models, folder)

    def check(self, file: str, kind: Kind) -> None:
        """Raise if the file is simulation and a model was trained on data, or the reverse."""
        for reference in self.models.values():
            origin = load_reference(reference, self.device).manifest.origin
            check_kind(file, kind.simulation_for(origin), origin.simulation)

    def bind(self, source: Source) -> BoundStages:
        """Load the models, and make them ready to read this source."""
        models = {name: load_reference(reference, self.device) for name, reference in self.models.items()}
        return BoundStages(models, source)
