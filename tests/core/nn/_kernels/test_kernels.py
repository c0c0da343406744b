"""The compiled loops against their plain definitions, Python loops, torch-geometric and finite differences."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch_geometric.nn import EdgeConv, global_mean_pool

from scouting_sr.core.interfaces.tables import Table
from scouting_sr.core.nn._kernels import cpu, operations, plain
from scouting_sr.core.nn._kernels.packing import Packing
from scouting_sr.core.nn.backbones import transformer
from scouting_sr.core.nn.backbones.base import backbone_class
from scouting_sr.core.nn.backbones.edgeconv import EdgeConv as EdgeConvBackbone
from scouting_sr.core.nn.crossings import crossings
from scouting_sr.schemas.config import NetworkConfig
from support.files import PROJECT

K = 16
SIZES = [0, 1, 2, K - 1, K, K + 1, K + 2, 0, 80, 33]
ROUTES = [
    ("cpu", "fast"),
    ("cpu", "plain"),
    *(pytest.param("cuda", route, marks=pytest.mark.gpu) for route in ("plain", "triton")),
]


def packed(sizes, device="cpu"):
    return Packing(torch.tensor(np.cumsum([0, *sizes])), sum(sizes), torch.device(device))


def loop_neighbours(points, sizes, k, angular):
    points, found, start = points.tolist(), [], 0

    def apart(i, j):
        step = [a - b for a, b in zip(points[i], points[j], strict=True)]
        return step[0] ** 2 + math.remainder(step[1], math.tau) ** 2 if angular else sum(s * s for s in step)

    for size in sizes:
        rows, start = range(start, start + size), start + size
        found += [sorted(j for _, j in sorted((apart(i, j), j) for j in rows if j != i)[:k]) for i in rows]
    return found


def as_sets(rows):
    return [sorted(j for j in row if j >= 0) for row in rows.tolist()]


@pytest.fixture
def route(request, monkeypatch):
    monkeypatch.setenv("SR_TRITON", "1" if request.param == "triton" else "0")
    if request.param == "plain":
        monkeypatch.setattr(operations, "_compiled", lambda *_: False)


@pytest.mark.parametrize(("device", "route"), ROUTES, indirect=["route"])
@pytest.mark.parametrize("angular", [True, False])
def test_neighbours_match_a_brute_force_search(device, route, angular):
    points = torch.rand(sum(SIZES), 2 if angular else 64, generator=torch.Generator().manual_seed(0)) * 6.2 - 3.1
    rows = operations.neighbours(points.to(device), packed(SIZES, device), K, angular=angular)
    assert as_sets(rows) == loop_neighbours(points, SIZES, K, angular)


@given(st.lists(st.integers(0, 24), min_size=1, max_size=4), st.integers(1, 6), st.integers(0, 1000))
def test_exact_ties_go_to_the_earlier_row(sizes, k, seed):
    points = torch.randint(-3, 4, (sum(sizes), 2), generator=torch.Generator().manual_seed(seed)) / 8
    expected = loop_neighbours(points, sizes, k, True)
    for search in (operations.neighbours, plain.neighbours):
        assert as_sets(search(points, packed(sizes), k, angular=True)) == expected


@pytest.mark.parametrize(("device", "route"), ROUTES, indirect=["route"])
def test_edgeconv_backbone_matches_torch_geometric(device, route):
    torch.manual_seed(0)
    backbone = EdgeConvBackbone({"particles": 7}, NetworkConfig(channels=64)).to(device)
    features = torch.randn(sum(SIZES), 7, device=device, requires_grad=True)
    position = torch.rand(sum(SIZES), 2, device=device) * 6.2 - 3.1
    ours = backbone({"particles": Table({"features": features, "position": position}, packed(SIZES).host)})
    x = features
    for number, block in enumerate(backbone.blocks):
        rows = loop_neighbours(x if number else position, SIZES, K, angular=not number)
        edges = torch.tensor([(j, i) for i, row in enumerate(rows) for j in row], device=device).T
        layer = EdgeConv(torch.nn.Identity(), aggr="mean")
        layer.nn = torch.nn.Sequential(block.edge, torch.nn.ReLU(), block.mix)
        x = (layer(x, edges) + block.shortcut(x)).relu()
    theirs = global_mean_pool(x, torch.arange(len(SIZES)).repeat_interleave(torch.tensor(SIZES)).to(device), len(SIZES))
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-4)
    direction, leaves = torch.randn_like(ours), [features, *backbone.parameters()]
    for a, b in zip(*(torch.autograd.grad(out, leaves, direction) for out in (ours, theirs)), strict=True):
        torch.testing.assert_close(a, b, atol=1e-4, rtol=1e-3)


def test_the_plain_edge_mean_passes_gradcheck():
    torch.manual_seed(0)
    sizes = [0, 1, 3, 9]
    rows = operations.neighbours(torch.randn(sum(sizes), 2), packed(sizes), 4, angular=True)
    terms = [torch.randn(sum(sizes), 5, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    assert torch.autograd.gradcheck(lambda a, b: plain.edge_mean(a, b, rows), terms)


def assert_same_with_gradients(fast, definition, *leaves):
    ours, theirs = fast(*leaves), definition(*leaves)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    direction = torch.randn_like(theirs)
    for a, b in zip(*(torch.autograd.grad(out, leaves, direction) for out in (ours, theirs)), strict=True):
        torch.testing.assert_close(a, b, atol=2e-3, rtol=1e-4)


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


@pytest.fixture(params=[(1, True), (2, True), (2, False)], ids=["one thread", "two threads", "narrow registers"])
def processor(request, monkeypatch):
    threads, avx512 = request.param
    before = torch.get_num_threads()
    monkeypatch.setattr(cpu, "_HAS_AVX512", avx512)
    torch.set_num_threads(threads)
    yield
    torch.set_num_threads(before)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from([0, 1, 5, 6, 7, 97, 601]),
    st.sampled_from([1, 14, 16, 64]),
    st.sampled_from([16, 32, 48, 128]),
    st.booleans(),
)
def test_compiled_linear_layer_matches_plain_torch(processor, rows, inputs, outputs, relu):
    torch.manual_seed(rows)
    x, weight = leaf(rows, inputs), leaf(outputs, inputs)
    assert_same_with_gradients(
        *(lambda *t, f=f: f(*t, relu) for f in (cpu.linear, plain.linear)),
        x,
        weight,
        leaf(outputs),
        leaf(rows, outputs),
    )
    assert_same_with_gradients(
        *(lambda *t, f=f: f(*t, None, None, relu) for f in (cpu.linear, plain.linear)), x, weight
    )


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from([0, 1, 2, 17, 40, 130]), min_size=1, max_size=9), st.sampled_from([16, 48, 64]))
def test_compiled_cloud_operations_match_plain_torch(processor, sizes, channels):
    torch.manual_seed(len(sizes))
    packing, size = packed(sizes), sum(sizes)
    x, weights, ends = leaf(size, channels), torch.randn(size, 3), torch.randint(max(size, 1), (2 * size, 2))
    rows, first = operations.neighbours(x, packing, K), ends[:, 0]
    assert as_sets(rows) == as_sets(plain.neighbours(x.detach().double(), packing, K, angular=False))
    cases = [
        (
            lambda a, b: operations.edge_mean(a, b, rows, packing),
            lambda a, b: plain.edge_mean(a, b, rows),
            x,
            leaf(size, channels),
        ),
        (*(lambda a, f=f: f.cloud_sum(a, weights, packing) for f in (operations, plain)), x),
        (*(lambda a, f=f: f.add_rows(size, first, a) for f in (operations, plain)), leaf(2 * size, channels - 15)),
        (lambda a: operations.take_rows(a, first), lambda a: a[first], x),
        (
            *(lambda a, *b, f=f: f.add_to_endpoints(a, ends, *b) for f in (operations, plain)),
            x,
            leaf(2 * size, channels),
            leaf(2 * size),
        ),
    ]
    for case in cases:
        assert_same_with_gradients(*case)
    columns, bounds = (
        torch.where(weights.T > 1, torch.nan, weights.T),
        torch.tensor([[-1.0], [0.5], [0.2], [2.0]]).repeat(1, 3),
    )
    torch.testing.assert_close(operations.standardise(columns, bounds), plain.standardise(columns, bounds))


def test_triton_kernels_match_plain_torch_in_the_interpreter():
    pytest.importorskip("triton")
    script = PROJECT / "tests" / "support" / "interpreted.py"
    subprocess.run([sys.executable, script], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)


@pytest.mark.parametrize(("device", "route"), ROUTES, indirect=["route"])
@pytest.mark.parametrize("sizes", [[0], [0, 0, 0], [1], [0, 5]])
@pytest.mark.parametrize("kind", ["deepsets", "edgeconv", "transformer", "gat"])
def test_empty_clouds_give_finite_outputs_and_gradients(device, route, sizes, kind):
    backbone = backbone_class(kind)({"particles": 3}, NetworkConfig(channels=64)).to(device)
    columns = {
        "features": torch.randn(sum(sizes), 3, device=device),
        "position": torch.randn(sum(sizes), 3, device=device),
        "moments": torch.randn(sum(sizes), 5, device=device),
    }
    out = backbone({"particles": Table(columns, packed(sizes).host)})
    out.sum().backward()
    assert out.shape == (len(sizes), backbone.width)
    assert not out[torch.tensor(sizes) == 0, :64].any()
    assert out.isfinite().all()
    assert all(parameter.grad.isfinite().all() for parameter in backbone.parameters())


@pytest.mark.parametrize(("device", "route"), ROUTES, indirect=["route"])
@pytest.mark.parametrize("most", [1, 4])
def test_crossings_match_a_brute_force_search(device, route, most):
    rng, rows = np.random.default_rng(most), sum(SIZES)
    columns = {"pt": rng.uniform(0.5, 9, rows), "eta": rng.normal(1.4, 0.2, rows), "dz": np.zeros(rows)}
    columns |= {"phi": (rng.normal(0, 0.3, rows) % math.tau) - math.pi, "kind": rng.integers(5, size=rows)}
    expected, start = [], 0
    for cloud, size in enumerate(SIZES):
        pt, eta, phi, kind = (columns[name][start : start + size] for name in ("pt", "eta", "phi", "kind"))
        start += size
        for i, charge in [(n, q) for n in range(size) for q in {0: [1], 1: [-1], 4: [1, -1]}.get(kind[n], [])]:
            # The circle of the track, in cm, up to the barrel or the endcap.
            radius = 100 * pt[i] / (0.29979 * 3.8)
            turn = min(math.asin(min(129 / (2 * radius), 1)), 317 / abs(math.sinh(eta[i])) / (2 * radius))
            reach = 0.3 if kind[i] == 4 else 0.075
            apart = {
                j: math.hypot(eta[j] - eta[i], math.remainder(phi[j] - phi[i] + charge * turn, math.tau))
                for j in range(size)
                if kind[j] in (2, 3)
            }
            expected += [
                (cloud, i, j, apart[j]) for j in sorted(sorted(apart, key=apart.get)[:most]) if apart[j] < reach
            ]
    table = Table({name: torch.tensor(x, dtype=torch.float32, device=device) for name, x in columns.items()})
    found = crossings(table, packed(SIZES, device), {"field": 3.8, "calo_radius": 129.0, "calo_z": 317.0}, 0.3, most)
    owners = np.repeat(np.arange(len(SIZES)), np.diff(found.offsets))
    assert len(expected) > 50
    np.testing.assert_allclose(
        np.column_stack([owners, found["ends"].cpu(), found["distance"].cpu()]), expected, atol=1e-5
    )


def test_packed_attention_matches_torch_on_each_cloud():
    torch.manual_seed(0)
    block, pairs = transformer.Block(32), transformer.Pairs(packed(SIZES))
    x, bias = torch.randn(sum(SIZES), 32), 0.3 * torch.randn(len(pairs.i), transformer.HEADS)
    expected = [
        torch.nn.functional.scaled_dot_product_attention(
            *block.project(cloud).view(len(cloud), 3, transformer.HEADS, -1).permute(1, 2, 0, 3),
            attn_mask=own.view(len(cloud), len(cloud), -1).permute(2, 0, 1),
        )
        .transpose(0, 1)
        .flatten(1)
        for cloud, own in zip(x.split(SIZES), bias.split([size * size for size in SIZES]), strict=True)
        if len(cloud)
    ]
    torch.testing.assert_close(block.attend(x, pairs, bias), torch.cat(expected), atol=5e-3, rtol=0)
