"""`Value`, the base class of the package's immutable records, and `Part`, the base class of exchangeable components.

A plugin declares an object type by putting parts together: for example a matcher such as `Nearest(within=0.2)`, and an
input transform such as `Log()`. A trained model saves each part as JSON, with its class name and its arguments, and is
rebuilt from that. Most of this module finds the right class again for a saved name.
"""

import re
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, GetPydanticSchema, ValidationError, model_validator
from pydantic_core import core_schema

from scouting_sr.schemas.definitions import Definition
from scouting_sr.schemas.errors import PluginError, suggest


class Value(BaseModel):
    """An immutable record. Keys may be in any letter case; unknown ones are rejected."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _normalise_keys(cls, data: Any) -> Any:
        """Give each key the letter case of its field, and refuse a key that is unknown or given twice."""
        if not isinstance(data, Mapping) or data.keys() <= cls.model_fields.keys():
            return data
        known = {name.lower(): name for name in cls.model_fields}
        normalised = {}
        for key, value in data.items():
            name = known.get(str(key).lower())
            if name is None:
                keys = ", ".join(cls.model_fields)
                raise ValueError(f"unknown key '{key}'.{suggest(str(key), cls.model_fields)} The keys are: {keys}")
            if name in normalised:
                raise ValueError(f"the key '{name}' is given twice")
            normalised[name] = value
        return normalised

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with some fields changed."""
        return type(self)(**{**dict(self), **changes})


class Part(Value):
    """An exchangeable component of an object type, such as a transform, a matcher or a task.

    A part is stored in a model as its `kind` and its fields. Loading looks the kind up among the classes that are
    already defined, so a model file can never make Python import or run anything.
    """

    _classes: ClassVar[dict[str, list[type["Part"]]]] = {}
    """The classes of each kind, in the order in which they were made."""
    _definition: ClassVar[Definition | None] = None
    """Where and how this class was defined, to tell it from another class with the same name."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._definition = Definition.of(cls)
        Part._classes.setdefault(cls.kind(), []).append(cls)

    @classmethod
    def kind(cls) -> str:
        """Return the top-level package and the class name, which stay the same when a class moves between modules."""
        return f"{cls.__module__.partition('.')[0]}.{cls.__name__}"

    @staticmethod
    def _classes_of(kind: str) -> dict[str, type["Part"]]:
        """The classes of this kind by their full names. If a class was defined twice, the later one counts."""
        # Unpickling in a worker process can leave empty classes behind. They have no definition, and are skipped.
        return {known._definition.name: known for known in Part._classes.get(kind, []) if known._definition}

    def stored(self) -> dict[str, Any]:
        """Return the kind and the fields as JSON values. If two classes share a kind, the full name is stored."""
        definition = self._definition
        assert definition is not None
        same_kind = Part._classes_of(self.kind())
        latest = same_kind.get(definition.name, type(self))._definition
        if latest != definition:
            raise PluginError(
                f"Two different parts are called {type(self).__name__}: {definition} and {latest}. "
                "A model could not tell them apart.",
                "Rename one of them. If you have edited the class, make the part again from the new one.",
            )
        kind = definition.name if len(same_kind) > 1 else self.kind()
        return {"kind": kind, **self.model_dump(mode="json")}

    @staticmethod
    def from_stored(stored: Mapping[str, Any]) -> "Part":
        """Rebuild a part from the result of its `stored()`, or raise PluginError if its class is not loaded."""
        fields = dict(stored)
        kind = str(fields.pop("kind", ""))
        words = re.split("[.:]", kind)
        package, name = words[0], words[-1]
        found = Part._classes_of(f"{package}.{name}")
        if not found:
            # A file's package name depends on whether it is imported, given with --plugin or run as a script. So look
            # for the class name in any plugin. A wrong class is caught when the model checks its saved test outputs.
            for other_kind in list(Part._classes):
                if other_kind.endswith(f".{name}") and not other_kind.startswith("scouting_sr."):
                    found |= Part._classes_of(other_kind)
        if ":" in kind:  # A full name must match as well, apart from its package.
            found = {full: known for full, known in found.items() if re.split("[.:]", full)[1:] == words[1:]}
        if not found:
            raise PluginError(
                f"The part {name} of the plugin '{package}' is needed, and no loaded plugins define it.",
                "Install that plugin, or give the file that defines the class with --plugin.",
            )
        if len(found) > 1:
            places = " and ".join(str(known._definition) for known in found.values())
            raise PluginError(
                f"The part {name} of the plugin '{package}' is needed, and {len(found)} classes could be it: {places}.",
                "Rename the class that was not stored, or do not load its plugin.",
            )
        (part_class,) = found.values()
        return part_class(**fields)


def slot(protocol: Any, *others: Any) -> GetPydanticSchema:
    """Return the annotation for a field that holds a `Part` with the methods of `protocol`, or of one of `others`.

    Such a field accepts a part or its stored form, and is saved with `Part.stored`.
    """

    def validate(value: Any) -> Part:
        part = Part.from_stored(value) if isinstance(value, Mapping) else value
        if isinstance(part, type):
            raise ValueError(f"{part.__name__} is a class; write {part.__name__}() for an instance")
        if not isinstance(part, Part):
            raise ValueError(f"{part!r} must derive from scouting_sr.Part, so that a model can store it")
        if not isinstance(part, (protocol, *others)):
            lacking = [name for name in dir(protocol) if not name.startswith("_") and not hasattr(part, name)]
            raise ValueError(f"{type(part).__name__} is not a {protocol.__name__}; give it: {', '.join(lacking)}")
        return part

    store = core_schema.plain_serializer_function_ser_schema(Part.stored)
    return GetPydanticSchema(lambda _, __: core_schema.no_info_plain_validator_function(validate, serialization=store))


def explain(error: ValidationError) -> str:
    """Return pydantic's first few findings as `path: problem`, for a message."""
    findings = []
    for item in error.errors()[:5]:
        where = ".".join(map(str, item["loc"]))
        problem = item["msg"].removeprefix("Value error, ")
        if item["type"] not in ("value_error", "missing"):
            problem += f" (found {repr(item['input'])[:60]})"
        findings.append(f"{where}: {problem}" if where else problem)
    return "; ".join(findings)
