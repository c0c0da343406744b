"""DeepSC: a hit encoder, a graph highway among a window's clusters, and three heads with self-attention."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from scouting_sr import networks as net

_HIT_CHANNELS, _PLACE_CHANNELS = 32, 16


class SelfAttention(nn.Module):
    """One head, among the rows of each cloud."""

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (net.Layer(inputs, channels) for _ in range(3))

    def forward(self, x: Tensor, packing: net.Packing) -> Tensor:
        first, second = packing.pairs
        logits = net.pair_dots(self.query(x), self.key(x), first, second).float() * self.query.out_features**-0.5
        # Bounded logits need no maximum taken off.
        weights = logits.clamp(-30, 30).exp()
        return net.pair_sum(weights, self.value(x), first, second) / _totals(weights, first, x)


class GraphHighway(nn.Module):
    """A gate mixes each row with a convolution over the adjacency exp(-distance), raised to the power `order`."""

    def __init__(self, inputs: int, channels: int, order: int) -> None:
        super().__init__()
        self.project, self.gate, self.order = (
            net.Layer(inputs, channels, bias=False),
            net.Layer(inputs, channels),
            order,
        )

    def forward(self, x: Tensor, place: Tensor, packing: net.Packing) -> Tensor:
        (first, second), u = packing.pairs, self.project(x)
        step = net.take_rows(place, first) - net.take_rows(place, second)
        distance = (step.float().square().sum(1) + 1e-12).sqrt()
        norm = (_totals(torch.exp(-distance), first, x) + 1e-6) ** (-self.order / 2)
        mixed = nn.functional.elu(norm * net.pair_sum(torch.exp(-self.order * distance), norm * u, first, second))
        return torch.lerp(u.float(), mixed.float(), self.gate(x).sigmoid().float())


def _totals(weights: Tensor, first: Tensor, rows: Tensor) -> Tensor:
    return net.add_rows(rows.shape[0], first, weights[:, None])


class Joined(nn.Module):
    """A dense layer on two tensors side by side. It copies neither, and a plain input then needs no gradient."""

    def __init__(self, first: int, second: int, outputs: int, activation: str = "relu") -> None:
        super().__init__()
        self.first, self.second = net.Layer(first, outputs, bias=False), net.Layer(second, outputs, activation)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        out: Tensor = self.second(second, add=self.first(first))
        return out


class Window(NamedTuple):
    """Standardised features, and how they are packed."""

    summary: Tensor
    clusters: Tensor
    of_window: net.Packing
    hits: Tensor
    of_cluster: net.Packing
    hit_place: Tensor
    hit_share: Tensor


class HitEncoder(nn.Module):
    """Each cluster's hits as their mean, and as their energy-weighted mean."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.highway, self.attention = (
            GraphHighway(inputs, _HIT_CHANNELS, 4),
            SelfAttention(_HIT_CHANNELS, _HIT_CHANNELS),
        )
        self.dense = net.layers([_HIT_CHANNELS] * 3)

    def forward(self, window: Window) -> Tensor:
        packing = window.of_cluster
        x = self.highway(window.hits, window.hit_place, packing)
        weights = torch.stack([1 / packing.counts[packing.owners], window.hit_share], 1)
        return net.cloud_sum(self.dense(x + self.attention(x, packing)), weights, packing).flatten(1)


class Trunk(nn.Module):
    def __init__(self, hit_inputs: int, cluster_inputs: int, channels: int) -> None:
        super().__init__()
        self.hits = HitEncoder(hit_inputs)
        self.join = Joined(cluster_inputs, 2 * _HIT_CHANNELS, 2 * channels)
        self.nodes = nn.Sequential(net.Layer(2 * channels, channels, "relu"), nn.LayerNorm(channels))
        self.placing, self.place = SelfAttention(channels, _PLACE_CHANNELS), net.Layer(_PLACE_CHANNELS, 3)
        self.highway = GraphHighway(channels, channels, 3)
        self.out = nn.Sequential(nn.Dropout(0.1), nn.LayerNorm(channels))

    def forward(self, window: Window) -> tuple[Tensor, Tensor]:
        """Each cluster by itself, and among the others."""
        packing = window.of_window
        summary = net.take_rows(window.summary, packing.owners)
        nodes = self.nodes(self.join(torch.cat([window.clusters, summary], 1), self.hits(window)))
        return nodes, self.out(self.highway(nodes, self.place(self.placing(nodes, packing)), packing))


class WindowHead(nn.Module):
    """Attention, summed over the clusters with each column of the weights, and joined to the window's summary."""

    def __init__(self, channels: int, sums: int, summary: int, outputs: int, activation: str = "relu") -> None:
        super().__init__()
        self.attention = SelfAttention(channels, channels)
        self.join = Joined(summary, sums * channels, 2 * channels, activation)
        self.dense = nn.Sequential(net.Layer(2 * channels, channels, activation), net.zero_linear(channels, outputs))

    def forward(self, x: Tensor, weights: Tensor, window: Window) -> Tensor:
        sums = net.cloud_sum(x + self.attention(x, window.of_window), weights, window.of_window).flatten(1)
        out: Tensor = self.dense(self.join(window.summary, sums))
        return out


class FlavourHead(nn.Module):
    """The trunk never sees a jet, and may drop what marks one. So this head also reads the hits for itself."""

    def __init__(self, hit_inputs: int, cluster_inputs: int, summary: int, channels: int) -> None:
        super().__init__()
        self.hits = net.layers([hit_inputs, _HIT_CHANNELS, _HIT_CHANNELS])
        self.join = Joined(cluster_inputs, channels + 2 * _HIT_CHANNELS, channels)
        self.head = WindowHead(channels, 2, summary, 3, "elu")

    def forward(self, graph: Tensor, share: Tensor, window: Window) -> Tensor:
        """`share` is each cluster's part of its window's energy."""
        hits = net.cloud_sum(self.hits(window.hits), _with_constant(window.hit_share), window.of_cluster).flatten(1)
        out: Tensor = self.head(self.join(window.clusters, torch.cat([graph, hits], 1)), _with_constant(share), window)
        return out


def _with_constant(share: Tensor) -> Tensor:
    return torch.stack([share, torch.full_like(share, 0.1)], 1)


class DeepSC(nn.Module):
    def __init__(self, summary: int, cluster_inputs: int, hit_inputs: int, channels: int) -> None:
        super().__init__()
        self.trunk = Trunk(hit_inputs, cluster_inputs + summary, channels)
        self.attention = SelfAttention(channels, channels)
        self.assignment = nn.Sequential(
            *net.layers([2 * channels, 2 * channels, channels]), net.zero_linear(channels, 1)
        )
        self.energy = WindowHead(channels, 3, summary, 1)
        self.flavour = FlavourHead(hit_inputs, cluster_inputs, summary, channels)

    def assign(self, window: Window) -> tuple[Tensor, Tensor]:
        """The trunk's output, and each cluster's logit."""
        nodes, graph = self.trunk(window)
        return graph, self.assignment(torch.cat([nodes, self.attention(graph, window.of_window)], 1))[:, 0].float()

    def correction(self, graph: Tensor, accepted: Tensor, share: Tensor, window: Window) -> Tensor:
        """The logarithm of the factor for the accepted energy."""
        weights = torch.stack([share * accepted, 3 * share * (1 - accepted), 0.3 * accepted], 1)
        out: Tensor = 0.1 * self.energy(graph, weights, window)[:, 0].float()
        return out
