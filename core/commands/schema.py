"""`sr schema` and `sr plugin list`: what is declared."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.registry import Plugin, Registry
from scouting_sr.core.interfaces.results import Section
from scouting_sr.schemas.fields import Schema, json_schema


def schema(object: str | ObjectType, *, plugins: Sequence[str | Path] = ()) -> dict[str, Any]:
    """The JSON Schema of one online object, or of what objects are built from. Other tables are under "$defs"."""
    declaration = Registry(plugins).get(object)
    others = {name: json_schema(name, fields) for name, fields in declaration.online_tables().items()}
    own = others.pop(declaration.anchor) | {"title": declaration.name, "description": declaration.description}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **own, "$defs": others}


def field_tables(object: str | ObjectType, *, plugins: Sequence[str | Path] = ()) -> list[Section]:
    """The fields of each table of a type, under the names of the layout sections that give them."""
    declaration = Registry(plugins).get(object)
    name, online, truth = declaration.name, declaration.online_tables(), declaration.truth_tables()
    sections = []
    if "online" in online:
        both = truth.get("offline") == online["online"] and truth.pop("offline")
        title = f"[{name}.online]" + f" and [{name}.offline]" * bool(both)
        sections.append(Section(title, table=_rows(online.pop("online"), list(declaration.task.supported((), {})))))
    return sections + [Section(f"[{table}]", table=_rows(fields, [])) for table, fields in (online | truth).items()]


def _rows(fields: Schema, targets: Sequence[str]) -> list[list[str]]:
    rows = [["Field", "Unit", "Valid", "Role", "Input as", "Meaning"]]
    for name, spec in fields.items():
        roles = ["required"] * (spec.required and not spec.formula) + ["target"] * (name in targets)
        meaning = spec.description + (f". By default {spec.formula}" if spec.formula else "")
        rows.append(
            [name, spec.unit, spec.range, ", ".join(roles), type(spec.input).__name__ if spec.input else "", meaning]
        )
    return rows


def list_plugins(*, plugins: Sequence[str | Path] = ()) -> list[Plugin]:
    """Every installed plugin, with its object types or the reason why it is broken."""
    return Registry(plugins).plugins
