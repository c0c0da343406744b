"""Offline quantities that have no online value, such as a b-tag score: their kinds, their losses and their outputs.

A user names them under [NAME.predict] of a layout. `fit_quantity` tells the kind of each from its values in the
training split. The network gives a few "raw" numbers for each, which `Quantity` turns into a loss or into outputs.

| Kind   | Values                                     | Loss          | Output                                      |
|--------|--------------------------------------------|---------------|---------------------------------------------|
| levels | Up to 8 whole numbers, as a working point  | Cross-entropy | The mean, and the chance to reach each level |
| score  | Between 0 and 1                            | Cross-entropy | The mean                                    |
| count  | More than 8 whole numbers, none negative   | Poisson       | The mean                                    |
| number | Any others                                 | Huber         | About the median                            |
"""

from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from scouting_sr.core.interfaces.predictor import ERROR
from scouting_sr.core.interfaces.tables import Array, Columns
from scouting_sr.core.nn.loss import huber
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.values import Value

_MIN_LABELS = 20
_MAX_LEVELS = 8
_MAX_PLACEHOLDERS = 3
"""NanoAOD writes -1, -2 or -10 for a score that was not computed. A score has at most this many such values."""

_HIGHEST_SCORE = 1.01
"""Rounding can take a score slightly above 1."""

_HUBER_WIDTH = 0.25
"""The loss of a number is linear beyond this share of its spread, so that the result is near the median."""


class Quantity(Value):
    """What the training split says about one predicted quantity."""

    kind: Literal["levels", "score", "count", "number"]
    low: float
    high: float
    """The least and the greatest value. No prediction lies beyond them."""
    centre: float
    """The median of a number, and the mean of any other kind."""
    spread: float
    """The mean distance from the centre, which is the typical error of an untrained model."""
    levels: dict[int, float] = Field(default_factory=dict)
    """For the kind "levels", each value in rising order with the share of the objects that have it."""

    @property
    def width(self) -> int:
        """The number of raw outputs that it takes."""
        return len(self.levels) or 1

    @property
    def has_uncertainty(self) -> bool:
        """Whether an uncertainty has a meaning. For levels, the probabilities already say all."""
        return self.kind != "levels"

    def outputs(self, name: str) -> list[str]:
        """Return the names of its output columns."""
        return [name, *self.thresholds(name), *([name + ERROR] if self.has_uncertainty else [])]

    def thresholds(self, name: str) -> dict[str, int]:
        """Return the outputs that give the probability of reaching a level, each with its level.

        A quantity that is 0 or 1 has none, since its mean already is that probability.
        """
        if list(self.levels) == [0, 1]:
            return {}
        return {f"{name}AtLeast{level}".replace("-", "Minus"): level for level in list(self.levels)[1:]}

    def is_known(self, labels: Array | Tensor) -> Array | Tensor:
        """Return which offline values count. Those that are missing or are a score's placeholder do not."""
        return labels >= (0 if self.kind == "score" else -np.inf)

    def losses(self, raw: Tensor, labels: Tensor) -> Tensor:
        """Return the loss of each object, given (objects, `width`) raw outputs. It is 0 where there is no label."""
        is_known = torch.as_tensor(self.is_known(labels))
        labels = torch.where(is_known, labels, self.low).clamp(self.low, self.high)
        unbounded = self._unbounded(raw)
        if self.kind == "levels":
            nearest_level = (labels[:, None] - raw.new_tensor(list(self.levels))).abs().argmin(1)
            losses = functional.cross_entropy(unbounded, nearest_level, reduction="none")
        elif self.kind == "score":
            losses = functional.binary_cross_entropy_with_logits(unbounded[:, 0], labels, reduction="none")
        elif self.kind == "count":
            # Half the Poisson deviance. The factor makes it about 1 before training, whatever the size of the counts.
            deviance = unbounded[:, 0].exp() - labels - labels * unbounded[:, 0] + torch.xlogy(labels, labels)
            losses = deviance * self.centre / self.spread**2
        else:
            # asinh keeps a long tail from outweighing the rest, and does not move the median.
            residuals = unbounded[:, 0] - torch.asinh((labels - self.centre) / self.spread)
            losses = _HUBER_WIDTH * huber(residuals / _HUBER_WIDTH, torch)
        return losses * is_known

    def values(self, name: str, raw: Tensor) -> Columns:
        """Return the output columns apart from the uncertainty, given (objects, `width`) raw outputs."""
        unbounded = self._unbounded(raw)
        if self.kind == "levels":
            levels = raw.new_tensor(list(self.levels))
            probabilities = unbounded.softmax(1)
            columns = {name: (probabilities * levels).sum(1)}
            for output, level in self.thresholds(name).items():
                columns[output] = (probabilities * (levels >= level)).sum(1).clamp(max=1)
            return columns
        if self.kind == "score":
            return {name: unbounded[:, 0].sigmoid()}
        value = unbounded[:, 0].exp() if self.kind == "count" else self.centre + self.spread * unbounded[:, 0].sinh()
        return {name: value.clamp(self.low, self.high)}

    def _unbounded(self, raw: Tensor) -> Tensor:
        """Return the logits or logarithms that raw outputs stand for. A raw output of 0 gives the centre."""
        if self.kind == "levels":
            return raw + raw.new_tensor(list(self.levels.values())).log()
        if self.kind == "score":
            return raw + float(np.log(self.centre / (1 - self.centre)))
        if self.kind == "count":
            return (raw + float(np.log(self.centre))).clamp(max=float(np.log(self.high)) + 1)
        return raw


def fit_quantity(name: str, labels: Array) -> Quantity:
    """Return the kind and the scales of a quantity, from its offline values in the training split."""
    values = labels[np.isfinite(labels)].astype(float)
    distinct, counts = np.unique(values, return_counts=True)
    if len(values) < _MIN_LABELS or len(distinct) < 2:
        raise DataError(
            f"{name} cannot be predicted: the training pairs have {len(values):,} values of it, and "
            f"{len(distinct)} different ones.",
            "Check its branch, or remove it from the layout's section predict.",
        )
    is_whole = np.array_equal(distinct, np.rint(distinct))
    if is_whole and len(distinct) <= _MAX_LEVELS:
        shares = dict(zip(distinct.astype(int).tolist(), (counts / len(values)).tolist(), strict=True))
        return _described("levels", values, values.mean()).replace(levels=shares)
    if is_whole and distinct[0] >= 0:
        return _described("count", values, values.mean())
    negative = distinct[distinct < 0]
    if (
        distinct[-1] <= _HIGHEST_SCORE
        and len(negative) <= _MAX_PLACEHOLDERS
        and np.all(negative <= -1)
        and not is_whole
    ):
        scores = np.minimum(values[values >= 0], 1)
        return _described("score", scores, scores.mean()).replace(low=0.0, high=1.0)
    return _described("number", values, np.median(values))


def _described(kind: Literal["levels", "score", "count", "number"], values: Array, centre: float) -> Quantity:
    spread = float(np.abs(values - centre).mean())
    return Quantity(kind=kind, low=float(values.min()), high=float(values.max()), centre=float(centre), spread=spread)
