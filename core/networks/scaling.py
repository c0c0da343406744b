"""Fitting the encoder on the training split, a block at a time."""

from collections.abc import Mapping

import numpy as np
import torch

from scouting_sr.core.event import CLOCK
from scouting_sr.core.interfaces.tables import OBJECTS, Array
from scouting_sr.core.interfaces.task import Blocks
from scouting_sr.core.networks.encoder import Encoder, Scaling, TableScaling
from scouting_sr.core.networks.tensors import to_tensors
from scouting_sr.schemas.fields import Schema

_THIN_SHARE, _THIN_MOST = 0.005, 1000
"""An edge leaves this share of the objects outside, up to this number. The very last ones are too few to learn from,
and got there by fluctuating."""


def fit_scaling(schemas: Mapping[str, Schema], train: Blocks, scale: str | None) -> Scaling:
    ranges: dict[str, tuple[float, float]] = {}
    scales, stored = [], {}
    for block in train():
        stored = {name: list(table.columns) for name, table in block.inputs.items()}
        scales += [block.objects[scale]] if scale else []
        for name, column in block.objects.columns.items():
            if len(known := column[~np.isnan(column)]):
                low, high = ranges.get(name, (np.inf, -np.inf))
                ranges[name] = (min(low, float(known.min())), max(high, float(known.max())))
    tables = {}
    for name, columns in stored.items():
        schema = schemas[name]
        given = ranges if name == OBJECTS else [field for field in schema if field in columns or schema[field].formula]
        # The clock goes last, where the encoder expects it.
        inputs = sorted((field for field in schema if field in given and schema[field].input), key=CLOCK.__eq__)
        read = [
            field
            for field in schema
            if field in columns and (name != OBJECTS or field in inputs or schema[field].required)
        ]
        tables[name] = TableScaling(read=read, inputs=inputs)
    scaling = Scaling(
        tables=tables, ranges=ranges, scale=scale, edges=_edges(np.concatenate(scales)) if scale else None
    )
    encoder = Encoder(schemas, scaling)
    moments = {name: _Moments() for name in tables}
    for block in train():
        for piece in to_tensors(block).pieces(8192):
            for name, columns_ in encoder.transformed(piece.inputs).items():
                moments[name].add(columns_)
    return scaling.replace(tables={name: moments[name].fitted(table) for name, table in tables.items()})


def _edges(values: Array) -> tuple[float, float]:
    outside = min(int(_THIN_SHARE * len(values)), _THIN_MOST)
    ordered = np.partition(values, [outside, len(values) - 1 - outside])
    return float(ordered[outside]), float(ordered[-1 - outside])


class _Moments:
    def __init__(self) -> None:
        self.rows = 0
        self.parts: list[torch.Tensor] = []

    def add(self, columns: torch.Tensor) -> None:
        self.rows += columns.shape[1]
        # One more row, all missing, lets an empty table through the minimum and the maximum.
        x = torch.nn.functional.pad(columns.double(), (0, 1), value=torch.nan)
        extremes = x.nan_to_num(torch.inf).amin(1), x.nan_to_num(-torch.inf).amax(1)
        self.parts.append(torch.stack([(~x.isnan()).sum(1), x.nansum(1), (x * x).nansum(1), *extremes]))

    def fitted(self, table: TableScaling) -> TableScaling:
        parts = torch.stack(self.parts)
        count, total, squares = parts[:, :3].sum(0)
        mean = total / count.clamp(min=1)
        spread = (squares / count.clamp(min=1) - mean * mean).clamp(min=0).sqrt()
        low, high = (torch.where(count > 0, end, 0.0) for end in (parts[:, 3].amin(0), parts[:, 4].amax(0)))
        gaps = {
            *torch.nonzero(count < self.rows).flatten().tolist(),
            *([len(count) - 1] if CLOCK in table.inputs else []),
        }
        spread = torch.where((high > low) & (spread > 1e-6 * mean.abs()), spread, 1.0)
        return table.replace(
            low=low.tolist(), high=high.tolist(), mean=mean.tolist(), spread=spread.tolist(), gaps=sorted(gaps)
        )
