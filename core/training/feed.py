"""A split as encoded batches: kept in memory if it fits the budget, and streamed from its shards if not."""

import functools
from collections.abc import Iterator

import numpy as np
import torch

from scouting_sr.core.dataset.store import Dataset
from scouting_sr.core.interfaces.tables import Batch
from scouting_sr.core.interfaces.task import Phase, Predictor
from scouting_sr.core.networks.tensors import to_arrays, to_tensors

_EXPANSION = 12
"""Bytes in memory for each byte of a block: features are about three times as wide as the stored columns, and the
training block is held once in order and once shuffled, beside the validation split."""


def block_bytes(memory_mb: float) -> float:
    return memory_mb * 2**20 / _EXPANSION


class Feed:
    def __init__(
        self, dataset: Dataset, split: str, predictor: Predictor, phase: Phase, budget: float, device: torch.device
    ) -> None:
        self._blocks = functools.partial(dataset.blocks, split, budget)
        self._encoder, self._phase, self._device = phase.encode or predictor.encode, phase, device
        self.streamed = dataset.size(split) > budget
        self._held = [] if self.streamed else [self._encode(block) for block in self._blocks()]
        self.size = dataset.manifest.counts[split]
        if phase.rows:
            self.size = sum(int(phase.rows(block).sum()) for block in self._blocks())

    def batches(self, size: int, rng: np.random.Generator | None = None) -> Iterator[Batch]:
        """One pass, shuffled if there is an `rng`. A block is cut into equal batches, so that none is tiny."""
        for block in map(self._encode, self._blocks(rng)) if self.streamed else self._held:
            if len(block):
                tensors = to_tensors(block.take(rng.permutation(len(block))) if rng else block, self._device)
                yield from tensors.pieces(-(-len(block) // -(-len(block) // size)))

    def _encode(self, block: Batch) -> Batch:
        if self._phase.rows:
            block = block.take(np.flatnonzero(self._phase.rows(block)))
        with torch.no_grad():
            pieces = to_tensors(block, self._device).pieces(4096)
            return Batch.concatenate([to_arrays(self._encoder(piece)) for piece in pieces])
