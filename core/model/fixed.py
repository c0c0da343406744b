"""A fixed algorithm as a model, so that `apply` treats it like any other."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.io.layouts.binder import LayoutBinder, branches_of
from scouting_sr.core.model.model import Model, ModelReference
from scouting_sr.schemas.config import Config
from scouting_sr.schemas.errors import UsageError
from scouting_sr.schemas.layout import Layout
from scouting_sr.schemas.manifest import ModelManifest, Origin


class FixedModel(Model):
    """It has no folder and no weights, and suits data and simulation alike."""

    def __init__(self, document: str) -> None:
        manifest = ModelManifest.model_validate_json(document)
        self.folder, self._document = Path(manifest.object), document
        self._restore(manifest, hashlib.sha256(document.encode()).hexdigest(), "cpu")

    @classmethod
    def of(cls, declaration: ObjectType, layouts: Sequence[Layout]) -> "FixedModel":
        """It reads the required fields alone, as the first layout gives them."""
        if not layouts:
            raise UsageError(f"No built-in layout knows {declaration.name}.", "Give one with --layout.")
        layout = layouts[0]
        entries = [entry for sections in layout.sections.values() for s in sections for entry in s.entries.values()]
        branches = {b for entry in entries for text in entry.alternatives for b in branches_of(text, ())}
        required = {
            table: [name for name, spec in schema.items() if spec.required]
            for table, schema in declaration.online_tables().items()
        }
        online = LayoutBinder(declaration, layout, layout.name, branches).online(training=False).only(required)
        origin = Origin(layout=layout, online=online, truth=online.only({}), simulation=False, runs=None, files=())
        manifest = ModelManifest(
            object=declaration.name,
            declaration=declaration.stored(),
            fingerprint=declaration.fingerprint(),
            dataset="",
            config=Config(),
            origin=origin,
            state={},
            history={},
            versions={},
            device="cpu",
        )
        return cls(manifest.model_dump_json())

    def pointer(self) -> ModelReference:
        return ModelReference(self.folder, self.hash, (), self._document)
