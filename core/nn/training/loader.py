"""A split as encoded batches: made once if they fit the budget, and made anew each epoch if not."""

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

_BLOCKS = 8
"""A block is this share of the budget. Objects are sorted, and in streaming shuffled, within a block."""
_SMALL_SET_BYTES = 16 << 20
"""Encoded objects of at most this size stay in the process's own memory."""
_MADE = 8000
"""Most synthetic objects that are made in one go."""
_AT_A_TIME = {"cpu": 2048, "cuda": 32_768}
"""Objects that are encoded, or shuffled, in one go."""


def block_bytes(memory_mb: float) -> float:
    return memory_mb * 2**20 / _BLOCKS


def _made(synthetic: Synthetic, size: int, split: str, rng: np.random.Generator | None) -> Iterator[Batch]:
    rng = rng or np.random.default_rng(list(split.encode()))
    uses = synthetic.uses if split == "train" else 1
    fresh = -(-size // uses)
    for counts in np.array_split(np.arange(fresh), -(-fresh // _MADE)):
        yield from [synthetic.make(rng, len(counts))] * uses


class BatchLoader:
    """The batches of one split for one phase. `size` is the number of its objects.

    Encoded objects that fit the budget are kept. A GPU keeps them in its own memory. For the CPU, all but a small set
    go to a temporary file, which the operating system caches, so that the process does not grow with the sample.
    """

    def __init__(
        self, dataset: Dataset, split: str, predictor: Predictor, phase: Phase, memory_mb: float, device: torch.device
    ) -> None:
        self._dataset, self._split, self._phase, self._device = dataset, split, phase, device
        self._encoder = phase.encode or predictor.encode
        self._block_bytes = block_bytes(memory_mb)
        self._step = _AT_A_TIME[device.type]
        if phase.synthetic:
            self.size = phase.synthetic.size if split == "train" else min(phase.synthetic.size // 3 + 1, _MADE)
        else:
            self.size = sum(map(len, self._blocks())) if phase.rows else dataset.manifest.counts[split]
        self.streamed = phase.synthetic is not None and split == "train"
        self._kept: list[Batch | BatchOnDisk] = []
        if not self.streamed:
            self._keep(memory_mb)

    def batches(self, size: int, rng: np.random.Generator | None = None) -> Iterator[Batch]:
        """One pass, shuffled if there is an `rng`. A block is cut into equal batches, so that none is tiny."""
        blocks: Iterable[Batch | Block | BatchOnDisk]
        blocks = prefetch(self._blocks(rng and rng.spawn(1)[0])) if self.streamed else self._kept
        for block in blocks:
            batch_count = math.ceil(len(block) / size)
            batch_size = math.ceil(len(block) / batch_count)
            step = batch_size * max(self._step // batch_size, 1)
            order = rng.permutation(len(block)) if rng else None
            for start in range(0, len(block), step):
                rows = slice(start, min(start + step, len(block))) if order is None else order[start : start + step]
                yield from self._encoded_rows(block, rows).pieces(batch_size)

    def _keep(self, memory_mb: float) -> None:
        """Encode the split and keep it, or find that it is too large and has to be streamed."""
        pieces = (self._encode(piece) for block in self._blocks() for piece in block.pieces(self._step))
        first = next(pieces, None)
        if first is None:
            return
        expected_bytes = size_of(first) / len(first) * self.size
        every_piece = itertools.chain([first], pieces)
        # The validation split is kept beside the training split, and on a GPU the pieces are held twice while they
        # are joined.
        on_cpu = self._device.type == "cpu"
        room = memory_mb * 2**20 / 2 if on_cpu else torch.cuda.mem_get_info(self._device)[0] / 4
        if expected_bytes > room:
            self.streamed = True
        elif on_cpu and expected_bytes > _SMALL_SET_BYTES:
            self._kept = [BatchOnDisk(map(to_arrays, every_piece))]
        else:
            self._kept = [joined(list(every_piece))]

    def _encoded_rows(self, block: Batch | Block | BatchOnDisk, rows: Array | slice) -> Batch:
        if isinstance(block, BatchOnDisk):
            positions = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
            return block.take(positions).mapped(torch.from_numpy, torch.from_numpy)
        if isinstance(block, Block) or self.streamed:
            return self._encode(block.take(rows))
        return picked(block, rows)

    def _blocks(self, rng: np.random.Generator | None = None) -> Iterator[Batch | Block]:
        """Yield the objects that the phase learns from, before they are encoded."""
        synthetic, wanted = self._phase.synthetic, self._phase.rows
        blocks: Iterator[Batch | Block]
        if synthetic:
            made = _made(synthetic, self.size, self._split, rng)
            blocks = (batch.take(np.flatnonzero(wanted(batch))) if wanted else batch for batch in made)
        else:
            stored = self._dataset.sorted_blocks(self._split, self._block_bytes, rng)
            blocks = (block.where(wanted) if wanted else block for block in stored)
        return (block for block in blocks if len(block))

    def _encode(self, piece: Batch) -> Batch:
        with torch.no_grad():
            return self._encoder(to_tensors(piece, self._device))
