"""From 2023, ScoutingNano has no best track for an electron under 12 GeV."""

import awkward as ak
import numpy as np
import pytest

import scouting_sr as sr
from support.files import flat, pairs, take, write
from support.soft_electrons import as_events, electrons, wrapped

NEW = electrons(100_000, seed=2)
IS_SOFT = NEW["ScoutingElectron_bestTrack_charge"] > 1


def trained(folder, soft_share):
    """Train with this share of the electrons that have no track. Return the run, and its outputs for `NEW`."""
    sample = electrons(8000, seed=1)
    has_track = sample["ScoutingElectron_bestTrack_charge"] <= 1
    sample = take(sample, has_track | (np.random.default_rng(0).random(8000) < soft_share))
    prepared = sr.prepare("electron", write(folder / "monitor.root", as_events(sample)), out=folder / "run")
    run = sr.train(prepared, epochs=20, device="cpu")
    corrected = sr.load(run).correct(ak.Array(as_events(NEW)))
    return run, {name: flat(corrected[name]) for name in corrected.fields}


def errors(values, name, rows):
    """The mean size of the error against offline: relative for pt, and otherwise absolute."""
    offline = NEW["Electron_" + {"sigmaIetaIeta": "sieie", "hOverE": "hoe"}.get(name, name)]
    return np.abs(np.log(values / offline) if name == "pt" else wrapped(values - offline))[rows].mean()


def error_ratio(corrected, name, rows):
    return errors(corrected[name], name, rows) / errors(NEW[f"ScoutingElectron_{name}"], name, rows)


def assert_soft_electrons_are_not_harmed(corrected):
    assert all(np.isfinite(values).all() for values in corrected.values())
    assert not (corrected["flags"] & int(sr.Flag.BAD_INPUT | sr.Flag.INVALID)).any()
    for name in ("pt", "sigmaIetaIeta", "hOverE"):
        assert error_ratio(corrected, name, IS_SOFT) < 0.6, name
    assert error_ratio(corrected, "eta", IS_SOFT) < 1.1
    # The mirror treats an unknown charge as positive. That must not favour one charge; the bending is about 0.1.
    for charge in (-1, 1):
        assert error_ratio(corrected, "phi", IS_SOFT & (NEW["Electron_charge"] == charge)) == pytest.approx(1, abs=0.1)


def test_they_are_trained_on_and_leave_no_step_in_the_spectrum(tmp_path):
    run, corrected = trained(tmp_path, soft_share=1)
    assert (pairs(run)["hasTrack"] == 0).mean() == pytest.approx(IS_SOFT.mean(), abs=0.02)
    assert_soft_electrons_are_not_harmed(corrected)
    for name in ("eta", "phi"):
        assert error_ratio(corrected, name, ~IS_SOFT) < 0.15
    for name in ("pt", "phi"):
        covered = np.abs(corrected[name] - NEW[f"Electron_{name}"]) < corrected[name + "Err"]
        assert covered[IS_SOFT].mean() == pytest.approx(0.68, abs=0.06)
    # The cut is on the track's pt, which is 5 to 25% below the electron's.
    edges = np.arange(9, 19)
    ratio = np.histogram(corrected["pt"], edges)[0] / np.histogram(NEW["Electron_pt"], edges)[0]
    np.testing.assert_allclose(ratio, 1, atol=0.07)


@pytest.mark.parametrize("soft_share", [0, 0.01])
def test_a_model_that_saw_few_or_none_does_them_no_harm(tmp_path, soft_share):
    _, corrected = trained(tmp_path, soft_share)
    assert_soft_electrons_are_not_harmed(corrected)
    if not soft_share:
        assert (corrected["flags"][IS_SOFT] & int(sr.Flag.OUTSIDE_RANGE)).all()
