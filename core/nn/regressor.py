"""The regressor: a backbone on the packed cloud, and a head that also sees the object's fields and the time."""

from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor, nn

from scouting_sr.core.interfaces.tables import OBJECTS, Table
from scouting_sr.core.nn.backbones.base import backbone_class, build_backbone
from scouting_sr.core.nn.backbones.deepsets import DeepSets
from scouting_sr.core.nn.backbones.edgeconv import EdgeConv
from scouting_sr.core.nn.backbones.transformer import Transformer
from scouting_sr.core.nn.layers import layers, zero_linear
from scouting_sr.core.objects.clouds import PARTICLES
from scouting_sr.schemas.config import NetworkConfig

BACKBONES: dict[str, type[DeepSets] | type[EdgeConv] | type[Transformer]] = {
    "deepsets": DeepSets,
    "edgeconv": EdgeConv,
    "transformer": Transformer,
}
CURVES = 2


def backbone_columns(config: NetworkConfig) -> Collection[str]:
    """Return the encoded columns that the configured backbone reads beside "features"."""
    return backbone_class(config.backbone).NEEDS


class Regression(NamedTuple):
    out: Tensor
    """(objects, targets)"""
    hidden: Tensor
    """What the last layer sees."""
    drift: Tensor
    """The curves in time, at each object's time."""


class Drift(nn.Module):
    """Curves in time that are straight within each stretch and average to zero over the training objects.

    The weights are each stretch's rise, so a step is one weight and a sawtooth is mostly equal ones.
    """

    def __init__(self, stretches: int) -> None:
        super().__init__()
        self.rises = nn.Parameter(torch.zeros(stretches * CURVES))

    def forward(self, clock: Tensor) -> Tensor:
        """`clock` counts stretches from the start of the period. Where it is NaN, the curves are zero."""
        rises = self.rises.view(-1, CURVES)
        starts = rises.cumsum(0) - rises
        starts = starts - (starts + rises / 2).mean(0)
        position = clock.nan_to_num(0.0)
        stretch = position.long().clamp(0, rises.shape[0] - 1)
        curves = starts.index_select(0, stretch) + rises.index_select(0, stretch) * (position - stretch)[:, None]
        return curves * ~clock.isnan()[:, None]


class Regressor(nn.Module):
    """From encoded tables to one number per target. It starts as no correction.

    Each curve in time is added to the `drifting` outputs, times a factor that the head reads off the object, and so
    off its place in the detector. The output is linear in the curves: without a time it is the average over time.
    """

    drifting: Tensor

    def __init__(self, widths: dict[str, int], drifting: list[bool], stretches: int, config: NetworkConfig) -> None:
        super().__init__()
        self.backbone = build_backbone(widths, config) if PARTICLES in widths else None
        inputs = widths[OBJECTS] + (self.backbone.width if self.backbone else 0)
        self.hidden = layers([inputs, *[config.head] * config.head_layers], config.activation)
        self.dropout = config.dropout
        self.last = zero_linear(config.head, len(drifting))
        self.drift = Drift(stretches) if stretches else None
        self.factors = nn.Linear(config.head, CURVES * len(drifting)) if stretches else None
        if self.factors:
            nn.init.eye_(self.factors.bias.view(CURVES, -1)[:1])
        self.register_buffer("drifting", torch.tensor(drifting, dtype=torch.float32), persistent=False)

    def forward(self, tables: dict[str, Table], *, dropout: bool = False) -> Regression:
        x = tables[OBJECTS]["features"]
        if self.backbone:
            x = torch.cat([self.backbone(tables).to(x.dtype), x], dim=1)
        hidden = self.hidden(x)
        out = self.last(nn.functional.dropout(hidden, self.dropout, dropout)).float()
        if not (self.drift and self.factors):
            return Regression(out, hidden, out.new_zeros(out.shape[0], CURVES))
        curves = self.drift(tables[OBJECTS]["clock"])
        factors = self.factors(hidden).unflatten(1, (CURVES, -1)) * self.drifting
        return Regression(out + (factors * curves[:, :, None]).sum(1), hidden, curves)
