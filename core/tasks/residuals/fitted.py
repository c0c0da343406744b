"""All that a model of `Residuals` stores beside its weights."""

from pydantic import Field

from scouting_sr.core.nn.encoder import Scaling
from scouting_sr.core.nn.loss import Whitening
from scouting_sr.core.tasks.residuals.spectrum import Flattening
from scouting_sr.schemas.values import Value


class ScaleUncertainty(Value):
    """Relative, in bins of the corrected `axes`. The lists run through the last axis first."""

    axes: dict[str, list[float]]
    nonclosure: list[float]
    statistical: list[float]


class Reference(Value):
    """How the model did on its validation split, against which later data are judged."""

    response: dict[str, tuple[float, float]]
    """The median response and its error, by region."""
    pulls: dict[str, tuple[float, float]]
    """For each output, the size that 68% of its pulls stay below, and the error of that."""


class Fitted(Value):
    scaling: Scaling
    fields: list[str]
    """The online fields that the outputs are made from."""
    learned: list[str]
    """The targets of the loss, in the order of the network's outputs."""
    units: list[float]
    """The residual that an output of 1 stands for: s_q of the sample that the network first learned from."""
    largest: list[float]
    """The largest residual of each target in training. No correction is larger."""
    whitening: Whitening
    flattening: Flattening | None
    judged: dict[str, float]
    """The outputs that have offline values, and so an uncertainty, with the usual size of their online error."""
    passed: dict[str, str] = Field(default_factory=dict)
    """Targets that keep their online value, and why."""
    scale_uncertainty: ScaleUncertainty | None = None
    reference: Reference | None = None
    """Within the training period."""
    forecast: Reference | None = None
    """With the time hidden, as it is outside the training period."""
