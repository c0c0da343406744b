"""Simulation of other experiments, events and files that are given twice, and files that have changed."""

import shutil
from pathlib import Path

import awkward as ak
import numpy as np
import pytest

import scouting_sr as sr
from support.files import (
    IDS,
    OFFLINE,
    assert_same_pairs,
    cut_flow,
    manifest,
    only,
    pairs,
    poked,
    take,
    text,
    without,
    write,
    write_parquet,
)

ANONYMOUS = 'extends = "replay"\n[event]\nrun = false\nlumi = false\nnumber = false'
BOTH_CAUSES = r"(?s)simulation = true.*wrong or incomplete.*two reconstructions"


@pytest.fixture
def events(events):
    """Without the particles, which these tests do not need."""
    return only(events, *IDS, "HLTJet_*", "Jet_*")


def prepare(files, out="run", **options):
    return sr.prepare("jet", files, out=out, **options)


def assert_same_objects(first, second):
    assert_same_pairs(first, second, tables=["objects"])


def filled(value, events=400):
    return np.full(events, value) if np.isscalar(value) else ak.values_astype(ak.Array([value] * events), "f4")


def two_samples(events, marks):
    """Two halves of the events under the same identifiers. Every tenth event has no jets in either."""
    has_jets = np.arange(400) % 10 > 0
    jets = {name: values[has_jets & (ak.local_index(values) >= 0)] for name, values in only(events, "*Jet_*").items()}
    identifiers = only(take(events, slice(200)), *IDS) | {"run": np.full(200, 410_000, "u4")}
    return [take(jets, slice(start, start + 200)) | identifiers | marks for start in (0, 200)]


@pytest.mark.parametrize(
    ("branch", "value"),
    [
        ("mcChannelNumber", 410_470),
        ("EventInfoAuxDyn.mcChannelNumber", 410_470),
        ("mcEventWeights", [1.0, 0.9]),
        ("EventInfoAuxDyn.mcEventWeights", [-0.5]),
        ("GenJet.PT", [40.0]),
        ("GenJet_pt", [40.0]),
        ("Particle.PID", [-11, 11]),
        ("MCParticles.PDG", [22]),
        ("Particle.generatorStatus", [1]),
    ],
)
def test_two_simulated_samples_of_another_experiment_keep_all_their_events(events, branch, value):
    samples = two_samples(events, {branch: filled(value, 200)})
    run = prepare([write(f"{number}.root", sample) for number, sample in enumerate(samples)])
    assert manifest(run)["origin"]["simulation"]
    assert cut_flow(run)["events"] == {"events read": 400}


@pytest.mark.parametrize(
    "marks",
    [
        {"mcChannelNumber": 0, "mcEventWeight": 1.0},
        {"mcChannelNumber": np.uint32(2**32 - 1), "mcEventWeights": []},
        {"genWeight": 0.0, "GenPart_pt": [], "GenJet_pt": [-999.0]},
        {"Pileup_nTrueInt": 31.0, "Particle_pt": [3.0], "Jet_genJetIdx": [0.0]},
    ],
)
def test_data_with_unfilled_generator_branches_are_data(events, marks):
    run = prepare(write("a.root", events | {name: filled(value) for name, value in marks.items()}))
    assert not manifest(run)["origin"]["simulation"]


def test_unrecognised_simulation_stops_and_the_remedy_works(events):
    files = [write(f"{number}.root", sample) for number, sample in enumerate(two_samples(events, {}))]
    with pytest.raises(sr.DataError, match=BOTH_CAUSES) as caught:
        prepare(files)
    assert "180 entries" in caught.value.cause
    assert f"entry 1 of {files[0].resolve()} and entry 1 of {files[1].resolve()}" in caught.value.cause
    run = prepare(files, layout=text("l.toml", 'extends = "replay"\nsimulation = true'))
    assert cut_flow(run)["events"] == {"events read": 400}


def test_one_reused_event_number_within_a_data_file_stops(events):
    number = ak.to_numpy(events["event"]).copy()
    number[7] = number[3]
    with pytest.raises(sr.DataError, match=r"entry 3 of .*a\.root and entry 7 of .*a\.root"):
        prepare(write("a.root", events | {"event": number}))


def test_two_offline_reconstructions_of_the_same_data_stop(events):
    reprocessed = events | {"Jet_mass": events["Jet_mass"] * 1.01}
    with pytest.raises(sr.DataError, match=BOTH_CAUSES):
        prepare([write("prompt.root", events), write("reprocessed.root", reprocessed)])


def test_an_event_that_is_dropped_anyway_neither_clashes_nor_hides_its_twin(events):
    placeholders = take(events, slice(50)) | only(take(events, slice(50, 100)), *IDS) | {"good": np.zeros(50, bool)}
    files = [write("a.root", placeholders), write("b.root", events | {"good": np.ones(400, bool)})]
    run = prepare(files, layout=text("l.toml", 'extends = "replay"\n[event]\nwhere = "good"'))
    assert cut_flow(run)["events"] == {"events read": 450, "failing the event's where": 50}


@pytest.mark.parametrize(("marks", "remedy"), [({}, BOTH_CAUSES), ({"genWeight": np.ones(200)}, "tells them apart")])
def test_a_join_of_samples_that_share_identifiers_stops(events, marks, remedy):
    first, second = two_samples(events, marks)
    second = take(second, slice(20))
    online = [write(f"on{number}.root", without(sample, *OFFLINE)) for number, sample in enumerate((first, second))]
    with pytest.raises(sr.DataError, match=remedy):
        prepare(online, offline=write("off.root", only(first, *IDS, *OFFLINE)))


def test_a_tree_with_one_object_per_entry_joins_offline_events(events):
    rows = {name: ak.flatten(values) for name, values in only(events, "HLTJet_*").items()}
    rows |= {name: np.repeat(events[name], ak.num(events["HLTJet_pt"])) for name in IDS}
    joined = prepare(write("flat.root", rows), offline=write("off.root", only(events, *IDS, *OFFLINE)))
    assert cut_flow(joined)["events"] == {"events read": len(rows["run"])}
    expected = pairs(prepare(write("both.root", events), "both"))
    for name in ("pt", "label.pt", "split"):
        assert np.array_equal(pairs(joined)[name], expected[name])


@pytest.mark.parametrize("identified", [True, False])
def test_a_copy_of_a_simulated_file_counts_once(events, identified):
    layout = None if identified else text("l.toml", ANONYMOUS)
    original = write("a.root", events | {"genWeight": np.ones(400)})
    run = prepare([original, shutil.copy(original, "b.root")], layout=layout)
    assert cut_flow(run)["events"] == {"events read": 800, "duplicates": 400}
    assert any("b.root is a copy of" in note for note in manifest(run)["notes"])
    assert_same_objects(run, prepare(original, "once", layout=layout))


def test_copies_of_joined_files_count_once(events):
    events |= {"genWeight": np.ones(400)}
    online, offline = write("on.root", without(events, *OFFLINE)), write("off.root", only(events, *IDS, *OFFLINE))
    again = write_parquet("off.parquet", only(events, *IDS, *OFFLINE))
    run = prepare(
        [online, shutil.copy(online, "on2.root")], offline=[offline, shutil.copy(offline, "off2.root"), again]
    )
    assert cut_flow(run)["events"] == {"events read": 800, "duplicates": 400}
    assert_same_objects(run, prepare(write("both.root", events), "once"))


def test_simulated_events_that_are_also_in_a_merged_file_count_once(events):
    events |= {"genWeight": np.ones(400)}
    merged = write_parquet("merged.parquet", take(events, np.arange(400)[::-1].copy()))
    run = prepare([write("part.root", take(events, slice(150))), merged])
    # Simulated events with no jets all look alike, and so are never taken for duplicates.
    with_jets = np.count_nonzero((ak.num(events["HLTJet_pt"]) + ak.num(events["Jet_pt"]))[:150])
    assert cut_flow(run)["events"] == {"events read": 550, "duplicates": with_jets}
    assert_same_objects(run, prepare(merged, "once"))


def test_evaluation_counts_a_copy_once(events):
    events |= {"genWeight": np.ones(400)}
    run = sr.train(prepare(write("train.root", take(events, slice(250)))), epochs=0, device="cpu")
    new = write("new.root", take(events, slice(250, None)))
    result = sr.evaluate(run, [new, shutil.copy(new, "copy.root")], out="twice", device="cpu")
    assert result.metrics["counts"]["test"] == len(pairs(prepare(new, "new"))["pt"])


def padded_parquet(path, events):
    """An uncompressed file whose jets are far from both of its ends."""
    padding = np.zeros((400, 50))
    branches = {"before": padding} | events | {"after": padding}
    ak.to_parquet(ak.Array(branches), path, compression=None, parquet_metadata_statistics=False)
    return Path(path)


def test_a_file_that_changed_in_the_middle_is_neither_reused_nor_a_copy(events):
    changed = events | {"Jet_pt": poked(events["Jet_pt"], slice(100, 200), 55.0)}
    run = prepare(path := padded_parquet("a.parquet", events))
    before = shutil.copy(path, "b.parquet")
    old, new = Path(before).read_bytes(), padded_parquet(path, changed).read_bytes()
    assert (len(old), old[: 2**16], old[-(2**16) :]) == (len(new), new[: 2**16], new[-(2**16) :])
    with pytest.raises(sr.UsageError, match="other files or settings"):
        prepare(path)
    prepare(path, overwrite=True)
    assert np.count_nonzero(pairs(run)["label.pt"] == 55) > 50
    with pytest.raises(sr.DataError, match="different content"):
        prepare([path, before], "both")


def test_a_damaged_dataset_is_prepared_again(events):
    run = prepare(path := write("a.root", events))
    shard = next(run.glob("dataset/train/objects/*.parquet"))
    whole = shard.read_bytes()
    shard.write_bytes(whole[:300] + bytes(40) + whole[340:])
    with pytest.raises(sr.UsageError, match="damaged"):
        prepare(path)
    prepare(path, overwrite=True)
    assert shard.read_bytes() == whole


def test_preparing_again_does_not_ignore_new_settings(events):
    run = prepare(path := write("a.root", events))
    with pytest.raises(sr.UsageError, match="other files or settings"):
        prepare(path, seed=5)
    prepare(path, seed=5, overwrite=True)
    assert manifest(run)["config"]["seed"] == 5
    with pytest.raises(sr.DataError, match="too few pairs"):
        sr.run("jet", path, out=run, config=sr.Config(data={"min_pairs": 10_000}))


def test_a_type_cannot_be_both_trained_and_given(events):
    jet_run = sr.train(prepare(data := write("a.root", events)), epochs=0, device="cpu")
    with pytest.raises(sr.UsageError, match="--object asks for a new jet model"):
        sr.run(["jet", "met"], data, models=jet_run)


@pytest.mark.parametrize("option", ["out", "lumi_mask"])
def test_run_refuses_a_url_where_it_needs_a_path(data, option):
    with pytest.raises(sr.UsageError, match="cannot take a URL"):
        sr.run("jet", data, epochs=0, **{option: "root://127.0.0.1//store/name"})
    assert not Path("root:").exists()
