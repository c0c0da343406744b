"""The built-in input transforms. Each turns a field into one or more columns, which are then standardised.

A field is one physical quantity, such as pt. It chooses its transform with `sr.field(input=...)`.

To add a transform, derive a class from `Part`, the base class of components that are saved with a model, and give it
`encode(x, xp)`. `xp` is the module of `x`, numpy or torch, so one definition serves training, `sr apply` and the ONNX
export. An optional method `written(name)` returns the transform as the text of a formula, for a classifier's exported
description.

To offer a new one to plugins as `sr.Name`, list it in `__init__.pyi`.
"""

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from scouting_sr.schemas.values import Part


class Linear(Part):
    """Use the value as it is."""

    def encode(self, x: Any, xp: Any) -> Sequence[Any]:
        return [x]

    def written(self, name: str) -> str:
        return name


class Log(Part):
    """Use log(max(x, floor)), as for a momentum or a mass.

    Attributes:
        floor: in the field's unit. It keeps the result finite for masses that are zero or slightly negative.
    """

    floor: float = Field(0.05, gt=0)

    def encode(self, x: Any, xp: Any) -> Sequence[Any]:
        return [xp.log(xp.clip(x, self.floor, None))]


class LogAbs(Part):
    """Use log(max(|x|, floor)), for a signed quantity whose size spans many decades.

    Attributes:
        floor: in the field's unit.
        decimal: whether the logarithm is to the base 10, and not e.
    """

    floor: float = Field(1e-10, gt=0)
    decimal: bool = False

    def encode(self, x: Any, xp: Any) -> Sequence[Any]:
        size = xp.clip(xp.abs(x), self.floor, None)
        return [xp.log10(size) if self.decimal else xp.log(size)]

    def written(self, name: str) -> str:
        function = "log10" if self.decimal else "log"
        return f"{function}(max(abs({name}), {self.floor:g}))"


class Log1p(Part):
    """Use sign(x) log(1 + |x| / scale), for a quantity with long tails that can be zero or negative.

    Attributes:
        scale: in the field's unit. The transform is linear below it and logarithmic above it.

    >>> import numpy as np
    >>> Log1p(scale=2).encode(np.array([-2.0, 0.0, 2.0]), np)[0].round(3).tolist()
    [-0.693, 0.0, 0.693]
    """

    scale: float = Field(1.0, gt=0)

    def encode(self, x: Any, xp: Any) -> Sequence[Any]:
        return [xp.sign(x) * xp.log1p(xp.abs(x) / self.scale)]


class SinCos(Part):
    """Use the sine and the cosine of an angle in radians, which do not jump at phi = +-pi."""

    def encode(self, x: Any, xp: Any) -> Sequence[Any]:
        return [xp.sin(x), xp.cos(x)]


class OneHot(Part):
    """Use one column for each category: 1 for the value's own category, and 0 for the others.

    Attributes:
        classes: the number of categories. The values run from 0 to `classes` - 1.
    """

    classes: int = Field(ge=2)

    def encode(self, x: Any, xp: Any) -> Sequence[Any]:
        categories = xp.arange(self.classes, dtype=x.dtype, device=x.device)[:, None]
        # Unlike a test for equality, this arithmetic keeps a missing value NaN.
        return list(xp.clip(1 - xp.abs(x - categories), 0, None))
