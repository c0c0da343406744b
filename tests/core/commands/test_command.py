"""Bad input, through the real command: a message, the right exit status, and nothing left behind."""

import json
from pathlib import Path

import pytest

from support.command import sr_command
from support.files import read, take, text, without, write


def test_the_stages_one_at_a_time():
    config = text("small.toml", "[Simulation]\nEvents = 600\n[training]\nepochs = 3")
    assert "toy simulation" in sr_command("prepare", "--object", "Electron", "--config", config).stderr
    assert "corrections, epoch 3 of 3" in sr_command("train", "runs/electron").stderr
    assert sr_command("evaluate", "runs/electron").stdout.splitlines()[-1] == "Report: runs/electron/report.html"
    assert "toy simulation" in Path("runs/electron/report.html").read_text()
    assert "--overwrite" in sr_command("run", "--object", "electron", status=2).stderr


def damage(path, start):
    content = bytearray(path.read_bytes())
    content[start : start + 50_000] = bytes(50_000)
    path.write_bytes(content)


BAD_FILES = {
    "matches no file": lambda path, events: None,
    "is empty": lambda path, events: path.touch(),
    "neither a ROOT nor a Parquet file": lambda path, events: text(path, "pt,eta\n1,2"),
    "is truncated": lambda path, events: path.write_bytes(write(path, events).read_bytes()[:90_000]),
    "is damaged": lambda path, events: damage(write(path, events), 300_000),
    "has no branch HLTJet_eta": lambda path, events: write(path, without(events, "HLTJet_eta")),
    "has no branch HLTCand_phi": lambda path, events: write(path, without(events, "HLTCand_phi")),
    "has no offline jet collection": lambda path, events: write(path, without(events, "Jet_*")),
    "too few pairs": lambda path, events: write(path, take(events, slice(20))),
    "look like MeV": lambda path, events: write(path, events | {"HLTJet_pt": events["HLTJet_pt"] * 1000}),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_bad_files(events, message):
    BAD_FILES[message](Path("bad [b].root"), events)
    error = sr_command("prepare", "--object", "jet", "bad [b].root", "--out", "run", status=1).stderr.split("Error: ")[
        1
    ]
    assert message in error
    assert "bad [b].root" in error
    assert len(error.splitlines()) == 2
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --object jett", "Did you mean 'jet'?\nChoose from: ecal_energy, electron"),
        ("run --object jet --config typo.toml", "typo.toml: training: unknown key 'epoch'. Did you mean 'epochs'?"),
        ("prepare --object jet --config papr", "Did you mean 'paper'?"),
        ("prepare --object jet x.root --layout nano", "neither a built-in layout nor a file"),
        ("prepare --object jet --offline x.root", "none was given"),
        ("prepare --object jet --workers 0", "Give 1 or more"),
        ("run --object jet --epochs -1", "training.epochs"),
        ("run --object jet --device tpu", "Choose from: auto, cpu"),
        ("run --object jet --backbone lstm", "edgeconv"),
        ("simulate --object jet --out typo.toml", "already exists"),
        ("run", "--object"),
    ],
)
def test_bad_usage(arguments, message):
    text("typo.toml", "[training]\nepoch = 3")
    assert message in sr_command(*arguments.split(), status=2).stderr
    assert [path.name for path in Path().iterdir()] == ["typo.toml"]


def test_simulate_and_plugin_list():
    sr_command("simulate", "--object", "jet", "--events", "7", "--out", "a folder/toy.root")
    assert len(read("a folder/toy.root")["HLTJet_pt"]) == 7
    listing = sr_command("plugin", "list").stdout
    assert "electron" in listing
    assert "BROKEN" not in listing


def test_schema():
    schema = json.loads(sr_command("schema", "--object", "jet", "--json").stdout)
    assert schema["required"] == ["pt", "eta", "phi"]
    assert schema["properties"]["pt"] | {"description": ""} == {
        "type": "number",
        "description": "",
        "unit": "GeV",
        "exclusiveMinimum": 0,
        "maximum": 14000,
    }
    assert "candidates" in schema["$defs"]
    assert "[electron.online]" in sr_command("schema", "--object", "electron").stdout


def test_a_second_object_type_is_not_silently_dropped(toy):
    done = sr_command("prepare", "--object", "jet", "--object", "electron", toy, status=2)
    assert "takes one --object" in done.stderr
