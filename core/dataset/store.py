"""`Dataset`: a prepared dataset on disk, read in blocks that fit a memory budget.

Training and evaluation read their objects through it. There are three units. A row group is one batch as it was written
to the Parquet files (see `shards`). A block is as many row groups as fit the budget, and its objects are sorted by
event. A piece is a slice of a block that is held in memory at one time.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from scouting_sr.core.dataset.ondisk import BatchOnDisk
from scouting_sr.core.dataset.shards import RowGroup, read_batch
from scouting_sr.core.interfaces.tables import PAIRED, Array, Batch
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.manifest import SPLITS, UNPAIRED_OF, DatasetManifest

MANIFEST = "dataset.json"

_PIECES_PER_BLOCK = 32
"""A piece takes about the budget divided by this. A block that is larger than one piece is kept in a temporary file."""
_PIECE_MULTIPLE = 2048
"""Pieces hold a multiple of this many objects. The fits of the input scaling take this many at a time, so their
results do not depend on the size of the pieces."""


@dataclass(frozen=True)
class Block:
    """The objects of some row groups of a split, in a given order.

    Attributes:
        unsorted: the objects as they were read, in memory or in a temporary file.
        order: the positions in `unsorted` of the block's objects.
        piece_size: the number of objects to hold in memory at a time.
        view: applied to every batch that is taken from the block.
    """

    unsorted: Batch | BatchOnDisk
    order: Array
    piece_size: int
    view: Callable[[Batch], Batch]

    def __len__(self) -> int:
        return len(self.order)

    def take(self, rows: Array | slice) -> Batch:
        """Return the objects at these positions of the block."""
        return self.view(self.unsorted.take(self.order[rows]))

    def pieces(self, size: int | None = None) -> Iterator[Batch]:
        """Yield the whole block in batches of at most `size` objects, by default `piece_size`."""
        size = size or self.piece_size
        for start in range(0, len(self), size):
            yield self.take(slice(start, start + size))

    def where(self, condition: Callable[[Batch], Array]) -> "Block":
        """Return the block of the objects that meet the condition."""
        kept = np.concatenate([condition(piece) for piece in self.pieces()])
        return replace(self, order=self.order[np.flatnonzero(kept)])


class Dataset:
    """The labelled objects that `sr prepare` wrote, by split.

    Args:
        folder: the folder that holds dataset.json.
        view: applied to every batch that is read, for example to hide some inputs.
    """

    def __init__(self, folder: Path, view: Callable[[Batch], Batch] = lambda batch: batch) -> None:
        if not (folder / MANIFEST).exists():
            raise DataError(
                f"{folder.parent} holds no prepared dataset.", "Make one with sr prepare, or check the path."
            )
        self.folder = folder
        self.manifest, self.checksum = DatasetManifest.load(folder / MANIFEST)
        self._view = view

    def verify(self) -> None:
        """Read every file against its checksums, and raise if one is missing or damaged."""
        for split in self.manifest.shards:
            for group in self._row_groups(split):
                self._read([group], mark_pairs=False)

    def size(self, split: str) -> int:
        """Return the number of bytes that a split would take in memory."""
        return sum(group.nbytes for group in self._row_groups(split))

    def count(self, split: str, *, unpaired: bool = False) -> int:
        """Return the number of objects that `blocks` yields with these arguments."""
        return sum(group.n_objects for group in self._row_groups(split, unpaired))

    def blocks(
        self, split: str, budget: float, rng: np.random.Generator | None = None, *, unpaired: bool = False
    ) -> Iterator[Batch]:
        """Yield the objects of `sorted_blocks`, in their order, in pieces that are small enough to keep in memory."""
        for block in self.sorted_blocks(split, budget, rng, unpaired=unpaired):
            yield from block.pieces()

    def sorted_blocks(
        self, split: str, budget: float, rng: np.random.Generator | None = None, *, unpaired: bool = False
    ) -> Iterator[Block]:
        """Yield the split in blocks of at most `budget` bytes. A row group that is larger makes a block by itself.

        `rng` shuffles the row groups. Each block is sorted by event, so a split that fits in one block is the same
        however its events were divided into files and chunks.

        With `unpaired`, the objects that have no offline match are among them, if the dataset has stored those. The
        column "paired" of `meta` then tells the two apart.
        """
        bundles = _bundled(self._row_groups(split, unpaired))
        mark_pairs = unpaired and self._has_unpaired(split)
        if rng:
            bundles = [bundles[position] for position in rng.permutation(len(bundles))]
        block_groups: list[RowGroup] = []
        block_bytes = 0
        for bundle in bundles:
            bundle_bytes = sum(group.nbytes for group in bundle)
            if block_groups and block_bytes + bundle_bytes > budget:
                yield self._sorted_block(block_groups, budget, mark_pairs)
                block_groups = []
                block_bytes = 0
            block_groups += bundle
            block_bytes += bundle_bytes
        if block_groups:
            yield self._sorted_block(block_groups, budget, mark_pairs)

    def _has_unpaired(self, split: str) -> bool:
        return UNPAIRED_OF.get(split) in self.manifest.shards

    def _row_groups(self, split: str, unpaired: bool = False) -> list[RowGroup]:
        folders = [split, UNPAIRED_OF[split]] if unpaired and self._has_unpaired(split) else [split]
        shards = [(folder, shard) for folder in folders for shard in self.manifest.shards[folder]]
        return [RowGroup(folder, shard, number) for folder, shard in shards for number in range(len(shard.rows))]

    def _sorted_block(self, groups: Sequence[RowGroup], budget: float, mark_pairs: bool) -> Block:
        """Read the row groups, into memory if they are small and into a temporary file if not, and sort them."""
        n_objects = sum(group.n_objects for group in groups)
        nbytes = sum(group.nbytes for group in groups)
        piece_bytes = budget / _PIECES_PER_BLOCK
        unsorted: Batch | BatchOnDisk
        if nbytes <= piece_bytes:
            unsorted = self._read(groups, mark_pairs)
            piece_size = n_objects
        else:
            unsorted = BatchOnDisk(self._read([group], mark_pairs) for group in groups)
            objects_that_fit = int(n_objects * piece_bytes / nbytes)
            piece_size = _PIECE_MULTIPLE * max(objects_that_fit // _PIECE_MULTIPLE, 1)
        meta = unsorted.meta
        order = np.lexsort((meta["row"], meta["digest"], meta["number"], meta["run"]))
        return Block(unsorted, order, piece_size, self._view)

    def _read(self, groups: Sequence[RowGroup], mark_pairs: bool) -> Batch:
        batch = read_batch(self.folder, self.manifest.parents, groups)
        if not mark_pairs:
            return batch
        is_paired = np.repeat([group.split in SPLITS for group in groups], [group.n_objects for group in groups])
        return replace(batch, meta=batch.meta | {PAIRED: is_paired})


def _bundled(groups: Sequence[RowGroup]) -> list[list[RowGroup]]:
    """Share any row groups of unpaired objects evenly among the others, so that every block has both kinds."""
    of_pairs = [group for group in groups if group.split not in UNPAIRED_OF.values()]
    of_unpaired = [group for group in groups if group.split in UNPAIRED_OF.values()]
    if not of_pairs:
        return [[group] for group in of_unpaired]
    bundles = [[group] for group in of_pairs]
    for number, group in enumerate(of_unpaired):
        bundles[number * len(bundles) // len(of_unpaired)].append(group)
    return bundles
