"""How a field is shown to the network. Every resulting column is then standardised."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from scouting_sr.schemas.values import Part


class Linear(Part):
    """The value itself. Rescaling to [0, 1] first would change nothing, since a z-score follows."""

    def encode(self, x: Any, xp: Any) -> Sequence[Any]:
        return [x]

    def written(self, name: str) -> str:
        return name


class Log(Part):
    """log(max(x, floor)). The floor keeps zero and slightly negative masses finite."""

    floor: float = Field(0.05, gt=0)

    def encode(self, x: Any, xp: Any) -> Sequence[Any]:
        return [xp.log(xp.clip(x, self.floor, None))]


class LogAbs(Part):
    """The logarithm of max(|x|, floor), to the base e or 10."""

    floor: float = Field(1e-10, gt=0)
    decimal: bool = False

    def encode(self, x: Any, xp: Any) -> Sequence[Any]:
        size = xp.clip(xp.abs(x), self.floor, None)
        return [xp.log10(size) if self.decimal else xp.log(size)]

    def written(self, name: str) -> str:
        return f"{'log10' if self.decimal else 'log'}(max(abs({name}), {self.floor:g}))"


class Log1p(Part):
    """sign(x) log(1 + |x| / scale): linear below `scale`, logarithmic above it."""

    scale: float = Field(1.0, gt=0)

    def encode(self, x: Any, xp: Any) -> Sequence[Any]:
        return [xp.sign(x) * xp.log1p(xp.abs(x) / self.scale)]


class SinCos(Part):
    """An angle, with no jump at +-pi."""

    def encode(self, x: Any, xp: Any) -> Sequence[Any]:
        return [xp.sin(x), xp.cos(x)]


class OneHot(Part):
    """A category from 0 to `classes` - 1."""

    classes: int = Field(ge=2)

    def encode(self, x: Any, xp: Any) -> Sequence[Any]:
        return list(xp.clip(1 - xp.abs(x - xp.arange(self.classes, dtype=x.dtype, device=x.device)[:, None]), 0, None))
