"""The result of `sr validate`, which checks whether files can be used for an object type.

A field is one quantity that is read, such as pt, and a table is a collection of rows, such as the online objects or the
tracks. A layout is a TOML file that says which branches hold which fields.
"""

from pydantic import BaseModel, Field, computed_field

from scouting_sr.schemas.tally import FieldTally
from scouting_sr.schemas.units import Magnitudes


class FieldReport(FieldTally):
    """What one file holds of one field, with the counts of `FieldTally`.

    Attributes:
        name: as "table.field".
        required: whether a row is invalid without it.
        unit: the unit that it should be in.
        present: whether the file gives it.
        source: the expression of branches that gives it, or the reason why there is none.
        type: the types of those branches.
        suspicion: advice on the unit, if the values look too large for it.
    """

    name: str
    required: bool
    unit: str
    present: bool
    source: str
    type: str | None = None
    suspicion: str | None = None
    magnitudes: Magnitudes = Field(default_factory=dict, exclude=True)


class FileReport(BaseModel):
    """What was found in one file.

    Attributes:
        file: its path or URL.
        layout: the layout that it was read with.
        entries: the number of its entries.
        simulation: whether it counts as simulation.
        collections: the name of the collection that gives each table.
        fields: the report on each field.
        targets: for each quantity to be corrected, whether the file has it both online and offline. It is empty for
            a file with only online, or only offline, objects.
        cloud: a description of the particles that the file gives around each object, if it gives any.
        notes: what is worth knowing, and does not stop a run.
        problems: the reasons why it cannot be used.
    """

    file: str
    layout: str | None = None
    entries: int | None = None
    simulation: bool | None = None
    collections: dict[str, str] = Field(default_factory=dict)
    fields: list[FieldReport] = Field(default_factory=list)
    targets: dict[str, bool] = Field(default_factory=dict)
    cloud: str | None = None
    notes: list[str] = Field(default_factory=list)
    problems: list[str] = Field(default_factory=list)


class Validation(BaseModel):
    """The result of `sr.validate`.

    Attributes:
        object: the name of the object type.
        files: a report for each file, with the fields' counts of invalid values, `notes` and `problems`.
    """

    format_version: int = 1
    object: str
    files: list[FileReport]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        """Whether every file can be used."""
        return not any(file.problems for file in self.files)
