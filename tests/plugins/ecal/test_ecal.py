"""Superclustering, energy regression and their chain, from files to friends."""

import json
import re

import awkward as ak
import numpy as np
import pytest
import torch
import xarray as xr
from matplotlib.figure import Figure

import scouting_sr as sr
from scouting_sr.core.dataset.store import Dataset
from scouting_sr.core.nn.inference import predict
from scouting_sr.core.nn.tensors import CPU
from scouting_sr.core.nn.training.loop import Trainer
from scouting_sr.plugins.ecal.review.higgs import assess_mass_peak
from scouting_sr.plugins.ecal.review.responses import Responses
from support.files import collection, cut_flow, flat, model_json, poked, read, take, text, without, write
from support.inside import gathered
from support.showers import barrel_events

TRUTH = ("Gen_*", "nPU", "Cluster_isSignal", "Cluster_simEnergy")


@pytest.fixture(scope="module")
def showers(home):
    config = sr.Config(simulation={"resonance": 125, "resonance_share": 0.35})
    return sr.simulate("supercluster", home / "showers.root", events=2800, config=config)


@pytest.fixture(scope="module")
def chain(home, showers, render):
    """With DeepSC's outputs at the start of each phase."""
    outputs, phase = {}, Trainer._phase

    def watched(self, own, *others):
        outputs[own.name] = predict(self.predictor, next(self.samples.validation()), CPU)
        phase(self, own, *others)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "_phase", watched)
        patch.setattr(Figure, "savefig", lambda self, file, format, **_: format == "png" and render(self, file, dpi=20))
        return sr.run("all", showers, out=home / "chain", epochs=3, device="cpu"), outputs


@pytest.fixture(scope="module")
def friend(home, showers, chain):
    blind = write(home / "blind.root", without(read(showers, 600), *TRUTH))
    return read(sr.apply(blind, chain[0].folder, home / "ecal")[0].output)


@pytest.fixture(scope="module")
def models(chain):
    return {name: sr.load(chain[0].folder / name) for name in ("supercluster", "ecal_energy")}


def test_deepsc_and_the_drn_beat_their_baselines_and_report_it(chain):
    found = chain[0].metrics["objects"]
    assert list(found) == ["supercluster", "ecal_energy"]
    assert found["supercluster"]["resolution"]["photon"]["2-10"]["DeepSC"]["ratio"] < 0.95
    assert found["supercluster"]["flavour"]["photons against jets"]["all"]["auc"] > 0.8
    assert found["ecal_energy"]["chained"]
    assert found["ecal_energy"]["loss"]["test"] < 0.8
    peak = found["ecal_energy"]["mass_peak"]["Both in the barrel"]
    assert peak["DRN"]["position"] == pytest.approx(125, abs=1.5)
    assert peak["Mustache sum"]["position"] < 122.5
    assert "test events with two photons" in (chain[0].folder / "ecal_energy" / "report.html").read_text()
    test = xr.load_dataset(chain[0].folder / "ecal_energy" / "predictions.nc")
    ratio = (test.energy / test.true_energy)[(test.true_flavour == 22) & (test.true_pt >= 25)]
    width = found["ecal_energy"]["resolution"]["photon"]["above 25"]["DRN"]["width"]
    assert width == pytest.approx(np.ptp(np.quantile(ratio, [0.16, 0.84])) / 2, rel=0.02)


def test_the_jets_phases_change_nothing_but_the_flavour(chain, models):
    before = chain[1]["simulated flavours"]
    after = models["supercluster"].predict(
        next(Dataset(chain[0].folder / "supercluster" / "dataset").blocks("validation", np.inf))
    )
    for name in ("members.score", "correction"):
        assert before[name].tobytes() == after[name].tobytes() != chain[1]["superclusters"][name].tobytes()
    assert np.abs(before["jetScore"] - after["jetScore"]).max() > 0.2


def test_the_friend_uses_each_cluster_once(showers, friend):
    events = read(showers, 600)
    names = [
        "seedIdx",
        "rawEnergy",
        "energy",
        "eta",
        "phi",
        "photonScore",
        "electronScore",
        "jetScore",
        "corrected",
        "flags",
    ]
    assert sorted(collection(friend, "SRSuperCluster")) == sorted(names)
    assert ak.array_equal(ak.num(friend["SRCluster_superIdx"]), ak.num(events["Cluster_energy"]))
    assert flat(friend["SRCluster_superIdx"]).dtype == flat(friend["SRShower_seedIdx"]).dtype == np.int32
    absorbed = 0
    for entry in range(200):
        index, seeds = (friend[name][entry].to_numpy() for name in ("SRCluster_superIdx", "SRSuperCluster_seedIdx"))
        energy, eta = (events[f"Cluster_{name}"][entry].to_numpy() for name in ("energy", "eta"))
        assert index[seeds].tolist() == list(range(len(seeds)))
        assert np.all(index[energy / np.cosh(eta) > 1] >= 0)
        np.testing.assert_allclose(
            friend["SRSuperCluster_rawEnergy"][entry], np.bincount(index + 1, energy)[1:], rtol=1e-5
        )
        absorbed += np.count_nonzero(energy / np.cosh(eta) > 1) - len(seeds)
    assert absorbed > 20
    scores = sum(flat(friend[f"SRSuperCluster_{name}Score"]) for name in ("photon", "electron", "jet"))
    np.testing.assert_allclose(scores, 1, atol=1e-5)


def test_the_chained_energy_is_that_of_deepscs_superclusters(showers, friend, models):
    assert ak.array_equal(friend["SRShower_seedIdx"], friend["SRSuperCluster_seedIdx"])
    assert np.all(flat(friend["SRShower_energyErr"]) > 0)
    events = ak.Array(read(showers, 600))
    np.testing.assert_allclose(
        flat(models["ecal_energy"].correct(events).energy), flat(friend["SRShower_energy"]), rtol=1e-5
    )
    batch = gathered(models["ecal_energy"], events).batch
    hits = batch.inputs["crystals"]
    np.testing.assert_allclose(batch.objects["rawEnergy"], flat(friend["SRSuperCluster_rawEnergy"]), rtol=1e-5)
    np.testing.assert_allclose(hits.sums(hits["energy"]), batch.objects["rawEnergy"], rtol=1e-4)


def shower(ieta, iphi):
    def at(eta, phi, energy):
        return ieta + eta * np.sign(ieta), (iphi + phi - 1) % 360 + 1, energy

    return [[at(0, 0, 30.0), at(0, 1, 6.0), at(-1, 0, 2.0), at(0, -1, 1.0)], [at(0, 5, 3.0)], [at(-4, -20, 0.4)]]


@pytest.mark.parametrize("name", ["supercluster", "ecal_energy"])
def test_showers_at_phi_pi_at_the_barrels_edge_with_one_hit_or_with_no_seed(models, name):
    events = barrel_events(
        shower(30, 160), shower(30, 360), shower(-30, 20), shower(85, 7), [[(9, 9, 5.0)]], [[(9, 9, 0.5)]], []
    )
    events["Cluster_hOverE"] = ak.full_like(events["Cluster_energy"], 0.01)
    found = models[name].correct(ak.Array(events))
    assert ak.num(found).to_list()[4:] == [1, 0, 0]
    middle, seam, mirrored, edge, single = found.energy[:5, 0]
    assert [seam, mirrored] == pytest.approx([middle, middle], rel=1e-4)
    assert 35 < edge < 60
    assert 4.5 < single < 8
    assert not ak.any(found.flags & (sr.Flag.BAD_PARTICLES | sr.Flag.BAD_INPUT).value)
    assert len(models[name].correct(ak.Array(take(events, slice(5, None))))) == 2


@pytest.mark.parametrize(
    ("branch", "value", "message"),
    [
        ("ClusterHit_hitIdx", 500, "links.hit .* a row of 'hits' in the same event"),
        ("ClusterHit_clusterIdx", -1, "links.cluster .* a row of 'clusters' in the same event"),
        ("ClusterHit_fraction", 0.5, "clusters.energy differ by over 2% from the sum of their links"),
        ("Hit_energy", np.nan, "hits.energy .* not finite"),
    ],
)
def test_a_few_bad_links_are_flagged_and_many_are_refused(showers, models, branch, value, message):
    events = read(showers, 300)
    rows = np.flatnonzero(flat(events["ClusterHit_clusterIdx"][:1]) == 0)
    rows = flat(events["ClusterHit_hitIdx"])[rows] if branch.startswith("Hit") else rows
    few = events | {branch: poked(events[branch], rows, value)}
    assert sr.validate(write("few.root", few), "supercluster").ok
    for model in models.values():
        clean, found = (model.correct(ak.Array(own)) for own in (events, few))
        assert found.flags[0, 0] & sr.Flag.BAD_PARTICLES
        assert not ak.any(found.flags[1:] & sr.Flag.BAD_PARTICLES.value)
        assert np.isfinite(flat(found.energy)).all()
        np.testing.assert_allclose(flat(found.energy[1:]), flat(clean.energy[1:]), rtol=1e-4)
    assert cut_flow(sr.prepare("ecal_energy", "few.root"))["fields"]["clusters.energy"]["inconsistent"] >= 1
    many = write("many.root", events | {branch: poked(events[branch], slice(None, None, 10), value)})
    assert not sr.validate(many, "supercluster").ok
    with pytest.raises(sr.DataError, match=f"many.root: .*{message}"):
        sr.prepare("supercluster", many)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda e: {"Hit_ieta": e["Hit_iphi"], "Hit_iphi": abs(e["Hit_ieta"])},
            "hits.ieta .* not where their cluster is",
        ),
        (lambda e: {"Hit_iphi": 361 - e["Hit_iphi"]}, "hits.ieta .* not where their cluster is"),
        (lambda e: {"Hit_iz": 0 * e["Hit_iz"]}, "hits.ieta .* no crystal"),
        (lambda e: {"Gen_flavour": ak.where(e["Gen_flavour"] == 0, 21, e["Gen_flavour"])}, "flavour are none of 22"),
        (lambda e: {"Gen_pt": 1000 * e["Gen_pt"]}, "generated.pt differ from energy"),
        (lambda e: {name: e[name] / 1e4 for name in ("Cluster_energy", "Hit_energy")}, "gives no object"),
    ],
)
def test_validate_reports_tables_that_contradict_each_other(showers, change, message):
    events = read(showers, 200)
    assert re.search(
        message, " ".join(sr.validate(write("a.root", events | change(events)), "ecal_energy").files[0].problems)
    )


def test_a_shower_with_no_valid_hit_keeps_its_raw_energy(models):
    events = barrel_events([[(9, 9, 5.0)], [(60, 200, 4.0)]])
    found = models["ecal_energy"].correct(ak.Array(events | {"ClusterHit_hitIdx": ak.Array([[7, 1]])}))[0]
    assert (found.energy[0], found.corrected.to_list(), found.seedIdx.to_list()) == (5.0, [False, True], [0, 1])
    assert np.isnan(found.energyErr[0])


def test_a_hit_that_is_shared_out_twice_and_too_many_clusters(models):
    events = barrel_events(*[[[(9, 9, 5.0)], [(9, 12, 5.0)]]] * 30)
    twice = write("twice.root", events | {"ClusterHit_hitIdx": events["ClusterHit_hitIdx"] * 0})
    assert "add up to more than 1" in sr.validate(twice, "supercluster").files[0].problems[0]
    with pytest.raises(sr.DataError, match="5,001 clusters; the limit is 5,000"):
        sr.load("mustache").correct(ak.Array(barrel_events([[(9, 9, 5.0)]] * 5001)))
    crowded = barrel_events([[(9 + n // 30, 9 + n % 30, 9 - n / 100)] for n in range(90)])
    assert models["supercluster"].correct(ak.Array(crowded)).flags[0, 0] & sr.Flag.BAD_PARTICLES


@pytest.mark.parametrize("branch", ["Cluster_simEnergy", "Gen_pt", "nPU"])
def test_truth_cannot_be_an_input(showers, branch):
    layout = text("l.toml", f'extends = "ecal"\n[supercluster.extra]\ncheat = "{branch}"')
    with pytest.raises(sr.UsageError, match=f"reads {branch}, an offline branch"):
        sr.prepare("supercluster", showers, layout=layout)


def test_the_mustaches_chain_an_extra_input_and_the_comparison(showers, chain):
    events = read(showers, 1500)
    single = take(events, ak.num(events["Gen_pt"]) == 1)
    path = write("single.root", single | {"Cluster_time": single["Cluster_eta"] * 0.1})
    layout = text("l.toml", 'extends = "ecal"\n[ecal_energy.extra]\ntiming = "Cluster_time"')
    alone = sr.run("ecal_energy", path, layout=layout, epochs=1, config=sr.Config(task={"Channels": 16}))
    assert not alone.metrics["chained"]
    assert "timing" in model_json(alone.folder)["state"]["scaling"]["tables"]["objects"]["inputs"]
    test = xr.load_dataset(alone.folder / "predictions.nc")
    assert np.mean(np.isclose(test.rawEnergy, test.mustacheEnergy)) > 0.98
    compared = sr.compare([alone.folder, chain[0].folder / "ecal_energy"], out="both")
    assert len(compared.metrics["resolution"]["photon"]["above 25"]) == 5
    assert json.loads(compared.report.with_name("metrics.json").read_text())["same_test_objects"] is False
    with pytest.raises(sr.UsageError, match="has a network of its own"):
        sr.train(alone.folder, backbone="transformer", overwrite=True)
    with pytest.raises(sr.UsageError, match=r"\[task\] of ecal_energy: unknown key 'chanels'"):
        sr.prepare("ecal_energy", path, config=sr.Config(task={"chanels": 16}))
    with pytest.raises(sr.DataError, match="no photon"):
        sr.run("ecal_energy", write("e.root", take(single, single["Gen_flavour"][:, 0] != 22)), out="electrons")
    with pytest.raises(sr.UsageError, match="different detectors"):
        sr.simulate(["jet", "supercluster"], "mixed.root")


def test_a_mass_peak_from_single_photons_has_the_width_that_their_errors_give():
    rng = np.random.default_rng(0)
    eta = rng.uniform(-2.5, 2.5, 20_000)
    truth = {"pt": rng.uniform(20, 100, len(eta)), "eta": eta, "absEta": np.abs(eta), "phi": 0 * eta}
    truth |= {"flavour": np.full(len(eta), 22), "weight": np.ones(len(eta)), "event": np.arange(len(eta))}
    ratio = rng.normal(1, np.where(np.abs(eta) < 1.479, 0.01, 0.03))
    found = assess_mass_peak(Responses(truth, {"own": ratio}, "own", "")).metrics["mass_peak"]
    barrel = found["Both in the barrel"]["own"]
    assert barrel["resolution"] == pytest.approx(0.01 / 2**0.5, abs=3 * barrel["resolution_error"])
    assert barrel["resolution_error"] < 3e-4
    assert barrel["position"] == pytest.approx(125, abs=0.1)
    assert 0.0158 < found["One or two in an endcap"]["own"]["spread"] < 0.0212


@pytest.mark.gpu
def test_a_gpu_gives_the_same_outputs(showers, chain, models):
    events = ak.Array(read(showers, 500))
    for name, model in models.items():
        ours, theirs = (flat(m.correct(events).energy) for m in (model, sr.load(chain[0].folder / name, device="cuda")))
        assert np.mean(np.isclose(ours, theirs, rtol=1e-4)) > 0.99
    assert torch.cuda.max_memory_allocated()
