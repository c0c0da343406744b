"""`sr plugin new`: a package that installs, passes its test and trains as it is."""

import keyword
from importlib.resources import files
from pathlib import Path
from string import Template

from scouting_sr.core.interfaces.object_type import API_VERSION, check_type_name
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.core.io.output.atomic import atomic
from scouting_sr.schemas.errors import UsageError
from scouting_sr.schemas.locations import local_path

_FILES = {
    "pyproject": "pyproject.toml",
    "readme": "README.md",
    "declaration": "src/$package/__init__.py",
    "simulator": "src/$package/simulator.py",
    "layout": "src/$package/layouts/replay.toml",
    "test": "tests/test_$name.py",
}


def new_plugin(name: str, out: str | Path | None = None) -> Path:
    """Write a plugin for the object type `name` into the folder `out`, by default ./NAME."""
    name = name.lower()
    try:
        check_type_name(name)
    except ValueError as error:
        raise UsageError(
            f"'{name}' cannot name an object type: {error}.", "Choose a name such as kaon or fat_jet."
        ) from None
    if keyword.iskeyword(name.title()) or Registry().providers(name):
        raise UsageError(f"The name '{name}' is taken.", "Choose another; sr plugin list shows the installed types.")
    folder = local_path(out or name, "--out").absolute()
    if folder.exists():
        raise UsageError(f"{folder} already exists.", "Name a new folder with --out.")
    words = {
        "name": name,
        "Name": name.title().replace("_", ""),
        "package": f"sr_{name}",
        "distribution": f"sr-{name.replace('_', '-')}",
        "api": API_VERSION,
    }
    with atomic(folder) as partial:
        for template, target in _FILES.items():
            path = partial / Template(target).substitute(words)
            path.parent.mkdir(parents=True, exist_ok=True)
            text = (files(__package__) / "templates" / f"{template}.txt").read_text(encoding="utf-8")
            path.write_text(Template(text).substitute(words), encoding="utf-8")
    return folder
