"""A backbone with attention between all particles, biased by each pair's kinematics, as in ParticleTransformer.

A backbone turns the particles in or around each object (its cloud) into one vector for the regressor. Crossings, if the
model has them, pair each track with the calorimeter deposits near where it arrives; `Messages` in `nn/crossings.py`
passes information along those pairs after the first layer.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from scouting_sr.core.expressions import wrap
from scouting_sr.core.nn._kernels.operations import add_rows, take_rows
from scouting_sr.core.nn._kernels.packing import Packing
from scouting_sr.core.nn.backbones.base import Backbone, Particles
from scouting_sr.core.nn.backbones.deepsets import MomentPooling
from scouting_sr.core.nn.crossings import CROSSINGS, Messages
from scouting_sr.core.nn.layers import Layer, layers
from scouting_sr.schemas.config import NetworkConfig

HEADS = 4
"""The number of attention heads."""
_NARROWING = 4
"""A particle's channels are divided by this for all heads together, because attention is computed for every pair."""
_LARGEST_LOGIT = 15.0
"""Attention logits are squeezed smoothly into plus or minus this, so that their exponential cannot overflow."""
_PAIR_FEATURES = 4
"""The number of columns that `Pairs.features` returns."""
_BIAS_UNITS = 16
"""The width of the hidden layer that turns a pair's features into its attention bias."""
_SQUARED_DISTANCE_FLOOR = 1e-4
"""Keeps the logarithm finite for a particle that is paired with itself."""
_USUAL_LOG_DISTANCE = -2
"""A typical log(delta R) of two particles of one object. It is subtracted to centre that feature."""


class Pairs:
    """Every ordered pair of particles within each cloud, including each particle with itself.

    Attributes:
        i: the row of each pair's first particle, in rising order.
        j: the row of its second particle.
    """

    def __init__(self, packing: Packing) -> None:
        # Counting the pairs on the CPU spares a wait for the GPU.
        on_cpu = Packing(packing.host, packing.rows, packing.host.device)
        pairs_by_particle = Packing.of_counts(on_cpu.counts[on_cpu.owners], packing.offsets.device)
        self.i = pairs_by_particle.owners
        # A particle's n-th pair is with the n-th particle of its cloud.
        shift = packing.offsets[packing.owners] - pairs_by_particle.offsets[:-1]
        self.j = shift[self.i] + torch.arange(pairs_by_particle.rows, device=shift.device)

    def features(self, position: Tensor) -> Tensor:
        """Return (pairs, 4): the logarithms of the distance, the relative kt and the pt ratio, and whether i is j.

        `position` is `Particles.position`. The logarithms are shifted or halved, to be of order 1.
        """
        eta_i, phi_i, log_pt_i = position.index_select(0, self.i).unbind(1)
        eta_j, phi_j, log_pt_j = position.index_select(0, self.j).unbind(1)
        d_eta = eta_i - eta_j
        d_phi = wrap(phi_i - phi_j, torch)
        log_distance = 0.5 * torch.log(d_eta * d_eta + d_phi * d_phi + _SQUARED_DISTANCE_FLOOR)
        log_kt = log_distance + torch.minimum(log_pt_i, log_pt_j)
        log_pt_ratio = log_pt_j - log_pt_i
        is_same = (self.i == self.j).float()
        return torch.stack([log_distance - _USUAL_LOG_DISTANCE, 0.5 * log_kt, 0.5 * log_pt_ratio, is_same], 1)


class Block(nn.Module):
    """Multi-head attention and then a feed-forward network, each with a layer norm before it and a shortcut round it.

    `project` gives the queries, keys and values, `mix` combines the heads, and `feed` is the feed-forward network.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.head_size = max(channels // (_NARROWING * HEADS), 1)
        self.project = nn.Sequential(nn.LayerNorm(channels), Layer(channels, 3 * HEADS * self.head_size))
        self.mix = Layer(HEADS * self.head_size, channels)
        self.feed = nn.Sequential(nn.LayerNorm(channels), *layers([channels, channels]), Layer(channels, channels))

    def attend(self, x: Tensor, pairs: Pairs, bias: Tensor) -> Tensor:
        """Return each particle's softmax-weighted mean of the values in its cloud. `bias` is (pairs, heads)."""
        by_head = (HEADS, self.head_size)
        query, key, value = self.project(x).chunk(3, 1)
        products = take_rows(query, pairs.i) * take_rows(key, pairs.j)
        logits = products.unflatten(1, by_head).sum(2) * self.head_size**-0.5 + bias
        # Bounded logits cannot overflow, so the softmax need not search for each particle's largest.
        weights = torch.exp(_LARGEST_LOGIT * torch.tanh(logits / _LARGEST_LOGIT))
        weighted_values = take_rows(value, pairs.j).unflatten(1, by_head) * weights[:, :, None]
        value_sums = add_rows(x.shape[0], pairs.i, weighted_values.flatten(1))
        weight_sums = add_rows(x.shape[0], pairs.i, weights)
        return torch.flatten(value_sums.unflatten(1, by_head) / weight_sums[:, :, None], 1)

    def forward(self, x: Tensor, pairs: Pairs, bias: Tensor) -> Tensor:
        x = x + self.mix(self.attend(x, pairs, bias))
        out: Tensor = x + self.feed(x)
        return out


class Transformer(Backbone):
    """`blocks` attention blocks, which share the `bias` that a small network computes from each pair's features."""

    NEEDS = ("position", "moments")
    USES_NEIGHBOURS = False

    def __init__(self, widths: Mapping[str, int], config: NetworkConfig) -> None:
        super().__init__(widths, config)
        self.sums = MomentPooling(config.channels)
        self.width = self.sums.width
        self.first = Layer(self.n_features, config.channels)
        self.messages = Messages(widths[CROSSINGS], config.channels) if CROSSINGS in widths else None
        self.bias = nn.Sequential(*layers([_PAIR_FEATURES, _BIAS_UNITS]), Layer(_BIAS_UNITS, HEADS))
        self.blocks = nn.ModuleList(Block(config.channels) for _ in range(config.blocks))

    def embed(self, particles: Particles) -> Tensor:
        x = self.first(particles.features)
        if self.messages:
            x = self.messages(x, particles.tables[CROSSINGS], particles.packing)
        x = x.relu()
        pairs = Pairs(particles.packing)
        bias = self.bias(pairs.features(particles.position))
        for block in self.blocks:
            x = block(x, pairs, bias)
        pooled: Tensor = self.sums(x.relu(), particles)
        return pooled
