"""`Column` and `Chunk`: branches as flat numpy arrays, the form in which every file format delivers them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from scouting_sr.core.interfaces.tables import Array, offsets_of
from scouting_sr.schemas import limits
from scouting_sr.schemas.errors import DataError

_NUMBER_KINDS = "biuf"
"""numpy's codes for booleans, signed and unsigned integers, and floats."""


class Column(NamedTuple):
    """Consecutive entries of one branch.

    Attributes:
        values: the values of all entries, one after another.
        offsets: entry i has `values[offsets[i] : offsets[i + 1]]`. It is None for a branch with one value per entry.
    """

    values: Array
    offsets: Array | None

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
        """Return whether both have the same entries. NaN counts as equal to NaN."""
        if self.offsets is None or other.offsets is None:
            same_shape = self.offsets is other.offsets
        else:
            same_shape = np.array_equal(self.offsets, other.offsets)
        return same_shape and np.array_equal(self.values, other.values, equal_nan=True)


@dataclass(frozen=True)
class Chunk:
    """Some branches of consecutive entries of a file.

    Attributes:
        source: the file's name, for messages.
        first: the position of the first entry in the file.
        size: the number of entries.
        columns: the branches, by name.
    """

    source: str
    first: int
    size: int
    columns: Mapping[str, Column]


def joined(columns: Sequence[Column]) -> Column:
    """Concatenate columns that hold consecutive entries of one branch."""
    if len(columns) == 1:
        return columns[0]
    values = np.concatenate([column.values for column in columns])
    counts = [column.offsets[1:] - column.offsets[:-1] for column in columns if column.offsets is not None]
    return Column(values, offsets_of(np.concatenate(counts)) if counts else None)


def to_column(source: str, name: str, array: Any) -> Column:
    """Flatten an awkward array with one number, or one list of numbers, per event. Nulls become NaN.

    Any other array raises DataError. `source` and `name` are the names of the file and the branch, for that message.
    """
    column = _view_as_column(array.layout)
    if column is None and array.ndim <= 2 and not array.fields:
        column = _copy_to_column(array)
    if column is None or column.values.dtype.kind not in _NUMBER_KINDS:
        raise not_numbers(source, name, str(array.type.content))
    return column


def _view_as_column(node: Any) -> Column | None:
    """Return a column that shares the buffers of an awkward array's `.layout`, or None if a copy is needed."""
    if _is_flat_numbers(node):
        return Column(np.asarray(node.data), None)
    # awkward stores strings as lists of bytes, and marks them with the parameter "__array__".
    is_list = isinstance(node, ak.contents.ListOffsetArray) and not node.parameter("__array__")
    if is_list and _is_flat_numbers(node.content):
        bounds = np.asarray(node.offsets.data, np.int64)
        return Column(np.asarray(node.content.data)[bounds[0] : bounds[-1]], bounds - bounds[0])
    return None


def _copy_to_column(array: Any) -> Column:
    """Copy an awkward array of values or of lists into a column. This also works after a selection, or with nulls."""
    is_list = array.ndim == 2
    masked_values = ak.to_numpy(ak.flatten(array) if is_list else array)
    values = np.ma.getdata(masked_values)
    if np.ma.is_masked(masked_values) and values.dtype.kind in _NUMBER_KINDS:
        values = np.where(masked_values.mask, np.nan, values)
    return Column(values, offsets_of(list_lengths(array)) if is_list else None)


def list_lengths(array: Any) -> Array:
    """Return the length of each list of an awkward array. A null list is empty."""
    return np.asarray(ak.to_numpy(ak.fill_none(ak.num(array), 0)))


def _is_flat_numbers(node: Any) -> bool:
    return isinstance(node, ak.contents.NumpyArray) and len(node.shape) == 1


def not_numbers(source: str, name: str, typename: str) -> DataError:
    """Return the error for a branch of strings, objects or nested lists."""
    return DataError(
        f"{source}: the branch {name} holds {typename}.",
        "A field needs one number, or one list of numbers, per entry. Use another branch in the layout.",
    )


def refuse_long_lists(source: str, name: str, lengths: Array) -> None:
    """Raise if an entry of a branch has more values than an event can reasonably have."""
    longest = lengths.max(initial=0)
    if longest > limits.ROWS_PER_EVENT:
        raise DataError(
            f"{source}: the branch {name} has {longest:,} values in one entry; the limit is {limits.ROWS_PER_EVENT:,}.",
            "Check that an entry is one event.",
        )
