"""`ObjectType`: all that a plugin declares."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, ValidationError, model_validator

from scouting_sr.core.expressions import parse
from scouting_sr.core.interfaces.event import Event
from scouting_sr.core.interfaces.evidence import Setup
from scouting_sr.core.interfaces.parts import Builder, CloudBuilder, Feature, Finaliser, Reader, Rule
from scouting_sr.core.interfaces.simulator import OwnDetector, Simulator
from scouting_sr.core.interfaces.tables import OBJECTS
from scouting_sr.core.interfaces.task import Task, completed_task
from scouting_sr.core.transforms.inputs import Log1p
from scouting_sr.schemas.binding import Binding
from scouting_sr.schemas.config import Config
from scouting_sr.schemas.errors import PluginError, UsageError, suggest
from scouting_sr.schemas.fields import DeclaredFields, FieldSpec, Schema
from scouting_sr.schemas.layout import Header
from scouting_sr.schemas.values import Part, Value, explain, slot

API_VERSION = 1
ALL = "all"
NAME = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]+)*")
COLLECTION = re.compile(r"[A-Za-z][A-Za-z0-9]*")
"""No underscore: analysis tools take the text before the first one as the collection's name."""

RESERVED = frozenset({"flags", "row", "corrected", "where", "collection", *Event.model_fields})
EXTRA = FieldSpec(description="An extra input from the layout", input=Log1p())


class ObjectType(Value):
    """The declaration of an object type. `replace` derives another from it."""

    name: str
    description: str = ""
    fields: DeclaredFields
    task: Annotated[Task, slot(Part), AfterValidator(completed_task)]
    cloud: Annotated[CloudBuilder, slot(CloudBuilder)] | None = None
    features: dict[str, Annotated[Feature, slot(Feature)]] = Field(default_factory=dict)
    build: Annotated[Builder, slot(Builder)] | None = None
    finalise: Annotated[Finaliser, slot(Finaliser)] | None = None
    rules: tuple[Annotated[Rule, slot(Rule)], ...] = ()
    selection: str | None = None
    """Objects that fail it are neither trained on nor corrected."""
    regions: dict[str, str] = Field(default_factory=dict)
    axes: tuple[str, ...] = ("pt", "eta", "nVertices", "rho")
    """The inputs that the report plots against, of those that a file has."""
    needs: tuple[str, ...] = ()
    """Object types whose corrected objects this one can build on. A run uses those that it has models of."""
    stands_alone: bool = False
    """Whether it also works with none of them."""
    one_per_event: bool = False
    """Outputs are then plain branches, and not lists."""
    collection: str | None = None
    """The name in friend trees; by default SR and the capitalised name."""

    # A model stores everything above this line, and needs nothing below it.
    layouts: Path | None = Field(None, exclude=True)
    """A folder of TOML files, each of which adds this type's sections to the layout of its name."""
    simulator: Annotated[Simulator | OwnDetector, slot(Simulator, OwnDetector)] | None = Field(None, exclude=True)
    variants: dict[str, dict[str, Any]] = Field(default_factory=dict, exclude=True)
    """What a named configuration replaces in this declaration."""
    api_version: int = Field(API_VERSION, exclude=True)

    def __init__(self, **declared: Any) -> None:
        try:
            super().__init__(**declared)
        except ValidationError as error:
            cause = f"The declaration of '{declared.get('name')}' is wrong: {explain(error)}."
            raise PluginError(cause, "docs/interfaces.md describes each part.") from None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.api_version != API_VERSION:
            raise ValueError(
                f"it is for plugin API {self.api_version}; this release has {API_VERSION}. Update one of them"
            )
        check_type_name(self.name)
        if not COLLECTION.fullmatch(self.output_name):
            raise ValueError("the collection must be letters and digits")
        if taken := [name for name in [*self.fields, *self.features] if name in RESERVED]:
            raise ValueError(f"the field name '{taken[0]}' is reserved; choose another")
        if not any(spec.required and not spec.formula for spec in self.fields.values()):
            raise ValueError("no field is required, so no row can be found in a file; mark one with required=True")
        for name, spec in self.fields.items():
            check_names(f"the formula of '{name}'", spec.formula, list(self.fields)[: list(self.fields).index(name)])
        visible = self.schemas()[OBJECTS]
        check_names("the selection", self.selection, visible)
        for name, region in self.regions.items():
            check_names(f"the region '{name}'", region, visible)
        self.task.check(self.fields)
        for variant in self.variants:
            self.variant(variant)
        return self

    @property
    def output_name(self) -> str:
        return self.collection or "SR" + self.name.title().replace("_", "")

    @property
    def learns(self) -> bool:
        """A type with no true table is a fixed algorithm, which is applied by its name."""
        return bool(self.truth_tables())

    @property
    def anchor(self) -> str:
        """The table that a file must have: the online collection, or the first that objects are built from."""
        return next(iter(self.build.tables())) if self.build else "online"

    def variant(self, name: str) -> "ObjectType":
        """This declaration under the named configuration."""
        return self.replace(**self.variants[name], variants={}) if name in self.variants else self

    def configured(self, config: Config) -> "ObjectType":
        """Its variant for the configuration, with the task's settings changed as that says."""
        declaration = self.variant(config.base)
        if config.base != "default" and declaration is self and self.task.backbone(config) is None:
            raise UsageError(f"{self.name} has no configuration '{config.base}'.", "Use the default one.")
        self.check_network(config)
        if not config.task:
            return declaration
        task, changes = declaration.task, config.task
        spelt = {name.lower(): name for name in type(task).model_fields}
        try:
            return declaration.replace(task=task.replace(**{spelt.get(k.lower(), k): v for k, v in changes.items()}))
        except ValidationError as error:
            problem = f"{explain(error)}."
        except PluginError as error:
            problem = error.cause.partition(" is wrong: ")[2]
        raise UsageError(f"[task] of {self.name}: {problem}", "Correct the key or its value.")

    def check_network(self, config: Config) -> None:
        if config.changes_network and self.task.backbone(config) is None:
            raise UsageError(
                f"{self.name} has a network of its own, so --backbone and [network] do not apply to it.",
                "Leave them out. Its own settings go under [task].",
            )

    def cloud_in(self, tables: Mapping[str, Any]) -> str | None:
        """What lies below an object in a file with these tables, in words."""
        seen = [name for name, schema in self._built_below.items() if any(spec.input for spec in schema.values())]
        return self.cloud.describe(tables) if self.cloud else " and ".join(seen) or None

    @property
    def _built_below(self) -> Mapping[str, Schema]:
        return self.build.schemas() if self.build else {}

    def online_tables(self) -> dict[str, Schema]:
        """The tables that are read from the trigger's view."""
        tables: dict[str, Schema] = {"event": Event.specs()}
        if self.build is None:
            tables["online"] = self.fields
        readers: list[Reader | None] = [self.build, *self.features.values(), self.cloud]
        for reader in filter(None, readers):
            for name, schema in reader.tables().items():
                tables[name] = {**tables.get(name, {}), **schema}
        return tables

    def truth_tables(self) -> dict[str, Schema]:
        return dict(self.task.truth(self.fields))

    def schemas(self, extras: Iterable[str] = ()) -> dict[str, Schema]:
        """The fields of a batch's tables."""
        shared = {name: spec for name, spec in Event.specs().items() if spec.input}
        features = {name: feature.spec() for name, feature in self.features.items()}
        objects = self.fields | features | shared | dict.fromkeys(extras, EXTRA)
        return {OBJECTS: objects, **self._built_below, **(self.cloud.schemas() if self.cloud else {})}

    def setup(self, online: Binding, config: Config) -> Setup:
        return Setup(self.schemas(online.extras), self.regions, self.axes, config, online.constants, self.name)

    def stored(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(self.stored()).encode()).hexdigest()


def check_type_name(name: str) -> None:
    if not NAME.fullmatch(name) or len(name) > 40:
        raise ValueError(
            "the name must be up to 40 lower-case letters, digits and single underscores, starting with a letter"
        )
    if name in {
        ALL,
        "triggers",
        "exports",
        "event",
        "offline_event",
        "candidates",
        "tracks",
        "dataset",
        "model",
        *Header.model_fields,
    }:
        raise ValueError(f"the name '{name}' has another meaning in commands, layouts or run folders")


def check_names(what: str, text: str | None, known: Mapping[str, Any] | list[str]) -> None:
    """Raise ValueError unless the expression parses and reads only known names."""
    try:
        names = parse(text).names if text else ()
    except UsageError as error:
        raise ValueError(f"{what}: {error.cause} {error.remedy}".rstrip(".")) from None
    for name in names:
        if name not in known:
            raise ValueError(f"{what} reads '{name}', which it cannot.{suggest(name, known)} Use: {', '.join(known)}")
