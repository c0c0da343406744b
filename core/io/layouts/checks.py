"""Checks a user's layout for mistakes, such as misspelt sections and fields, before any event file is opened.

A layout is a TOML file that says which branches give each field. A section such as [NAME.online] describes one table (a
group of fields with the same rows) of one object type, and a section such as [tracks] is shared by all types. `key` is
a section's name, and a `declaration` is an object type. A setting that nothing would read is an error, since it would
otherwise be ignored silently. `LayoutCatalogue.get` calls `check_layout`.
"""

from collections.abc import Collection, Sequence

from scouting_sr.core.expressions import CONSTANTS, parse
from scouting_sr.core.interfaces.event import IDENTIFIERS
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.io.layouts.binder import ROW_INDEX, TRIGGERS, unknown_field
from scouting_sr.schemas.errors import UsageError, suggest
from scouting_sr.schemas.layout import ANY_PREFIX, PARTICLE_SECTIONS, Entry, Geometry, Layout, Section, SectionName


def check_layout(
    written: Layout, whole: Layout, declarations: Sequence[ObjectType], constants: Collection[str]
) -> None:
    """Raise UsageError for the first mistake in a user's layout.

    Args:
        written: what the file says.
        whole: `written`, merged with the built-in layout that it extends.
        declarations: every object type that is loaded.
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


def check_plugin_sections(layout: Layout, name: str, declarations: Sequence[ObjectType]) -> None:
    """Raise UsageError if a plugin's section for the type `name` has a field that no type of that name reads."""
    fields = _fields_by_table([declaration for declaration in declarations if declaration.name == name])
    for key in layout.sections:
        object_type, table = SectionName.parse(key)
        if object_type == name and table in fields:
            _check_section(layout, key, declarations)


def _types_named(layout: Layout, name: str, key: str, declarations: Sequence[ObjectType]) -> list[ObjectType]:
    """Return the declarations of the type `name`, which the section `key` is about. Raise if there is none."""
    matching = [declaration for declaration in declarations if declaration.name == name]
    if not matching:
        names = sorted({declaration.name for declaration in declarations})
        raise UsageError(
            f"Layout {layout.name}: [{key}] names no known object type.{suggest(name, names)}",
            f"Correct the name, or load its plugin with --plugin. The types are: {', '.join(names)}.",
        )
    return matching


def _fields_by_table(declarations: Sequence[ObjectType]) -> dict[str, list[str]]:
    """Return the keys that the section of each table may have, for any of these types."""
    tables = {"offline_event": list(IDENTIFIERS)}
    for declaration in declarations:
        for table, schema in declaration.file_tables().items():
            keys = [*tables.get(table.lower(), ()), *schema, "where"]
            tables[table.lower()] = list(dict.fromkeys(keys))
    return tables


def _check_section(layout: Layout, key: str, declarations: Sequence[ObjectType]) -> None:
    """Raise unless some type reads the section `key` and each of its fields, and its expressions parse."""
    object_type, table = SectionName.parse(key)
    if object_type in PARTICLE_SECTIONS:  # [candidates.extra] or [tracks.extra], whose names the user chooses.
        for section in layout.sections[key]:
            for field, entry in section.entries.items():
                _check_syntax(layout, key, field, entry)
        return
    readers = _types_named(layout, object_type, key, declarations) if object_type else declarations
    fields = _fields_by_table(readers)
    _check_section_name(layout, key, fields.keys(), declarations)
    if table == "predict" and not any(reader.task.predicted_table() for reader in readers):
        cause = f"Layout {layout.name}: [{key}] has no effect, since the task of {object_type} predicts nothing else."
        raise UsageError(cause, "Remove the section.")

    # In [triggers], [NAME.extra] and [NAME.predict] the user chooses the names.
    has_fixed_fields = table in fields
    known = {name.lower() for name in fields.get(table, ())}
    # For an unknown field of the event or of the type's main table (`anchor`), the error suggests [NAME.extra].
    takes_extras = table == "event" or (bool(object_type) and table == readers[0].anchor)
    extras_of = object_type or "NAME"
    for section in layout.sections[key]:
        for field, entry in section.entries.items():
            if has_fixed_fields and field.lower() not in known:
                raise unknown_field(layout, key, field, fields[table], extras_of if takes_extras else None)
            _check_syntax(layout, key, field, entry)


def _check_section_name(layout: Layout, key: str, tables: Collection[str], declarations: Sequence[ObjectType]) -> None:
    """Raise unless `key` is the name of a section for one of these tables."""
    object_type = SectionName.parse(key).object_type
    if object_type:
        valid = [f"{object_type}.{table}" for table in [*tables, "extra", "predict"]]
    else:
        valid = sorted({*tables, TRIGGERS} - {"online", "offline"})
    if key in valid:
        return
    if any(declaration.name == key for declaration in declarations):  # Fields were put directly under [NAME].
        valid = [f"{key}.online"]
    remedy = f"The sections are: {', '.join(f'[{name}]' for name in valid)}."
    raise UsageError(f"Layout {layout.name}: [{key}] is no section.{suggest(key, valid)}", remedy)


def _check_syntax(layout: Layout, key: str, field: str, entry: Entry) -> None:
    try:
        for text in entry.with_prefix(ANY_PREFIX).alternatives:
            parse(text)
    except UsageError as error:
        raise UsageError(f"Layout {layout.name}, [{key}] {field}: {error.cause}", error.remedy) from None


def _check_radii(layout: Layout, name: str, radii: Geometry, declarations: Sequence[ObjectType]) -> None:
    for setting in radii.model_dump(exclude_none=True):
        if not any(_uses_radius(declaration, setting) for declaration in declarations):
            raise UsageError(f"Layout {layout.name}: [{name}] {setting} has no effect on {name}.", "Remove the line.")


def _uses_radius(declaration: ObjectType, setting: str) -> bool:
    """Return whether one of the radii of `Geometry` has an effect on a type."""
    if declaration.one_per_event:
        return False
    if setting == "copy_radius":  # The distance within which an object counts as a duplicate of another.
        return {"pt", "eta", "phi"} <= declaration.fields.keys()
    if setting == "cloud_radius":  # The cone in which particles are gathered around an object.
        return declaration.cloud is not None
    return declaration.task.uses_match_radius()


def _all_sections(layout: Layout) -> list[Section]:
    return [section for alternatives in layout.sections.values() for section in alternatives]


def _check_constants(written: Layout, whole: Layout, built_in: Collection[str]) -> None:
    """Raise for a constant that hides a reserved name such as `pi`, or that looks like a misspelt built-in constant.

    A constant that no expression uses is no error in itself, since a plugin's task may read it.
    """
    used = {name for section in _all_sections(whole) for text in section.expressions for name in parse(text).names}
    for name in written.header.constants:
        if name in (*CONSTANTS, ROW_INDEX):
            cause = f"Layout {written.name}: [constants] {name} already has a meaning in expressions."
            raise UsageError(cause, "Choose another name.")
        hint = suggest(name, built_in)
        if hint and name not in used and name not in built_in:
            cause = f"Layout {written.name}: nothing reads [constants] {name}.{hint}"
            raise UsageError(cause, "Correct the name, or remove the line.")


def _check_trusted_units(layout: Layout, declarations: Sequence[ObjectType]) -> None:
    """Raise unless `trusted_units`, the list exempt from the check for wrong units, names only fields and inputs."""
    fields = {field for names in _fields_by_table(declarations).values() for field in names}
    fields |= {field for section in _all_sections(layout) for field in section.entries}
    for name in layout.header.trusted_units:
        if name.rpartition(".")[2].lower() not in map(str.lower, fields):
            cause = f"Layout {layout.name}: trusted_units names '{name}', which is no field.{suggest(name, fields)}"
            raise UsageError(cause, 'Give the names of fields, not of branches: trusted_units = ["dxy"].')
