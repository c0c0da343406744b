"""What a training sample's spectrum must not do to other data."""

import numpy as np
import pytest

import scouting_sr as sr
from scouting_sr.core.tasks.residuals.spectrum import fit_flattening
from support import spectra
from support.files import pairs, write

SHAPES = {
    "a peak": lambda x, y, chance: (np.abs(y - np.log(100)) < 0.04) | (chance < 0.1),
    "an online turn-on": lambda x, y, chance: (x > np.log(100)) | (chance < 0.1),
    "an offline turn-on": lambda x, y, chance: (y > np.log(100)) | (chance < 0.1),
    "a falling spectrum": lambda x, y, chance: chance < np.exp(-3 * (y - np.log(40))),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_weights_give_back_the_response_of_a_flat_sample(shape):
    """The true response is -5% everywhere, so that is what the pairs at any online value must show."""
    rng = np.random.default_rng(0)
    y = rng.uniform(np.log(30), np.log(300), 600_000)
    x = y - 0.05 + rng.normal(0, 0.08, len(y))
    kept = SHAPES[shape](x, y, rng.random(len(y))) & (x > np.log(40))
    x, y = x[kept], y[kept]
    weights = fit_flattening(np.exp(x), np.exp(y), np.ones(len(x))).weights(np.exp(x), np.exp(y))
    windows = [np.abs(x - centre) < 0.03 for centre in np.log(np.geomspace(41, 125, 20))]
    plain, weighted = (
        np.abs([np.average((x - y)[rows], weights=w[rows]) + 0.05 for rows in windows]).max()
        for w in (np.ones(len(x)), weights)
    )
    assert weighted < 0.007
    assert plain < 0.007 if shape == "an online turn-on" else plain > 0.017


@pytest.mark.parametrize("cloud", [False, True], ids=["fields", "cloud"])
@pytest.mark.parametrize("name", ["jet", "electron"])
def test_a_resonance_in_training_leaves_no_bump_and_another_keeps_its_place(home, tmp_path, name, cloud):
    position = spectra.SETTINGS[name][1]
    model = spectra.trained(tmp_path, name, spectra.with_resonance(home, name), cloud, epochs=10)
    smooth = spectra.measured(model, spectra.sample(home, name, 12_000, 1))
    assert abs(spectra.bump(*smooth["mass"], position, 0.15)) < 0.015
    for mass in (position, 0.7 * position, 1.5 * position):
        corrected, offline = spectra.measured(model, spectra.sample(home, name, 1500, 2, resonance=mass))["mass"]
        assert np.median(corrected) == pytest.approx(np.median(offline), rel=0.01)


def test_without_the_weights_a_poor_trigger_does_gain_a_bump(home, tmp_path):
    training, smooth = (
        spectra.blurred(e) for e in (spectra.with_resonance(home, "jet"), spectra.sample(home, "jet", 12_000, 1))
    )
    models = {
        kind: spectra.trained(tmp_path, "jet", training, False, epochs=25, spectrum=kind)
        for kind in ("flat", "natural")
    }
    bumps = {kind: spectra.bump(*spectra.measured(model, smooth)["pt"], 185, 0.2) for kind, model in models.items()}
    assert abs(bumps["flat"]) < 0.04 < 0.1 < bumps["natural"]


def test_an_electrons_cloud_hides_its_partner(home):
    events = spectra.sample(home, "electron", 500, 2, resonance=3.1)
    (electron,) = (d for plugin in sr.list_plugins() for d in plugin.types if d.name == "electron")
    found = {}
    for alone in (True, False):
        declaration = electron.replace(cloud=electron.cloud.replace(alone=alone))
        run = sr.prepare(declaration, write("pairs.root", events), out=str(alone))
        particles = pairs(run, "particles")
        found[alone] = np.count_nonzero((particles["kind"] < 2) & (particles["pt"] > 2)) / len(pairs(run)["pt"])
    assert found[True] <= 1 < 1.3 < found[False]
