"""`Corrector`, the model of the `Residuals` task as the training loop, `sr apply` and the ONNX export use it.

`Predictor` is the interface that those callers use for every model. The layers are in `network`, and `self.fitted`
holds what is stored beside the weights. A target is a field that is corrected. It is "passed through" if it keeps its
online value. The crossings are a table of tracks that are followed to the calorimeter and paired with deposits there.

`evidence` holds the labelled splits of the dataset, and a function that runs the model on them.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from scouting_sr.core.interfaces.evidence import Evidence, Setup
from scouting_sr.core.interfaces.predictor import ERROR, MATCH_PROBABILITY, Phase, Predictor
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Columns
from scouting_sr.core.nn.crossings import CONSTANTS, CROSSINGS
from scouting_sr.core.objects.clouds import PARTICLES
from scouting_sr.core.objects.particle_fields import DetailedParticle
from scouting_sr.core.tasks.residuals import calibration, learning
from scouting_sr.core.tasks.residuals.declaration import ResidualsDeclaration
from scouting_sr.core.tasks.residuals.fitted import Fitted
from scouting_sr.core.tasks.residuals.network import CorrectionNetwork
from scouting_sr.schemas.config import TrainingConfig

_UNCERTAINTY_WEIGHT = 0.1
"""An uncertainty need not be reproduced as exactly as a value. In `disagreement`, a change of an uncertainty by 1%
counts like a change of a value by 0.001 standard deviations."""


class Corrector(CorrectionNetwork, Predictor):
    """The network, with the methods that make it a `Predictor`."""

    def __init__(self, task: ResidualsDeclaration, setup: Setup, fitted: Fitted) -> None:
        super().__init__(task, setup, fitted)
        self._reflect_phi = task.reflect_phi

    @property
    def inputs(self) -> Mapping[str, Sequence[str]]:
        """The columns to read from each table: the network's inputs, and the fields that the outputs are made from."""
        # The crossings are computed from the particles, and not read.
        inputs = {name: table.read for name, table in self.fitted.scaling.tables.items() if name != CROSSINGS}
        inputs[OBJECTS] = list(dict.fromkeys([*inputs[OBJECTS], *self.fitted.fields]))
        return inputs

    @property
    def outputs(self) -> Sequence[str]:
        """The corrected fields, followed by their uncertainties, the match probability and the predicted quantities."""
        # `judged` names the outputs that had offline values in training. Only those get an uncertainty.
        uncertainties = [name + ERROR for name in self.fitted.judged]
        return [*self.targets.outputs(self.fitted.fields), *uncertainties, *self.fitted.side_outputs]

    def encode(self, batch: Batch) -> Batch:
        """Return the batch as the first phase of training takes it."""
        return learning.encode(self, batch)

    def phases(self) -> Sequence[Phase]:
        """Return the phases of training, which `learning` describes."""
        return learning.phases(self, reflect_phi=self._reflect_phi)

    def calibrate(self, evidence: Evidence) -> None:
        """Calibrate the uncertainties, and measure the performance on the validation split."""
        calibration.calibrate(self, evidence)

    def state(self) -> dict[str, Any]:
        """Return `fitted` as JSON values."""
        return self.fitted.model_dump(mode="json")

    def disagreement(self, ours: Columns, theirs: Columns) -> Array:
        """Return for each object the largest difference between two sets of outputs that should be equal.

        This checks, for example, the ONNX export against torch. The unit is the standard deviation of the uncorrected
        residuals. The difference is infinite if an output is missing in only one of the two sets.
        """
        residuals = self.targets.residuals(self.fitted.learned, ours, theirs)
        differences = [np.abs(residuals) / np.array(self.fitted.whitening.scales)]
        for name in self.fitted.judged:
            column = name + ERROR
            if column in ours and column in theirs:
                differences.append(_UNCERTAINTY_WEIGHT * _relative_difference(ours[column], theirs[column]))
        differences += self._side_differences(ours, theirs)
        largest = np.nan_to_num(np.column_stack(differences)).max(1, initial=0)
        missing_on_one_side = np.any([np.isnan(ours[name]) != np.isnan(theirs[name]) for name in self.outputs], axis=0)
        return np.where(missing_on_one_side, np.inf, largest)

    def _side_differences(self, ours: Columns, theirs: Columns) -> list[Array]:
        """Return the differences of the side outputs. That of a predicted quantity is in units of its spread."""
        differences = []
        for column in self.fitted.side_outputs:
            if column.removesuffix(ERROR) in self.fitted.predicted and column not in self.fitted.predicted:
                differences.append(_UNCERTAINTY_WEIGHT * _relative_difference(ours[column], theirs[column]))
            else:
                unit = self.fitted.predicted[column].spread if column in self.fitted.predicted else 1.0
                differences.append(np.abs(ours[column] - theirs[column]) / unit)
        return differences

    def notes(self) -> list[str]:
        """Return which targets are passed through, and which inputs the model has to do without."""
        notes = [f"The target {name} is passed through: {reason}." for name, reason in self.fitted.passed.items()]
        settings = self.setup.config.training
        if not self.fitted.predicted and settings.predict_weight != TrainingConfig().predict_weight:
            notes.append("training.predict_weight has no effect, since the layout names nothing to predict.")
        matching = self.fitted.matching
        if matching and matching.is_constant:
            reason = "no classifier beats that on the validation split"
            if not matching.has_classifier:
                reason = f"{matching.unmatched:,} unmatched training objects are too few to learn from"
            notes.append(f"{MATCH_PROBABILITY} is the matched share, {matching.share:.3f}, for every object: {reason}.")
        scaling = self.fitted.scaling
        has_tracks = PARTICLES in scaling.tables and "normChi2" in scaling.tables[PARTICLES].read
        # A nonzero `reach` asks for crossings. They need constants such as the magnetic field, which come from the
        # layout: the description of the input files.
        if has_tracks and scaling.reach and CROSSINGS not in scaling.tables:
            notes.append(
                "Tracks are not followed to the calorimeter: the layout's [constants] lack one of "
                f"{', '.join(CONSTANTS)}."
            )
        for table, table_scaling in scaling.tables.items():
            if table in (OBJECTS, CROSSINGS):
                continue
            computed_inputs = [name for name, spec in self.setup.schemas[table].items() if spec.formula and spec.input]
            absent = [
                name for name in computed_inputs if name not in (*table_scaling.inputs, *DetailedParticle.specs())
            ]
            if absent:
                notes.append(f"The {table} go without the inputs {', '.join(absent)}: the files lack what they need.")
        return notes


def _relative_difference(first: Array, second: Array) -> Array:
    """Return the size of the difference over the mean size of the two."""
    return np.asarray(2 * np.abs(first - second) / np.maximum(np.abs(first) + np.abs(second), 1e-30))
