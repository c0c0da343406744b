"""Uncertainties, closure, systematics, baselines and comparisons."""

import itertools
import json
import shutil
from pathlib import Path

import awkward as ak
import correctionlib.schemav2
import numpy as np
import pytest
import vector
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import scouting_sr as sr
from scouting_sr.core.evaluation.peaks import cruijff, fit_peak
from scouting_sr.core.evaluation.statistics import weighted_quantile
from scouting_sr.core.tasks.residuals.systematics import Replicas
from support.command import sr_command
from support.files import flat, manifest, model_json, pairs, read, text, without, write


def metrics(run):
    return json.loads(Path(run, "metrics.json").read_text())


def test_one_sigma_holds_68_percent(jet_run, electron_run):
    for run in (jet_run, electron_run):
        p, found = xr.load_dataset(run / "predictions.nc"), metrics(run)["uncertainties"]
        assert set(found) > set(p.target.values)
        for name in found:
            error = (p[f"{name}_corrected"] - p[f"{name}_offline"]).values
            error = (error + np.pi) % (2 * np.pi) - np.pi if name == "phi" else error
            inside = np.mean(np.abs(error) <= p[f"{name}_uncertainty"].values)
            assert 0.62 < inside < 0.74, name
            assert found[name]["coverage"] == pytest.approx(inside, abs=0.003)


def test_uncertainties_follow_the_noise_and_a_broken_symmetry_is_learned(data):
    """The offline pt is 10% higher in one corner of the detector, and its noise grows with |eta|."""
    events, rng = without(read(data), "HLTCand_*", "Jet_*"), np.random.default_rng(0)
    eta, phi = events["HLTJet_eta"], events["HLTJet_phi"]
    noise = 0.005 + 0.015 * abs(eta)
    corner = (eta > 0) & (phi > 0)
    factor = 1.05 + 0.1 * corner + noise * ak.unflatten(rng.normal(size=ak.count(eta)), ak.num(eta))
    events |= {"Jet_pt": events["HLTJet_pt"] * factor, "Jet_eta": eta, "Jet_phi": phi}
    run = sr.train(sr.prepare("jet", write("a.root", events)), epochs=40)
    written = read(sr.apply("a.root", run, "out")[0].output)
    ratio, relative = (flat(written[f"SRJet_{name}"] / events["HLTJet_pt"]) for name in ("pt", "ptErr"))
    assert np.median(ratio[flat(corner)]) - np.median(ratio[flat((eta < 0) & (phi > 0))]) == pytest.approx(
        0.1, abs=0.02
    )
    assert np.median(relative[flat(abs(eta) > 2)]) == pytest.approx(
        np.median(flat(noise)[flat(abs(eta) > 2)]), rel=0.25
    )
    assert np.median(relative[flat(abs(eta) > 2)]) > 1.8 * np.median(relative[flat(abs(eta) < 0.7)])
    assert not flat(written["SRJet_etaErr"]).any()


def test_correctionlib_reads_the_scale_uncertainty(jet_run):
    corrections = correctionlib.CorrectionSet.from_file(str(jet_run / "exports" / "scale_uncertainty.json"))
    correctionlib.schemav2.CorrectionSet.model_validate_json((jet_run / "exports/scale_uncertainty.json").read_text())
    stored, found = model_json(jet_run)["state"]["scale_uncertainty"], pairs(jet_run)
    validation = found["split"] == 1
    model = sr.load(jet_run)
    corrected = model.correct(ak.Array(read(manifest(jet_run)["origin"]["files"][0]["name"])))
    pt = ak.to_numpy(corrected.pt[found["meta.entry"][validation], found["meta.row"][validation]])
    edges = stored["axes"]["pt"]
    assert (len(edges), len(stored["axes"]["eta"])) == (5, 2)
    for low, high in itertools.pairwise(edges):
        parts = [
            corrections["scale_uncertainty"].evaluate(s, (low + high) / 2, 0.1)
            for s in ("nonclosure", "statistical", "total")
        ]
        response = (pt / found["label.pt"][validation])[(pt >= low) & (pt < high)]
        assert parts[0] == pytest.approx(abs(np.median(response) - 1), abs=0.006)
        # The error of a median follows the width of the core, and not the tails that pile-up jets add.
        width = np.ptp(np.quantile(response, [0.16, 0.84])) / 2
        assert 0.5 < parts[1] / (width / np.sqrt(len(response))) < 2.5
        assert parts[2] == pytest.approx(np.hypot(*parts[:2]))
    variation = corrections["scale_variation"]
    assert [variation.evaluate(v, 1e4, -9.0) for v in ("down", "nominal", "up")] == pytest.approx(
        [1 - parts[2], 1, 1 + parts[2]]
    )


def test_replicas_scatter_as_least_squares_says():
    rng, replicas = np.random.default_rng(0), Replicas()
    x = rng.normal(size=(4000, 3)).astype("f4")
    replicas.add(x, rng.normal(0, 0.2, 4000), np.ones(4000), np.arange(4000, dtype="u8"))
    assert replicas.changes().std() == pytest.approx(0.2 / np.sqrt(4000), rel=0.15)


@given(st.lists(st.tuples(st.floats(-5, 5), st.integers(1, 4)), min_size=1, max_size=30), st.floats(0, 1))
def test_a_weight_counts_like_so_many_copies(entries, level):
    values, weights = map(np.array, zip(*entries, strict=True))
    copies, found = np.repeat(values, weights), weighted_quantile(values, level, weights)
    assert np.quantile(copies, max(level - 4 / len(copies), 0)) - 1e-9 <= found
    assert found <= np.quantile(copies, min(level + 4 / len(copies), 1)) + 1e-9


def test_a_cruijff_fit_recovers_its_parameters():
    rng, truth = np.random.default_rng(0), (91.0, 2.5, 1.5, 0.2, 0.1)
    x = rng.uniform(75, 105, 400_000)
    peak = fit_peak(x[rng.random(len(x)) < cruijff(x, 1, *truth)], (75, 105))
    assert peak.parameters[1:] == pytest.approx(truth, abs=0.07)
    assert 0.005 < peak.position_error < 0.04
    assert peak.deviance < 2 * peak.freedom
    assert fit_peak(75 + rng.exponential(3, 5000), (80, 105), one_width=True) is None


def test_the_pair_mass_is_vectors(events):
    jets = vector.zip({name: events[f"Jet_{name}"] for name in ("pt", "eta", "phi", "mass")})
    table = sr.Table(
        {name: flat(events[f"Jet_{name}"]) for name in ("pt", "eta", "phi", "mass")}, np.cumsum([0, *ak.num(jets)])
    )
    found, two = sr.PairMass().values(table), ak.to_numpy(ak.num(jets) >= 2)
    np.testing.assert_allclose(found[two], (jets[two, 0] + jets[two, 1]).mass, rtol=1e-4)
    assert np.isnan(found[~two]).all()


def test_closure_by_trigger_path_with_the_z_peak_and_unmatched_objects():
    config = sr.Config(simulation={"resonance": 91.2, "resonance_share": 0.7, "pileup": 2})
    events = without(read(sr.simulate("electron", "z.root", events=4000, config=config)), "HLTCand_*")
    events["HLT_Hard"] = ak.any(events["HLTElectron_pt"] > 30, axis=1)
    layout = text("l.toml", 'extends = "replay"\n[triggers]\nHard = "HLT_Hard"\nNever = ["HLT_Gone", "0"]')
    result = sr.run("electron", write("a.root", events), layout=layout, epochs=25)
    found, p = result.metrics, xr.load_dataset(result.folder / "predictions.nc")

    peaks = {view: found["checks"]["Z mass"][view]["position"] for view in ("online", "corrected", "offline")}
    assert peaks["offline"] == pytest.approx(91.2, abs=0.15)
    assert peaks["online"] < 89
    assert peaks["corrected"] == pytest.approx(peaks["offline"], rel=0.003)
    assert np.abs(np.array(found["closure"]["pt"]["flattened"]["response"]) - 1).max() < 0.01
    assert found["drift"]["all objects"]["removed"] > 0.6

    selection = found["selections"][1]
    passed = (p.pt_corrected > selection["cut"])[p.pt_offline > selection["cut"]]
    assert selection["corrected"]["efficiency"] == pytest.approx(float(passed.mean()))
    unmatched = ak.from_parquet(next(result.folder.glob("dataset/unpaired/objects/*")))
    assert found["unmatched"] == len(unmatched) > 10
    assert len(unmatched) == pytest.approx(found["cut_flow"]["objects"]["with no offline match"] / 4, rel=0.5)
    assert selection["online"]["unmatched_pass_rate"] == pytest.approx(ak.mean(unmatched.pt > selection["cut"]))

    assert found["triggers"]["Hard"]["count"] == ak.sum(events["HLT_Hard"][p.entry.values])
    assert found["triggers"]["Never"] == {"count": 0}
    assert "Z mass: Hard" in result.report.read_text()
    assert sr.validate("a.root", "electron", layout=layout).ok
    assert sr.apply(write("b.root", without(events, "HLT_Hard")), result.folder, "out")[0].status == "written"


def test_baselines_rank_as_they_must(jet_run):
    run = Path(shutil.copytree(jet_run, "run"))
    assert "boosted trees" in sr_command("evaluate", run, "--baselines").stdout
    found = metrics(run)
    losses = {name: entry["loss"] for name, entry in found["baselines"].items()}
    assert losses["this model"] == pytest.approx(metrics(jet_run)["loss"]["test"], abs=1e-5)
    assert losses["no correction"] == pytest.approx(found["loss_uncorrected"]["test"])
    assert losses["no correction"] > losses["binned scale factor"] > losses["boosted trees"] > losses["this model"]
    assert min(losses["no cloud"], losses["no pixel tracks"]) > losses["this model"]
    for name, entry in found["baselines"].items():
        assert entry["interval"][0] < losses[name] < entry["interval"][1] < entry["interval"][0] + 0.1
    assert found["importance"]["particles.kind"] > 0.01 > abs(found["importance"]["electronDistance"])
    with pytest.raises(sr.UsageError, match="--overwrite"):
        sr.evaluate(run, baselines=True)


def test_twins_give_their_ratios(jet_run, toy):
    """In the simulation the offline scale is 3% higher, which its model has not been told."""
    events = read(toy)
    fresh = events | {"Jet_pt": events["Jet_pt"] * 1.03, "HLTJet_eta": events["HLTJet_eta"] + 1e-5}
    sr.evaluate(jet_run, write("mc.root", fresh), out="mc", allow_other_kind=True)
    assert "data over simulation" in sr_command("compare", jet_run, "mc", "--out", "both").stdout
    found = metrics("both")["data_over_simulation"]
    assert found["scale"] == pytest.approx([1.03] * len(found["scale"]), abs=0.012)
    assert found["resolution"] == pytest.approx([1] * len(found["scale"]), abs=0.25)
    ratios = correctionlib.CorrectionSet.from_file("both/exports/ratios.json")
    assert ratios["scale_ratio"].evaluate("nominal", 1.0, -9.0) == pytest.approx(found["scale"][0])
    with pytest.raises(sr.UsageError, match="own results"):
        sr.compare([jet_run, "mc"], out="mc", overwrite=True)


def test_compare_says_what_it_cannot_do(jet_run, electron_run):
    assert sr.compare([jet_run, shutil.copytree(jet_run, "copy")]).metrics["same_test_objects"]
    for runs, message in {
        (jet_run,): "nothing to compare",
        (jet_run, electron_run): "different object types",
        (jet_run, "."): "no results",
    }.items():
        with pytest.raises(sr.SRError, match=message):
            sr.compare(runs)
