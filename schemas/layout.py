"""Layouts: which branches of a family of files hold which fields."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field, ValidationError

from scouting_sr.schemas.errors import UsageError, suggest
from scouting_sr.schemas.values import Value, explain

_SHARED_SECTIONS = ("event", "offline_event", "candidates", "tracks", "triggers")
_SWITCHES = ("candidates", "tracks", "constituents")
"""Sections that `SECTION = false` under [NAME] switches off for one object type."""


class Entry(Value):
    """How to read one field: the first of `alternatives` whose branches a file has."""

    alternatives: tuple[str, ...]
    optional: bool


class Section(Value):
    """One table of a layout, such as `[event]` or `[NAME.online]`."""

    collection: str | None = None
    entries: dict[str, Entry]


class Geometry(Value):
    """What a layout may set for one object type, in (eta, phi)."""

    match_radius: float | None = Field(None, gt=0, le=10)
    cloud_radius: float | None = Field(None, gt=0, le=10)
    copy_radius: float | None = Field(None, gt=0, le=10)


class Header(Value):
    """The top-level keys of a layout file."""

    extends: str | None = None
    tree: str | None = None
    simulation: bool | None = None
    priority: int = 0
    cloud_advice: str = ""
    offline_branches: tuple[str, ...] = ()
    online_branches: tuple[str, ...] = ()
    trusted_units: tuple[str, ...] = ()
    constants: dict[str, float] = Field(default_factory=dict)


class Layout(Value):
    """A parsed layout. `sections` holds the alternatives for each table, keyed like "event" or "NAME.online"."""

    name: str
    header: Header
    sections: dict[str, tuple[Section, ...]]
    geometry: dict[str, Geometry]

    @property
    def objects(self) -> list[str]:
        return [key.partition(".")[0] for key in self.sections if key.endswith(".online")]

    def find(self, object_name: str, table: str) -> tuple[Section, ...]:
        """An object's own section for a table, or else the shared one."""
        return self.sections.get(f"{object_name}.{table}".lower(), self.sections.get(table.lower(), ()))

    def merged(self, child: "Layout") -> "Layout":
        """This layout with the keys, sections and fields of `child` laid over it."""
        header = self.header.model_dump() | child.header.model_dump(exclude_defaults=True)
        header["constants"] = self.header.constants | child.header.constants
        header["offline_branches"] = self.header.offline_branches + child.header.offline_branches
        sections = dict(self.sections)
        for key, own in child.sections.items():
            sections[key] = tuple(merged for section in own for merged in _inherit(sections.get(key, ()), section))
        geometry = dict(self.geometry)
        for key, radii in child.geometry.items():
            geometry[key] = geometry.get(key, radii).replace(**radii.model_dump(exclude_none=True))
        return Layout(name=child.name, header=Header(**header), sections=sections, geometry=geometry)


def _inherit(parents: tuple[Section, ...], child: Section) -> list[Section]:
    """A section changes the parent's alternative that it names, or all of them. A new collection starts afresh."""
    own = {name.lower() for name in child.entries}
    return [
        parent.replace(entries={k: v for k, v in parent.entries.items() if k.lower() not in own} | child.entries)
        for parent in parents
        if child.collection in (None, parent.collection)
    ] or [child]


def parse_layout(name: str, written: Mapping[str, Any], *, built_in: bool) -> Layout:
    """Build a layout from a TOML document.

    A built-in layout covers files that vary, so its optional fields may be absent. What users write must exist,
    unless they give a list of alternatives.
    """
    header, geometry = {}, {}
    sections: dict[str, tuple[Section, ...]] = {}
    try:
        for key, value in _folded(written).items():
            if value is False and key not in Header.model_fields:
                sections[key] = ()
            elif key in Header.model_fields or not _is_table(value):
                header[key] = value
            elif _is_object_type(key, value):
                inner = _folded(value)
                tables = {name: table for name, table in inner.items() if _is_table(table)}
                if key in _SHARED_SECTIONS and tables:
                    raise ValueError(_no_subsections(key, next(iter(tables))))
                switched_off = [name for name, setting in inner.items() if setting is False]
                radii = {name: radius for name, radius in inner.items() if name not in (*tables, *switched_off)}
                geometry[key] = _validated(key, radii)
                sections |= {
                    f"{key}.{name}": _sections(f"{key}.{name}", table, built_in) for name, table in tables.items()
                }
                sections |= {f"{key}.{name}": () for name in switched_off}
            else:
                sections[key] = _sections(key, value, built_in)
        return Layout(name=name, header=Header.model_validate(header), sections=sections, geometry=geometry)
    except ValueError as error:
        problem = explain(error) if isinstance(error, ValidationError) else str(error)
        raise UsageError(f"Layout {name}: {problem}.", "docs/layouts.md describes the format.") from None


def _is_object_type(key: str, value: Any) -> bool:
    """Whether a top-level table is [NAME], with radii and sections, and not a section of fields itself."""
    if not isinstance(value, dict):
        return False
    if any(_is_table(inner) for inner in value.values()):
        return True
    about_a_type = any(name.lower().endswith("radius") or name.lower() in _SWITCHES for name in value)
    return about_a_type and key not in _SHARED_SECTIONS


def _no_subsections(key: str, name: str) -> str:
    problem = f"[{key}.{name}] is no section: [{key}] holds fields, and no other sections"
    if key in ("candidates", "tracks"):
        return f"{problem}. A particle has just the fields that `sr schema` lists, so remove it"
    return f"{problem}. More inputs go under [NAME.extra], where NAME is the object type"


def _validated(key: str, radii: dict[str, Any]) -> Geometry:
    try:
        return Geometry.model_validate(radii)
    except ValidationError as error:
        raise ValueError(f"[{key}] {explain(error)}. Fields go under [{key}.online] or [{key}.offline]") from None


def _folded(table: Mapping[str, Any]) -> dict[str, Any]:
    """With keys in lower case. [Name.online] and [name.offline] are parts of one table."""
    folded: dict[str, Any] = {}
    for key, value in table.items():
        earlier = folded.get(key.lower())
        if isinstance(earlier, dict) and isinstance(value, dict) and not earlier.keys() & value.keys():
            value = earlier | value
        elif earlier is not None:
            raise ValueError(f"'{key}' is given twice, in different letter case")
        folded[key.lower()] = value
    return folded


def _is_table(value: Any) -> bool:
    tables = value if isinstance(value, list) and value else [value]
    return all(isinstance(table, dict) for table in tables)


def _sections(key: str, value: Any, built_in: bool) -> tuple[Section, ...]:
    """`collection` may list several names: each gets a copy of the section, with the name in place of `$`."""
    sections = []
    for table in value if isinstance(value, list) else [value]:
        named = _folded(table).get("collection")
        fields = {name: text for name, text in table.items() if name.lower() != "collection"}
        for collection in _texts(key, "collection", named) if named else (None,):
            entries = {
                name: Entry(
                    alternatives=tuple(t.replace("$", collection or "$") for t in _texts(key, name, text)),
                    optional=built_in or not isinstance(text, str),
                )
                for name, text in fields.items()
            }
            sections.append(Section(collection=collection, entries=entries))
    return tuple(sections)


def _texts(key: str, name: str, value: Any) -> tuple[str, ...]:
    if value is False:
        return ()
    texts = value if isinstance(value, list) else [value]
    if not all(isinstance(text, str) for text in texts):
        hint = suggest(name, Header.model_fields) and " Top-level keys go above the first section."
        raise ValueError(f"[{key}] {name} must be an expression in quotes, a list of them, or false.{hint}".rstrip("."))
    return tuple(texts)
