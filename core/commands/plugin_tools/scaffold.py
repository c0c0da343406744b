"""`sr plugin new`: writing a starter plugin package from the text files in `templates/`.

The package installs, passes `sr plugin check` and trains without any edit. It holds either an object type with its
layout (the TOML file that says which branch gives each field), or a backbone (a network that reads an object's
particles).
"""

import importlib.metadata
import keyword
from importlib.resources import files
from pathlib import Path
from string import Template

from scouting_sr.core.interfaces.object_type import API_VERSION, check_type_name
from scouting_sr.core.interfaces.registry import GROUP, Registry
from scouting_sr.core.io.output.atomic import atomic
from scouting_sr.core.simulation.sample import layout_of
from scouting_sr.schemas.errors import UsageError, unknown
from scouting_sr.schemas.locations import local_path

# For each kind of package, the path of each file and the name of its template. `$name` and the like are placeholders.
_OBJECT_TYPE_FILES = {
    "pyproject.toml": "pyproject",
    "README.md": "readme",
    "src/$package/__init__.py": "declaration",
    "src/$package/simulator.py": "simulator",
    "src/$package/layouts/replay.toml": "layout",
    "tests/test_$name.py": "test",
}
_DERIVED_TYPE_FILES = {
    "pyproject.toml": "pyproject",
    "README.md": "derived_readme",
    "src/$package/__init__.py": "derived_declaration",
    "src/$package/layouts/$layout.toml": "derived_layout",
    "tests/test_$name.py": "test",
}
_BACKBONE_FILES = {
    "pyproject.toml": "backbone_pyproject",
    "README.md": "backbone_readme",
    "src/$package/__init__.py": "backbone_hook",
    "src/$package/network.py": "backbone_network",
    "tests/test_$name.py": "test",
}

_BUILT_IN_PLUGINS = "scouting_sr.plugins."


def new_plugin(name: str, out: str | Path | None = None, *, like: str | None = None, backbone: bool = False) -> Path:
    """Write a plugin package, ready for `pip install` and `sr plugin check NAME`.

    By default it declares a simple object type from scratch, with its own layout and simulator.

    Args:
        name: the new object type or backbone, in lower case. The package is called sr_NAME.
        out: the package's folder, which must not exist. By default it is ./NAME.
        like: a built-in object type to derive the new one from. Its layouts and its simulator are inherited.
        backbone: write a network for `--backbone`, and no object type.

    Returns:
        The package's folder.
    """
    name = name.lower()
    if like is not None and backbone:
        cause = "--like starts an object type and --backbone starts a network, so they do not go together."
        raise UsageError(cause, "Write two packages.")
    _check_name(name, "a backbone" if backbone else "an object type")
    placeholders = {
        "name": name,
        "Name": name.title().replace("_", ""),
        "package": f"sr_{name}",
        "distribution": f"sr-{name.replace('_', '-')}",
        "api": str(API_VERSION),
    }
    if backbone:
        templates = _BACKBONE_FILES
    elif like is not None:
        templates = _DERIVED_TYPE_FILES
        placeholders |= _parent_placeholders(like.strip().lower())
    else:
        templates = _OBJECT_TYPE_FILES

    folder = local_path(out or name, "--out").absolute()
    if folder.exists():
        raise UsageError(f"{folder} already exists.", "Name a new folder with --out.")
    with atomic(folder) as unfinished:
        for target, template in templates.items():
            text = (files(__package__) / "templates" / f"{template}.txt").read_text(encoding="utf-8")
            path = unfinished / Template(target).substitute(placeholders)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(Template(text).substitute(placeholders), encoding="utf-8")
    return folder


def _check_name(name: str, what: str) -> None:
    """Raise UsageError unless the name is valid and free. A type and a backbone cannot have the same name."""
    try:
        check_type_name(name)
    except ValueError as error:
        raise UsageError(f"'{name}' cannot name {what}: {error}.", "Choose a name such as kaon or fat_jet.") from None
    registry = Registry()
    is_backbone = any(entry.name == name for entry in registry.backbones)
    # "none", "true" and "false" count as taken, since they are Python keywords once capitalised.
    if keyword.iskeyword(name.title()) or registry.providers(name) or is_backbone:
        raise UsageError(f"The name '{name}' is taken.", "Choose another; sr plugin list shows what is installed.")


def _parent_placeholders(parent: str) -> dict[str, str]:
    """Return what the templates need to know of a built-in type: where to import it from, and its layout."""
    choices = {}
    for point in importlib.metadata.entry_points(group=GROUP):
        if not point.module.startswith(_BUILT_IN_PLUGINS):
            continue
        module = point.load()
        for declaration in module.sr_object_types():
            if declaration.learns:
                # The name under which the new package can import this declaration.
                variable = next(name for name, value in vars(module).items() if value is declaration)
                choices[declaration.name] = {
                    "parent": declaration.name,
                    "parent_module": point.module,
                    "PARENT": variable,
                    "layout": layout_of(declaration),
                }
    if parent not in choices:
        raise unknown("trainable built-in object type", parent, choices)
    return choices[parent]
