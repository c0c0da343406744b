"""Looking up layouts: the built-in ones that the plugins offer, and users' own files.

A layout is a TOML file that says which branches give each field of an object type (`declaration`). With `extends =
"NAME"` it starts from a built-in layout and overrides some of it. A command makes one `LayoutCatalogue`, and calls
`choice` or `get` with the value of its `--layout` option. `declaration.anchor` names a type's main section, usually
"online".
"""

from collections.abc import Iterable
from pathlib import Path

from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.core.io.layouts.checks import check_layout, check_plugin_sections
from scouting_sr.core.io.layouts.inheritance import with_inherited_sections
from scouting_sr.core.io.layouts.inventory import LayoutChoice
from scouting_sr.core.io.layouts.plugin_files import join_plugin_layouts
from scouting_sr.schemas.errors import PluginError, UsageError, suggest, unknown
from scouting_sr.schemas.layout import Layout, parse_layout
from scouting_sr.schemas.locations import local_path
from scouting_sr.schemas.text import read_toml


class LayoutCatalogue:
    """The layouts that a command can use. One that a plugin offers counts as built in.

    Args:
        registry: the plugins.
        declarations: the object types that the command works on. They need not be in the registry.
    """

    def __init__(self, registry: Registry, declarations: Iterable[ObjectType] = ()) -> None:
        self._in_use = list(declarations)
        self._declarations = [*self._in_use, *registry.types]
        self._joined = join_plugin_layouts(registry, self._in_use)
        self._built_in = {name: joined.layout for name, joined in self._joined.items()}

    def choice(self, declaration: ObjectType, wanted: str | Path | None) -> LayoutChoice:
        """Return the layout that is asked for, or else the built-in ones for this type, highest priority first."""
        if wanted is not None:
            return LayoutChoice(declaration, [self.get(wanted)], chosen=True)
        candidates = []
        for name, built_in in self._built_in.items():
            layout = self._completed(self._extended(built_in, skip_missing=True))
            if layout.find(declaration.name, declaration.anchor):
                self._refuse_mistakes(name, [declaration])
                candidates.append(layout)
        candidates.sort(key=lambda layout: -layout.header.priority)
        return LayoutChoice(declaration, candidates, chosen=False)

    def get(self, wanted: str | Path) -> Layout:
        """Return the built-in layout of this name, or else the layout in this TOML file."""
        name = str(wanted)
        if name.lower() in self._built_in:
            self._refuse_mistakes(name.lower(), self._in_use)
            return self._completed(self._extended(self._built_in[name.lower()]))
        if not local_path(name, "--layout").exists():
            raise UsageError(
                f"'{name}' is neither a built-in layout nor a file.{suggest(name, self._built_in)}",
                f"Give {', '.join(self._built_in)} or the path of a TOML file.",
            )
        written = parse_layout(name, read_toml(Path(name)), built_in=False)
        layout = self._extended(written)
        if written.header.extends:
            self._refuse_mistakes(written.header.extends.lower(), self._in_use)
        built_in_constants = {name for known in self._built_in.values() for name in known.header.constants}
        check_layout(written, layout, self._declarations, built_in_constants)
        return self._completed(layout)

    def _bases(self, layout: Layout) -> list[Layout]:
        """Return the built-in layout that this one extends, then that layout's own base, and so on."""
        bases: dict[str, Layout] = {}
        while base_name := layout.header.extends:
            if base_name.lower() not in self._built_in:
                error = unknown("built-in layout", base_name, self._built_in)
                raise UsageError(f"Layout {layout.name}: extends: {error.cause}", error.remedy)
            if base_name.lower() in bases:
                raise PluginError(f"The layout {base_name} extends itself.", "Remove `extends` from one of its files.")
            layout = self._built_in[base_name.lower()]
            bases[layout.name] = layout
        return list(bases.values())

    def _extended(self, layout: Layout, *, skip_missing: bool = False) -> Layout:
        """Return the layout merged with the layouts that it extends. Its own settings win.

        With `skip_missing`, a layout whose `extends` names an unknown layout is returned without sections. It then fits
        no file, and one plugin's mistake does not stop the commands that never ask for that plugin's layout.
        """
        try:
            bases = self._bases(layout)
        except UsageError:
            if skip_missing:
                return layout.replace(sections={})
            raise
        if not bases:
            return layout
        combined = bases.pop()
        for change in [*reversed(bases), layout]:
            combined = combined.merged(change)
        return combined

    def _refuse_mistakes(self, name: str, declarations: Iterable[ObjectType]) -> None:
        """Raise PluginError if two plugins disagree on a setting of a built-in layout that one of these types reads."""
        layout = self._built_in[name]
        clashes = [clash for used in [layout, *self._bases(layout)] for clash in self._joined[used.name].clashes]
        for declaration in declarations:
            for clash in clashes:
                if clash.setting.affects(declaration):
                    raise clash.error()
            check_plugin_sections(layout, declaration.name, self._declarations)

    def _completed(self, layout: Layout) -> Layout:
        """Add the sections that derived types inherit, and every built-in layout's patterns of offline branches."""
        built_in = self._built_in.values()
        layout = with_inherited_sections(layout, self._derived_types(), built_in)
        patterns = [pattern for known in [*built_in, layout] for pattern in known.header.offline_branches]
        return layout.replace(header=layout.header.replace(offline_branches=tuple(dict.fromkeys(patterns))))

    def _derived_types(self) -> list[ObjectType]:
        """Return the types that were derived from another, one for each name.

        A type that was loaded from a model has lost its parent, so the registry's type of that name is used instead.
        """
        derived: dict[str, ObjectType] = {}
        for declaration in self._declarations:
            if declaration.derived_from is not None:
                derived.setdefault(declaration.name, declaration)
        return list(derived.values())
