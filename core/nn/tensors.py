"""Choose the torch device, and convert batches between numpy arrays and torch tensors.

A `Batch` holds some objects as flat columns: the network's `inputs`, the `labels` to learn, and `meta`, which has the
event weights and identifiers. Its offsets say which particles belong to which object. `Batch.mapped(f, g)` applies f to
every column and g to all offsets. Training and inference both use these helpers.
"""

from collections.abc import Sequence

import numpy as np
import torch

from scouting_sr.core.interfaces.tables import MATCHED, Array, Batch, Columns
from scouting_sr.schemas.errors import UsageError

CPU = torch.device("cpu")


def choose_device(name: str) -> torch.device:
    """Return the device that `--device` names. "auto" takes a GPU if there is one."""
    name = name.strip().lower()
    available = ["cpu"]
    if torch.cuda.is_available():
        available += ["cuda", *(f"cuda:{number}" for number in range(torch.cuda.device_count()))]
    if name == "auto":
        return torch.device("cuda" if "cuda" in available else "cpu")
    if name not in available:
        raise UsageError(f"The device '{name}' is not available.", f"Choose from: auto, {', '.join(available)}.")
    return torch.device(name)


def to_tensors(batch: Batch, device: torch.device = CPU) -> Batch:
    """Return a batch of arrays as tensors on `device`, keeping of its `meta` only the event weights and "matched".

    Offsets stay on the CPU, so that slicing never waits for the device.
    """
    meta = {name: column for name, column in batch.meta.items() if name in ("weight", MATCHED)}
    return Batch(batch.inputs, batch.labels, meta).mapped(lambda column: _tensor(column).to(device), _tensor)


def to_arrays(batch: Batch) -> Batch:
    """Return a batch of tensors as numpy arrays."""
    return batch.mapped(lambda tensor: tensor.cpu().numpy(), lambda tensor: tensor.numpy())


def joined(batches: Sequence[Batch]) -> Batch:
    """Concatenate batches of tensors, on their device."""
    return Batch.concatenate(batches, torch).mapped(lambda column: column, torch.as_tensor)


def picked(batch: Batch, rows: Array | slice) -> Batch:
    """Return the objects at the positions `rows` of a batch of tensors.

    The rows of their particles are worked out on the CPU, so this never waits for a GPU.
    """

    def pick(columns: Columns, chosen: Array) -> Columns:
        if not columns:
            return {}
        device = next(iter(columns.values())).device
        indices = torch.from_numpy(chosen).to(device, non_blocking=True)
        return {name: column.index_select(0, indices) for name, column in columns.items()}

    if isinstance(rows, slice):
        return batch.take(rows)
    with_numpy_offsets = batch.mapped(lambda column: column, np.asarray)
    selected = with_numpy_offsets.take(rows, pick)
    return selected.mapped(lambda column: column, _tensor)


def size_of(batch: Batch) -> int:
    """Return the size of a batch's columns in bytes."""
    groups = [*(table.columns for table in batch.inputs.values()), *batch.labels.values(), batch.meta]
    return sum(column.nbytes for columns in groups for column in columns.values())


def _tensor(array: Array) -> torch.Tensor:
    """Return the array as a tensor. It is copied only if it is not C-contiguous ("C") and writeable ("W")."""
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))
