"""`Packing`, which says how clouds of different sizes are laid end to end in one tensor, with no padding.

A cloud is the set of particles or hits of one object. The networks and the functions in `operations` take a `Packing`
beside each tensor that has a row for each particle.
"""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from scouting_sr.core.interfaces.tables import Table

INDEX_TYPES = (torch.int32, torch.int64)


class Packing:
    """Says which rows of a tensor belong to which cloud. A cloud is the set of particles, or hits, of one object.

    Args:
        offsets: (clouds + 1,) integers on the CPU. Cloud c has the rows from `offsets[c]` up to `offsets[c + 1]`.
        rows: the number of rows of all clouds together.
        device: the device of the tensors whose rows are described.

    Attributes:
        offsets: the offsets on `device`.
        host: the offsets on the CPU, so that sizes are known without waiting for a GPU.
        rows: the number of rows.
        clouds: the number of clouds.

    Example:
        >>> import torch
        >>> import scouting_sr as sr
        >>> packing = sr.networks.Packing(torch.tensor([0, 2, 2, 3]), 3, torch.device("cpu"))
        >>> packing.counts.tolist(), packing.owners.tolist()
        ([2, 0, 1], [0, 0, 2])
    """

    def __init__(self, offsets: Tensor, rows: int, device: torch.device) -> None:
        if not torch.compiler.is_exporting():
            offsets = _checked_offsets(offsets, rows)
        self.host = offsets
        self.offsets = offsets.to(device, non_blocking=True)
        self.rows = rows
        self.clouds = offsets.shape[0] - 1

    @classmethod
    def of(cls, table: Table) -> "Packing":
        """Return the packing of a table of tensors that has offsets, such as a batch's particles."""
        column = next(iter(table.columns.values()))
        return cls(table.offsets, column.shape[0], column.device)

    @classmethod
    def of_counts(cls, counts: Tensor, device: torch.device) -> "Packing":
        """Return the packing of clouds with these numbers of rows. `counts` is (clouds,), on the CPU."""
        offsets = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
        rows: int = offsets[-1].item()  # type: ignore[assignment]
        torch._check(rows >= 0)  # An ONNX export sees no value here, so it must be told the range.
        return cls(offsets, rows, device)

    @cached_property
    def counts(self) -> Tensor:
        """The number of rows of each cloud, as (clouds,)."""
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def owners(self) -> Tensor:
        """The cloud of each row, as (rows,)."""
        # A row's cloud is the number of clouds that end before it.
        clouds_ending = self.offsets.new_zeros(self.rows + 1)
        clouds_ending = clouds_ending.scatter_add(0, self.offsets[1:], torch.ones_like(self.counts))
        return clouds_ending.cumsum(0)[:-1]

    @cached_property
    def pairs(self) -> tuple[Tensor, Tensor]:
        """The first and the second row of every ordered pair within a cloud, sorted by the first and then the second.

        Each row is also paired with itself, so a cloud of n rows has n * n pairs.
        """
        pairs_by_row = Packing.of_counts(self.counts[self.owners].cpu(), self.offsets.device)
        first = pairs_by_row.owners
        # As the number of the pair counts up from a row's first pair, `second` counts up from its cloud's first row.
        shift = self.offsets[self.owners] - pairs_by_row.offsets[:-1]
        second = shift[first] + torch.arange(pairs_by_row.rows, device=shift.device)
        return first, second

    def widest(self, least: int) -> int:
        """Return the number of rows of the largest cloud, or `least` if that is more."""
        sizes = torch.cat([self.host[1:] - self.host[:-1], self.host.new_full((1,), least)])
        largest: int = sizes.max().item()  # type: ignore[assignment]
        torch._check(largest >= least)  # An ONNX export sees no value here, so it must be told the range.
        return largest


def _checked_offsets(offsets: Tensor, rows: int) -> Tensor:
    """Check the offsets and return a copy, so that a later change to the original cannot mislead a compiled loop."""
    if not isinstance(offsets, Tensor) or offsets.dtype not in INDEX_TYPES:
        given_type = offsets.dtype if isinstance(offsets, Tensor) else type(offsets).__name__
        raise TypeError(f"The offsets must be a tensor of int32 or int64, not {given_type}.")
    if not offsets.is_cpu:
        raise ValueError(f"The offsets must be on the CPU, not on {offsets.device}.")
    values = offsets.numpy().astype(np.int64)
    if values.ndim != 1 or values.size == 0:
        raise ValueError(f"The offsets must have the shape (clouds + 1,), not {values.shape}.")
    if values[0] != 0 or values[-1] != rows:
        raise ValueError(f"The offsets run from {values[0]} to {values[-1]}, but the rows run from 0 to {rows}.")
    if (values[1:] < values[:-1]).any():
        raise ValueError("The offsets decrease, so a cloud would have a negative number of rows.")
    return torch.from_numpy(values)
