"""The encoding of inputs that DeepSC and the DRN share.

DeepSC is the superclustering network, and the DRN is the network of the energy regression. Each is wrapped in a
predictor, the torch module that goes from raw columns to physical outputs. Encoding means transforming and
standardising those columns. The leakage is the energy measured behind the ECAL, as in H/E.
"""

import torch
from torch import Tensor

import scouting_sr as sr
from scouting_sr import networks as net

_LEAKAGE_INPUTS = ("leakage", "leaked")
_HIDE_LEAKAGE_EVERY = 10
"""Training hides the leakage of every tenth object, since a file may give it for only one cluster of each event."""


class EcalLearner(net.Encoding):
    """The base of `DeepSCPredictor` and `EnergyPredictor`."""

    def encode_inputs(self, tables: dict[str, sr.Table]) -> tuple[dict[str, sr.Table], Tensor]:
        """Return the tables of standardised `features`, and each object's flags.

        The crystals also keep their `share` of the energy, which the networks use as a weight in sums.
        """
        encoded, flags = self.encoder(tables)
        crystals = encoded["crystals"].with_columns(share=tables["crystals"]["share"])
        return encoded | {"crystals": crystals}, flags

    def encode_training_inputs(self, tables: dict[str, sr.Table]) -> dict[str, sr.Table]:
        """Return the same tables as `encode_inputs`, with the leakage of some objects hidden."""
        objects = tables[sr.OBJECTS]
        missing = torch.full_like(objects["seedEt"], torch.nan)
        # A simulated batch lacks any extra inputs that the user's files have, so those are set to NaN.
        columns = {name: objects.columns.get(name, missing) for name in self.inputs[sr.OBJECTS]}

        rows = torch.arange(len(missing), device=missing.device)
        is_hidden = rows % _HIDE_LEAKAGE_EVERY == _HIDE_LEAKAGE_EVERY - 1
        for name in _LEAKAGE_INPUTS:
            if name in columns:
                columns[name] = torch.where(is_hidden, missing, columns[name])
        encoded, _ = self.encode_inputs(tables | {sr.OBJECTS: sr.Table(columns)})
        return encoded
