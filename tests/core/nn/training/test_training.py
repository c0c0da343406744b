import json
import re
import shutil
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import torch
import xarray as xr

import scouting_sr as sr
from scouting_sr.core.dataset.store import Dataset
from scouting_sr.core.nn.tensors import to_tensors
from support.files import (
    IDS,
    OFFLINE,
    assert_agree,
    collection,
    flat,
    model_json,
    only,
    pairs,
    poked,
    read,
    take,
    text,
    without,
    write,
)


def weights(run):
    return Path(run, "model", "model.safetensors").read_bytes()


def trained(branches, name="jet", out="run", epochs=2, **options):
    return sr.train(sr.prepare(name, write(f"{out}.root", branches), out=out, **options), epochs=epochs, device="cpu")


def metrics(run):
    return json.loads(Path(run, "metrics.json").read_text())


def test_training_beats_no_correction(jet_run, electron_run):
    for run, most in ((jet_run, 0.8), (electron_run, 0.55)):
        found = metrics(run)
        assert found["loss"]["test"] < most
        assert found["loss_uncorrected"]["train"] == pytest.approx(1, abs=1e-5)
        assert model_json(run)["history"]["train"][0] == pytest.approx(1, abs=0.05)  # Under the flat spectrum.


def test_metrics_follow_from_the_predictions(jet_run):
    found, predictions = metrics(jet_run), xr.load_dataset(jet_run / "predictions.nc")
    assert predictions.sizes["object"] == found["counts"]["test"]
    assert (predictions.pt_corrected.units, predictions.event.dtype) == ("GeV", np.uint64)
    residual = (np.log1p(predictions.pt_corrected) - np.log1p(predictions.pt_offline)).values
    low, high = np.quantile(residual, [0.16, 0.84])
    expected = {
        "bias": np.median(residual),
        "rms": np.sqrt(np.mean(residual**2)),
        "mae": np.abs(residual).mean(),
        "q68": (high - low) / 2,
    }
    assert found["targets"]["pt"]["corrected"] == pytest.approx(expected, abs=1e-6)
    p = predictions
    paper = (
        (p.pt_online > 20) & (abs(p.eta_online) < 2.5) & (p.nCharged_online >= 3) & (p.electronDistance_online > 0.4)
    ).values
    before, after = p.residual_online.values[paper], p.residual_corrected.values[paper]
    factor = np.linalg.cholesky(np.corrcoef(before.T))
    y = np.abs([np.linalg.solve(factor, (r / before.std(0)).T) for r in (after, before)])
    losses = np.where(y < 1, y * y / 2, y - 0.5).mean((1, 2))
    assert found["regions"]["paper"] == pytest.approx({"count": paper.sum(), "loss": losses[0] / losses[1]}, rel=1e-4)


def test_outputs_are_physical(jet_run, electron_run):
    jets, electrons = (xr.load_dataset(run / "predictions.nc") for run in (jet_run, electron_run))
    fractions = np.array([jets[f"{name}EF_corrected"] for name in ("charged", "neutral", "photon")])
    np.testing.assert_allclose(fractions.sum(0), 1, atol=1e-6)
    assert min(fractions.min(), jets.mass_corrected.min(), electrons.ecalIso_corrected.min()) >= 0
    assert max(abs(jets.phi_corrected).max(), abs(electrons.phi_corrected).max()) <= np.pi
    np.testing.assert_allclose(
        electrons.pt_corrected * np.cosh(electrons.eta_corrected), electrons.energy_corrected, rtol=1e-6
    )


def test_the_run_folder_and_its_report(jet_run, data):
    record = json.loads((jet_run / "run.json").read_text())
    assert (record["seed"], record["config"]["training"]["epochs"], record["files"][0]["name"]) == (0, 12, str(data))
    assert "torch" in record["versions"]
    assert not list(jet_run.glob(".*"))
    page = (jet_run / "report.html").read_text()
    assert page.index("The correction removes") < page.index("<h2")
    figures = sorted(path.stem for path in (jet_run / "figures").glob("*.pdf"))
    assert sorted(re.findall(r'<img alt="(\w+)" src="data:image/png', page)) == figures
    assert {"learning_curves", "response", "correlations", "target_pt", "target_photonEF"} <= set(figures)
    assert {"matched_fraction", "match_probability"} <= set(figures), "some jets are pile-up"
    assert not re.search(r'(src|href)="(?!data:|#)', page)


def test_the_same_seed_gives_the_same_model_however_the_events_came(events):
    first = trained(events, out="a")
    parts = [write(f"{n}.root", take(events, slice(n, None, 2))) for n in (0, 1)]
    second = sr.prepare("jet", parts, out="b", config=sr.Config(data={"chunk_events": 33}))
    assert weights(sr.train(second, epochs=2, device="cpu")) == weights(first)
    assert weights(sr.train(second, out="c", epochs=2, seed=1, device="cpu")) != weights(first)


def test_no_test_event_reaches_a_fit(events):
    first = trained(events, out="a")
    found = pairs(first)
    factor = np.where(np.isin(np.arange(400), found["meta.entry"][found["split"] == 2]), 1.5, 1).astype("f4")
    second = trained(
        events | {name: events[name] * factor for name in ("Jet_pt", "HLTJet_mass", "HLTCand_pt", "HLT_rho")}, out="b"
    )
    assert weights(first) == weights(second)
    assert model_json(first)["state"] == model_json(second)["state"]


def test_streaming_fits_the_same_transforms_and_learns(data, jet_run, caplog):
    caplog.set_level("INFO", "scouting_sr")
    config = sr.Config(data={"chunk_events": 200, "memory_mb": 3})
    ours, theirs = model_json(sr.train(sr.prepare("jet", data, config=config), epochs=12)), model_json(jet_run)
    assert "streamed from disk" in caplog.text
    assert ours["state"]["whitening"]["scales"] == pytest.approx(theirs["state"]["whitening"]["scales"])
    for key in ("mean", "spread", "high"):
        assert ours["state"]["scaling"]["tables"]["particles"][key] == pytest.approx(
            theirs["state"]["scaling"]["tables"]["particles"][key]
        )
    assert ours["history"]["validation"][12] == pytest.approx(theirs["history"]["validation"][12], abs=0.04)


def test_weights_steer_the_fit(data):
    events = without(read(data), "HLTCand_*")
    heavy = np.random.default_rng(0).random(3000) < 0.5
    events |= {f"Jet_{name}": events[f"HLTJet_{name}"] for name in ("eta", "phi")}
    events |= {"Jet_pt": events["HLTJet_pt"] * np.where(heavy, 1.3, 1.0), "w": np.where(heavy, 50.0, 1.0)}
    events = without(events, "Jet_mass", "Jet_*EF", "Jet_nCharged")
    run = trained(events, epochs=8, layout=text("l.toml", 'extends = "replay"\n[event]\nweight = "w"'))
    corrected = sr.load(run).correct(ak.Array(without(events, "w")))
    assert np.median(flat(corrected.pt / events["HLTJet_pt"])) == pytest.approx(1.3, abs=0.03)


def test_do_no_harm(data, caplog):
    events, rng = read(data), np.random.default_rng(0)

    def noise(width):
        return ak.unflatten(
            rng.normal(0, width, ak.count(events["HLTJet_pt"])).astype("f4"), ak.num(events["HLTJet_pt"])
        )

    offline = {
        "Jet_pt": events["HLTJet_pt"] * np.exp(noise(0.1)),
        "Jet_mass": events["HLTJet_mass"] * np.exp(noise(0.1)),
    }
    offline |= {"Jet_eta": events["HLTJet_eta"] + 0.02 + noise(0.01), "Jet_phi": events["HLTJet_phi"]}
    run = trained(without(events, *OFFLINE) | offline, epochs=5)
    assert set(model_json(run)["state"]["passed"]) == {"pt", "mass", "phi"}
    assert "phi is passed through: it is identical online and offline" in caplog.text
    assert "the correction of pt and mass does not beat the online value" in caplog.text
    assert "chargedEF is left out: there is no offline value (no branch Jet_chargedEF)" in caplog.text
    corrected = sr.load(run).correct(ak.Array(events))
    for name in ("pt", "mass", "phi", "chargedEF", "photonEF"):
        assert ak.array_equal(corrected[name], events[f"HLTJet_{name}"])
    assert np.median(flat(corrected.eta - events["HLTJet_eta"])) == pytest.approx(0.02, abs=0.003)


def test_identical_views_give_the_identity_and_users_text_stays_text(events):
    copies = {name.removeprefix("HLT"): values for name, values in only(events, "HLTJet_*").items()}
    result = sr.run("jet", write("<script>$x$&.root", events | copies), out="[red]run")
    assert result.metrics["loss"]["test"] == 1
    assert "leaves them as they are" in result.verdict
    assert "<script>" not in result.report.read_text()
    assert "&lt;script&gt;$x$&amp;.root" in result.report.read_text()


@pytest.mark.parametrize("value", [np.inf, np.nan, 3.4028235e38])
def test_bad_values_are_counted_and_spare_the_scalers(events, value):
    for name, position in (
        ("HLTJet_pt", 3),
        ("HLTJet_mass", 8),
        ("Jet_eta", 20),
        ("HLTCand_pt", slice(0, 400, 9)),
        ("HLTCand_dz", slice(1, 400, 9)),
    ):
        events[name] = poked(events[name], position, value)
    model = model_json(trained(events))
    fields = json.loads(Path("run/dataset/dataset.json").read_text())["cut_flow"]["fields"]
    bad = {key: tally["non_finite"] for key, tally in fields.items() if tally["non_finite"]}
    assert bad == {"online.pt": 1, "online.mass": 1, "offline.eta": 1, "candidates.pt": 45, "candidates.dz": 45}
    assert max(max(table["spread"]) for table in model["state"]["scaling"]["tables"].values()) < 100
    assert model["history"]["train"][2] < model["history"]["train"][0]


def test_zero_and_negative_masses_and_a_constant_input(events):
    for name in ("HLTJet_mass", "Jet_mass"):
        events[name] = poked(poked(events[name], slice(0, None, 5), 0), slice(1, None, 7), -1e-5)
    run = trained(events | {"HLT_rho": np.full(400, 3.3, "f4")})
    assert model_json(run)["history"]["train"][2] < 1
    assert ak.min(sr.load(run).correct(ak.Array(events)).mass) >= 0


def test_the_paper_configuration(data):
    run = sr.train(sr.prepare("jet", data, config="paper"), epochs=1)
    found = pairs(run)
    assert min(found["pt"].min(), found["label.pt"].min()) > 20
    assert found["nCharged"].min() >= 3
    assert found["electronDistance"].min() > 0.4
    assert max(np.abs(found["eta"]).max(), np.abs(found["label.eta"]).max()) < 2.5
    events = ak.Array(read(data, 300))
    corrected = sr.load(run).correct(events)
    assert not ak.any(corrected.corrected[events.HLTJet_nCharged < 3])
    with pytest.raises(sr.UsageError, match="selected for the configuration 'paper'"):
        sr.train(run, out="other", config="default")
    electrons = sr.load(sr.train(sr.prepare("electron", data, config="paper"), epochs=2)).correct(events)
    np.testing.assert_allclose(flat(electrons.pt * np.cosh(events.HLTElectron_eta)), flat(electrons.energy), rtol=1e-6)


def test_outputs_in_physical_units_also_train(data):
    history = model_json(
        sr.train(
            sr.prepare(
                "jet", data, config=sr.Config(network={"outputs": "physical"}, training={"spectrum": "natural"})
            ),
            epochs=4,
        )
    )["history"]
    assert history["train"][0] == pytest.approx(1, abs=1e-4)
    assert min(history["validation"][:5]) < history["validation"][0] - 0.02


@pytest.mark.parametrize("backbone", ["deepsets", "edgeconv", "transformer"])
def test_mixed_precision_trains(electron_run, backbone):
    config = sr.Config(training={"precision": "bfloat16"})
    history = model_json(sr.train(electron_run, out="run", config=config, backbone=backbone, epochs=1))["history"]
    assert history["validation"][1] < 0.9 * history["validation"][0]


def test_a_finished_run_is_kept_unless_a_new_one_succeeds(jet_run, events, monkeypatch):
    run = Path(shutil.copytree(jet_run, "run"))
    text(run / "my notes.txt", "mine")
    path = write("new.root", events)
    for again in (
        lambda: sr.run("jet", path, out=run),
        lambda: sr.prepare("jet", path, out=run),
        lambda: sr.train(run),
        lambda: sr.evaluate(run),
    ):
        with pytest.raises(sr.UsageError, match="--overwrite"):
            again()
    with pytest.raises(sr.DataError, match="too few pairs"):
        sr.run("jet", write("few.root", take(events, slice(9))), out=run, overwrite=True)
    assert weights(run) == weights(jet_run)
    with monkeypatch.context() as patch:
        patch.setattr("scouting_sr.core.commands.run.evaluate_in", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            sr.run("jet", path, out=run, overwrite=True, epochs=0)
    assert weights(run) == weights(jet_run)
    sr.prepare("jet", path, out=run, overwrite=True)
    assert {entry.name for entry in run.iterdir()} == {"run.json", "dataset", "my notes.txt"}
    Path("mine/figures").mkdir(parents=True)
    with pytest.raises(sr.UsageError, match="no run folder"):
        sr.prepare("jet", path, out="mine", overwrite=True)


def test_new_files_are_scored_without_the_events_of_training(jet_run, data):
    counts = metrics(jet_run)["counts"]
    events = read(data)
    online, offline = write("on.root", without(events, *OFFLINE)), write("off.root", only(events, *IDS, *OFFLINE))
    result = sr.evaluate(jet_run, online, offline=offline, out="again")
    assert result.metrics["counts"] == {"test": counts["test"]}
    assert result.metrics["seen_in_training"] == counts["train"] + counts["validation"]
    assert result.metrics["loss"]["test"] == pytest.approx(metrics(jet_run)["loss"]["test"], abs=1e-4)
    found = pairs(jet_run)
    seen = take(events, np.unique(found["meta.entry"][found["split"] < 2]))
    for name, changed in {
        "renumbered": {"event": seen["event"] + 10**6},
        "reprocessed": {"HLTJet_pt": seen["HLTJet_pt"] * 1.001},
    }.items():
        with pytest.raises(sr.DataError, match="trained on the events of all"):
            sr.evaluate(jet_run, write(f"{name}.root", seen | changed), out=name)


@pytest.mark.parametrize("backbone", ["reweighting", "deepsets", "edgeconv"])
def test_no_tensor_stays_behind_on_the_cpu(electron_run, backbone):
    """torch's meta device refuses to mix with the CPU, as a GPU does, and takes the same plain definitions. It holds
    no values, so it cannot search for crossings."""
    device, config = torch.device("meta"), sr.Config(network={"backbone": backbone, "reach": 0})
    predictor = sr.load(sr.train(electron_run, out="run", config=config, epochs=0)).predictor.to(device)
    batch = to_tensors(next(Dataset(electron_run / "dataset").blocks("train", np.inf, unpaired=True)), device)
    assert {column.device for column in predictor(batch.inputs).values()} == {device}
    total, _ = predictor.train().phases()[0].objective(predictor.encode(batch).take(slice(3, 40)))
    total.backward()
    assert {parameter.grad.device for parameter in predictor.network.parameters()} == {device}


@pytest.mark.gpu
def test_training_and_applying_on_a_gpu(data, jet_run):
    result = sr.run("jet", data, epochs=12)
    assert model_json(result.folder)["device"] == "cuda"
    assert result.metrics["loss"]["test"] == pytest.approx(metrics(jet_run)["loss"]["test"], abs=0.03)
    friends = [
        collection(read(sr.apply(data, result.folder, device, device=device)[0].output), "SRJet")
        for device in ("cpu", "cuda")
    ]
    assert_agree(result.folder, *friends)
    assert np.array_equal(friends[0]["flags"], friends[1]["flags"])
