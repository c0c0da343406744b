"""The plugin hooks, and the `Registry` that loads installed plugins and plugin files.

A plugin is a Python module whose hook functions return object types, layouts or backbones. An object type, or
declaration, says what is read and learned for one kind of object. A layout is a TOML file that says which
branches hold which fields. A backbone is a network that reads the particles around an object. Commands make a
`Registry` to look these up by name.
"""

import functools
import importlib.metadata
import importlib.util
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import pluggy
from pydantic import PydanticUserError, ValidationError

from scouting_sr.core.interfaces.backbones import BUILT_IN_BACKBONES, BackboneEntry, backbone_entries, make_available
from scouting_sr.core.interfaces.declaration_checks import check_declaration
from scouting_sr.core.interfaces.object_type import ALL, ObjectType
from scouting_sr.schemas.errors import PluginError, SRError, UsageError, unknown
from scouting_sr.schemas.locations import local_path
from scouting_sr.schemas.values import explain

GROUP = "scouting_sr"
"""The group of entry points under which a package announces itself as a plugin."""

hookimpl = pluggy.HookimplMarker(GROUP)
"""Marks a plugin's function as one of the hooks `sr_object_types`, `sr_layouts` and `sr_backbones`."""

_hookspec = pluggy.HookspecMarker(GROUP)
_LONGEST_QUOTE = 120
"""An error message from pydantic is cut to this many characters."""

Wanted = str | ObjectType | Sequence[str | ObjectType]
"""What `--object` selects: one or more object types, each by its name or as a declaration."""


class Hooks:
    """The functions that a plugin may define. It needs at least one."""

    @_hookspec
    def sr_object_types(self) -> Iterable[ObjectType]:  # type: ignore[empty-body]
        """Return the declarations that this plugin provides."""

    @_hookspec
    def sr_layouts(self) -> Iterable[Path]:  # type: ignore[empty-body]
        """Return TOML files, or folders of them. Each adds its sections to the layout that is named like the file."""

    @_hookspec
    def sr_backbones(self) -> Mapping[str, type | str]:  # type: ignore[empty-body]
        """Return subclasses of `sr.networks.Backbone`, by the names that `--backbone` takes.

        A class may be given as "package.module:Class". Then it, and torch, are imported only when it is used.
        """


class _BuiltInBackbones:
    """The plugin that announces the package's own backbones."""

    @hookimpl
    def sr_backbones(self) -> Mapping[str, str]:
        return BUILT_IN_BACKBONES


@dataclass(frozen=True)
class Plugin:
    """One plugin, with what it announces or the reason why it is broken.

    Attributes:
        name: that of its entry point, or of its file.
        origin: its package and version, or the path of its file.
        types: its object types.
        problem: why it could not be loaded, or None.
        layouts: its layout files, and folders of them.
        backbones: its backbones.
    """

    name: str
    origin: str
    types: tuple[ObjectType, ...] = ()
    problem: str | None = None
    layouts: tuple[Path, ...] = ()
    backbones: tuple[BackboneEntry, ...] = ()


class Registry:
    """All installed plugins, and those in the given files. Making one also makes their backbones available.

    A broken installed plugin is listed with its problem, and does not affect the others. A broken file is an error.
    """

    def __init__(self, files: Sequence[str | Path] = ()) -> None:
        self.plugins = _installed_plugins()
        paths = [local_path(file, "--plugin").resolve() for file in files]
        for path in dict.fromkeys(paths):
            self._add_file(path)
        make_available(self.backbones)

    def _add_file(self, path: Path) -> None:
        plugin = _load_plugin(path.stem, str(path), path.name, functools.partial(_import_file, path))
        if plugin.problem:
            raise PluginError(f"The plugin {path} is broken: {plugin.problem}")
        taken = {entry.name: entry for entry in self.backbones}
        for entry in plugin.backbones:
            if entry.name in taken:
                raise PluginError(
                    f"The backbone '{entry.name}' is offered by both {taken[entry.name].origin} and {path}.",
                    f"Give it another name in {path.name}.",
                )
        self.plugins.append(plugin)

    @property
    def types(self) -> list[ObjectType]:
        """The object types that the plugins declare."""
        return [declaration for plugin in self.plugins for declaration in plugin.types]

    @property
    def layouts(self) -> list[Path]:
        """The layout files, and folders of them, that the plugins announce."""
        return [path for plugin in self.plugins for path in plugin.layouts]

    @property
    def backbones(self) -> list[BackboneEntry]:
        """The backbones that the plugins announce."""
        return [entry for plugin in self.plugins for entry in plugin.backbones]

    def providers(self, name: str) -> list[Plugin]:
        """Return the plugins that declare an object type with this name."""
        return [plugin for plugin in self.plugins for declaration in plugin.types if declaration.name == name]

    def get(self, wanted: str | ObjectType) -> ObjectType:
        """Return the object type with this name. A declaration is checked and returned as it is."""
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

    def several(self, wanted: Wanted) -> list[ObjectType]:
        """Return the wanted object types, each once. "all" stands for every type that is trained."""
        declarations = []
        for item in _as_sequence(wanted):
            if means_all(item):
                declarations += [self.get(declaration.name) for declaration in self.types if declaration.learns]
            else:
                declarations.append(self.get(item))
        if not declarations:
            raise UsageError("No object type was given.", "Name one with --object.")
        return list({declaration.name: declaration for declaration in declarations}.values())

    def with_needs(self, declarations: Sequence[ObjectType]) -> list[ObjectType]:
        """Return these object types, preceded by the installed types whose corrected objects they need as inputs."""
        given = {declaration.name for declaration in declarations}
        needed = [name for declaration in declarations if not declaration.stands_alone for name in declaration.needs]
        added = [self.get(name) for name in dict.fromkeys(needed) if name not in given and self.providers(name)]
        return [*added, *declarations]


def means_all(wanted: Wanted) -> bool:
    """Return whether "all" is among the wanted object types."""
    return any(isinstance(item, str) and item.strip().lower() == ALL for item in _as_sequence(wanted))


def _as_sequence(wanted: Wanted) -> Sequence[str | ObjectType]:
    return [wanted] if isinstance(wanted, str | ObjectType) else wanted


def _installed_plugins() -> list[Plugin]:
    """Load the plugin of each entry point, in the order of their names, and then the built-in backbones."""
    plugins = []
    for point in sorted(importlib.metadata.entry_points(group=GROUP), key=lambda point: point.name):
        package = f"{point.dist.name} {point.dist.version}" if point.dist else point.value
        plugins.append(_load_plugin(point.name, package, package, point.load))
    this_package = f"scouting-sr {importlib.metadata.version('scouting-sr')}"
    return [*plugins, _load_plugin("backbones", this_package, None, _BuiltInBackbones)]


def _load_plugin(name: str, origin: str, provider: str | None, import_plugin: Callable[[], object]) -> Plugin:
    """Import a plugin and call its hooks. Any error becomes its `problem`. `provider` is as in `BackboneEntry`."""
    manager = pluggy.PluginManager(GROUP)
    manager.add_hookspecs(Hooks)
    try:
        manager.register(import_plugin(), name)
        manager.check_pending()  # Refuses a misspelt hook.
        hooks = manager.hook
        types = tuple(declaration for result in hooks.sr_object_types() for declaration in result)
        layouts = tuple(Path(path) for result in hooks.sr_layouts() for path in result)
        backbones = tuple(entry for result in hooks.sr_backbones() for entry in backbone_entries(result, provider))
        plugin = Plugin(name, origin, types, layouts=layouts, backbones=backbones)
        _check_plugin(plugin)
    except Exception as error:  # A plugin is somebody else's code, and may raise anything.
        return Plugin(name, origin, problem=_describe(error))
    return plugin


def _check_plugin(plugin: Plugin) -> None:
    """Raise PluginError if a plugin announces nothing, or an object type that is not valid."""
    if not (plugin.types or plugin.layouts or plugin.backbones):
        raise PluginError(
            "It gives no list of object types, no layouts and no backbones.",
            "Define sr_object_types(), sr_layouts() or sr_backbones(), marked @sr.hookimpl, to return them.",
        )
    for declaration in plugin.types:
        if not isinstance(declaration, ObjectType):
            raise PluginError(
                f"It gives no list of object types: sr_object_types() returns a {type(declaration).__name__} as one.",
                "Return a list of sr.ObjectType.",
            )
        check_declaration(declaration)


def _describe(error: Exception) -> str:
    """Return in one message why a plugin could not be loaded."""
    if isinstance(error, SRError):
        return str(error)
    if isinstance(error, PydanticUserError):
        first_sentence = error.message.partition(". ")[0]
        return f"{first_sentence[:_LONGEST_QUOTE]}. Write NAME: float = sr.field(...)."
    if isinstance(error, ValidationError):
        return f"{error.title}: {explain(error)}."
    return f"{type(error).__name__}: {error}"


def _import_file(file: Path) -> ModuleType:
    """Run a plugin file as a module, under a name that no installed package has."""
    name = "sr_file_" + re.sub(r"\W", "_", file.stem)
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None or not file.is_file():
        raise UsageError("There is no such Python file.", "Check the path given to --plugin.")
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    spec.loader.exec_module(module)
    return module
