"""The encoder, which turns raw columns into standardised features within the range that training saw."""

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
"""The prefix with which a particle's formula reads a field of its object."""
_HARMONICS = 4
"""How many multiples of an object's azimuth are encoded, each as a sine and a cosine."""
_LARGEST_PLACE = 5
"""The bound on a mirrored field, such as eta, in the column "place"."""
_CONE = 0.25
"""A usual distance from the axis."""


class TableScaling(Value):
    """How one table is standardised. `low`, `high`, `mean` and `spread` have an entry for each transformed column."""

    read: list[str]
    """The raw columns."""
    inputs: list[str]
    """The fields that the network sees, including those computed by a formula."""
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
    """The field that measures an object's size, such as its pt."""
    edges: tuple[float, float] | None
    """Where the training sample thins out in the field `scale`."""
    crowd: float | None = None
    """The usual size of a cloud at the upper edge."""
    knots: list[float]
    """Times that cut the training period into time bins with equally many objects; none without a clock."""
    clock_is_input: bool = False
    """Whether the time is one more feature, and not the position on learned curves."""
    mirrors: dict[str, str] = Field(default_factory=dict)
    """For each mirror, the field that it makes positive."""
    sides_are_inputs: bool = False
    """Whether the network is told which mirrors were applied, since some input may be odd without saying so."""
    azimuth: str | None = None
    """The field that the mirrors keep from the network, and that is part of the object's "place"."""
    reach: float = 0.0
    """This, `deposits` and `constants` are the arguments of `crossings`."""
    deposits: int = 0
    constants: dict[str, float] = Field(default_factory=dict)

    @property
    def stretches(self) -> int:
        """The number of time bins of the learned drift curves."""
        return 0 if self.clock_is_input else len(self.knots[1:])


class Transformed(NamedTuple):
    """One table after its input transforms, and before it is standardised."""

    stacked: Tensor
    """The inputs after their transforms, as (column, row), with NaN where they are missing."""
    table: Table
    """The fields before their transforms: scaled, completed by their formulas, and mirrored."""


class Encoder(nn.Module):
    """Turns raw tables into the network's inputs. Four rules keep them like those that it was trained on:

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
        self.schemas = {**schemas, CROSSINGS: Crossing.specs()}
        self.scaling = scaling
        self.needs = needs
        self.register_buffer("knots", torch.tensor(scaling.knots, dtype=torch.float64), persistent=False)
        self._range_checked = [name for name in scaling.tables[OBJECTS].inputs if not schemas[OBJECTS][name].is_azimuth]
        ranges = torch.tensor([scaling.ranges[name] for name in self._range_checked]).reshape(-1, 2)
        self.register_buffer("ranges", ranges.T[:, :, None].contiguous(), persistent=False)
        self.standardise = nn.ModuleDict({name: _Standardise(table) for name, table in scaling.tables.items()})
        self.widths = {name: len(table.mean) + len(table.gaps) for name, table in scaling.tables.items()}
        if scaling.sides_are_inputs:
            self.widths[OBJECTS] += len(scaling.mirrors)
        if scaling.clock_is_input:
            self.widths[OBJECTS] += 1
        self.place_width = 2 * len(scaling.mirrors) + (2 * _HARMONICS if scaling.azimuth else 0)

    def forward(self, tables: Mapping[str, Table]) -> tuple[dict[str, Table], Tensor]:
        """Return the encoded tables, each with the column "features" and a few others, and each object's flags."""
        objects = tables[OBJECTS]
        transformed = self.transformed(tables)
        encoded = {}
        for name, (stacked, table) in transformed.items():
            columns = {"features": self.standardise[name](stacked)}
            if name == OBJECTS:
                columns = self._object_columns(objects, columns["features"])
            elif name == CROSSINGS:
                columns |= {key: table[key] for key in ("ends", "strength")}
            else:
                columns |= {key: _BACKBONE_COLUMNS[key](table) for key in self.needs}
            encoded[name] = Table(columns, table.offsets, table.parent)
        return encoded, self._flags(objects, transformed[OBJECTS].stacked, encoded[OBJECTS]["clock"])

    def columns(self) -> dict[str, tuple[str, str, list[int]]]:
        """Return for each input its table, its encoded column, and its positions there (none if it is all of it)."""
        locations: dict[str, tuple[str, str, list[int]]] = {}
        for name, table in self.scaling.tables.items():
            start = 0
            for field in table.inputs:
                transform = self.schemas[name][field].input
                n_columns = len(transform.encode(torch.ones(1), torch)) if transform else 0
                positions = range(start, start + n_columns)
                start += n_columns
                missing_markers = [len(table.mean) + n for n, column in enumerate(table.gaps) if column in positions]
                key = field if name == OBJECTS else f"{name}.{field}"
                locations[key] = (name, "features", [*positions, *missing_markers])
        if self.scaling.knots:
            locations[TIME] = (OBJECTS, "features", [-1]) if self.scaling.clock_is_input else (OBJECTS, "clock", [])
        if self.place_width:
            locations["place"] = (OBJECTS, "place", [])
        return locations

    def sides(self, objects: Table) -> dict[str, Tensor]:
        """Return for each mirror -1 for the objects that it is applied to, and 1 for the others."""
        return {mirror: 1 - 2 * (objects[field] < 0).float() for mirror, field in self.scaling.mirrors.items()}

    def transformed(self, tables: Mapping[str, Table]) -> dict[str, Transformed]:
        """Scale, mirror and transform each table, and add the table of crossings if the model uses it."""
        scaling = self.scaling
        context = self._object_context(tables[OBJECTS])
        result = {OBJECTS: self._transform_table(OBJECTS, tables[OBJECTS], context)}
        row_contexts: dict[str | None, Mapping[str, Tensor]] = {}
        for name in scaling.tables:
            if name in (OBJECTS, CROSSINGS):
                continue
            packing = Packing.of(tables[name])
            row_contexts[name] = _RepeatedColumns(row_contexts.get(tables[name].parent, context), packing)
            stacked, table = self._transform_table(name, tables[name], row_contexts[name])
            result[name] = Transformed(stacked, table.with_columns(counted=self._row_weights(packing, context)))
            if name == PARTICLES and CROSSINGS in scaling.tables:
                pairs = crossings(tables[name], packing, scaling.constants, scaling.reach, scaling.deposits)
                result[CROSSINGS] = self._transform_table(
                    CROSSINGS, pairs, _RepeatedColumns(context, Packing.of(pairs))
                )
        return result

    def _object_context(self, objects: Table) -> Columns:
        """Return what every table needs of each object: its mirror signs, its momentum factor and its scaled fields."""
        scaling = self.scaling
        context = {f"mirror.{mirror}": side for mirror, side in self.sides(objects).items()}
        if scaling.scale and scaling.edges:
            context["factor"] = objects[scaling.scale].clamp(*scaling.edges) / objects[scaling.scale]
        return context | {OWNER + name: column for name, column in self._scaled(OBJECTS, objects, context).items()}

    def _row_weights(self, packing: Packing, context: Columns) -> Tensor:
        """Return each row's weight in its cloud's sums: below 1 for a crowded object beyond the upper edge."""
        weights = torch.ones_like(packing.counts, dtype=torch.float32)
        if self.scaling.crowd:
            usual_over_actual = self.scaling.crowd / packing.counts.clamp(min=1)
            weights = torch.maximum(context["factor"], usual_over_actual).clamp(max=1)
        return weights.index_select(0, packing.owners)

    def _scaled(self, name: str, table: Table, context: Mapping[str, Tensor]) -> Columns:
        """Return the raw columns of a table, with each momentum multiplied by its object's factor."""
        columns = {}
        for field in self.scaling.tables[name].read:
            columns[field] = table[field]
            if "factor" in context and self.schemas[name][field].scales_with_momentum:
                columns[field] = table[field] * context["factor"]
        return columns

    def _transform_table(self, name: str, table: Table, context: Mapping[str, Tensor]) -> Transformed:
        """Scale a table, compute its formulas, mirror it, and apply each field's input transform."""
        schema = self.schemas[name]
        inputs = self.scaling.tables[name].inputs
        columns = self._scaled(name, table, context)
        for field in inputs:
            if field not in columns:
                formula = parse(str(schema[field].formula))
                columns[field] = formula(lambda key: columns[key] if key in columns else context[key], torch)
        for field in inputs:
            if schema[field].odd in self.scaling.mirrors and not schema[field].is_azimuth:
                columns[field] = columns[field] * context[f"mirror.{schema[field].odd}"]
        transforms = [(schema[field].input, columns[field]) for field in inputs]
        stacked = torch.stack([part for transform, x in transforms if transform for part in transform.encode(x, torch)])
        return Transformed(stacked, Table(table.columns | columns, table.offsets, table.parent))

    def _object_columns(self, objects: Table, features: Tensor) -> Columns:
        """Return the objects' encoded columns: "features", "clock" and, if there are mirrors, "place"."""
        scaling = self.scaling
        sides = list(self.sides(objects).values())
        clock = self._clock(objects[TIME]) if scaling.knots else torch.full_like(features[:, 0], torch.nan)
        extra_features = list(sides) if scaling.sides_are_inputs else []
        if scaling.clock_is_input:
            # This standardises a clock that is uniform between 0 and 1.
            extra_features.append((12**0.5 * (clock - 0.5)).nan_to_num(0.0))
        if extra_features:
            features = torch.cat([features, torch.stack(extra_features, 1)], 1)
        columns = {"features": features, "clock": clock}
        if sides:
            columns["place"] = self._place(objects, sides)
        return columns

    def _place(self, objects: Table, sides: list[Tensor]) -> Tensor:
        """Return what the mirrors hide from the network: the sides, the signed mirrored fields and the azimuth."""
        signed = [
            objects[field].nan_to_num(0.0).clamp(-_LARGEST_PLACE, _LARGEST_PLACE)
            for field in self.scaling.mirrors.values()
        ]
        place = torch.stack([*sides, *signed], 1)
        if not self.scaling.azimuth:
            return place
        angles = objects[self.scaling.azimuth][:, None] * torch.arange(1, _HARMONICS + 1, device=place.device)
        return torch.cat([place, angles.sin(), angles.cos()], 1)

    def _clock(self, time: Tensor) -> Tensor:
        """Return the time in units of time bins since the start of the training period, or NaN outside that period."""
        time_bin = (time[:, None] >= self.knots[1:-1]).sum(1)
        start, stop = self.knots[time_bin], self.knots[time_bin + 1]
        position = (time_bin + (time - start) / (stop - start + 1e-9)).float()
        return torch.where((time >= self.knots[0]) & (time <= self.knots[-1]), position, torch.nan)

    def _flags(self, objects: Table, columns: Tensor, clock: Tensor) -> Tensor:
        """Flag the objects outside the training range or period, or missing an input that training always had."""
        fitted = self.scaling.tables[OBJECTS]
        flags = torch.zeros_like(columns[0], dtype=torch.int32)
        if self._range_checked:
            values = torch.stack([objects[name] for name in self._range_checked])
            excess = (values - values.clamp(self.ranges[0], self.ranges[1])).abs().nan_to_num(0.0).sum(0)
            flags = flags + (excess > 0).int() * Flag.OUTSIDE_RANGE.value
        never_missing = [column for column in range(len(fitted.mean)) if column not in fitted.gaps]
        if never_missing:
            expected = columns[never_missing] if fitted.gaps else columns
            flags = flags + expected.sum(0).isnan().int() * Flag.BAD_INPUT.value
        if self.scaling.knots:
            flags = flags + clock.isnan().int() * Flag.OUTSIDE_PERIOD.value
        return flags


class _RepeatedColumns(dict[str, Tensor]):
    """The objects' columns, each repeated for a table's rows when it is first asked for."""

    def __init__(self, columns: Mapping[str, Tensor], packing: Packing) -> None:
        super().__init__()
        self._columns = columns
        self._packing = packing

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __missing__(self, name: str) -> Tensor:
        return self.setdefault(name, self._columns[name].index_select(0, self._packing.owners))


def _position(table: Table) -> Tensor:
    """Return each particle's eta, phi and log(pt)."""
    return torch.stack([table["eta"], table["phi"], table["pt"].clamp(min=1e-3).log()], dim=1)


def _moments(table: Table) -> Tensor:
    """Return a constant, and each particle's part in its object's pt, eta, phi and mass, scaled to sum to about 1.

    The last four are zero for a cloud whose coordinates are not relative to its object.
    """
    counted = 0.1 * table["counted"]
    if not all(name in table for name in ("share", "dEta", "dPhi")):
        return nn.functional.pad(counted[:, None], (0, 4))
    share = 4 * table["share"].clamp(max=1)
    d_eta, d_phi = (table[name].clamp(-1, 1) / _CONE for name in ("dEta", "dPhi"))
    return torch.stack([counted, share, share * d_eta, share * d_phi, share * (d_eta * d_eta + d_phi * d_phi)], dim=1)


_BACKBONE_COLUMNS = {"position": _position, "moments": _moments}


class _Standardise(nn.Module):
    """Clips and standardises (column, row) into (row, feature), and appends markers for missing values."""

    bounds: Tensor

    def __init__(self, fitted: TableScaling) -> None:
        super().__init__()
        self.gaps = fitted.gaps
        bounds = [fitted.low, fitted.high, fitted.mean, fitted.spread]
        self.register_buffer("bounds", torch.tensor(bounds), persistent=False)

    def forward(self, columns: Tensor) -> Tensor:
        scores = standardise(columns, self.bounds)
        return torch.cat([scores, columns[self.gaps].isnan().float().T], 1) if self.gaps else scores
