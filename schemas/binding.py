"""A layout resolved against one file's branches, for one object type."""

from collections.abc import Collection, Mapping

from pydantic import Field

from scouting_sr.schemas.layout import Geometry
from scouting_sr.schemas.values import Value


class TableBinding(Value):
    collection: str
    where: str | None = None
    read: dict[str, str]
    """The expression of branches for each field that the file gives."""
    computed: tuple[str, ...] = ()
    """Fields that come from their formulas."""

    @property
    def fields(self) -> tuple[str, ...]:
        return (*self.read, *self.computed)


class Binding(Value):
    layout: str
    tables: dict[str, TableBinding]
    extras: tuple[str, ...] = ()
    """The fields of the table "online" that come from the layout's `extra` section."""
    constants: dict[str, float] = Field(default_factory=dict)
    geometry: Geometry = Field(default_factory=Geometry)
    trusted_units: tuple[str, ...] = ()
    """Fields whose unit the layout vouches for."""

    @property
    def identified(self) -> bool:
        """Whether events can be told apart across files."""
        return {"run", "number"} <= self.tables["event"].read.keys()

    def collection(self, table: str) -> str | None:
        return self.tables[table].collection if table in self.tables else None

    def only(self, fields: Mapping[str, Collection[str]]) -> "Binding":
        """This binding for just these tables and fields."""
        tables = {
            name: table.replace(
                read={field: text for field, text in table.read.items() if field in fields[name]},
                computed=tuple(field for field in table.computed if field in fields[name]),
            )
            for name, table in self.tables.items()
            if name in fields
        }
        return self.replace(tables=tables)
