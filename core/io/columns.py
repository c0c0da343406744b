"""Branches as flat numpy arrays, whatever held them."""

from collections.abc import Mapping, Sequence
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

    @property
    def entries(self) -> int:
        return len(self.values) if self.offsets is None else len(self.offsets) - 1

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + (0 if self.offsets is None else self.offsets.itemsize * self.entries)

    def sliced(self, start: int, stop: int) -> "Column":
        """Return the entries from `start` to `stop`, without copying their values."""
        if self.offsets is None:
            return Column(self.values[start:stop], None)
        bounds = self.offsets[start : stop + 1]
        return Column(self.values[bounds[0] : bounds[-1]], bounds - bounds[0])

    def equals(self, other: "Column") -> bool:
        if self.offsets is None or other.offsets is None:
            same_shape = self.offsets is other.offsets
        else:
            same_shape = np.array_equal(self.offsets, other.offsets)
        return same_shape and np.array_equal(self.values, other.values, equal_nan=True)


@dataclass(frozen=True)
class Chunk:
    """Some branches of the entries from `first` on, in the file named `source`."""

    source: str
    first: int
    size: int
    columns: Mapping[str, Column]


def joined(columns: Sequence[Column]) -> Column:
    """Return consecutive parts of one branch as a single column."""
    if len(columns) == 1:
        return columns[0]
    values = np.concatenate([column.values for column in columns])
    counts = [column.offsets[1:] - column.offsets[:-1] for column in columns if column.offsets is not None]
    return Column(values, offsets_of(np.concatenate(counts)) if counts else None)


def to_column(source: str, name: str, array: Any) -> Column:
    """Flatten an awkward array with one number, or one list of numbers, per event. Nulls become NaN."""
    node = array.layout
    if isinstance(node, ak.contents.ListOffsetArray) and _plain(node.content) and not node.parameter("__array__"):
        bounds = np.asarray(node.offsets.data, np.int64)
        column = Column(np.asarray(node.content.data)[bounds[0] : bounds[-1]], bounds - bounds[0])
    elif _plain(node):
        column = Column(np.asarray(node.data), None)
    elif array.ndim > 2 or array.fields:
        raise not_numbers(source, name, str(array.type.content))
    else:
        flat = ak.to_numpy(ak.flatten(array) if array.ndim == 2 else array)
        values = np.ma.getdata(flat)
        if np.ma.is_masked(flat) and values.dtype.kind in "biuf":
            values = np.where(flat.mask, np.nan, values)
        column = Column(values, offsets_of(list_lengths(array)) if array.ndim == 2 else None)
    if column.values.dtype.kind not in "biuf":
        raise not_numbers(source, name, str(array.type.content))
    return column


def list_lengths(array: Any) -> Array:
    """Return the length of each list of an awkward array. A null list is empty."""
    return np.asarray(ak.to_numpy(ak.fill_none(ak.num(array), 0)))


def _plain(node: Any) -> bool:
    return isinstance(node, ak.contents.NumpyArray) and len(node.shape) == 1


def not_numbers(source: str, name: str, typename: str) -> DataError:
    """Return the error for a branch of strings, objects or nested lists."""
    return DataError(
        f"{source}: the branch {name} holds {typename}.",
        "A field needs one number, or one list of numbers, per entry. Use another branch in the layout.",
    )


def refuse_long_lists(source: str, name: str, lengths: Array) -> None:
    longest = lengths.max(initial=0)
    if longest > limits.ROWS_PER_EVENT:
        raise DataError(
            f"{source}: the branch {name} has {longest:,} values in one entry; the limit is {limits.ROWS_PER_EVENT:,}.",
            "Check that an entry is one event.",
        )
