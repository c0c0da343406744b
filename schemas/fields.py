"""Fields: the unit, valid range and input transform of each quantity."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Protocol, runtime_checkable

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from scouting_sr.schemas.values import Value, slot

LARGEST = 1e30
"""No measurement is this large. Files use 3.4e38 for "none", which is finite."""

_SMALLEST_ENERGY = {"GeV": 1e-6, "MeV": 1e-3}
"""A momentum that must be positive is a placeholder if it is below 1 keV. Files use 1e-38 for "none" too."""

_AZIMUTH = (-3.2, 6.4)


@runtime_checkable
class InputTransform(Protocol):
    """Turns one field into the network's input columns, before they are standardised."""

    def encode(self, x: Any, xp: Any) -> Sequence[Any]:
        """`x` is a flat array and `xp` its module, numpy or torch. NaN stands for "missing" and must stay NaN."""


class FieldSpec(Value):
    """Everything that is declared about one field. Build one with `field`."""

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
        """Whether a number, or each number of an array, is finite and in range."""
        if self.gt is not None:
            above = x > (self.gt or _SMALLEST_ENERGY.get(self.unit, 1 / LARGEST))
        else:
            above = x >= (-LARGEST if self.ge is None else self.ge)
        return above & (x <= (LARGEST if self.le is None else self.le))

    @property
    def is_azimuth(self) -> bool:
        return self.unit == "rad" and (self.ge, self.le) == _AZIMUTH

    @property
    def range(self) -> str:
        low = f"({self.gt:g}" if self.gt is not None else f"[{self.ge:g}" if self.ge is not None else "(-inf"
        return f"{low}, {self.le:g}]" if self.le is not None else f"{low}, inf)"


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
        required: whether a row is invalid without it. An optional field becomes a masked input.
        formula: an expression of other fields, used where the layout does not give this one.
        dtype: how values are held.
        row_of: for an index, the table whose rows it counts within the event.
        odd: the mirror, "eta" or "phi", under which it changes sign.
        scales_with_momentum: whether it doubles when the object's momentum does, as a mass or an isolation sum does.
            Such a field is rescaled beyond the training range, has a relative uncertainty, and can drift in time.
            By default it is true for the unit "GeV".
    """
    spec = FieldSpec(**locals())
    described: dict[str, Any] = {"description": description, "json_schema_extra": {"unit": unit}}
    info: Any = Field(... if required else None, gt=gt, ge=ge, le=le, **described)
    info.metadata.append(spec)
    return info


def angle(description: str = "Azimuth", **options: Any) -> Any:
    """Declare an azimuth. Both [-pi, pi] and [0, 2 pi] are valid, with room for rounding."""
    return field("rad", description, ge=_AZIMUTH[0], le=_AZIMUTH[1], odd="phi", **options)


class Fields(BaseModel):
    """The fields of one table: a pydantic model whose attributes are made with `field`."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    @classmethod
    def specs(cls) -> dict[str, FieldSpec]:
        specs = {}
        for name, info in cls.model_fields.items():
            found = [item for item in info.metadata if isinstance(item, FieldSpec)]
            if not found:
                raise ValueError(f"{cls.__name__}.{name} has no unit or range; write {name}: float = sr.field(...)")
            specs[name] = found[0]
        return specs


def _specs(value: Any) -> Any:
    return value.specs() if isinstance(value, type) and issubclass(value, Fields) else value


Schema = Mapping[str, FieldSpec]
DeclaredFields = Annotated[dict[str, FieldSpec], BeforeValidator(_specs)]
"""A schema in a declaration, where a `Fields` class may stand for it."""


def json_schema(title: str, schema: Schema) -> dict[str, Any]:
    """The JSON Schema of one row."""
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
