"""Later data: a split by time, staleness, and fine-tuning."""

import json
import shutil
from pathlib import Path

import awkward as ak
import numpy as np
import pytest

import scouting_sr as sr
from support.command import sr_command
from support.files import as_data, flat, model_json, pairs, read, take, text, without, write


@pytest.fixture(scope="module")
def later(home):
    """Other events, a month on."""
    events = as_data(read(sr.simulate(["jet", "electron"], home / "later.root", events=2000, seed=7)))
    return events | {"timestamp": events["timestamp"] + np.uint64(30 * 86_400 << 32), "run": events["run"] + 50}


def test_a_split_by_time_tests_on_the_latest_quarter(data, events):
    found = pairs(sr.prepare("jet", data, split="time"))
    assert found["time"][found["split"] < 2].max() < found["time"][found["split"] == 2].min()
    assert np.bincount(found["split"]) / len(found["split"]) == pytest.approx([0.5, 0.25, 0.25], abs=0.02)
    with pytest.raises(sr.UsageError, match="from other files or settings"):
        sr.prepare("jet", data)
    with pytest.raises(sr.DataError, match="clock that runs"):
        sr.prepare("jet", write("a.root", events | {"timestamp": events["timestamp"] * 0}), split="time", out="a")
    with pytest.raises(sr.UsageError, match="needs a clock"):
        sr.prepare(
            "jet",
            data,
            layout=text("l.toml", 'extends = "replay"\n[event]\ntime = false\nrun = false'),
            split="time",
            out="b",
        )


def test_a_drift_makes_a_model_stale_and_fine_tuning_mends_it(electron_run, data, later):
    copy = shutil.copytree(electron_run, "copy")
    weeks = [sr.evaluate(copy, write(f"week{n}.root", take(later, slice(n, None, 2)))) for n in (0, 1)]
    assert [week.stale for week in weeks] == [False, False]

    drifted = write(
        "drifted.root", later | {name: later[name] * 0.96 for name in ("HLTElectron_pt", "HLTElectron_energy")}
    )
    done = sr_command("evaluate", electron_run, drifted, "--out", "drifted", status=3)
    assert "The model is stale: the median response (all objects) has moved by -" in done.stdout
    found = json.loads(Path("drifted/metrics.json").read_text())
    task, state = sr.load(electron_run).declaration.task, model_json(electron_run)["state"]
    assert found["stale"] is True
    assert "the median response" not in task.staleness(state, found, 0.06).verdict

    sr.prepare("electron", drifted, out="tuned")
    sr_command("train", "tuned", "--from", electron_run, "--epochs", 6)
    tuned, afresh = model_json("tuned"), model_json(sr.train("tuned", out="afresh", epochs=1))
    assert tuned["start"] == sr.load(electron_run).hash
    assert tuned["history"]["validation"][0] < 0.7 * afresh["history"]["validation"][0]
    corrected = sr.load("tuned").correct(ak.Array(read(drifted)))
    both = (ak.num(later["Electron_pt"]) == 2) & (ak.num(corrected) == 2)
    assert np.median(flat(corrected.energy[both] / later["Electron_energy"][both])) == pytest.approx(1, abs=0.007)
    assert ak.mean(corrected.flags & sr.Flag.OUTSIDE_PERIOD.value > 0) < 0.01
    seen = pairs(electron_run)
    old = write("old.root", take(read(data), np.unique(seen["meta.entry"][seen["split"] == 0])))
    with pytest.raises(sr.DataError, match="trained on the events of all"):
        sr.evaluate("tuned", old)


def test_fine_tuning_refuses_what_does_not_fit(jet_run, electron_run, data, later):
    with pytest.raises(sr.DataError, match=r"trained on the events of .* of these test pairs"):
        sr.train(sr.prepare("jet", data, split="time", out="a"), from_=jet_run)
    with pytest.raises(sr.UsageError, match="another object type"):
        sr.train("a", from_=electron_run)
    with pytest.raises(sr.DataError, match=r"differ in what they have: objects\.rho"):
        sr.train(sr.prepare("jet", write("b.root", without(later, "HLT_rho")), out="b"), from_=jet_run)
    assert not Path("b/model").exists()
