"""The encoder, which turns raw columns into standardised network inputs within the range that training saw.

It is the first step of a model, both in training and when the model is applied. It has no trained weights: its
constants (`Scaling`) are measured on the training split by `nn/scaling.py`. The words used here are:

- Table: a named set of columns, with a row for each object, or for each particle of the objects.
- Schema: the declared fields of a table, each with its input transform (such as a logarithm) and perhaps a formula.
- Cloud: the particles in or around one object. The backbone is the part of the network that reads them.
- Crossings: pairs of a track and a calorimeter deposit within a cloud. See `nn/crossings.py`.
- Scale: the field that measures an object's size, usually its pt. Its "edges" are the ends of its well-populated range.
- Mirror: a reflection symmetry of the detector, such as eta -> -eta. An object with negative eta is reflected, and
  every field that is "odd" under that mirror changes sign. Its "side" is then -1, and otherwise 1.
- Place: the encoded column that holds what mirroring hides, so that a later, small network can learn asymmetries.
- Clock: an object's time, counted in time bins from the start of the training period.
"""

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
_LARGEST_MIRRORED_VALUE = 5
"""The bound on a mirrored field, such as eta, in the column "place"."""
_TYPICAL_DELTA_R = 0.25
"""A typical distance of a particle from its object's axis. Offsets in eta and phi are divided by it."""


class TableScaling(Value):
    """How one table is standardised. `low`, `high`, `mean` and `spread` have an entry for each transformed column."""

    read: list[str]
    """The names of the raw columns that are read."""
    inputs: list[str]
    """The fields that the network sees, including those computed by a formula."""
    low: list[float] = Field(default_factory=list)
    high: list[float] = Field(default_factory=list)
    mean: list[float] = Field(default_factory=list)
    spread: list[float] = Field(default_factory=list)
    gaps: list[int] = Field(default_factory=list)
    """The positions of the columns that had missing values in training. Each gets an extra 0/1 column to mark them."""


class Scaling(Value):
    """The encoder's constants, measured on the training split and stored with the model."""

    tables: dict[str, TableScaling]
    ranges: dict[str, tuple[float, float]]
    """The least and the greatest value of each field of the objects."""
    scale: str | None
    """The field that measures an object's size, such as its pt."""
    edges: tuple[float, float] | None
    """The lowest and the highest value of the field `scale` at which training had enough objects."""
    crowd: float | None = None
    """The median number of particles of the objects with the largest scale."""
    knots: list[float]
    """The edges of time bins that hold equally many training objects. It is empty if the objects have no time."""
    clock_is_input: bool = False
    """Whether the time is an ordinary feature. If not, the regressor's learned drift curves read it."""
    mirrors: dict[str, str] = Field(default_factory=dict)
    """For each mirror, the field that it makes positive."""
    sides_are_inputs: bool = False
    """Whether the sides are features too. A user's extra input may change sign in a mirror without declaring it."""
    azimuth: str | None = None
    """The object's phi field, if there are mirrors. It is then left out of the features and put in "place"."""
    reach: float = 0.0
    """The radius in (eta, phi) within which `crossings` looks for deposits around a track."""
    deposits: int = 0
    """The most deposits that `crossings` pairs with one extrapolated track."""
    constants: dict[str, float] = Field(default_factory=dict)
    """The magnetic field and the calorimeter's size, for `crossings`."""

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
    """Turns raw tables into the network's inputs, and keeps those within what the network was trained on.

    - An object whose scale is beyond `edges` is rescaled to the edge: all its momenta, and those of its particles, are
      multiplied by one factor. If it has more particles than is usual there, they get a weight below 1 in their count.
    - Each column is clipped to its training range.
    - A time outside the training period is treated as missing, which gives the average over the period.
    - An object and its mirror image get the same features.

    Attributes:
        widths: the number of features of each table.
        place_width: the number of values that each object has in the column "place".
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
        """Return where each input is found in the encoded tables. The report's ranking of the inputs uses this.

        Each value is the name of the table, the name of the column, and the input's positions within that column. An
        empty list of positions stands for the whole column.
        """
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
                pair_context = _RepeatedColumns(context, Packing.of(pairs))
                result[CROSSINGS] = self._transform_table(CROSSINGS, pairs, pair_context)
        return result

    def _object_context(self, objects: Table) -> Columns:
        """Return the context: each object's sides, the factor that rescales it to the edge, and its scaled fields."""
        scaling = self.scaling
        context = {f"mirror.{mirror}": side for mirror, side in self.sides(objects).items()}
        if scaling.scale and scaling.edges:
            context["factor"] = objects[scaling.scale].clamp(*scaling.edges) / objects[scaling.scale]
        return context | {OWNER + name: column for name, column in self._scaled(OBJECTS, objects, context).items()}

    def _row_weights(self, packing: Packing, context: Columns) -> Tensor:
        """Return each particle's weight: below 1 if its object is above the upper edge and has unusually many."""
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
            # Here the clock is uniform between 0 and 1, so it has a mean of 0.5 and a variance of 1/12.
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
            objects[field].nan_to_num(0.0).clamp(-_LARGEST_MIRRORED_VALUE, _LARGEST_MIRRORED_VALUE)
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
        # The 1e-9 avoids a division by zero for a bin of no width.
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
    """Return a constant, and each particle's contribution to its object's pt, eta, phi and mass.

    Summed over a cloud, the constant counts the particles. "share" is a particle's pt over its object's. The factors
    0.1 and 4 bring the sums to order 1. The last four columns are zero for a cloud whose coordinates are not relative
    to its object.
    """
    counted = 0.1 * table["counted"]
    if not all(name in table for name in ("share", "dEta", "dPhi")):
        return nn.functional.pad(counted[:, None], (0, 4))
    share = 4 * table["share"].clamp(max=1)
    d_eta, d_phi = (table[name].clamp(-1, 1) / _TYPICAL_DELTA_R for name in ("dEta", "dPhi"))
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
