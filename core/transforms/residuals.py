"""The built-in residual transforms, which say how the error of a corrected quantity, such as pt, is measured.

Each stands for a function f. `residual` returns f(value) - f(reference). `shift` is the inverse: it applies a predicted
residual, `step`, to a value. `physical` moves the result into the allowed range. `xp` is the module of the arrays,
numpy or torch.

A plugin chooses one transform for each quantity, in `sr.Residuals(targets=...)`. The base class `Part` lets that choice
be saved with the model.
"""

from typing import Any

from scouting_sr.core.expressions import wrap
from scouting_sr.schemas.values import Part

_PI = 3.1415925
"""The largest float32 that is not above pi."""


class Difference(Part):
    """Measure the error as the plain difference, as for eta or an energy fraction.

    Attributes:
        low: the least value of the corrected output, if it has one.
        high: the greatest value, if it has one.
    """

    low: float | None = None
    high: float | None = None

    def residual(self, value: Any, reference: Any, xp: Any) -> Any:
        return value - reference

    def shift(self, value: Any, step: Any, xp: Any) -> Any:
        return value + step

    def physical(self, value: Any, xp: Any) -> Any:
        if self.low is None and self.high is None:
            return value
        return xp.clip(value, self.low, self.high)


class SignedLog(Part):
    """Measure the error as the difference of sign(x) log(1 + |x|), as for a momentum or a mass.

    Well above 1 GeV that is the relative error, and it stays finite at zero. The corrected output is never negative.

    >>> import numpy as np
    >>> SignedLog().residual(np.array([110.0]), np.array([100.0]), np).round(3).tolist()
    [0.094]
    """

    def residual(self, value: Any, reference: Any, xp: Any) -> Any:
        return _signed_log(value, xp) - _signed_log(reference, xp)

    def shift(self, value: Any, step: Any, xp: Any) -> Any:
        shifted = _signed_log(value, xp) + step
        return xp.sign(shifted) * xp.expm1(xp.abs(shifted))

    def physical(self, value: Any, xp: Any) -> Any:
        return xp.clip(value, 0.0, None)


class Wrapped(Part):
    """Measure the error of an azimuth the short way round the circle. The corrected output lies in [-pi, pi]."""

    def residual(self, value: Any, reference: Any, xp: Any) -> Any:
        return wrap(value - reference, xp)

    def shift(self, value: Any, step: Any, xp: Any) -> Any:
        return value + step

    def physical(self, value: Any, xp: Any) -> Any:
        return xp.clip(wrap(value, xp), -_PI, _PI)


def _signed_log(x: Any, xp: Any) -> Any:
    return xp.sign(x) * xp.log1p(xp.abs(x))
