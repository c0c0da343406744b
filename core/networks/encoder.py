"""From raw columns to standardised features, safely beyond what training saw."""

from collections.abc import Mapping

import torch
from pydantic import Field
from torch import Tensor, nn

from scouting_sr.core.event import CLOCK
from scouting_sr.core.expressions import parse
from scouting_sr.core.interfaces.tables import OBJECTS, Columns, Flag, Table
from scouting_sr.core.kernels.packing import Packing
from scouting_sr.schemas.fields import Schema
from scouting_sr.schemas.values import Value


class TableScaling(Value):
    """`low` to `spread` have one entry for each column that the transforms of `inputs` give."""

    read: list[str]
    """The raw columns."""
    inputs: list[str]
    low: list[float] = Field(default_factory=list)
    high: list[float] = Field(default_factory=list)
    mean: list[float] = Field(default_factory=list)
    spread: list[float] = Field(default_factory=list)
    gaps: list[int] = Field(default_factory=list)
    """The columns that can be missing. Each gets one more column that says when it is."""


class Scaling(Value):
    """All that the encoder takes from the training split."""

    tables: dict[str, TableScaling]
    ranges: dict[str, tuple[float, float]]
    """The least and the greatest value of each field of the objects."""
    scale: str | None
    edges: tuple[float, float] | None
    """Where the training sample thins out in the field `scale`."""
    knots: list[float]
    """Times that cut the training period into stretches with equally many objects; none without a clock."""


class Encoder(nn.Module):
    """Three things keep inputs within the network's experience:

    - An object beyond `edges` is shown as the same object at the edge: everything in GeV is scaled alike.
    - Each column is clipped to its training range.
    - A time outside the training period is shown as missing, for which the network has learned the average.
    """

    knots: Tensor

    def __init__(self, schemas: Mapping[str, Schema], scaling: Scaling) -> None:
        super().__init__()
        self.schemas, self.scaling = schemas, scaling
        self.register_buffer("knots", torch.tensor(scaling.knots, dtype=torch.float64)[:, None], persistent=False)
        self.standardise = nn.ModuleDict({name: _Standardise(table) for name, table in scaling.tables.items()})
        self.widths = {name: len(table.mean) + len(table.gaps) for name, table in scaling.tables.items()}

    def forward(self, tables: Mapping[str, Table]) -> tuple[dict[str, Table], Tensor]:
        """The tables as "features" (and "position", for a cloud), and each object's flags."""
        columns = self.transformed(tables)
        encoded = {}
        for name, stacked in columns.items():
            table, features = tables[name], {"features": self.standardise[name](stacked)}
            if name != OBJECTS:
                features["position"] = torch.stack([table["eta"], table["phi"]], dim=1)
            encoded[name] = Table(features, table.offsets, table.parent)
        return encoded, self._flags(tables[OBJECTS], columns[OBJECTS])

    def transformed(self, tables: Mapping[str, Table]) -> dict[str, Tensor]:
        """Each table's inputs after their transforms, as (column, row), with NaN where they are missing."""
        objects = tables[OBJECTS]
        factor = None
        if self.scaling.scale and self.scaling.edges:
            factor = objects[self.scaling.scale].clamp(*self.scaling.edges) / objects[self.scaling.scale]
        own = self._raw(OBJECTS, objects, factor)
        stacked = {OBJECTS: self._stack(OBJECTS, own)}
        if self.scaling.knots:
            stacked[OBJECTS] = torch.cat([stacked[OBJECTS], self._clock(objects[CLOCK])])
        for name, fitted in self.scaling.tables.items():
            if name == OBJECTS:
                continue
            first = tables[name][fitted.read[0]]
            owners = Packing(tables[name].offsets, first.shape[0], first.device).owners
            columns = self._raw(name, tables[name], None if factor is None else factor[owners])
            for field, spec in self.schemas[name].items():
                if spec.formula and field not in columns:
                    formula = parse(spec.formula)
                    columns |= {
                        key: own[key.removeprefix("object.")][owners] for key in formula.names if key not in columns
                    }
                    columns[field] = formula(columns, torch)
            stacked[name] = self._stack(name, columns)
        return stacked

    def without_clock(self, features: Tensor, hidden: Tensor) -> Tensor:
        """The objects' features, with the time missing where `hidden` is true."""
        if not self.scaling.knots:
            return features
        end, features = len(self.scaling.tables[OBJECTS].mean), features.clone()
        features[:, end - len(self.scaling.knots) + 1 : end].masked_fill_(hidden[:, None], 0.0)
        features[:, -1].masked_fill_(hidden, 1.0)
        return features

    def _raw(self, name: str, table: Table, factor: Tensor | None) -> Columns:
        schema = self.schemas[name]
        read = self.scaling.tables[name].read
        return {f: table[f] * factor if factor is not None and schema[f].unit == "GeV" else table[f] for f in read}

    def _clock(self, time: Tensor) -> Tensor:
        """One ramp from 0 to 1 for each stretch, so that steps and sawteeth are a linear function of the inputs."""
        start, stop = self.knots[:-1], self.knots[1:]
        ramps = ((time - start) / (stop - start + 1e-9)).float().clamp(0, 1)
        return torch.where((time >= start[0]) & (time <= stop[-1]), ramps, torch.nan)

    def _stack(self, name: str, columns: Columns) -> Tensor:
        transforms = [(self.schemas[name][field].input, columns[field]) for field in self.scaling.tables[name].inputs]
        return torch.stack(
            [column for transform, x in transforms if transform for column in transform.encode(x, torch)]
        )

    def _flags(self, objects: Table, columns: Tensor) -> Tensor:
        fitted, ranges = self.scaling.tables[OBJECTS], self.scaling.ranges
        ranged = [name for name in fitted.inputs if not self.schemas[OBJECTS][name].is_azimuth]
        flags = torch.zeros_like(columns[0], dtype=torch.int32)
        if ranged:
            values = torch.stack([objects[name] for name in ranged], dim=1)
            low, high = torch.tensor([ranges[name] for name in ranged], device=values.device).T
            flags = flags + ((values < low) | (values > high)).any(1).int() * Flag.OUTSIDE_RANGE.value
        if complete := [
            column for column in range(len(fitted.mean) - len(self.scaling.knots[1:])) if column not in fitted.gaps
        ]:
            flags = flags + columns[complete].isnan().any(0).int() * Flag.BAD_INPUT.value
        if self.scaling.knots:
            flags = flags + columns[-1].isnan().int() * Flag.OUTSIDE_PERIOD.value
        return flags


class _Standardise(nn.Module):
    low: Tensor
    high: Tensor
    mean: Tensor
    spread: Tensor

    def __init__(self, fitted: TableScaling) -> None:
        super().__init__()
        self.gaps = fitted.gaps
        for name in ("low", "high", "mean", "spread"):
            self.register_buffer(name, torch.tensor(getattr(fitted, name))[:, None], persistent=False)

    def forward(self, columns: Tensor) -> Tensor:
        missing = columns.isnan()
        scores = ((columns.clamp(self.low, self.high) - self.mean) / self.spread).masked_fill(missing, 0.0)
        return (torch.cat([scores, missing[self.gaps].float()]) if self.gaps else scores).T.contiguous()
