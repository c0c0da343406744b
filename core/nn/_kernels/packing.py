"""Clouds packed end to end, with no padding."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from scouting_sr.core.interfaces.tables import Table

INDEX_TYPES = (torch.int32, torch.int64)


class Packing:
    """Cloud c holds the rows `offsets[c]` to `offsets[c + 1]` of tensors on `device`.

    `host` stays on the CPU, so that sizes are known without waiting for the device.
    """

    def __init__(self, offsets: Tensor, rows: int, device: torch.device) -> None:
        if not torch.compiler.is_exporting():
            offsets = _checked_offsets(offsets, rows)
        self.host, self.rows = offsets, rows
        self.offsets = offsets.to(device, non_blocking=True)
        self.clouds = offsets.shape[0] - 1

    @cached_property
    def counts(self) -> Tensor:
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def owners(self) -> Tensor:
        """The cloud of each row."""
        starts = self.offsets.new_zeros(self.rows + 1)
        return starts.scatter_add(0, self.offsets[1:], torch.ones_like(self.counts)).cumsum(0)[:-1]

    @cached_property
    def pairs(self) -> tuple[Tensor, Tensor]:
        """The two rows of every ordered pair within a cloud, each row with itself included."""
        each = Packing.of_counts(self.counts[self.owners].cpu(), self.offsets.device)
        shift = self.offsets[self.owners] - each.offsets[:-1]
        return each.owners, shift[each.owners] + torch.arange(each.rows, device=shift.device)

    @classmethod
    def of(cls, table: Table) -> "Packing":
        column = next(iter(table.columns.values()))
        return cls(table.offsets, column.shape[0], column.device)

    @classmethod
    def of_counts(cls, counts: Tensor, device: torch.device) -> "Packing":
        """`counts` are on the CPU."""
        offsets = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
        rows: int = offsets[-1].item()  # type: ignore[assignment]
        torch._check(rows >= 0)
        return cls(offsets, rows, device)

    def widest(self, least: int) -> int:
        """The size of the largest cloud, or `least` if that is more."""
        sizes = torch.cat([self.host[1:] - self.host[:-1], self.host.new_full((1,), least)])
        width: int = sizes.max().item()  # type: ignore[assignment]
        torch._check(width >= least)
        return width


def _checked_offsets(offsets: Tensor, rows: int) -> Tensor:
    """Return a copy, which the compiled loops can trust whatever becomes of the original."""
    if not isinstance(offsets, Tensor) or offsets.dtype not in INDEX_TYPES:
        found = offsets.dtype if isinstance(offsets, Tensor) else type(offsets).__name__
        raise TypeError(f"The offsets must be a tensor of int32 or int64, not {found}.")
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
