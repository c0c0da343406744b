"""The toy's vertices, pile-up jets, pile-up removal, flavours and generator jets, as a simulated file shows them."""

import awkward as ak
import numpy as np
import pytest
import vector

import scouting_sr as sr
from scouting_sr import simulation as toy
from scouting_sr.core.simulation.detector import collide
from scouting_sr.plugins.jet.simulator import JetSimulator
from support.files import flat, read

pytestmark = pytest.mark.quick


@pytest.fixture(scope="module")
def usual(home):
    return read(sr.simulate("jet", home / "usual_pileup.root", events=1500, seed=2))


@pytest.fixture(scope="module")
def busy(home):
    config = sr.Config(simulation={"pileup": 50})
    return read(sr.simulate("jet", home / "high_pileup.root", events=1000, seed=2, config=config))


def vectors(events, name):
    return vector.zip({field: events[f"{name}_{field}"] for field in ("pt", "eta", "phi", "mass")})


def partner_pt(events, name, other):
    """For each jet, the pt of the hardest jet of the other collection within 0.4, or 0."""
    ours, theirs = ak.unzip(ak.cartesian([vectors(events, name), vectors(events, other)], nested=True))
    return flat(ak.fill_none(ak.max(theirs.pt[ours.deltaR(theirs) < 0.4], axis=2), 0))


def auc(signal, background):
    return np.mean(np.sign(signal[:, None] - background)) / 2 + 0.5


def test_most_tracks_get_the_vertex_that_they_come_from(usual):
    vertex, dz, pdg_id = (flat(usual[f"HLTCand_{name}"]) for name in ("vertexIndex", "dz", "pdgId"))
    is_track = np.abs(pdg_id) == 211
    assert np.all(vertex[~is_track] == -1)
    assert ak.all(usual["HLTCand_vertexIndex"] < usual["HLT_nVertices"])
    assert 0.05 < np.mean(vertex[is_track] == -1) < 0.2
    hard, pileup = vertex[is_track & (np.abs(dz) < 0.03)], vertex[is_track & (np.abs(dz) > 1)]
    assert 0.005 < np.mean(hard > 0) < 0.05
    assert 0.005 < np.mean(pileup == 0) < 0.05
    assert len(set(pileup)) > 10


def test_the_significances_of_prompt_tracks_have_unit_width():
    events = read(sr.simulate("tau", "taus.root", events=1000, config=sr.Config(simulation={"pileup": 0})))
    is_prong = (abs(events["HLTCand_pdgId"]) == 211) & (events["HLTCand_pt"] > 8)
    is_soft = (abs(events["HLTCand_pdgId"]) == 211) & (events["HLTCand_pt"] < 2)
    for name, tracks in (("dzSig", is_prong), ("dxySig", is_prong), ("dxySig", is_soft)):
        assert np.std(flat(events[f"HLTCand_{name}"][tracks])) == pytest.approx(1, abs=0.08)


def test_pileup_makes_soft_online_jets_with_no_offline_partner(usual, busy):
    is_unmatched = partner_pt(usual, "HLTJet", "Jet") == 0
    assert 0.12 < is_unmatched.mean() < 0.28
    assert np.mean(partner_pt(busy, "HLTJet", "Jet") == 0) > 0.5
    assert np.quantile(flat(usual["HLTJet_pt"])[is_unmatched], 0.9) < 40
    n_vertices = np.repeat(ak.to_numpy(usual["HLT_nVertices"]), ak.num(usual["HLTJet_pt"]))
    assert is_unmatched[n_vertices > 13].mean() > 1.5 * is_unmatched[n_vertices < 10].mean()


def test_the_links_give_back_each_jet_and_the_vertices_tell_most_pileup_jets(busy):
    n_jets = ak.to_numpy(ak.num(busy["HLTJet_pt"]))
    jet = flat(busy["HLTJetCand_jetIdx"] + (np.cumsum(n_jets) - n_jets))
    pt, phi, vertex = (flat(busy[f"HLTCand_{x}"][busy["HLTJetCand_candIdx"]]) for x in ("pt", "phi", "vertexIndex"))
    jet_pt = flat(busy["HLTJet_pt"])
    summed = np.hypot(np.bincount(jet, pt * np.cos(phi)), np.bincount(jet, pt * np.sin(phi)))
    np.testing.assert_allclose(summed, jet_pt, rtol=1e-5)

    leading_share = (np.bincount(jet, pt * (vertex == 0)) / jet_pt)[jet_pt < 40]
    is_hard = (partner_pt(busy, "HLTJet", "GenJet") > 0)[jet_pt < 40]
    assert 0.8 < auc(leading_share[is_hard], leading_share[~is_hard]) < 0.98


def test_pileup_adds_to_online_jets_and_far_less_to_offline_ones(usual, busy):
    def offset(events, name):
        true_pt, seen_pt = flat(events["GenJet_pt"]), partner_pt(events, "GenJet", name)
        return np.mean((seen_pt - true_pt)[(true_pt > 30) & (true_pt < 80) & (seen_pt > 0)])

    online, offline = (offset(busy, name) - offset(usual, name) for name in ("HLTJet", "Jet"))
    assert online > 3
    # The neutral pile-up in a jet's core stays. With no removal, offline jets would gain more than online ones.
    assert abs(offline) < 0.6 * online


def test_the_weights_of_pileup_removal():
    columns = {
        "pt": np.array([2.0, 50, 1, 1, 30, 3, 1, 1]),
        "eta": np.array([0, 0.1, 0, 1, -1, 2.6, 2.7, 0]),
        "phi": np.array([3.1, 3.1, 3.3 - 2 * np.pi, 0, 0, 0, 0, 3.1]),
        "vertex": np.array([0, 4, -1, -1, -1, -1, -1, -1]),
    }
    # Beside a leading track; alone and soft; alone and hard; two beyond the tracker; alone in the next event.
    activity = np.array([1 + 100, 1, 900, 9 + 100, 1 + 900, 1])
    weights = toy.pileup_weights(sr.Table(columns, np.array([0, 7, 8])))
    np.testing.assert_allclose(weights, [1, 0, *(activity / (activity + 100))])


def test_b_jets_have_displaced_tracks_and_a_high_score(usual):
    flavour, score = flat(usual["Jet_hadronFlavour"]), flat(usual["Jet_btagPNetB"])
    assert set(flavour) == {0, 4, 5}
    assert 0 <= score.min() < score.max() <= 1
    assert 0.6 < auc(score[flavour == 4], score[flavour == 0]) < auc(score[flavour == 5], score[flavour == 0]) - 0.1
    assert 0.88 < auc(score[flavour == 5], score[flavour == 0]) < 0.98

    n_displaced = ak.to_numpy(ak.sum(abs(usual["HLTCand_dxySig"]) > 3, axis=1))
    has_b = ak.to_numpy(ak.any(usual["Jet_hadronFlavour"] == 5, axis=1))
    assert n_displaced[has_b].mean() > 3 * n_displaced[~has_b].mean()


def test_generator_jets_are_true_and_so_balance(usual):
    jets = vectors(usual, "GenJet")
    assert ak.all(ak.num(jets) <= 2)
    jets = jets[ak.num(jets) == 2]
    jets = jets[jets.pt[:, 0] > 100]
    np.testing.assert_allclose(flat(jets.pt[:, 0]), flat(jets.pt[:, 1]), rtol=0.02)
    assert 0 < ak.min(jets.mass / jets.pt) < ak.max(jets.mass / jets.pt) < 0.3


def test_pileup_jets_leave_the_rest_of_the_event_and_the_random_numbers_alone():
    def simulated(pileup_simulators):
        rng = np.random.default_rng(0)
        jets = JetSimulator().generate(rng, 50, toy.Settings())
        return collide(rng, [jets], 30, np.zeros(50), pileup_simulators).online, rng.random()

    (plain, next_number), (added, same_number) = simulated([]), simulated([JetSimulator()])
    assert next_number == same_number
    assert added.size > plain.size
    is_old = added.positions < np.diff(plain.offsets)[added.owners]
    np.testing.assert_array_equal(added["pt"][is_old], plain["pt"])
