"""Several object types in one run, and a second stage on top of them."""

import shutil
from collections import Counter

import awkward as ak
import numpy as np
import pytest
import xarray as xr

import scouting_sr as sr
from scouting_sr.core.io import sources
from support import nano
from support.files import IDS, assert_agree, collection, cut_flow, flat, only, pairs, read, take, without, write


@pytest.fixture(scope="module")
def sample(home):
    """Jets, muons and missing momentum, with too few taus and no other types."""
    events = read(sr.simulate("met", home / "every.root", events=2000))
    rare = {
        name: values[ak.broadcast_arrays(np.arange(2000) < 20, values)[0]]
        for name, values in only(events, "HLTTau_*").items()
    }
    return write(home / "some.root", without(events, "*Electron*", "*Photon*") | rare)


@pytest.fixture(scope="module")
def everything(home, sample):
    reads, read_chunks = Counter(), sources.Source._chunks

    def counted(source, names, size):
        for chunk in read_chunks(source, names, size):
            if source.path is not None:  # The copies that are kept for later stages are Parquet files.
                reads.update(dict.fromkeys(names, chunk.size))
            yield chunk

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sources.Source, "_chunks", counted)
        return sr.run("all", sample, out=home / "all", epochs=5, config=sr.Config(network={"head": 48})), reads


def test_all_trains_what_the_files_support_and_reads_them_once(everything):
    result, reads = everything
    assert list(result.metrics["objects"]) == ["jet", "muon", "met"]
    assert set(result.metrics["skipped"]) == {
        "electron",
        "photon",
        "tau",
        "supercluster",
        "ecal_energy",
        "muon_id",
        "electron_id",
    }
    assert "too few pairs" in result.metrics["skipped"]["tau"]
    # The identifiers alone are read beforehand, to find repeated events. The first generator jets show a simulation.
    assert {count for branch, count in reads.items() if branch not in (*IDS, "GenJet_pt")} == {2000}
    assert {"HLTMET_pt", "MET_pt", "HLTCand_pt"} <= reads.keys()
    assert 'href="met/report.html"' in result.report.read_text()
    assert {path.name for path in result.folder.iterdir()} == {
        "jet",
        "muon",
        "met",
        "run.json",
        "metrics.json",
        "report.html",
    }
    assert result.metrics["objects"]["met"]["loss"]["test"] < 0.9


def test_a_type_that_was_named_must_work(sample, everything):
    with pytest.raises(sr.DataError, match="finds online photon objects"):
        sr.run(["jet", "photon"], sample)
    with pytest.raises(sr.UsageError, match="muon_id has no configuration 'paper'"):
        sr.run(["jet", "muon_id"], sample, config="paper")
    with pytest.raises(sr.UsageError, match="met is a second stage"):
        sr.run("met", sample)
    with pytest.raises(sr.UsageError, match="--overwrite"):
        sr.run("all", sample, out=everything[0].folder)
    with pytest.raises(sr.UsageError, match="folder of several object types"):
        sr.run("jet", sample, out=everything[0].folder, overwrite=True)


def test_the_second_stages_inputs_are_the_first_stages_outputs(sample, everything):
    folder, events = everything[0].folder, ak.Array(read(sample))
    found, jets = pairs(folder / "met"), sr.load(folder / "jet").correct(events)
    change = ak.sum(jets.pt * np.cos(jets.phi) - events.HLTJet_pt * np.cos(events.HLTJet_phi), axis=1)
    np.testing.assert_allclose(found["jetChangePx"], change[found["meta.entry"]], atol=0.02)
    photons = ak.sum(events.HLTCand_pt * np.sin(events.HLTCand_phi) * (events.HLTCand_pdgId == 22), axis=1)
    np.testing.assert_allclose(found["photonsPy"], photons[found["meta.entry"]], atol=0.02)
    assert np.array_equal(found["count.particles"], flat(ak.num(jets) + ak.num(events.HLTMuon_pt))[found["meta.entry"]])


def test_apply_takes_the_parent_folder_and_orders_the_stages(sample, everything, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")  # So that two chunks are in hand at once.
    folder = shutil.copytree(everything[0].folder, "moved")
    written = read(sr.apply(sample, folder, "out", chunk_events=700)[0].output)
    assert {name.split("_")[0] for name in written} == {*IDS, "SRJet", "SRMuon", "SRMET"}
    met, predictions = collection(written, "SRMET"), xr.load_dataset("moved/met/predictions.nc")
    assert written["SRMET_pt"].ndim == 1
    np.testing.assert_allclose(met["pt"] * np.cos(met["phi"]), met["px"], atol=1e-3)
    assert_agree(
        "moved/met", take(met, predictions.entry.values), {n: predictions[f"{n}_corrected"] for n in ("px", "py")}
    )
    alone = read(sr.apply(sample, "moved/met", "alone")[0].output)
    assert_agree("moved/met", collection(alone, "SRMET"), met)
    assert_agree("moved/met", sr.load("moved/met").correct(ak.Array(read(sample))), met)
    assert sr.evaluate("moved/met", sample).metrics["counts"]["test"] == predictions.sizes["object"]


def test_another_first_stage_is_refused(sample, everything):
    folder = everything[0].folder
    other = sr.train(folder / "jet", out="other", epochs=0)
    with pytest.raises(sr.UsageError, match="was not trained on the model in other"):
        sr.load(folder / "met", models=other)
    with pytest.raises(sr.UsageError, match="holds no model that jet builds on"):
        sr.prepare("jet", sample, models=other)


def test_test_events_are_unseen_by_the_first_stage(sample, everything):
    """Under other numbers, the first stage's training events fall into any split."""
    folder, events = everything[0].folder, read(sample)
    run = sr.prepare("met", write("renumbered.root", events | {"event": events["event"] + 10**6}), models=folder)
    jets, met = pairs(folder / "jet"), pairs(run)
    assert not set(met["meta.entry"][met["split"] == 2]) & set(jets["meta.entry"][jets["split"] < 2])
    assert cut_flow(run)["events"]["of the test split that an earlier stage was trained on"] > 300


def test_the_other_types_in_scoutingnano(sample, everything):
    events = read(sample.with_name("every.root"), 600)
    branches = nano.scouting(events) | nano.offline(events) | only(events, "Photon_*", "Muon_*")
    branches |= nano.same(events, "HLTPhoton", "ScoutingPhoton", "pt eta phi r9 hOverE ecalIso") | nano.same(
        events, "MET", "PFMET", "pt phi"
    )
    branches |= nano.same(events, "HLTMuon", "ScoutingMuonVtx", "pt eta phi charge")
    branches |= {f"ScoutingMET_{f}": np.where(np.arange(600) < 30, -999, events[f"HLTMET_{f}"]) for f in ("pt", "phi")}
    path = write("monitor.root", branches)
    for name in ("photon", "muon"):
        assert len(pairs(sr.prepare(name, path))["pt"]) > 1000
    assert not sr.validate(path, "tau").ok
    met = sr.train(sr.prepare("met", path, models=sr.train("runs/muon", epochs=0)), epochs=0)
    assert len(pairs(met)["pt"]) == 570
    assert read(sr.apply(path, met, "out")[0].output)["SRMET_corrected"].tolist() == [False] * 30 + [True] * 570
