"""`ScoredPairs`: the batches of a dataset, with a model's outputs attached. `evaluate` hands these to the report.

A pair is an online object with its matched offline object, and to score it is to run the model on it. A block is a
batch as large as the memory limit allows. A batch's `meta` has the identifiers and the weight of each object. A model's
stages are the earlier models whose outputs it reads.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from scouting_sr.core.dataset.store import Dataset
from scouting_sr.core.interfaces.predictor import OUTPUTS, with_outputs
from scouting_sr.core.interfaces.tables import Batch, Columns, concatenate
from scouting_sr.core.model.model import Model
from scouting_sr.core.nn.training.loader import block_bytes
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.manifest import SPLITS, UNPAIRED


class ScoredPairs:
    """Runs a model on a dataset block by block, and remembers which objects it was tested on.

    Args:
        model: the model to run.
        dataset: the pairs.
        from_new_files: whether this is another dataset than the one that the model was trained on. Then all pairs are
            test pairs, except those of events that the model or its stages were trained or validated on.
    """

    def __init__(self, model: Model, dataset: Dataset, *, from_new_files: bool) -> None:
        self.model = model
        self.dataset = dataset
        self.from_new_files = from_new_files
        self._test_meta: list[Columns] = []

    def scored_splits(self) -> dict[str, Iterable[Batch]]:
        """Return the batches of each split with the outputs attached. Each split can be read once."""
        splits: dict[str, Iterable[Batch]] = {}
        if not self.from_new_files:
            for split in ("train", "validation"):
                splits[split] = map(self._with_outputs, self._blocks([split]))
        splits["test"] = self._scored_test_blocks()
        return splits

    def scored_unpaired(self) -> Iterator[Batch]:
        """Yield the objects of the test events that have no offline match, with the outputs attached."""
        return map(self._with_outputs, self._blocks([UNPAIRED]))

    def test_blocks(self) -> Iterator[Batch]:
        """Yield the test pairs without outputs."""
        return self._blocks(SPLITS if self.from_new_files else ["test"])

    def test_objects(self) -> Columns:
        """Return the identifiers, weights and flags of the test pairs. Read the scored test split first."""
        return concatenate(self._test_meta)

    @property
    def n_left_out(self) -> int:
        """The number of pairs that were not scored as test pairs. Read the scored test split first."""
        n_tested = sum(len(meta["row"]) for meta in self._test_meta)
        return sum(self.dataset.manifest.counts.values()) - n_tested

    def _scored_test_blocks(self) -> Iterator[Batch]:
        """Yield the test pairs with outputs, and keep their identifiers and flags for `test_objects`."""
        for batch in map(self._with_outputs, self.test_blocks()):
            self._test_meta.append(batch.meta | {"flags": batch.inputs[OUTPUTS]["flags"]})
            yield batch
        if not self._test_meta:
            cause = f"The model was trained on the events of all {self.n_left_out:,} pairs in these files."
            raise DataError(cause, "Give other files.")

    def _blocks(self, splits: Iterable[str]) -> Iterator[Batch]:
        max_bytes = block_bytes(self.model.manifest.config.data.memory_mb)
        for split in splits:
            blocks = self.dataset.blocks(split, max_bytes)
            yield from self._without_training_events(blocks) if self.from_new_files else blocks

    def _without_training_events(self, blocks: Iterable[Batch]) -> Iterator[Batch]:
        """Drop the pairs of events that the model, or one of its stages, was trained or validated on."""
        has_unique_identifiers = self.dataset.manifest.origin.identifies
        for block in blocks:
            seen_by_model = self.model.has_seen(block.meta, by_identifiers=has_unique_identifiers)
            seen_by_stages = block.meta.get("seen", False)  # Stored when the dataset was built.
            seen = seen_by_model | seen_by_stages
            if not seen.all():
                yield block.take(np.flatnonzero(~seen))

    def _with_outputs(self, batch: Batch) -> Batch:
        return with_outputs(batch, self.model.predict(batch))
