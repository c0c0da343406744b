"""Checks of the arguments of the operations. The compiled loops and the Triton kernels check nothing themselves.

While a model is exported, sizes are symbols and tensors have no values, so nothing is checked.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from scouting_sr.core._util.jit import compiled
from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.nn._kernels.lanes import item
from scouting_sr.core.nn._kernels.packing import INDEX_TYPES, Packing


def shape(name: str, tensor: Tensor, *sizes: int | None) -> None:
    """Require these sizes, where None stands for any."""
    if torch.compiler.is_exporting():
        return
    found = tensor.shape
    fits = len(found) == len(sizes)
    for size, wanted in zip(found, sizes, strict=False):
        fits = fits and (wanted is None or size == wanted)
    if not fits:
        expected = ", ".join("any" if size is None else str(size) for size in sizes)
        raise ValueError(f"`{name}` has the shape {tuple(found)}, but it must have the shape ({expected}).")


def packed(name: str, tensor: Tensor, packing: Packing) -> None:
    """Require a matrix with the rows of `packing`, on its device."""
    shape(name, tensor, packing.rows, None)
    same_device(name, tensor, packing.offsets)


def same_device(name: str, tensor: Tensor, other: Tensor) -> None:
    if tensor.device != other.device:
        raise ValueError(f"`{name}` is on the device {tensor.device}, but another argument is on {other.device}.")


def index_type(name: str, rows: Tensor) -> None:
    if rows.dtype not in INDEX_TYPES:
        raise TypeError(f"`{name}` holds row numbers, so its type must be int32 or int64, not {rows.dtype}.")


def row_numbers(name: str, rows: Tensor, size: int, values: Tensor, *, padded: bool = False) -> None:
    """Require numbers of rows among `size`, on the device of `values`. If `padded`, -1 stands for no row."""
    if torch.compiler.is_exporting():
        return
    index_type(name, rows)
    same_device(name, rows, values)
    lowest = -1 if padded else 0
    if rows.is_cpu:
        inside: bool | Tensor = _all_between(rows.contiguous().numpy(), lowest, size)
    else:
        inside = ((rows >= lowest) & (rows < size)).all()
    _require(inside, lambda: f"`{name}` holds a row number that is out of range: there are {size} rows.")


def within_clouds(name: str, rows: Tensor, packing: Packing) -> None:
    """Require that each point's neighbours are in its own cloud."""
    if torch.compiler.is_exporting():
        return
    starts = packing.offsets[packing.owners, None]
    ends = packing.offsets[packing.owners + 1, None]
    inside = ((rows == -1) | ((rows >= starts) & (rows < ends))).all()
    _require(inside, lambda: f"`{name}` gives a point a neighbour that is not in the point's own cloud.")


def _require(condition: bool | Tensor, message: Callable[[], str]) -> None:
    if isinstance(condition, Tensor) and not condition.is_cpu:
        # Reading the answer would make the CPU wait. Like torch's own index checks, this one fails on the device.
        torch._assert_async(condition, message())
    elif not condition:
        raise IndexError(message())


def is_neighbour_table(rows: Tensor, offsets: Tensor) -> bool:
    """Whether `rows` is as the compiled loops need it: on the CPU, with rows of the point's own cloud and then -1."""
    if not rows.is_cpu or rows.shape[1] == 0:
        return False
    return _is_neighbour_table(rows.contiguous().numpy(), offsets.numpy())


@compiled()
def _all_between(rows: Array, lowest: int, size: int) -> bool:
    outside = False
    for at in range(rows.size):  # With no early exit, the loop is vectorised.
        outside |= (item(rows, at) < lowest) | (item(rows, at) >= size)
    return not outside


@compiled(inline="always")
def _resumes(rows: Array, at: int) -> bool:
    resumes: bool = (item(rows, at - 1) < 0) & (item(rows, at) >= 0)
    return resumes


@compiled()
def _is_neighbour_table(rows: Array, offsets: Array) -> bool:
    width, outside = rows.shape[1], False
    for cloud in range(len(offsets) - 1):
        # In the table's own type, which is usually int32, twice as many fit a register.
        start, end = rows.dtype.type(offsets[cloud]), rows.dtype.type(offsets[cloud + 1])
        for at in range(offsets[cloud] * width, offsets[cloud + 1] * width):
            row = item(rows, at)
            outside |= (row != -1) & ((row < start) | (row >= end))
    # Read as one long list, the table may go from -1 to a row only where a new point starts.
    resumed = np.int32(0)
    for at in range(1, rows.size):
        resumed = np.int32(resumed + _resumes(rows, at))
    for at in range(width, rows.size, width):
        resumed = np.int32(resumed - _resumes(rows, at))
    return not outside and resumed == 0
