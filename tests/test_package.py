import ast
import os
import re
import subprocess
import sys
import tomllib

import pytest

import scouting_sr as sr
from support.command import sr_command
from support.files import PROJECT, text

COMMANDS = [
    "run",
    "prepare",
    "train",
    "evaluate",
    "compare",
    "apply",
    "validate",
    "schema",
    "simulate",
    "export",
    "plugin list",
    "plugin new",
    "plugin check",
]


def test_the_package_list_is_the_tree():
    listed = tomllib.loads((PROJECT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {file.parent for top in ("core", "plugins", "schemas") for file in (PROJECT / top).rglob("*.py")}
    assert set(listed) == {"scouting_sr", *(".".join(["scouting_sr", *f.relative_to(PROJECT).parts]) for f in folders)}


def test_every_requirement_has_a_lower_bound_for_make_test_oldest():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    extras = {name: listed for name, listed in project["optional-dependencies"].items() if name != "dev"}
    requirements = [*project["dependencies"], *(item for listed in extras.values() for item in listed)]
    assert [item for item in requirements if ">=" not in item] == []
    assert set(re.findall(r"--extra (\w+)", (PROJECT / "Makefile").read_text())) == set(extras)


def test_the_tests_of_the_oldest_libraries_exist():
    lines = (PROJECT / "tests" / "every_library.txt").read_text().splitlines()
    for line in [line for line in lines if not line.startswith("#")]:
        file, _, test = line.partition("::")
        assert f"def {test.partition('[')[0]}" in (PROJECT / file).read_text(), line


def test_nothing_installs_at_the_top_level():
    code = "import importlib.util as u; print([n for n in ('core', 'plugins', 'schemas', 'cli') if u.find_spec(n)])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_every_exported_name_exists():
    assert all(getattr(sr, name) is not None for name in sr.__all__)
    with pytest.raises(AttributeError):
        _ = sr.core_function


def test_the_core_names_no_object_type():
    names = {declaration.name for plugin in sr.list_plugins() for declaration in plugin.types}
    assert {"jet", "electron"} <= names
    # The photon is also a kind of particle in a cloud.
    pattern = re.compile(rf"\b({'|'.join(names - {'photon', 'tau'})})s?\b|[\"'](photon|tau)[\"']", re.IGNORECASE)
    # One of torch's optimisers is called like a particle.
    texts = {str(file): file.read_text().replace("torch.optim.Muon", "") for file in (PROJECT / "core").rglob("*.py")}
    assert [file for file, code in texts.items() if pattern.search(code)] == []


def test_plugins_use_only_exported_names():
    public = {"sr": sr, "toy": sr.simulation, "net": sr.networks, "review": sr.review}
    for file in (PROJECT / "plugins").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in public:
                assert node.attr in public[node.value.id].__all__, file


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(command):
    assert f"Example: sr {command}" in sr_command(*command.split(), "--help").stdout


@pytest.mark.parametrize(
    "arguments", ["--help", "schema --object jet", "validate {} --object jet", "prepare {} --object jet", "plugin list"]
)
def test_light_commands_never_import_torch(arguments, data):
    code = (
        "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules)); from scouting_sr.cli import "
        "main; main()"
    )
    output = subprocess.check_output([sys.executable, "-c", code, *arguments.format(data).split()], text=True)
    assert output.splitlines()[-1] == "False"


@pytest.mark.parametrize("writable", [True, False], ids=["a cache at home", "no cache at all"])
def test_compiled_loops_run_where_the_installation_cannot_be_written(tmp_path, writable):
    """A file in the place of a folder stops even root."""
    text(
        tmp_path / "loop.py",
        "from scouting_sr.core._util.jit import compiled\n" + "@compiled()\ndef twice(x):\n    return 2 * x",
    )
    text(tmp_path / "__pycache__", "")
    cache = tmp_path / ("cache" if writable else "__pycache__/cache")
    environment = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
    environment |= {"HOME": str(cache), "XDG_CACHE_HOME": str(cache)}
    code = "from loop import twice; print(twice(21), len(twice.stats.cache_hits))"
    runs = [subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).split() for _ in range(2)]
    assert runs == [["42", "0"], ["42", str(int(writable))]]
