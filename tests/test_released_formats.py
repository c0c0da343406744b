"""What version 0.1.0 wrote still opens, and gives the same outputs."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import uproot

import scouting_sr as sr
from support.files import PROJECT, flat, read

RELEASED = PROJECT / "tests" / "data" / "format1" / "all_types"
MODELS = {
    "objects": [
        *(f"models/{name}" for name in ("jet", "electron", "photon", "muon", "tau", "met")),
        "PaperJet=models/jet_paper",
        "TransformerJet=models/jet_transformer",
    ],
    "ecal": ["models/supercluster", "models/ecal_energy", "Alone=models/ecal_energy_mustache", "Mustache=mustache"],
    "muon_id": ["models/muon_id"],
    "electron_id": ["models/electron_id"],
}


@pytest.fixture(autouse=True)
def _in_a_copy(_in_scratch_folder):
    shutil.copytree(RELEASED, Path.cwd(), dirs_exist_ok=True)


def assert_same_branches(found, expected):
    for name, values in expected.items():
        values = flat(values)
        if values.dtype.kind == "f":
            tolerance = 1e-4 * np.nanstd(values) if np.isfinite(values).any() else 0
            np.testing.assert_allclose(flat(found[name]), values, rtol=2e-4, atol=tolerance, err_msg=name)
        else:
            np.testing.assert_array_equal(flat(found[name]), values, err_msg=name)


@pytest.mark.parametrize("source", MODELS)
def test_released_models_give_the_released_friends(source):
    (outcome,) = sr.apply(f"{source}.root", MODELS[source], "again", device="cpu")
    assert_same_branches(read(outcome.output), read(f"friends/{source}_sr.root"))


@pytest.mark.parametrize("friend", [*(f"{source}_sr.root" for source in MODELS), "objects_sr.parquet"])
def test_released_friends_open_beside_their_sources(friend):
    source = friend.rpartition("_sr")[0]
    events = sr.read_with_friend(f"{source}.root", f"friends/{friend}")
    assert_same_branches(events, read(f"friends/{source}_sr.root"))


def test_a_released_second_stage_finds_its_first_stages():
    (outcome,) = sr.apply("objects.root", "models/met", "again", device="cpu")
    released = read("friends/objects_sr.root")
    assert_same_branches(read(outcome.output), {name: released[name] for name in released if "SRMET" in name})


def test_a_released_dataset_can_be_trained_on():
    run = sr.train("datasets/met", epochs=2, device="cpu")
    (outcome,) = sr.apply("objects.root", run, "again", device="cpu")
    assert np.isfinite(flat(read(outcome.output)["SRMET_pt"])).sum() == 40


def test_the_released_files_hold_no_absolute_path():
    texts = [path.read_text() for path in RELEASED.rglob("*.json")]
    texts += [str(uproot.open(friend)["sr_provenance"]) for friend in RELEASED.glob("friends/*.root")]
    assert len(texts) > 20
    assert not [text for text in texts if '"/' in text]
