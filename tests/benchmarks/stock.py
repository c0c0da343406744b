"""The ECAL and the Lipschitz networks from other libraries' stock layers, with our weights. They are oracles too."""

import copy
import itertools
from contextlib import contextmanager
from unittest import mock

import monotonicnetworks as lmn
import torch
from torch import nn
from torch_geometric.nn import EdgeConv, SimpleConv, TransformerConv, global_add_pool, global_max_pool
from torch_geometric.utils import add_self_loops, scatter, to_dense_batch, to_undirected

from scouting_sr.core.nn._kernels import operations
from scouting_sr.core.toolkits import networks as toolkit
from scouting_sr.plugins.ecal.energy.network import NEIGHBOURS, ROUNDS
from scouting_sr.plugins.ecal.supercluster.network import GraphHighway, SelfAttention


def edges(packing):
    first, second = packing.pairs
    return torch.stack([second, first])


class StockAttention(nn.Module):
    def __init__(self, ours):
        super().__init__()
        self.conv = TransformerConv(ours.query.in_features, ours.query.out_features, root_weight=False)
        for name in ("query", "key", "value"):
            getattr(self.conv, f"lin_{name}").load_state_dict(getattr(ours, name).state_dict())

    def forward(self, x, packing):
        return self.conv(x, edges(packing))


class StockHighway(nn.Module):
    def __init__(self, ours):
        super().__init__()
        self.project, self.gate, self.order, self.conv = ours.project, ours.gate, ours.order, SimpleConv("sum")

    def forward(self, x, place, packing):
        j, i = index = edges(packing)
        adjacency = torch.exp(-((place[i] - place[j]).square().sum(1) + 1e-12).sqrt())
        norm, u = (scatter(adjacency, i, dim_size=len(x)) + 1e-6) ** (-self.order / 2), self.project(x)
        gate = self.gate(x).sigmoid()
        return gate * nn.functional.elu(self.conv(u, index, norm[i] * adjacency**self.order * norm[j])) + (1 - gate) * u


def deepsc(ours):
    """To be run under `stock_operations`."""
    theirs = copy.deepcopy(ours)
    for parent in list(theirs.modules()):
        for name, child in parent.named_children():
            if stock := {SelfAttention: StockAttention, GraphHighway: StockHighway}.get(type(child)):
                setattr(parent, name, stock(child))
    return theirs


def weighted_sums(values, weights, owners, size):
    return torch.stack([global_add_pool(values * column[:, None], owners, size) for column in weights.T], 1)


def _never(*_):
    return False


@contextmanager
def stock_operations():
    """torch's own linear layers, and torch-geometric's pooling."""

    def cloud_sum(values, weights, packing):
        return weighted_sums(values, weights, packing.owners, packing.clouds)

    with (
        mock.patch.object(operations, "_compiled", _never),
        mock.patch.object(toolkit, "cloud_sum", cloud_sum),
    ):
        yield


class StockReduction(nn.Module):
    """torch-geometric's `knn_graph` and `graclus` need torch-cluster, which pip cannot install. The search here is
    dense, and the pooling gets the use of our compiled matching. To be run under `stock_operations`."""

    def __init__(self, ours):
        super().__init__()
        self.ours, self.convs = copy.deepcopy(ours), nn.ModuleList()
        for step in ours.steps:
            first = nn.Linear(2 * step.centre.in_features, step.centre.out_features)
            self.convs.append(EdgeConv(nn.Sequential(first, nn.ReLU()), aggr="add"))
            first.weight.data = torch.cat(
                [step.centre.weight + step.neighbour.weight, step.neighbour.weight], 1
            ).detach()
            first.bias.data = step.centre.bias.detach().clone()

    def forward(self, hits, share, packing, shower):
        x, batch, size = self.ours.embed(hits), packing.owners, packing.clouds
        weights, sums = torch.stack([share, torch.full_like(share, 1 / NEIGHBOURS)], 1), []
        for conv, step in zip(self.convs, self.ours.steps, strict=True):
            index = knn_graph(x.detach(), batch, size)
            x = step.out(conv(x, add_self_loops(index, num_nodes=len(x))[0]) / NEIGHBOURS, add=x)
            sums.append(weighted_sums(x, weights, batch, size).flatten(1))
            if len(sums) < len(self.convs):
                rows, _ = to_dense_batch(index[1].int(), index[0], fill_value=-1, batch_size=len(x))
                partner = operations.cpu.partners(x.cpu(), rows.cpu(), ROUNDS).to(x.device)
                leaders, cluster = torch.minimum(partner, torch.arange(len(x), device=x.device)).unique(
                    return_inverse=True
                )
                x, weights, batch = scatter(x, cluster, reduce="max"), scatter(weights, cluster), batch[leaders]
        return self.ours.head(torch.cat([global_max_pool(x, batch, size), *sums, shower], 1))


def knn_graph(x, batch, size):
    dense, there = to_dense_batch(x, batch, batch_size=size)
    alone = torch.eye(dense.shape[1], dtype=torch.bool, device=x.device)
    distance = torch.cdist(dense, dense).masked_fill(~there[:, None, :] | alone, torch.inf)[there]
    found = distance.topk(min(NEIGHBOURS, dense.shape[1]), largest=False)
    source, rank = found.values.isfinite().nonzero().T
    starts = there.sum(1).cumsum(0) - there.sum(1)
    return to_undirected(torch.stack([source, starts[batch[source]] + found.indices[source, rank]]), num_nodes=len(x))


def lipschitz(ladder):
    """The first network of a ladder, from its weights before they are bounded. It takes (rows, inputs)."""
    constant, layers = ladder.constants[0].item(), []
    for number, (weight, bias) in enumerate(zip(ladder.weights, ladder.biases, strict=True)):
        limit = constant ** (1 / len(ladder.weights))
        layer = lmn.LipschitzLinear(*weight.shape[:0:-1], kind="inf" if number else "one-inf", lipschitz_const=limit)
        layer.parametrizations.weight.original.data, layer.bias.data = (
            weight[0].detach().clone(),
            bias[0, :, 0].detach().clone(),
        )
        layers.append([layer, lmn.GroupSort(weight.shape[1] // 2)])
    network = nn.Sequential(*list(itertools.chain(*layers))[:-1])
    return lmn.MonotonicWrapper(network, constant, ladder.monotone[0].tolist()) if ladder.monotone.any() else network
