"""Correcting one file."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from scouting_sr.core.ahead import Behind, ahead
from scouting_sr.core.friends.collection import Collection, written_as
from scouting_sr.core.friends.provenance import IDENTIFIER_BRANCHES, ForeignFileError, Provenance, provenance_of
from scouting_sr.core.interfaces.tables import Columns, Events, Flag, Table
from scouting_sr.core.io.atomic import atomic
from scouting_sr.core.io.columns import Chunk
from scouting_sr.core.io.files import DataFile, open_file
from scouting_sr.core.io.sources import Source
from scouting_sr.core.io.writers import WRITERS
from scouting_sr.core.model.bound import ModelBinder
from scouting_sr.core.model.model import Model, Pointer
from scouting_sr.core.model.stages import cached_model
from scouting_sr.core.workers import Tick
from scouting_sr.schemas.binding import Binding
from scouting_sr.schemas.errors import DataError, SRError
from scouting_sr.schemas.layout import Layout

_ENOUGH = 40


@dataclass(frozen=True)
class Outcome:
    source: str
    output: Path
    status: Literal["written", "up to date", "failed"]
    error: str = ""
    events: int = 0
    counts: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """For each collection: its rows, how many were corrected, and how many have each flag."""
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class FriendJob:
    models: Mapping[str, Sequence[Pointer]]
    """By collection."""
    layout: Layout | None
    format: str
    chunk_events: int
    device: str
    allow_other_kind: bool

    def __call__(self, item: tuple[str, Path], tick: Tick) -> Outcome:
        name, output = item
        try:
            with open_file(name) as file:
                earlier = _earlier(output)
                if earlier and earlier == earlier.replace(signature=file.signature, **self._request()):
                    return Outcome(name, output, "up to date")
                outcome = self._write(file, output)
                gone = [
                    collection for collection in (earlier.models if earlier else ()) if collection not in self.models
                ]
                notes = [f"Its friend was written again, and no longer has {', '.join(gone)}."] * bool(gone)
                return replace(outcome, notes=[*outcome.notes, *notes])
        except SRError as error:
            return Outcome(name, output, "failed", str(error))
        finally:
            tick(1)

    def _request(self) -> dict[str, object]:
        """What, beside the source, decides the content."""
        layout = self.layout and hashlib.sha256(self.layout.replace(name="").model_dump_json().encode()).hexdigest()
        return {
            "models": {name: sorted(model.hash for model in models) for name, models in self.models.items()},
            "layout": layout,
        }

    def _write(self, file: DataFile, output: Path) -> Outcome:
        models = {
            name: [cached_model(pointer, self.device) for pointer in group] for name, group in self.models.items()
        }
        leading = {name: group[0] for name, group in models.items()}
        source = self._source(file, models)
        binder = ModelBinder(source, self.layout, allow_other_kind=self.allow_other_kind)
        collections = {name: Collection(group, binder) for name, group in models.items() if source.entries}
        lead = next(iter(collections.values())).bound[0] if collections else None
        binding = lead.reader.binding if lead else next(iter(leading.values())).manifest.origin.online
        with atomic(output) as partial, WRITERS[self.format](partial) as writer:
            empty = _identifiers(binding, dict.fromkeys(IDENTIFIER_BRANCHES, np.zeros(0, np.uint64)), 0, 0)
            writer.write(*_branches(empty, {name: model.no_rows() for name, model in leading.items()}, leading))
            # Reading, clouds, network and writing each have a chunk in hand at once.
            chunks = ahead(_gathered(source.chunks(binder.branches, self.chunk_events), collections.values()))
            with closing(Behind()) as behind, closing(chunks):
                for chunk in chunks:
                    assert lead is not None
                    ids = _identifiers(binding, lead.events(chunk)["event"].columns, chunk.first, chunk.size)
                    tables = {name: collection.correct(chunk) for name, collection in collections.items()}
                    behind(writer.write, *_branches(ids, tables, leading))
            binder.refuse_misread()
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
        notes = binder.suspicions()
        notes += [note for name, own in collections.items() for note in _doubts(name, own.counts, source.entries)]
        counts = {name: dict(+collection.counts) for name, collection in collections.items()}
        return Outcome(file.name, output, "written", events=source.entries, counts=counts, notes=notes)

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


def _doubts(name: str, counts: Mapping[str, int], events: int) -> Iterator[str]:
    if 2 * counts[str(Flag.OUTSIDE_RANGE.name)] > max(counts["corrected"], _ENOUGH):
        yield f"Most rows of {name} are outside the training range. Check the units, or train on more of this kind."
    for flag in (Flag.INVALID, Flag.BAD_PARTICLES):
        if 2 * counts[str(flag.name)] > max(counts["rows"], _ENOUGH):
            yield f"Most rows of {name} are flagged {flag.name}. Check the file with sr validate."
    if events > _ENOUGH and not counts["rows"]:
        yield f"{name} has no row in {events:,} events."


def _gathered(chunks: Iterable[Chunk], collections: Iterable[Collection]) -> Iterator[Chunk]:
    for chunk in chunks:
        for collection in collections:
            collection.gather(chunk)
        yield chunk


def _earlier(output: Path) -> Provenance | None:
    """What is there already. A damaged friend counts as none; somebody else's file is an error."""
    try:
        return provenance_of(output)
    except ForeignFileError:
        raise
    except DataError:
        return None


def _branches(
    identifiers: Columns, found: Mapping[str, Events], models: Mapping[str, Model]
) -> tuple[Columns, dict[str, Table]]:
    """Plain branches, and collections."""
    tables = {written: found[name][key] for name in found for key, written in written_as(name, models[name]).items()}
    single = [name for name in found if models[name].declaration.one_per_event]
    plain = {f"{name}_{field}": values for name in single for field, values in tables[name].columns.items()}
    return identifiers | plain, {name: table for name, table in tables.items() if name not in single}


def _identifiers(binding: Binding, event: Columns, first: int, size: int) -> Columns:
    """The entry number stands in where the source has no identifiers."""
    read = binding.tables["event"].read
    found = {branch: event[name].astype(dtype) for name, (branch, dtype) in IDENTIFIER_BRANCHES.items() if name in read}
    return found or {"entry": np.arange(first, first + size)}
