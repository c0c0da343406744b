"""The shares of the splits, and the selection for training alone."""

import awkward as ak
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import scouting_sr as sr
from scouting_sr.core.dataset.identity import TEST, TRAIN, VALIDATION, mix, split_of
from support.files import cut_flow, flat, pairs, read, text

KEYS = np.arange(50_000, dtype=np.uint64)


@pytest.mark.quick
def test_quarters_are_the_split_of_format_version_1():
    expected = np.array([TRAIN, TRAIN, VALIDATION, TEST])[mix([KEYS]) >> 62]
    assert np.array_equal(split_of(KEYS), expected)


@pytest.mark.quick
@given(st.floats(0.01, 0.4), st.floats(0.01, 0.5))
def test_any_shares_are_met_and_small_ones_only_move_events_into_training(validation, test):
    splits = split_of(KEYS, validation, test)
    assert np.bincount(splits) / len(KEYS) == pytest.approx([1 - validation - test, validation, test], abs=0.01)
    if max(validation, test) <= 0.25:
        assert np.all((splits == split_of(KEYS)) | (splits == TRAIN))


def test_a_training_selection_leaves_no_step_in_the_corrected_spectrum(data):
    config = text("hard.toml", '[data]\ntraining_selection = "pt > 50"\ntest_share = 0.3')
    run = sr.run("jet", data, config=config, epochs=6).folder
    found = pairs(run)
    is_tested = found["split"] == 2
    assert found["pt"][~is_tested].min() > 50
    assert found["pt"][is_tested].min() < 25
    assert cut_flow(run)["objects"]["failing the training selection"] > 1000

    events = read(data)
    corrected = sr.load(run).correct(ak.Array(events))
    assert ak.all(corrected.corrected)
    # Only the two hard jets of an event, so that the share of pile-up does not change along the axis.
    pt, factor = (flat(values[:, :2]) for values in (events["HLTJet_pt"], corrected.pt / events["HLTJet_pt"]))
    below, above = (np.median(factor[(pt > low) & (pt < high)]) for low, high in [(45, 50), (50, 55)])
    assert abs(above - 1) > 0.03
    assert below == pytest.approx(above, abs=0.015)

    # The match probability still knows the jets that the correction did not learn from.
    soft = [(centre, all_, matched) for centre, all_, matched in cut_flow(run)["profiles"]["pt"] if centre < 30]
    _, n_selected, n_matched = np.sum(soft, axis=0)
    probability = flat(corrected.matchProb)[flat(events["HLTJet_pt"]) < 30]
    assert n_matched / n_selected < 0.7
    assert probability.mean() == pytest.approx(n_matched / n_selected, abs=0.04)


def test_a_training_selection_reads_online_inputs_only(data):
    with pytest.raises(sr.UsageError, match="training_selection reads Jet_pt"):
        sr.prepare("jet", data, config=text("cut.toml", '[data]\ntraining_selection = "Jet_pt > 50"'))
