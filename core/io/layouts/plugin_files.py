"""Collects the plugins' layout files, and joins the files of one name into one layout, for `LayoutCatalogue`.

A layout is a TOML file that says which branches give each field. Several plugins can add to one layout: two plugins may
each have a file of the same name, with the sections for their own object type (`declaration`). If two files give
different values to the same setting, that is recorded as a `Clash`. A clash is an error only for a command that depends
on that setting.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from scouting_sr.core._util.progress import log
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.core.io.layouts.inheritance import lineage
from scouting_sr.schemas.errors import PluginError
from scouting_sr.schemas.layout import Layout, SectionName, parse_layout
from scouting_sr.schemas.text import read_toml


class Setting(NamedTuple):
    """Something in a layout on which all files must agree: a section, a radius, a constant or a top-level key."""

    label: str
    """The name of the setting in messages, such as "[NAME.online]"."""
    object_type: str = ""
    """The object type that it belongs to. It is empty for a setting that all types share."""
    table: str = ""
    """For a section, the table (group of fields) that it describes, such as "online" or "tracks"."""

    def affects(self, declaration: ObjectType) -> bool:
        """Return whether this setting affects how an object type is read."""
        if self.object_type:
            return any(ancestor.name == self.object_type for ancestor in lineage(declaration))
        tables = {name.lower() for name in declaration.file_tables()}
        # Settings outside any section, the trigger paths and the offline event identifiers concern every type.
        return self.table in {"", "triggers", "offline_event", *tables}


@dataclass(frozen=True)
class Clash:
    """Two files give different values to one setting of a layout."""

    setting: Setting
    first_file: Path
    second_file: Path

    def error(self) -> PluginError:
        """Return the error that stops a command which would depend on the setting."""
        return PluginError(
            f"{self.setting.label} of the layout {self.first_file.stem} is defined differently by "
            f"{self.first_file} and {self.second_file}.",
            "Remove it from one of them, or uninstall one of the two plugins. To change a layout, a plugin offers "
            f'a file of another name that starts with extends = "{self.first_file.stem}".',
        )


class JoinedLayout:
    """The layout that all plugin files of one name make together, and the clashes between them."""

    def __init__(self, name: str) -> None:
        self.layout = parse_layout(name, {}, built_in=True)
        self.clashes: list[Clash] = []
        self._definitions: dict[Setting, tuple[Path, object]] = {}

    def add(self, file: Path) -> None:
        """Add what a file defines. What an earlier file has defined stays, and a different value is a clash."""
        addition = parse_layout(str(file), read_toml(file), built_in=True).replace(name=self.layout.name)
        # An `extends` that names the file's own layout is redundant, since files of one name are joined anyway.
        if (addition.header.extends or "").lower() == addition.name:
            addition = addition.replace(header=addition.header.replace(extends=None))
        for setting, value in _settings(addition):
            first_file, first_value = self._definitions.setdefault(setting, (file, value))
            if value != first_value:
                self.clashes.append(Clash(setting, first_file, file))

        new_sections = {key: value for key, value in addition.sections.items() if key not in self.layout.sections}
        geometry = dict(addition.geometry)
        for object_type in geometry.keys() & self.layout.geometry.keys():
            earlier_radii = self.layout.geometry[object_type].model_dump(exclude_none=True)
            geometry[object_type] = geometry[object_type].replace(**earlier_radii)
        self.layout = self.layout.merged(addition.replace(sections=new_sections, geometry=geometry))


def _settings(layout: Layout) -> Iterator[tuple[Setting, object]]:
    """Yield each setting of a layout, with its value. `offline_branches` cannot clash: its lists are joined."""
    top_level = layout.header.model_dump(exclude_defaults=True, exclude={"constants", "offline_branches"})
    for key, value in top_level.items():
        yield Setting(f"The key {key}"), value
    for name, number in layout.header.constants.items():
        yield Setting(f"[constants] {name}"), number
    for key, sections in layout.sections.items():
        yield Setting(f"[{key}]", *SectionName.parse(key)), sections
    for object_type, radii in layout.geometry.items():
        for name, radius in radii.model_dump(exclude_none=True).items():
            yield Setting(f"[{object_type}] {name}", object_type), radius


def join_plugin_layouts(registry: Registry, in_use: Sequence[ObjectType]) -> dict[str, JoinedLayout]:
    """Return the layouts that the plugins offer, by name.

    The files are read in this order: the package's own sections that all types share, the layout folders of the types
    that the command works on (`in_use`), those of the registry's types, and whatever the hook `sr_layouts` returns.
    """
    shared_folder = Path(str(files("scouting_sr.schemas") / "layouts"))
    declarations = [ancestor for declaration in [*in_use, *registry.types] for ancestor in lineage(declaration)]
    folders = [declaration.layouts for declaration in declarations if declaration.layouts]

    layouts: dict[str, JoinedLayout] = {}
    for file in _toml_files([shared_folder, *folders, *registry.layouts]):
        name = file.stem.lower()
        if name not in layouts:
            layouts[name] = JoinedLayout(name)
        layouts[name].add(file)
    for joined in layouts.values():
        joined.clashes = [clash for clash in joined.clashes if not _is_intended(clash, registry, in_use)]
    return layouts


def _toml_files(paths: Iterable[Path]) -> list[Path]:
    """Return these files and the TOML files in these folders, each once."""
    toml_files: list[Path] = []
    for path in dict.fromkeys(paths):
        if path.is_dir():
            toml_files += sorted(path.glob("*.toml"))
        elif path.is_file():
            toml_files.append(path)
        else:
            # One plugin's packaging mistake must not stop the others from working.
            log.warning("A plugin offers the layouts in %s, which does not exist. Check its package data.", path)
    return list(dict.fromkeys(toml_files))


def _is_intended(clash: Clash, registry: Registry, in_use: Sequence[ObjectType]) -> bool:
    """Return whether the user overrides an installed type's layout on purpose, so that the clash is no error.

    That is so if the first file is in a folder that the user gave, as in `INSTALLED_TYPE.replace(layouts=folder)`.
    """
    folder = clash.first_file.parent

    def has_that_folder(declaration: ObjectType) -> bool:
        return declaration.name == clash.setting.object_type and declaration.layouts == folder

    given_by_user = any(has_that_folder(ancestor) for declaration in in_use for ancestor in lineage(declaration))
    is_installed = any(has_that_folder(declaration) for declaration in registry.types) or folder in registry.layouts
    return given_by_user and not is_installed
