"""Devices, and batches as tensors."""

from collections.abc import Sequence

import numpy as np
import torch

from scouting_sr.core.interfaces.tables import Array, Batch, Columns
from scouting_sr.schemas.errors import UsageError

CPU = torch.device("cpu")


def choose_device(name: str) -> torch.device:
    name = name.strip().lower()
    available = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
    available += [f"cuda:{number}" for number in range(torch.cuda.device_count() if "cuda" in available else 0)]
    if name == "auto":
        return torch.device("cuda" if "cuda" in available else "cpu")
    if name not in available:
        raise UsageError(f"The device '{name}' is not available.", f"Choose from: auto, {', '.join(available)}.")
    return torch.device(name)


def to_tensors(batch: Batch, device: torch.device = CPU) -> Batch:
    """Offsets stay on the CPU, so that slicing never waits for the device. Of `meta`, only the weights come along."""
    weights = {name: column for name, column in batch.meta.items() if name == "weight"}
    return Batch(batch.inputs, batch.labels, weights).mapped(lambda column: _tensor(column).to(device), _tensor)


def to_arrays(batch: Batch) -> Batch:
    return batch.mapped(lambda tensor: tensor.cpu().numpy(), lambda tensor: tensor.numpy())


def joined(batches: Sequence[Batch]) -> Batch:
    """Batches of tensors as one, on their device."""
    return Batch.concatenate(batches, torch).mapped(lambda column: column, torch.as_tensor)


def picked(batch: Batch, rows: Array | slice) -> Batch:
    """`Batch.take` for tensors. The rows are worked out on the CPU, so it never waits for the device."""

    def pick(columns: Columns, chosen: Array) -> Columns:
        indices = {
            c.device: torch.from_numpy(chosen).to(c.device, non_blocking=True) for c in list(columns.values())[:1]
        }
        return {name: column.index_select(0, indices[column.device]) for name, column in columns.items()}

    if isinstance(rows, slice):
        return batch.take(rows)
    return batch.mapped(lambda column: column, np.asarray).take(rows, pick).mapped(lambda column: column, _tensor)


def size_of(batch: Batch) -> int:
    """In bytes."""
    groups = [*(table.columns for table in batch.inputs.values()), *batch.labels.values(), batch.meta]
    return sum(column.nbytes for columns in groups for column in columns.values())


def _tensor(array: Array) -> torch.Tensor:
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))
