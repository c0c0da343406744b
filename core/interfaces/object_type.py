"""`ObjectType`: a plugin's declaration of one kind of object. Every command starts from one.

It is put together from parts, the exchangeable components of `parts.py`. A field is one quantity, such as pt, and a
table is a collection of rows, such as the online objects or the tracks. The true tables are the offline or
generator-level ones, from which the labels come. A cloud is the set of particles around an object. A layout is a TOML
file that says which branches hold which fields. A friend tree is the output of `sr apply`: a tree of corrected objects
with the same events as the input file.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, SkipValidation, ValidationError, model_validator

from scouting_sr.core.expressions import parse
from scouting_sr.core.interfaces.backbones import find_backbone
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
from scouting_sr.schemas.layout import SHARED_SECTIONS, Header
from scouting_sr.schemas.values import Part, Value, explain, slot

API_VERSION = 1
"""The version of the plugin interface. A declaration for another one is refused."""

ALL = "all"
"""The value of `--object` that stands for every type that is trained."""

COLLECTION = re.compile(r"[A-Za-z][A-Za-z0-9]*")
"""A valid name of a collection. It has no underscore, since analysis tools split branch names at the first one."""

RESERVED = frozenset({"flags", "row", "corrected", "where", "collection", "meaning", "on_request", *Event.model_fields})
"""Names that a field cannot have, because tables or layouts use them."""

EXTRA = FieldSpec(description="An extra input from the layout", input=Log1p())
"""The specification of any field from a layout's section [NAME.extra]."""

_TYPE_NAME = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]+)*")
_MAX_NAME_LENGTH = 40
_RUN_SUBFOLDERS = ("exports", "dataset", "model")
_RESERVED_TYPE_NAMES = frozenset({ALL, *SHARED_SECTIONS, *_RUN_SUBFOLDERS, *Header.model_fields})


class ObjectType(Value):
    """The declaration of an object type: what is read from the files, what is learned, and what is written.

    It is immutable, and `replace` derives another from it. docs/interfaces.md describes each kind of part.

    Raises:
        PluginError: if the declaration is inconsistent, for example if a target is not a field.

    Example:
        >>> import scouting_sr as sr
        >>> task = sr.Residuals(match=sr.Nearest(within=0.1), targets={"pt": sr.SignedLog()})
        >>> kaon = sr.ObjectType(name="kaon", fields=sr.Kinematics, task=task)
        >>> kaon.output_name
        'SRKaon'
        >>> kaon.replace(name="hard_kaon", selection="pt > 50").derived_from.name
        'kaon'
    """

    name: str
    """The name for `--object` and for sections of layouts, in lower case."""
    description: str = ""
    """One line for `sr plugin list`."""
    fields: DeclaredFields
    """The quantities of one object, as a `Fields` class or as specifications by name."""
    task: Annotated[Task, slot(Part), AfterValidator(completed_task)]
    """What is learned, such as `Residuals` or `Classification`."""
    cloud: Annotated[CloudBuilder, slot(CloudBuilder)] | None = None
    """Collects the particles round each object, which the network sees beside the fields."""
    features: dict[str, Annotated[Feature, slot(Feature)]] = Field(default_factory=dict)
    """More inputs, which are computed from other tables of the event."""
    build: Annotated[Builder, slot(Builder)] | None = None
    """Makes the objects from other tables, if files do not hold them as a collection."""
    finalise: Annotated[Finaliser, slot(Finaliser)] | None = None
    """Adjusts the outputs across each event, as when objects compete for the same particles."""
    rules: tuple[Annotated[Rule, slot(Rule)], ...] = ()
    """Conditions that must hold between tables. A file in which many rows break one is refused."""
    selection: str | None = None
    """An expression of the inputs. Objects that fail it are neither trained on nor corrected."""
    regions: dict[str, str] = Field(default_factory=dict)
    """Named expressions of the inputs. The report gives the loss in each region."""
    axes: tuple[str, ...] = ("pt", "eta", "nVertices", "rho")
    """The inputs that the report plots against, of those that a file has."""
    needs: tuple[str, ...] = ()
    """Object types whose corrected objects this one can build on. A run uses those that it has models of."""
    stands_alone: bool = False
    """Whether it also works without a model of any type in `needs`."""
    one_per_event: bool = False
    """Whether each event has exactly one object. Outputs are then plain branches, and not lists."""
    collection: str | None = None
    """The name in friend trees; by default SR and the capitalised name."""

    # A model stores everything above this line, and needs nothing below it.
    layouts: Path | None = Field(None, exclude=True)
    """A folder of TOML files, each of which adds this type's sections to the layout of its name."""
    derived_from: Annotated["ObjectType | None", SkipValidation] = Field(None, exclude=True, repr=False)
    """The type whose layout sections this one inherits. `replace` sets it when it changes the name."""
    simulator: Annotated[Simulator | OwnDetector, slot(Simulator, OwnDetector)] | None = Field(None, exclude=True)
    """Makes toy events, for `sr simulate`, `sr plugin check` and runs without files."""
    variants: dict[str, dict[str, Any]] = Field(default_factory=dict, exclude=True)
    """What each named configuration, such as "paper", replaces in this declaration."""
    api_version: int = Field(API_VERSION, exclude=True)
    """The version of the plugin interface that it was written for."""

    def __init__(self, **declared: Any) -> None:
        try:
            super().__init__(**declared)
        except ValidationError as error:
            cause = f"The declaration of '{declared.get('name')}' is wrong: {explain(error)}."
            raise PluginError(cause, "docs/interfaces.md describes each part.") from None

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        """Raise ValueError unless the parts of the declaration fit together."""
        if self.api_version != API_VERSION:
            raise ValueError(
                f"it is for plugin API {self.api_version}; this release has {API_VERSION}. Update one of them"
            )
        check_type_name(self.name)
        if not COLLECTION.fullmatch(self.output_name):
            raise ValueError("the collection must be letters and digits")
        if not isinstance(self.derived_from, ObjectType | None):
            raise ValueError("derived_from must be an ObjectType, or None")
        self._check_fields()
        inputs = self.schemas()[OBJECTS]
        check_names("the selection", self.selection, inputs)
        for name, region in self.regions.items():
            check_names(f"the region '{name}'", region, inputs)
        self.task.check(self.fields)
        for name in self.variants:
            self.variant(name)  # Building a variant validates it.
        return self

    def _check_fields(self) -> None:
        """Raise ValueError for a reserved name, for a formula that cannot be computed, or if nothing is required."""
        for name in [*self.fields, *self.features]:
            if name in RESERVED:
                raise ValueError(f"the field name '{name}' is reserved; choose another")
        if not required_fields(self.fields):
            raise ValueError("no field is required, so no row can be found in a file; mark one with required=True")
        earlier_fields: list[str] = []
        for name, spec in self.fields.items():
            check_names(f"the formula of '{name}'", spec.formula, earlier_fields)
            earlier_fields.append(name)

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with some parts changed.

        A copy with a new name inherits this type's layout sections, unless `derived_from=None` is among the changes.
        """
        if changes.get("name", self.name) != self.name:
            changes.setdefault("derived_from", self)
        return super().replace(**changes)

    @property
    def output_name(self) -> str:
        """The prefix of its branches in friend trees."""
        return self.collection or "SR" + self.name.title().replace("_", "")

    @property
    def learns(self) -> bool:
        """Whether it is trained. A type with no true table is a fixed algorithm, which is applied by its name."""
        return bool(self.truth_tables())

    @property
    def anchor(self) -> str:
        """The main table, which every file must have: "online", or the first table that objects are built from."""
        return next(iter(self.build.tables())) if self.build else "online"

    def variant(self, name: str) -> "ObjectType":
        """Return this declaration as the named configuration changes it, or itself if that changes nothing."""
        if name not in self.variants:
            return self
        return self.replace(**self.variants[name], variants={})

    def configured(self, config: Config) -> "ObjectType":
        """Return this declaration as a configuration changes it: by its named variant, and by its section [task]."""
        has_variant = config.base == "default" or config.base in self.variants
        if not has_variant and self.task.backbone(config) is None:
            raise UsageError(f"{self.name} has no configuration '{config.base}'.", "Use the default one.")
        declaration = self.variant(config.base)
        self.check_network(config)
        for part in ("task", "cloud"):
            if settings := getattr(config, part):
                declaration = declaration._with_settings(part, settings)
        return declaration

    def _with_settings(self, part_name: str, settings: Mapping[str, Any]) -> "ObjectType":
        """Return a copy whose "task" or "cloud" has these settings. Their names may be in any letter case."""
        part = getattr(self, part_name)
        if part is None:
            raise UsageError(f"[{part_name}] has no effect on {self.name}, which has none.", "Leave the section out.")
        spellings = {name.lower(): name for name in type(part).model_fields}
        changes = {spellings.get(name.lower(), name): value for name, value in settings.items()}
        try:
            return self.replace(**{part_name: part.replace(**changes)})
        except ValidationError as error:
            problem = f"{explain(error)}."
        except PluginError as error:
            problem = error.cause.partition(" is wrong: ")[2]
        raise UsageError(f"[{part_name}] of {self.name}: {problem}", "Correct the key or its value.")

    def check_network(self, config: Config) -> None:
        """Raise UsageError if the configuration changes [network], and the task does not use that.

        A backbone that no loaded plugin offers is refused too.
        """
        if config.changes_network and self.task.backbone(config) is None:
            raise UsageError(
                f"{self.name} has a network of its own, so --backbone and [network] do not apply to it.",
                "Leave them out. Its own settings go under [task].",
            )
        find_backbone(config.network.backbone)

    def takes_extras_in(self, table: str) -> bool:
        """Return whether a layout's extra inputs for the table "candidates" or "tracks" can reach the cloud."""
        return self.cloud is not None and table in self.cloud.tables()

    def cloud_in(self, tables: Mapping[str, Any]) -> str | None:
        """Describe in words the particles that an object has in a file with these tables. None means no cloud."""
        if self.cloud:
            return self.cloud.describe(tables)
        built = self._built_tables()
        with_inputs = [name for name, schema in built.items() if any(spec.input for spec in schema.values())]
        return " and ".join(with_inputs) or None

    def _built_tables(self) -> Mapping[str, Schema]:
        """Return the tables, such as hits, that the builder makes and whose rows belong to the objects."""
        return self.build.schemas() if self.build else {}

    def online_tables(self) -> dict[str, Schema]:
        """Return the fields of each table that is read from the trigger's view of an event."""
        tables: dict[str, Schema] = {"event": Event.specs()}
        if self.build is None:
            tables["online"] = self.fields
        readers: list[Reader | None] = [self.build, *self.features.values(), self.cloud]
        for reader in filter(None, readers):
            for name, schema in reader.tables().items():
                tables[name] = {**tables.get(name, {}), **schema}
        return tables

    def truth_tables(self) -> dict[str, Schema]:
        """Return the fields of each offline or generated table that the labels come from."""
        return dict(self.task.truth(self.fields))

    def file_tables(self) -> dict[str, Schema]:
        """Return the fields of every table that is read from files: the online ones and the true ones."""
        return self.online_tables() | self.truth_tables()

    def schemas(self, extras: Iterable[str] = (), particle_extras: Iterable[str] = ()) -> dict[str, Schema]:
        """Return the fields of each table of a batch.

        Args:
            extras: the names of the inputs that a layout adds to each object.
            particle_extras: the names of those that it adds to each particle of the cloud.
        """
        event_inputs = {name: spec for name, spec in Event.specs().items() if spec.input}
        features = {name: feature.spec() for name, feature in self.features.items()}
        object_fields = self.fields | features | event_inputs | dict.fromkeys(extras, EXTRA)
        cloud_tables = dict(self.cloud.schemas()) if self.cloud else {}
        if cloud_tables:
            particles = next(iter(cloud_tables))
            cloud_tables[particles] = {**cloud_tables[particles], **dict.fromkeys(particle_extras, EXTRA)}
        return {OBJECTS: object_fields, **self._built_tables(), **cloud_tables}

    def setup(self, online: Binding, config: Config) -> Setup:
        """Return what the task needs to know of a run. `online` says how the online tables are read from the files."""
        schemas = self.schemas(online.extras, online.particle_extras)
        return Setup(schemas, self.regions, self.axes, config, online.constants, self.name)

    def stored(self) -> dict[str, Any]:
        """Return the declaration as a model stores it. `ObjectType(**stored)` restores it."""
        return self.model_dump(mode="json")

    def fingerprint(self) -> str:
        """Return a hash of the stored declaration, which tells whether a plugin has changed since training."""
        return hashlib.sha256(json.dumps(self.stored()).encode()).hexdigest()


def required_fields(schema: Schema) -> list[str]:
    """Return the fields that a file must give: the required ones that have no formula to fall back on."""
    return [name for name, spec in schema.items() if spec.required and not spec.formula]


def check_type_name(name: str) -> None:
    """Raise ValueError unless an object type may have this name."""
    if not _TYPE_NAME.fullmatch(name) or len(name) > _MAX_NAME_LENGTH:
        raise ValueError(
            f"the name must be up to {_MAX_NAME_LENGTH} lower-case letters, digits and single underscores, "
            "starting with a letter"
        )
    if name in _RESERVED_TYPE_NAMES:
        raise ValueError(f"the name '{name}' has another meaning in commands, layouts or run folders")


def check_names(what: str, text: str | None, known: Mapping[str, Any] | list[str]) -> None:
    """Raise ValueError unless the expression `text` parses and reads only known names. `what` starts the message."""
    try:
        names = parse(text).names if text else ()
    except UsageError as error:
        raise ValueError(f"{what}: {error.cause} {error.remedy}".rstrip(".")) from None
    for name in names:
        if name not in known:
            raise ValueError(f"{what} reads '{name}', which it cannot.{suggest(name, known)} Use: {', '.join(known)}")
