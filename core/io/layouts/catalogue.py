"""The built-in layouts, put together from the core's and the plugins' files, and users' own."""

from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path

from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.core.io.layouts.checks import check_layout
from scouting_sr.core.io.layouts.inventory import LayoutChoice
from scouting_sr.schemas.errors import UsageError, suggest, unknown
from scouting_sr.schemas.layout import Layout, parse_layout
from scouting_sr.schemas.locations import local_path
from scouting_sr.schemas.text import read_toml


class LayoutCatalogue:
    def __init__(self, registry: Registry, declarations: Iterable[ObjectType] = ()) -> None:
        """`declarations` are the types in use, which come before the registry's."""
        self._declarations = [*declarations, *registry.types]
        self.built_in: dict[str, Layout] = {}
        folders = [
            Path(str(files("scouting_sr.schemas") / "layouts")),
            *(d.layouts for d in self._declarations),
            *registry.layouts,
        ]
        for folder in dict.fromkeys(filter(None, folders)):
            for path in sorted(folder.glob("*.toml")):
                name = path.stem.lower()
                part = parse_layout(str(path), read_toml(path), built_in=True).replace(name=name)
                known = self.built_in.get(name)
                # Of two plugins with the same section, the first keeps it.
                own = {key: value for key, value in part.sections.items() if not known or key not in known.sections}
                self.built_in[name] = known.merged(part.replace(sections=own)) if known else part

    def choice(self, declaration: ObjectType, wanted: str | Path | None) -> LayoutChoice:
        """The layout asked for, or else the built-in ones that know this type, best first."""
        if wanted is not None:
            return LayoutChoice(declaration, [self.get(wanted)], chosen=True)
        fitting = [layout for layout in self.built_in.values() if layout.find(declaration.name, declaration.anchor)]
        fitting.sort(key=lambda layout: -layout.header.priority)
        return LayoutChoice(declaration, [self._guarded(layout) for layout in fitting], chosen=False)

    def get(self, wanted: str | Path) -> Layout:
        name = str(wanted)
        if name.lower() in self.built_in:
            return self._guarded(self.built_in[name.lower()])
        if not local_path(name, "--layout").exists():
            raise UsageError(
                f"'{name}' is neither a built-in layout nor a file.{suggest(name, self.built_in)}",
                f"Give {', '.join(self.built_in)} or the path of a TOML file.",
            )
        written = layout = parse_layout(name, read_toml(Path(name)), built_in=False)
        if parent := layout.header.extends:
            if parent.lower() not in self.built_in:
                error = unknown("built-in layout", parent, self.built_in)
                raise UsageError(f"Layout {name}: extends: {error.cause}", error.remedy)
            layout = self.built_in[parent.lower()].merged(layout)
        constants = {name for known in self.built_in.values() for name in known.header.constants}
        check_layout(written, layout, self._declarations, constants)
        return self._guarded(layout)

    def _guarded(self, layout: Layout) -> Layout:
        """What any built-in layout knows to be offline is offline under every layout."""
        patterns = [pattern for known in [*self.built_in.values(), layout] for pattern in known.header.offline_branches]
        return layout.replace(header=layout.header.replace(offline_branches=tuple(dict.fromkeys(patterns))))
