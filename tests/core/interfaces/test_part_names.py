"""A stored part always comes back as its own class."""

import subprocess
import sys
import types
import uuid
from pathlib import Path

import cloudpickle
import pytest

import scouting_sr as sr

SCALED = """
import scouting_sr as sr

class Scaled(sr.Part):
    offset: float = 0.0

    def encode(self, x, xp):
        return [{factor} * x + self.offset]
"""
FACTORY = """
import scouting_sr as sr

def scaled(factor):
    class Scaled(sr.Part):
        def encode(self, x, xp):
            return [factor * x]

    return Scaled()
"""
HOOK = """
@sr.hookimpl
def sr_object_types():
    return [next(d for p in sr.list_plugins() for d in p.types if d.name == "jet").replace(name="{name}")]
"""


@pytest.fixture
def package():
    """Parts stay known for the life of the process, so each test has a package name of its own."""
    return f"plugin_{uuid.uuid4().hex}"


def run(source, module):
    """Run the source in a module, or in a new one of that name, as a notebook runs a cell."""
    module = types.ModuleType(module) if isinstance(module, str) else module
    exec(source, vars(module))  # noqa: S102
    return module


def restored(part):
    return sr.Part.from_stored(part.stored())


def test_one_name_in_two_modules_of_a_package_is_kept_apart(package):
    first = run(SCALED.format(factor=2), f"{package}.first").Scaled()
    stored_alone = first.stored()
    assert stored_alone["kind"] == f"{package}.Scaled"
    second = run(SCALED.format(factor=3), f"{package}.second").Scaled()
    assert [restored(part).encode(1, None) for part in (first, second)] == [[2], [3]]
    with pytest.raises(sr.PluginError, match=r"first:Scaled \(line 4 .*second:Scaled \(line 4 "):
        sr.Part.from_stored(stored_alone)
    with pytest.raises(sr.PluginError, match="no loaded plugins define it"):
        sr.Part.from_stored({"kind": f"{package}.third:Scaled"})


def test_one_name_twice_in_a_module_is_kept_apart(package):
    module = run(SCALED.format(factor=2) + FACTORY, package)
    assert [restored(part).encode(1, None) for part in (module.Scaled(), module.scaled(3))] == [[2], [3]]


def test_the_simulators_that_share_a_name_are_kept_apart():
    known = {declaration.name: declaration for plugin in sr.list_plugins() for declaration in plugin.types}
    for name in ("electron", "electron_id", "muon", "muon_id"):
        assert restored(known[name].simulator) == known[name].simulator


def test_one_name_in_two_packages_is_kept_apart(package):
    parts = [run(SCALED.format(factor=factor), f"{package}_{factor}").Scaled() for factor in (2, 3)]
    assert [restored(part).encode(1, None) for part in parts] == [[2], [3]]


def test_a_cell_can_be_run_again_and_edited(package):
    notebook = run(SCALED.format(factor=2), package)
    old = notebook.Scaled(offset=1)
    run("\n\n" + SCALED.format(factor=2), notebook)
    assert restored(old).encode(1, None) == [3]

    run(SCALED.format(factor=5), notebook)
    assert restored(notebook.Scaled(offset=1)).encode(1, None) == [6]
    with pytest.raises(sr.PluginError, match="make the part again"):
        old.stored()


def test_classes_from_one_function_must_do_the_same(package):
    scaled = run(FACTORY, package).scaled
    double, _ = scaled(2), scaled(2)
    assert restored(double).encode(1, None) == [2]
    scaled(3)
    with pytest.raises(sr.PluginError, match="Two different parts are called Scaled"):
        double.stored()


def test_a_plugin_file_loads_twice_but_another_of_its_name_cannot_stand_in(package):
    def load(folder, factor):
        file = Path(folder, f"{package}.py")
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"FACTOR = {factor}" + SCALED.format(factor="FACTOR") + HOOK.format(name=folder))
        sr.list_plugins(plugins=[file])
        return sys.modules[f"sr_file_{package}"].Scaled()

    first = load("one", 2)
    load("one", 2)
    assert restored(first).encode(1, None) == [2]
    load("two", 3)
    with pytest.raises(sr.PluginError, match=r"one/plugin.*two/plugin"):
        first.stored()


def test_a_class_that_is_pickled_by_value_survives_many_jobs_and_an_edit(package):
    scaled = run(FACTORY, package).scaled
    jobs = []
    for factor in (2, 3):
        jobs += [cloudpickle.dumps(scaled(factor))] * 2
    worker = (
        "import pickle, sys; import scouting_sr as sr\n"
        "for job in pickle.load(sys.stdin.buffer):\n"
        "    print(*sr.Part.from_stored(pickle.loads(job).stored()).encode(1, None))"
    )
    output = subprocess.check_output([sys.executable, "-c", worker], input=cloudpickle.dumps(jobs))
    assert output.split() == [b"2", b"2", b"3", b"3"]
    # A result that comes back holds the class too.
    assert restored(cloudpickle.loads(jobs[-1])).encode(1, None) == [3]
