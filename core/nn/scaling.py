"""Fitting the encoder on the training split, a block at a time."""

from collections.abc import Collection, Mapping

import numpy as np
import torch

from scouting_sr.core.expressions import parse
from scouting_sr.core.interfaces.event import TIME
from scouting_sr.core.interfaces.evidence import Blocks, Setup
from scouting_sr.core.interfaces.object_type import EXTRA
from scouting_sr.core.interfaces.tables import OBJECTS, Array
from scouting_sr.core.nn.crossings import CONSTANTS, CROSSINGS, Crossing
from scouting_sr.core.nn.encoder import OWNER, Encoder, Scaling, TableScaling
from scouting_sr.core.nn.tensors import to_tensors
from scouting_sr.core.objects.clouds import PARTICLES
from scouting_sr.schemas.fields import Schema

_PER_STRETCH = 40
_NEXT_TO_NOTHING = 1e-5
"""Relative to the upper edge of the scale."""
_THIN_SHARE, _THIN_MOST = 0.005, 1000
"""An edge leaves this share of the objects outside, up to this number. The very last ones are too few to learn from,
and got there by fluctuating."""


def fit_scaling(
    setup: Setup,
    train: Blocks,
    scale: str | None,
    time_steps: int,
    mirrors: Mapping[str, str],
    within: tuple[float, float],
) -> Scaling:
    """`within` is the range of the scale outside which the edges may not lie."""
    ranges: dict[str, tuple[float, float]] = {}
    scales, sizes, times, stored = [], [], [], {}
    for block in train():
        stored = {name: list(table.columns) for name, table in block.inputs.items()}
        scales += [block.objects[scale]] if scale else []
        sizes += [np.diff(block.inputs[PARTICLES].offsets)] if PARTICLES in block.inputs else []
        times += [block.objects[TIME]] if TIME in block.objects else []
        for name, column in block.objects.columns.items():
            if len(known := column[~np.isnan(column)]):
                low, high = ranges.get(name, (np.inf, -np.inf))
                ranges[name] = (min(low, float(known.min())), max(high, float(known.max())))
    schema, mirrors = setup.schemas[OBJECTS], {mirror: field for mirror, field in mirrors.items() if field in ranges}
    hidden = [field for field in ranges if mirrors and schema[field].is_azimuth and schema[field].input]
    inputs = [field for field in schema if field in ranges and schema[field].input and field not in (TIME, *hidden)]
    below = {name: _table(setup.schemas[name], columns, ranges) for name, columns in stored.items() if name != OBJECTS}
    wanted = {
        *inputs,
        *hidden,
        *mirrors.values(),
        TIME,
        *(f for name in below for f in _inherited(setup.schemas[name])),
    }
    read = [field for field in schema if field in ranges and (field in wanted or schema[field].required)]
    reach = setup.config.network.reach
    if reach and "normChi2" in stored.get(PARTICLES, ()) and setup.constants.keys() >= {*CONSTANTS}:
        specs = Crossing.specs()
        below[CROSSINGS] = _table(specs, [field for field in specs if not specs[field].formula], ranges)
    scaling = Scaling(
        tables={OBJECTS: TableScaling(read=read, inputs=inputs), **below},
        ranges=ranges,
        scale=scale,
        edges=_edges(np.concatenate(scales), within) if scale else None,
        crowd=_crowd(np.concatenate(scales), np.concatenate(sizes)) if scale and sizes else None,
        knots=_knots(np.concatenate(times), time_steps) if TIME in ranges else [],
        clock_is_input=TIME in ranges and not time_steps,
        mirrors=mirrors,
        sides_are_inputs=any(schema[field] == EXTRA for field in inputs),
        azimuth=next(iter(hidden), None),
        reach=reach,
        deposits=setup.config.network.deposits,
        constants={name: setup.constants[name] for name in CONSTANTS if CROSSINGS in below},
    )
    return _standardised(setup, scaling, train)


def _inherited(schema: Schema) -> list[str]:
    names = [name for spec in schema.values() for name in parse(spec.formula or "1").names]
    return [name.removeprefix(OWNER) for name in names if name.startswith(OWNER)]


def _table(schema: Schema, columns: Collection[str], owned: Collection[str]) -> TableScaling:
    """Its stored fields, and those formulas whose ingredients are there."""
    read = [field for field in schema if field in columns]
    known = {*read, *(OWNER + field for field in owned)}
    for field, spec in schema.items():
        if spec.formula and spec.input and known >= {*parse(spec.formula).names}:
            known.add(field)
    return TableScaling(read=read, inputs=[field for field in schema if field in known and schema[field].input])


def _standardised(setup: Setup, scaling: Scaling, train: Blocks) -> Scaling:
    encoder = Encoder(setup.schemas, scaling)
    moments = {name: _Moments() for name in scaling.tables}
    for block in train():
        if scaling.scale and scaling.edges:
            # One object with next to no momentum has ratios to it so large that they would flatten those features.
            block = block.take(np.flatnonzero(block.objects[scaling.scale] > _NEXT_TO_NOTHING * scaling.edges[1]))
        for piece in to_tensors(block).pieces(2048):
            for name, found in encoder.transformed(piece.inputs).items():
                moments[name].add(found.stacked)
    return scaling.replace(tables={name: moments[name].fitted(table) for name, table in scaling.tables.items()})


def widened(old: Scaling, new: Scaling) -> Scaling:
    """For a network that goes on learning: the features that it knows, over both samples' ranges, in the new period."""
    tables = {
        name: table.replace(
            low=np.minimum(table.low, new.tables[name].low).tolist(),
            high=np.maximum(table.high, new.tables[name].high).tolist(),
        )
        for name, table in old.tables.items()
    }
    both = {name: (*ends, *new.ranges.get(name, ())) for name, ends in old.ranges.items()}
    ranges = {name: (min(ends), max(ends)) for name, ends in both.items()}
    return old.replace(
        tables=tables, ranges=ranges, edges=new.edges, crowd=new.crowd, knots=new.knots, constants=new.constants
    )


def _knots(times: Array, most: int) -> list[float]:
    known = times[~np.isnan(times)]
    steps = int(np.clip(len(known) // _PER_STRETCH, 1, max(most, 1)))
    knots: list[float] = np.unique(np.quantile(known, np.linspace(0, 1, steps + 1), method="nearest")).tolist()
    return knots if len(knots) > 1 else knots * 2


def _crowd(scales: Array, sizes: Array) -> float:
    hardest = min(max(len(scales) // 50, 20), 4 * _THIN_MOST)
    return float(np.median(sizes[np.argsort(scales, kind="stable")[-hardest:]]))


def _edges(values: Array, within: tuple[float, float]) -> tuple[float, float]:
    outside = min(int(_THIN_SHARE * len(values)), _THIN_MOST)
    ordered = np.partition(values, [outside, len(values) - 1 - outside])
    return max(float(ordered[outside]), within[0]), min(float(ordered[-1 - outside]), within[1])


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
        gaps = torch.nonzero(count < self.rows).flatten().tolist()
        spread = torch.where((high > low) & (spread > 1e-6 * mean.abs()), spread, 1.0)
        return table.replace(
            low=low.tolist(), high=high.tolist(), mean=mean.tolist(), spread=spread.tolist(), gaps=gaps
        )
