"""The network that predicts the corrections of each object.

A backbone summarises the particles in or around the object (its cloud) as one vector. Fully connected layers (the head)
read that vector and the object's own features, and give one output for each target, which is a quantity to correct such
as pt. Learned curves in time add a term that follows a drifting detector.

The inputs are the tables (named sets of columns) that `nn/encoder.py` makes. `tasks/residuals/network.py` builds the
regressor, and turns its outputs into physical values.
"""

from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor, nn

from scouting_sr.core.interfaces.tables import OBJECTS, Table
from scouting_sr.core.nn.backbones.base import backbone_class, build_backbone
from scouting_sr.core.nn.layers import layers, zero_linear
from scouting_sr.core.objects.clouds import PARTICLES
from scouting_sr.schemas.config import NetworkConfig

CURVES = 2
"""The number of learned curves in time."""


def backbone_columns(config: NetworkConfig) -> Collection[str]:
    """Return the encoded columns that the configured backbone reads beside "features"."""
    return backbone_class(config.backbone).NEEDS


class Regression(NamedTuple):
    """The outputs of one forward pass of the regressor."""

    out: Tensor
    """The corrections, as (objects, targets)."""
    hidden: Tensor
    """The inputs of the head's last layer."""
    drift: Tensor
    """The value of each drift curve at each object's time."""
    summary: Tensor
    """The inputs of the head's first layer: the backbone's vector, and the object's own features."""


class Drift(nn.Module):
    """Learned piecewise-linear curves in time, which average to zero over the training objects.

    The parameters `rises` are how much each curve rises within each time bin. A sudden step in the detector's response
    then needs only one non-zero parameter, and a steady drift needs equal ones.
    """

    def __init__(self, time_bins: int) -> None:
        super().__init__()
        self.rises = nn.Parameter(torch.zeros(time_bins * CURVES))

    def forward(self, clock: Tensor) -> Tensor:
        """Return (objects, curves). `clock` counts time bins from the start of the period; NaN gives zeros."""
        rises = self.rises.view(-1, CURVES)
        starts = rises.cumsum(0) - rises
        # The bins hold equally many training objects, so the mean over the bins is the mean over those objects.
        starts = starts - (starts + rises / 2).mean(0)
        position = clock.nan_to_num(0.0)
        time_bin = position.long().clamp(0, rises.shape[0] - 1)
        fraction_of_bin = (position - time_bin)[:, None]
        curves = starts.index_select(0, time_bin) + rises.index_select(0, time_bin) * fraction_of_bin
        return curves * ~clock.isnan()[:, None]


class Regressor(nn.Module):
    """Turns encoded tables into one correction for each target. Before training, every correction is zero.

    Each drift curve is added to the outputs that can drift, times a factor that the head computes for the object. The
    output is linear in the curves, so an object with no time gets the average over the training period.

    Args:
        widths: the number of encoded features of each table.
        drifting: for each output, whether it can drift with time.
        time_bins: the number of time bins, or 0 for no drift.
        config: the settings under [network].
    """

    drifting: Tensor

    def __init__(self, widths: dict[str, int], drifting: list[bool], time_bins: int, config: NetworkConfig) -> None:
        super().__init__()
        self.backbone = build_backbone(widths, config) if PARTICLES in widths else None
        self.summary_width = widths[OBJECTS] + (self.backbone.width if self.backbone else 0)
        self.hidden = layers([self.summary_width, *[config.head] * config.head_layers], config.activation)
        self.dropout = config.dropout
        self.last = zero_linear(config.head, len(drifting))
        self.drift = Drift(time_bins) if time_bins else None
        self.factors = nn.Linear(config.head, CURVES * len(drifting)) if time_bins else None
        if self.factors:
            # The first curve starts out acting on the first output, so that it gets a gradient at once.
            nn.init.eye_(self.factors.bias.view(CURVES, -1)[:1])
        self.register_buffer("drifting", torch.tensor(drifting, dtype=torch.float32), persistent=False)

    def forward(self, tables: dict[str, Table], *, dropout: bool = False) -> Regression:
        x = tables[OBJECTS]["features"]
        if self.backbone:
            x = torch.cat([self.backbone(tables).to(x.dtype), x], dim=1)
        hidden = self.hidden(x)
        out = self.last(nn.functional.dropout(hidden, self.dropout, dropout)).float()
        if not (self.drift and self.factors):
            return Regression(out, hidden, out.new_zeros(out.shape[0], CURVES), x)
        curves = self.drift(tables[OBJECTS]["clock"])
        factors = self.factors(hidden).unflatten(1, (CURVES, -1)) * self.drifting
        drift_correction = (factors * curves[:, :, None]).sum(1)
        return Regression(out + drift_correction, hidden, curves, x)
