"""The `scoutingnano` and `trigobj` layouts, with the traps of those files."""

import awkward as ak
import numpy as np
import pytest

import scouting_sr as sr
from support import nano
from support.files import IDS, cut_flow, flat, manifest, model_json, only, pairs, read, take, text, without, write

CLOUD = ("ScoutingPFCandidate_*", "ScoutingTrack_*")


@pytest.fixture
def monitor(events):
    return nano.scouting(events) | nano.offline(events)


def online_value(events, found, branch):
    return flat(events[branch][found["meta.entry"]][ak.singletons(found["meta.row"])])


@pytest.mark.parametrize(
    ("first", "source", "collection", "factor"),
    [
        (False, None, "ScoutingPFJet", 1),
        (False, "scoutingpfjetrecluster", "ScoutingPFJetRecluster", 0.9),
        (True, None, "ScoutingJet", 0.9),
    ],
)
def test_jets_of_every_generation(events, first, source, collection, factor):
    path = write("m.root", nano.scouting(events, first_generation=first) | nano.offline(events))
    run = sr.prepare("jet", path, source=source)
    found, origin = pairs(run), manifest(run)["origin"]
    assert (origin["layout"]["name"], origin["online"]["tables"]["online"]["collection"]) == (
        "scoutingnano",
        collection,
    )
    for field in ("pt", "chargedEF", "neutralEF", "photonEF", "nCharged"):
        expected = online_value(events, found, f"HLTJet_{field}") * (factor if field == "pt" else 1)
        np.testing.assert_allclose(found[field], expected, rtol=1e-5, atol=1e-6)
    assert np.array_equal(found["rho"], flat(events["HLT_rho"][found["meta.entry"]]))
    assert np.array_equal(found["nVertices"], flat(events["HLT_nVertices"][found["meta.entry"]]))
    np.testing.assert_allclose(found["time"], found["meta.run"] + found["meta.lumi"] / 1e4, rtol=1e-15)


def test_the_target_is_the_raw_jet_unless_asked_and_the_model_records_it(monitor):
    path = write("m.root", monitor)
    raw, corrected = (sr.prepare("jet", path, target=target, out=str(target)) for target in (None, "Jet"))
    np.testing.assert_allclose(pairs(corrected)["label.pt"], 1.25 * pairs(raw)["label.pt"], rtol=1e-6)
    origin = model_json(sr.train(raw, epochs=0))["origin"]
    assert origin["truth"]["tables"]["offline"]["collection"] == "RawJet"
    with pytest.raises(sr.UsageError, match="Choose from: RawJet, Jet"):
        sr.prepare("jet", path, target="Fat")


def test_clouds_equal_those_of_the_replay_layout(events, monitor):
    layout = text("l.toml", 'extends = "replay"\n[jet]\nmatch_radius = 0.2\ncloud_radius = 0.4')
    replay = sr.prepare("jet", write("r.root", without(events, "HLTJetCand_*")), layout=layout, out="replay")
    ours, theirs = pairs(sr.prepare("jet", write("m.root", monitor)), "particles"), pairs(replay, "particles")
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-5, err_msg=name)


def test_electrons(events, monitor):
    run = sr.prepare("electron", write("m.root", monitor))
    found = pairs(run)
    soft = online_value(events, found, "HLTElectron_pt") <= 12
    assert 0.2 < soft.mean() < 0.8
    for name in ("d0", "dz", "charge", "normChi2"):
        assert np.array_equal(found[name] == 0, soft)
    assert np.array_equal(np.isnan(found["label.ecalIso"]), found["label.pt"] <= 35)
    assert "label.dEtaIn" not in found
    assert not cut_flow(run)["cautions"].get("BAD_INPUT")
    assert cut_flow(run)["fields"]["online.d0"]["non_finite"] == 0
    # Soft electrons bend by more than the matching radius, and none of them is lost.
    assert len(soft) == len(pairs(sr.prepare("electron", write("r.root", events), out="replay"))["pt"])
    assert np.abs(np.angle(np.exp(1j * (found["phi"] - found["label.phi"])))).max() > 0.2


def test_low_pt_electrons_can_be_the_target(monitor):
    soft = {
        f"LowPt{name}": values[monitor["Electron_pt"] < 20]
        for name, values in monitor.items()
        if name.startswith("Electron_")
    }
    found = pairs(sr.prepare("electron", write("m.root", monitor | soft), target="LowPtElectron"))
    assert found["label.pt"].max() < 20


def test_a_zeroed_isolation_is_never_learned(data):
    events = read(data)
    events |= {
        f"Electron_{name}": events[f"HLTElectron_{name}"] for name in ["pt", "eta", "phi", "scEta", "charge", "dEtaIn"]
    }
    events["Electron_ecalIso"] = events["HLTElectron_ecalIso"] + 3
    run = sr.train(
        sr.prepare("electron", write("m.root", without(nano.scouting(events), *CLOUD) | nano.offline(events))),
        epochs=15,
    )
    corrected = sr.load(run).correct(ak.Array(nano.scouting(events)))
    # Learning the zeros would make the gain negative. Far below the labels, it is an extrapolation.
    gain, pt = flat(corrected.ecalIso - events["HLTElectron_ecalIso"]), flat(events["HLTElectron_pt"])
    assert np.median(gain[(pt > 15) & (pt < 30)]) == pytest.approx(3, abs=0.6)
    # No electron without a track has a label here, so those get only a small part of the gain.
    assert np.median(gain[pt < 30]) > 0.1


def test_events_without_scouting_products(monitor):
    blank = np.arange(400) % 10 == 0
    for name in [name for name in monitor if name.startswith("Scouting")]:
        values = monitor[name]
        monitor[name] = (
            values[ak.broadcast_arrays(~blank, values)[0]] if values.ndim == 2 else np.where(blank, -999, values)
        )
    run = sr.train(sr.prepare("jet", write("m.root", monitor)), epochs=1)
    found = pairs(run)
    assert not blank[found["meta.entry"]].any()
    assert all(np.isfinite(values).all() for values in found.values())
    assert cut_flow(run)["fields"]["event.rho"]["missing"] == 40
    friend = read(sr.apply("m.root", run, "out")[0].output)
    assert ak.num(friend["SRJet_pt"]).tolist() == ak.num(monitor["ScoutingPFJet_pt"]).tolist()


def test_central_files_train_without_a_cloud_and_say_how_to_get_one(monitor, caplog):
    central, full = write("central.root", without(monitor, *CLOUD)), write("full.root", monitor)
    plain = sr.train(sr.prepare("jet", central, out="plain"), epochs=1)
    assert "addScoutingPFCandidate" in caplog.text
    with_cloud, without_cloud = (read(sr.apply(path, plain, "out")[0].output) for path in (full, central))
    assert ak.array_equal(with_cloud["SRJet_pt"], without_cloud["SRJet_pt"])
    write("tracks only.root", without(monitor, CLOUD[0]))
    with pytest.raises(sr.DataError, match=r"(?s)the candidates .*addScoutingPFCandidate"):
        sr.apply("tracks only.root", sr.train(sr.prepare("jet", full), epochs=0), "refused")


def test_a_layout_can_switch_the_cloud_off(monitor):
    layout = text("l.toml", 'extends = "scoutingnano"\ncandidates = false\ntracks = false\n[event]\nnTracks = false')
    run = sr.train(sr.prepare("jet", write("full.root", monitor), layout=layout), epochs=0)
    assert sr.apply(write("central.root", without(monitor, *CLOUD)), run, "out")[0].status == "written"


def test_files_may_differ_in_what_is_not_needed(monitor):
    first, second = take(monitor, slice(200)), take(monitor, slice(200, None))
    second["ScoutingRho"] = second.pop("ScoutingRho_fixedGridRhoFastjetAll")
    paths = [write("a.root", first | {"DST_PFScouting_JetHT": np.ones(200, bool)}), write("b.root", second)]
    assert np.isfinite(pairs(sr.prepare("jet", paths))["rho"]).all()
    with pytest.raises(sr.DataError, match=r"c\.root lacks event\.rho \(no branch ScoutingRho.*which .*a\.root has"):
        sr.prepare("jet", [paths[0], write("c.root", without(second, "ScoutingRho"))], out="lacking")
    with pytest.raises(sr.DataError, match=r"b\.root has no branch DST_PFScouting_JetHT"):
        sr.prepare(
            "jet",
            paths,
            layout=text("l.toml", 'extends = "scoutingnano"\n[event]\nwhere = "DST_PFScouting_JetHT"'),
            out="bit",
        )


def test_a_model_refuses_another_source_collection(monitor):
    run = sr.train(sr.prepare("jet", write("m.root", monitor)), epochs=0)
    with pytest.raises(
        sr.DataError, match="collection ScoutingPFJetRecluster, and the model was trained on ScoutingPFJet"
    ):
        sr.apply(write("other.root", without(monitor, "ScoutingPFJet_*")), run, "out")


def test_copies_of_a_trigger_jet_are_no_pairs_but_are_corrected(events):
    branches = nano.trigger_objects(events)
    run = sr.train(sr.prepare("jet", write("t.root", branches)), epochs=30)
    found, jets = pairs(run), ak.count(events["HLTJet_pt"])
    assert cut_flow(run)["objects"]["copies of a harder row"] == jets
    assert set(found["pt"]) <= set(flat(events["HLTJet_pt"]))
    assert "rho" not in found
    friend, is_jet = read(sr.apply("t.root", run, "out")[0].output), branches["TrigObj_id"] == 1
    assert set(friend) == {
        *IDS,
        "SRJet_pt",
        "SRJet_eta",
        "SRJet_phi",
        "SRJet_matchProb",
        "SRJet_corrected",
        "SRJet_flags",
    } | {f"SRJet_{name}Err" for name in ("pt", "eta", "phi")}
    assert ak.array_equal(friend["SRJet_corrected"], is_jet)
    assert ak.array_equal(friend["SRJet_pt"][~is_jet], branches["TrigObj_pt"][~is_jet])
    assert ak.sum(friend["SRJet_flags"] & int(sr.Flag.COPY) > 0) == jets
    assert np.median(flat((friend["SRJet_pt"] / branches["TrigObj_pt"])[is_jet])) > 1.2


def test_a_scouting_muons_isolation_is_read_in_gev_and_minus_one_is_absent():
    events = read(sr.simulate("muon", "toy.root", events=400))
    absent = ak.local_index(events["HLTMuon_pt"]) == 1
    branches = only(events, *IDS, "Muon_*")
    branches |= {f"ScoutingMuonVtx_{field}": events[f"HLTMuon_{field}"] for field in ("pt", "eta", "phi")}
    for field, stored in {"trackIso": 0.1, "ecalIso": 2.0, "hcalIso": -0.5}.items():
        branches[f"ScoutingMuonVtx_{field}"] = ak.where(absent, -1.0, stored)
    found = pairs(sr.prepare("muon", write("monitor.root", branches)))
    measured = found["meta.row"] != 1
    assert 100 < measured.sum() < len(measured) - 100
    for field, expected in {"trackIso": 0.1 * found["pt"], "ecalIso": 2.0, "hcalIso": -0.5}.items():
        np.testing.assert_allclose(found[field], np.where(measured, expected, np.nan), rtol=1e-6)


def test_a_model_keeps_its_expressions_when_a_built_in_layout_changes(monitor):
    """The model is trained with another mass than the built-in layout gives, as if that had changed since."""
    path = write("m.root", monitor)
    halved = text(
        "halved.toml", 'extends = "scoutingnano"\n[jet.online]\ncollection = "ScoutingPFJet"\nmass = "$_m / 2"'
    )
    run = sr.train(sr.prepare("jet", path, layout=halved), epochs=0)
    doubled = text("doubled.toml", halved.read_text().replace("/ 2", "* 2"))
    for layout, factor in (("scoutingnano", 0.5), (doubled, 2)):
        (outcome,) = sr.apply(path, run, out=str(factor), layout=layout)
        expected = np.maximum(flat(monitor["ScoutingPFJet_m"]), 0) * factor
        np.testing.assert_allclose(flat(read(outcome.output)["SRJet_mass"]), expected, rtol=1e-6)
