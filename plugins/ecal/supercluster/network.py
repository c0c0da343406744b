"""The DeepSC network, after section 3.1 of "Machine Learning Techniques for Calorimetry".

A trunk encodes each cluster's hits, and then lets the clusters of a window exchange information. Three heads follow:
they assign the clusters, correct the energy, and tell the flavour. docs/ecal.md lists the departures from the paper.

Nothing is padded. The rows of all groups follow one another, and a `Packing` says where each group begins.

`DeepSCPredictor` runs this network. A window is the set of clusters around one seed, a cluster above a threshold in ET,
and its `summary` holds the features of the window as a whole. A group is the hits of one cluster, or the clusters of
one window. `packing.pairs` lists every pair of rows within a group, and `net.cloud_sum` gives weighted sums over each
group.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

import scouting_sr as sr
from scouting_sr import networks as net

_HIT_CHANNELS = 32
_POSITION_CHANNELS = 16
_LEARNED_COORDINATES = 3
_DROPOUT = 0.1
_MAX_ATTENTION_LOGIT = 30


class WindowTensors(NamedTuple):
    """The network's inputs for a batch of windows.

    Attributes:
        summary: standardised features, of shape (windows, features).
        clusters: standardised features, of shape (clusters, features).
        cluster_packing: which clusters are in which window.
        hits: standardised features, of shape (hits, features).
        hit_packing: which hits are in which cluster.
        hit_position: each hit's offset from its cluster's peak in crystals, of shape (hits, 2).
        hit_share: each hit's share of its cluster's energy.
    """

    summary: Tensor
    clusters: Tensor
    cluster_packing: net.Packing
    hits: Tensor
    hit_packing: net.Packing
    hit_position: Tensor
    hit_share: Tensor

    @classmethod
    def of(cls, encoded: dict[str, sr.Table]) -> "WindowTensors":
        """Gather the inputs from the predictor's encoded tables."""
        members, hits = encoded["members"], encoded["crystals"]
        return cls(
            summary=encoded[sr.OBJECTS]["features"],
            clusters=members["features"],
            cluster_packing=net.Packing.of(members),
            hits=hits["features"],
            hit_packing=net.Packing.of(hits),
            hit_position=hits["place"],
            hit_share=hits["share"],
        )


class SelfAttention(nn.Module):
    """Scaled dot-product attention with one head, among the rows of each group."""

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.query = net.Layer(inputs, channels)
        self.key = net.Layer(inputs, channels)
        self.value = net.Layer(inputs, channels)

    def forward(self, features: Tensor, packing: net.Packing) -> Tensor:
        receiver, sender = packing.pairs
        products = net.pair_dots(self.query(features), self.key(features), receiver, sender)
        logits = products.float() * self.query.out_features**-0.5
        # This is a softmax. Clamping the logits prevents overflow, so each row's maximum need not be subtracted.
        weights = logits.clamp(-_MAX_ATTENTION_LOGIT, _MAX_ATTENTION_LOGIT).exp()
        weighted_values = net.pair_sum(weights, self.value(features), receiver, sender)
        return weighted_values / net.add_rows(features.shape[0], receiver, weights[:, None])


class GraphHighway(nn.Module):
    """A graph convolution among the rows of each group. A learned gate mixes its result with the row itself.

    Two rows are connected with the weight exp(-distance), raised to the power `order`.
    """

    def __init__(self, inputs: int, channels: int, order: int) -> None:
        super().__init__()
        self.project = net.Layer(inputs, channels, bias=False)
        self.gate = net.Layer(inputs, channels)
        self.order = order

    def forward(self, features: Tensor, position: Tensor, packing: net.Packing) -> Tensor:
        receiver, sender = packing.pairs
        projected = self.project(features)
        offset = net.take_rows(position, receiver) - net.take_rows(position, sender)
        # The small constant keeps the gradient finite at a row's distance from itself.
        distance = (offset.float().square().sum(1) + 1e-12).sqrt()
        degree = net.add_rows(features.shape[0], receiver, torch.exp(-distance)[:, None])
        normalisation = (degree + 1e-6) ** (-self.order / 2)
        adjacency = torch.exp(-self.order * distance)
        messages = net.pair_sum(adjacency, normalisation * projected, receiver, sender)
        convolved = nn.functional.elu(normalisation * messages)
        return torch.lerp(projected.float(), convolved.float(), self.gate(features).sigmoid().float())


class TwoInputLayer(nn.Module):
    """A dense layer on the concatenation of two tensors, which it never has to copy into one."""

    def __init__(self, first_inputs: int, second_inputs: int, outputs: int, activation: str = "relu") -> None:
        super().__init__()
        self.first = net.Layer(first_inputs, outputs, bias=False)
        self.second = net.Layer(second_inputs, outputs, activation)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        output: Tensor = self.second(second, add=self.first(first))
        return output


class HitEncoder(nn.Module):
    """Turns a cluster's hits into one vector: the mean of their learned features, and the energy-weighted mean."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.highway = GraphHighway(inputs, _HIT_CHANNELS, order=4)
        self.attention = SelfAttention(_HIT_CHANNELS, _HIT_CHANNELS)
        self.dense = net.layers([_HIT_CHANNELS, _HIT_CHANNELS, _HIT_CHANNELS])

    def forward(self, windows: WindowTensors) -> Tensor:
        packing = windows.hit_packing
        hits = self.highway(windows.hits, windows.hit_position, packing)
        equal_share = 1 / packing.counts[packing.owners]
        weights = torch.stack([equal_share, windows.hit_share], 1)
        hits = self.dense(hits + self.attention(hits, packing))
        return net.cloud_sum(hits, weights, packing).flatten(1)


class Trunk(nn.Module):
    """The layers that all three heads share.

    `placing` and `place` give each cluster learned coordinates, whose distances weight the graph convolution.
    """

    def __init__(self, hit_inputs: int, cluster_inputs: int, channels: int) -> None:
        super().__init__()
        self.hits = HitEncoder(hit_inputs)
        self.join = TwoInputLayer(cluster_inputs, 2 * _HIT_CHANNELS, 2 * channels)
        self.nodes = nn.Sequential(net.Layer(2 * channels, channels, "relu"), nn.LayerNorm(channels))
        self.placing = SelfAttention(channels, _POSITION_CHANNELS)
        self.place = net.Layer(_POSITION_CHANNELS, _LEARNED_COORDINATES)
        self.highway = GraphHighway(channels, channels, order=3)
        self.out = nn.Sequential(nn.Dropout(_DROPOUT), nn.LayerNorm(channels))

    def forward(self, windows: WindowTensors) -> tuple[Tensor, Tensor]:
        """Return each cluster's features before and after the graph convolution, both as (clusters, channels)."""
        packing = windows.cluster_packing
        summary = net.take_rows(windows.summary, packing.owners)
        cluster_inputs = torch.cat([windows.clusters, summary], 1)
        nodes = self.nodes(self.join(cluster_inputs, self.hits(windows)))
        position = self.place(self.placing(nodes, packing))
        graph = self.out(self.highway(nodes, position, packing))
        return nodes, graph


class WindowHead(nn.Module):
    """Gives outputs for each window: attention among its clusters, weighted sums over them, and dense layers."""

    def __init__(self, channels: int, n_sums: int, summary_inputs: int, outputs: int, activation: str = "relu") -> None:
        super().__init__()
        self.attention = SelfAttention(channels, channels)
        self.join = TwoInputLayer(summary_inputs, n_sums * channels, 2 * channels, activation)
        self.dense = nn.Sequential(net.Layer(2 * channels, channels, activation), net.zero_linear(channels, outputs))

    def forward(self, clusters: Tensor, weights: Tensor, windows: WindowTensors) -> Tensor:
        """Return (windows, outputs), from features of shape (clusters, channels) and weights of (clusters, n_sums)."""
        packing = windows.cluster_packing
        sums = net.cloud_sum(clusters + self.attention(clusters, packing), weights, packing).flatten(1)
        outputs: Tensor = self.dense(self.join(windows.summary, sums))
        return outputs


class FlavourHead(nn.Module):
    """Gives the logits of photon, electron and jet.

    The trunk is never trained on a jet, and may drop what marks one. So this head also reads the hits itself.
    """

    def __init__(self, hit_inputs: int, cluster_inputs: int, summary_inputs: int, channels: int) -> None:
        super().__init__()
        self.hits = net.layers([hit_inputs, _HIT_CHANNELS, _HIT_CHANNELS])
        self.join = TwoInputLayer(cluster_inputs, channels + 2 * _HIT_CHANNELS, channels)
        self.head = WindowHead(channels, n_sums=2, summary_inputs=summary_inputs, outputs=3, activation="elu")

    def forward(self, graph: Tensor, share: Tensor, windows: WindowTensors) -> Tensor:
        """Return (windows, 3), from the trunk's output and each cluster's share of its window's energy."""
        hit_sums = net.cloud_sum(self.hits(windows.hits), _sum_weights(windows.hit_share), windows.hit_packing)
        clusters = self.join(windows.clusters, torch.cat([graph, hit_sums.flatten(1)], 1))
        logits: Tensor = self.head(clusters, _sum_weights(share), windows)
        return logits


def _sum_weights(share: Tensor) -> Tensor:
    """Return the weights of two sums: one by energy, and a plain one that is scaled to a similar size."""
    return torch.stack([share, torch.full_like(share, 0.1)], 1)


class DeepSC(nn.Module):
    """The trunk and its three heads. Call `assign` first, and give its `graph` to `log_correction` and `flavour`."""

    def __init__(self, summary_inputs: int, cluster_inputs: int, hit_inputs: int, channels: int) -> None:
        super().__init__()
        self.trunk = Trunk(hit_inputs, cluster_inputs + summary_inputs, channels)
        self.attention = SelfAttention(channels, channels)
        hidden_layers = net.layers([2 * channels, 2 * channels, channels])
        self.assignment = nn.Sequential(*hidden_layers, net.zero_linear(channels, 1))
        self.energy = WindowHead(channels, n_sums=3, summary_inputs=summary_inputs, outputs=1)
        self.flavour = FlavourHead(hit_inputs, cluster_inputs, summary_inputs, channels)

    def assign(self, windows: WindowTensors) -> tuple[Tensor, Tensor]:
        """Return `graph`, the trunk's output, and each cluster's logit of belonging to the supercluster."""
        nodes, graph = self.trunk(windows)
        context = self.attention(graph, windows.cluster_packing)
        logits = self.assignment(torch.cat([nodes, context], 1))
        return graph, logits[:, 0].float()

    def log_correction(self, graph: Tensor, accepted: Tensor, share: Tensor, windows: WindowTensors) -> Tensor:
        """Return for each window the logarithm of the factor that corrects the energy of its accepted clusters.

        Args:
            graph: the trunk's output.
            accepted: 1 for each accepted cluster, and 0 for the others.
            share: each cluster's share of its window's energy.
            windows: the inputs.
        """
        # The constants bring the three sums, and the head's output, to about 1.
        accepted_energy = share * accepted
        rejected_energy = 3 * share * (1 - accepted)
        accepted_count = 0.3 * accepted
        weights = torch.stack([accepted_energy, rejected_energy, accepted_count], 1)
        output: Tensor = self.energy(graph, weights, windows)
        return 0.1 * output[:, 0].float()
