"""Declaring, loading and checking plugins."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import torch

import scouting_sr as sr
from scouting_sr.core.commands.plugin_tools.check import CHECKS
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.plugins.electron import ELECTRON
from scouting_sr.plugins.muon import MUON
from support import counting, warm
from support.command import sr_command
from support.files import model_json, read, text


@pytest.mark.parametrize("declaration", Registry().types, ids=lambda declaration: declaration.name)
def test_built_in_plugins_pass_every_check(declaration):
    if hasattr(declaration.task, "pretraining"):  # It is slow, and tests/test_ecal.py has it.
        declaration = declaration.replace(task=declaration.task.replace(pretraining=0))
    results = sr.check_plugin(declaration)
    assert len(results) == (len(CHECKS) if declaration.learns else 2)
    assert [(result.name, result.detail) for result in results if not result.passed or result.detail] == []


class Forgetful(sr.Part):
    _hidden: float = 1.0

    def encode(self, x, xp):
        return [x * self._hidden]


class WrongInverse(sr.SignedLog):
    def shift(self, value, step, xp):
        return value + step


class FirstCandidate(sr.ParticleSum):
    def compute(self, objects, events):
        return np.append(events["candidates"]["pt"], 0)[events["candidates"].offsets[objects.owners]]


class OverHardest(sr.ParticleSum):
    def compute(self, objects, events):
        return objects["pt"] / events["candidates"]["pt"].max()


class BatchCentred(sr.Part):
    def encode(self, x, xp):
        return [x - x.mean()]


class OnlyInPython(sr.Part):
    def encode(self, x, xp):
        return [-x if torch.compiler.is_exporting() else x]


class Noise(type(MUON.simulator)):
    def reconstruct(self, rng, primaries, collisions):
        blurred = {name: primaries[name] * (1 + rng.normal(0, 0.002, primaries.size)) for name in ("pt", "eta", "phi")}
        return {"online": primaries.with_columns(**blurred), "offline": primaries}


def with_input(transform):
    return MUON.replace(fields=MUON.fields | {"charge": MUON.fields["charge"].replace(input=transform)})


def forgetful():
    transform = Forgetful()
    transform._hidden = 2.0
    return with_input(transform)


class Leaky(sr.Residuals):
    def label(self, batch, partners, events):
        batch.objects.columns["trackIso"] = events["offline"]["pt"][partners]
        return super().label(batch, partners, events)


BROKEN = {
    "declaration": (forgetful, "not the same after being stored"),
    "inverses": (lambda: MUON.replace(task=MUON.task.replace(targets={"pt": WrongInverse()})), "does not invert"),
    "no_leak": (
        lambda: MUON.replace(task=Leaky(**dict(MUON.task))),
        "objects.trackIso changes with the offline values",
    ),
    "order": (lambda: MUON.replace(features={"first": FirstCandidate(value="pt")}), "the order of the particles"),
    "companions": (lambda: with_input(BatchCentred()), "the other objects in the batch"),
    "empty": (lambda: MUON.replace(features={"ratio": OverHardest(value="pt")}), "zero-size array"),
    "learns": (lambda: MUON.replace(simulator=Noise()), "A short training"),
    "routes": (lambda: with_input(OnlyInPython()), "differs from the model"),
}


@pytest.mark.parametrize("check", CHECKS)
def test_each_check_catches_a_broken_plugin(check):
    make, message = BROKEN[check]
    (result,) = sr.check_plugin(make(), only=[check])
    assert not result.passed
    assert message in result.detail


class Bare:
    def match(self, online, offline, radius): ...


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda: {"task": MUON.task.replace(targets={"ptt": sr.SignedLog()})},
            "the target 'ptt' is not a field. Did you mean 'pt'",
        ),
        (lambda: {"task": MUON.task.replace(derived={"pt": "eta"})}, "both a target and a derived output"),
        (lambda: {"task": MUON.task.replace(together=(("pt", "mass"),))}, "'mass' in `together`"),
        (lambda: {"task": MUON.task.replace(match=sr.Nearest(within=1, on=("eta", "charge")))}, "required=True"),
        (lambda: {"regions": {"hard": "ptt > 3"}}, "the region 'hard' reads 'ptt'"),
        (lambda: {"selection": "pt >"}, "the selection: .* cannot be parsed"),
        (lambda: {"cloud": sr.Cone}, r"cloud: Cone is a class; write Cone\(\)"),
        (lambda: {"cloud": sr.Log()}, "Log is not a CloudBuilder; give it: build"),
        (lambda: {"cloud": Bare()}, "must derive from scouting_sr.Part"),
        (lambda: {"features": {"rho": sr.Distance(to="x")}}, "'rho' is reserved"),
        (lambda: {"api_version": 2}, "plugin API 2"),
        (lambda: {"collection": "SR_Muon"}, "letters and digits"),
        (lambda: {"clouds": None}, "unknown key 'clouds'. Did you mean 'cloud'"),
    ],
)
def test_mistakes_in_a_declaration(change, message):
    with pytest.raises(sr.PluginError, match=f"The declaration of 'muon' is wrong: .*{message}"):
        MUON.replace(**change())


def installed(name, code):
    """A package and its entry point, in a folder for PYTHONPATH."""
    Path(f"site/{name}-1.dist-info").mkdir(parents=True)
    text(f"site/{name}-1.dist-info/METADATA", f"Name: {name}\nVersion: 1")
    text(f"site/{name}-1.dist-info/entry_points.txt", f"[scouting_sr]\n{name} = {name}")
    text(f"site/{name}.py", code)
    return os.environ | {"PYTHONPATH": "site"}


HOOK = (
    "import scouting_sr as sr\nfrom scouting_sr.plugins.muon import MUON\n{}\n@sr.hookimpl\ndef sr_object_types():\n "
    "   return [{}]"
)


def test_broken_and_duplicate_plugins_do_not_stop_the_others():
    installed("crash", "import no_such_module")
    installed("misspelt", HOOK.format("", "MUON").replace("def sr_object_types", "def sr_objects"))
    installed("wrong", HOOK.format("", "MUON.replace(name='wrong', cloud=sr.Cone(radius=-1))"))
    environment = installed("twin", HOOK.format("", "MUON"))
    listing = " ".join(sr_command("plugin", "list", env=environment).stdout.split())
    for message in ("No module named 'no_such_module'", "unknown hook 'sr_objects'", "Cone: radius", "declared twice"):
        assert message in listing
    assert "'crash' (crash 1) is broken" in sr_command("schema", "--object", "crash", status=2, env=environment).stderr
    assert "declared by both" in sr_command("schema", "--object", "muon", status=2, env=environment).stderr
    sr_command("schema", "--object", "jet", env=environment)


def test_a_plugin_file_and_a_model_that_loses_it():
    code = "class Mine(sr.Difference): pass\ntask = MUON.task.replace(targets={'phi': Mine()})"
    plugin = text("my plugin.py", HOOK.format(code, "MUON.replace(name='mine', task=task)"))
    layout = text(
        "l.toml", 'extends = "replay"\n' + (MUON.layouts / "replay.toml").read_text().replace("[muon.", "[mine.")
    )
    path = sr.simulate("muon", "m.root", events=500)
    sr_command("prepare", "--object", "mine", path, "--plugin", plugin, "--layout", layout, "--workers", 1)
    sr_command("train", "runs/mine", "--epochs", 1, "--plugin", plugin)
    assert "--plugin" in sr_command("apply", path, "--model", "runs/mine", "--out", "out", status=2).stderr


def test_a_part_is_found_however_its_file_was_loaded():
    plugin = text("mine.py", HOOK.format("class Own(sr.Difference): pass", "MUON.replace(name='own')"))
    sr.simulate("muon", "m.root", events=500)
    script = (
        "import mine, scouting_sr as sr; d = mine.MUON.replace(task=mine.MUON.task.replace(targets={'phi': "
        "mine.Own()}))"
    )
    subprocess.run([sys.executable, "-c", f"{script}; sr.prepare(d, 'm.root', out='run')"], check=True)
    sr_command("train", "run", "--epochs", 0, "--plugin", plugin)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda table: (table, table), "something other than named tables"),
        (lambda table: {"hlt": table}, "keys from: event, online, offline"),
        (
            lambda table: {"online": table.with_columns(normChi2=table["pt"][1:])},
            r"online.normChi2 the shape \(5999,\), for 6000 rows",
        ),
        (lambda table: {"online": table, "offline": table}, "does not give these targets on both sides: ..normChi2"),
    ],
)
def test_mistakes_in_a_simulator(result, message, monkeypatch):
    monkeypatch.setattr(Noise, "reconstruct", lambda self, rng, primaries, collisions: result(primaries))
    task = MUON.task.replace(targets={"pt": sr.SignedLog(), "normChi2": sr.Difference()})
    (check,) = sr.check_plugin(MUON.replace(simulator=Noise(), task=task), only=["declaration"])
    assert re.search(message, check.detail)


def test_a_model_says_when_its_plugin_has_changed_or_gone(data, caplog):
    for declaration, message in (
        (ELECTRON.replace(cloud=None), "has changed"),
        (ELECTRON.replace(name="gone", layouts=None), "is not installed"),
    ):
        layout = text(
            "l.toml",
            'extends = "replay"\n'
            + (ELECTRON.layouts / "replay.toml").read_text().replace("[electron.", f"[{declaration.name}."),
        )
        model = sr.load(sr.train(sr.prepare(declaration, data, layout=layout), epochs=0))
        assert message in caplog.text
        assert model.declaration.fingerprint() == declaration.fingerprint()


def test_the_model_of_a_derived_type_needs_no_plugin(data):
    run = sr.train(sr.prepare(ELECTRON.replace(name="derived"), data), epochs=0)
    friend = read(sr.apply(data, run, "out")[0].output)
    assert ak.array_equal(ak.num(friend["SRDerived_pt"]), ak.num(read(data)["HLTElectron_pt"]))


@pytest.mark.parametrize("options", ["", "--like muon", "--backbone"])
def test_a_new_package_passes_its_own_test(options):
    assert "sr plugin check fat_thing" in sr_command("plugin", "new", "Fat_Thing", *options.split()).stdout
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        "site",
        "./fat_thing",
    ]
    subprocess.run(pip, check=True, capture_output=True)
    environment = os.environ | {"PYTHONPATH": str(Path("site").absolute())}
    done = warm.python("import pytest; pytest.main()", "-q", "fat_thing/tests", env=environment)
    assert f"{len(CHECKS)} passed" in done.stdout, done.stdout


@pytest.mark.parametrize("name", ["jet", "all", "event", "none", "2x", "a-b", "../x", 'x"', "a__b", "", "here"])
def test_names_that_a_new_plugin_cannot_have(name):
    Path("here").mkdir()
    with pytest.raises(sr.UsageError):
        sr.new_plugin(name)
    assert [path.name for path in Path().rglob("*")] == ["here"]


def test_another_task_goes_through_the_same_pipeline(data):
    config = sr.Config(training={"epochs": 6, "learning_rate": 0.1, "weight_decay": 0})
    result = sr.run(counting.ACTIVITY, data, layout=counting.write_layout("l.toml"), config=config)
    assert "Counted." in result.report.read_text()
    assert result.metrics["loss"]["test"] < 0.3
    assert model_json(result.folder)["history"]["phase"] == ["offset"] * 7 + ["slope"] * 7
    counts = read(sr.apply(data, result.folder, "out")[0].output)["SRActivity_count"]
    assert ak.all(counts == 2)
    assert ak.to_numpy(counts).dtype == np.int32
    assert (
        json.loads(sr.export(result.folder, "onnx").with_name("description.json").read_text())["inputs"][0]["name"]
        == "objects_total"
    )
