"""The Mustache, the windows, the likelihood and the layers, against loops, formulas and other libraries."""

import math

import awkward as ak
import numpy as np
import pytest
import torch
from benchmarks import calorimeter, stock
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad

import scouting_sr as sr
from scouting_sr.core.dataset.store import Dataset
from scouting_sr.core.nn._kernels import operations, plain
from scouting_sr.core.nn._kernels.packing import Packing
from scouting_sr.plugins.ecal import clusters as clustering
from scouting_sr.plugins.ecal import mustache
from scouting_sr.plugins.ecal.crystals import Grid
from scouting_sr.plugins.ecal.energy.likelihood import CrystalBall
from scouting_sr.plugins.ecal.energy.network import DynamicReduction
from scouting_sr.plugins.ecal.supercluster.network import DeepSC, GraphHighway
from support.command import sr_command
from support.files import SAMPLES, needs_samples, read, write
from support.showers import barrel_events, mustache_loop

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def packed(sizes, device="cpu"):
    return Packing(torch.tensor(np.cumsum([0, *sizes])), sum(sizes), torch.device(device))


@pytest.mark.quick
def test_the_mustache_has_its_published_limits():
    band = mustache.eta_band(np.array([1.0]), np.array([2.0]), np.array([0.2]), "run3")
    assert np.ravel(band) == pytest.approx([-0.005251, 0.031221], abs=1e-6)
    limits = mustache.phi_limit(np.zeros(3), np.array([1.0, 3, 10]), "run3")
    assert limits == pytest.approx([0.446033, 0.224946, 0.14], abs=1e-6)
    assert mustache.phi_limit(np.zeros(1), np.ones(1), "run2")[0] == pytest.approx(
        0.07151 + 0.5656 / (1 + math.exp(-0.2931 / 0.2976))
    )
    assert np.isnan(mustache.eta_band(np.ones(1), np.array([0.079]), np.zeros(1), "run3")).all()


@pytest.fixture(scope="module")
def fixed():
    return sr.load("mustache")


@given(
    seed=st.integers(0, 10_000),
    eta=st.sampled_from([0.0, -0.9, 1.479, -1.75, 2.3]),
    phi=st.sampled_from([0.5, math.pi]),
)
def test_the_mustache_equals_a_plain_loop_also_at_phi_pi_and_the_barrels_edge(fixed, seed, eta, phi):
    rng = np.random.default_rng(seed)
    counts = rng.integers(0, 25, 4)
    drawn = (
        rng.lognormal(0, 1.5, counts.sum()),
        rng.normal(eta, 0.04, counts.sum()),
        sr.wrap(rng.normal(phi, 0.3, counts.sum())),
    )
    events = ak.Array(
        {
            f"Cluster_{n}": ak.unflatten(v.astype("f4"), counts)
            for n, v in zip(("energy", "eta", "phi"), drawn, strict=True)
        }
    )
    events["Cluster_iz"] = np.sign(events.Cluster_eta) * (abs(ak.values_astype(events.Cluster_eta, "f8")) > 1.479)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clustering, "_PAIRS_AT_ONCE", 30)
        found, index = fixed.correct(events), fixed.correct(events, collection="Cluster").superIdx
    for event, supers, owners in zip(events.to_list(), found.to_list(), index.to_list(), strict=True):
        clusters = [cluster[:3] for cluster in zip(*event.values(), strict=True)]
        expected = mustache_loop(clusters)
        assert [s["seedIdx"] for s in supers] == [rows[0] for rows in expected]
        assert owners == [
            next((n for n, rows in enumerate(expected) if row in rows), -1) for row in range(len(clusters))
        ]
        for own, rows in zip(supers, expected, strict=True):
            energy, etas, phis = np.array(clusters)[rows].T
            assert own["rawEnergy"] == pytest.approx(energy.sum(), rel=1e-5)
            assert own["eta"] == pytest.approx(np.average(etas, weights=energy), abs=1e-5)
            assert np.average(sr.wrap(phis - own["phi"]), weights=energy) == pytest.approx(0, abs=1e-5)


def test_the_mustache_is_applied_by_name_to_data_with_clusters_alone():
    events = barrel_events([[(10, 5, 30.0)], [(10, 9, 2.0)], [(40, 5, 0.5)]], [], [[(3, 3, 0.9)]]) | {
        "run": np.full(3, 380_000)
    }
    path = write("a.root", {name: values for name, values in events.items() if "Hit" not in name})
    sr_command("apply", path, "--model", "Mustache", "--model", "Old=mustache_run2", "--out", "out")
    friend = read("out/a_sr.root")
    assert friend["SRSuperCluster_rawEnergy"].to_list() == friend["Old_rawEnergy"].to_list() == [[32.0], [], []]
    assert friend["SRCluster_superIdx"].to_list() == friend["OldCluster_superIdx"].to_list() == [[0, 0, -1], [], [-1]]
    assert sr.apply(path, ["mustache", "Old=mustache_run2"], "out")[0].status == "up to date"
    assert sr.validate(path, "mustache").ok
    assert "nothing to learn" in sr_command("run", "--object", "mustache", path, status=2).stderr
    for command in (lambda: sr.evaluate("mustache", path), lambda: sr.export("mustache", "graph")):
        with pytest.raises(sr.UsageError, match="fixed algorithm"):
            command()
    with pytest.raises(sr.UsageError, match="would both write SRSuperCluster"):
        sr.apply(path, ["mustache", "mustache_run2"], "other")
    with pytest.raises(sr.DataError, match="no branch Hit_ieta"):
        sr.prepare("supercluster", path)


@needs_samples
def test_the_mustaches_widths_on_geant4_showers():
    """Those of the sample's own description, which are good to 5%."""
    run = sr.prepare("supercluster", sorted(SAMPLES.glob("ecal/*.root"))[0])
    batch = next(Dataset(run / "dataset").blocks("train", np.inf))
    truth, taken = batch.labels["objects"], batch.inputs["run3"]
    ratio = taken.sums(taken["energy"]) / truth["simEnergy"]
    for flavour, widths in {22: (0.142, 0.053, 0.0216), 11: (0.159, 0.062, 0.0233)}.items():
        for (low, high), width in zip([(2, 10), (10, 25), (25, 100)], widths, strict=True):
            rows = (truth["flavour"] == flavour) & (truth["pt"] > low) & (truth["pt"] < high)
            assert np.ptp(np.quantile(ratio[rows], [0.16, 0.84])) / 2 == pytest.approx(width, rel=0.12)


def features_of(hits, eta, phi):
    ieta, iphi, iz = np.array(hits, float).T
    table = sr.Table({"ieta": ieta, "iphi": iphi, "iz": iz, "energy": np.ones(len(hits))}, np.array([0, len(hits)]))
    features = Grid().crystal_features(table, np.array([eta]), np.array([phi]))
    return {name: column.tolist() for name, column in features.items()}


@pytest.mark.quick
def test_crystal_coordinates_cross_phi_pi_and_eta_zero_and_keep_the_symmetries():
    found = features_of([(1, 360, 0), (-1, 1, 0), (2, 359, 0)], 0.01, 3.13)
    assert (found["outward"], found["along"]) == ([0, -1, 1], [0, 1, -1])
    assert found["etaCrack"] == pytest.approx([1, -1, 1 / 3])
    assert found["phiCrack"] == pytest.approx([-1, 1, -1 / 3])
    assert found == features_of([(-1, 40, 0), (1, 41, 0), (-2, 39, 0)], -0.01, -2.45)
    endcap = features_of([(90, 55, 1), (89, 55, 1), (90, 57, 1)], 1.9, 0.0)
    assert (endcap["outward"], endcap["along"]) == ([0, 1, 0], [0, 0, 2])
    assert endcap == features_of([(54, 90, -1), (54, 89, -1), (52, 90, -1)], -1.9, math.pi / 2)


@given(st.lists(st.floats(-2.5, 2.5), min_size=6, max_size=6))
def test_the_likelihood_integrates_to_one(outputs):
    ball = CrystalBall(*(part.double() for part in CrystalBall.from_outputs(torch.tensor([outputs]))))
    mean, width, (left, right) = ball.mean.item(), ball.width.item(), ball.tail_starts[0].tolist()

    def density(z):
        return width * ball.log_density(torch.tensor([mean + z * width], dtype=torch.float64)).exp().item()

    pieces = [(-np.inf, -left), (-left, right), (right, np.inf)]
    assert sum(quad(density, *ends, epsabs=1e-4, epsrel=1e-4)[0] for ends in pieces) == pytest.approx(1, abs=1e-3)
    assert density(right / 2) / density(0) == pytest.approx(math.exp(-(right**2) / 8))
    power = ball.tail_powers[0, 0].item()
    assert density(-left - 3) / density(-left) == pytest.approx((1 + 3 * left / power) ** -power)


def test_the_graph_highway_equals_its_dense_matrix_formula():
    torch.manual_seed(0)
    layer, x, place = GraphHighway(5, 16, 3), torch.randn(7, 5), torch.randn(7, 3)
    adjacency = torch.exp(-torch.cdist(place, place)) * torch.block_diag(torch.ones(1, 1), torch.ones(6, 6))
    n, u, gate = (adjacency.sum(1, keepdim=True) + 1e-6) ** -1.5, layer.project(x), layer.gate(x).sigmoid()
    expected = gate * torch.nn.functional.elu(n * (adjacency**3 @ (n * u))) + (1 - gate) * u
    torch.testing.assert_close(layer(x, place, packed([1, 0, 6])), expected, atol=1e-5, rtol=1e-4)


def with_random_last_layers(network):
    """Randomise the layers that start at zero, since they would hide every fault."""
    for parameter in network.parameters():
        if not parameter.any():
            parameter.data.normal_(0, 0.2)
    return network.eval()


def rows_of(sizes, width, device):
    columns = {
        "features": torch.randn(sum(sizes), width),
        "share": torch.rand(sum(sizes)),
        "place": torch.randn(sum(sizes), 2),
    }
    return sr.Table({name: column.to(device) for name, column in columns.items()}, torch.tensor(np.cumsum([0, *sizes])))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", list(calorimeter.PEERS))
def test_outputs_and_gradients_are_those_of_torch_geometric(name, device):
    torch.manual_seed(1)
    sizes = [1, 2, 17, 18, 40, 5]
    if name == "supercluster":
        ours, encoded = (
            DeepSC(4, 6, 5, 32),
            {"members": rows_of([3, 1, 2], 6, device), "objects": rows_of([3], 4, device)},
        )
    else:
        ours, encoded = DynamicReduction(5, 4, 32, 3, 6), {"objects": rows_of([len(sizes)], 4, device)}
    encoded["crystals"] = rows_of(sizes, 5, device)
    hits, (peer, outputs) = encoded["crystals"]["features"].requires_grad_(), calorimeter.PEERS[name]
    found = outputs(with_random_last_layers(ours).to(device), encoded)
    with stock.stock_operations():
        expected = outputs(peer(ours).to(device).eval(), encoded)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(out.sin().sum(), hits)[0] for out in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@given(st.lists(st.integers(0, 14), min_size=1, max_size=4), st.integers(1, 4), st.integers(0, 1000))
def test_pooling_is_the_greedy_matching_of_a_loop(sizes, k, seed):
    packing, points = packed(sizes), torch.randn(sum(sizes), 16, generator=torch.Generator().manual_seed(seed))
    near = operations.neighbours(points, packing, k)
    edges = {frozenset((i, j)) for i, row in enumerate(near.tolist()) for j in row if j >= 0}
    linked = [sorted(j for edge in edges if i in edge for j in edge - {i}) for i in range(len(points))]
    expected = list(range(len(points)))
    for _, i, j in sorted(
        (-(points[i] - points[j]).norm() * (1 / len(linked[i]) + 1 / len(linked[j])), i, j) for i, j in edges
    ):
        if (expected[i], expected[j]) == (i, j):
            expected[i], expected[j] = j, i
    for route in (operations, plain):
        rows = route.both_ways(near.long(), packing)
        assert [[j for j in row if j >= 0] for row in rows.tolist()] == linked
        assert route.partners(points, rows, 7).tolist() == expected
        maxima = [torch.cat([own, torch.zeros(1, 16)]).amax(0) for own in points.split(sizes)]
        assert torch.equal(route.cloud_max(points, packing), torch.stack(maxima))


@given(
    st.lists(
        st.lists(st.tuples(st.sampled_from([-2.5, -0.0, 0.0, 1.0, 1 + 1e-12, 3e38]), st.integers(0, 2)), max_size=6),
        max_size=4,
    )
)
def test_sorting_and_summing_within_parents(groups):
    first, second = np.array([row for group in groups for row in group], float).reshape(-1, 2).T
    table = sr.Table({"a": first, "b": second}, sr.offsets_of(np.array([len(group) for group in groups], int)))
    ordered = table.sorted(first, second)
    assert list(zip(ordered["a"], ordered["b"], strict=True)) == [row for group in groups for row in sorted(group)]
    assert table.sums(second).tolist() == [sum(b for _, b in group) for group in groups]
    assert table.positions.tolist() == [n for group in groups for n in range(len(group))]
