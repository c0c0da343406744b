"""From raw columns to standardised features, safely beyond what training saw."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from scouting_sr.core.expressions import parse
from scouting_sr.core.interfaces.event import TIME
from scouting_sr.core.interfaces.tables import OBJECTS, Columns, Flag, Table
from scouting_sr.core.nn._kernels.operations import standardise
from scouting_sr.core.nn._kernels.packing import Packing
from scouting_sr.core.nn.crossings import CROSSINGS, Crossing, crossings
from scouting_sr.core.objects.clouds import PARTICLES
from scouting_sr.schemas.fields import Schema
from scouting_sr.schemas.values import Value

OWNER = "object."
_HARMONICS = 4
_CONE = 0.25
"""A usual distance from the axis."""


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
    crowd: float | None = None
    """The usual size of a cloud at the upper edge."""
    knots: list[float]
    """Times that cut the training period into stretches with equally many objects; none without a clock."""
    clock_is_input: bool = False
    """Whether the time is one more feature, and not the position on learned curves."""
    mirrors: dict[str, str] = Field(default_factory=dict)
    """For each mirror, the field that it makes positive."""
    sides_are_inputs: bool = False
    """Whether the network is told which mirrors were applied, since some input may be odd without saying so."""
    azimuth: str | None = None
    """The field that the mirrors keep from the network, and that is part of the object's "place"."""
    reach: float = 0.0
    deposits: int = 0
    constants: dict[str, float] = Field(default_factory=dict)

    @property
    def stretches(self) -> int:
        return 0 if self.clock_is_input else len(self.knots[1:])


class Transformed(NamedTuple):
    stacked: Tensor
    """The inputs after their transforms, as (column, row), with NaN where they are missing."""
    table: Table
    """The fields before their transforms: scaled, completed by their formulas, and mirrored."""


class Encoder(nn.Module):
    """Four things keep inputs within the network's experience:

    - An object beyond `edges` is shown as the same object at the edge: everything in GeV is scaled alike,
      and its particles count for no more than those of a usual cloud there.
    - Each column is clipped to its training range.
    - A time outside the training period is shown as missing, which gives the average over the period.
    - Mirror images are shown as one object.
    """

    knots: Tensor
    ranges: Tensor

    def __init__(self, schemas: Mapping[str, Schema], scaling: Scaling, needs: Collection[str] = ()) -> None:
        """`needs` are the columns that the backbone reads beside "features"."""
        super().__init__()
        self.schemas, self.scaling, self.needs = {**schemas, CROSSINGS: Crossing.specs()}, scaling, needs
        self.register_buffer("knots", torch.tensor(scaling.knots, dtype=torch.float64), persistent=False)
        self._ranged = [name for name in scaling.tables[OBJECTS].inputs if not schemas[OBJECTS][name].is_azimuth]
        ranges = torch.tensor([scaling.ranges[name] for name in self._ranged]).reshape(-1, 2)
        self.register_buffer("ranges", ranges.T[:, :, None].contiguous(), persistent=False)
        self.standardise = nn.ModuleDict({name: _Standardise(table) for name, table in scaling.tables.items()})
        self.widths = {name: len(table.mean) + len(table.gaps) for name, table in scaling.tables.items()}
        self.widths[OBJECTS] += len(scaling.mirrors) * scaling.sides_are_inputs + scaling.clock_is_input
        self.place_width = 2 * len(scaling.mirrors) + 2 * _HARMONICS * bool(scaling.azimuth)

    def forward(self, tables: Mapping[str, Table]) -> tuple[dict[str, Table], Tensor]:
        """The tables as "features", with what else the network needs, and each object's flags."""
        objects, found, encoded = tables[OBJECTS], self.transformed(tables), {}
        for name, (stacked, table) in found.items():
            columns = {"features": self.standardise[name](stacked)}
            if name == OBJECTS:
                columns = self._of_objects(objects, columns["features"])
            elif name == CROSSINGS:
                columns |= {key: table[key] for key in ("ends", "strength")}
            else:
                columns |= {key: _EXTRAS[key](table) for key in self.needs}
            encoded[name] = Table(columns, table.offsets, table.parent)
        return encoded, self._flags(objects, found[OBJECTS].stacked, encoded[OBJECTS]["clock"])

    def columns(self) -> dict[str, tuple[str, str, list[int]]]:
        """For each input: its table, its encoded column, and its positions there unless it is the whole column."""
        found: dict[str, tuple[str, str, list[int]]] = {}
        for name, table in self.scaling.tables.items():
            start = 0
            for field in table.inputs:
                transform = self.schemas[name][field].input
                own = range(start, start := start + len(transform.encode(torch.ones(1), torch) if transform else ()))
                gaps = [len(table.mean) + n for n, column in enumerate(table.gaps) if column in own]
                found[field if name == OBJECTS else f"{name}.{field}"] = (name, "features", [*own, *gaps])
        if self.scaling.knots:
            found[TIME] = (OBJECTS, "features", [-1]) if self.scaling.clock_is_input else (OBJECTS, "clock", [])
        return found | ({"place": (OBJECTS, "place", [])} if self.place_width else {})

    def sides(self, objects: Table) -> dict[str, Tensor]:
        """For each mirror, -1 for the objects that it is applied to and 1 for the others."""
        return {mirror: 1 - 2 * (objects[field] < 0).float() for mirror, field in self.scaling.mirrors.items()}

    def transformed(self, tables: Mapping[str, Table]) -> dict[str, Transformed]:
        objects, scaling = tables[OBJECTS], self.scaling
        shared = {f"mirror.{mirror}": side for mirror, side in self.sides(objects).items()}
        if scaling.scale and scaling.edges:
            shared["factor"] = objects[scaling.scale].clamp(*scaling.edges) / objects[scaling.scale]
        shared |= {OWNER + name: column for name, column in self._scaled(OBJECTS, objects, shared).items()}
        found = {OBJECTS: self._transformed(OBJECTS, objects, shared)}
        inherited: dict[str | None, Mapping[str, Tensor]] = {}
        for name in (name for name in scaling.tables if name not in (OBJECTS, CROSSINGS)):
            packing = Packing.of(tables[name])
            inherited[name] = _Inherited(inherited.get(tables[name].parent, shared), packing)
            stacked, table = self._transformed(name, tables[name], inherited[name])
            counted = torch.ones_like(packing.counts, dtype=torch.float32)
            if scaling.crowd:
                counted = torch.maximum(shared["factor"], scaling.crowd / packing.counts.clamp(min=1)).clamp(max=1)
            found[name] = Transformed(stacked, table.with_columns(counted=counted.index_select(0, packing.owners)))
            if name == PARTICLES and CROSSINGS in scaling.tables:
                paired = crossings(tables[name], packing, scaling.constants, scaling.reach, scaling.deposits)
                found[CROSSINGS] = self._transformed(CROSSINGS, paired, _Inherited(shared, Packing.of(paired)))
        return found

    def _scaled(self, name: str, table: Table, shared: Mapping[str, Tensor]) -> Columns:
        schema = self.schemas[name]
        return {
            field: table[field] * shared["factor"]
            if "factor" in shared and schema[field].scales_with_momentum
            else table[field]
            for field in self.scaling.tables[name].read
        }

    def _transformed(self, name: str, table: Table, shared: Mapping[str, Tensor]) -> Transformed:
        schema, inputs, columns = (
            self.schemas[name],
            self.scaling.tables[name].inputs,
            self._scaled(name, table, shared),
        )
        for field in (field for field in inputs if field not in columns):
            formula = parse(str(schema[field].formula))
            columns[field] = formula(lambda key: columns[key] if key in columns else shared[key], torch)
        for field in inputs:
            if schema[field].odd in self.scaling.mirrors and not schema[field].is_azimuth:
                columns[field] = columns[field] * shared[f"mirror.{schema[field].odd}"]
        transforms = [(schema[field].input, columns[field]) for field in inputs]
        stacked = torch.stack([part for transform, x in transforms if transform for part in transform.encode(x, torch)])
        return Transformed(stacked, Table(table.columns | columns, table.offsets, table.parent))

    def _of_objects(self, objects: Table, features: Tensor) -> Columns:
        """The column "place" is what the mirrors hide: the side, and the azimuth."""
        scaling, sides = self.scaling, list(self.sides(objects).values())
        clock = self._clock(objects[TIME]) if scaling.knots else torch.full_like(features[:, 0], torch.nan)
        more = sides * scaling.sides_are_inputs
        if scaling.clock_is_input:
            more.append((12**0.5 * (clock - 0.5)).nan_to_num(0.0))
        columns = {"features": torch.cat([features, torch.stack(more, 1)], 1) if more else features, "clock": clock}
        if sides:
            place = torch.stack(
                [*sides, *(objects[field].nan_to_num(0.0).clamp(-5, 5) for field in scaling.mirrors.values())], 1
            )
            if scaling.azimuth:
                angles = objects[scaling.azimuth][:, None] * torch.arange(1, _HARMONICS + 1, device=place.device)
                place = torch.cat([place, angles.sin(), angles.cos()], 1)
            columns["place"] = place
        return columns

    def _clock(self, time: Tensor) -> Tensor:
        """Stretches since the start of the training period; NaN outside it."""
        stretch = (time[:, None] >= self.knots[1:-1]).sum(1)
        start, stop = self.knots[stretch], self.knots[stretch + 1]
        position = (stretch + (time - start) / (stop - start + 1e-9)).float()
        return torch.where((time >= self.knots[0]) & (time <= self.knots[-1]), position, torch.nan)

    def _flags(self, objects: Table, columns: Tensor, clock: Tensor) -> Tensor:
        fitted, ranged = self.scaling.tables[OBJECTS], self._ranged
        flags = torch.zeros_like(columns[0], dtype=torch.int32)
        if ranged:
            values = torch.stack([objects[name] for name in ranged])
            beyond = (values - values.clamp(self.ranges[0], self.ranges[1])).abs().nan_to_num(0.0).sum(0)
            flags = flags + (beyond > 0).int() * Flag.OUTSIDE_RANGE.value
        if complete := [column for column in range(len(fitted.mean)) if column not in fitted.gaps]:
            flags = flags + (columns[complete] if fitted.gaps else columns).sum(0).isnan().int() * Flag.BAD_INPUT.value
        if self.scaling.knots:
            flags = flags + clock.isnan().int() * Flag.OUTSIDE_PERIOD.value
        return flags


class _Inherited(dict[str, Tensor]):
    """The objects' columns, each repeated for a table's rows when it is first asked for."""

    def __init__(self, columns: Mapping[str, Tensor], packing: Packing) -> None:
        super().__init__()
        self._columns, self._packing = columns, packing

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __missing__(self, name: str) -> Tensor:
        return self.setdefault(name, self._columns[name].index_select(0, self._packing.owners))


def _position(table: Table) -> Tensor:
    return torch.stack([table["eta"], table["phi"], table["pt"].clamp(min=1e-3).log()], dim=1)


def _moments(table: Table) -> Tensor:
    """A constant that brings a cloud's sum near 1; then each particle's part in its object's pt, direction and mass,
    which is zero in a cloud that is not relative."""
    counted = 0.1 * table["counted"]
    if not all(name in table for name in ("share", "dEta", "dPhi")):
        return nn.functional.pad(counted[:, None], (0, 4))
    share = 4 * table["share"].clamp(max=1)
    d_eta, d_phi = (table[name].clamp(-1, 1) / _CONE for name in ("dEta", "dPhi"))
    return torch.stack([counted, share, share * d_eta, share * d_phi, share * (d_eta * d_eta + d_phi * d_phi)], dim=1)


_EXTRAS = {"position": _position, "moments": _moments}


class _Standardise(nn.Module):
    bounds: Tensor

    def __init__(self, fitted: TableScaling) -> None:
        super().__init__()
        self.gaps = fitted.gaps
        bounds = [fitted.low, fitted.high, fitted.mean, fitted.spread]
        self.register_buffer("bounds", torch.tensor(bounds), persistent=False)

    def forward(self, columns: Tensor) -> Tensor:
        scores = standardise(columns, self.bounds)
        return torch.cat([scores, columns[self.gaps].isnan().float().T], 1) if self.gaps else scores
