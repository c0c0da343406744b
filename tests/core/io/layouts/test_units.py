"""A field in the wrong unit is refused, and a sample that is only different is not."""

import math
import shutil

import awkward as ak
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import scouting_sr as sr
from support.files import PROJECT, assert_agree, collection, flat, read, take, text, write


def scaled(events, factor, *branches):
    return events | {name: events[name] * np.float32(factor) for name in branches}


@pytest.mark.parametrize(
    ("branch", "factor", "advice"),
    [
        ("HLTCand_dz", 10, "look like mm, not cm: write '/ 10'"),
        ("HLTCand_dxy", 10, "look like mm, not cm: write '/ 10'"),
        ("HLTPixelTrack_dxy", 1e4, "look like micrometres, not cm: write '/ 10000'"),
        ("HLTPixelTrack_dz", 0.01, r"look like m, not cm: write '\* 100'"),
        ("HLTJet_pt", 1e-3, r"look like TeV, not GeV: write '\* 1000'"),
        ("HLTCand_pt", 1e-3, "look like TeV"),
        ("HLTCand_pt", 1e3, "look like MeV"),
        ("HLT_rho", 1e3, "look like MeV, not GeV/area"),
        ("HLTJet_chargedEF", 100, "look like another unit: write '/ 100'"),
    ],
)
def test_apply_refuses_each_wrong_unit_and_names_the_conversion(jet_run, events, branch, factor, advice):
    wrong = scaled(events, factor, branch)
    with pytest.raises(sr.DataError, match=rf"(?s)\({branch}\) is in the wrong unit.*{advice}") as caught:
        sr.apply(write("wrong.root", wrong), jet_run, "out")
    assert not caught.value.outcomes[0].output.exists()
    with pytest.raises(sr.DataError, match="wrong unit"):
        sr.load(jet_run).correct(ak.Array(wrong))


def test_the_advised_conversion_gives_the_right_values(jet_run, events):
    layout = text("mm.toml", 'extends = "replay"\n[candidates]\ndz = "$_dz / 10"\ncollection = "HLTCand"')
    right = read(sr.apply(write("cm.root", events), jet_run, "out")[0].output)
    in_mm = write("mm.root", scaled(events, 10, "HLTCand_dz"))
    found = read(sr.apply(in_mm, jet_run, "out", layout=layout)[0].output)
    assert_agree(jet_run, collection(found, "SRJet"), collection(right, "SRJet"))


def test_evaluating_and_fine_tuning_refuse_another_unit(jet_run):
    later = read(sr.simulate(["jet", "electron"], "later.root", events=400, seed=8))
    path = write("mm.root", scaled(later, 10, "HLTCand_dxy"))
    with pytest.raises(sr.DataError, match=r"candidates\.dxy .* wrong unit"):
        sr.evaluate(jet_run, path, out="judged", allow_other_kind=True)
    with pytest.raises(sr.DataError, match=r"candidates\.dxy .* wrong unit"):
        sr.train(sr.prepare("jet", path), from_=jet_run, epochs=1)


@pytest.mark.parametrize(("branch", "factor"), [("HLTCand_dz", 10), ("Jet_pt", 1e-3), ("HLTJet_mass", 1e-3)])
def test_training_refuses_a_wrong_unit(events, branch, factor):
    path = write("wrong.root", scaled(events, factor, branch))
    assert not sr.validate(path, "jet").ok
    with pytest.raises(sr.DataError, match="wrong unit"):
        sr.prepare("jet", path)


def test_a_file_merged_from_two_units_is_refused(jet_run, events):
    factor = np.where(np.arange(400) < 280, 1, 10).astype("f4")
    path = write("merged.root", events | {"HLTCand_dxy": events["HLTCand_dxy"] * factor})
    with pytest.raises(sr.DataError, match="wrong unit in a part of the file"):
        sr.apply(path, jet_run, "out")
    assert not sr.validate(path, "jet").ok


def test_a_file_of_a_few_events_in_millimetres_is_refused(jet_run, events):
    few = scaled(take(events, slice(4)), 10, "HLTCand_dz", "HLTCand_dxy")
    with pytest.raises(sr.DataError, match="look like mm"):
        sr.apply(write("few.root", few), jet_run, "out")


def test_training_files_must_share_their_units(events):
    first = write("a.root", take(events, slice(200)))
    second = write("b.root", scaled(take(events, slice(200, None)), 10, "HLTCand_dxy"))
    with pytest.raises(sr.DataError, match=r"b\.root: candidates\.dxy .* wrong unit"):
        sr.prepare("jet", [first, second])


def test_separate_offline_files_must_have_the_online_unit(events):
    offline = write("off.root", scaled(events, 1e-3, "Jet_pt"))
    with pytest.raises(sr.DataError, match=r"offline\.pt .* wrong unit"):
        sr.prepare("jet", write("on.root", events), offline=offline)


def test_a_first_stage_refuses_a_wrong_unit_while_a_later_stage_is_prepared():
    events = read(PROJECT / "tests/data/format1/all_types/objects.root")
    config = sr.Config(data={"min_pairs": 1})
    jet = sr.train(sr.prepare("jet", write("cm.root", events), config=config), epochs=0)
    with pytest.raises(sr.DataError, match=r"candidates\.dxy .* wrong unit"):
        sr.prepare("met", write("mm.root", scaled(events, 10, "HLTCand_dxy")), models=jet, config=config)


def test_the_unit_is_judged_against_the_training_sample(events):
    """A model that was knowingly trained in mm takes mm, and refuses cm."""
    in_mm = scaled(events, 10, "HLTCand_dz")
    layout = text("l.toml", 'extends = "replay"\ntrusted_units = ["dz"]')
    run = sr.train(sr.prepare("jet", write("mm.root", in_mm), layout=layout), epochs=0)
    assert sr.apply("mm.root", run, "out", layout="replay")[0].status == "written"
    with pytest.raises(sr.DataError, match="about 10 times smaller than in the training sample"):
        sr.apply(write("cm.root", events), run, "out", layout="replay")


def test_a_user_can_vouch_for_a_field(jet_run, events):
    displaced = scaled(events, 10, "HLTCand_dxy")
    assert ak.all(sr.load(jet_run).correct(ak.Array(displaced), trusted_units=["dxy"]).corrected)
    layout = text("l.toml", 'extends = "replay"\ntrusted_units = "candidates.DXY"')
    assert sr.apply(write("displaced.root", displaced), jet_run, "out", layout=layout)[0].status == "written"


def test_a_released_model_refuses_millimetres():
    released = shutil.copytree(PROJECT / "tests" / "data" / "format1", "released")
    wrong = scaled(read(f"{released}/toy.root"), 10, "HLTCand_dz", "HLTCand_dxy")
    with pytest.raises(sr.DataError, match="look like mm"):
        sr.load(f"{released}/run").correct(ak.Array(wrong), allow_other_kind=True)


@pytest.mark.parametrize(
    "sample", [{"pileup": 0}, {"pileup": 2}, {"pileup": 80}, {"pt_min": 2500, "pt_max": 4000}, {"resonance": 5000}]
)
def test_other_conditions_are_not_taken_for_another_unit(jet_run, electron_run, sample):
    path = sr.simulate(["jet", "electron"], "other.root", events=200, config=sr.Config(simulation=sample))
    (outcome,) = sr.apply(path, [jet_run, electron_run], "out", allow_other_kind=True)
    assert outcome.status == "written"


@pytest.mark.parametrize("size", [2, 10, 25])
def test_a_few_events_are_not_taken_for_another_unit(jet_run, electron_run, events, size):
    for model in map(sr.load, (jet_run, electron_run)):
        for start in range(0, 16 * size, size):
            few = take(events, slice(start, start + size))
            assert np.isfinite(flat(model.correct(ak.Array(few)).pt)).all()


@given(st.integers(0, 2**31), st.sampled_from([1.0, 10.0, 1e4, 0.01]), st.floats(0.05, 0.95), st.floats(0.7, 1.4))
def test_the_factor_is_found_in_any_mixture_of_two_widths(seed, factor, narrow_share, drift):
    from scouting_sr.schemas.units import magnitudes_of, wrong_unit

    rng = np.random.default_rng(seed)
    trained, found = (rng.normal(0, np.where(rng.random(3000) < narrow_share, 0.02, 5)) for _ in range(2))
    unit = wrong_unit(magnitudes_of(found * drift * factor), magnitudes_of(trained), sr.FieldSpec(unit="cm"))
    assert math.isclose(unit.factor if unit else 1.0, factor)
