"""The lepton identifiers: their features, their exports, and bad input."""

import json
import math
import shutil
import subprocess

import awkward as ak
import numpy as np
import pytest
import xarray as xr
from sklearn.metrics import roc_auc_score

import scouting_sr as sr
from scouting_sr.plugins.lepton_id import ELECTRON_ID, MUON_ID
from support.files import IDS, SAMPLES, flat, needs_samples, only, read, take, text, without, write
from support.inside import gathered

TYPES = {"muon_id": MUON_ID, "electron_id": ELECTRON_ID}
MONOTONE = {"muon_id": {"chi2corr": -1}, "electron_id": {}}


@pytest.fixture(scope="module")
def files(home):
    return {name: sr.simulate(name, home / f"{name}.root", events=5000) for name in TYPES}


@pytest.fixture(scope="module")
def results(home, files):
    configs = {name: sr.Config(task={"monotone": MONOTONE[name], "efficiency": 0.9}) for name in TYPES}
    return {name: sr.run(name, files[name], out=home / name, epochs=25, config=configs[name]) for name in TYPES}


@pytest.fixture(scope="module")
def models(results):
    return {name: sr.load(result.folder) for name, result in results.items()}


def features(model, events):
    return gathered(model, events).rows


@needs_samples
@pytest.mark.parametrize("name", TYPES)
def test_the_features_are_the_samples_own(models, name):
    events = read(SAMPLES / "lepton" / f"{name[:-3]}.root")
    found = features(models[name], without(events, "Ref_*"))
    assert not found["flags"].any()
    for field in TYPES[name].task.inputs:
        np.testing.assert_allclose(found[field], events[f"Ref_{field}"], rtol=1e-4, atol=1e-12, err_msg=field)


def test_the_muon_features_are_those_of_a_loop(files, models):
    events = read(files["muon_id"], 60)
    found = features(models["muon_id"], events)
    absorbers = list(zip((12.8e3, 14.3e3, 15.8e3, 17.1e3, 18.3e3), (28, 53, 47.5, 47.5, 47.5), strict=True))
    for row, event in enumerate(ak.Array(events).to_list()):
        p, z = event["Track_p"], np.array(event["MuonHit_z"])
        used, chi2 = z[: len(z) if p > 6 else 2], 0
        scattering = [
            [sum((a - at) * (b - at) * (0.0136 / p) ** 2 * x0 for at, x0 in absorbers if at < min(a, b)) for a in used]
            for b in used
        ]
        for axis in "xy":
            hit, pad = np.array(event[f"MuonHit_{axis}"]), np.array(event[f"MuonHit_pad{axis.upper()}"])
            r = (hit - event[f"Track_{axis}"] - event[f"Track_t{axis}"] * (z - event["Track_z"]))[: len(used)]
            chi2 += r @ np.linalg.inv(scattering + np.diag(pad[: len(used)] ** 2 / 12)) @ r
            slope = np.polyfit(z, hit, 1, w=1 / pad)[0]
            assert found[f"dt{axis}SciFi"][row] == pytest.approx(slope - event[f"Track_t{axis}"], rel=1e-4)
        assert found["chi2corr"][row] == pytest.approx(chi2 / len(used), rel=1e-4)


@pytest.mark.parametrize(("name", "parameters"), [("muon_id", 511), ("electron_id", 565)])
def test_the_papers_networks_learn_and_the_report_is_right(results, models, name, parameters):
    metrics, test = results[name].metrics, xr.load_dataset(results[name].folder / "predictions.nc")
    assert sum(p.numel() for p in models[name].predictor.module.parameters()) == metrics["parameters"] == parameters
    for label, found in enumerate(metrics["backgrounds"].values(), 1):
        rows = np.isin(test.label, [0, label])
        assert found["network"]["auc"] == pytest.approx(roc_auc_score(test.label[rows] == 0, test.score[rows]))
        assert found["network"]["auc"] > max(found["cut"]["auc"] - 0.003, found["trees"]["auc"] - 0.01)
    assert metrics["working_point"]["classes"]["signal"]["efficiency"] == pytest.approx(0.9, abs=0.05)
    scan, best = metrics["scan"], max(metrics["scan"]["auc"])
    rungs = zip(scan["lipschitz"], scan["auc"], scan["error_from_best"], strict=True)
    assert metrics["lipschitz"] == min(k for k, auc, error in rungs if best - auc <= max(error, 0.01 * (1 - best)))
    assert metrics["bins"].keys() == {"p", "pt", "eta"}


def allen_inputs(name, found):
    def log(values):
        return np.log(np.maximum(np.abs(values.astype(float)), 1e-10))

    if name == "muon_id":
        return np.column_stack(
            [
                np.log10(found["chi2corr"]),
                np.log10(found["d2"]),
                *(log(found[n]) for n in ("dtxSciFi", "dtySciFi", "dtyVelo")),
            ]
        )
    return np.column_stack([found["eOverP"], found["eOverP3x3"], *(log(found[n]) for n in ("d2", "sxx", "syy", "sxy"))])


def allen(document, raw):
    """One track, as the trigger evaluates it."""
    layers = sorted((int(key.split(".")[-2]), key.removesuffix(".weight")) for key in document if ".weight" in key)
    x = start = [
        (v - low) / (high - low)
        for v, low, high in zip(raw, document["rescale_min"], document["rescale_max"], strict=True)
    ]
    assert document["n_features"] == len(x)
    for _, key in layers:
        x = [b + np.dot(row, x) for row, b in zip(document[f"{key}.weight"], document[f"{key}.bias"], strict=True)]
        x = [value for at in range(0, len(x), 2) for value in sorted(x[at : at + 2])]
    return 1 / (1 + math.exp(-x[0] - document["sigmanet.sigma"][0] * np.dot(document["constraints"], start)))


PROGRAM = """#include <cstdio>
#include "{name}.h"
int main() {{
  float x[sr_{name}::n_inputs];
  while (std::fread(x, sizeof x, 1, stdin)) std::printf("%.9g %d\\n", sr_{name}::score(x), sr_{name}::passed(x));
}}"""


@pytest.mark.parametrize("name", TYPES)
def test_the_friend_allens_json_and_the_header_agree(files, results, models, name):
    events = read(files[name], 1000)
    friend = read(sr.apply(write("blind.root", without(events, "Track_pdgId")), results[name].folder, "out")[0].output)
    score, passed, scored = (flat(friend[f"{TYPES[name].output_name}_{n}"]) for n in ("score", "passed", "corrected"))
    assert passed.dtype == bool
    assert not score[~scored].any()
    assert not passed[~scored].any()
    inputs, folder = allen_inputs(name, features(models[name], events))[scored], results[name].folder / "exports"
    document = json.loads((folder / "allen.json").read_text())
    np.testing.assert_allclose([allen(document, row) for row in inputs], score[scored], atol=1e-5)
    assert np.array_equal(passed, score > document["nominal_cut"])
    if not shutil.which("g++"):
        pytest.skip("g++ is not on the PATH")
    source = text("main.cpp", PROGRAM.format(name=name))
    subprocess.run(
        ["g++", "-std=c++11", "-O2", "-Wall", "-Wextra", "-Werror", "-I", folder, source, "-o", "main"], check=True
    )
    broken = np.where(np.eye(inputs.shape[1]), np.resize([np.nan, np.inf, -np.inf], inputs.shape[1]), inputs[0])
    printed = subprocess.check_output(["./main"], input=np.vstack([inputs, broken]).astype("f4").tobytes())
    found = np.array(printed.split(), float).reshape(-1, 2)
    np.testing.assert_allclose(found[:, 0], np.append(score[scored], np.zeros(len(broken))), atol=1e-5)
    assert np.array_equal(found[: len(inputs), 1], passed[scored])


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on the PATH")
def test_the_header_compiles_as_device_code(results):
    source = text(
        "kernel.cu",
        '#include "muon_id.h"\n__global__ void run(const float* x, float* y) { *y = sr_muon_id::score(x) + '
        "sr_muon_id::passed(x); }",
    )
    subprocess.run(
        ["nvcc", "-Werror", "all-warnings", "-ptx", "-I", results["muon_id"].folder / "exports", source], check=True
    )
    assert ".entry" in source.with_suffix(".ptx").read_text()


def test_no_certified_decision_flips(results, models):
    model, metrics = models["electron_id"], results["electron_id"].metrics["certificate"]
    test, rng = xr.load_dataset(results["electron_id"].folder / "predictions.nc"), np.random.default_rng(0)
    for shift, share in zip(metrics["shifts"], metrics["shares"]["all inputs at once"], strict=True):
        flipped = np.zeros(test.sizes["object"], bool)
        for _ in range(40):
            moved = {
                n: (test[n].values * (1 + shift * rng.choice([-1, 1], len(flipped)))).astype("f4")
                for n in ELECTRON_ID.task.inputs
            }
            flipped |= model.predict(sr.Batch({"objects": sr.Table(moved)}))["passed"] != test.passed.values
        assert 0 < share <= 1 - flipped.mean()
    assert flipped.any()
    lost = results["electron_id"].metrics["miscalibration"]["lost"]["energy scale"]
    assert lost["cut"][0] > 0.1 > 0 == lost["cut"][4]


def test_tracks_with_too_few_hits_or_the_wrong_stations(files, models):
    events = read(files["muon_id"], 400)
    events = take(take(events, events["Track_p"] > 10), slice(5))
    kept = ak.Array([[True] * 4, [True, False, False, False], [False] * 4, [True, True, True, False], [True] * 4])
    events |= {name: values[kept] for name, values in only(events, "MuonHit_*").items()}
    events["MuonHit_z"] = ak.where(np.arange(5) == 4, 15_270.0 + 0 * events["MuonHit_z"], events["MuonHit_z"])
    found = models["muon_id"].correct(ak.Array(events))[:, 0]
    assert found.corrected.to_list() == [True, False, False, False, False]
    assert found.flags.to_list()[1:] == [sr.Flag.INVALID, sr.Flag.INVALID, sr.Flag.NOT_SELECTED, sr.Flag.INVALID]
    assert found.score.to_list()[1:] == [0] * 4


def test_no_cells_and_a_zero_second_moment(files, models):
    events = read(files["electron_id"], 100)
    events = take(take(events, abs(events["Track_pdgId"]) == 11), slice(3))
    kept = ak.Array([[False] * 9, [n == 4 for n in range(9)], [n // 3 == 1 for n in range(9)]])
    events |= {name: values[kept] for name, values in only(events, "Cell_*").items()}
    events["Cell_energy"] = ak.where(events["Cell_crossed"], events["Track_p"], 0.1)
    found, shapes = models["electron_id"].correct(ak.Array(events))[:, 0], features(models["electron_id"], events)
    assert found.corrected.to_list() == [False, True, True]
    assert shapes["sxx"][1] == shapes["sxx"][2] == shapes["sxy"][2] == 0 < shapes["syy"][2]
    assert found.flags.to_list() == [sr.Flag.INVALID, sr.Flag.OUTSIDE_RANGE, sr.Flag.OUTSIDE_RANGE]
    assert np.isfinite(flat(found.score)).all()


def test_several_tracks_in_an_entry(files, models):
    events = read(files["muon_id"], 200)
    events["MuonHit_trackIdx"] = ak.broadcast_arrays(np.arange(200) % 4, events["MuonHit_x"])[0]
    joined = {
        name: ak.unflatten(values, np.full(50, 4)) for name, values in only(events, "Track_*", "MuonHit_*").items()
    }
    joined |= {name: ak.flatten(values, axis=2)[:, ::-1] for name, values in only(joined, "MuonHit_*").items()}
    joined |= take(only(events, *IDS), slice(50))
    expected = flat(models["muon_id"].correct(ak.Array(without(events, "*trackIdx"))).score)
    np.testing.assert_allclose(flat(models["muon_id"].correct(ak.Array(joined)).score), expected, atol=1e-6)
    from_one = joined | {"MuonHit_trackIdx": joined["MuonHit_trackIdx"] + 1}
    assert ak.all(models["muon_id"].correct(ak.Array(from_one)).flags & sr.Flag.BAD_PARTICLES.value)
    assert "a row of 'online'" in sr.validate(write("one.root", from_one), "muon_id").files[0].problems[0]
    with pytest.raises(sr.DataError, match="4 tracks, and the table muon_hits does not say whose"):
        models["muon_id"].correct(ak.Array(without(joined, "*trackIdx")))


def test_ready_made_features_very_unequal_classes_and_an_outlier(files, models):
    events = read(files["electron_id"])
    found = features(models["electron_id"], events)
    flat_file = only(events, "run", "event", "Track_p", "Track_eta", "Track_pdgId") | {
        n: found[n].copy() for n in ELECTRON_ID.task.inputs
    }
    flat_file["eOverP3x3"][:8] = 1e20
    rare = (abs(events["Track_pdgId"]) != 11) | (np.arange(5000) % 22 == 0)
    lines = "\n".join(f'{name} = "{name}"' for name in ELECTRON_ID.task.inputs)
    layout = text("l.toml", f'extends = "lepton"\n[electron_id.online]\n{lines}')
    result = sr.run(
        "electron_id",
        write("flat.root", take(flat_file, rare)),
        layout=layout,
        epochs=30,
        config=sr.Config(task={"lipschitz": 64}),
    )
    assert result.metrics["backgrounds"]["hadrons"]["network"]["auc"] > 0.98
    assert any("objects of the signal were trained on" in note for note in result.metrics["notes"])
    assert json.loads((result.folder / "exports" / "allen.json").read_text())["rescale_max"][1] < 3
    ready = write(
        "ready.root", without(events, "Cell_*", "*ShowerMax") | {n: found[n] for n in ELECTRON_ID.task.inputs}
    )
    for number, run in enumerate((result.folder, models["electron_id"].folder)):
        routes = [(ready, layout), (files["electron_id"], "lepton")]
        given, computed = (read(sr.apply(path, run, f"out{number}", layout=own)[0].output) for path, own in routes)
        assert ak.array_equal(given["SRElectronId_score"], computed["SRElectronId_score"])
    with pytest.raises(sr.DataError, match="no branch Track_xShowerMax"):
        sr.prepare("electron_id", "flat.root", out="other")


def test_a_missing_class(files, results):
    events = read(files["muon_id"], 1500)
    path = write("pions.root", take(events, abs(events["Track_pdgId"]) != 2212))
    with pytest.raises(sr.DataError, match=r"(?s)training split has \d+ signal, 0 protons, .*train_against"):
        sr.run("muon_id", path, epochs=1)
    config = sr.Config(task={"train_against": ["pions"], "lipschitz": 32})
    run = sr.train(sr.prepare("muon_id", path, config=config, out="pions"), epochs=2)
    tuned = sr.train(run, from_=run, out="tuned", epochs=1)
    assert list(sr.evaluate(tuned).metrics["backgrounds"]) == ["pions"]
    other = read(sr.simulate("muon_id", "other.root", events=300, seed=5))
    for species in (13, 2212):
        alone = write(f"{species}.root", take(other, abs(other["Track_pdgId"]) == species))
        assert "no ROC curve" in sr.evaluate(results["muon_id"].folder, alone).verdict
