"""Declaring fields. A field is one quantity that is read from the files, such as a jet's pt.

Plugins declare each field with `sr.field`, which gives its unit, its valid range, and how it is transformed for the
network. The fields of one table, which is a collection of rows such as the jets or the tracks, form a `Fields` class.
Which branch holds a field is said elsewhere, in a TOML file called a layout.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Protocol, runtime_checkable

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from scouting_sr.schemas.values import Value, slot

LARGEST = 1e30
"""No measurement is this large. Files use 3.4e38 for "none", which is finite."""

_SMALLEST_ENERGY = {"GeV": 1e-6, "MeV": 1e-3}
"""A momentum that must be positive is a placeholder if it is below 1 keV. Files use 1e-38 for "none" too."""

_AZIMUTH = (-3.2, 6.4)
"""The valid range of an azimuth. It covers both [-pi, pi] and [0, 2 pi], with room for rounding."""


@runtime_checkable
class InputTransform(Protocol):
    """Turns one field into the network's input columns, before they are standardised."""

    def encode(self, x: Any, xp: Any) -> Sequence[Any]:
        """Return one or more columns, each of the shape of `x`.

        Args:
            x: (rows,), the field's values. NaN stands for a missing value, and must stay NaN.
            xp: the module that `x` is from, numpy or torch.
        """


class FieldSpec(Value):
    """Everything that is declared about one field. The attributes are the arguments of `sr.field`.

    Use this directly where a field is declared outside a `Fields` class, as for a `Feature` or a cloud's `extra`.
    """

    unit: str = ""
    description: str = ""
    gt: float | None = None
    ge: float | None = None
    le: float | None = None
    usual: float | None = None
    input: Annotated[InputTransform, slot(InputTransform)] | None = None
    required: bool = False
    formula: str | None = None
    dtype: Literal["float32", "float64", "int32", "uint64"] = "float32"
    row_of: str | None = None
    odd: str | None = None
    scales_with_momentum: bool = False

    @model_validator(mode="before")
    @classmethod
    def _default_scaling(cls, data: Any) -> Any:
        """A field that does not declare whether it scales with the momentum does so if it is in GeV."""
        if isinstance(data, Mapping) and data.get("scales_with_momentum") is None:
            return {**data, "scales_with_momentum": data.get("unit") == "GeV"}
        return data

    def accepts(self, x: Any) -> Any:
        """Return whether a number, or each number of an array, is finite and in range."""
        if self.gt is not None:
            # For gt=0, a tiny positive bound is used, so that placeholders such as 1e-38 are rejected too.
            above = x > (self.gt or _SMALLEST_ENERGY.get(self.unit, 1 / LARGEST))
        else:
            above = x >= (-LARGEST if self.ge is None else self.ge)
        return above & (x <= (LARGEST if self.le is None else self.le))

    @property
    def is_azimuth(self) -> bool:
        """Whether the field was declared with `sr.angle`."""
        return self.unit == "rad" and (self.ge, self.le) == _AZIMUTH

    @property
    def range(self) -> str:
        """The valid range as text, such as "(0, 14000]"."""
        if self.gt is not None:
            lower = f"({self.gt:g}"
        elif self.ge is not None:
            lower = f"[{self.ge:g}"
        else:
            lower = "(-inf"
        upper = "inf)" if self.le is None else f"{self.le:g}]"
        return f"{lower}, {upper}"


def field(
    unit: str = "",
    description: str = "",
    *,
    gt: float | None = None,
    ge: float | None = None,
    le: float | None = None,
    usual: float | None = None,
    input: InputTransform | None = None,
    required: bool = False,
    formula: str | None = None,
    dtype: Literal["float32", "float64", "int32", "uint64"] = "float32",
    row_of: str | None = None,
    odd: str | None = None,
    scales_with_momentum: bool | None = None,
) -> Any:
    """Declare a field of a `Fields` class.

    Args:
        unit: "GeV", "cm", "rad" or any other text.
        description: one line for `sr schema`.
        gt, ge, le: the valid range.
        usual: a magnitude that nine values in ten stay below. More above it suggest a wrong unit.
        input: how the network sees the field. With None it is not an input.
        required: whether a row is invalid without it. If an optional field is missing, the network is told so.
        formula: an expression of other fields, used where the layout does not give this one.
        dtype: how values are held.
        row_of: for a field that is an index within the event, the name of the table that it points into.
        odd: "eta" or "phi", if the field changes sign when the event is reflected in that coordinate.
        scales_with_momentum: whether it doubles when the object's momentum does, as a mass or an isolation sum does.
            Such a field is rescaled beyond the training range, has a relative uncertainty, and can drift in time.
            By default it is true for the unit "GeV".
    """
    spec = FieldSpec(**locals())  # The arguments have the names of the attributes of FieldSpec.
    described: dict[str, Any] = {"description": description, "json_schema_extra": {"unit": unit}}
    info: Any = Field(... if required else None, gt=gt, ge=ge, le=le, **described)
    info.metadata.append(spec)  # `Fields.specs` finds it there.
    return info


def angle(description: str = "Azimuth", **options: Any) -> Any:
    """Declare an azimuth in radians. Both [-pi, pi] and [0, 2 pi] are valid, with room for rounding.

    Args:
        description: one line for `sr schema`.
        options: any of `input`, `required` and `formula`, as for `sr.field`.
    """
    return field("rad", description, ge=_AZIMUTH[0], le=_AZIMUTH[1], odd="phi", **options)


class Fields(BaseModel):
    """The base of a class that declares the fields of one table, each with `sr.field`.

    >>> import scouting_sr as sr
    >>> class Vertex(sr.Fields):
    ...     z: float = sr.field("cm", "Position along the beam", ge=-50, le=50, input=sr.Linear(), required=True)
    >>> Vertex.specs()["z"].range
    '[-50, 50]'
    """

    model_config = ConfigDict(extra="forbid", defer_build=True)

    @classmethod
    def specs(cls) -> dict[str, FieldSpec]:
        """Return the declaration of each field, in the order of the class."""
        specs = {}
        for name, info in cls.model_fields.items():
            declared = [item for item in info.metadata if isinstance(item, FieldSpec)]
            if not declared:
                raise ValueError(f"{cls.__name__}.{name} has no unit or range; write {name}: float = sr.field(...)")
            specs[name] = declared[0]
        return specs


def _as_schema(value: Any) -> Any:
    """Turn a `Fields` class into its schema, and leave anything else for pydantic to check."""
    return value.specs() if isinstance(value, type) and issubclass(value, Fields) else value


Schema = Mapping[str, FieldSpec]
"""The declared fields of one table, by name."""

DeclaredFields = Annotated[dict[str, FieldSpec], BeforeValidator(_as_schema)]
"""The type of a pydantic attribute that holds a `Schema`, and that also accepts a `Fields` class."""


def json_schema(title: str, schema: Schema) -> dict[str, Any]:
    """Return the JSON Schema of one row of a table with these fields."""
    properties = {}
    for name, spec in schema.items():
        entry = {
            "type": "integer" if "int" in spec.dtype else "number",
            "description": spec.description,
            "unit": spec.unit,
            "exclusiveMinimum": spec.gt,
            "minimum": spec.ge,
            "maximum": spec.le,
        }
        properties[name] = {key: value for key, value in entry.items() if value is not None}
    required = [name for name, spec in schema.items() if spec.required and not spec.formula]
    return {"title": title, "type": "object", "properties": properties, "required": required}
