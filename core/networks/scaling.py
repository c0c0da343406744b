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

_PER_STRETCH = 40
_THIN_SHARE, _THIN_MOST = 0.005, 1000
"""An edge leaves this share of the objects outside, up to this number. The very last ones are too few to learn from,
and got there by fluctuating."""


def fit_scaling(schemas: Mapping[str, Schema], train: Blocks, scale: str | None, time_steps: int) -> Scaling:
    ranges: dict[str, tuple[float, float]] = {}
    scales, times, stored = [], [], {}
    for block in train():
        stored = {name: list(table.columns) for name, table in block.inputs.items()}
        scales += [block.objects[scale]] if scale else []
        times += [block.objects[CLOCK]] if CLOCK in block.objects else []
        for name, column in block.objects.columns.items():
            if len(known := column[~np.isnan(column)]):
                low, high = ranges.get(name, (np.inf, -np.inf))
                ranges[name] = (min(low, float(known.min())), max(high, float(known.max())))
    tables, needed = {}, {CLOCK} & ranges.keys()
    for name, columns in stored.items():
        schema = schemas[name]
        given = ranges if name == OBJECTS else [field for field in schema if field in columns or schema[field].formula]
        inputs = [field for field in schema if field in given and schema[field].input and field != CLOCK]
        read = [
            field
            for field in schema
            if field in columns and (name != OBJECTS or field in inputs or field in needed or schema[field].required)
        ]
        tables[name] = TableScaling(read=read, inputs=inputs)
    knots = _knots(np.concatenate(times), time_steps) if needed else []
    scaling = Scaling(
        tables=tables, ranges=ranges, knots=knots, scale=scale, edges=_edges(np.concatenate(scales)) if scale else None
    )
    encoder = Encoder(schemas, scaling)
    moments = {name: _Moments() for name in tables}
    for block in train():
        for piece in to_tensors(block).pieces(8192):
            for name, columns_ in encoder.transformed(piece.inputs).items():
                moments[name].add(columns_)
    return scaling.replace(
        tables={name: moments[name].fitted(table, len(knots[1:]) * (name == OBJECTS)) for name, table in tables.items()}
    )


def _knots(times: Array, most: int) -> list[float]:
    known = times[~np.isnan(times)]
    steps = int(np.clip(len(known) // _PER_STRETCH, 1, most))
    knots: list[float] = np.unique(np.quantile(known, np.linspace(0, 1, steps + 1), method="nearest")).tolist()
    return knots if len(knots) > 1 else knots * 2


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

    def fitted(self, table: TableScaling, ramps: int) -> TableScaling:
        """The last `ramps` columns are the clock. They are missing together, so one column says so for all."""
        parts = torch.stack(self.parts)
        count, total, squares = parts[:, :3].sum(0)
        mean = total / count.clamp(min=1)
        spread = (squares / count.clamp(min=1) - mean * mean).clamp(min=0).sqrt()
        low, high = (torch.where(count > 0, end, 0.0) for end in (parts[:, 3].amin(0), parts[:, 4].amax(0)))
        gaps = torch.nonzero(count[: len(count) - ramps] < self.rows).flatten().tolist() + [len(count) - 1] * bool(
            ramps
        )
        spread = torch.where((high > low) & (spread > 1e-6 * mean.abs()), spread, 1.0)
        return table.replace(
            low=low.tolist(), high=high.tolist(), mean=mean.tolist(), spread=spread.tolist(), gaps=gaps
        )
