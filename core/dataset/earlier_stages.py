"""What building a dataset needs from earlier stages: trained models whose outputs are inputs of the new one.

For example, the model of the missing transverse momentum can read the objects that other models have corrected. A
source is an open input tree, and a chunk is the events that are read from it at one time.

These are protocols because the models are in `core.model`, which this package must not import.
"""

from pathlib import Path
from typing import Protocol

from scouting_sr.core.interfaces.tables import Array, Events
from scouting_sr.core.io.columns import Chunk
from scouting_sr.core.io.layouts.inventory import Kind
from scouting_sr.core.io.sources import Source
from scouting_sr.schemas.manifest import StageRecord


class StageReader(Protocol):
    """Runs the earlier stages on the chunks of one file."""

    @property
    def branches(self) -> set[str]:
        """The branches that the models read."""

    def read(self, chunk: Chunk) -> Events:
        """Return the tables of corrected objects."""

    def seen(self, chunk: Chunk) -> Array:
        """Return for each event whether any of the models was trained on it."""

    def refuse_misread(self, file: str) -> None:
        """Raise if the values read so far do not suit the models, for example because a field is in another unit."""


class EarlierStages(Protocol):
    """All earlier stages of one object type."""

    def records(self) -> dict[str, StageRecord]:
        """Return what `dataset.json` stores about each model, by the name of its object type."""

    def check(self, file: str, kind: Kind) -> None:
        """Raise unless the models were trained on the file's kind of events: data or simulation."""

    def bind(self, source: Source) -> StageReader:
        """Return the reader that runs the models on this source."""

    def copy_into(self, folder: Path) -> None:
        """Put copies of the models into a dataset's folder."""
