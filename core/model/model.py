"""`Model`: a trained correction, loaded from its folder and ready to use on awkward arrays.

`ModelBase` runs the network, and `ModelBinder` finds its inputs among the branches by the model's layout, which says
which branch gives each field. An earlier stage is a trained model whose outputs another model reads, as a model of the
missing momentum reads corrected objects. Reference values are a few inputs that are stored with their outputs, and
computed again at every load as a self-test. A finaliser is an optional step that adjusts the outputs across a whole
event, and may add collections.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from scouting_sr.core.interfaces.predictor import ERROR
from scouting_sr.core.interfaces.tables import OBJECTS, concatenate_tables
from scouting_sr.core.io.output.writers import to_awkward
from scouting_sr.core.io.sources import ArraySource
from scouting_sr.core.model import storage
from scouting_sr.core.model.base import ModelBase
from scouting_sr.core.model.bound import ChunkResults, ModelBinder
from scouting_sr.core.model.storage import ModelReference
from scouting_sr.core.nn.inference import agree
from scouting_sr.schemas.errors import DataError, unknown
from scouting_sr.schemas.manifest import ModelManifest


class Model(ModelBase):
    """A trained correction for one object type.

    Get one from `scouting_sr.load`, which also finds the earlier stages that it needs, and use it with `correct`.
    A model can be given wherever a function takes the path of one.

    Args:
        path: a run folder, or the `model` folder in it.
        device: where the network runs: "cpu", "cuda", "cuda:N" or "auto".

    Attributes:
        folder: the folder that holds the weights.
        hash: the SHA-256 checksum that identifies the model in reports and friends.
        declaration: the `ObjectType`, as it was declared when the model was trained.
        manifest: the content of `model.json`, such as the configuration and the training history.
        stages: the earlier models whose outputs this one reads, by object type.

    Raises:
        DataError: if the files are missing or damaged, or if the model no longer gives its stored reference outputs.
    """

    def __init__(self, path: Path, device: str = "cpu") -> None:
        folder = storage.find_model(path)
        manifest, manifest_hash = ModelManifest.load(folder / storage.MANIFEST)
        super().__init__(folder, manifest, manifest_hash, device)
        storage.load_weights(folder, manifest, self.predictor)
        self._check_reference_values()

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"<Model of {self.declaration.name} objects from {self.folder}>"

    @property
    def units(self) -> dict[str, str]:
        """The unit of each output, such as {"pt": "GeV"}. It is empty for a pure number."""
        fields = dict(self.setup.schemas[OBJECTS])
        if self.declaration.finalise:
            fields.update(self.declaration.finalise.columns()[OBJECTS])
        units = {}
        for output in self.predictor.outputs:
            # An uncertainty has the unit of the quantity that it belongs to.
            spec = fields.get(output) or fields.get(output.removesuffix(ERROR))
            units[output] = spec.unit if spec else ""
        return units

    def correct(
        self,
        events: Any,
        *,
        allow_other_kind: bool = False,
        collection: str = OBJECTS,
        trusted_units: Sequence[str] = (),
    ) -> Any:
        """Correct events in memory.

        Args:
            events: an awkward array with the branches of the model's layout, flat as uproot reads them or grouped
                as in coffea's NanoEvents.
            allow_other_kind: correct simulation with a model trained on data, or the reverse.
            collection: another collection that the type writes beside its own, by its name without "SR".
            trusted_units: names of fields whose values are right, although they look like another unit.

        Returns:
            An awkward array of shape (events, var), with one record per row of the online collection. A record has
            the outputs, in the units that `units` gives, and `corrected` and `flags`. For a type with one object per
            event the shape is (events,).

        Raises:
            DataError: if the events lack an input, seem to be in other units, or are of the other kind.
        """
        empty_collections = self.empty_collections()
        if collection not in empty_collections:
            raise unknown("collection", collection, empty_collections)
        source = ArraySource(events)
        binder = ModelBinder(source, allow_other_kind=allow_other_kind, trusted_units=trusted_units)
        bound = binder.bind(self)
        chunks = source.chunks(binder.branches, self.manifest.config.data.chunk_events)
        tables = [bound.correct(ChunkResults(chunk))[collection] for chunk in chunks]
        binder.refuse_misread(source.name)  # Raises if the values were in other units, or mostly invalid.
        corrected = to_awkward(concatenate_tables(tables or [empty_collections[collection]]))
        if self.declaration.one_per_event and collection == OBJECTS:
            return corrected[:, 0]
        return corrected

    def to_reference(self) -> ModelReference:
        """Return what another process needs to load this model and its stages."""
        stages = tuple((name, stage.to_reference()) for name, stage in self.stages.items())
        return ModelReference(self.folder.resolve(), self.hash, stages)

    def _check_reference_values(self) -> None:
        """Raise unless the stored reference inputs still give the stored outputs."""
        batch, expected = self.reference_values()
        if agree(self.predictor.disagreement(self.predict(batch), expected)):
            return
        versions = ", ".join(f"{package} {version}" for package, version in self.manifest.versions.items())
        raise DataError(
            f"The model in {self.folder} no longer gives its reference values: the code of its plugin, or of a "
            "library, has changed what it computes.",
            f"Use the versions that it was trained with ({versions}), or train it again.",
        )
