"""`FixedModel`: an algorithm that learns nothing, in the form of a model, so that `apply` treats it like any other.

An example is a clustering rule with fixed parameters. A trained model reads its manifest, the JSON description of
itself, from its folder. Here the manifest is made up from the declaration (the plugin's `ObjectType`) and a layout,
which says which branch gives each field.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.io.layouts.binder import LayoutBinder, branches_of
from scouting_sr.core.model.base import ModelBase
from scouting_sr.core.model.model import Model
from scouting_sr.core.model.storage import ModelReference
from scouting_sr.schemas.config import Config
from scouting_sr.schemas.errors import UsageError
from scouting_sr.schemas.layout import Layout
from scouting_sr.schemas.manifest import ModelManifest, Origin


class FixedModel(Model):
    """A model with no folder and no weights. It suits data and simulation alike.

    Args:
        manifest_json: the text of its manifest, which describes it completely.
    """

    def __init__(self, manifest_json: str) -> None:
        manifest = ModelManifest.model_validate_json(manifest_json)
        manifest_hash = hashlib.sha256(manifest_json.encode()).hexdigest()
        # Model's own constructor reads files. The type's name stands in for the folder in messages.
        ModelBase.__init__(self, Path(manifest.object), manifest, manifest_hash, "cpu")
        self._manifest_json = manifest_json

    @classmethod
    def of(cls, declaration: ObjectType, layouts: Sequence[Layout]) -> "FixedModel":
        """Return the model of a type that learns nothing. It reads its inputs as the first of the layouts says."""
        if not layouts:
            raise UsageError(f"No built-in layout knows {declaration.name}.", "Give one with --layout.")
        manifest = ModelManifest(
            object=declaration.name,
            declaration=declaration.stored(),
            fingerprint=declaration.fingerprint(),
            dataset="",
            config=Config(),
            origin=_origin_without_files(declaration, layouts[0]),
            state={},
            history={},
            versions={},
            device="cpu",
        )
        return cls(manifest.model_dump_json())

    def to_reference(self) -> ModelReference:
        """Return what another process needs to make this model again."""
        return ModelReference(self.folder, self.hash, (), self._manifest_json)


def _origin_without_files(declaration: ObjectType, layout: Layout) -> Origin:
    """Return a stand-in for the `Origin` in which a trained model records how its training files were read.

    It maps only the required fields to branches, as if for a file that has every branch which the layout names.
    """
    required_fields = {
        table: [name for name, spec in schema.items() if spec.required]
        for table, schema in declaration.online_tables().items()
    }
    binder = LayoutBinder(declaration, layout, layout.name, _all_branches(layout))
    online = binder.online(training=False).only(required_fields)
    return Origin(layout=layout, online=online, truth=online.only({}), simulation=False, runs=None, files=())


def _all_branches(layout: Layout) -> set[str]:
    """Return every branch that occurs in any expression of the layout."""
    sections = [section for alternatives in layout.sections.values() for section in alternatives]
    entries = [entry for section in sections for entry in section.entries.values()]
    expressions = [expression for entry in entries for expression in entry.alternatives]
    return {branch for expression in expressions for branch in branches_of(expression, ())}
