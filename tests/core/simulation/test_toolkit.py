"""The functions that a plugin's simulator is built from, against the library vector and against plain formulas."""

import numpy as np
import pytest
import vector

import scouting_sr as sr
from scouting_sr import simulation as toy
from scouting_sr.core.simulation.detector import collide

pytestmark = pytest.mark.quick


def pairs(events=200, **settings):
    return toy.back_to_back(np.random.default_rng(0), events, toy.Settings(**settings), pt=(20, 500), eta=2.4)


def massless(table):
    return vector.array({name: table[name] for name in ("pt", "eta", "phi")} | {"mass": np.zeros(table.size)}).to_xyzt()


def summed_pairs(table):
    return massless(table)[::2] + massless(table)[1::2]


def test_a_pair_balances_in_momentum_and_in_charge():
    objects = pairs()
    np.testing.assert_allclose(summed_pairs(objects).pt, 0, atol=1e-9)
    assert not objects.sums(objects["charge"]).any()
    assert 20 <= objects["pt"].min() < objects["pt"].max() <= 500


@pytest.mark.parametrize("pair_mass", [None, (1, 50)], ids=["back to back", "boosted"])
def test_a_resonance_has_its_mass(pair_mass):
    np.testing.assert_allclose(summed_pairs(pairs(resonance=91, pair_mass=pair_mass)).mass, 91, rtol=1e-6)


@pytest.mark.parametrize("slope", [0, 2])
def test_the_spectrum_is_the_power_law_that_was_asked_for(slope):
    expected_above_100 = (100**-2 - 500**-2) / (20**-2 - 500**-2) if slope else 0.5
    assert np.mean(pairs(20_000, slope=slope)["pt"] > 100) == pytest.approx(expected_above_100, rel=0.1)


def test_an_empty_pt_range_is_refused():
    with pytest.raises(sr.UsageError, match="600 to 500 GeV, is empty"):
        pairs(pt_min=600)


def test_the_members_of_an_axis_add_up_as_four_vectors():
    candidates = pairs(2)
    axes = sr.Table({"eta": np.zeros(2)})
    found = toy.four_vector(axes, np.array([0, -1, 0, -1]), candidates)
    expected = massless(candidates)[0] + massless(candidates)[2]
    for name in ("pt", "eta", "phi", "mass", "energy"):
        assert found[name] == pytest.approx([getattr(expected, name), 0]), name


def test_isolations_count_each_kind_in_the_ring_alone():
    axes = sr.Table({"eta": np.zeros(1), "phi": np.array([3.1])}, np.array([0, 1]))
    columns = {
        "pt": np.array([1.0, 2, 4, 8, 16]),
        "eta": np.array([0.1, 0.2, 0, 0.3, 0.5]),
        "phi": np.array([3.1, 3.1, -3.0, 3.1, 3.1]),
        "pdgId": np.array([22, 22, -211, 130, 130]),
    }
    found = toy.isolations(axes, sr.Table(columns, np.array([0, 5])))
    assert {name: sums.tolist() for name, sums in found.items()} == {"ecalIso": [2], "hcalIso": [8], "trackIso": [4]}


def test_the_trigger_loses_more_tracks_of_hadrons_than_the_offline_reconstruction():
    hadrons = toy.single_particles(pairs(2000, pt_min=10, pt_max=11), 211)
    collisions = collide(np.random.default_rng(0), [hadrons], pileup=0, elapsed=np.zeros(2000))
    online, offline = (
        np.sum(toy.is_charged(view) & (view["pt"] > 9)) for view in (collisions.online, collisions.offline)
    )
    assert online / 4000 == pytest.approx(0.67, abs=0.03)
    assert offline / 4000 == pytest.approx(0.95, abs=0.02)
