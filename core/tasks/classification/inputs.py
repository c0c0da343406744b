"""From an object's fields to the columns that a classifier takes."""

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
        names: those that are inputs.
    """

    schema: Schema
    names: Sequence[str]

    def transformed(self, fields: Columns, xp: Any) -> list[tuple[str, Any]]:
        """Return a pair for each column: its field's name and its values. `xp` is numpy or torch, as the arrays are."""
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
        """Return an input after its transform as text: as a formula, if the transform can write one."""
        transform: Any = self.schema[name].input
        if hasattr(transform, "written"):
            return str(transform.written(name))
        return f"{name} through {transform!r}"
