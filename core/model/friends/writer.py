"""Correcting the events of one input file, and writing them to its friend.

A friend is the output file of `sr apply`: it has the corrected objects of one input file, its source, with the same
events in the same order. `FriendJob` decides whether and where to write, and calls `FriendWriter.write`. If there is an
earlier friend, the collections that other models gave it are copied over. Last, the friend is sealed: a checksum of the
whole file is written into it.

A layout says which branch of a file gives each field. To bind a model is to find those branches in one source.
Identifiers are the run, luminosity block and event numbers. A cloud is the set of particles of one object.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from scouting_sr.core._util.threads import BackgroundWriter, prefetch
from scouting_sr.core.interfaces.tables import OBJECTS, Columns, Events, Flag, Table
from scouting_sr.core.io.files import DataFile
from scouting_sr.core.io.output.writers import WRITERS
from scouting_sr.core.io.sources import Source
from scouting_sr.core.model.bound import BoundModel, ChunkResults, ModelBinder
from scouting_sr.core.model.friends import seal
from scouting_sr.core.model.friends.collection import OutputCollection, names_in_friend
from scouting_sr.core.model.friends.kept import OVERWRITE_REMEDY, KeptBranches
from scouting_sr.core.model.friends.provenance import (
    ENTRY,
    IDENTIFIER_BRANCHES,
    CollectionRecord,
    Contents,
    Provenance,
    provenance_in,
)
from scouting_sr.core.model.friends.stored import StoredFriend
from scouting_sr.core.model.model import Model
from scouting_sr.core.model.stages import load_reference
from scouting_sr.core.model.storage import ModelReference
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.layout import Layout

_MIN_COUNT_FOR_WARNING = 40
"""Warnings about a file need enough statistics: more than this many events, or half as many flagged rows."""

_WriteEvents = Callable[[Columns, Mapping[str, Events], int], None]
"""Writes some events, given their identifiers, the tables of each collection, and their number."""


@dataclass(frozen=True)
class Outcome:
    """What `apply` did with one input file.

    Attributes:
        source: the input file.
        output: its friend: a path, or a URL as a string.
        status: "written", "up to date" or "failed".
        error: why it failed, or an empty string.
        events: the number of events that were written.
        counts: for each collection that was written, the number of "rows", how many were "corrected", and how many
            have each flag, under the flag's name. Counts of zero are left out.
        notes: warnings about the file or its friend.
        kept: the collections that were copied from the earlier friend.
        dropped: the collections that the earlier friend had, and that this one lacks.
    """

    source: str
    output: Path | str
    status: Literal["written", "up to date", "failed"]
    error: str = ""
    events: int = 0
    counts: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    notes: Sequence[str] = ()
    kept: Sequence[str] = ()
    dropped: Sequence[str] = ()


def record_of(name: str, models: Sequence[Model], layout: Layout | None) -> CollectionRecord:
    """Describe the collection that these models would write."""
    layout_hash = None
    if layout is not None:
        unnamed_layout = layout.replace(name="")  # Renaming a layout must not make a friend out of date.
        layout_hash = hashlib.sha256(unnamed_layout.model_dump_json().encode()).hexdigest()
    # An earlier model with a finaliser builds objects of its own, such as merged clusters, which these models correct.
    stages_that_build_objects = [stage for stage in models[0].stages.values() if stage.declaration.finalise]
    return CollectionRecord(
        models=sorted(model.hash for model in models),
        layout=layout_hash,
        tables=list(names_in_friend(name, models[0]).values()),
        lines_up_with={stage.declaration.output_name: stage.hash for stage in stages_that_build_objects},
        target=models[0].manifest.origin.truth.target,
    )


@dataclass(frozen=True)
class FriendWriter:
    """Corrects the events of a file and writes its friend.

    Attributes:
        models: the models of each collection. A writer that is sent to worker processes has references to them.
        layout: replaces the layout that each model was trained with.
        format: the name of the output format.
        chunk_events: the most events to correct at a time.
        device: where to load the models that are given as references.
        allow_other_kind: correct simulation with a model that was trained on data, or the reverse.
    """

    models: Mapping[str, Sequence[Model | ModelReference]]
    layout: Layout | None
    format: str
    chunk_events: int
    device: str
    allow_other_kind: bool

    def write(self, file: DataFile, path: Path, contents: Contents, earlier: StoredFriend | None) -> Outcome:
        """Write the friend of `file` to `path`, with all the collections that `contents` lists.

        Any collection for which this writer has no model is copied from the `earlier` friend.
        """
        models = {name: [self._loaded(model) for model in group] for name, group in self.models.items()}
        source = self._open_tree(file, models)
        binder = ModelBinder(source, self.layout, allow_other_kind=self.allow_other_kind)
        corrector = _SourceCorrector(models, binder, self.chunk_events)
        identifiers = corrector.identifier_expressions
        kept_names = [name for name in contents.collections if name not in models]

        with ExitStack() as stack:
            kept = None
            if kept_names:
                assert earlier is not None
                old_friend = stack.enter_context(earlier.open())
                old_identifiers = _check_same_events(old_friend, str(earlier.address), source).identifiers
                kept_tables = [table for name in kept_names for table in contents.collections[name].tables]
                only_in_old_friend = old_identifiers.keys() - identifiers
                kept = KeptBranches(old_friend, kept_tables, only_in_old_friend, self.chunk_events)
                identifiers = old_identifiers | identifiers
            writer = WRITERS[self.format](path, seal.blank_seal(contents.model_dump()))
            stack.enter_context(writer)

            def write_events(event_ids: Columns, corrected: Mapping[str, Events], n_events: int) -> None:
                if identifiers and ENTRY in event_ids:
                    event_ids = {}  # The old friend has real identifiers, so the entry number is not needed.
                per_event, tables = _as_branches(corrected, models)
                kept_per_event, kept_collections = kept.take(n_events) if kept else ({}, {})
                writer.write(event_ids | per_event | kept_per_event, kept_collections | tables)

            corrector.correct_all(write_events)
            writer.describe(_provenance(contents, source, identifiers).model_dump())
        seal.stamp(path)

        counts = corrector.counts()
        notes = [note for name in counts for note in _warnings(name, counts[name], source.entries)]
        return Outcome(file.name, path, "written", events=source.entries, counts=counts, notes=notes, kept=kept_names)

    def _loaded(self, model: Model | ModelReference) -> Model:
        return model if isinstance(model, Model) else load_reference(model, self.device)

    def _open_tree(self, file: DataFile, models: Mapping[str, Sequence[Model]]) -> Source:
        """Return the tree that the models read. It must be the same for all, since a friend lines up with one."""
        layouts = [self.layout or model.manifest.origin.layout for group in models.values() for model in group]
        tree_names = {layout.header.tree for layout in layouts}
        sources = {source.path: source for source in map(file.source, tree_names)}
        if len(sources) > 1:
            raise DataError(
                f"The models read different trees of {file.name}: {list(sources)}.", "Apply them one at a time."
            )
        return next(iter(sources.values()))


class _SourceCorrector:
    """Runs the models of all collections over one source. The first model's layout gives the events' identifiers."""

    def __init__(self, models: Mapping[str, Sequence[Model]], binder: ModelBinder, chunk_events: int) -> None:
        self._models = models
        self._binder = binder
        self._chunk_events = chunk_events
        self._collections: dict[str, OutputCollection] = {}
        # A source without events may have no branches, so no model is bound to it.
        if binder.source.entries:
            self._collections = {name: OutputCollection(group, binder) for name, group in models.items()}
            binding = self._first_bound_model.reader.binding
        else:
            binding = next(iter(models.values()))[0].manifest.origin.online
        self._event_fields = binding.tables["event"].read

    @property
    def _first_bound_model(self) -> BoundModel:
        return next(iter(self._collections.values())).bound_models[0]

    @property
    def identifier_expressions(self) -> dict[str, str]:
        """For each identifier branch of the friend, the expression that gives it."""
        fields = self._event_fields
        return {branch: fields[name] for name, (branch, _) in IDENTIFIER_BRANCHES.items() if name in fields}

    def correct_all(self, write_events: _WriteEvents) -> None:
        """Correct the events chunk by chunk, and pass the results to `write_events`.

        The steps form a pipeline of four threads, each on a different chunk. The first reads, the second builds the
        clouds, the calling thread runs the networks, and the last writes.
        """
        # Writing no events first creates the branches, so that an empty source gets them too.
        no_identifiers = dict.fromkeys(IDENTIFIER_BRANCHES, np.zeros(0, np.uint64))
        no_objects = {name: group[0].empty_collections() for name, group in self._models.items()}
        write_events(self._event_ids(no_identifiers, 0, 0), no_objects, 0)

        prepared_chunks = prefetch(self._prepared_chunks())
        with closing(BackgroundWriter()) as in_background, closing(prepared_chunks):
            for results in prepared_chunks:
                event_table = self._first_bound_model.read(results)["event"]
                event_ids = self._event_ids(event_table.columns, results.chunk.first, results.chunk.size)
                corrected = {name: collection.correct(results) for name, collection in self._collections.items()}
                in_background(write_events, event_ids, corrected, results.chunk.size)
        self._binder.refuse_misread(self._binder.source.name)

    def counts(self) -> dict[str, dict[str, int]]:
        """Return for each collection the counts of `Outcome.counts`."""
        return {
            name: {what: count for what, count in collection.counts.items() if count}
            for name, collection in self._collections.items()
        }

    def _prepared_chunks(self) -> Iterator[ChunkResults]:
        for chunk in self._binder.source.chunks(self._binder.branches, self._chunk_events):
            results = ChunkResults(chunk)
            for collection in self._collections.values():
                collection.prepare(results)
            yield results

    def _event_ids(self, event: Columns, first_entry: int, n_events: int) -> Columns:
        """Return the friend's identifier branches. If the source has none, return the entry numbers instead."""
        identifiers = {
            branch: event[name].astype(dtype)
            for name, (branch, dtype) in IDENTIFIER_BRANCHES.items()
            if name in self._event_fields
        }
        return identifiers or {ENTRY: np.arange(first_entry, first_entry + n_events)}


def _check_same_events(friend: DataFile, address: str, source: Source) -> Provenance:
    """Return an old friend's provenance. Raise if it lines up with another tree than the one that is read now."""
    recorded = provenance_in(friend, address)
    if (recorded.tree, friend.source(None).entries) != (source.path, source.entries):
        raise DataError(
            f"{address} has the events of the tree {recorded.tree}, and these models read {source.path}.",
            f"Choose another folder with --out, or {OVERWRITE_REMEDY}.",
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
        targets={name: record.target for name, record in contents.collections.items() if record.target},
    )


def _warnings(name: str, counts: Mapping[str, int], n_events: int) -> Iterator[str]:
    """Yield a sentence for each sign that a collection was not corrected as the user meant."""
    n_rows = counts.get("rows", 0)

    def most_have(flag: Flag, total: int) -> bool:
        n_flagged = counts.get(str(flag.name), 0)
        return 2 * n_flagged > max(total, _MIN_COUNT_FOR_WARNING)

    if most_have(Flag.OUTSIDE_RANGE, counts.get("corrected", 0)):
        yield (
            f"Most rows of {name} are outside the training range. Unless a training selection left them out, check "
            "the units, or train on more of this kind."
        )
    for flag in (Flag.INVALID, Flag.BAD_PARTICLES):
        if most_have(flag, n_rows):
            yield f"Most rows of {name} are flagged {flag.name}. Check the file with sr validate."
    if n_events > _MIN_COUNT_FOR_WARNING and n_rows == 0:
        yield f"{name} has no row in {n_events:,} events."


def _as_branches(
    corrected: Mapping[str, Events], models: Mapping[str, Sequence[Model]]
) -> tuple[Columns, dict[str, Table]]:
    """Return the branches with one value per event, and the tables with a list per event, as a friend names them."""
    per_event: Columns = {}
    tables = {}
    for collection, outputs in corrected.items():
        model = models[collection][0]
        for output, name in names_in_friend(collection, model).items():
            if output == OBJECTS and model.declaration.one_per_event:
                per_event |= {f"{name}_{column}": values for column, values in outputs[output].columns.items()}
            else:
                tables[name] = outputs[output]
    return per_event, tables
