"""Summarises an input file, tells simulation from data, and picks the layout that fits the file.

A layout is a TOML file that says which branches give each field of an object type (`declaration`). Its sections
describe tables, such as the online and the offline objects, and `declaration.anchor` names the main one. The commands
that prepare or validate files make a `FileSummary` of each, and ask a `LayoutChoice` for its layout.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scouting_sr.core.expressions import parse
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.io.files import DataFile, NoTreeError
from scouting_sr.core.io.layouts.binder import LayoutBinder, MissingBranchError, branches_of_all
from scouting_sr.core.io.layouts.generator import has_generator_information
from scouting_sr.core.io.layouts.reader import EventReader
from scouting_sr.core.io.layouts.starter import starter_layout
from scouting_sr.core.io.sources import Source
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.layout import Layout
from scouting_sr.schemas.manifest import Origin

_FORMAT1_GENERATOR_BRANCHES = {"genWeight", "Generator_weight", "GenPart_pt"}
"""The branches by which version 0.1.0 recognised simulation. "Format 1" is the format of that version's models."""


@dataclass(frozen=True)
class Kind:
    """Whether a file is simulation or data."""

    simulation: bool = False
    simulation_in_format1: bool = False
    """What version 0.1.0 took the file for. It knew three generator branches, and did not look at their values."""

    def simulation_for(self, trained: Origin) -> bool:
        """Return whether the file counts as simulation when it is compared with a model's training files.

        A model that was prepared by version 0.1.0, which recorded no checksums, may have the wrong kind on record.
        A file is still accepted for such a model if version 0.1.0 would have given the file the same kind.
        """
        from_format1 = all(file.checksum is None for file in trained.files)
        if from_format1 and self.simulation_in_format1 == trained.simulation:
            return trained.simulation
        return self.simulation


def kind_of(declaration: ObjectType, layout: Layout, source: Source) -> Kind:
    """Tell simulation from data. Unless the layout says which it is, simulation has generator information or run 1."""
    if layout.header.simulation is not None:
        return Kind(layout.header.simulation, layout.header.simulation)
    by_values = has_generator_information(source)
    by_names = any(name in source.branches for name in _FORMAT1_GENERATOR_BRANCHES)
    if by_values and by_names:
        return Kind(simulation=True, simulation_in_format1=True)
    by_run = _starts_with_run_one(declaration, layout, source)
    return Kind(simulation=by_values or by_run, simulation_in_format1=by_names or by_run)


def is_simulation(declaration: ObjectType, layout: Layout, source: Source) -> bool:
    """Return whether a file is simulation."""
    return kind_of(declaration, layout, source).simulation


def _starts_with_run_one(declaration: ObjectType, layout: Layout, source: Source) -> bool:
    identifiers = LayoutBinder(declaration, layout, source.name, source.branches).identity()
    reader = EventReader(declaration, identifiers.only({"event": ["run"]}))
    first_entry = source.head(reader.branches) if reader.branches else None
    return first_entry is not None and bool(reader.read(first_entry)["event"]["run"][0] <= 1)


@dataclass(frozen=True)
class FileSummary:
    """What a run needs to know of an input file without opening it again."""

    name: str
    signature: str
    """A hash of the file's size and of its first and last bytes, which is quick to compute."""
    entries: int
    branches: frozenset[str]
    tree: str | None
    checksum: str | None = None
    """A hash of every byte, or None if that has not been computed."""
    kind: Kind = Kind()
    flat: bool = False
    """Whether it has one online object per entry."""
    synonyms: frozenset[frozenset[str]] = frozenset()
    """For each branch that can be read under several names, the set of those names."""
    copy: Path | None = None
    """Where a first pass over a remote file may cache the branches that a later pass needs."""

    @classmethod
    def of(cls, file: DataFile, source: Source) -> "FileSummary":
        """Summarise an open file, whose events are in `source`."""
        branches = _interned(frozenset(source.branches))
        synonyms = _interned(frozenset(source.synonyms.values()))
        return cls(file.name, file.signature, source.entries, branches, source.path, synonyms=synonyms)

    def is_copy_of(self, other: "FileSummary") -> bool:
        """Return whether two files have the same bytes. If either has no checksum, only the signatures are compared."""
        if self.signature != other.signature:
            return False
        return self.checksum is None or other.checksum is None or self.checksum == other.checksum


@functools.lru_cache(maxsize=64)
def _interned(names: frozenset[Any]) -> frozenset[Any]:
    """Return the first equal set that was seen, so that thousands of files share one list of branches in memory."""
    return names


def is_flat(declaration: ObjectType, layout: Layout, source: Source) -> bool:
    """Return whether a file has one online object per entry, and not a list of them."""
    for section in layout.find(declaration.name, declaration.anchor):
        for text in section.expressions:
            if any(name in source.branches and source.is_list(name) for name in parse(text).row_names):
                return False
    return True


@dataclass(frozen=True)
class LayoutChoice:
    """The layouts that may describe an object type in a run's files."""

    declaration: ObjectType
    layouts: Sequence[Layout]
    """The layout that the user chose, or else the built-in layouts, highest priority first."""
    chosen: bool
    """Whether the user chose a layout with --layout."""

    def open(self, file: DataFile) -> Source:
        """Return the file's events. If no layout was chosen and the tree is unclear, the error suggests a layout."""
        tree = self.layouts[0].header.tree if len(self.layouts) == 1 else None
        try:
            return file.source(tree)
        except NoTreeError:
            if self.chosen or not file.trees():
                raise
        largest = max((file.source(path) for path in file.trees()), key=lambda source: len(source.branches))
        raise self._no_layout_error(FileSummary.of(file, largest))

    def layout_for(self, summary: FileSummary) -> Layout:
        """Return the chosen layout, or else the one that is detected. Raise DataError if none fits."""
        layout = self.layouts[0] if self.chosen else self.detect(summary)
        if layout is None:
            raise self._no_layout_error(summary)
        return layout

    def detect(self, summary: FileSummary) -> Layout | None:
        """Return the first layout for which the file has any required field of the online collection."""
        declaration = self.declaration
        schema = declaration.online_tables()[declaration.anchor]
        required = [name for name, spec in schema.items() if spec.required]
        for layout in self.layouts:
            binder = LayoutBinder(declaration, layout, summary.name, summary.branches)
            sections = layout.find(declaration.name, declaration.anchor)
            entries = [section.entry(name) for section in sections for name in required]
            texts = [text for entry in entries if entry for text in entry.alternatives]
            if any(not binder.missing_branches(text) for text in texts):
                return layout
        return None

    def _no_layout_error(self, summary: FileSummary) -> DataError:
        """Return the error that says what the nearest layout misses in a file, and offers a starter layout."""
        cause = f"No built-in layout finds online {self.declaration.name} objects in {summary.name}."
        if self.layouts:
            nearest = max(self.layouts, key=lambda layout: self._share_of_branches_present(layout, summary))
            try:
                LayoutBinder(self.declaration, nearest, "the file", summary.branches).online()
            except MissingBranchError as error:
                cause += f" The nearest is {nearest.name}, but {error.cause}"
        starter = starter_layout(self.declaration, summary.tree, summary.branches)
        remedy = f"Save this starter as layout.toml, check each line, and add --layout layout.toml:\n\n{starter}"
        return DataError(cause, remedy)

    def _share_of_branches_present(self, layout: Layout, summary: FileSummary) -> float:
        """Return the fraction of the layout's branches for this type that are in the file."""
        named: set[str] = set()
        for table in self.declaration.file_tables():
            for section in layout.find(self.declaration.name, table):
                named.update(branches_of_all(section.expressions, layout.header.constants))
        return len(named & summary.branches) / max(len(named), 1)
