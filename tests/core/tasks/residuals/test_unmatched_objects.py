"""The report's rates count the objects with no offline partner. The oracle is a loop over the file and its friend."""

import math

import awkward as ak
import numpy as np
import pytest

import scouting_sr as sr
from support import spectra
from support.files import pairs, read, text, write

LAYOUT = """
extends = "replay"
[event]
weight = "prescale"
[triggers]
Even = "HLT_Even"
"""


def half_unmatched(seed):
    """Weighted events, of which the heavier ones lose more of their offline jets."""
    events, rng = spectra.triggered_jets(seed, 2000, soft=0.5), np.random.default_rng(seed)
    heavy = rng.random(len(events["run"])) < 0.3
    counts = ak.num(events["Jet_pt"])
    kept = ak.unflatten(rng.random(ak.sum(counts)), counts) > np.where(heavy, 0.7, 0.4)
    events |= {name: values[kept] for name, values in events.items() if name.startswith("Jet_")}
    return events | {"prescale": np.where(heavy, 10, 1).astype("f4"), "HLT_Even": events["event"] % 2 == 0}


def counted(events, pts, cut):
    """The rates of a cut on `pts`. In this sample, partners have the same direction and no other jet is near."""
    selected = right = wanted = matched_selected = unmatched = 0.0
    for event, event_pts in zip(events, pts, strict=True):
        for pt, eta, phi in zip(event_pts, event["HLTJet_eta"], event["HLTJet_phi"], strict=True):
            offline = zip(event["Jet_pt"], event["Jet_eta"], event["Jet_phi"], strict=True)
            partners = [other[0] for other in offline if math.hypot(eta - other[1], phi - other[2]) < 0.4]
            weight = event["prescale"]
            selected += weight * (pt > cut)
            if partners:
                matched_selected += weight * (pt > cut)
                wanted += weight * (partners[0] > cut)
                right += weight * (pt > cut and partners[0] > cut)
            else:
                unmatched += weight
    return {
        "purity": right / selected,
        "matched_purity": right / matched_selected,
        "efficiency": right / wanted,
        "unmatched_pass_rate": (selected - matched_selected) / unmatched,
    }


def assert_rates(metrics, path, run, entries):
    events = ak.Array(read(path))
    pts = {"online": events["HLTJet_pt"], "corrected": read(sr.apply(path, run, path.stem)[0].output)["SRJet_pt"]}
    fired = [entry for entry in entries if events["HLT_Even"][entry]]
    for found, rows in ((metrics, entries), (metrics["triggers"]["Even"], fired)):
        assert len(found["selections"]) == 3
        for selection in found["selections"]:
            for view, values in pts.items():
                expected = counted(events[rows].tolist(), values[rows].tolist(), selection["cut"])
                assert selection[view]["purity"] == pytest.approx(expected["purity"])
                assert selection[view] == pytest.approx(expected)


def test_purities_and_rates_are_those_of_a_loop_over_the_file():
    first = write("first.root", half_unmatched(1))
    result = sr.run("jet", first, layout=text("layout.toml", LAYOUT), epochs=10)
    paired = pairs(result.folder)
    unpaired = ak.from_parquet(next(result.folder.glob("dataset/unpaired/objects/*")))
    test_entries = sorted({*paired["meta.entry"][paired["split"] == 2].tolist(), *unpaired["meta.entry"].tolist()})
    assert_rates(result.metrics, first, result.folder, test_entries)

    later = write("later.root", half_unmatched(2))
    assert_rates(sr.evaluate(result.folder, later).metrics, later, result.folder, list(range(1000)))
