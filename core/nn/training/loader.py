"""Supply the training loop with batches from the training or the validation split of a dataset.

To encode objects is to do the work that does not depend on the trained weights, such as standardising the inputs. A
split is encoded once and kept if it fits the memory budget `data.memory_mb`. Otherwise it is "streamed": read and
encoded again in each epoch, one block (as many objects as are read from disk together) at a time.

A phase is one step of a model's training, with its own parameters and loss. It may learn from "synthetic" objects,
which it simulates on the fly, in place of the dataset.
"""

import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np
import torch

from scouting_sr.core._util.threads import prefetch
from scouting_sr.core.dataset.ondisk import BatchOnDisk
from scouting_sr.core.dataset.store import Block, Dataset
from scouting_sr.core.interfaces.predictor import Phase, Predictor, Synthetic
from scouting_sr.core.interfaces.tables import Array, Batch
from scouting_sr.core.nn.tensors import joined, picked, size_of, to_arrays, to_tensors

_BYTES_PER_MB = 2**20
_BLOCKS_PER_BUDGET = 8
"""The dataset is read in blocks of the memory budget divided by this. A streamed split is shuffled block by block."""
_SMALL_SET_BYTES = 16 << 20
"""Encoded objects of at most this size stay in the process's own memory."""
_MOST_SYNTHETIC_AT_ONCE = 8000
"""The most synthetic objects that are made in one call. The validation split has no more than this in all."""
_OBJECTS_AT_ONCE = {"cpu": 2048, "cuda": 32_768}
"""The number of objects that are encoded, or shuffled, in one go."""


def block_bytes(memory_mb: float) -> float:
    """Return the size of the blocks in which a dataset is read under the budget `data.memory_mb`."""
    return memory_mb * _BYTES_PER_MB / _BLOCKS_PER_BUDGET


class BatchLoader:
    """The batches of one split for one phase of training. `predictor` is the model that is trained.

    Encoded objects that fit the budget are kept. A GPU keeps them in its own memory. For the CPU, all but a small set
    go to a temporary file, which the operating system caches, so that the process does not grow with the sample.

    Attributes:
        size: the number of objects in one pass.
        streamed: whether each pass reads, or simulates, and encodes the objects anew.
    """

    def __init__(
        self, dataset: Dataset, split: str, predictor: Predictor, phase: Phase, memory_mb: float, device: torch.device
    ) -> None:
        self._dataset = dataset
        self._split = split
        self._phase = phase
        self._memory_mb = memory_mb
        self._device = device
        self._encoder = phase.encode or predictor.encode
        self._objects_at_once = _OBJECTS_AT_ONCE[device.type]
        self._kept: list[Batch | BatchOnDisk] = []
        self.size = self._count_objects()
        self.streamed = phase.synthetic is not None and split == "train"
        if not self.streamed:
            self._encode_and_keep()

    def batches(self, size: int, rng: np.random.Generator | None = None) -> Iterator[Batch]:
        """Yield one pass over the split in batches of at most `size` objects, shuffled if there is an `rng`."""
        blocks: Iterable[Batch | Block | BatchOnDisk] = self._kept
        if self.streamed:
            # The blocks are made in another thread, which needs a generator of its own.
            block_rng = rng.spawn(1)[0] if rng else None
            blocks = prefetch(self._raw_blocks(block_rng))
        for block in blocks:
            # Batches of equal size, so that the last of a block is not tiny.
            n_batches = math.ceil(len(block) / size)
            batch_size = math.ceil(len(block) / n_batches)
            # Several batches are fetched together, which is quicker.
            fetch_size = batch_size * max(self._objects_at_once // batch_size, 1)
            order = rng.permutation(len(block)) if rng else None
            for start in range(0, len(block), fetch_size):
                stop = min(start + fetch_size, len(block))
                rows = slice(start, stop) if order is None else order[start:stop]
                yield from self._encoded_rows(block, rows).pieces(batch_size)

    def _count_objects(self) -> int:
        """Return the number of objects in one pass. `phase.rows`, if given, selects which objects the phase uses."""
        synthetic = self._phase.synthetic
        if synthetic and self._split == "train":
            return synthetic.size
        if synthetic:
            # The validation sample is a third as large as the training sample, and never empty.
            return min(synthetic.size // 3 + 1, _MOST_SYNTHETIC_AT_ONCE)
        if self._phase.rows:
            return sum(len(block) for block in self._raw_blocks())
        return self._dataset.count(self._split, unpaired=self._phase.unpaired)

    def _encode_and_keep(self) -> None:
        """Encode the split and keep it, or set `streamed` if its first piece shows that it is too large."""
        pieces = (self._encode(piece) for block in self._raw_blocks() for piece in block.pieces(self._objects_at_once))
        first = next(pieces, None)
        if first is None:
            return
        expected_bytes = size_of(first) / len(first) * self.size
        every_piece = itertools.chain([first], pieces)
        if expected_bytes > self._most_bytes_kept():
            self.streamed = True
        elif self._device.type == "cpu" and expected_bytes > _SMALL_SET_BYTES:
            self._kept = [BatchOnDisk(map(to_arrays, every_piece))]
        else:
            self._kept = [joined(list(every_piece))]

    def _most_bytes_kept(self) -> float:
        """Return how large an encoded split may be. The training and the validation split get half the room each."""
        if self._device.type == "cpu":
            return self._memory_mb * _BYTES_PER_MB / 2
        free_bytes, _ = torch.cuda.mem_get_info(self._device)
        # Halved once more, because the pieces are held twice while they are joined.
        return free_bytes / 4

    def _raw_blocks(self, rng: np.random.Generator | None = None) -> Iterator[Batch | Block]:
        """Yield the objects that the phase learns from, before they are encoded. No block is empty."""
        synthetic = self._phase.synthetic
        is_wanted = self._phase.rows
        blocks: Iterator[Batch | Block]
        if synthetic:
            simulated = _synthetic_blocks(synthetic, self.size, self._split, rng)
            blocks = (batch.take(np.flatnonzero(is_wanted(batch))) if is_wanted else batch for batch in simulated)
        else:
            budget = block_bytes(self._memory_mb)
            stored = self._dataset.sorted_blocks(self._split, budget, rng, unpaired=self._phase.unpaired)
            blocks = (block.where(is_wanted) if is_wanted else block for block in stored)
        return (block for block in blocks if len(block))

    def _encoded_rows(self, block: Batch | Block | BatchOnDisk, rows: Array | slice) -> Batch:
        """Return some objects of a block as encoded tensors. A kept block is encoded already."""
        if isinstance(block, BatchOnDisk):
            positions = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
            return block.take(positions).mapped(torch.from_numpy, torch.from_numpy)
        if isinstance(block, Block) or self.streamed:
            return self._encode(block.take(rows))
        return picked(block, rows)

    def _encode(self, piece: Batch) -> Batch:
        with torch.no_grad():
            return self._encoder(to_tensors(piece, self._device))


def _synthetic_blocks(synthetic: Synthetic, size: int, split: str, rng: np.random.Generator | None) -> Iterator[Batch]:
    """Yield blocks of simulated objects, about `size` objects in all.

    For training, each block is yielded `synthetic.uses` times, and each repeat counts towards `size`. Without an `rng`,
    the split's name is the seed, so that every pass gets the same objects.
    """
    rng = rng or np.random.default_rng(list(split.encode()))
    uses = synthetic.uses if split == "train" else 1
    n_distinct = math.ceil(size / uses)
    n_blocks = math.ceil(n_distinct / _MOST_SYNTHETIC_AT_ONCE)
    for positions in np.array_split(np.arange(n_distinct), n_blocks):
        block = synthetic.make(rng, len(positions))
        yield from itertools.repeat(block, uses)
