"""Finding object types: installed plugins through their entry points, and plugin files."""

import importlib.metadata
import importlib.util
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import pluggy
from pydantic import PydanticUserError, ValidationError

from scouting_sr.core.interfaces.declaration_checks import check_declaration
from scouting_sr.core.interfaces.object_type import ALL, ObjectType
from scouting_sr.schemas.errors import PluginError, SRError, UsageError, unknown
from scouting_sr.schemas.locations import local_path
from scouting_sr.schemas.values import explain

GROUP = "scouting_sr"
hookimpl = pluggy.HookimplMarker(GROUP)


Wanted = str | ObjectType | Sequence[str | ObjectType]


def means_all(wanted: Wanted) -> bool:
    items = [wanted] if isinstance(wanted, str | ObjectType) else wanted
    return any(isinstance(item, str) and item.strip().lower() == ALL for item in items)


class Hooks:
    @pluggy.HookspecMarker(GROUP)
    def sr_object_types(self) -> Iterable[ObjectType]:  # type: ignore[empty-body]
        """Return the declarations that this plugin provides."""

    @pluggy.HookspecMarker(GROUP)
    def sr_layouts(self) -> Iterable[Path]:  # type: ignore[empty-body]
        """Return TOML files, or folders of them. Each adds its sections to the layout that is named like the file."""


@dataclass(frozen=True)
class Plugin:
    """One plugin, with its object types or the reason why it is broken."""

    name: str
    origin: str
    types: tuple[ObjectType, ...] = ()
    problem: str | None = None
    layouts: tuple[Path, ...] = ()


class Registry:
    """The object types in reach. A broken installed plugin is listed and does not affect the others."""

    def __init__(self, files: Sequence[str | Path] = ()) -> None:
        self.plugins = [
            _load(point.name, f"{point.dist.name} {point.dist.version}" if point.dist else point.value, point.load)
            for point in sorted(importlib.metadata.entry_points(group=GROUP), key=lambda point: point.name)
        ]
        for file in dict.fromkeys(local_path(file, "--plugin").resolve() for file in files):
            plugin = _load(file.stem, str(file), lambda file=file: _import_file(file))  # type: ignore[misc]
            if plugin.problem:
                raise PluginError(f"The plugin {file} is broken: {plugin.problem}")
            self.plugins.append(plugin)

    @property
    def types(self) -> list[ObjectType]:
        return [declaration for plugin in self.plugins for declaration in plugin.types]

    @property
    def layouts(self) -> list[Path]:
        """The layout files, and folders of them, that the plugins announce."""
        return [path for plugin in self.plugins for path in plugin.layouts]

    def providers(self, name: str) -> list[Plugin]:
        return [plugin for plugin in self.plugins for declaration in plugin.types if declaration.name == name]

    def several(self, wanted: Wanted) -> list[ObjectType]:
        """The named types, each once. "all" stands for every sound one that learns."""
        items = [wanted] if isinstance(wanted, str | ObjectType) else wanted
        found = [
            self.get(name)
            for item in items
            for name in ([d.name for d in self.types if d.learns] if means_all(item) else [item])
        ]
        if not found:
            raise UsageError("No object type was given.", "Name one with --object.")
        return list({declaration.name: declaration for declaration in found}.values())

    def with_needs(self, declarations: Sequence[ObjectType]) -> list[ObjectType]:
        """These types, after the installed ones that they cannot do without."""
        own = {declaration.name for declaration in declarations}
        needed = dict.fromkeys(
            name
            for d in declarations
            if not d.stands_alone
            for name in d.needs
            if name not in own and self.providers(name)
        )
        return [*map(self.get, needed), *declarations]

    def get(self, wanted: str | ObjectType) -> ObjectType:
        if isinstance(wanted, ObjectType):
            check_declaration(wanted)
            return wanted
        name = wanted.strip().lower()
        providers = self.providers(name)
        if len(providers) > 1:
            origins = " and ".join(plugin.origin for plugin in providers)
            raise PluginError(f"The object type '{name}' is declared by both {origins}.", "Rename or uninstall one.")
        if providers:
            return next(declaration for declaration in providers[0].types if declaration.name == name)
        for plugin in self.plugins:
            if plugin.name == name and plugin.problem:
                raise PluginError(f"The plugin '{name}' ({plugin.origin}) is broken: {plugin.problem}")
        raise unknown("object type", wanted, {declaration.name for declaration in self.types})


def _load(name: str, origin: str, load: Callable[[], object]) -> Plugin:
    manager = pluggy.PluginManager(GROUP)
    manager.add_hookspecs(Hooks)
    try:
        manager.register(load(), name)
        manager.check_pending()
        types = tuple(declaration for found in manager.hook.sr_object_types() for declaration in found)
        layouts = tuple(Path(path) for found in manager.hook.sr_layouts() for path in found)
        if not (types or layouts) or not all(isinstance(declaration, ObjectType) for declaration in types):
            raise PluginError(
                "It gives no list of object types.",
                "Define sr_object_types(), marked @sr.hookimpl, to return such a list.",
            )
        for declaration in types:
            check_declaration(declaration)
    except SRError as error:
        return Plugin(name, origin, problem=str(error))
    except PydanticUserError as error:
        return Plugin(
            name, origin, problem=f"{error.message.partition('. ')[0][:120]}. Write NAME: float = sr.field(...)."
        )
    except ValidationError as error:
        return Plugin(name, origin, problem=f"{error.title}: {explain(error)}.")
    except Exception as error:  # A plugin is somebody else's code, and may raise anything.
        return Plugin(name, origin, problem=f"{type(error).__name__}: {error}")
    return Plugin(name, origin, types, layouts=layouts)


def _import_file(file: Path) -> ModuleType:
    name = "sr_file_" + re.sub(r"\W", "_", file.stem)
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None or not file.is_file():
        raise UsageError("There is no such Python file.", "Check the path given to --plugin.")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
