"""Attention within each cloud, biased by what each pair of particles has in common, as in ParticleTransformer."""

import torch
from torch import Tensor, nn

from scouting_sr.core.expressions import wrap
from scouting_sr.core.interfaces.tables import Table
from scouting_sr.core.nn._kernels.operations import add_rows, take_rows
from scouting_sr.core.nn._kernels.packing import Packing
from scouting_sr.core.nn.backbones.deepsets import Sums
from scouting_sr.core.nn.crossings import CROSSINGS, Messages
from scouting_sr.core.nn.layers import Layer, layers
from scouting_sr.core.objects.clouds import PARTICLES
from scouting_sr.schemas.config import NetworkConfig

HEADS = 4
_LARGEST_LOGIT = 15.0


class Pairs:
    """Every ordered pair (i, j) within each cloud, packed by i. Nothing is padded."""

    def __init__(self, packing: Packing) -> None:
        on_host = Packing(packing.host, packing.rows, packing.host.device)
        self.packing = Packing.of_counts(on_host.counts[on_host.owners], packing.offsets.device)
        self.i = self.packing.owners
        shift = packing.offsets[packing.owners] - self.packing.offsets[:-1]
        self.j = shift[self.i] + torch.arange(self.packing.rows, device=shift.device)

    def features(self, position: Tensor) -> Tensor:
        """The logarithms of their distance, their relative kt and their ratio of pt, and whether i is j."""
        a, b = position.index_select(0, self.i), position.index_select(0, self.j)
        d_eta, d_phi = a[:, 0] - b[:, 0], wrap(a[:, 1] - b[:, 1], torch)
        distance = 0.5 * torch.log(d_eta * d_eta + d_phi * d_phi + 1e-4)
        kt = distance + torch.minimum(a[:, 2], b[:, 2])
        return torch.stack([distance + 2, 0.5 * kt, 0.5 * (b[:, 2] - a[:, 2]), (self.i == self.j).float()], 1)


class Block(nn.Module):
    """Attention, then a feed-forward layer, each after a normalisation and beside a shortcut."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.size = max(channels // (4 * HEADS), 1)
        self.project = nn.Sequential(nn.LayerNorm(channels), Layer(channels, 3 * HEADS * self.size))
        self.mix = Layer(HEADS * self.size, channels)
        self.feed = nn.Sequential(nn.LayerNorm(channels), *layers([channels, channels]), Layer(channels, channels))

    def attend(self, x: Tensor, pairs: Pairs, bias: Tensor) -> Tensor:
        query, key, value = self.project(x).chunk(3, 1)
        products = take_rows(query, pairs.i) * take_rows(key, pairs.j)
        logits = products.unflatten(1, (HEADS, self.size)).sum(2) * self.size**-0.5 + bias
        # Bounded logits cannot overflow, which spares the search for each row's largest.
        weights = torch.exp(_LARGEST_LOGIT * torch.tanh(logits / _LARGEST_LOGIT))
        terms = (take_rows(value, pairs.j).unflatten(1, (HEADS, self.size)) * weights[:, :, None]).flatten(1)
        total, norm = (add_rows(x.shape[0], pairs.i, part) for part in (terms, weights))
        return torch.flatten(total.unflatten(1, (HEADS, self.size)) / norm[:, :, None], 1)

    def forward(self, x: Tensor, pairs: Pairs, bias: Tensor) -> Tensor:
        x = x + self.mix(self.attend(x, pairs, bias))
        out: Tensor = x + self.feed(x)
        return out


class Transformer(nn.Module):
    NEEDS = ("position", "moments")

    def __init__(self, widths: dict[str, int], config: NetworkConfig) -> None:
        super().__init__()
        self.sums = Sums(config.channels)
        self.width = self.sums.width
        self.first = Layer(widths[PARTICLES], config.channels)
        self.messages = Messages(widths[CROSSINGS], config.channels) if CROSSINGS in widths else None
        self.bias = nn.Sequential(*layers([4, 16]), Layer(16, HEADS))
        self.blocks = nn.ModuleList(Block(config.channels) for _ in range(config.blocks))

    def forward(self, tables: dict[str, Table]) -> Tensor:
        particles = tables[PARTICLES]
        x, packing = self.first(particles["features"]), Packing.of(particles)
        if self.messages:
            x = self.messages(x, tables[CROSSINGS], packing)
        pairs = Pairs(packing)
        x, bias = x.relu(), self.bias(pairs.features(particles["position"]))
        for block in self.blocks:
            x = block(x, pairs, bias)
        out: Tensor = self.sums(x.relu(), particles, packing)
        return out
