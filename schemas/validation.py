"""What `sr validate` reports."""

from pydantic import BaseModel, Field, computed_field

from scouting_sr.schemas.tally import FieldTally
from scouting_sr.schemas.units import Magnitudes


class FieldReport(FieldTally):
    name: str
    """As "table.field"."""
    required: bool
    unit: str
    present: bool
    source: str
    """The expression that gives it, or why there is none."""
    type: str | None = None
    suspicion: str | None = None
    magnitudes: Magnitudes = Field(default_factory=dict, exclude=True)


class FileReport(BaseModel):
    file: str
    layout: str | None = None
    entries: int | None = None
    simulation: bool | None = None
    collections: dict[str, str] = Field(default_factory=dict)
    fields: list[FieldReport] = Field(default_factory=list)
    targets: dict[str, bool] = Field(default_factory=dict)
    """Whether the file supports each. It is empty for a file with only one of the two views."""
    cloud: str | None = None
    notes: list[str] = Field(default_factory=list)
    problems: list[str] = Field(default_factory=list)


class Validation(BaseModel):
    format_version: int = 1
    object: str
    files: list[FileReport]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return not any(file.problems for file in self.files)
