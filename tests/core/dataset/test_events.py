"""Identity, splits, duplicates, joins, masks and weights."""

import json
from pathlib import Path

import awkward as ak
import numpy as np
import pytest

import scouting_sr as sr
from scouting_sr.core.dataset import index
from support.files import IDS, OFFLINE, assert_same_pairs, cut_flow, manifest, only, pairs, take, text, without, write

HARD_NUMBERS = [2309460469, 5, 2**32 + 5, 2**53, 2**53 + 1, 2**64 - 1, 77, 77]
ANONYMOUS = 'extends = "replay"\n[event]\nrun = false\nlumi = false\nnumber = false'


@pytest.fixture(autouse=True)
def _several_buckets(monkeypatch):
    monkeypatch.setattr(index, "KEYS_PER_BUCKET", 90)


def splits(run):
    found = pairs(run)
    return set(zip(found["meta.run"].tolist(), found["meta.number"].tolist(), found["split"].tolist(), strict=True))


def test_the_split_is_two_one_one_by_event_alone(data):
    jets, electrons = (splits(sr.prepare(name, data, seed=seed)) for name, seed in (("jet", 1), ("electron", 2)))
    both = jets | electrons
    assert len({event[:2] for event in both}) == len(both)
    assert np.bincount([event[2] for event in both]) / len(both) == pytest.approx([0.5, 0.25, 0.25], abs=0.03)


def test_large_event_numbers_stay_exact_through_a_join(events):
    events = take(events, ak.num(events["HLTJet_pt"]) == 2)
    number, run = ak.to_numpy(events["event"]).copy(), ak.to_numpy(events["run"]).copy()
    number[:8], run[7] = HARD_NUMBERS, 1001
    events |= {"event": number, "run": run}
    offline = write("off.root", take(only(events, *IDS, *OFFLINE), slice(None, None, -1)))
    joined = sr.prepare("jet", write("on.root", without(events, *OFFLINE)), offline=offline, out="joined")
    assert_same_pairs(joined, sr.prepare("jet", write("both.root", events)))
    assert cut_flow(joined)["events"] == {"events read": len(run)}
    assert {event[:2] for event in splits(joined)} >= set(zip(run[:8].tolist(), HARD_NUMBERS, strict=True))


def test_partial_overlap_is_counted(events):
    online, offline = write("on.root", take(events, slice(300))), write("off.root", take(events, slice(50, None)))
    run = sr.prepare("jet", online, offline=offline, out="joined")
    assert cut_flow(run)["events"] == {"events read": 300, "with no offline entry": 50}
    assert "100 offline entries have no online event that uses them." in manifest(run)["notes"]
    assert_same_pairs(run, sr.prepare("jet", write("both.root", take(events, slice(50, 300)))))


@pytest.mark.parametrize("side", ["online", "offline"])
def test_an_ambiguous_identifier_is_reported_and_left_out(events, side):
    impostor = take(events, slice(20, 21)) | only(take(events, slice(10, 11)), *IDS)
    sides = {"online": [write("on.root", events)], "offline": [write("off.root", events)]}
    sides[side] += [write("impostor.root", impostor), write("copy.root", take(events, slice(30, 40)))]
    run = sr.prepare("jet", sides["online"], offline=sides["offline"], out="joined")
    assert cut_flow(run)["events"]["with an ambiguous identifier"] == (2 if side == "online" else 1)
    assert any(f"1000:1:{events['event'][10]}" in note for note in manifest(run)["notes"])
    assert_same_pairs(run, sr.prepare("jet", write("both.root", take(events, np.arange(400) != 10))))


def test_offline_files_may_name_their_identifiers_differently(events):
    offline = only(events, *OFFLINE) | {"r": events["run"], "l": events["luminosityBlock"], "e": events["event"]}
    paths = {"files": write("on.root", events), "offline": write("off.root", offline)}
    with pytest.raises(sr.UsageError, match="offline_event"):
        sr.prepare("jet", **paths)
    layout = text("l.toml", 'extends = "replay"\n[offline_event]\nrun = "r"\nlumi = "l"\nnumber = "e"')
    assert_same_pairs(sr.prepare("jet", **paths, layout=layout, out="joined"), sr.prepare("jet", "on.root"))


def test_a_data_event_in_two_files_counts_once(events):
    run = sr.prepare(
        "jet", [write("a.root", take(events, slice(300))), write("b.root", take(events, slice(200, None)))], out="two"
    )
    assert cut_flow(run)["events"] == {"events read": 500, "duplicates": 100}
    assert_same_pairs(run, sr.prepare("jet", write("one.root", events)))


@pytest.mark.parametrize("mark", [{"run": np.ones(200, "u4")}, {"genWeight": np.ones(200, "f4")}])
def test_simulated_samples_that_reuse_identifiers_are_not_merged(events, mark):
    ids = only(take(events, slice(200)), *IDS) | mark
    halves = [write(f"{n}.root", take(events, slice(n, n + 200)) | ids) for n in (0, 200)]
    assert len(pairs(sr.prepare("jet", halves, out="two"))["pt"]) == len(
        pairs(sr.prepare("jet", write("all.root", events)))["pt"]
    )
    with pytest.raises(sr.DataError, match=r"0\.root is simulation and .*all\.root is data"):
        sr.prepare("jet", [halves[0], "all.root"], out="mixed")


def test_without_identifiers_the_split_is_stable_and_joining_is_refused(events):
    layout, events = text("l.toml", ANONYMOUS), without(events, *IDS)
    one = sr.prepare("jet", write("one.root", events), layout=layout, out="one")
    parts = [write(f"{n}.root", take(events, slice(399 - n, None, -2))) for n in (0, 1)]
    assert_same_pairs(one, sr.prepare("jet", parts, layout=layout, out="two"))
    assert set(pairs(one)["split"]) == {0, 1, 2}
    with pytest.raises(sr.UsageError, match="--offline joins files on run"):
        sr.prepare("jet", "one.root", offline="0.root", layout=layout)


def test_inexact_identifiers_are_refused(events):
    with pytest.raises(sr.DataError, match="float32 that is not, or may not be, the exact number"):
        sr.prepare("jet", write("a.root", events | {"event": np.arange(400, dtype="f4") + 2**24}))


def test_a_luminosity_mask(events):
    paths = [write("a.root", events), write("b.root", events | {"run": events["run"] + 5})]
    mask = Path("golden.json")
    mask.write_bytes(b'\xef\xbb\xbf{"1000": [[7, 8], [1, 4], [2, 2]],\r\n "999": [[1, 99]], "1000": [[6, 6]]}')
    run = sr.prepare("jet", paths, lumi_mask=mask, out="masked")
    assert cut_flow(run)["events"] == {"events read": 800, "outside the luminosity mask": 450}
    assert_same_pairs(run, sr.prepare("jet", write("c.root", take(events, events["luminosityBlock"] != 5))))
    with pytest.raises(sr.DataError, match="Of 800 events read, dropped: 800 outside the luminosity mask"):
        sr.prepare("jet", paths, lumi_mask=text("none.json", "{}"), out="none")


@pytest.mark.parametrize("content", [[[1, 2]], {"run": [[1, 2]]}, {"1": [1, 2]}, {"1": [[2, 1]]}, {"1": [[-1, 2]]}])
def test_a_malformed_mask_is_refused(data, content):
    with pytest.raises(sr.UsageError, match=r"(?s)bad\.json.*must look like"):
        sr.prepare("jet", data, lumi_mask=text("bad.json", json.dumps(content)))


def test_event_selection_and_weights(events):
    fired, prescale = np.arange(400) % 4 > 0, np.arange(400, dtype="f4")
    layout = text("l.toml", 'extends = "replay"\n[event]\nwhere = "DST_Jet"\nweight = "prescale"')
    run = sr.prepare("jet", write("a.root", events | {"DST_Jet": fired, "prescale": prescale}), layout=layout)
    assert cut_flow(run)["events"] == {"events read": 400, "failing the event's where": 100}
    found = pairs(run)
    assert fired[found["meta.entry"]].all()
    assert np.array_equal(found["meta.weight"], found["meta.entry"])
    with pytest.raises(sr.DataError, match=r"event\.weight \(prescale\) are invalid"):
        sr.prepare(
            "jet",
            write("b.root", events | {"DST_Jet": fired, "prescale": prescale - 100}),
            layout=layout,
            out="negative",
        )
