"""Run a trained model (a `Predictor`) on a batch of any size, and check whether two sets of its outputs agree.

`predict` cuts the batch into pieces, which the CPU's threads work on side by side. `agree` is used to check that an
exported or reloaded model gives the same outputs as the original.
"""

import functools
import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from scouting_sr.core.interfaces.predictor import Predictor
from scouting_sr.core.interfaces.tables import OBJECTS, OUTPUT_FLAGS, Array, Batch, Columns, Table, concatenate
from scouting_sr.core.nn.tensors import to_tensors

_ROWS_PER_PIECE = {"cpu": 40_000, "cuda": 262_144}
"""Objects plus particles in one call: enough to outweigh torch's overhead, and on a CPU few enough to fit the cache."""

_USUAL_TOLERANCE = 1e-3
_LARGEST_TOLERANCE = 0.1
_OUTLIER_SHARE = 1e-3


def model_inputs(predictor: Predictor, batch: Batch) -> Batch:
    """Return a batch with only the columns that the predictor reads."""
    tables = {}
    for name, fields in predictor.inputs.items():
        table = batch.inputs[name]
        tables[name] = Table({field: table[field] for field in fields}, table.offsets, table.parent)
    return Batch(tables)


def agree(disagreement: Array) -> bool:
    """Return whether two ways to compute a model's outputs agree.

    `disagreement` is each row's difference, in units of the output's typical spread. It must be within 0.1 for all
    rows, and within 0.001 for all but one row or 0.1% of them. A few larger differences are allowed because rounding
    can change which of two almost equally distant particles counts as a neighbour.
    """
    n_outliers = np.count_nonzero(disagreement > _USUAL_TOLERANCE)
    allowed_outliers = max(1, _OUTLIER_SHARE * len(disagreement))
    return bool(np.all(disagreement <= _LARGEST_TOLERANCE) and n_outliers <= allowed_outliers)


@functools.cache
def _thread_pool(threads: int) -> ThreadPoolExecutor:
    """Return a thread pool in which torch runs single-threaded, since one operation is too short to be shared."""
    pool = ThreadPoolExecutor(threads)
    all_started = threading.Barrier(threads)

    def start(_: int) -> None:
        # On first use in a thread, torch copies the process's thread count. Trigger that now, before setting ours.
        torch.get_num_threads()
        torch.set_num_threads(1)
        all_started.wait()  # This makes every thread of the pool run `start` exactly once.

    list(pool.map(start, range(threads)))
    torch.set_num_threads(threads)
    return pool


# A forked process inherits the cached pool but not its threads, so it must make a new one.
os.register_at_fork(after_in_child=_thread_pool.cache_clear)


def predict(predictor: Predictor, batch: Batch, device: torch.device) -> Columns:
    """Return the predictor's outputs as arrays. "flags" holds the `Flag` bits of both the model and the batch."""
    if not len(batch) or not predictor.outputs:
        flags = batch.meta.get("flags", np.zeros(len(batch))).astype(OUTPUT_FLAGS)
        return {name: np.zeros(0, np.float32) for name in predictor.outputs} | {"flags": flags}
    inputs = model_inputs(predictor, batch)
    pieces = _split(inputs, len(batch), _ROWS_PER_PIECE[device.type])
    tensors = to_tensors(inputs, device)

    def predict_piece(rows: slice) -> Columns:
        with torch.inference_mode():
            return {name: column.cpu().numpy() for name, column in predictor(tensors.take(rows).inputs).items()}

    threads = torch.get_num_threads()
    # A single piece goes to the pool too. Split among threads, some operations would round differently.
    in_parallel = device.type == "cpu" and threads > 1
    map_pieces = _thread_pool(threads).map if in_parallel else map
    outputs = concatenate(list(map_pieces(predict_piece, pieces)))
    return outputs | {"flags": outputs["flags"].astype(OUTPUT_FLAGS) | batch.meta.get("flags", 0)}


def _split(batch: Batch, n_objects: int, rows_per_piece: int) -> list[slice]:
    """Cut the objects into slices with about `rows_per_piece` rows each, counting objects and their particles."""
    particles_before = sum(table.offsets for table in batch.inputs.values() if table.parent == OBJECTS)
    rows_before = np.arange(n_objects + 1) + particles_before
    starts = np.searchsorted(rows_before, np.arange(0, rows_before[-1], rows_per_piece))
    bounds = np.unique(np.append(starts, n_objects)).tolist()
    return [slice(start, stop) for start, stop in itertools.pairwise(bounds)]
