"""`sr schema` and `sr plugin list`: describing an object type's fields, and listing the installed plugins.

Everything comes from the type's declaration, the `ObjectType` in its plugin; no data file is read. A declaration groups
its fields into tables, such as the online objects and their particles. The anchor is the main online table, and the
truth tables are the offline side. A target is a field that the model corrects.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.registry import Plugin, Registry
from scouting_sr.core.interfaces.results import Section
from scouting_sr.schemas.fields import Schema, json_schema


def schema(object: str | ObjectType, *, plugins: Sequence[str | Path] = ()) -> dict[str, Any]:
    """Return the JSON Schema of what an object type reads from the online side of a file.

    Args:
        object: the name or the declaration of an object type.
        plugins: Python files with plugins that are not installed.

    Returns:
        The schema of one online object or, for a type that builds its objects, of one row that they are built from.
        The other tables, such as the particles, are under "$defs".
    """
    declaration = Registry(plugins).get(object)
    tables = {name: json_schema(name, fields) for name, fields in declaration.online_tables().items()}
    main_table = tables.pop(declaration.anchor) | {"title": declaration.name, "description": declaration.description}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **main_table, "$defs": tables}


def field_tables(object: str | ObjectType, *, plugins: Sequence[str | Path] = ()) -> list[Section]:
    """Describe the fields of an object type, as `sr schema` prints them.

    Args:
        object: the name or the declaration of an object type.
        plugins: Python files with plugins that are not installed.

    Returns:
        One section for each table, titled like the layout section that gives its fields. It has a row for each field,
        with the unit, the valid range, the role, the input transform and the meaning.
    """
    declaration = Registry(plugins).get(object)
    online = declaration.online_tables()
    truth = declaration.truth_tables()
    sections = []
    if "online" in online:
        fields = online.pop("online")
        title = f"[{declaration.name}.online]"
        if truth.get("offline") == fields:
            del truth["offline"]
            title += f" and [{declaration.name}.offline]"
        # Given no fields, `supported` still has a key for every target that the task knows.
        targets = list(declaration.task.supported((), {}))
        sections.append(Section(title, table=_field_rows(fields, targets)))
    for table, fields in (online | truth).items():
        sections.append(Section(f"[{table}]", table=_field_rows(fields, targets=[])))
    return sections


def _field_rows(fields: Schema, targets: Sequence[str]) -> list[list[str]]:
    """Return a row of headings, and then a row for each field."""
    rows = [["Field", "Unit", "Valid", "Role", "Input as", "Meaning"]]
    for name, spec in fields.items():
        roles = []
        if spec.required and not spec.formula:
            roles.append("required")
        if name in targets:
            roles.append("target")
        transform = type(spec.input).__name__ if spec.input else ""
        meaning = f"{spec.description}. By default {spec.formula}" if spec.formula else spec.description
        rows.append([name, spec.unit, spec.range, ", ".join(roles), transform, meaning])
    return rows


def list_plugins(*, plugins: Sequence[str | Path] = ()) -> list[Plugin]:
    """Return every plugin, with its object types or the reason why it cannot be loaded.

    Args:
        plugins: Python files with plugins to list beside the installed ones.
    """
    return Registry(plugins).plugins
