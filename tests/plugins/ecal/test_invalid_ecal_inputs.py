"""An invalid cluster, hit or link flags every object that it may have changed, and nothing vanishes uncounted."""

import awkward as ak
import numpy as np
import pytest

import scouting_sr as sr
from support.files import PROJECT, flat, poked, read, without, write
from support.showers import barrel_events

RELEASED = PROJECT / "tests" / "data" / "format1" / "all_types" / "models"
WITH_HITS = ("supercluster", "ecal_energy", "ecal_energy_mustache")
EVERY_MODEL = ("mustache", "mustache_run2", *WITH_HITS)
BAD_PARTICLES = sr.Flag.BAD_PARTICLES.value
INVALID_VALUES = {
    "Cluster_energy": (np.nan, np.inf, -3.0, 0.0, 2e4),
    "Cluster_eta": (np.nan, -np.inf, 99.0),
    "Cluster_phi": (np.nan, np.inf, -9.0),
    "Cluster_iz": (np.nan, 7.0),
}
TWO_SHOWERS = [[(20, 40, 26.0)], [(20, 44, 24.0)], [(-60, 220, 15.0)]]
"""A shower that is split in two clusters, and another on the far side of the detector."""


@pytest.fixture(scope="module")
def models():
    return {name: sr.load(RELEASED / name if name in WITH_HITS else name) for name in EVERY_MODEL}


@pytest.fixture(scope="module")
def crowded(home):
    """Each event has the clusters of eight simulated ones, so that windows overlap and compete."""
    events = read(sr.simulate("supercluster", home / "to_overlay.root", events=8 * 40, seed=3))
    for index, rows in {"ClusterHit_clusterIdx": "Cluster_energy", "ClusterHit_hitIdx": "Hit_energy"}.items():
        counts = ak.to_numpy(ak.num(events[rows])).reshape(-1, 8)
        events[index] = events[index] + (np.cumsum(counts, axis=1) - counts).ravel()
    return {
        name: ak.flatten(ak.unflatten(values, 8), axis=2) if values.ndim > 1 else values[::8]
        for name, values in without(events, "Gen_*").items()
    }


def changed(events, branch, rows, value):
    return ak.Array(events | {branch: poked(ak.values_astype(events[branch], "f4"), rows, value)})


@pytest.mark.parametrize("name", EVERY_MODEL)
@pytest.mark.parametrize("branch", INVALID_VALUES)
@pytest.mark.parametrize("lost", [0, 1], ids=["the seed", "a member"])
def test_half_a_shower_is_flagged_and_the_invalid_cluster_has_a_row(models, name, branch, lost):
    values = INVALID_VALUES[branch]
    events = barrel_events(*[TWO_SHOWERS] * (len(values) + 1))
    *damaged, clean = models[name].correct(changed(events, branch, 3 * np.arange(len(values)) + lost, values))
    assert not ak.any(clean.flags & BAD_PARTICLES)
    for half, far, placeholder in (event.to_list() for event in damaged):
        assert (half["seedIdx"], far["seedIdx"], placeholder["seedIdx"]) == (1 - lost, 2, lost)
        assert half["flags"] & BAD_PARTICLES
        assert bool(far["flags"] & BAD_PARTICLES) == (branch in ("Cluster_eta", "Cluster_phi"))
        assert (placeholder["corrected"], placeholder["flags"]) == (False, sr.Flag.INVALID)
        assert np.isnan(placeholder.get("energy", placeholder.get("rawEnergy")))


def test_the_only_cluster_of_an_event_is_counted_in_every_collection():
    events = barrel_events([[(9, 9, 50.0)]], [[(9, 9, 50.0)]], [])
    source = write("a.root", events | {"Cluster_energy": poked(events["Cluster_energy"], 0, np.nan)})
    given = [RELEASED / "supercluster", RELEASED / "ecal_energy", "Mustache=mustache"]
    (outcome,) = sr.apply(source, given, "out")
    friend = read(outcome.output)
    for name in ("SRSuperCluster", "SRShower", "Mustache"):
        assert [outcome.counts[name][key] for key in ("rows", "corrected", "INVALID")] == [2, 1, 1]
        assert friend[f"{name}_corrected"].to_list() == [[False], [True], []]
    assert friend["SRCluster_superIdx"].to_list() == [[-1], [0], []]


@pytest.mark.parametrize("name", WITH_HITS)
@pytest.mark.parametrize(
    ("branch", "value", "anywhere"),
    [
        ("Hit_energy", np.nan, False),
        ("Hit_energy", -1.0, False),
        ("Hit_iphi", 0, False),
        ("ClusterHit_fraction", np.inf, False),
        ("ClusterHit_hitIdx", 99, False),
        ("ClusterHit_clusterIdx", -1, True),
        ("ClusterHit_clusterIdx", np.nan, True),
    ],
)
def test_an_invalid_hit_or_link_is_flagged_however_little_energy_it_has(models, name, branch, value, anywhere):
    events = barrel_events(*[[[(20, 40, 50.0), (20, 41, 0.5)], [(-60, 220, 15.0)]]] * 2)
    found = models[name].correct(changed(events, branch, 1, value))
    assert (found.flags & BAD_PARTICLES != 0).to_list() == [[True, anywhere], [False, False]]


@pytest.mark.parametrize("name", ["mustache", "ecal_energy_mustache"])
def test_the_flag_reaches_a_far_supercluster_through_the_cascade(models, name):
    """Each seed is within reach of the next softer one alone, so losing the first changes who takes whom."""
    chain = [[(20, 40 + 15 * step, 1.8 - 0.1 * step)] for step in range(6)]
    events = barrel_events([*chain, [(-60, 300, 15.0)]])
    assert models[name].correct(ak.Array(events)).seedIdx.to_list() == [[6, 0, 2, 4]]
    found = models[name].correct(changed(events, "Cluster_energy", 0, np.nan))[0]
    assert found.seedIdx.to_list() == [6, 1, 3, 5, 0]
    assert (found.flags & BAD_PARTICLES != 0).to_list() == [False, True, True, True, False]


@pytest.mark.parametrize("name", EVERY_MODEL)
def test_an_object_without_a_flag_is_what_it_would_have_been(models, crowded, name):
    """The oracle is the same model on the undamaged events."""
    rng, field = np.random.default_rng(0), "rawEnergy" if name.startswith("mustache") else "energy"
    clean = models[name].correct(ak.Array(crowded))
    expected = [dict(zip(event.seedIdx, event[field], strict=True)) for event in clean]
    for branch in ("Cluster_energy", "Hit_energy", "ClusterHit_hitIdx"):
        counts = ak.to_numpy(ak.num(crowded[branch]))
        one_per_event = np.cumsum(counts) - 1 - rng.integers(counts)
        found = models[name].correct(changed(crowded, branch, one_per_event, np.nan))
        trusted = found[found.corrected & (found.flags & BAD_PARTICLES == 0)]
        wanted = [
            own.get(seed, np.nan)
            for own, seeds in zip(expected, trusted.seedIdx.to_list(), strict=True)
            for seed in seeds
        ]
        np.testing.assert_allclose(flat(trusted[field]), wanted, rtol=1e-4)
        assert len(wanted) > 0.2 * len(flat(clean[field]))
        assert np.isfinite(flat(found[field][found.corrected])).all()


def test_chained_showers_line_up_with_their_superclusters_and_keep_their_flags(models, crowded):
    events = changed(crowded, "Cluster_energy", slice(None, None, 150), np.nan)
    supers, showers = (models[name].correct(events) for name in ("supercluster", "ecal_energy"))
    assert showers.seedIdx.to_list() == supers.seedIdx.to_list()
    inherited = flat(supers.flags) & (sr.Flag.BAD_PARTICLES | sr.Flag.INVALID).value
    assert set(inherited) == {0, sr.Flag.BAD_PARTICLES, sr.Flag.INVALID}
    np.testing.assert_array_equal(flat(showers.flags) & inherited, inherited)


def test_a_window_that_the_network_fails_on_keeps_its_row():
    model = sr.load(RELEASED / "supercluster")
    for parameter in model.predictor.module.parameters():
        parameter.data.fill_(np.nan)
    (found,) = model.correct(ak.Array(barrel_events(TWO_SHOWERS)))
    assert found.rawEnergy.to_list() == [26, 24, 15]


@pytest.mark.parametrize("setting", [{"slope": 3}, {"pair_mass": (1, 10)}])
def test_the_shower_simulator_refuses_a_setting_that_it_lacks(setting):
    with pytest.raises(sr.UsageError, match=f"no setting '{next(iter(setting))}'"):
        sr.simulate("supercluster", "a.root", events=10, config=sr.Config(simulation=setting))


def test_the_share_of_higgs_events_can_be_set_without_a_mass():
    path = sr.simulate("supercluster", "a.root", events=60, config=sr.Config(simulation={"resonance_share": 0}))
    assert ak.all(ak.num(read(path)["Gen_pt"]) == 1)
