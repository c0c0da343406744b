"""Correcting one file."""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from scouting_sr.core.friends.collection import Collection
from scouting_sr.core.friends.provenance import IDENTIFIER_BRANCHES, ForeignFileError, Provenance, provenance_of
from scouting_sr.core.interfaces.tables import Columns
from scouting_sr.core.io.atomic import atomic
from scouting_sr.core.io.files import DataFile, open_file
from scouting_sr.core.io.sources import Source
from scouting_sr.core.io.writers import WRITERS
from scouting_sr.core.model.model import Model
from scouting_sr.core.workers import Tick
from scouting_sr.schemas.binding import Binding
from scouting_sr.schemas.errors import DataError, SRError
from scouting_sr.schemas.layout import Layout


@dataclass(frozen=True)
class Outcome:
    source: str
    output: Path
    status: Literal["written", "up to date", "failed"]
    error: str = ""
    events: int = 0
    counts: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """For each collection: its rows, how many were corrected, and how many have each flag."""


@functools.lru_cache(maxsize=64)
def cached_model(folder: Path, checksum: str, device: str) -> Model:
    """A worker loads each model once."""
    model = Model(folder, device)
    if model.hash != checksum:
        raise DataError(f"The model in {folder} changed while it was being applied.", "Run the command again.")
    return model


@dataclass(frozen=True)
class FriendJob:
    models: Mapping[str, Sequence[tuple[Path, str]]]
    """The folder and the hash of each model, by collection."""
    layout: Layout | None
    format: str
    chunk_events: int
    device: str
    allow_other_kind: bool

    def __call__(self, item: tuple[str, Path], tick: Tick) -> Outcome:
        name, output = item
        try:
            with open_file(name) as file:
                return (
                    Outcome(name, output, "up to date") if self._finished(file, output) else self._write(file, output)
                )
        except SRError as error:
            return Outcome(name, output, "failed", str(error))
        finally:
            tick(1)

    def _request(self) -> dict[str, object]:
        """What, beside the source, decides the content."""
        layout = self.layout and hashlib.sha256(self.layout.replace(name="").model_dump_json().encode()).hexdigest()
        return {
            "models": {name: sorted(h for _, h in models) for name, models in self.models.items()},
            "layout": layout,
        }

    def _finished(self, file: DataFile, output: Path) -> bool:
        try:
            recorded = provenance_of(output)
        except ForeignFileError:
            raise
        except DataError:
            return False
        return recorded == recorded.replace(signature=file.signature, **self._request())

    def _write(self, file: DataFile, output: Path) -> Outcome:
        models = {name: [cached_model(*model, self.device) for model in group] for name, group in self.models.items()}
        leading = next(iter(models.values()))[0]
        source = self._source(file, models)
        collections = {}
        if source.entries:
            collections = {
                name: Collection(group, source, self.layout, self.allow_other_kind) for name, group in models.items()
            }
        binding = next(iter(collections.values())).readers[0].binding if collections else leading.manifest.origin.online
        branches = {
            branch for collection in collections.values() for reader in collection.readers for branch in reader.branches
        }
        with atomic(output) as partial, WRITERS[self.format](partial) as writer:
            empty = {name: np.zeros(0, np.uint64) for name in IDENTIFIER_BRANCHES}
            writer.write(
                _identifiers(binding, empty, 0, 0), {name: group[0].no_rows(0) for name, group in models.items()}
            )
            for chunk in source.chunks(branches, self.chunk_events):
                events, tables = zip(*(collection.correct(chunk) for collection in collections.values()), strict=True)
                writer.write(
                    _identifiers(binding, events[0].columns, chunk.first, chunk.size),
                    dict(zip(collections, tables, strict=True)),
                )
            for collection in collections.values():
                collection.check()
            read = binding.tables["event"].read
            provenance = {
                "source": file.name,
                "signature": file.signature,
                "tree": source.path,
                "entries": source.entries,
            }
            identifiers = {branch: read[name] for name, (branch, _) in IDENTIFIER_BRANCHES.items() if name in read}
            writer.describe(
                Provenance.model_validate(provenance | self._request() | {"identifiers": identifiers}).model_dump()
            )
        counts = {name: dict(+collection.counts) for name, collection in collections.items()}
        return Outcome(file.name, output, "written", events=source.entries, counts=counts)

    def _source(self, file: DataFile, models: Mapping[str, Sequence[Model]]) -> Source:
        trees = {
            (self.layout or model.manifest.origin.layout).header.tree for group in models.values() for model in group
        }
        sources = {source.path: source for source in map(file.source, trees)}
        if len(sources) > 1:
            raise DataError(
                f"The models read different trees of {file.name}: {list(sources)}.", "Apply them one at a time."
            )
        return next(iter(sources.values()))


def _identifiers(binding: Binding, event: Columns, first: int, size: int) -> Columns:
    """The entry number stands in where the source has no identifiers."""
    read = binding.tables["event"].read
    found = {branch: event[name].astype(dtype) for name, (branch, dtype) in IDENTIFIER_BRANCHES.items() if name in read}
    return found or {"entry": np.arange(first, first + size)}
