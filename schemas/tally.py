"""What validation found in each field."""

from pydantic import BaseModel, Field

from scouting_sr.schemas.fields import FieldSpec
from scouting_sr.schemas.units import Magnitudes, WrongUnit, added, usual_mistake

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
    magnitudes: Magnitudes = Field(default_factory=dict)
    """How large the values are, from which another file's unit can be checked."""

    @property
    def invalid(self) -> int:
        return self.non_finite + self.out_of_range

    def add(self, other: "FieldTally") -> None:
        for name in ("values", "missing", "non_finite", "out_of_range", "inconsistent", "unusual"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.first_entries = (self.first_entries + other.first_entries)[:EXAMPLES]
        if other.magnitudes:
            self.magnitudes = added(self.magnitudes, other.magnitudes)

    def suspect_unit(self, spec: FieldSpec) -> WrongUnit | None:
        """The likely unit, if over a tenth of the values are larger than the field usually is."""
        many = max(0.1 * (self.values - self.missing), 3)
        return usual_mistake(spec) if self.unusual >= many else None


Tallies = dict[str, FieldTally]
"""By "table.field"."""
