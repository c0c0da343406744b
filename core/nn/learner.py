"""Base classes for the model of a plugin that defines its own task, which is the statement of what is learned.

Such a model is a `Predictor`: it turns tables (named sets of columns) of online data into physical outputs. `Learner`
is the general base class. `Encoding` adds the standardisation of the inputs, whose constants `fit_inputs` measures.
`Idle` stands in for the model where an algorithm has nothing to learn.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from torch import nn

from scouting_sr.core.interfaces.event import TIME
from scouting_sr.core.interfaces.evidence import Blocks, Setup
from scouting_sr.core.interfaces.predictor import Predictor
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Columns, Table
from scouting_sr.core.nn.encoder import Encoder, Scaling
from scouting_sr.core.nn.scaling import fit_scaling


class Learner(nn.Module, Predictor):
    """A torch module that is a `Predictor`. A subclass lists its outputs and their typical spreads in `UNITS`."""

    UNITS: ClassVar[Mapping[str, float]] = {}
    """The typical spread of each output, in the output's unit. Differences between two runs are measured in it."""
    RELATIVE: ClassVar[Sequence[str]] = ()
    """The outputs whose spread in `UNITS` is a fraction of their value."""

    @property
    def outputs(self) -> Sequence[str]:
        return list(self.UNITS)

    def disagreement(self, ours: Columns, theirs: Columns) -> Array:
        """Compare two sets of outputs for the same objects, such as those of torch and of an ONNX export.

        Returns:
            For each row of each table, the largest difference of any output in units of that output's spread.
        """
        largest_by_table: dict[str, Array] = {}
        for name, unit in self.UNITS.items():
            size = np.maximum(np.abs(theirs[name]), 1e-30) if name in self.RELATIVE else 1
            difference = np.abs(ours[name].astype(float) - theirs[name]) / (unit * size)
            table = name.rpartition(".")[0]  # An output called TABLE.NAME has a value for each row of TABLE.
            largest_by_table[table] = np.maximum(largest_by_table.get(table, 0), np.nan_to_num(difference, nan=np.inf))
        return np.concatenate([np.zeros(0), *largest_by_table.values()])


class Idle(Learner):
    """The placeholder model of an algorithm that learns nothing. It has no inputs and no outputs."""

    @property
    def inputs(self) -> Mapping[str, Sequence[str]]:
        return {}


class Encoding(Learner):
    """A learner whose `encoder` turns the declared inputs of its tables into the standardised column "features".

    `fitted` is the state that is saved with the model. `fit_inputs` creates it, and a subclass may add keys.
    """

    def __init__(self, setup: Setup, fitted: Mapping[str, Any]) -> None:
        super().__init__()
        self.setup = setup
        self.fitted = dict(fitted)
        self.encoder = Encoder(setup.schemas, Scaling.model_validate(fitted["scaling"]))

    @property
    def inputs(self) -> Mapping[str, Sequence[str]]:
        return {name: table.read for name, table in self.encoder.scaling.tables.items()}

    def state(self) -> dict[str, Any]:
        return self.fitted


def fit_inputs(setup: Setup, train: Blocks, scale: str | None = None) -> dict[str, Any]:
    """Fit the standardisation of every table that has inputs, and return it as the `fitted` of an `Encoding`.

    Args:
        setup: the tables and settings of the object type.
        train: yields the training split in blocks.
        scale: a field such as pt. An object beyond its training range is encoded as if it were at the edge.
    """
    wanted = {
        name: [field for field, spec in schema.items() if (spec.input or spec.required) and field != TIME]
        for name, schema in setup.schemas.items()
        if name == OBJECTS or any(spec.input for spec in schema.values())
    }

    def wanted_columns(name: str, table: Table) -> Table:
        return Table({field: table[field] for field in wanted[name] if field in table}, table.offsets, table.parent)

    def wanted_blocks() -> Iterator[Batch]:
        for block in train():
            yield Batch({name: wanted_columns(name, block.inputs[name]) for name in wanted})

    scaling = fit_scaling(setup, wanted_blocks, scale, time_steps=0, mirrors={}, within=(0, np.inf))
    return {"scaling": scaling.model_dump(mode="json")}
