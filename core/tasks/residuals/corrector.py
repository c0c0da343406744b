"""The torch side of `Residuals`: encoder, regressor, and the way back to physical units."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from scouting_sr.core.interfaces.evidence import Evidence, Setup
from scouting_sr.core.interfaces.predictor import ERROR, Phase, Predictor
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Columns, Flag, Table
from scouting_sr.core.nn.crossings import CONSTANTS, CROSSINGS
from scouting_sr.core.nn.encoder import Encoder
from scouting_sr.core.nn.layers import layers, zero_linear
from scouting_sr.core.nn.regressor import CURVES, Regression, Regressor, backbone_columns
from scouting_sr.core.objects.clouds import PARTICLES
from scouting_sr.core.tasks.residuals import calibration, learning
from scouting_sr.core.tasks.residuals.fitted import Fitted
from scouting_sr.core.tasks.residuals.targets import Targets, error_unit
from scouting_sr.core.tasks.residuals.uncertainty import Uncertainty


class Pass(NamedTuple):
    """What the network makes of some objects."""

    values: Columns
    """The physical outputs."""
    unbounded: Columns
    """The corrected targets, before they are made physical."""
    regression: Regression
    clues: Tensor
    """The inputs of the uncertainty."""


class Corrector(nn.Module, Predictor):
    """The regressor sees each object in its mirrored form. `asymmetry` then adds what depends on its true place."""

    matrices: Tensor
    scales: Tensor
    largest: Tensor

    def __init__(self, targets: Targets, setup: Setup, fitted: Fitted) -> None:
        super().__init__()
        self.targets, self.setup, self.fitted, config = targets, setup, fitted, setup.config.network
        self.schema, self.physical = setup.schemas[OBJECTS], config.outputs == "physical"
        self.encoder = Encoder(setup.schemas, fitted.scaling, backbone_columns(config))
        drifting = [self.schema[name].scales_with_momentum for name in fitted.learned] or [False]
        self.network = Regressor(self.encoder.widths, drifting, fitted.scaling.stretches, config)
        size, place = len(drifting), self.encoder.place_width
        self.asymmetry = (
            nn.Sequential(*layers([place + size + CURVES, 32], "silu"), zero_linear(32, size)) if place else None
        )
        self.uncertainty = Uncertainty(
            config.head + self.encoder.widths[OBJECTS] + place + size + 1, max(len(fitted.judged), 1)
        )
        largest = [np.inf] if self.physical or not fitted.learned else np.divide(fitted.largest, fitted.units)
        for name, values in {
            "matrices": fitted.whitening.matrices(),
            "scales": fitted.units,
            "largest": largest,
        }.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    @property
    def module(self) -> nn.Module:
        return self

    @property
    def inputs(self) -> Mapping[str, Sequence[str]]:
        read = {name: table.read for name, table in self.fitted.scaling.tables.items() if name != CROSSINGS}
        return read | {OBJECTS: list(dict.fromkeys([*read[OBJECTS], *self.fitted.fields]))}

    @property
    def outputs(self) -> Sequence[str]:
        return [*self.targets.outputs(self.fitted.fields), *(name + ERROR for name in self.fitted.judged)]

    def forward(self, tables: dict[str, Table]) -> Columns:
        encoded, flags = self.encoder(tables)
        found = self.run(tables[OBJECTS], encoded)
        sizes = self.uncertainty(found.clues).exp()
        errors = {
            name + ERROR: sizes[:, q] * self.unit(name, found.values) for q, name in enumerate(self.fitted.judged)
        }
        return self._only_what_was_corrected(tables[OBJECTS], found, errors, flags)

    def _only_what_was_corrected(self, online: Table, found: Pass, errors: Columns, flags: Tensor) -> Columns:
        """Keep a value that could not be corrected from looking as if it had been.

        Such a value has no uncertainty. If it is the scale, or if the arithmetic has overflowed, the whole object keeps
        its online values and is flagged INVALID.
        """
        uncorrected = self.targets.left_uncorrected(online.columns, found.unbounded, found.values, torch)
        failed = torch.zeros_like(flags, dtype=torch.bool)
        for name, values in found.values.items():
            failed = failed | (~values.isfinite() & ~online[name].isnan())
        if self.fitted.scaling.scale in uncorrected:
            failed = failed | uncorrected[self.fitted.scaling.scale]
        outputs = {name: torch.where(failed, online[name], values) for name, values in found.values.items()}
        for name in self.fitted.judged:
            outputs[name + ERROR] = torch.where(failed | uncorrected[name], torch.nan, errors[name + ERROR])
        return outputs | {"flags": flags + failed.int() * Flag.INVALID.value}

    def run(self, objects: Table, encoded: dict[str, Table]) -> Pass:
        regression, own = self.network(encoded), encoded[OBJECTS]
        out = regression.out * self.signs(objects)
        if self.asymmetry:
            out = out + self.asymmetry(self.context(own, out, regression.drift))
        out = out.clamp(-self.largest, self.largest)
        online = {name: objects[name] for name in self.fitted.fields}
        kept = {name: v for name, v in self.corrected(online, out).items() if name not in self.fitted.passed}
        place = [own["place"]] if self.asymmetry else []
        clues = torch.cat(
            [
                regression.hidden,
                own["features"],
                *place,
                out.abs(),
                own["clock"].isnan().float()[:, None],
            ],
            1,
        )
        return Pass(self.targets.finish(online, kept, torch), kept, regression, clues)

    def signs(self, objects: Table) -> Tensor:
        """(objects, targets): what turns an output for the mirrored object into one for the object itself."""
        sides, ones = self.encoder.sides(objects), torch.ones_like(objects[self.fitted.fields[0]])
        return torch.stack([sides.get(str(self.schema[name].odd), ones) for name in self.fitted.learned] or [ones], 1)

    def context(self, encoded: Table, out: Tensor, drift: Tensor) -> Tensor:
        """The inputs of `asymmetry`."""
        return torch.cat([encoded["place"], out, drift], 1)

    def corrected(self, online: Columns, out: Tensor) -> Columns:
        learned = list(enumerate(self.fitted.learned))
        if self.physical:
            return {name: online[name] + out[:, q] for q, name in learned}
        return {
            name: self.targets.targets[name].shift(online[name], out[:, q] * self.scales[q], torch)
            for q, name in learned
        }

    def unit(self, name: str, values: Columns) -> Any:
        """The uncertainty that a network output of zero stands for."""
        return self.fitted.judged[name] * error_unit(self.schema[name], values[name], torch)

    def encode(self, batch: Batch) -> Batch:
        return learning.encode(self, batch)

    def phases(self) -> Sequence[Phase]:
        return learning.phases(self)

    def calibrate(self, samples: Evidence) -> None:
        calibration.calibrate(self, samples)

    def disagreement(self, ours: Columns, theirs: Columns) -> Array:
        fitted = self.fitted
        apart = np.abs(self.targets.residuals(fitted.learned, ours, theirs)) / np.array(fitted.whitening.scales)
        # An uncertainty need not be as exact as a value: a relative 1% counts like 0.001 s_q.
        errors = [
            0.1 * np.abs(a - b) / np.maximum(np.abs(a) + np.abs(b), 1e-30) * 2
            for name in fitted.judged
            if name + ERROR in ours and name + ERROR in theirs
            for a, b in [(ours[name + ERROR], theirs[name + ERROR])]
        ]
        one_missing = np.any([np.isnan(ours[name]) != np.isnan(theirs[name]) for name in self.outputs], axis=0)
        return np.where(one_missing, np.inf, np.nan_to_num(np.column_stack([apart, *errors])).max(1, initial=0))

    def state(self) -> dict[str, Any]:
        return self.fitted.model_dump(mode="json")

    def notes(self) -> list[str]:
        notes = [f"The target {name} is passed through: {reason}." for name, reason in self.fitted.passed.items()]
        scaling = self.fitted.scaling
        has_tracks = PARTICLES in scaling.tables and "normChi2" in scaling.tables[PARTICLES].read
        if has_tracks and scaling.reach and CROSSINGS not in scaling.tables:
            notes.append(
                "Tracks are not followed to the calorimeter: the layout's [constants] lack one of "
                f"{', '.join(CONSTANTS)}."
            )
        for table, fitted in scaling.tables.items():
            if table in (OBJECTS, CROSSINGS):
                continue
            declared = [name for name, spec in self.setup.schemas[table].items() if spec.formula and spec.input]
            if absent := [name for name in declared if name not in fitted.inputs]:
                notes.append(f"The {table} go without the inputs {', '.join(absent)}: the files lack what they need.")
        return notes
