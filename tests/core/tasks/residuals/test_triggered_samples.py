"""The flattening weights on a small sample from a jet trigger, with a thin soft tail and a few mismatches."""

import awkward as ak
import numpy as np
import pytest
import torch
from sklearn.ensemble import HistGradientBoostingRegressor

import scouting_sr as sr
from scouting_sr.core.tasks.residuals.spectrum import Flattening, fit_flattening
from support import spectra
from support.files import flat, pairs, write

VARIANTS = {
    "too low, HT": {"scale": 0.8, "trend": 0.02},
    "too high, leading jet": {"scale": 1.2, "trend": -0.06, "trigger": "leading"},
    "a wider resolution": {"resolution": 0.04, "mismatched": 0.04},
}


@pytest.mark.parametrize("size", [520, 1800, 20_000])
@pytest.mark.parametrize("variant", VARIANTS)
def test_the_weights_keep_the_statistics_and_give_mismatches_no_more_say(variant, size):
    events = spectra.triggered_jets(0, size, **VARIANTS[variant])
    online, offline = flat(events["HLTJet_pt"]), flat(events["Jet_pt"])
    weights = fit_flattening(online, offline, np.ones(len(online))).weights(online, offline)
    residual = np.log(offline / online)
    mismatched = residual < np.median(residual) - 0.4
    assert mismatched.sum() >= 5
    assert np.average(mismatched, weights=weights) < 1.2 * mismatched.mean()
    assert weights.sum() ** 2 / (weights**2).sum() > 0.85 * len(weights)


def test_a_large_sample_with_mismatches_still_loses_its_peak():
    """The true response is -5% everywhere, and beside the peak the unweighted pairs show another."""
    rng = np.random.default_rng(0)
    y = np.concatenate([rng.uniform(np.log(30), np.log(300), 60_000), rng.normal(np.log(100), 0.02, 20_000)])
    x = y - 0.05 + rng.normal(0, 0.08, len(y))
    y -= rng.exponential(0.8, len(y)) * (rng.random(len(y)) < 0.02)
    weights = fit_flattening(np.exp(x), np.exp(y), np.ones(len(x))).weights(np.exp(x), np.exp(y))
    windows = [np.abs(x - centre) < 0.03 for centre in np.log(np.geomspace(60, 150, 15))]

    def largest_shift(w):
        medians = [np.quantile((x - y)[rows], 0.5, weights=w[rows], method="inverted_cdf") for rows in windows]
        return np.abs(np.array(medians) + 0.05).max()

    assert largest_shift(np.ones(len(x))) > 0.05
    assert largest_shift(weights) < 0.012


def test_a_stored_flattening_gives_its_weights_in_numpy_and_torch():
    """The first has only the fields that version 0.1.0 stored."""
    old = {"start": 0.0, "step": 1.0, "offline": [4.0, 2.0, 0.0], "online": [0.0, 0.0, 0.0], "within": (1.0, 100.0)}
    new = old | {"heaviest": 5.0, "core": {"low": [-1.5] * 3, "high": [1.5] * 3}}
    online, offline = np.exp([2.5, 2.5, 2.5, 5.0]), np.exp([0.5, 1.5, 2.0, 2.5])
    for stored, expected in ((old, [20, np.e**2, np.e, 0]), (new, [1, 5, np.e, 0])):
        flattening = Flattening.model_validate(stored)
        assert flattening.weights(online, offline) == pytest.approx(expected)
        assert flattening.weights(torch.tensor(online), torch.tensor(offline), torch).numpy() == pytest.approx(expected)


@pytest.fixture(scope="module")
def runs(home):
    """Models of 1,800 training jets, with and without the weights."""
    path = write(home / "triggered.root", spectra.triggered_jets(1, 3600, **VARIANTS["too high, leading jet"]))
    return {
        kind: sr.train(
            sr.prepare("jet", path, out=home / f"triggered {kind}", config=sr.Config(training={"spectrum": kind})),
            epochs=40,
        )
        for kind in ("flat", "natural")
    }


def test_the_weights_cost_less_than_the_statistical_error(runs):
    """On its own 900 test jets, a model's width is known to 3%, and its median to 4% of that width."""
    events = spectra.triggered_jets(2, 20_000, **VARIANTS["too high, leading jet"])
    medians, widths = {}, {}
    for kind, run in runs.items():
        response = flat(sr.load(run).correct(ak.Array(events)).pt) / flat(events["Jet_pt"])
        low, medians[kind], high = np.quantile(response, [0.16, 0.5, 0.84])
        widths[kind] = (high - low) / 2
    assert widths["flat"] < 1.03 * widths["natural"]
    assert medians["flat"] == pytest.approx(medians["natural"], abs=0.003)


def test_the_boosted_trees_are_as_good_as_a_user_would_fit_them(runs):
    found = pairs(runs["flat"])
    inputs = np.column_stack([found[name] for name in ("pt", "eta", "mass", "chargedEF", "neutralEF")])
    residual = np.log1p(found["pt"]) - np.log1p(found["label.pt"])
    train, test = found["split"] == 0, found["split"] == 2
    trees = HistGradientBoostingRegressor(loss="absolute_error", random_state=0).fit(inputs[train], residual[train])
    expected = np.abs(trees.predict(inputs[test]) - residual[test]).mean()
    baselines = sr.evaluate(runs["flat"], baselines=True).metrics["baselines"]
    assert baselines["boosted trees"]["mae"]["pt"] < 1.02 * expected
    assert baselines["binned scale factor"]["mae"]["pt"] < 0.5 * baselines["no correction"]["mae"]["pt"]


def test_the_scale_of_the_event_weights_does_not_matter_to_the_trees():
    rng = np.random.default_rng(0)
    inputs, weights = rng.normal(size=(600, 2)), rng.uniform(0.5, 1.5, 600)
    targets = inputs[:, 0] + rng.normal(0, 0.1, 600)
    for scale in (1, 1e-9):
        train, validation = (
            sr.review.Rows(inputs[rows], targets[rows], scale * weights[rows]) for rows in (slice(400), slice(400, 600))
        )
        trees = sr.review.boosted(train, validation, {"max_bins": 32}, 0)
        assert np.std(trees(validation.inputs) - validation.targets) < 0.25


def test_a_sample_too_small_for_weights_is_not_said_to_be_flat():
    result = sr.run("jet", write("few.root", spectra.triggered_jets(3, 600)), epochs=2)
    assert "flattened" not in result.metrics["closure"]["pt"]
    assert "trained for a flat" not in result.report.read_text()
