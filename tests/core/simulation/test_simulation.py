"""The simulation has the effects that the method is for."""

import awkward as ak
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import scouting_sr as sr
from scouting_sr.plugins.ecal.simulation import ShowerSimulator
from support.files import pairs, read


def test_the_same_seed_gives_the_same_events():
    first, again, other = (
        read(sr.simulate("jet", f"{n}.root", events=50, seed=seed)) for n, seed in enumerate([1, 1, 2])
    )
    assert all(ak.array_equal(first[name], again[name]) for name in first)
    assert not set(first["event"].tolist()) & set(other["event"].tolist())
    assert not ak.array_equal(first["HLT_rho"], other["HLT_rho"])


def test_lost_tracks_turn_into_neutral_energy_and_leave_pixel_tracks(jet_run):
    jets, particles = pairs(jet_run), pairs(jet_run, "particles")
    charged, neutral = (jets[name] - jets[f"label.{name}"] for name in ("chargedEF", "neutralEF"))
    assert charged.mean() < -0.1 < 0.05 < neutral.mean()
    assert np.corrcoef(charged, neutral)[0, 1] < -0.5
    assert 0.25 < np.sum(particles["kind"] == 4) / np.isin(particles["kind"], [0, 1, 4]).sum() < 0.45
    assert jets["label.pt"].max() > 2000


def test_bremsstrahlung_pile_up_and_drift(electron_run):
    electrons = pairs(electron_run)
    response = electrons["energy"] / electrons["label.energy"]
    assert electrons["pt"].min() < 2.1
    assert np.corrcoef(response, electrons["normChi2"])[0, 1] < -0.3
    assert np.mean(electrons["charge"] * (electrons["dPhiIn"] - electrons["label.dPhiIn"])) < -0.002
    busy = electrons["nVertices"] > np.median(electrons["nVertices"])
    assert electrons["label.ecalIso"][busy].mean() > electrons["label.ecalIso"][~busy].mean()
    phase = (electrons["time"] - electrons["time"].min()) % 86_400 / 86_400
    assert np.median(response[phase < 0.2]) - np.median(response[phase > 0.8]) > 0.02


@settings(max_examples=25)
@given(
    st.integers(0, 1000),
    st.integers(1, 4),
    st.sampled_from([0, 65, 400]),
    st.sampled_from([(0.1, 0.2), (2, 150), (3000, 6000)]),
)
def test_simulated_showers_add_up(seed, events, pileup, pt):
    config = sr.Config(simulation={"pileup": pileup, "pt_min": pt[0], "pt_max": pt[1]})
    tables = ShowerSimulator().simulate(np.random.default_rng(seed), events, config.simulation)
    clusters, hits, links = (tables[name] for name in ("clusters", "hits", "links"))
    hit, cluster = (table.offsets[links.owners] + links[name] for table, name in ((hits, "hit"), (clusters, "cluster")))
    np.testing.assert_allclose(
        np.bincount(cluster, links["fraction"] * hits["energy"][hit], clusters.size), clusters["energy"]
    )
    np.testing.assert_allclose(np.bincount(hit, links["fraction"], hits.size), 1, atol=0.02)
    assert np.all(
        clusters.sums(clusters["simEnergy"]) <= tables["generated"].sums(tables["generated"]["simEnergy"]) + 1e-6
    )
    assert np.all(tables["generated"]["simEnergy"] <= 1.2 * tables["generated"]["energy"])
