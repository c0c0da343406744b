"""Objects outside the training range, and events outside the training period."""

import awkward as ak
import numpy as np
import pytest

import scouting_sr as sr
from support.files import flat, model_json, read, take, without, write


def simulated(name, seed, **settings):
    return sr.simulate("jet", f"{name}.root", seed=seed, config=sr.Config(simulation=settings))


def dijet_mass(pt, eta, phi):
    return np.sqrt(2 * pt[:, 0] * pt[:, 1] * (np.cosh(eta[:, 0] - eta[:, 1]) - np.cos(phi[:, 0] - phi[:, 1])))


def test_a_model_trained_below_300_gev_continues_smoothly_to_3_tev():
    run = sr.train(sr.prepare("jet", simulated("soft", 1, events=8000, pt_max=300)), epochs=15)
    model, scaling = sr.load(run), model_json(run)["state"]["scaling"]
    events = ak.Array(read(simulated("wide", 2, events=6000, pt_min=100, pt_max=3000)))
    corrected = model.correct(events)
    pt, ratio = flat(events.HLTJet_pt), flat(corrected.pt / events.HLTJet_pt)
    assert (flat(corrected.flags)[pt > scaling["ranges"]["pt"][1]] & sr.Flag.OUTSIDE_RANGE).all()
    bins = np.digitize(pt, np.geomspace(120, 2500, 14))
    medians = np.array([np.median(ratio[bins == number]) for number in range(1, 15)])
    at_edge = np.median(ratio[np.abs(pt / scaling["edges"][1] - 1) < 0.15])
    assert at_edge > 1.02
    assert np.abs(np.diff(medians)).max() < 0.015
    assert np.abs(medians[4:] - at_edge).max() < 0.025
    # The hard jets come first. The others are pile-up, most of whose momentum is rightly taken away.
    of_hard_jets = flat((corrected.pt / events.HLTJet_pt)[:, :2])
    assert 0.7 < of_hard_jets.min() < of_hard_jets.max() < 1.6

    events = ak.Array(read(simulated("peak", 3, events=1500, resonance=2000)))
    events = events[(ak.num(events.HLTJet_pt) == 2) & (ak.num(events.Jet_pt) == 2)]
    corrected = model.correct(events)
    online, offline = (
        np.median(dijet_mass(*(events[f"{c}_{f}"] for f in ("pt", "eta", "phi")))) for c in ("HLTJet", "Jet")
    )
    ours = np.median(dijet_mass(corrected.pt, corrected.eta, corrected.phi))
    assert abs(ours / offline - 1) < abs(online / offline - 1)
    assert abs(ours / offline - 1) < abs(online * at_edge / offline - 1) + 0.015


def test_one_jet_scaled_through_the_edge_has_no_step(jet_run, events):
    edge = model_json(jet_run)["state"]["scaling"]["edges"][1]
    one = take(events, np.full(200, ak.argmax(ak.fill_none(ak.firsts(events["HLTJet_pt"]), 0) > 300)))
    factor = (np.geomspace(0.5, 2, 200) * edge / one["HLTJet_pt"][0, 0]).astype("f4")
    one |= {name: one[name] * factor for name in ("HLTJet_pt", "HLTJet_mass", "HLTCand_pt", "HLTPixelTrack_pt")}
    ratio = flat(sr.load(jet_run).correct(ak.Array(one)).pt[:, 0] / one["HLTJet_pt"][:, 0])
    assert np.abs(np.diff(ratio)).max() < 0.003
    assert np.ptp(ratio[101:]) < 1e-3


def test_outside_the_period_the_correction_is_the_average_over_it(data):
    events = without(read(data), "HLTCand_*")
    events["HLTElectron_energy"] = events["HLTElectron_energy"] * np.linspace(1.15, 0.85, 3000, dtype="f4")
    events["HLTElectron_pt"] = events["HLTElectron_pt"] * np.linspace(1.15, 0.85, 3000, dtype="f4")
    events |= {
        name: np.random.default_rng(0).permutation(flat(events[name]))
        for name in ("HLT_rho", "HLT_nVertices", "HLT_nTracks")
    }
    model = sr.load(sr.train(sr.prepare("electron", write("drift.root", events)), epochs=25))
    stamps, sample = flat(events["timestamp"]), take(events, slice(None, None, 10))

    def at(stamp):
        corrected = model.correct(ak.Array(sample | {"timestamp": np.full(300, stamp, "u8")}))
        return np.median(flat(corrected.energy / sample["HLTElectron_energy"])), flat(
            corrected.flags
        ) & sr.Flag.OUTSIDE_PERIOD

    inside = [at(stamp) for stamp in stamps[150::300]]
    assert inside[-1][0] - inside[0][0] > 0.2
    assert not any(flags.any() for _, flags in inside)
    for stamp in (stamps[0] - (60 << 32), stamps[-1] + (10**7 << 32)):
        ratio, flags = at(stamp)
        assert flags.all()
        assert ratio == pytest.approx(np.mean([value for value, _ in inside]), abs=0.03)
