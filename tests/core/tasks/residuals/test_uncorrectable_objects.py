"""An object that could not be corrected never looks as if it had been."""

import awkward as ak
import numpy as np
import pytest

import scouting_sr as sr
from support.files import collection, cut_flow, flat, model_json, poked, read, write

INVALID = sr.Flag.INVALID.value


@pytest.mark.parametrize("energy", [np.nan, np.inf, -999, 0, 1e-38])
def test_an_electron_with_an_invalid_energy_is_not_marked_as_corrected(electron_run, events, energy):
    path = write("a.root", events | {"HLTElectron_energy": poked(events["HLTElectron_energy"], 3, energy)})
    (outcome,) = sr.apply(path, electron_run, "out")
    found = collection(read(outcome.output), "SRElectron")
    assert np.flatnonzero(~found["corrected"]).tolist() == np.flatnonzero(found["flags"] & INVALID).tolist() == [3]
    assert (found["pt"][3], found["eta"][3]) == (flat(events["HLTElectron_pt"])[3], flat(events["HLTElectron_eta"])[3])
    assert all(np.isnan(values[3]) for name, values in found.items() if name.endswith("Err"))
    assert outcome.counts["SRElectron"]["INVALID"] == 1


def test_a_missing_value_has_no_uncertainty_and_the_rest_is_corrected(jet_run, events):
    changed = events | {"HLTJet_chargedEF": poked(events["HLTJet_chargedEF"], 3, np.nan)}
    jet = ak.flatten(sr.load(jet_run).correct(ak.Array(changed)))[3]
    assert jet.corrected
    assert jet.flags & sr.Flag.BAD_INPUT.value
    assert np.isnan([jet.chargedEFErr, jet.photonEFErr]).all()
    assert np.isfinite([jet.pt, jet.ptErr]).all()


def test_whatever_the_pt_a_corrected_jet_has_finite_values(jet_run, events):
    extremes = np.array([1e-45, 1e-38, 1e-30, 1e-20, 1e-7, 1e-5, 1e-2, 13_999], "f4")
    changed = events | {"HLTJet_pt": poked(events["HLTJet_pt"], slice(len(extremes)), extremes)}
    jets = ak.flatten(sr.load(jet_run).correct(ak.Array(changed)))
    assert jets.corrected[: len(extremes)].tolist() == [False] * 5 + [True] * 3
    assert np.array_equal(jets.pt[:5], extremes[:5])
    assert all(np.isfinite(flat(jets[name][jets.corrected])).all() for name in jets.fields)


def test_a_run_survives_jets_with_next_to_no_momentum(events):
    tiny = {
        "HLTJet_pt": poked(poked(events["HLTJet_pt"], [0, 9, 20], 1e-38), range(30, 40), 1e-5),
        "Jet_pt": poked(events["Jet_pt"], [50, 60], 1e-38),
    }
    result = sr.run("jet", write("tiny.root", events | tiny), epochs=2, out="tiny")
    assert cut_flow("tiny")["objects"]["with an invalid required field"] == 3
    assert np.isfinite(result.metrics["loss"]["test"])
    clean = sr.train(sr.prepare("jet", write("clean.root", events), out="clean"), epochs=0)
    spreads = [model_json(run)["state"]["scaling"]["tables"]["objects"]["spread"] for run in ("tiny", clean)]
    np.testing.assert_allclose(*spreads, rtol=0.1)


def test_a_run_survives_electrons_with_an_invalid_energy(events):
    changed = events | {"HLTElectron_energy": poked(events["HLTElectron_energy"], slice(0, None, 20), -999)}
    metrics = sr.run("electron", write("a.root", changed), epochs=15).metrics
    assert metrics["test_flags"]["INVALID"] > 0
    assert metrics["loss"]["test"] < 1
    assert 0.4 < metrics["uncertainties"]["pt"]["coverage"] < 0.9
