"""Turn an object's fields into the input columns of a classifier.

A field is one quantity of an object, such as its pt. Each input field is declared with a transform, such as a
logarithm, whose results are the network's columns. The classifier, its exports and its report all apply the transforms
through this class.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from scouting_sr.core.interfaces.tables import Array, Columns
from scouting_sr.schemas.fields import Schema


@dataclass(frozen=True)
class Inputs:
    """The fields that a classifier reads, in order. Each one's transform gives one column or, like `SinCos`, several.

    Attributes:
        schema: the declared fields of the object, with their transforms.
        names: the names of the fields that are inputs.
    """

    schema: Schema
    names: Sequence[str]

    def transformed(self, fields: Columns, xp: Any) -> list[tuple[str, Any]]:
        """Return (field name, values) for each column. `xp` is the module of the arrays, numpy or torch."""
        columns = []
        for name in self.names:
            transform = self.schema[name].input
            if transform:
                columns += [(name, column) for column in transform.encode(fields[name], xp)]
        return columns

    def matrix(self, fields: Columns) -> Array:
        """Return the columns as one array of shape (objects, columns), before they are rescaled."""
        return np.column_stack([column for _, column in self.transformed(fields, np)])

    def are_complete(self, fields: Columns) -> Array:
        """Return for each object whether all its columns are finite."""
        return np.asarray(np.isfinite(self.matrix(fields)).all(axis=1))

    def formula(self, name: str) -> str:
        """Return text that describes a transformed input: a formula, if the transform's method `written` gives one."""
        transform: Any = self.schema[name].input
        if hasattr(transform, "written"):
            return str(transform.written(name))
        return f"{name} through {transform!r}"
