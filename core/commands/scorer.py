"""A dataset's batches with a model's outputs attached."""

from collections.abc import Iterable, Iterator

import numpy as np

from scouting_sr.core.dataset.store import Dataset
from scouting_sr.core.interfaces.predictor import OUTPUTS, with_outputs
from scouting_sr.core.interfaces.tables import Batch, Columns
from scouting_sr.core.model.model import Model
from scouting_sr.core.nn.training.loader import block_bytes
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.manifest import SPLITS, UNPAIRED


class Scorer:
    """It keeps the identifiers of the test objects. Of `new` files, every event that training did not see is one."""

    def __init__(self, model: Model, dataset: Dataset, *, new: bool) -> None:
        self.model, self.dataset, self.new = model, dataset, new
        self.test_meta: list[Columns] = []

    @property
    def seen(self) -> int:
        return sum(self.dataset.manifest.counts.values()) - sum(len(meta["row"]) for meta in self.test_meta)

    def splits(self) -> dict[str, Iterable[Batch]]:
        others = {split: map(self._scored, self._blocks([split])) for split in SPLITS[:-1] if not self.new}
        return {**others, "test": self._test()}

    def unpaired(self) -> Iterator[Batch]:
        return map(self._scored, self._blocks([UNPAIRED]))

    def test_blocks(self) -> Iterator[Batch]:
        return self._blocks(SPLITS if self.new else ["test"])

    def _test(self) -> Iterator[Batch]:
        for batch in map(self._scored, self.test_blocks()):
            self.test_meta.append(batch.meta | {"flags": batch.inputs[OUTPUTS]["flags"]})
            yield batch
        if not self.test_meta:
            cause = f"The model was trained on the events of all {self.seen:,} pairs in these files."
            raise DataError(cause, "Give other files.")

    def _blocks(self, splits: Iterable[str]) -> Iterator[Batch]:
        budget, origin = block_bytes(self.model.manifest.config.data.memory_mb), self.dataset.manifest.origin
        for block in (block for split in splits for block in self.dataset.blocks(split, budget)):
            if not self.new:
                yield block
                continue
            seen = self.model.has_seen(block.meta, by_identifiers=origin.identifies) | block.meta.get("seen", False)
            if not seen.all():
                yield block.take(np.flatnonzero(~seen))

    def _scored(self, batch: Batch) -> Batch:
        return with_outputs(batch, self.model.predict(batch))
