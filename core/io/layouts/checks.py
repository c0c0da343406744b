"""Refusing whatever a user's layout says that nothing would read, before any file is opened."""

from collections.abc import Collection, Sequence

from scouting_sr.core.expressions import CONSTANTS, parse
from scouting_sr.core.interfaces.event import IDENTIFIERS
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.io.layouts.binder import ROW_INDEX, TRIGGERS, unknown_field
from scouting_sr.schemas.errors import UsageError, suggest
from scouting_sr.schemas.layout import Geometry, Layout

_EXTRA, _OFFLINE_EVENT = "extra", "offline_event"


def check_layout(
    written: Layout, whole: Layout, declarations: Sequence[ObjectType], constants: Collection[str]
) -> None:
    """Raise UsageError for the first mistake in a user's layout.

    Args:
        written: what the file says.
        whole: the same, laid over the built-in layout that it extends.
        declarations: every object type in reach.
        constants: the names of the built-in layouts' constants.
    """
    for key in written.sections:
        _check_section(written, key, declarations)
    for name, radii in written.geometry.items():
        _check_radii(written, name, radii, _types_named(written, name, name, declarations))
    _check_constants(written, whole, constants)
    _check_trusted_units(whole, declarations)
    if written.header.priority:
        cause = f"Layout {written.name}: priority ranks a plugin's layouts, and means nothing with --layout."
        raise UsageError(cause, "Remove the line.")


def _types_named(layout: Layout, name: str, key: str, declarations: Sequence[ObjectType]) -> list[ObjectType]:
    found = [declaration for declaration in declarations if declaration.name == name]
    if not found:
        names = sorted({declaration.name for declaration in declarations})
        raise UsageError(
            f"Layout {layout.name}: [{key}] names no known object type.{suggest(name, names)}",
            f"Correct the name, or load its plugin with --plugin. The types are: {', '.join(names)}.",
        )
    return found


def _fields_by_table(declarations: Sequence[ObjectType]) -> dict[str, list[str]]:
    """The keys that each section may have, for any of these types."""
    tables = {_OFFLINE_EVENT: list(IDENTIFIERS)}
    for declaration in declarations:
        for table, schema in (declaration.online_tables() | declaration.truth_tables()).items():
            tables[table.lower()] = list(dict.fromkeys([*tables.get(table.lower(), ()), *schema, "where"]))
    return tables


def _check_section(layout: Layout, key: str, declarations: Sequence[ObjectType]) -> None:
    owner, _, table = key.rpartition(".")
    readers = _types_named(layout, owner, key, declarations) if owner else declarations
    fields = _fields_by_table(readers)
    if owner:
        choices = [f"{owner}.{name}" for name in [*fields, _EXTRA]]
    else:
        choices = sorted({*fields, TRIGGERS} - {"online", "offline"})
    if key not in choices:
        if any(declaration.name == key for declaration in declarations):
            choices = [f"{key}.online"]
        remedy = f"The sections are: {', '.join(f'[{name}]' for name in choices)}."
        raise UsageError(f"Layout {layout.name}: [{key}] is no section.{suggest(key, choices)}", remedy)
    for section in layout.sections[key]:
        for field, entry in section.entries.items():
            if table in fields and field.lower() not in map(str.lower, fields[table]):
                takes_extras = table == "event" or (bool(owner) and table == readers[0].anchor)
                raise unknown_field(layout, key, field, fields[table], (owner or "NAME") if takes_extras else None)
            try:
                for text in entry.alternatives:
                    parse(text)
            except UsageError as error:
                raise UsageError(f"Layout {layout.name}, [{key}] {field}: {error.cause}", error.remedy) from None


def _check_radii(layout: Layout, name: str, radii: Geometry, declarations: Sequence[ObjectType]) -> None:
    for setting in radii.model_dump(exclude_none=True):
        if not any(_takes(declaration, setting) for declaration in declarations):
            raise UsageError(f"Layout {layout.name}: [{name}] {setting} has no effect on {name}.", "Remove the line.")


def _takes(declaration: ObjectType, setting: str) -> bool:
    """Whether a type uses a radius. A task that matches without one says so in `uses_match_radius`."""
    if declaration.one_per_event:
        return False
    if setting == "copy_radius":
        return {"pt", "eta", "phi"} <= declaration.fields.keys()
    if setting == "cloud_radius":
        return declaration.cloud is not None
    return declaration.task.uses_match_radius()


def _check_constants(written: Layout, whole: Layout, built_in: Collection[str]) -> None:
    """A plugin's task may read any constant, so an unused one is an error only if it looks like a misspelling."""
    entries = [
        entry for sections in whole.sections.values() for section in sections for entry in section.entries.values()
    ]
    used = {name for entry in entries for text in entry.alternatives for name in parse(text).names}
    for name in written.header.constants:
        if name in (*CONSTANTS, ROW_INDEX):
            cause = f"Layout {written.name}: [constants] {name} already has a meaning in expressions."
            raise UsageError(cause, "Choose another name.")
        if name not in (*used, *built_in) and (hint := suggest(name, built_in)):
            cause = f"Layout {written.name}: nothing reads [constants] {name}.{hint}"
            raise UsageError(cause, "Correct the name, or remove the line.")


def _check_trusted_units(layout: Layout, declarations: Sequence[ObjectType]) -> None:
    fields = {field for names in _fields_by_table(declarations).values() for field in names}
    fields |= {field for sections in layout.sections.values() for section in sections for field in section.entries}
    for name in layout.header.trusted_units:
        if name.lower() not in map(str.lower, fields):
            cause = f"Layout {layout.name}: trusted_units names '{name}', which is no field.{suggest(name, fields)}"
            raise UsageError(cause, 'Give the names of fields, not of branches: trusted_units = ["dxy"].')
