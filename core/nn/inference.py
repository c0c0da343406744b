"""Running a predictor on a batch of any size."""

import functools
import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from scouting_sr.core.interfaces.predictor import Predictor
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Columns, Table, concatenate
from scouting_sr.core.nn.tensors import to_tensors

_ROWS = {"cpu": 40_000, "cuda": 262_144}
"""Rows per call: enough to hide the cost of calling torch, and on a CPU few enough to stay in the cache."""


def model_inputs(predictor: Predictor, batch: Batch) -> Batch:
    """Just the columns that the predictor reads."""
    tables = {name: (batch.inputs[name], fields) for name, fields in predictor.inputs.items()}
    return Batch({name: Table({f: t[f] for f in fields}, t.offsets, t.parent) for name, (t, fields) in tables.items()})


def agree(disagreement: Array) -> bool:
    """Two routes to one result agree within 0.001, apart from the odd near-tie between neighbours, within 0.1."""
    return bool(
        np.all(disagreement <= 0.1) and np.count_nonzero(disagreement > 1e-3) <= max(1, 1e-3 * len(disagreement))
    )


@functools.cache
def _crew(threads: int) -> ThreadPoolExecutor:
    """Threads that each take whole pieces. The operations are too short to be shared out one by one."""
    crew, started = ThreadPoolExecutor(threads), threading.Barrier(threads)

    def start(_: int) -> None:
        torch.get_num_threads()  # A thread takes the process's setting when it first asks, which would undo ours.
        torch.set_num_threads(1)
        started.wait()

    list(crew.map(start, range(threads)))
    torch.set_num_threads(threads)
    return crew


os.register_at_fork(after_in_child=_crew.cache_clear)


def predict(predictor: Predictor, batch: Batch, device: torch.device) -> Columns:
    """The outputs, and "flags" with both the predictor's cautions and those in the batch's `meta`."""
    if not len(batch) or not predictor.outputs:
        flags = batch.meta.get("flags", np.zeros(len(batch), np.uint8))
        return {name: np.zeros(0, np.float32) for name in predictor.outputs} | {"flags": flags}
    inputs = model_inputs(predictor, batch)
    work = np.arange(len(batch) + 1) + sum(table.offsets for table in inputs.inputs.values() if table.parent == OBJECTS)
    bounds = np.unique(
        np.append(np.searchsorted(work, np.arange(0, work[-1], _ROWS[device.type])), len(batch))
    ).tolist()
    tensors = to_tensors(inputs, device)

    def of_piece(rows: slice) -> Columns:
        with torch.inference_mode():
            return {name: column.cpu().numpy() for name, column in predictor(tensors.take(rows).inputs).items()}

    pieces, threads = list(itertools.starmap(slice, itertools.pairwise(bounds))), torch.get_num_threads()
    share = _crew(threads).map if device.type == "cpu" and min(len(pieces), threads) > 1 else map
    outputs = concatenate(list(share(of_piece, pieces)))
    return outputs | {"flags": outputs["flags"].astype(np.uint8) | batch.meta.get("flags", 0)}
