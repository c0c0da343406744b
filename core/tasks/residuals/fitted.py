"""All that a model of `Residuals` stores beside its weights. The names of the fields are keys in `model.json`.

`fitting` creates these values, and `do_no_harm` and `calibration` add to them. A target is a field that is corrected,
and its residual is f(value) - f(offline value) for a transform f such as the logarithm. The "scale" is the object's
main momentum or energy, usually pt, and its response is its value over the offline one. A pull is (corrected - offline)
/ uncertainty.
"""

from typing import Any

import numpy as np
from pydantic import Field

from scouting_sr.core.interfaces.predictor import MATCH_PROBABILITY
from scouting_sr.core.interfaces.tables import Array, Columns
from scouting_sr.core.nn.encoder import Scaling
from scouting_sr.core.nn.loss import Whitening
from scouting_sr.core.tasks.residuals.matching import Matching
from scouting_sr.core.tasks.residuals.quantities import Quantity
from scouting_sr.core.tasks.residuals.spectrum import Flattening
from scouting_sr.schemas.values import Value


class ScaleUncertainty(Value):
    """The relative uncertainty of the corrected scale, in bins. The lists are flattened in row-major order."""

    axes: dict[str, list[float]]
    """The bin edges, in corrected values."""
    nonclosure: list[float]
    """How far the median response on the validation split is from 1."""
    statistical: list[float]
    """The uncertainty from the limited sizes of the training and the validation split."""

    def by_source(self) -> dict[str, Array]:
        """Return the two parts, and their sum in quadrature as "total"."""
        nonclosure = np.array(self.nonclosure)
        statistical = np.array(self.statistical)
        return {"nonclosure": nonclosure, "statistical": statistical, "total": np.hypot(nonclosure, statistical)}


class Reference(Value):
    """How the model did on its validation split. Later data are compared with this to see if it still holds."""

    response: dict[str, tuple[float, float]]
    """The median response and its error, by region."""
    pulls: dict[str, tuple[float, float]]
    """For each output, the size that 68% of its pulls stay below, and the error of that."""


class Fitted(Value):
    """What is measured on the training split before the network learns, and on the validation split afterwards."""

    scaling: Scaling
    """How the inputs are standardised."""
    fields: list[str]
    """The online fields that the outputs are made from."""
    learned: list[str]
    """The targets of the loss, in the order of the network's outputs."""
    units: list[float]
    """For each learned target, the residual that a network output of 1 stands for. It is the standard deviation of
    the uncorrected residuals in the sample that the network first learned from."""
    largest: list[float]
    """The largest residual of each learned target in training. No correction is larger."""
    whitening: Whitening
    """The standard deviations and the correlations of the uncorrected residuals, which define the loss."""
    flattening: Flattening | None
    """The weights that make the offline spectrum flat, or None if the model was trained without them."""
    judged: dict[str, float]
    """The outputs that have offline values, and so get an uncertainty. Each comes with the mean size of its online
    error, in units of `targets.error_unit`."""
    passed: dict[str, str] = Field(default_factory=dict)
    """The targets that are passed through, which means that they keep their online value, each with the reason."""
    scale_uncertainty: ScaleUncertainty | None = None
    """The systematic uncertainty. Like the next two fields, it is None until training has ended."""
    reference: Reference | None = None
    """The performance within the training period."""
    forecast: Reference | None = None
    """The performance to expect outside the training period. It is measured with the event time set to missing."""
    matching: Matching | None = None
    """The match probability, or None if the model has none."""
    predicted: dict[str, Quantity] = Field(default_factory=dict)
    """The offline quantities with no online value that the model predicts, by name."""

    @property
    def side_outputs(self) -> list[str]:
        """The names of the outputs that correct no online field."""
        predicted = [output for name, quantity in self.predicted.items() for output in quantity.outputs(name)]
        return [MATCH_PROBABILITY, *predicted] if self.matching else predicted

    @property
    def learns_uncertainties(self) -> bool:
        """Whether any output ever differs from its offline value, so that there is an uncertainty to learn."""
        return any(self.judged.values())

    def training_weights(self, event_weights: Any, online: Columns, offline: Columns, xp: Any = np) -> Any:
        """Return each online-offline pair's weight in the loss: its event weight, times any flattening weight."""
        scale = self.scaling.scale
        if self.flattening is None or scale is None:
            return event_weights
        return self.flattening.reweight(event_weights, online[scale], offline[scale], xp)
