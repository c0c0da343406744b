"""Correcting the events of one source, and writing them to a file."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from scouting_sr.core._util.threads import BackgroundWriter, prefetch
from scouting_sr.core.interfaces.tables import Columns, Events, Flag, Table
from scouting_sr.core.io.columns import Chunk
from scouting_sr.core.io.files import DataFile
from scouting_sr.core.io.output.writers import WRITERS
from scouting_sr.core.io.sources import Source
from scouting_sr.core.model.bound import ModelBinder
from scouting_sr.core.model.friends import seal
from scouting_sr.core.model.friends.collection import Collection, written_as
from scouting_sr.core.model.friends.kept import OVERWRITE, KeptBranches
from scouting_sr.core.model.friends.provenance import (
    ENTRY,
    IDENTIFIER_BRANCHES,
    CollectionRecord,
    Contents,
    Provenance,
    provenance_in,
)
from scouting_sr.core.model.friends.stored import StoredFriend
from scouting_sr.core.model.model import Model, ModelReference
from scouting_sr.core.model.stages import cached_model
from scouting_sr.schemas.binding import Binding
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.layout import Layout

_ENOUGH = 40


@dataclass(frozen=True)
class Outcome:
    """What `apply` did with one source."""

    source: str
    output: Path | str
    """The friend: a path, or a URL as a string."""
    status: Literal["written", "up to date", "failed"]
    error: str = ""
    events: int = 0
    counts: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """For each collection: its rows, how many were corrected, and how many have each flag."""
    notes: Sequence[str] = ()
    kept: Sequence[str] = ()
    """The collections that were copied from the earlier friend."""
    dropped: Sequence[str] = ()
    """The collections that the earlier friend had, and that this one lacks."""


def record_of(name: str, models: Sequence[Model], layout: Layout | None) -> CollectionRecord:
    """Describe the collection that these models would write."""
    layout_hash = None
    if layout is not None:
        layout_hash = hashlib.sha256(layout.replace(name="").model_dump_json().encode()).hexdigest()
    builders = [stage for stage in models[0].stages.values() if stage.declaration.finalise]
    return CollectionRecord(
        models=sorted(model.hash for model in models),
        layout=layout_hash,
        tables=list(written_as(name, models[0]).values()),
        lines_up_with={stage.declaration.output_name: stage.hash for stage in builders},
    )


@dataclass(frozen=True)
class FriendWriter:
    models: Mapping[str, Sequence[ModelReference]]
    """By collection."""
    layout: Layout | None
    format: str
    chunk_events: int
    device: str
    allow_other_kind: bool

    def write(self, file: DataFile, path: Path, contents: Contents, earlier: StoredFriend | None) -> Outcome:
        """Write a sealed friend to `path`. Its collections that have no model here are copied from `earlier`."""
        models = {
            name: [cached_model(pointer, self.device) for pointer in group] for name, group in self.models.items()
        }
        leading = {name: group[0] for name, group in models.items()}
        source = self._source(file, models)
        binder = ModelBinder(source, self.layout, allow_other_kind=self.allow_other_kind)
        collections = {name: Collection(group, binder) for name, group in models.items() if source.entries}
        lead = next(iter(collections.values())).bound[0] if collections else None
        binding = lead.reader.binding if lead else next(iter(leading.values())).manifest.origin.online
        read = binding.tables["event"].read
        identifiers = {branch: read[name] for name, (branch, _) in IDENTIFIER_BRANCHES.items() if name in read}
        kept_names = [name for name in contents.collections if name not in models]

        with ExitStack() as stack:
            kept = None
            if kept_names:
                assert earlier is not None
                old = stack.enter_context(earlier.open())
                old_identifiers = _check_same_events(old, str(earlier.address), source).identifiers
                kept_tables = [table for name in kept_names for table in contents.collections[name].tables]
                kept = KeptBranches(old, kept_tables, old_identifiers.keys() - identifiers, self.chunk_events)
                identifiers = old_identifiers | identifiers
            writer = WRITERS[self.format](path, seal.blank_seal(contents.model_dump()))
            stack.enter_context(writer)

            def write_events(ids: Columns, found: Mapping[str, Events], size: int) -> None:
                plain, tables = _branches({} if identifiers and ENTRY in ids else ids, found, leading)
                kept_plain, kept_collections = kept.take(size) if kept else ({}, {})
                writer.write(plain | kept_plain, kept_collections | tables)

            no_ids = _identifiers(binding, dict.fromkeys(IDENTIFIER_BRANCHES, np.zeros(0, np.uint64)), 0, 0)
            write_events(no_ids, {name: model.no_rows() for name, model in leading.items()}, 0)
            # Reading, clouds, network and writing each have a chunk in hand at once.
            chunks = prefetch(_gathered(source.chunks(binder.branches, self.chunk_events), collections.values()))
            with closing(BackgroundWriter()) as behind, closing(chunks):
                for chunk in chunks:
                    assert lead is not None
                    ids = _identifiers(binding, lead.events(chunk)["event"].columns, chunk.first, chunk.size)
                    found = {name: collection.correct(chunk) for name, collection in collections.items()}
                    behind(write_events, ids, found, chunk.size)
            binder.refuse_misread()
            writer.describe(_provenance(contents, source, identifiers).model_dump())
        seal.stamp(path)

        notes = [note for name, own in collections.items() for note in _doubts(name, own.counts, source.entries)]
        counts = {name: dict(+collection.counts) for name, collection in collections.items()}
        return Outcome(file.name, path, "written", events=source.entries, counts=counts, notes=notes, kept=kept_names)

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


def _check_same_events(friend: DataFile, address: str, source: Source) -> Provenance:
    recorded = provenance_in(friend, address)
    if (recorded.tree, friend.source(None).entries) != (source.path, source.entries):
        raise DataError(
            f"{address} has the events of the tree {recorded.tree}, and these models read {source.path}.",
            f"Choose another folder with --out, or {OVERWRITE}.",
        )
    return recorded


def _provenance(contents: Contents, source: Source, identifiers: dict[str, str]) -> Provenance:
    layouts = {record.layout for record in contents.collections.values()}
    return Provenance(
        source=contents.source,
        signature=contents.signature,
        tree=source.path,
        entries=source.entries,
        models={name: record.models for name, record in contents.collections.items()},
        layout=layouts.pop() if len(layouts) == 1 else "mixed",
        identifiers=identifiers,
    )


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
    return found or {ENTRY: np.arange(first, first + size)}
