"""Give the simulated columns the branch names under which they are written to a ROOT file.

A table is a named set of columns, such as the pixel tracks. A layout describes a file format: for each table
it has a section, which says from which branch, or formula of branches, each field is read. `sample.py` calls
`to_branches`, which uses the layout backwards, so that the file can be read again with that same layout.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scouting_sr.core.expressions import parse
from scouting_sr.core.interfaces.event import Event
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.tables import Array, Columns, Table
from scouting_sr.schemas.errors import PluginError
from scouting_sr.schemas.fields import FieldSpec, Schema
from scouting_sr.schemas.layout import Layout


class SimulatedType(NamedTuple):
    """An object type, and the tables that its simulator has made for a chunk of events."""

    declaration: ObjectType
    tables: dict[str, Table]


def to_branches(
    layout: Layout, event: Table, simulated: Sequence[SimulatedType]
) -> tuple[dict[str, Array], dict[str, Table]]:
    """Return the branches with one value per event, and the jagged branches grouped into collections by prefix.

    `event` has one row for each event. Those of its columns that are not fields of `Event` keep their own names.
    """
    scalars = _table_branches(layout, "", "event", event, Event.specs())
    scalars |= {name: values for name, values in event.columns.items() if name not in Event.specs()}
    collections: dict[str, Table] = {}
    for declaration, tables in simulated:
        schemas = declaration.online_tables() | declaration.truth_tables()
        for name, table in tables.items():
            branches = _table_branches(layout, declaration.name, name, table, schemas.get(name, {}))
            if table.offsets is None:
                scalars |= branches
            else:
                _add_to_collections(collections, branches, table.offsets, declaration.name)
    return scalars, collections


def _add_to_collections(collections: dict[str, Table], branches: Columns, offsets: Array, type_name: str) -> None:
    """Add each branch PREFIX_field to the collection PREFIX."""
    for branch, values in branches.items():
        prefix, _, field = branch.partition("_")
        if not field:
            raise PluginError(f"The branch {branch} of '{type_name}' cannot be simulated.", "Name it PREFIX_field.")
        collection = collections.get(prefix, Table({}, offsets))
        collections[prefix] = collection.with_columns(**{field: values})


def _table_branches(layout: Layout, type_name: str, table_name: str, table: Table, schema: Schema) -> dict[str, Array]:
    """Return a table's columns by the names of their branches.

    A layout may list several alternatives for a field, and the first is used. If that is a formula and not a single
    branch, the field is left out, because a formula cannot be inverted.
    """
    sections = layout.find(type_name, table_name)
    if not sections:
        raise PluginError(
            f"The layout {layout.name} has no section [{type_name}.{table_name}].",
            f"Add it to {layout.name}.toml, in the folder that the declaration's `layouts` names.",
        )
    branches = {}
    for field, entry in sections[0].entries.items():
        if field not in table or not entry.alternatives:
            continue
        expression = parse(entry.alternatives[0])
        if expression.is_name:
            branches[expression.names[0]] = _as_stored(np.asarray(table[field]), schema.get(field))
    return branches


def _as_stored(values: Array, spec: FieldSpec | None) -> Array:
    """Return a column as int32 or float32. Unsigned integers, such as event numbers, keep their type."""
    if values.dtype.kind == "u":
        return values
    is_integer = values.dtype.kind == "i" if spec is None else spec.dtype == "int32"
    return values.astype(np.int32 if is_integer else np.float32)
