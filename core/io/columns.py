"""Branches as flat numpy arrays, whatever held them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from scouting_sr.core.interfaces.tables import Array, offsets_of
from scouting_sr.schemas import limits
from scouting_sr.schemas.errors import DataError


class Column(NamedTuple):
    values: Array
    offsets: Array | None
    """None for one value per event."""


@dataclass(frozen=True)
class Chunk:
    """Some branches of the entries from `first` on, in the file named `source`."""

    source: str
    first: int
    size: int
    columns: Mapping[str, Column]

    def pieces(self, size: int) -> Iterator["Chunk"]:
        for start in range(0, self.size, size):
            stop = min(start + size, self.size)
            columns = {name: _sliced(column, start, stop) for name, column in self.columns.items()}
            yield Chunk(self.source, self.first + start, stop - start, columns)


def _sliced(column: Column, start: int, stop: int) -> Column:
    if column.offsets is None:
        return Column(column.values[start:stop], None)
    bounds = column.offsets[start : stop + 1]
    return Column(column.values[bounds[0] : bounds[-1]], bounds - bounds[0])


def field_paths(fields: Mapping[str, list[str]]) -> dict[str, tuple[str, ...]]:
    """Branch names for nested records: the field `pt` of `X` can be read as `X_pt` or as `X.pt`."""
    paths: dict[str, tuple[str, ...]] = {}
    for outer, inner in fields.items():
        paths |= {f"{outer}{mark}{name}": (outer, name) for name in inner for mark in "_."}
    return paths | {outer: (outer,) for outer, inner in fields.items() if not inner}


def to_column(source: str, name: str, array: Any) -> Column:
    """Flatten an awkward array with one number, or one list of numbers, per event. Nulls become NaN."""
    node = array.layout
    if isinstance(node, ak.contents.ListOffsetArray) and _plain(node.content) and not node.parameter("__array__"):
        bounds = np.asarray(node.offsets.data, np.int64)
        column = Column(np.asarray(node.content.data)[bounds[0] : bounds[-1]], bounds - bounds[0])
    elif _plain(node):
        column = Column(np.asarray(node.data), None)
    elif array.ndim > 2 or array.fields:
        column = Column(np.empty(0, object), None)
    else:
        flat = ak.to_numpy(ak.flatten(array) if array.ndim == 2 else array)
        values = np.where(flat.mask, np.nan, flat.data) if np.ma.is_masked(flat) else np.ma.getdata(flat)
        column = Column(values, offsets_of(ak.to_numpy(ak.fill_none(ak.num(array), 0))) if array.ndim == 2 else None)
    if column.values.dtype.kind not in "biuf":
        raise DataError(
            f"{source}: the branch {name} holds {array.type.content}.",
            "A field needs one number, or one list of numbers, per entry. Use another branch in the layout.",
        )
    if column.offsets is not None and (rows := np.diff(column.offsets).max(initial=0)) > limits.ROWS_PER_EVENT:
        raise DataError(
            f"{source}: the branch {name} has {rows:,} values in one entry; the limit is {limits.ROWS_PER_EVENT:,}.",
            "Check that an entry is one event.",
        )
    return column


def _plain(node: Any) -> bool:
    return isinstance(node, ak.contents.NumpyArray) and len(node.shape) == 1
