"""Give the simulated columns the branch names under which they are written to a ROOT file.

A table is a named set of columns, such as the pixel tracks. A layout describes a file format: for each table
it has a section, which says from which branch, or formula of branches, each field is read. `sample.py` calls
`to_branches`, which uses the layout backwards, so that the file can be read again with that same layout.
A simulator's tables "NAME.extra" need no section: their columns become branches under their own names.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scouting_sr.core.expressions import parse
from scouting_sr.core.interfaces.event import Event
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.simulator import EXTRA
from scouting_sr.core.interfaces.tables import Array, Columns, Table
from scouting_sr.core.simulation.reconstruction import joined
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
    own_collections: dict[str, list[Table]] = {}
    for declaration, tables in simulated:
        schemas = declaration.online_tables() | declaration.truth_tables()
        for name, table in tables.items():
            if name.endswith(EXTRA):
                if name.removesuffix(EXTRA) not in tables:
                    own_collections.setdefault(name.removesuffix(EXTRA), []).append(table)
                continue
            branches = _table_branches(layout, declaration.name, name, table, schemas.get(name, {}))
            if name + EXTRA in tables:
                branches |= _extra_branches(declaration.name, name, tables, branches)
            if table.offsets is None:
                scalars |= branches
            else:
                _add_to_collections(collections, branches, table.offsets, declaration.name)

    for prefix, parts in own_collections.items():
        if prefix in collections or any(branch.startswith(f"{prefix}_") for branch in scalars):
            cause = f"A simulator returns '{prefix}{EXTRA}', but the layout {layout.name} already writes {prefix}."
            raise PluginError(cause, f"To add branches to it, use the name of its table, as in 'offline{EXTRA}'.")
        table = _own_collection(prefix, parts)
        if table.offsets is None:
            scalars |= {f"{prefix}_{field}": values for field, values in table.columns.items()}
        else:
            collections[prefix] = table
    return scalars, collections


def _extra_branches(type_name: str, table_name: str, tables: dict[str, Table], of_layout: Columns) -> Columns:
    """Return the branches of the table's extra columns. They get the prefix of its other branches, `of_layout`."""
    extra = tables[table_name + EXTRA]
    culprit = f"The table '{table_name}{EXTRA}' of the simulator of '{type_name}'"
    if not np.array_equal(extra.offsets, tables[table_name].offsets):
        raise PluginError(f"{culprit} has other rows than '{table_name}'.", "Give the two tables the same offsets.")
    if not of_layout:
        cause = f"{culprit} has no collection to join, since no column of '{table_name}' is written."
        raise PluginError(cause, "Give the fields of that table plain branches in the layout.")
    prefix = next(iter(of_layout)).partition("_")[0]
    branches = {f"{prefix}_{field}": _as_stored(np.asarray(values), None) for field, values in extra.columns.items()}
    if repeated := sorted(branches.keys() & of_layout.keys()):
        raise PluginError(f"{culprit} would overwrite {', '.join(repeated)}.", "Rename or remove those columns.")
    return branches


def _own_collection(prefix: str, parts: Sequence[Table]) -> Table:
    """Return a collection that no layout section writes, from the rows that each simulator has given for it."""
    have_same_columns = all(part.columns.keys() == parts[0].columns.keys() for part in parts)
    if len(parts) > 1 and not (have_same_columns and all(part.offsets is not None for part in parts)):
        cause = f"Several simulators return '{prefix}{EXTRA}', and their rows cannot be joined."
        raise PluginError(cause, "Give those tables the same columns and offsets into the events, or different names.")
    table = joined(parts)
    return Table({name: _as_stored(np.asarray(values), None) for name, values in table.columns.items()}, table.offsets)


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
