"""Files made by others."""

import json

import pytest
import uproot

import scouting_sr as sr
from support.files import SAMPLES, cut_flow, needs_samples, pairs, read, without, write

pytestmark = needs_samples
MONITOR = SAMPLES / "monitor" / "monitor_like.root"


def real(name):
    return SAMPLES / "real" / f"{name}.root"


def test_the_replay_sample_has_its_published_numbers_of_pairs():
    jets = pairs(sr.prepare("jet", SAMPLES / "replay"))
    paper = (jets["pt"] > 20) & (abs(jets["eta"]) < 2.5) & (jets["nCharged"] >= 3) & (jets["electronDistance"] > 0.4)
    assert paper.sum() == pytest.approx(32_752, abs=30)  # That count lets two jets share an offline one.
    assert len(pairs(sr.prepare("electron", SAMPLES / "replay", config="paper"))["pt"]) == 23_438
    masked = sr.prepare("electron", SAMPLES / "replay", lumi_mask=SAMPLES / "real" / "golden_2012.json", out="masked")
    assert cut_flow(masked)["events"]["outside the luminosity mask"] == 30_000 - 20_748


def test_real_trigger_jets_lose_their_bias_and_an_empty_file_gets_a_friend():
    result = sr.run("jet", real("nanoaod_v5"))
    pt = result.metrics["targets"]["pt"]
    assert abs(pt["corrected"]["bias"]) < abs(pt["online"]["bias"]) / 2
    assert pt["corrected"]["mae"] < pt["online"]["mae"]
    assert uproot.open(sr.apply(real("nano_dy_empty"), result.folder, "out")[0].output)["Events"].num_entries == 0
    tree, ntuple = (
        read(outcome.output) for outcome in sr.apply([real("nano_dy"), real("nano_dy_rntuple")], result.folder, "out")
    )
    assert tree["SRJet_pt"].tolist() == ntuple["SRJet_pt"].tolist()


def test_real_electrons_are_data_and_are_not_harmed():
    assert sr.validate(real("data2023_dielectron"), "electron").files[0].simulation is False
    for views in sr.run("electron", real("data2023_dielectron")).metrics["targets"].values():
        assert all(views["corrected"][key] <= views["online"][key] for key in ("mae", "rms"))


@pytest.mark.parametrize("name", ["jet", "electron"])
@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("nano_dy", "too few pairs"),
        ("nano_dy_rntuple", "too few pairs"),
        ("nano_dy_empty", "has no events"),
        ("scouting_nano", "has no offline"),
    ],
)
def test_files_that_cannot_train_say_why(file, message, name):
    with pytest.raises(sr.DataError, match=message):
        sr.prepare(name, real(file))
    assert sr.validate(real(file), name).ok == (file != "nano_dy_empty")


def test_every_type_trains_on_real_trigger_objects_or_says_why_not():
    result = sr.run("all", real("nanoaod_v5"))
    assert len(result.metrics["objects"]) + len(result.metrics["skipped"]) == 10
    for name, reason in result.metrics["skipped"].items():
        elsewhere = name in ("supercluster", "ecal_energy", "muon_id", "electron_id")
        assert ("No built-in layout" if elsewhere else "too few pairs") in reason
    for found in result.metrics["objects"].values():
        assert all(views["corrected"]["mae"] <= views["online"]["mae"] for views in found["targets"].values())


def test_the_monitoring_stream_trains_and_its_model_applies_to_scoutingnano():
    full = sr.train(sr.prepare("jet", MONITOR), epochs=10)
    assert min(json.loads((full / "model/model.json").read_text())["history"]["validation"][:11]) < 0.85
    central = write("central.root", without(read(MONITOR), "ScoutingPFCandidate_*", "ScoutingTrack_*"))
    run = sr.train(sr.prepare("jet", central, out="central"), epochs=5)
    (outcome,) = sr.apply(real("scouting_nano"), run, "out", allow_other_kind=True)
    assert outcome.counts["SRJet"]["corrected"] == 447
