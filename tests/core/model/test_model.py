"""Stored models, and their export."""

import json
import shutil
from pathlib import Path

import awkward as ak
import numpy as np
import onnxruntime
import pytest
import xarray as xr

import scouting_sr as sr
from scouting_sr.core.model import onnx
from support.command import sr_command
from support.files import PROJECT, assert_agree, collection, flat, pairs, read, take, without, write


def replace_in(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new, 1))


DAMAGE = {
    "weights cut": (
        "truncated, edited",
        lambda m: (m / "model.safetensors").write_bytes((m / "model.safetensors").read_bytes()[:-8]),
    ),
    "weights edited": (
        "truncated, edited",
        lambda m: (m / "model.safetensors").write_bytes((m / "model.safetensors").read_bytes()[:-1] + b"\1"),
    ),
    "weights gone": ("cannot be read", lambda m: (m / "model.safetensors").unlink()),
    "manifest cut": (
        "truncated or damaged",
        lambda m: (m / "model.json").write_bytes((m / "model.json").read_bytes()[:900]),
    ),
    "manifest edited": ("has been edited", lambda m: replace_in(m / "model.json", b'"radius": 0.5', b'"radius": 0.4')),
    "newer": (
        "format version 3.*\nUpgrade",
        lambda m: replace_in(m / "model.json", b'"format_version": 2', b'"format_version": 3'),
    ),
    "absent": ("holds no trained model", shutil.rmtree),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_model_is_refused(jet_run, kind):
    message, damage = DAMAGE[kind]
    damage(shutil.copytree(jet_run / "model", Path("run/model")))
    with pytest.raises(sr.DataError, match=message):
        sr.load("run")


def test_what_format_1_wrote_still_opens():
    stored = Path(shutil.copytree(PROJECT / "tests" / "data" / "format1", "stored"))
    run, source = stored / "run", stored / "toy.root"
    friend = sr.read_with_friend(source, stored / "toy_sr.root")
    corrected = sr.load(run).correct(friend)
    assert not ak.array_equal(corrected.pt, friend.HLTJet_pt)
    assert_agree(
        run,
        {name: flat(corrected[name]) for name in corrected.fields},
        collection(read(stored / "toy_sr.root"), "SRJet"),
    )
    metrics = json.loads((run / "metrics.json").read_text())
    assert xr.load_dataset(run / "predictions.nc").sizes["object"] == metrics["counts"]["test"]
    assert sr.evaluate(run, out="again").metrics["loss"] == pytest.approx(metrics["loss"], abs=1e-4)


def test_other_line_ends_do_not_count_as_an_edit(jet_run):
    path = shutil.copytree(jet_run / "model", Path("model")) / "model.json"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert sr.load("model").hash == sr.load(jet_run).hash


def test_changed_code_is_caught_by_the_reference_values(jet_run, monkeypatch):
    monkeypatch.setattr(sr.Log, "encode", lambda self, x, xp: [xp.log10(xp.clip(x, 0.05, None))])
    with pytest.raises(sr.DataError, match="no longer gives its reference values"):
        sr.load(jet_run)


@pytest.mark.parametrize("name", ["Jet", "Electron"])
def test_onnx_agrees_with_the_friend_and_its_reference_values(name, data, request):
    run = request.getfixturevalue(f"{name.lower()}_run")
    assert sr_command("export", run, "--out", "onnx").stderr == ""
    description, reference = (json.loads(Path("onnx", f"{n}.json").read_text()) for n in ("description", "reference"))
    session = onnxruntime.InferenceSession("onnx/model.onnx")
    types = {item["name"]: item["dtype"] for item in description["inputs"]}
    assert list(types) == [item.name for item in session.get_inputs()]

    def infer(inputs):
        found = session.run(None, {key: np.array(inputs[key], float).astype(dtype) for key, dtype in types.items()})
        return dict(zip([item["name"] for item in description["outputs"]], found, strict=True))

    for case in reference["cases"]:
        assert_agree(run, infer(case["inputs"]), case["outputs"])
    offsets = [case["inputs"]["particles_offsets"] for case in reference["cases"]]
    assert {(0, 0), (0, 1), (0, 15), (0, 80)} <= set(map(tuple, offsets))
    assert {len(bounds) - 1 for bounds in offsets} == {1, 7}

    stored = {table: ak.from_parquet(next(run.glob(f"dataset/test/{table}/*"))) for table in ("objects", "particles")}
    inputs = {f"{table}_{field}": rows[field] for table, rows in stored.items() for field in rows.fields}
    found = infer(inputs | {"particles_offsets": np.cumsum([0, *inputs["objects_count.particles"]])})
    written = read(sr.apply(data, run, "out")[0].output)
    rows = np.cumsum([0, *ak.num(written[f"SR{name}_pt"])])[inputs["objects_meta.entry"]] + np.array(
        inputs["objects_meta.row"]
    )
    expected = take(collection(written, f"SR{name}"), rows)
    assert_agree(run, found, expected)
    np.testing.assert_allclose(found["pt"], expected["pt"], rtol=1e-3)


def test_a_model_without_a_cloud_exports_and_a_wrong_graph_is_not_written(data, monkeypatch):
    run = sr.train(sr.prepare("jet", write("a.root", without(read(data), "HLTCand_*"))), epochs=3)
    assert "count.particles" not in pairs(run)
    graph = sr.export(run, "good").read_bytes()
    with pytest.raises(sr.UsageError, match="--overwrite"):
        sr.export(run, "good")
    other = sr.load(sr.train(run, out="other", epochs=3, seed=1))
    with pytest.raises(sr.DataError, match="differs from the model"):
        onnx.check_onnx(other, graph)


@pytest.mark.parametrize("backbone", ["edgeconv", "transformer"])
def test_the_other_backbones_learn_and_export(electron_run, backbone):
    run = sr.train(electron_run, out="run", backbone=backbone, epochs=4)
    assert sr.load(run).manifest.history["validation"][4] < 0.7
    assert sr.export(run, "onnx").with_name("scale_uncertainty.json").exists()
