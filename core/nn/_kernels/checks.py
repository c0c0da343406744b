"""Checks of the arguments of the functions in `operations`.

The compiled loops and the GPU kernels check nothing themselves, so a wrong row number would corrupt memory. A cloud is
the set of particles of one object, and a `Packing` says which rows belong to which cloud. A neighbour table is
(points, k), and lists the rows of each point's neighbours, padded with -1.

`name` is always the argument's name, for the error message. While a model is exported to ONNX, sizes are symbols and
tensors have no values, so neither sizes nor values are checked.
"""

import numpy as np
import torch
from torch import Tensor

from scouting_sr.core._util.jit import compiled
from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.nn._kernels.packing import INDEX_TYPES, Packing
from scouting_sr.core.nn._kernels.simd import element


def shape(name: str, tensor: Tensor, *sizes: int | None) -> None:
    """Require a tensor with these sizes, where None stands for any size."""
    if torch.compiler.is_exporting():
        return
    actual_sizes = tensor.shape
    fits = len(actual_sizes) == len(sizes)
    for actual, wanted in zip(actual_sizes, sizes, strict=False):
        fits = fits and (wanted is None or actual == wanted)
    if not fits:
        expected = ", ".join("any" if size is None else str(size) for size in sizes)
        raise ValueError(f"`{name}` has the shape {tuple(actual_sizes)}, but it must have the shape ({expected}).")


def packed(name: str, tensor: Tensor, packing: Packing) -> None:
    """Require a matrix with as many rows as `packing` has, on its device."""
    shape(name, tensor, packing.rows, None)
    same_device(name, tensor, packing.offsets)


def same_device(name: str, tensor: Tensor, other: Tensor) -> None:
    """Require that `tensor` is on the device of `other`."""
    if tensor.device != other.device:
        raise ValueError(f"`{name}` is on the device {tensor.device}, but another argument is on {other.device}.")


def index_type(name: str, rows: Tensor) -> None:
    """Require a type that can hold row numbers."""
    if rows.dtype not in INDEX_TYPES:
        raise TypeError(f"`{name}` holds row numbers, so its type must be int32 or int64, not {rows.dtype}.")


def row_numbers(name: str, rows: Tensor, size: int, values: Tensor, *, padded: bool = False) -> None:
    """Require row numbers below `size`, on the device of `values`. If `padded`, -1 is allowed, and means no row."""
    if torch.compiler.is_exporting():
        return
    index_type(name, rows)
    same_device(name, rows, values)
    lowest = -1 if padded else 0
    if rows.is_cpu:
        in_range: bool | Tensor = _all_in_range(rows.contiguous().numpy(), lowest, size)
    else:
        in_range = ((rows >= lowest) & (rows < size)).all()
    _require(in_range, f"`{name}` holds a row number that is out of range: there are {size} rows.")


def pairs(first: Tensor, second: Tensor, first_values: Tensor, second_values: Tensor) -> None:
    """Require two equally long lists, of rows of `first_values` and of rows of `second_values`."""
    shape("first", first, None)
    shape("second", second, first.shape[0])
    same_device("second", second, first)
    row_numbers("first", first, first_values.shape[0], first_values)
    row_numbers("second", second, second_values.shape[0], second_values)


def within_clouds(name: str, rows: Tensor, packing: Packing) -> None:
    """Require that each point's neighbours are in its own cloud."""
    if torch.compiler.is_exporting():
        return
    cloud_start = packing.offsets[packing.owners, None]
    cloud_end = packing.offsets[packing.owners + 1, None]
    is_allowed = (rows == -1) | ((rows >= cloud_start) & (rows < cloud_end))
    _require(is_allowed.all(), f"`{name}` gives a point a neighbour that is not in the point's own cloud.")


def _require(condition: bool | Tensor, message: str) -> None:
    """Raise an IndexError unless the condition holds."""
    if isinstance(condition, Tensor) and not condition.is_cpu:
        # Reading the answer would make the CPU wait. Like torch's own index checks, this one fails on the device.
        torch._assert_async(condition, message)
    elif not condition:
        raise IndexError(message)


def is_neighbour_table(rows: Tensor, offsets: Tensor) -> bool:
    """Return whether `rows` is on the CPU, keeps each point's neighbours in its cloud, and has every -1 last."""
    if not rows.is_cpu or rows.shape[1] == 0:
        return False
    return _is_neighbour_table(rows.contiguous().numpy(), offsets.numpy())


# The loops below never stop early, and use | and & for "or" and "and". With no branch, numba can vectorise them.


@compiled()
def _all_in_range(rows: Array, lowest: int, size: int) -> bool:
    any_outside = False
    for index in range(rows.size):
        row = element(rows, index)
        any_outside |= (row < lowest) | (row >= size)
    return not any_outside


@compiled(inline="always")
def _is_row_after_gap(rows: Array, index: int) -> bool:
    """Return whether the flattened table goes from -1 to a row at this index."""
    is_after_gap: bool = (element(rows, index - 1) < 0) & (element(rows, index) >= 0)
    return is_after_gap


@compiled()
def _is_neighbour_table(rows: Array, offsets: Array) -> bool:
    k = rows.shape[1]
    any_outside = False
    for cloud in range(len(offsets) - 1):
        # In the table's own type, which is usually int32, twice as many numbers fit in a register.
        start = rows.dtype.type(offsets[cloud])
        end = rows.dtype.type(offsets[cloud + 1])
        for index in range(offsets[cloud] * k, offsets[cloud + 1] * k):
            row = element(rows, index)
            any_outside |= (row != -1) & ((row < start) | (row >= end))

    # A row may follow -1 only where the next point's list starts. So count all such rows, and subtract those.
    n_misplaced = np.int32(0)
    for index in range(1, rows.size):
        n_misplaced = np.int32(n_misplaced + _is_row_after_gap(rows, index))
    for index in range(k, rows.size, k):
        n_misplaced = np.int32(n_misplaced - _is_row_after_gap(rows, index))
    return not any_outside and n_misplaced == 0
