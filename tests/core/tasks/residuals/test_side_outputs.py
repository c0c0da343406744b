"""The match probability and the quantities of [NAME.predict], on toy jets with much pile-up."""

import json
import shutil

import awkward as ak
import numpy as np
import pytest
import torch
import uproot
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score

import scouting_sr as sr
from scouting_sr.core.tasks.residuals.matching import Matching, calibrate
from scouting_sr.core.tasks.residuals.quantities import fit_quantity
from support.files import collection, flat, only, read, text, without, write

LAYOUT = """
extends = "replay"
[jet.predict]
btag = "$_btagPNetB"
flavour = "Jet_hadronFlavour"
isB = "Jet_hadronFlavour == 5"
tracks = "Jet_nCharged"
width = "Jet_mass / Jet_pt - 0.1"
"""


def crowded(path, events, seed):
    return sr.simulate("jet", path, events=events, seed=seed, config=sr.Config().overridden(pileup=40.0))


@pytest.fixture(scope="module")
def run(home):
    layout = text(home / "predict.toml", LAYOUT)
    return sr.run("jet", crowded(home / "crowded.root", 3000, 3), layout=layout, out=home / "crowded", epochs=10)


@pytest.fixture(scope="module")
def fresh(home, run):
    """New events, their friend's columns, and for each online jet its partner's flat row or -1, from a plain loop."""
    path = crowded(home / "fresh.root", 1200, 4)
    events = read(path)
    (outcome,) = sr.apply(path, run.folder, out=home / "crowded friends")
    partners, first_offline = [], 0
    directions = [events[f"{name}_{axis}"].tolist() for name in ("HLTJet", "Jet") for axis in ("eta", "phi")]
    for eta, phi, offline_eta, offline_phi in zip(*directions, strict=True):
        found = [-1] * len(eta)
        distances = [
            (np.hypot(eta[i] - offline_eta[j], (phi[i] - offline_phi[j] + np.pi) % (2 * np.pi) - np.pi), i, j)
            for i in range(len(eta))
            for j in range(len(offline_eta))
        ]
        for distance, i, j in sorted(distances):
            if distance < 0.4 and found[i] < 0 and first_offline + j not in found:
                found[i] = first_offline + j
        partners += found
        first_offline += len(offline_eta)
    return events, collection(read(outcome.output), "SRJet"), np.array(partners), outcome.output


def test_the_match_probability_beats_a_cut_on_pt_and_is_calibrated(fresh):
    events, friend, partners, _ = fresh
    is_matched, probability, pt = partners >= 0, friend["matchProb"], flat(events["HLTJet_pt"])
    assert 0.3 < is_matched.mean() < 0.7
    soft = pt < 40
    assert 1 - roc_auc_score(is_matched[soft], probability[soft]) < 0.6 * (
        1 - roc_auc_score(is_matched[soft], pt[soft])
    )
    vertices = flat(ak.broadcast_arrays(events["HLT_nVertices"], events["HLTJet_pt"])[0])
    for axis in (probability, pt, vertices):
        for rows in np.array_split(np.argsort(axis, kind="stable"), 4):
            assert probability[rows].mean() == pytest.approx(is_matched[rows].mean(), abs=0.04)
    assert np.array_equal(friend["flags"] & 256 != 0, probability < 0.5)
    assert friend["corrected"].all()


def test_the_report_gives_the_rejection_that_new_events_show(run, fresh):
    _, friend, partners, _ = fresh
    reported = run.metrics["match_probability"]
    assert reported["matched_share"] == pytest.approx(np.mean(partners >= 0), abs=0.03)
    assert reported["selections"]["all"]["auc"] == pytest.approx(
        roc_auc_score(partners >= 0, friend["matchProb"]), abs=0.02
    )
    softest_cut = run.metrics["selections"][0]
    assert softest_cut["corrected_and_likely_matched"]["purity"] > softest_cut["corrected"]["purity"]
    assert "Match probability" in run.report.read_text()


def test_each_kind_of_quantity_is_predicted(run, fresh):
    events, friend, partners, _ = fresh
    kinds = {name: found["kind"] for name, found in run.metrics["predicted"].items()}
    assert kinds == {"btag": "score", "flavour": "levels", "isB": "levels", "tracks": "count", "width": "number"}
    assert "btag" not in run.metrics["targets"]
    predicted = {name: values[partners >= 0] for name, values in friend.items()}
    offline = {name: values[partners[partners >= 0]] for name, values in collection(events, "Jet").items()}

    is_b = offline["hadronFlavour"] == 5
    for score in ("btag", "isB", "flavourAtLeast5"):
        assert roc_auc_score(is_b, predicted[score]) > 0.8, score
    assert predicted["isB"].mean() == pytest.approx(is_b.mean(), abs=0.02)
    assert np.all(predicted["flavourAtLeast4"] >= predicted["flavourAtLeast5"])
    assert not {"isBErr", "flavourErr"} & friend.keys()

    truths = {
        "btag": offline["btagPNetB"],
        "tracks": offline["nCharged"],
        "width": offline["mass"] / offline["pt"] - 0.1,
    }
    for name, truth in truths.items():
        errors = np.abs(predicted[name] - truth)
        assert np.sqrt(np.mean(errors**2)) < 0.8 * truth.std(), name
        assert np.mean(errors <= predicted[name + "Err"]) == pytest.approx(0.68, abs=0.05), name


def test_no_offline_branch_is_needed_to_predict_or_to_evaluate(run, fresh):
    events, friend, *_ = fresh
    (outcome,) = sr.apply(write("online.root", without(events, "Jet_*")), run.folder, out="friends")
    np.testing.assert_allclose(collection(read(outcome.output), "SRJet")["btag"], friend["btag"], atol=1e-5)
    result = sr.evaluate(run.folder, write("untagged.root", without(events, "Jet_btagPNetB")), out="result")
    assert "btag" not in result.metrics["predicted"]
    assert "tracks" in result.metrics["predicted"]


def test_the_friend_and_the_report_say_what_the_target_is(fresh):
    events, *_ = fresh
    path = write("few.root", events)
    result = sr.run("jet", path, target="GenJet", epochs=1)
    (outcome,) = sr.apply(path, result.folder, out="friends")
    with uproot.open(outcome.output) as friend:
        said = json.loads(str(friend["sr_provenance"]))["targets"]["SRJet"]
    assert "GenJet" in said
    assert said in result.verdict
    with pytest.raises(sr.DataError, match="--target GenJet chooses"):
        sr.prepare("jet", write("no_offline.root", without(events, "Jet_*")), out="unasked")


def test_too_few_unmatched_objects_give_their_measured_share(events):
    """Every online jet is made its own offline partner, apart from those of three events."""
    branches = without(events, "Jet_*", "HLTCand_*", "HLTJetCand_*")
    kept = ak.broadcast_arrays(np.arange(len(events["run"])) % 150 != 0, events["HLTJet_pt"])[0]
    branches |= {name[3:]: values[kept] for name, values in only(events, "HLTJet_*").items()}
    result = sr.run("jet", write("matched.root", branches), epochs=1)
    counts = sr.load(result.folder).predictor.fitted.matching
    assert 0 < counts.unmatched < 20
    probability = flat(sr.load(result.folder).correct(ak.Array(branches)).matchProb)
    np.testing.assert_allclose(probability, counts.matched / (counts.matched + counts.unmatched), rtol=1e-6)
    assert any("too few to learn from" in note for note in result.metrics["notes"])


@pytest.mark.parametrize(
    ("lines", "error", "message"),
    [
        ('[jet.predict]\nmass = "Jet_mass"', sr.UsageError, "cannot have an entry named 'mass'"),
        ('[jet.predict]\nptErr = "Jet_mass"', sr.UsageError, "cannot have an entry named 'ptErr'"),
        ('[jet.predict]\nx = "Jet_nothing"', sr.DataError, "no branch Jet_nothing"),
        ('[jet.predict]\nx = "Jet_pt * 0"', sr.DataError, "x cannot be predicted"),
        ('[jet.predict]\nx = "HLTJet_pt"', sr.UsageError, "HLTJet_pt is both to be predicted and an input"),
        ('[jet.predict]\nf = "Jet_hadronFlavour"\nfAtLeast4 = "Jet_pt"', sr.UsageError, "named 'fAtLeast4'"),
        ("[cloud]\nradius = 0.4", sr.UsageError, "belongs in the configuration"),
        ('[mustache.predict]\nx = "Jet_pt"', sr.UsageError, "has no effect"),
    ],
)
def test_a_quantity_that_cannot_be_predicted_is_refused(events, lines, error, message):
    with pytest.raises(error, match=message):
        sr.run("jet", write("events.root", events), layout=text("own.toml", f'extends = "replay"\n{lines}'), epochs=0)


def test_side_outputs_survive_fine_tuning(run, fresh):
    events, friend, *_ = fresh
    prepared = sr.prepare("jet", write("new.root", events), layout=run.folder.parent / "predict.toml")
    tuned = sr.train(prepared, from_=shutil.copytree(run.folder, "earlier"), epochs=0)
    outputs = sr.load(tuned).correct(ak.Array(events))
    for name in ("btag", "matchProb"):
        assert np.corrcoef(flat(outputs[name]), friend[name])[0, 1] > 0.95


@pytest.mark.quick
@pytest.mark.parametrize(
    ("draw", "kind", "best"),
    [
        (lambda rng: rng.choice([0, 1, 4], 4000, p=[0.5, 0.3, 0.2]), "levels", np.mean),
        (lambda rng: np.where(rng.random(4000) < 0.2, -1, rng.beta(0.5, 2, 4000)), "score", lambda x: x[x >= 0].mean()),
        (lambda rng: rng.poisson(12, 4000), "count", np.mean),
        (lambda rng: rng.uniform(-1, 1, 4000), "number", np.median),
        (lambda rng: rng.lognormal(3, 1, 4000), "number", np.median),
    ],
)
def test_the_loss_of_each_kind_is_lowest_at_its_mean_or_median(draw, kind, best):
    values = draw(np.random.default_rng(0)).astype("f4")
    quantity = fit_quantity("x", values)
    assert quantity.kind == kind
    labels = torch.tensor(np.append(values, np.float32("nan")))
    raw = torch.full((1, quantity.width), 0.5) * torch.arange(1, quantity.width + 1)
    raw.requires_grad_()
    optimiser = torch.optim.LBFGS([raw], line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        total = quantity.losses(raw.expand(len(labels), -1), labels).mean()
        total.backward()
        return total

    optimiser.step(loss)
    assert quantity.values("x", raw)["x"].item() == pytest.approx(best(values), abs=0.03 * quantity.spread)


@pytest.mark.quick
@settings(max_examples=8)
@given(st.floats(0.5, 2), st.floats(-1, 1))
def test_calibration_undoes_a_wrong_slope_and_offset(slope, offset):
    true_logits = stats.norm.ppf(np.linspace(0.005, 0.995, 100)) * 2
    # Each logit has one matched and one unmatched object, whose weights are in the right ratio.
    share = stats.logistic.cdf(true_logits)
    logits = np.tile((true_logits - offset) / slope, 200)
    is_matched = np.tile(np.repeat([True, False], 100), 100)
    weights = np.tile(np.concatenate([share, 1 - share]), 100)
    matching = calibrate(Matching(matched=99, unmatched=99, share=0.5), logits, is_matched, weights)
    assert matching.calibration == pytest.approx((slope, offset), abs=0.02)


@pytest.mark.quick
def test_a_classifier_that_knows_nothing_gives_way_to_the_constant():
    rng = np.random.default_rng(0)
    start = Matching(matched=700, unmatched=300, share=0.7)
    assert calibrate(start, rng.normal(size=2000), rng.random(2000) < 0.7, np.ones(2000)).is_constant
