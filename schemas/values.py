"""The two bases of everything declarative: `Value`, and `Part` for what a plugin may swap."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, GetPydanticSchema, ValidationError, model_validator
from pydantic_core import core_schema

from scouting_sr.schemas.errors import PluginError, suggest


class Value(BaseModel):
    """An immutable record. Keys may be in any letter case; unknown ones are rejected."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _spell_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping) or data.keys() <= cls.model_fields.keys():
            return data
        known = {name.lower(): name for name in cls.model_fields}
        spelt = {}
        for key, value in data.items():
            name = known.get(str(key).lower())
            if name is None:
                keys = ", ".join(cls.model_fields)
                raise ValueError(f"unknown key '{key}'.{suggest(str(key), cls.model_fields)} The keys are: {keys}")
            if name in spelt:
                raise ValueError(f"the key '{name}' is given twice")
            spelt[name] = value
        return spelt

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some fields changed."""
        return type(self)(**{**dict(self), **changes})


class Part(Value):
    """A swappable piece of a declaration: a transform, a matcher, a cloud builder, a task.

    A part is stored in a model as its `kind` and its fields. Loading looks the kind up among the classes that are
    already defined, so a model file can never make Python import or run anything.
    """

    _kinds: ClassVar[dict[str, type["Part"]]] = {}

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        Part._kinds[cls.kind()] = cls

    @classmethod
    def kind(cls) -> str:
        """The top-level package and the class name, which stay the same when a class moves between modules."""
        return f"{cls.__module__.partition('.')[0]}.{cls.__name__}"

    def stored(self) -> dict[str, Any]:
        return {"kind": self.kind(), **self.model_dump(mode="json")}

    @staticmethod
    def from_stored(stored: Mapping[str, Any]) -> "Part":
        fields = dict(stored)
        kind = str(fields.pop("kind", ""))
        package, _, name = kind.rpartition(".")
        # One file is a module, a --plugin or __main__, by how it is loaded. A model checks its reference values anyway.
        namesakes = [
            known for known in Part._kinds if known.endswith(f".{name}") and not known.startswith("scouting_sr.")
        ]
        if kind not in Part._kinds and len(namesakes) != 1:
            raise PluginError(
                f"The part {name} of the plugin '{package}' is needed, and {len(namesakes) or 'no'} loaded "
                "plugins define it.",
                "Install that plugin, or give the file that defines the class with --plugin.",
            )
        return Part._kinds[kind if kind in Part._kinds else namesakes[0]](**fields)


def slot(protocol: Any, *others: Any) -> GetPydanticSchema:
    """Annotation for a field that holds any `Part` with the members of `protocol`, or of one of the `others`."""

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
    """Pydantic's findings as `path: problem`, for a message."""
    findings = []
    for item in error.errors()[:5]:
        where = ".".join(map(str, item["loc"]))
        problem = item["msg"].removeprefix("Value error, ")
        if item["type"] not in ("value_error", "missing"):
            problem += f" (found {repr(item['input'])[:60]})"
        findings.append(f"{where}: {problem}" if where else problem)
    return "; ".join(findings)
