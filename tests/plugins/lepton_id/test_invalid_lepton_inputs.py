"""The lepton identifiers score no track from invalid inputs without saying so, and ignore nothing in a layout."""

import awkward as ak
import numpy as np
import pytest

import scouting_sr as sr
from scouting_sr.plugins.lepton_id import MUON_ID
from support.files import collection, flat, only, poked, read, text, without, write
from support.inside import gathered

TYPES = ("muon_id", "electron_id")
QUICK = sr.Config(task={"lipschitz": 16})


@pytest.fixture(scope="module")
def files(home):
    return {name: sr.simulate(name, home / f"few_{name}.root", events=600) for name in TYPES}


@pytest.fixture(scope="module")
def runs(home, files):
    return {
        name: sr.train(sr.prepare(name, files[name], out=home / f"few_{name}", config=QUICK), epochs=2)
        for name in TYPES
    }


def applied(events, run, layout=None, out="out"):
    (outcome,) = sr.apply(write(f"{out}.root", events), run, out, layout=layout)
    return collection(read(outcome.output), next(iter(outcome.counts)))


@pytest.mark.parametrize(
    ("name", "branch"),
    [
        *(("muon_id", branch) for branch in ("MuonHit_x", "MuonHit_z", "MuonHit_padY", "Track_tx", "Track_p")),
        *(("electron_id", branch) for branch in ("Cell_energy", "Cell_width", "Cell_y", "Track_xShowerMax")),
    ],
)
def test_a_track_with_an_invalid_value_is_flagged_and_no_other_changes(files, runs, name, branch):
    events, model = read(files[name], 30), sr.load(runs[name])
    clean = model.correct(ak.Array(events))[:, 0]
    values, counts = events[branch], np.ones(30, int) if events[branch].ndim == 1 else flat(ak.num(events[branch]))
    content = flat(values).copy()
    content[(np.cumsum(counts) - counts)[:4]] = np.nan, np.inf, -np.inf, 3e38
    found = model.correct(ak.Array(events | {branch: ak.unflatten(content, counts)}))[:, 0]
    assert ak.all(found.flags[:4] & (sr.Flag.BAD_PARTICLES | sr.Flag.INVALID).value)
    assert np.isfinite(flat(found.score)).all()
    assert not ak.any(found.score[~found.corrected])
    np.testing.assert_allclose(flat(found.score[4:]), flat(clean.score[4:]), atol=1e-6)


def test_hits_that_the_layout_leaves_out_change_nothing(files, runs):
    events = read(files["muon_id"], 50)
    events["MuonHit_trackIdx"] = ak.zeros_like(events["MuonHit_station"], dtype=np.int32)
    unassigned = {name: values[:, :1] for name, values in only(events, "MuonHit_*").items()}
    unassigned["MuonHit_trackIdx"] = unassigned["MuonHit_trackIdx"] - 1
    more = events | {name: ak.concatenate([events[name], extra], axis=1) for name, extra in unassigned.items()}
    layout = text("l.toml", 'extends = "lepton"\n[muon_id.muon_hits]\nwhere = "MuonHit_trackIdx >= 0"')
    np.testing.assert_equal(applied(more, runs["muon_id"], layout), applied(events, runs["muon_id"], out="plain"))


def test_a_ready_made_is_muon_selects_for_a_model_that_was_trained_on_hits(files, runs):
    events = read(files["muon_id"], 200)
    rows = gathered(sr.load(runs["muon_id"]), events).rows
    names = [*MUON_ID.task.inputs, "isMuon"]
    ready = without(events, "MuonHit_*") | {name: rows[name].copy() for name in names}
    ready["isMuon"][:3] = 0, np.nan, 2
    lines = [f'{name} = "{name}"' for name in names]
    found = applied(
        ready, runs["muon_id"], text("l.toml", "\n".join(['extends = "lepton"', "[muon_id.online]", *lines]))
    )
    assert found["corrected"].tolist() == [False] * 3 + (rows["isMuon"][3:] == 1).tolist()
    assert found["flags"][0] == sr.Flag.NOT_SELECTED
    assert all(found["flags"][1:3] & sr.Flag.INVALID.value)
    preselected = text("m.toml", "\n".join(['extends = "lepton"', "[muon_id.online]", *lines[:-1]]))
    assert applied(ready, runs["muon_id"], preselected, out="preselected")["corrected"].all()


def test_a_track_with_an_invalid_extra_input_is_not_called_scored(files):
    events = read(files["muon_id"])
    events["Track_rich"] = np.random.default_rng(0).normal(size=600).astype("f4")
    layout = text("l.toml", 'extends = "lepton"\n[muon_id.extra]\nrich = "Track_rich"')
    run = sr.train(sr.prepare("muon_id", write("a.root", events), layout=layout, config=QUICK), epochs=1)
    scored = applied(events, run, out="clean")["corrected"]
    events["Track_rich"][:10] = np.nan
    found = applied(events, run)
    assert scored[:10].any()
    assert found["corrected"].tolist() == [False] * 10 + scored[10:].tolist()
    assert all(found["flags"][:10] & sr.Flag.INVALID.value)


def test_any_classifier_flags_an_object_that_it_cannot_score_as_invalid(runs):
    inputs = {name: np.array([1, 1], "f4") for name in MUON_ID.task.inputs} | {"d2": np.array([1, np.nan], "f4")}
    found = sr.load(runs["muon_id"]).predict(sr.Batch({sr.OBJECTS: sr.Table(inputs)}))
    assert (found["flags"] & sr.Flag.INVALID.value != 0).tolist() == [False, True]
    assert found["score"][1] == 0


@pytest.mark.parametrize(
    ("name", "branches", "factor", "field"),
    [
        ("muon_id", "Track_[xyz]", 0.1, "state.z"),
        ("muon_id", "Track_pt", 1000, "online.pt"),
        ("electron_id", "Track_?ShowerMax", 0.1, "cells.x"),
        ("electron_id", "Cell_[xy]", 0.1, "cells.x"),
    ],
)
def test_some_branches_in_another_unit_are_refused(files, name, branches, factor, field):
    events = read(files[name])
    path = write("a.root", events | {key: factor * values for key, values in only(events, branches).items()})
    with pytest.raises(sr.DataError, match=field):
        sr.prepare(name, path)


def test_a_crossed_cell_far_from_its_track_is_flagged(files, runs):
    events = read(files["electron_id"], 30)
    crossed = np.flatnonzero(flat(events["Cell_crossed"]))[0]
    moved = events | {"Cell_x": poked(events["Cell_x"], crossed, 9000.0)}
    flags = flat(sr.load(runs["electron_id"]).correct(ak.Array(moved)).flags)
    assert np.flatnonzero(flags & sr.Flag.BAD_PARTICLES.value).tolist() == [0]


@pytest.mark.parametrize("name", TYPES)
def test_the_track_simulator_refuses_a_setting_that_it_lacks(name):
    with pytest.raises(sr.UsageError, match="and not pileup, pt_min"):
        sr.simulate(name, "a.root", events=10, config=sr.Config(simulation={"pileup": 5, "pt_min": 1}))
