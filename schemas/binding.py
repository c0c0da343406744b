"""Bindings, which say exactly how one object type is read from one file.

A layout is a TOML file that says which branches hold which fields. It may offer several alternatives for a field. A
binding is the result of choosing among them for one file: it has one expression of branches for each field.
`core.io.layouts.binder` makes bindings, and models store them.

A table is one collection of rows, such as the online objects or the tracks. A field is one of its columns.
"""

from collections.abc import Collection, Mapping

from pydantic import Field

from scouting_sr.schemas.layout import Geometry
from scouting_sr.schemas.values import Value


class TableBinding(Value):
    """How one table, such as the online objects or the tracks, is read from a file."""

    collection: str
    """The name that the layout gives these rows, or else the common prefix of their branches."""
    where: str | None = None
    """A condition on branches. Rows that fail it are not selected."""
    read: dict[str, str]
    """The expression of branches for each field that the file gives."""
    computed: tuple[str, ...] = ()
    """The fields that are computed from other fields by their formulas."""
    meaning: str | None = None
    """For the offline table, the layout's sentence on what the objects are corrected towards."""

    @property
    def fields(self) -> tuple[str, ...]:
        """All fields that the table will have."""
        return (*self.read, *self.computed)


class Binding(Value):
    """How the tables of one object type, such as jet or muon, are read from a file."""

    layout: str
    """The name of the layout that it was made from."""
    tables: dict[str, TableBinding]
    """How each table is read, by its name, such as "event", "online" or "tracks"."""
    extras: tuple[str, ...] = ()
    """The fields of the online objects that come from the layout's section [NAME.extra], where NAME is the type."""
    particle_extras: tuple[str, ...] = ()
    """The fields of the particles that come from the layout's sections [candidates.extra] and [tracks.extra]."""
    constants: dict[str, float] = Field(default_factory=dict)
    """Numbers that the expressions can name."""
    geometry: Geometry = Field(default_factory=Geometry)
    """The radii in (eta, phi) that the layout sets for this object type."""
    trusted_units: tuple[str, ...] = ()
    """The fields that are exempt from the check for wrong units."""

    @property
    def identified(self) -> bool:
        """Whether the file has run and event numbers, by which events can be told apart across files."""
        return {"run", "number"} <= self.tables["event"].read.keys()

    @property
    def target(self) -> str | None:
        """What the objects are corrected towards, as a sentence. It is None if there is no offline table."""
        if "offline" not in self.tables:
            return None
        offline = self.tables["offline"]
        return f"The target is the collection {offline.collection}. {offline.meaning or ''}".strip()

    def collection(self, table: str) -> str | None:
        """Return the collection that a table is read from, or None if the file lacks the table."""
        return self.tables[table].collection if table in self.tables else None

    def only(self, fields: Mapping[str, Collection[str]]) -> "Binding":
        """Return a binding that reads only some fields. `fields` lists them under the name of each table."""
        tables = {}
        for name, table in self.tables.items():
            if name in fields:
                read = {field: text for field, text in table.read.items() if field in fields[name]}
                computed = tuple(field for field in table.computed if field in fields[name])
                tables[name] = table.replace(read=read, computed=computed)
        return self.replace(tables=tables)
