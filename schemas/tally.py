"""What validation found in each field."""

from pydantic import BaseModel, Field

from scouting_sr.schemas.fields import FieldSpec

_WRONG_UNITS = {"GeV": ("MeV", "/ 1000"), "cm": ("mm", "/ 10"), "rad": ("degrees", "* pi / 180")}
EXAMPLES = 5


class FieldTally(BaseModel):
    values: int = 0
    missing: int = 0
    """Marked by the layout as not measured."""
    non_finite: int = 0
    out_of_range: int = 0
    inconsistent: int = 0
    """Valid by themselves, but at odds with another table."""
    unusual: int = 0
    """Finite, and larger than the field usually is."""
    first_entries: list[int] = Field(default_factory=list)
    """The first entries with an invalid value."""

    @property
    def invalid(self) -> int:
        return self.non_finite + self.out_of_range

    def add(self, other: "FieldTally") -> None:
        for name in ("values", "missing", "non_finite", "out_of_range", "inconsistent", "unusual"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.first_entries = (self.first_entries + other.first_entries)[:EXAMPLES]

    def suspect_unit(self, spec: FieldSpec) -> str | None:
        """A likely mistake of unit, with its remedy."""
        if spec.unit not in _WRONG_UNITS or self.unusual < max(0.1 * (self.values - self.missing), 3):
            return None
        unit, factor = _WRONG_UNITS[spec.unit]
        return f"The values look like {unit}, not {spec.unit}: write '{factor}' after the branch in the layout."


Tallies = dict[str, FieldTally]
"""By "table.field"."""
