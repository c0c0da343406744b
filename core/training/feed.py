"""A split as encoded batches: kept on the device if they fit the budget, and made anew each epoch if not."""

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np
import torch

from scouting_sr.core.ahead import ahead
from scouting_sr.core.dataset.store import Dataset
from scouting_sr.core.interfaces.tables import Batch
from scouting_sr.core.interfaces.task import Phase, Predictor, Synthetic
from scouting_sr.core.networks.tensors import joined, picked, size_of, to_tensors

_BLOCKS = 8
"""Blocks that fit the budget: one in use and one being read, each held up to three times on its way to being sorted."""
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


class Feed:
    def __init__(
        self, dataset: Dataset, split: str, predictor: Predictor, phase: Phase, memory_mb: float, device: torch.device
    ) -> None:
        self._read: Callable[..., Iterator[Batch]] = functools.partial(dataset.blocks, split, block_bytes(memory_mb))
        self._encoder, self._rows, self._device = phase.encode or predictor.encode, phase.rows, device
        self._step = _AT_A_TIME[device.type]
        if phase.synthetic:
            self.size = phase.synthetic.size if split == "train" else min(phase.synthetic.size // 3 + 1, _MADE)
            self._read = functools.partial(_made, phase.synthetic, self.size, split)
        else:
            self.size = sum(map(len, self._blocks())) if phase.rows else dataset.manifest.counts[split]
        if phase.synthetic and split == "train":
            self.streamed = True
            return
        # Joining the pieces holds them twice. The validation split is half as large as the training split.
        room = memory_mb * 2**20 / 2 if device.type == "cpu" else torch.cuda.mem_get_info(device)[0] / 4
        pieces = (self._encode(piece) for block in self._blocks() for piece in block.pieces(self._step))
        first = list(itertools.islice(pieces, 1))
        self.streamed = any(size_of(piece) / len(piece) * self.size > room for piece in first)
        self._held = [joined([*first, *pieces])] if first and not self.streamed else []

    def batches(self, size: int, rng: np.random.Generator | None = None) -> Iterator[Batch]:
        """One pass, shuffled if there is an `rng`. A block is cut into equal batches, so that none is tiny."""
        for block in ahead(self._blocks(rng and rng.spawn(1)[0])) if self.streamed else self._held:
            equal = -(-len(block) // -(-len(block) // size))
            step, order = equal * max(self._step // equal, 1), rng.permutation(len(block)) if rng else None
            for start in range(0, len(block), step):
                rows = slice(start, min(start + step, len(block))) if order is None else order[start : start + step]
                yield from (self._encode(block.take(rows)) if self.streamed else picked(block, rows)).pieces(equal)

    def _blocks(self, rng: np.random.Generator | None = None) -> Iterator[Batch]:
        for block in self._read(rng):
            if len(kept := block.take(np.flatnonzero(self._rows(block))) if self._rows else block):
                yield kept

    def _encode(self, piece: Batch) -> Batch:
        with torch.no_grad():
            return self._encoder(to_tensors(piece, self._device))
