"""What the two networks' predictors share."""

import torch
from torch import Tensor

import scouting_sr as sr
from scouting_sr import networks as net

_LEAKAGE = ("leakage", "leaked")
_HIDDEN = 10
"""One in so many objects is learned without its leakage, which a file may give for one cluster of an event only."""


class EcalLearner(net.Encoding):
    def encoded(self, tables: dict[str, sr.Table]) -> tuple[dict[str, sr.Table], Tensor]:
        """The features, with the crystals' `share` beside them, and the flags."""
        encoded, flags = self.encoder(tables)
        return encoded | {"crystals": encoded["crystals"].with_columns(share=tables["crystals"]["share"])}, flags

    def for_training(self, tables: dict[str, sr.Table]) -> dict[str, sr.Table]:
        """A simulated batch lacks a layout's extra inputs, which then count as missing."""
        objects = tables[sr.OBJECTS]
        missing = torch.full_like(objects["seedEt"], torch.nan)
        columns = {name: objects.columns.get(name, missing) for name in self.inputs[sr.OBJECTS]}
        hidden = torch.arange(len(missing), device=missing.device) % _HIDDEN == _HIDDEN - 1
        columns |= {name: torch.where(hidden, missing, columns[name]) for name in _LEAKAGE if name in columns}
        return self.encoded(tables | {sr.OBJECTS: sr.Table(columns)})[0]
