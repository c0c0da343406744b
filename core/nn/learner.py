"""Bases for the predictors of other tasks."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from torch import nn

from scouting_sr.core.interfaces.event import TIME
from scouting_sr.core.interfaces.evidence import Blocks, Evidence, Setup
from scouting_sr.core.interfaces.predictor import Phase, Predictor
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Columns, Table
from scouting_sr.core.nn.encoder import Encoder, Scaling
from scouting_sr.core.nn.scaling import fit_scaling


class Learner(nn.Module, Predictor):
    """The parts of `Predictor` that are usually the same."""

    UNITS: ClassVar[Mapping[str, float]] = {}
    """For each output, its natural spread. That of a name in `RELATIVE` is a share of the value."""
    RELATIVE: ClassVar[Sequence[str]] = ()

    @property
    def module(self) -> nn.Module:
        return self

    @property
    def outputs(self) -> Sequence[str]:
        return list(self.UNITS)

    def disagreement(self, ours: Columns, theirs: Columns) -> Array:
        tables: dict[str, Array] = {}
        for name, unit in self.UNITS.items():
            size = np.maximum(np.abs(theirs[name]), 1e-30) if name in self.RELATIVE else 1
            apart = np.nan_to_num(np.abs(ours[name].astype(float) - theirs[name]) / (unit * size), nan=np.inf)
            table = name.rpartition(".")[0]
            tables[table] = np.maximum(tables.get(table, 0), apart)
        return np.concatenate([np.zeros(0), *tables.values()])

    def calibrate(self, samples: Evidence) -> None:
        """By default nothing is chosen after training."""

    def notes(self) -> list[str]:
        return []


class Idle(Learner):
    """It reads nothing, and has no outputs."""

    @property
    def inputs(self) -> Mapping[str, Sequence[str]]:
        return {}

    def encode(self, batch: Batch) -> Batch:
        return batch

    def phases(self) -> Sequence[Phase]:
        return []

    def state(self) -> dict[str, Any]:
        return {}


class Encoding(Learner):
    """A learner whose `encoder` turns the declared inputs of its tables into the standardised column "features".

    `fitted` is its state: `fit_inputs` makes the start of it, and it may add its own keys.
    """

    def __init__(self, setup: Setup, fitted: Mapping[str, Any]) -> None:
        super().__init__()
        self.setup, self.fitted = setup, dict(fitted)
        self.encoder = Encoder(setup.schemas, Scaling.model_validate(fitted["scaling"]))

    @property
    def inputs(self) -> Mapping[str, Sequence[str]]:
        return {name: table.read for name, table in self.encoder.scaling.tables.items()}

    def state(self) -> dict[str, Any]:
        return self.fitted


def fit_inputs(setup: Setup, train: Blocks, scale: str | None = None) -> dict[str, Any]:
    """For the tables that have inputs. Beyond the training range of `scale`, an object is shown as one at its edge."""
    wanted = {
        name: [field for field, spec in schema.items() if (spec.input or spec.required) and field != TIME]
        for name, schema in setup.schemas.items()
        if name == OBJECTS or any(spec.input for spec in schema.values())
    }

    def narrowed() -> Iterator[Batch]:
        for block in train():
            tables = {name: block.inputs[name] for name in wanted}
            yield Batch(
                {n: Table({f: t[f] for f in wanted[n] if f in t}, t.offsets, t.parent) for n, t in tables.items()}
            )

    return {"scaling": fit_scaling(setup, narrowed, scale, 0, {}, (0, np.inf)).model_dump(mode="json")}
