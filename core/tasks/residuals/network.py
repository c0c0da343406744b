"""The forward pass of `Residuals`: from online tables to corrected values, their uncertainties and flags.

`Corrector` adds the methods for training and storing to this network. A table is a set of named columns, with a row for
each object or each particle, and a target is a field that is corrected. A "mirror" is a reflection symmetry of the
detector, such as eta -> -eta. The main network sees every object reflected to the same side.

The encoder gives three columns for the objects. "features" are the standardised inputs. "clock" is the event time, or
NaN outside the training period. "place" is what the mirrors hide: the object's true side and its azimuth.

Three fields of `Fitted` are used throughout. `learned` names the targets in the loss, `passed` those that keep their
online value, and `judged` the outputs that get an uncertainty.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from scouting_sr.core.interfaces.evidence import Setup
from scouting_sr.core.interfaces.predictor import ERROR, MATCH_PROBABILITY
from scouting_sr.core.interfaces.tables import OBJECTS, Columns, Flag, Table
from scouting_sr.core.nn.encoder import Encoder
from scouting_sr.core.nn.layers import layers, zero_linear
from scouting_sr.core.nn.regressor import CURVES, Regression, Regressor, backbone_columns
from scouting_sr.core.tasks.residuals.fitted import Fitted
from scouting_sr.core.tasks.residuals.matching import MatchClassifier, match_probability
from scouting_sr.core.tasks.residuals.predicted import PredictedQuantities
from scouting_sr.core.tasks.residuals.targets import Targets, error, error_unit
from scouting_sr.core.tasks.residuals.uncertainty import MIN_LOG_ERROR, Uncertainty

_ASYMMETRY_WIDTH = 32

_USUAL_SOFTNESS = 0.1
"""The relative distance below the training range that the side outputs see as an input of about 1."""


class Correction(NamedTuple):
    """The result of correcting a batch of objects, before any uncertainty is computed.

    Attributes:
        outputs: the targets within their physical bounds, and the outputs derived from them.
        unbounded: the corrected targets before those bounds are applied. It lacks those that are passed through.
        hidden: (objects, units), the input of the regressor's last layer.
        uncertainty_inputs: (objects, features), what the uncertainties are predicted from.
        summary: (objects, features), the backbone's vector and the object's own features.
    """

    outputs: Columns
    unbounded: Columns
    hidden: Tensor
    uncertainty_inputs: Tensor
    summary: Tensor


class CorrectionNetwork(nn.Module):
    """All the layers of a model of `Residuals`.

    The layers predict "shifts", of shape (objects, learned targets): how far to move each target from its online
    value, in units of `Fitted.units`. With `outputs = "physical"` in the configuration they are in the target's unit.

    Attributes:
        encoder: standardises the inputs, and reflects each object so that its mirror images look the same.
        network: the regressor, which predicts the shifts of the mirrored object.
        asymmetry: a small network that adds to the shifts what depends on the object's true side and azimuth. It is
            None if the type has no mirrors.
        uncertainty: a small network that predicts the size of each output's remaining error.
        match_classifier: gives the probability of having an offline partner. It is None if that is a constant.
        predicted: gives the offline quantities that have no online value. It is None if there are none. These last two
            are the "side outputs".
    """

    whitening_matrices: Tensor
    shift_units: Tensor
    max_shifts: Tensor

    def __init__(self, targets: Targets, setup: Setup, fitted: Fitted) -> None:
        super().__init__()
        config = setup.config.network
        self.targets = targets
        self.setup = setup
        self.fitted = fitted
        self.schema = setup.schemas[OBJECTS]
        self.has_physical_shifts = config.outputs == "physical"

        # With nothing to learn, the regressor still has one output, which is not used.
        drifts_in_time = [self.schema[name].scales_with_momentum for name in fitted.learned] or [False]
        n_shifts = len(drifts_in_time)
        self.encoder = Encoder(setup.schemas, fitted.scaling, backbone_columns(config))
        self.network = Regressor(self.encoder.widths, drifts_in_time, fitted.scaling.stretches, config)
        place_width = self.encoder.place_width
        self.asymmetry = _asymmetry_network(place_width, n_shifts) if place_width else None
        # These are the widths of the pieces that `correct` joins into `uncertainty_inputs`.
        uncertainty_width = config.head + self.encoder.widths[OBJECTS] + place_width + n_shifts + 1
        self.uncertainty = Uncertainty(uncertainty_width, max(len(fitted.judged), 1))

        side_width = self.network.summary_width + config.head + place_width + 1
        matching = fitted.matching
        self.match_classifier = None
        if matching and matching.has_classifier:
            self.match_classifier = MatchClassifier(side_width, matching.share)
        self.predicted = PredictedQuantities(side_width, fitted.predicted) if fitted.predicted else None

        is_unbounded = self.has_physical_shifts or not fitted.learned
        constants = {
            "whitening_matrices": fitted.whitening.matrices(),
            "shift_units": fitted.units,
            "max_shifts": [np.inf] if is_unbounded else np.divide(fitted.largest, fitted.units),
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    @property
    def device(self) -> torch.device:
        """The device that the weights are on."""
        return self.shift_units.device

    def forward(self, tables: dict[str, Table]) -> Columns:
        """Return the outputs, their uncertainties and "flags", for raw online tables."""
        encoded, flags = self.encoder(tables)
        correction = self.correct(tables[OBJECTS], encoded)
        relative_sizes = self.uncertainty(correction.uncertainty_inputs).exp()
        uncertainties = {
            name: relative_sizes[:, column] * self._typical_error(name, correction.outputs)
            for column, name in enumerate(self.fitted.judged)
        }
        columns = self._mark_failures(tables[OBJECTS], correction, uncertainties, flags)
        if not self.fitted.side_outputs:
            return columns
        context = self.side_context(tables[OBJECTS], encoded[OBJECTS])
        return columns | self._side_outputs(side_inputs(correction, context), columns["flags"])

    def _side_outputs(self, inputs: Tensor, flags: Tensor) -> Columns:
        """Return the side outputs, which are NaN for an invalid object, and the flags with LIKELY_UNMATCHED added."""
        columns: Columns = self.predicted(inputs) if self.predicted else {}
        if self.fitted.matching:
            columns[MATCH_PROBABILITY] = match_probability(self.fitted.matching, self.match_classifier, inputs)
        is_invalid = (flags & Flag.INVALID.value) != 0
        columns = {name: torch.where(is_invalid, torch.nan, values) for name, values in columns.items()}
        if self.fitted.matching:
            columns["flags"] = flags + (columns[MATCH_PROBABILITY] < 0.5).int() * Flag.LIKELY_UNMATCHED.value
        return columns

    def side_context(self, objects: Table, encoded_objects: Table) -> Tensor:
        """Return what the side outputs read beside the regressor's own layers: what the encoder hides from those.

        That is the object's place, and how far its scale is below the training range. The encoder shows a softer object
        as one at the lower end of that range, but most unmatched objects are just such soft ones.
        """
        scaling = self.fitted.scaling
        softness = torch.zeros_like(encoded_objects["clock"])
        if scaling.scale and scaling.edges and self.fitted.matching and self.fitted.matching.lowest_scale:
            lower_edge, _ = scaling.edges
            scale = objects[scaling.scale].clamp(min=self.fitted.matching.lowest_scale).clamp(max=lower_edge)
            softness = torch.log1p(torch.log(lower_edge / scale) / _USUAL_SOFTNESS)
        place = [encoded_objects["place"]] if self.asymmetry else []
        return torch.cat([*place, softness[:, None]], 1)

    def side_inputs_of(self, tables: dict[str, Table]) -> Tensor:
        """Return the (objects, features) inputs of the side outputs, for raw online tables."""
        encoded, _ = self.encoder(tables)
        return side_inputs(self.network(encoded), self.side_context(tables[OBJECTS], encoded[OBJECTS]))

    def correct(self, objects: Table, encoded: dict[str, Table]) -> Correction:
        """Correct the online `objects`, given the encoder's output for them."""
        regression = self.network(encoded)
        encoded_objects = encoded[OBJECTS]
        shifts = regression.out * self.mirror_signs(objects)
        if self.asymmetry:
            shifts = shifts + self.asymmetry(self.asymmetry_inputs(encoded_objects, shifts, regression.drift))
        shifts = shifts.clamp(-self.max_shifts, self.max_shifts)

        online = {name: objects[name] for name in self.fitted.fields}
        shifted = self.apply_shifts(online, shifts)
        unbounded = {name: values for name, values in shifted.items() if name not in self.fitted.passed}

        place = [encoded_objects["place"]] if self.asymmetry else []
        has_no_time = encoded_objects["clock"].isnan().float()[:, None]
        uncertainty_inputs = torch.cat(
            [regression.hidden, encoded_objects["features"], *place, shifts.abs(), has_no_time], 1
        )
        outputs = self.targets.physical_outputs(online, unbounded, torch)
        return Correction(outputs, unbounded, regression.hidden, uncertainty_inputs, regression.summary)

    def mirror_signs(self, objects: Table) -> Tensor:
        """Return (objects, targets) factors of ±1 that undo the reflection in the predicted shifts.

        A factor is -1 if the object was reflected and the target changes sign under that reflection.
        """
        sides = self.encoder.sides(objects)
        ones = torch.ones_like(objects[self.fitted.fields[0]])
        signs = [sides.get(str(self.schema[name].odd), ones) for name in self.fitted.learned]
        return torch.stack(signs or [ones], 1)

    def asymmetry_inputs(self, encoded_objects: Table, shifts: Tensor, time_curves: Tensor) -> Tensor:
        """Return the inputs of `asymmetry`: the side and azimuth, the shifts, and the drift at the event time."""
        return torch.cat([encoded_objects["place"], shifts, time_curves], 1)

    def apply_shifts(self, online: Columns, shifts: Tensor) -> Columns:
        """Return the online value of each learned target, moved by its shift."""
        shifted = {}
        for column, name in enumerate(self.fitted.learned):
            if self.has_physical_shifts:
                shifted[name] = online[name] + shifts[:, column]
            else:
                step = shifts[:, column] * self.shift_units[column]
                shifted[name] = self.targets.targets[name].shift(online[name], step, torch)
        return shifted

    def log_errors(self, outputs: Columns, offline: Columns) -> Tensor:
        """Return what `uncertainty` is to predict: log(|error| / typical error), as (objects, outputs)."""
        sizes = [
            error(self.schema[name], outputs[name], offline[name], torch).abs() / self._typical_error(name, outputs)
            for name in self.fitted.judged
        ]
        return torch.stack(sizes, 1).log().clamp(min=MIN_LOG_ERROR)

    def _typical_error(self, name: str, outputs: Columns) -> Tensor:
        """Return for each object the mean error that this output has without a correction, in the output's unit."""
        typical: Tensor = self.fitted.judged[name] * error_unit(self.schema[name], outputs[name], torch)
        return typical

    def _mark_failures(self, online: Table, correction: Correction, uncertainties: Columns, flags: Tensor) -> Columns:
        """Return the final columns, with each value that could not be corrected marked by an uncertainty of NaN.

        If that value is the main momentum or energy (the scale), or if the arithmetic has overflowed, the whole object
        keeps its online values and is flagged INVALID.
        """
        uncorrected = self.targets.left_uncorrected(online.columns, correction.unbounded, correction.outputs, torch)
        failed = torch.zeros_like(flags, dtype=torch.bool)
        for name, values in correction.outputs.items():
            overflowed = ~values.isfinite() & ~online[name].isnan()
            failed = failed | overflowed
        if self.fitted.scaling.scale in uncorrected:
            failed = failed | uncorrected[self.fitted.scaling.scale]

        columns = {name: torch.where(failed, online[name], values) for name, values in correction.outputs.items()}
        for name, uncertainty in uncertainties.items():
            columns[name + ERROR] = torch.where(failed | uncorrected[name], torch.nan, uncertainty)
        columns["flags"] = flags + failed.int() * Flag.INVALID.value
        return columns


def side_inputs(result: Regression | Correction, context: Tensor) -> Tensor:
    """Return what the side outputs read: the regressor's summary and last hidden layer, and `side_context`."""
    return torch.cat([result.summary, result.hidden, context], 1)


def _asymmetry_network(place_width: int, n_shifts: int) -> nn.Sequential:
    """Return a network with one hidden layer, whose output starts at zero."""
    hidden = layers([place_width + n_shifts + CURVES, _ASYMMETRY_WIDTH], "silu")
    return nn.Sequential(*hidden, zero_linear(_ASYMMETRY_WIDTH, n_shifts))
