"""What a file holds, and which layout fits it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scouting_sr.core.expressions import parse
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.io.files import DataFile, NoTreeError
from scouting_sr.core.io.layouts.binder import LayoutBinder, MissingBranchError, branches_of
from scouting_sr.core.io.layouts.generator import has_generator_information
from scouting_sr.core.io.layouts.reader import EventReader
from scouting_sr.core.io.layouts.starter import starter_layout
from scouting_sr.core.io.sources import Source
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.layout import Layout
from scouting_sr.schemas.manifest import Origin

_FORMAT1_GENERATOR_BRANCHES = {"genWeight", "Generator_weight", "GenPart_pt"}


@dataclass(frozen=True)
class Kind:
    """Whether a file is simulation or data."""

    simulation: bool = False
    simulation_in_format1: bool = False
    """What version 0.1.0 took the file for. It knew three generator branches, and did not look at their values."""

    def simulation_for(self, trained: Origin) -> bool:
        """Return whether the file counts as simulation when it is compared with a model's training files.

        A model that was prepared by version 0.1.0, which recorded no checksums, may have the wrong kind on record.
        It still fits the files that that version would have misjudged in the same way.
        """
        from_format1 = all(file.checksum is None for file in trained.files)
        if from_format1 and self.simulation_in_format1 == trained.simulation:
            return trained.simulation
        return self.simulation


@dataclass(frozen=True)
class FileSummary:
    name: str
    signature: str
    entries: int
    branches: frozenset[str]
    tree: str | None
    checksum: str | None = None
    """A hash of every byte, where one has been taken."""
    kind: Kind = Kind()
    flat: bool = False
    """Whether it has one online object per entry."""
    synonyms: frozenset[frozenset[str]] = frozenset()
    """Each set has the names of one branch."""
    copy: Path | None = None
    """Where a first pass may leave the branches that a later one needs."""

    @classmethod
    def of(cls, file: DataFile, source: Source) -> "FileSummary":
        branches = _shared(frozenset(source.branches))
        synonyms = _shared(frozenset(source.synonyms.values()))
        return cls(file.name, file.signature, source.entries, branches, source.path, synonyms=synonyms)

    def is_copy_of(self, other: "FileSummary") -> bool:
        """Return whether the two files have the same bytes. For a ROOT file at a URL, the signature has to tell."""
        if self.signature != other.signature:
            return False
        return self.checksum is None or other.checksum is None or self.checksum == other.checksum


@functools.lru_cache(maxsize=64)
def _shared(branches: frozenset[Any]) -> frozenset[Any]:
    """One copy of a branch list for the thousands of files that have it."""
    return branches


def is_flat(declaration: ObjectType, layout: Layout, source: Source) -> bool:
    sections = layout.find(declaration.name, declaration.anchor)
    texts = [text for section in sections for entry in section.entries.values() for text in entry.alternatives]
    return not any(source.is_list(name) for text in texts for name in parse(text).row_names if name in source.branches)


@dataclass(frozen=True)
class LayoutChoice:
    """The layouts that may describe an object type: the one that the user `chose`, or the built-in ones, best first."""

    declaration: ObjectType
    layouts: Sequence[Layout]
    chosen: bool

    def open(self, file: DataFile) -> Source:
        """The file's events. If no layout was chosen and the tree is not obvious, the error helps to write one."""
        try:
            return file.source(self.layouts[0].header.tree if len(self.layouts) == 1 else None)
        except NoTreeError:
            if self.chosen or not file.trees():
                raise
        largest = max((file.source(tree) for tree in file.trees()), key=lambda source: len(source.branches))
        raise self._none_fits(FileSummary.of(file, largest))

    def layout_for(self, inventory: FileSummary) -> Layout:
        found = self.layouts[0] if self.chosen else self.detect(inventory)
        if found is None:
            raise self._none_fits(inventory)
        return found

    def detect(self, inventory: FileSummary) -> Layout | None:
        """The first layout whose online collection the file has, in whole or in part."""
        declaration = self.declaration
        required = {
            name.lower() for name, spec in declaration.online_tables()[declaration.anchor].items() if spec.required
        }
        for layout in self.layouts:
            binder = LayoutBinder(declaration, layout, inventory.name, inventory.branches)
            entries = [
                e
                for s in layout.find(declaration.name, declaration.anchor)
                for n, e in s.entries.items()
                if n.lower() in required
            ]
            if any(not binder.lacking(text) for entry in entries for text in entry.alternatives):
                return layout
        return None

    def _none_fits(self, inventory: FileSummary) -> DataError:
        declaration = self.declaration

        def share_present(layout: Layout) -> float:
            tables = [*declaration.online_tables(), *declaration.truth_tables()]
            entries = [
                e for t in tables for section in layout.find(declaration.name, t) for e in section.entries.values()
            ]
            names = {b for e in entries for text in e.alternatives for b in branches_of(text, layout.header.constants)}
            return len(names & inventory.branches) / max(len(names), 1)

        cause = f"No built-in layout finds online {declaration.name} objects in {inventory.name}."
        if self.layouts:
            nearest = max(self.layouts, key=share_present)
            try:
                LayoutBinder(declaration, nearest, "the file", inventory.branches).online()
            except MissingBranchError as error:
                cause += f" The nearest is {nearest.name}, but {error.cause}"
        starter = starter_layout(declaration, inventory.tree, inventory.branches)
        return DataError(
            cause, f"Save this starter as layout.toml, check each line, and add --layout layout.toml:\n\n{starter}"
        )


def kind_of(declaration: ObjectType, layout: Layout, source: Source) -> Kind:
    """The layout's word, if it gives one. Otherwise simulation has generator information, or the run number 1."""
    if layout.header.simulation is not None:
        return Kind(layout.header.simulation, layout.header.simulation)
    by_values = has_generator_information(source)
    by_names = any(name in source.branches for name in _FORMAT1_GENERATOR_BRANCHES)
    by_run = not (by_values and by_names) and _starts_with_run_one(declaration, layout, source)
    return Kind(simulation=by_values or by_run, simulation_in_format1=by_names or by_run)


def is_simulation(declaration: ObjectType, layout: Layout, source: Source) -> bool:
    return kind_of(declaration, layout, source).simulation


def _starts_with_run_one(declaration: ObjectType, layout: Layout, source: Source) -> bool:
    identifiers = LayoutBinder(declaration, layout, source.name, source.branches).identity()
    reader = EventReader(declaration, identifiers.only({"event": ["run"]}))
    first = source.head(reader.branches) if reader.branches else None
    return first is not None and bool(reader.read(first)["event"]["run"][0] <= 1)
