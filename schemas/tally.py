"""Tallies: counts of the valid and invalid values of each field, such as the jets' pt, in the files that were read.

The event reader fills them chunk by chunk. `sr validate` prints them, and a dataset stores them. They also hold
histograms of log10|value|, from which `units` recognises a wrong unit.
"""

from typing import Any

from pydantic import BaseModel, Field

from scouting_sr.schemas.fields import FieldSpec
from scouting_sr.schemas.units import (
    Magnitudes,
    WrongUnit,
    add_histograms,
    is_length,
    magnitudes_of,
    magnitudes_of_parts,
    mean_magnitude,
    usual_mistake,
)

EXAMPLES = 5
"""How many entries with a fault a message names."""

_COUNTS = ("values", "missing", "non_finite", "out_of_range", "inconsistent", "unusual")


class FieldTally(BaseModel):
    """Counts of the values of one field that were read, and of those that were wrong.

    Attributes:
        values: all that were read.
        missing: those that the layout, which maps branches to fields, marks as not measured.
        non_finite: those that are NaN or infinite, or a placeholder such as 3.4e38.
        out_of_range: those that are finite, and outside the field's valid range.
        inconsistent: those that are valid by themselves, but contradict another collection of the event.
        unusual: those that are finite, and larger than the field usually is.
        first_entries: the first few entries of the file that hold a wrong value.
        magnitudes: a histogram of their sizes, against which another file's unit can be checked.
        extreme_parts: for a length, the histograms of the two ranges of events with the smallest and the largest
            values. They reveal a file that was merged from two productions with different units.
    """

    values: int = 0
    missing: int = 0
    non_finite: int = 0
    out_of_range: int = 0
    inconsistent: int = 0
    unusual: int = 0
    first_entries: list[int] = Field(default_factory=list)
    magnitudes: Magnitudes = Field(default_factory=dict)
    extreme_parts: list[Magnitudes] = Field(default_factory=list, exclude=True)

    @property
    def invalid(self) -> int:
        return self.non_finite + self.out_of_range

    def add(self, other: "FieldTally") -> None:
        """Add the counts of another chunk or file to these."""
        for name in _COUNTS:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.first_entries = (self.first_entries + other.first_entries)[:EXAMPLES]
        if other.magnitudes:
            self.magnitudes = add_histograms(self.magnitudes, other.magnitudes)

    def measure(self, values: Any, spec: FieldSpec, n_events: int) -> None:
        """Add the values of a chunk of events to the histograms."""
        self.magnitudes = add_histograms(self.magnitudes, magnitudes_of(values))
        if is_length(spec) and (parts := magnitudes_of_parts(values, n_events)):
            by_size = sorted([*self.extreme_parts, *parts], key=mean_magnitude)
            self.extreme_parts = [by_size[0], by_size[-1]]

    def suspect_unit(self, spec: FieldSpec) -> WrongUnit | None:
        """Return the likely unit, if over a tenth of the values are larger than the field usually is."""
        # In a small sample, one or two outliers are no evidence.
        threshold = max(0.1 * (self.values - self.missing), 3)
        return usual_mistake(spec) if self.unusual >= threshold else None


Tallies = dict[str, FieldTally]
"""The tally of each field, under the key "table.field"."""
