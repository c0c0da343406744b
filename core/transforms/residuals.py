"""The spaces in which a target's error is measured."""

from typing import Any

from scouting_sr.core.expressions import wrap
from scouting_sr.schemas.values import Part

_PI = 3.1415925
"""The largest float32 that is not above pi."""


class Difference(Part):
    """The plain difference. Outputs are kept between `low` and `high`."""

    low: float | None = None
    high: float | None = None

    def residual(self, value: Any, reference: Any, xp: Any) -> Any:
        return value - reference

    def shift(self, value: Any, step: Any, xp: Any) -> Any:
        return value + step

    def physical(self, value: Any, xp: Any) -> Any:
        return value if self.low is None and self.high is None else xp.clip(value, self.low, self.high)


class SignedLog(Part):
    """The difference of sign(x) log(1 + |x|): a relative error that is finite at zero. Outputs are not negative."""

    def residual(self, value: Any, reference: Any, xp: Any) -> Any:
        return _signed_log(value, xp) - _signed_log(reference, xp)

    def shift(self, value: Any, step: Any, xp: Any) -> Any:
        shifted = _signed_log(value, xp) + step
        return xp.sign(shifted) * xp.expm1(xp.abs(shifted))

    def physical(self, value: Any, xp: Any) -> Any:
        return xp.clip(value, 0.0, None)


class Wrapped(Part):
    """The difference of two angles, the short way round. Outputs lie in [-pi, pi]."""

    def residual(self, value: Any, reference: Any, xp: Any) -> Any:
        return wrap(value - reference, xp)

    def shift(self, value: Any, step: Any, xp: Any) -> Any:
        return value + step

    def physical(self, value: Any, xp: Any) -> Any:
        return xp.clip(wrap(value, xp), -_PI, _PI)


def _signed_log(x: Any, xp: Any) -> Any:
    return xp.sign(x) * xp.log1p(xp.abs(x))
