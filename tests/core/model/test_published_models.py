"""A model folder is all that `apply` needs, and holds nothing private."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import scouting_sr as sr
from support.files import assert_agree, collection, flat, read, text, write


def test_a_model_holds_no_real_object(jet_run, data):
    reference = safetensors.numpy.load_file(jet_run / "model" / "reference.safetensors")
    events = read(data)
    jets = np.column_stack([flat(events[f"HLTJet_{field}"]) for field in ("pt", "eta", "phi")])
    stored = np.column_stack([reference[f"objects_{field}"] for field in ("pt", "eta", "phi")])
    assert len(stored) == 7
    assert not np.isclose(stored[:, None], jets, rtol=1e-3, atol=1e-3).all(axis=2).any()
    real_directions = {
        direction
        for name in ("HLTCand", "HLTPixelTrack")
        for direction in zip(flat(events[f"{name}_eta"]).tolist(), flat(events[f"{name}_phi"]).tolist(), strict=True)
    }
    stored_directions = set(zip(reference["particles_eta"].tolist(), reference["particles_phi"].tolist(), strict=True))
    assert len(stored_directions) > 50
    assert not stored_directions & real_directions


def test_the_invented_particles_lie_round_their_objects(jet_run):
    """Otherwise their relative features would all be clipped, and a change to them would go unnoticed."""
    batch, _ = sr.load(jet_run).reference_values()
    particles = batch.inputs["particles"]
    assert np.abs(particles["eta"] - batch.objects["eta"][particles.owners]).max() < 0.6


@pytest.fixture(scope="module")
def stages(home):
    """A muon model and a MET model on top of it, made with absolute paths throughout."""
    folder = home / "private_analysis"
    path = sr.simulate("met", folder / "met.root", events=600)
    layout = text(folder / "mine.toml", 'extends = "replay"')
    runs = np.unique(read(path)["run"]).tolist()
    mask = text(folder / "golden.json", json.dumps({run: [[0, 10**6]] for run in runs}))
    options = {"layout": layout, "lumi_mask": mask}
    muon = sr.train(sr.prepare("muon", path, out=folder / "muon", **options), epochs=10)
    sr.train(sr.prepare("met", path, out=folder / "met", models=muon, **options), epochs=5)
    return folder


def test_full_paths_are_in_the_run_folder_and_not_in_the_model(stages):
    assert str(stages / "met.root") in (stages / "met" / "run.json").read_text()
    files = [path for path in (stages / "met" / "model").rglob("*") if path.is_file()]
    assert not [path for path in files if b"private_analysis" in path.read_bytes()]
    assert sr.load(stages / "met").manifest.origin.files[0].name == "met.root"


def test_a_later_stage_outlives_its_first_stage(stages):
    source = write("events.root", read(stages / "met.root", 100))
    before = collection(read(sr.apply(source, stages / "met", "before")[0].output), "SRMET")
    published = shutil.copytree(stages / "met" / "model", Path("published"))
    old_muons = collection(read(sr.apply(source, stages / "muon", "muons")[0].output), "SRMuon")

    sr.train(stages / "muon", epochs=0, overwrite=True)
    both = read(sr.apply(source, [stages / "met", stages / "muon"], "both")[0].output)
    assert_agree(stages / "met", collection(both, "SRMET"), before)
    assert not np.array_equal(collection(both, "SRMuon")["ptErr"], old_muons["ptErr"])

    shutil.rmtree(stages / "muon")
    assert_agree(stages / "met", collection(read(sr.apply(source, published, "alone")[0].output), "SRMET"), before)
    again = sr.train(stages / "met", out="again", epochs=1)
    assert sr.apply(source, again, "again_out")[0].status == "written"
