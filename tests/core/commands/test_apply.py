import json
import os
import shutil
import tracemalloc
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot
import xarray as xr

import scouting_sr as sr
from support.command import sr_command
from support.files import (
    IDS,
    OFFLINE,
    assert_agree,
    collection,
    flat,
    model_json,
    only,
    poked,
    read,
    take,
    text,
    without,
    write,
)


def friend(branches, models, name="in", **options):
    return read(sr.apply(write(f"{name}.root", without(branches, *OFFLINE)), models, "out", **options)[0].output)


def test_the_friend_is_a_nanoaod_style_ttree(data, jet_run, electron_run):
    done = sr_command(
        "apply", data, "--model", jet_run, "--model", electron_run, "--model", f"Other={jet_run}", "--out", "out"
    )
    assert "1 written" in done.stdout
    events = read(data)
    with uproot.open("out/data_sr.root") as file:
        tree, provenance = file["Events"], json.loads(file["sr_provenance"])
        assert tree.classname == "TTree"
        assert (tree["nSRJet"].typename, tree["SRJet_pt"].title, tree["event"].typename) == (
            "int32_t",
            "SRJet_pt[nSRJet]/F",
            "uint64_t",
        )
        fields = ["pt", "eta", "phi", "mass", "chargedEF", "neutralEF", "photonEF"]
        fields += [*(f"{name}Err" for name in fields), "matchProb", "corrected", "flags"]
        assert tree.keys(filter_name="*SRJet*") == ["nSRJet", *(f"SRJet_{name}" for name in fields)]
        assert all(ak.array_equal(tree[name].array(), events[name]) for name in IDS)
        assert tree["nSRElectron"].array().tolist() == ak.num(events["HLTElectron_pt"]).tolist()
        assert ak.array_equal(tree["Other_pt"].array(), tree["SRJet_pt"].array())
    assert (provenance["source"], provenance["models"]["SRJet"]) == (str(data), [model_json(jet_run)["checksum"]])


@pytest.mark.parametrize("name", ["Jet", "Electron"])
def test_friend_predictions_parquet_and_python_agree(data, name, request):
    run = request.getfixturevalue(f"{name.lower()}_run")
    written = read(sr.apply(data, run, "out")[0].output)
    ours = collection(written, f"SR{name}")
    predictions = xr.load_dataset(run / "predictions.nc")
    rows = np.cumsum([0, *ak.num(written[f"SR{name}_pt"])])[predictions.entry] + predictions.row.values
    assert_agree(
        run,
        take(ours, rows),
        {field: predictions[f"{field}_corrected"] for field in ours if f"{field}_offline" in predictions},
    )
    np.testing.assert_allclose(ours["ptErr"][rows], predictions.pt_uncertainty, rtol=0.01)
    assert np.array_equal(ours["flags"][rows], predictions["flags"])
    parquet = ak.from_parquet(sr.apply(data, run, "out", format="parquet")[0].output)
    assert all(parquet[branch].tolist() == values.tolist() for branch, values in written.items())
    in_memory = sr.load(run).correct(uproot.open(data)["Events"].arrays())
    assert_agree(run, ours, {field: flat(in_memory[field]) for field in in_memory.fields})


@pytest.mark.parametrize("chunk", [1, 7])
def test_empty_and_rejected_events_keep_their_entries_at_any_chunk_size(events, jet_run, chunk):
    events = take(events, slice(40))
    blank = np.isin(np.arange(40), [0, 1, 38, 39])
    events |= {name: v[ak.broadcast_arrays(~blank, v)[0]] for name, v in only(events, "HLTJet*").items()}
    small, whole = friend(events, jet_run, "small", chunk_events=chunk), friend(events, jet_run)
    assert ak.num(small["SRJet_pt"]).tolist() == ak.num(events["HLTJet_pt"]).tolist()
    assert ak.array_equal(small["event"], events["event"])
    assert_agree(jet_run, collection(small, "SRJet"), collection(whole, "SRJet"))


def test_the_order_of_particles_does_not_matter(events, jet_run, electron_run):
    for name in only(events, "HLTCand_pt", "HLTCand_eta", "HLTCand_phi"):
        events[name] = np.ceil(events[name] * 16) / 16
    backwards = {name: values[:, ::-1] for name, values in only(events, "HLTCand_*", "HLTPixelTrack_*").items()}
    backwards["HLTJetCand_candIdx"] = ak.num(events["HLTCand_pt"]) - 1 - events["HLTJetCand_candIdx"]
    ours, theirs = (friend(e, [jet_run, electron_run], n) for e, n in ((events, "a"), (events | backwards, "b")))
    assert all(ak.array_equal(ours[name], theirs[name]) for name in ours)


@pytest.mark.parametrize("value", [np.inf, np.nan, 3.4028235e38])
def test_bad_values_flag_their_object_and_spare_the_others(events, jet_run, value):
    events = take(events, ak.num(events["HLTJet_pt"]) == 2)
    clean = collection(friend(events, jet_run, "clean"), "SRJet")
    constituent = events["HLTJetCand_candIdx"][0][events["HLTJetCand_jetIdx"][0] == 0][0]
    for name, position in (("HLTCand_pt", constituent), ("HLTJet_pt", 2), ("HLTJet_mass", 4)):
        events[name] = poked(events[name], position, value)
    found = collection(friend(events, jet_run), "SRJet")
    gained = (found["flags"] & ~clean["flags"]).tolist()
    assert gained[:5] == [sr.Flag.BAD_PARTICLES, 0, sr.Flag.INVALID, 0, sr.Flag.BAD_INPUT]
    assert np.flatnonzero(~found["corrected"]).tolist() == [2]
    np.testing.assert_array_equal([found["pt"][2], found["eta"][2]], [np.float32(value), flat(events["HLTJet_eta"])[2]])
    assert np.isfinite(found["pt"][[0, 4]]).all()
    spared = np.r_[1, 3, 5 : len(gained)]
    assert_agree(jet_run, take(found, spared), take(clean, spared))


def test_a_busy_event_and_an_empty_cloud(events, electron_run):
    events, rng = take(events, ak.num(events["HLTElectron_pt"]) == 2), np.random.default_rng(0)
    events = take(events, slice(1))
    for name, values in only(events, "HLTCand_*").items():
        events[name] = ak.Array([rng.choice(flat(values), 2500)])
    events["HLTElectron_eta"] = poked(events["HLTElectron_eta"], 1, 4.0)
    found = collection(friend(events, electron_run), "SRElectron")
    assert np.isfinite(found["energy"]).all()
    assert (found["flags"] & sr.Flag.EMPTY_CLOUD).tolist() == [0, sr.Flag.EMPTY_CLOUD]


@pytest.mark.parametrize("branches", [True, False])
@pytest.mark.parametrize("kind", ["root", "parquet"])
def test_a_file_without_events_gets_a_valid_empty_friend(events, jet_run, branches, kind):
    (outcome,) = sr.apply(write("a.root", take(events, slice(0)) if branches else {}), jet_run, "out", format=kind)
    joined = sr.read_with_friend("a.root", outcome.output)
    assert len(joined) == 0
    assert {"event", "nSRJet", "SRJet_pt"} <= set(joined.fields)


@pytest.mark.parametrize("command", ["apply", "prepare"])
def test_memory_does_not_grow_with_the_file(data, jet_run, command):
    events, peaks = read(data, 2000), []
    for number, size in enumerate([2000, 2000, 20_000]):  # The first only warms caches.
        path = write(f"{number}.root", take(events, np.arange(size) % 2000) | {"event": np.arange(size)}, basket=500)
        tracemalloc.start()
        if command == "apply":
            sr.apply(path, jet_run, "out", chunk_events=500)
        else:
            sr.prepare("jet", path, out=str(number), config=sr.Config(data={"chunk_events": 500}))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 2 * peaks[1]


def test_the_events_where_and_weight_do_not_act(events):
    layout = text("l.toml", 'extends = "replay"\n[event]\nwhere = "bit"\nweight = "w"')
    path = write("t.root", events | {"bit": np.arange(400) > 50, "w": np.ones(400)})
    assert ak.all(friend(events, sr.train(sr.prepare("jet", path, layout=layout), epochs=0))["SRJet_corrected"])


@pytest.mark.parametrize(
    ("dropped", "message"),
    [
        ("HLT_rho", r"trained with: event\.rho \(no branch HLT_rho\)"),
        ("HLTJet_mass", r"trained with: online\.mass"),
        ("HLTCand_*", "trained with: the candidates"),
        ("HLTJetCand_*", "trained with: the constituents"),
        ("HLTPixelTrack_*", "trained with: the tracks"),
        ("HLTJet_*", "no online jet collection"),
    ],
)
def test_a_file_that_lacks_an_input_is_refused(events, jet_run, dropped, message):
    with pytest.raises(sr.ApplyError, match=message):
        friend(without(events, dropped), jet_run)
    assert not list(Path().glob("out/*"))


def test_a_file_in_other_units_is_refused_and_a_layout_mends_it(events, jet_run):
    in_mev = events | {"HLTJet_pt": events["HLTJet_pt"] * 1000}
    with pytest.raises(sr.ApplyError, match="look like MeV"):
        friend(in_mev, jet_run)
    mended = friend(in_mev, jet_run, layout=text("l.toml", 'extends = "replay"\n[jet.online]\npt = "HLTJet_pt / 1000"'))
    assert_agree(jet_run, collection(mended, "SRJet"), collection(friend(events, jet_run, "gev"), "SRJet"))


@pytest.mark.parametrize("branch", ["HLTCand_pt", "HLTJet_mass"])
def test_any_field_in_mev_stops_training_and_applying(events, jet_run, branch):
    with pytest.raises(sr.ApplyError, match="look like MeV"):
        friend(events | {branch: events[branch] * 1000}, jet_run)
    with pytest.raises(sr.DataError, match="look like MeV"):
        sr.prepare("jet", write("mev.root", events | {branch: events[branch] * 1000}))


def test_a_file_far_from_the_training_range_gets_a_note(events, jet_run, caplog):
    friend(events | {"HLTJet_pt": events["HLTJet_pt"] / 100}, sr.load(jet_run))
    assert "Most rows of SRJet are outside the training range" in caplog.text


def test_a_model_of_data_corrects_simulation_only_on_request(toy, jet_run):
    with pytest.raises(sr.DataError, match="is simulation, and the model was trained on data"):
        sr.apply(toy, jet_run, "out")
    with pytest.raises(sr.DataError, match="is simulation, and the model was trained on data"):
        sr.load(jet_run).correct(ak.Array(read(toy, 5)))
    assert sr.apply(toy, jet_run, "out", allow_other_kind=True)[0].status == "written"


def test_models_share_out_the_runs(data, jet_run):
    events = read(data)
    early, late = (
        sr.train(sr.prepare("jet", write(f"{r}.root", take(events, events["run"] == r)), out=str(r)), epochs=4)
        for r in (1000, 1002)
    )
    events = take(events, np.random.default_rng(0).permutation(3000)[:600])
    events["run"] = np.where(events["run"] == 1001, 1010, events["run"])
    both = friend(events, [late, early], "both")
    for run, rows in ((early, events["run"] == 1000), (late, events["run"] > 1000)):
        assert_agree(
            run, collection(take(both, rows), "SRJet"), collection(take(friend(events, run, run.name), rows), "SRJet")
        )
    assert ak.all(both["SRJet_flags"][events["run"] == 1010] & int(sr.Flag.OUTSIDE_PERIOD))
    with pytest.raises(sr.UsageError, match="runs overlap"):
        friend(events, [early, jet_run])


def test_namesakes_get_distinct_outputs_in_one_command_or_several(events, jet_run):
    a, b, c = (write(f"{name}/same.root", take(events, slice(n, n + 9))) for n, name in enumerate("abc"))
    first = sr.apply(a, jet_run, "out")[0].output
    later = [outcome.output for outcome in sr.apply([b, c, a], jet_run, "out")]
    assert later[2] == first == Path("out/same_sr.root").absolute()
    assert len(set(later)) == 3
    assert [(o.output, o.status) for o in sr.apply(b, jet_run, "out")] == [(later[0], "up to date")]
    assert [sr.read_with_friend(path, "out", "HLTJet_pt").event[0] for path in (a, b, c)] == events["event"][
        :3
    ].tolist()


def test_nothing_but_a_friend_is_overwritten(events, jet_run):
    source, other = write("a.root", events), write("a_sr.root", take(events, slice(5)))
    before = other.read_bytes()
    with pytest.raises(sr.UsageError, match="would overwrite the input"):
        sr.apply([source, other], jet_run, ".")
    with pytest.raises(sr.ApplyError, match="was not written by sr apply"):
        sr.apply(source, jet_run, ".")
    assert other.read_bytes() == before
    other.unlink()
    assert [[o.status for o in sr.apply("*.root", jet_run, ".")] for _ in range(2)] == [["written"], ["up to date"]]


def test_a_second_run_redoes_only_what_changed(events, jet_run, electron_run, caplog):
    paths = [write(f"{name}.root", take(events, slice(20))) for name in "abc"]
    sr.apply(paths, jet_run, "out")
    write("b.root", take(events, slice(20, 40)))
    Path("out/c_sr.root").write_bytes(Path("out/c_sr.root").read_bytes()[:-200])
    assert [o.status for o in sr.apply(paths, shutil.copytree(jet_run / "model", "moved"), "out")] == [
        "up to date",
        "written",
        "written",
    ]
    assert {o.status for o in sr.apply(paths, [jet_run, electron_run], "out")} == {"written"}
    assert {o.status for o in sr.apply(paths, electron_run, "out")} == {"up to date"}
    sr.apply(paths, electron_run, "out", overwrite=True)
    assert "no longer has SRJet" in caplog.text


def test_a_corrupt_file_does_not_stop_the_others(events, jet_run):
    good = write("good.root", events, basket=50).read_bytes()
    Path("bad.root").write_bytes(good[: len(good) // 2] + bytes(60_000) + good[len(good) // 2 + 60_000 :])
    done = sr_command(
        "apply", "bad.root", "good.root", "--model", jet_run, "--out", "out", "--chunk-events", 50, status=1
    )
    assert "1 of 2 files failed" in done.stderr
    assert "bad.root is damaged" in done.stderr
    assert [path.name for path in Path("out").iterdir()] == ["good_sr.root"]


def test_reading_with_a_friend_checks_the_alignment(events, jet_run):
    source, other = write("a.root", events), write("b.root", take(events, slice(None, None, -1)))
    output = sr.apply(source, jet_run, "out")[0].output
    joined = sr.read_with_friend(source, output, ["HLTJet_*"])
    assert ak.array_equal(joined.HLTJet_pt, events["HLTJet_pt"])
    assert ak.array_equal(joined.SRJet_pt, read(output)["SRJet_pt"])
    with pytest.raises(sr.DataError, match="is not a friend of"):
        sr.read_with_friend(other, output)
    for rows, message in ((slice(399), "has 399 entries"), (slice(None, None, -1), "differs at entry 0")):
        with uproot.update(write("edited.root", take(read(output), rows))) as file:
            file["sr_provenance"] = str(uproot.open(output)["sr_provenance"])
        with pytest.raises(sr.DataError, match=message):
            sr.read_with_friend(source, "edited.root")


def test_events_in_memory_may_be_grouped_filtered_or_empty(events, jet_run):
    model = sr.load(jet_run)
    jets = ak.zip({name.removeprefix("HLTJet_"): values for name, values in only(events, "HLTJet_*").items()})
    grouped, rows = ak.Array(without(events, "HLTJet_*") | {"HLTJet": jets}), np.array([7, 3, 300])
    np.testing.assert_allclose(
        flat(model.correct(grouped[rows]).pt), flat(model.correct(ak.Array(events)).pt[rows]), rtol=1e-5
    )
    assert str(model.correct(grouped[:0]).pt.type) == "0 * var * float32"


def test_threads_do_not_change_the_result(jet_run, electron_run, data):
    written = []
    for threads in "13":
        models = ("--model", jet_run, "--model", electron_run)
        sr_command(
            "apply",
            data,
            *models,
            "--out",
            threads,
            "--chunk-events",
            700,
            env=os.environ | {"OMP_NUM_THREADS": threads},
        )
        written.append(read(f"{threads}/data_sr.root"))
    assert [name for name, values in written[0].items() if not ak.array_equal(values, written[1][name])] == []
