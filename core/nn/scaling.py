"""Measure the encoder's constants (`Scaling`) on the training split, which is read in blocks that fit in memory.

A task calls `fit_scaling` once, before training. A first pass over the split finds which fields exist and their ranges.
A second measures the mean and spread of each transformed input. The docstring of `nn/encoder.py` defines the words
table, schema, cloud, crossing, scale, edge, mirror and clock.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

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
from scouting_sr.core.objects.kinds import TRACK
from scouting_sr.schemas.fields import Schema

_OBJECTS_PER_TIME_BIN = 40
"""The fewest training objects for one time bin. A small sample gets fewer bins."""
_NEGLIGIBLE_SCALE = 1e-5
"""An object whose scale (its pt) is below this fraction of the upper edge is left out of the means and spreads."""
_TAIL_SHARE = 0.005
"""The fraction of the objects that lies beyond each edge of the scale. They are too few to learn from."""
_MOST_IN_TAIL = 1000
"""The most objects that may lie beyond one edge, however large the sample is."""
_OBJECTS_PER_PIECE = 2048


@dataclass
class _Summary:
    """What one pass over the training split finds. Each list has one array for each block."""

    ranges: dict[str, tuple[float, float]]
    stored_columns: dict[str, list[str]]
    scales: list[Array]
    cloud_sizes: list[Array]
    times: list[Array]
    has_tracks: bool = False
    """Whether any cloud holds a track that the trigger made no candidate of."""


def fit_scaling(
    setup: Setup,
    train: Blocks,
    scale: str | None,
    time_steps: int,
    mirrors: Mapping[str, str],
    within: tuple[float, float],
) -> Scaling:
    """Choose the encoder's inputs, and measure their ranges, means and spreads on the training split.

    Args:
        setup: the tables and settings of the object type.
        train: yields the training split in blocks.
        scale: the field that measures an object's size, such as its pt.
        time_steps: the most time bins. With 0, the time is an ordinary input.
        mirrors: for each mirror symmetry, the field that it makes positive.
        within: the lowest and the highest value that the edges of the scale may have.
    """
    summary = _summarise(train, scale)
    ranges = summary.ranges
    schema = setup.schemas[OBJECTS]
    mirrors = {mirror: field for mirror, field in mirrors.items() if field in ranges}
    # With mirrors, phi is not an ordinary input. The encoder puts it in the column "place".
    azimuths = [field for field in ranges if mirrors and schema[field].is_azimuth and schema[field].input]
    inputs = [field for field in schema if field in ranges and schema[field].input and field not in (TIME, *azimuths)]
    cloud_tables = _cloud_tables(setup, summary)
    read_by_clouds = [field for name in cloud_tables if name != CROSSINGS for field in _object_fields(setup, name)]
    wanted = {*inputs, *azimuths, *mirrors.values(), TIME, *read_by_clouds}
    read = [field for field in schema if field in ranges and (field in wanted or schema[field].required)]
    has_cloud_sizes = scale and summary.cloud_sizes
    input_specs = [schema[field] for field in inputs]
    if PARTICLES in cloud_tables:
        input_specs += [setup.schemas[PARTICLES][field] for field in cloud_tables[PARTICLES].inputs]
    scaling = Scaling(
        tables={OBJECTS: TableScaling(read=read, inputs=inputs), **cloud_tables},
        ranges=ranges,
        scale=scale,
        edges=_scale_edges(np.concatenate(summary.scales), within) if scale else None,
        crowd=_cloud_size_at_upper_edge(summary) if has_cloud_sizes else None,
        knots=_time_bin_edges(np.concatenate(summary.times), time_steps) if TIME in ranges else [],
        clock_is_input=TIME in ranges and not time_steps,
        mirrors=mirrors,
        # EXTRA marks an input that the user added, whose behaviour under a mirror is not known.
        sides_are_inputs=any(spec == EXTRA for spec in input_specs),
        azimuth=next(iter(azimuths), None),
        reach=_reach(setup, summary),
        deposits=setup.config.network.deposits,
        constants={name: setup.constants[name] for name in CONSTANTS if CROSSINGS in cloud_tables},
    )
    return _with_standardisation(setup, scaling, train)


def _summarise(train: Blocks, scale: str | None) -> _Summary:
    summary = _Summary(ranges={}, stored_columns={}, scales=[], cloud_sizes=[], times=[])
    for block in train():
        summary.stored_columns = {name: list(table.columns) for name, table in block.inputs.items()}
        if scale:
            summary.scales.append(block.objects[scale])
        if PARTICLES in block.inputs:
            summary.cloud_sizes.append(np.diff(block.inputs[PARTICLES].offsets))
            summary.has_tracks |= bool(np.any(block.inputs[PARTICLES].columns.get("kind", 0) == TRACK))
        if TIME in block.objects:
            summary.times.append(block.objects[TIME])
        for name, column in block.objects.columns.items():
            values = column[~np.isnan(column)]
            if len(values):
                low, high = summary.ranges.get(name, (np.inf, -np.inf))
                summary.ranges[name] = (min(low, float(values.min())), max(high, float(values.max())))
    return summary


def _cloud_tables(setup: Setup, summary: _Summary) -> dict[str, TableScaling]:
    """Choose the inputs of each table other than the objects, and of the crossings if they can be computed."""
    tables = {
        name: _choose_inputs(setup.schemas[name], columns, summary.ranges)
        for name, columns in summary.stored_columns.items()
        if name != OBJECTS
    }
    if _reach(setup, summary) and setup.constants.keys() >= {*CONSTANTS}:
        specs = Crossing.specs()
        tables[CROSSINGS] = _choose_inputs(specs, [name for name in specs if not specs[name].formula], summary.ranges)
    return tables


def _reach(setup: Setup, summary: _Summary) -> float:
    """Return the reach of the crossings, or 0 for clouds without tracks, where they cost much and gain little."""
    is_cone = "normChi2" in summary.stored_columns.get(PARTICLES, ())
    return setup.config.network.reach if is_cone and summary.has_tracks else 0.0


def _object_fields(setup: Setup, table: str) -> list[str]:
    """Return the fields of the object that the formulas of a table read."""
    names = [name for spec in setup.schemas[table].values() if spec.formula for name in parse(spec.formula).names]
    return [name.removeprefix(OWNER) for name in names if name.startswith(OWNER)]


def _choose_inputs(schema: Schema, columns: Collection[str], object_fields: Collection[str]) -> TableScaling:
    """Take as inputs a table's stored fields, and each formula for which all the fields that it reads exist."""
    read = [field for field in schema if field in columns]
    known = {*read, *(OWNER + field for field in object_fields)}
    for field, spec in schema.items():
        if spec.formula and spec.input and known >= {*parse(spec.formula).names}:
            known.add(field)
    return TableScaling(read=read, inputs=[field for field in schema if field in known and schema[field].input])


def _with_standardisation(setup: Setup, scaling: Scaling, train: Blocks) -> Scaling:
    """Add the range, mean and spread of each transformed column, from a second pass over the training split."""
    encoder = Encoder(setup.schemas, scaling)
    statistics = {name: _ColumnStatistics() for name in scaling.tables}
    for block in train():
        if scaling.scale and scaling.edges:
            # An object with almost no pt gives huge ratios, such as particle pt over object pt. Even one would
            # inflate the spread of those features.
            block = block.take(np.flatnonzero(block.objects[scaling.scale] > _NEGLIGIBLE_SCALE * scaling.edges[1]))
        for piece in to_tensors(block).pieces(_OBJECTS_PER_PIECE):
            for name, transformed in encoder.transformed(piece.inputs).items():
                statistics[name].add(transformed.stacked)
    return scaling.replace(tables={name: statistics[name].fitted(table) for name, table in scaling.tables.items()})


def widened(old: Scaling, new: Scaling) -> Scaling:
    """Return the scaling for fine-tuning: the old means and spreads, both samples' ranges, and the new period."""
    tables = {
        name: table.replace(
            low=np.minimum(table.low, new.tables[name].low).tolist(),
            high=np.maximum(table.high, new.tables[name].high).tolist(),
        )
        for name, table in old.tables.items()
    }
    all_ends = {name: (*ends, *new.ranges.get(name, ())) for name, ends in old.ranges.items()}
    ranges = {name: (min(ends), max(ends)) for name, ends in all_ends.items()}
    return old.replace(
        tables=tables, ranges=ranges, edges=new.edges, crowd=new.crowd, knots=new.knots, constants=new.constants
    )


def _time_bin_edges(times: Array, most_bins: int) -> list[float]:
    """Return the edges of time bins with equally many objects. If all times are equal, there is one bin of no width."""
    known = times[~np.isnan(times)]
    n_bins = int(np.clip(len(known) // _OBJECTS_PER_TIME_BIN, 1, max(most_bins, 1)))
    edges: list[float] = np.unique(np.quantile(known, np.linspace(0, 1, n_bins + 1), method="nearest")).tolist()
    return edges if len(edges) > 1 else [edges[0], edges[0]]


def _cloud_size_at_upper_edge(summary: _Summary) -> float:
    """Return the median cloud size of the 2% of objects with the largest scale, taking 20 to 4000 of them."""
    scales = np.concatenate(summary.scales)
    n_largest = min(max(len(scales) // 50, 20), 4 * _MOST_IN_TAIL)
    largest = np.argsort(scales, kind="stable")[-n_largest:]
    return float(np.median(np.concatenate(summary.cloud_sizes)[largest]))


def _scale_edges(values: Array, within: tuple[float, float]) -> tuple[float, float]:
    """Return the range of the values without their two tails, limited to `within`."""
    tail = min(int(_TAIL_SHARE * len(values)), _MOST_IN_TAIL)
    ordered = np.partition(values, [tail, len(values) - 1 - tail])
    return max(float(ordered[tail]), within[0]), min(float(ordered[-1 - tail]), within[1])


class _ColumnStatistics:
    """Collects each column's count, sum, sum of squares, minimum and maximum, skipping NaN."""

    def __init__(self) -> None:
        self.rows = 0
        self.parts: list[torch.Tensor] = []

    def add(self, columns: torch.Tensor) -> None:
        self.rows += columns.shape[1]
        # Append one row of NaN, because torch cannot take the minimum or the maximum of an empty table.
        x = torch.nn.functional.pad(columns.double(), (0, 1), value=torch.nan)
        extremes = x.nan_to_num(torch.inf).amin(1), x.nan_to_num(-torch.inf).amax(1)
        self.parts.append(torch.stack([(~x.isnan()).sum(1), x.nansum(1), (x * x).nansum(1), *extremes]))

    def fitted(self, table: TableScaling) -> TableScaling:
        """Return `table` with the statistics filled in. A constant column gets a spread of 1."""
        parts = torch.stack(self.parts)
        count, total, squares = parts[:, :3].sum(0)
        mean = total / count.clamp(min=1)
        spread = (squares / count.clamp(min=1) - mean * mean).clamp(min=0).sqrt()
        minima = parts[:, 3].amin(0)
        maxima = parts[:, 4].amax(0)
        low = torch.where(count > 0, minima, 0.0)
        high = torch.where(count > 0, maxima, 0.0)
        gaps = torch.nonzero(count < self.rows).flatten().tolist()
        varies = (high > low) & (spread > 1e-6 * mean.abs())  # A smaller spread is only rounding error.
        spread = torch.where(varies, spread, 1.0)
        return table.replace(
            low=low.tolist(), high=high.tolist(), mean=mean.tolist(), spread=spread.tolist(), gaps=gaps
        )
