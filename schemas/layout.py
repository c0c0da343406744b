"""Layouts, and their parser. A layout is a TOML file that says which branches of a kind of file hold which fields.

A field is a quantity that the package knows by name, such as pt. For example, the line `pt = "Jet_pt"` in the section
[jet.offline] says where the offline jets' pt is. NAME stands below for any object type, such as jet. A layout can
extend another one and change some of its lines. docs/layouts.md describes the format.

This module only parses and merges layouts. `core.io.layouts` finds them, and applies them to files.
"""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field, ValidationError

from scouting_sr.schemas.errors import UsageError, suggest
from scouting_sr.schemas.values import Value, explain

SHARED_SECTIONS = ("event", "offline_event", "candidates", "tracks", "triggers")
"""Top-level sections that serve every object type."""

PARTICLE_SECTIONS = ("candidates", "tracks")
"""The shared sections that can have more inputs for each particle below them, as in [candidates.extra]."""

ANY_PREFIX = "PREFIX"
"""Stands in for `$`, so that an expression can be parsed before its collection has been chosen."""

_CONFIGURATION_SECTIONS = ("cloud", "data", "network", "task", "training")
"""Sections of the other TOML file that users write, which are easily put into a layout by mistake."""

_SECTION_SETTINGS = ("collection", "meaning", "on_request")
"""The keys of a section that are no fields."""

_REMOVABLE_SECTIONS = ("candidates", "tracks", "constituents")
"""Sections that `SECTION = false` under [NAME] switches off for one object type."""


class Entry(Value):
    """How to read one field."""

    alternatives: tuple[str, ...]
    """Expressions of branches. The first whose branches a file has is used. `FIELD = false` gives none."""
    optional: bool
    """Whether a file may lack the branches of every alternative."""
    built_in: bool = False
    """Whether a plugin wrote it, and not the user."""

    def with_prefix(self, collection: str | None) -> "Entry":
        """Return the entry with the name of a collection in place of `$`. With None, `$` stays."""
        return self.replace(alternatives=tuple(text.replace("$", collection or "$") for text in self.alternatives))


class Section(Value):
    """One table of a layout file, such as `[event]` or `[NAME.online]`, with an entry for each field."""

    collection: str | None = None
    """The common prefix of the branches, such as "Jet", which the layout abbreviates as `$`."""
    entries: dict[str, Entry]
    meaning: str | None = None
    """For an offline section, a sentence on what the objects are corrected towards, which users are shown."""
    on_request: bool = False
    """Whether the section is used only if --source or --target names its collection."""

    def entry(self, field: str) -> Entry | None:
        """Return the entry of a field, whatever its letter case in the layout."""
        by_lower_case = {name.lower(): entry for name, entry in self.entries.items()}
        return by_lower_case.get(field.lower())

    @property
    def expressions(self) -> list[str]:
        """Every alternative of every entry, with `ANY_PREFIX` for a `$` that is not known before a file is opened."""
        return [text for entry in self.entries.values() for text in entry.with_prefix(ANY_PREFIX).alternatives]


class SectionName(NamedTuple):
    """The parts of a section's name: [NAME.online] has both, and the shared [event] has no object type."""

    object_type: str
    table: str

    @classmethod
    def parse(cls, key: str) -> "SectionName":
        """Split a key of `Layout.sections`."""
        object_type, _, table = key.rpartition(".")
        return cls(object_type, table)


class Geometry(Value):
    """The distances in (eta, phi) that a layout may set for one object type. None keeps the plugin's value."""

    match_radius: float | None = Field(None, gt=0, le=10)
    """The largest distance between an online object and its offline partner."""
    cloud_radius: float | None = Field(None, gt=0, le=10)
    """The radius of the cone of particles round an object."""
    copy_radius: float | None = Field(None, gt=0, le=10)
    """Online objects that are closer than this are duplicates of the one with the highest pt."""


_Names = Annotated[tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
"""A list of names, or a single one."""


class Header(Value):
    """The top-level keys of a layout file. docs/layouts.md describes each."""

    extends: str | None = None
    tree: str | None = None
    simulation: bool | None = None
    priority: int = 0
    cloud_advice: str = ""
    offline_branches: _Names = ()
    online_branches: _Names = ()
    trusted_units: _Names = ()
    constants: dict[str, float] = Field(default_factory=dict)


class Layout(Value):
    """A parsed layout."""

    name: str
    header: Header
    sections: dict[str, tuple[Section, ...]]
    """The alternative sections for each table, under keys like "event" or "NAME.online". () switches a table off."""
    geometry: dict[str, Geometry]
    """The radii, by object type."""

    def find(self, object_name: str, table: str) -> tuple[Section, ...]:
        """Return an object type's own sections for a table, or else the shared ones."""
        shared = self.sections.get(table.lower(), ())
        return self.sections.get(f"{object_name}.{table}".lower(), shared)

    def without_cloud_radius(self) -> "Layout":
        """Return the layout with every cloud's radius left to its declaration."""
        return self.replace(geometry={name: radii.replace(cloud_radius=None) for name, radii in self.geometry.items()})

    def merged(self, child: "Layout") -> "Layout":
        """Return this layout as changed by `child`, a layout that extends it. Where both set a value, `child` wins."""
        header = self.header.model_dump() | child.header.model_dump(exclude_defaults=True)
        header["constants"] = self.header.constants | child.header.constants
        header["offline_branches"] = self.header.offline_branches + child.header.offline_branches

        sections = dict(self.sections)
        for key, changes in child.sections.items():
            inherited = sections.get(key, ())
            sections[key] = tuple(section for change in changes for section in _apply_change(inherited, change))

        geometry = dict(self.geometry)
        for object_type, radii in child.geometry.items():
            inherited_radii = geometry.get(object_type, Geometry())
            geometry[object_type] = inherited_radii.replace(**radii.model_dump(exclude_none=True))
        return Layout(name=child.name, header=Header(**header), sections=sections, geometry=geometry)


def _apply_change(inherited: tuple[Section, ...], change: Section) -> list[Section]:
    """Merge `change` into the inherited section with the same collection, or into all if it names no collection.

    A section that names a new collection inherits nothing.
    """
    changed_fields = {name.lower() for name in change.entries}
    results = []
    for section in inherited:
        if change.collection in (None, section.collection):
            unchanged = {name: entry for name, entry in section.entries.items() if name.lower() not in changed_fields}
            changed = {name: entry.with_prefix(section.collection) for name, entry in change.entries.items()}
            # What the inherited section says of its objects no longer holds if the user reads them otherwise.
            meaning = change.meaning or (None if "pt" in changed_fields else section.meaning)
            on_request = section.on_request or change.on_request
            results.append(section.replace(entries=unchanged | changed, meaning=meaning, on_request=on_request))
    return results or [change]


def parse_layout(name: str, document: Mapping[str, Any], *, built_in: bool) -> Layout:
    """Build a layout from a TOML document.

    A built-in layout serves files with varying content, so a file may lack the branches of its optional fields. In a
    user's layout, every branch must exist, unless the field is given as a list of alternatives.
    """
    header: dict[str, Any] = {}
    sections: dict[str, tuple[Section, ...]] = {}
    geometry: dict[str, Geometry] = {}
    try:
        for key, value in _with_lower_case_keys(document).items():
            if value is False and key not in Header.model_fields:
                sections[key] = ()
            elif key in Header.model_fields or not _is_table(value):
                header[key] = value
            elif key in _CONFIGURATION_SECTIONS and isinstance(value, dict) and not any(map(_is_table, value.values())):
                raise ValueError(f"[{key}] belongs in the configuration, which --config takes")
            elif key in PARTICLE_SECTIONS and isinstance(value, dict):
                sections |= _parse_particle_sections(key, value, built_in)
            elif _is_object_type(key, value):
                geometry[key], sections_of_type = _parse_object_type(key, value, built_in)
                sections |= sections_of_type
            else:
                sections[key] = _parse_sections(key, value, built_in)
        return Layout(name=name, header=Header.model_validate(header), sections=sections, geometry=geometry)
    except ValueError as error:
        problem = explain(error) if isinstance(error, ValidationError) else str(error)
        raise UsageError(f"Layout {name}: {problem}.", "docs/layouts.md describes the format.") from None


def _is_table(value: Any) -> bool:
    """Return whether a TOML value is a [table] or an [[array of tables]]."""
    if isinstance(value, list) and value:
        return all(isinstance(item, dict) for item in value)
    return isinstance(value, dict)


def _is_object_type(key: str, value: Any) -> bool:
    """Return whether a top-level table is [NAME], with radii and sections, and not itself a section of fields."""
    if not isinstance(value, dict):
        return False
    if any(_is_table(inner) for inner in value.values()):
        return True
    has_type_setting = any(name.lower().endswith("radius") or name.lower() in _REMOVABLE_SECTIONS for name in value)
    return has_type_setting and key not in SHARED_SECTIONS


def _parse_object_type(
    object_type: str, table: Mapping[str, Any], built_in: bool
) -> tuple[Geometry, dict[str, tuple[Section, ...]]]:
    """Parse all that is under [NAME]. Return its radii, and its sections by their full keys."""
    settings = _with_lower_case_keys(table)
    subtables = {name: value for name, value in settings.items() if _is_table(value)}
    if object_type in SHARED_SECTIONS and subtables:
        raise ValueError(_explain_subsection(object_type, next(iter(subtables))))
    switched_off = [name for name, value in settings.items() if value is False]
    radii = {name: value for name, value in settings.items() if name not in (*subtables, *switched_off)}
    try:
        geometry = Geometry.model_validate(radii)
    except ValidationError as error:
        advice = f"Fields go under [{object_type}.online] or [{object_type}.offline]"
        raise ValueError(f"[{object_type}] {explain(error)}. {advice}") from None

    sections = {}
    for name, subtable in subtables.items():
        key = f"{object_type}.{name}"
        sections[key] = _parse_sections(key, subtable, built_in)
    for name in switched_off:
        sections[f"{object_type}.{name}"] = ()
    return geometry, sections


def _parse_particle_sections(key: str, table: Mapping[str, Any], built_in: bool) -> dict[str, tuple[Section, ...]]:
    """Parse [candidates] or [tracks], and the section of extra inputs below it. Either may be left out."""
    fields = {name: value for name, value in table.items() if not _is_table(value)}
    sections = {key: _parse_sections(key, fields, built_in)} if fields or not table else {}
    subtables = _with_lower_case_keys({name: value for name, value in table.items() if _is_table(value)})
    for name, subtable in subtables.items():
        if name != "extra":
            raise ValueError(f"[{key}.{name}] is no section. More inputs for each particle go under [{key}.extra]")
        sections[f"{key}.extra"] = _parse_sections(f"{key}.extra", subtable, built_in)
    return sections


def _explain_subsection(shared_section: str, name: str) -> str:
    """Say why a shared section cannot have a section below it."""
    problem = f"[{shared_section}.{name}] is no section: [{shared_section}] holds fields, and no other sections"
    return f"{problem}. More inputs go under [NAME.extra], where NAME is the object type"


def _with_lower_case_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    """Return a table with its keys in lower case. [Name.online] and [name.offline] become parts of one table."""
    result: dict[str, Any] = {}
    for key, value in table.items():
        earlier = result.get(key.lower())
        if earlier is None:
            result[key.lower()] = value
        elif isinstance(earlier, dict) and isinstance(value, dict) and earlier.keys().isdisjoint(value):
            result[key.lower()] = earlier | value
        else:
            raise ValueError(f"'{key}' is given twice, in different letter case")
    return result


def _parse_sections(key: str, value: Any, built_in: bool) -> tuple[Section, ...]:
    """Parse a [table] or an [[array of tables]] of fields into its alternative sections.

    `collection` may list several names. Each gets a copy of the section, with the name in place of `$`.
    """
    tables = value if isinstance(value, list) else [value]
    sections = []
    for table in tables:
        settings = {name: value for name, value in _with_lower_case_keys(table).items() if name in _SECTION_SETTINGS}
        _check_settings(key, settings)
        named = settings.pop("collection", None)
        collections = _parse_strings(key, "collection", named) if named else (None,)
        entries = {
            name: Entry(
                alternatives=_parse_strings(key, name, text),
                optional=built_in or not isinstance(text, str),
                built_in=built_in,
            )
            for name, text in table.items()
            if name.lower() not in _SECTION_SETTINGS
        }
        for collection in collections:
            with_prefix = {name: entry.with_prefix(collection) for name, entry in entries.items()}
            sections.append(Section(collection=collection, entries=with_prefix, **settings))
    return tuple(sections)


def _check_settings(key: str, settings: Mapping[str, Any]) -> None:
    """Raise ValueError if the section `key` has a setting that would have no effect there."""
    table = SectionName.parse(key).table
    if "meaning" in settings and table != "offline":
        raise ValueError(f"[{key}] cannot have a meaning, which describes the target under [NAME.offline]")
    if "on_request" in settings and not (table in ("online", "offline") and "collection" in settings):
        raise ValueError(f"[{key}] on_request is for a collection that --source or --target can name")


def _parse_strings(key: str, name: str, value: Any) -> tuple[str, ...]:
    """Return the value of `name` in the section `key` as strings. It may be one, a list of them, or false for none."""
    if value is False:
        return ()
    texts = value if isinstance(value, list) else [value]
    if all(isinstance(text, str) for text in texts):
        return tuple(texts)
    if name.lower() == "extra" and _is_table(value):
        raise ValueError(f"[{key}.{name}] is no section. [candidates.extra] and [tracks.extra] serve every object type")
    problem = f"[{key}] {name} must be an expression in quotes, a list of them, or false"
    if suggest(name, Header.model_fields):
        problem += ". Top-level keys go above the first section"
    raise ValueError(problem)
