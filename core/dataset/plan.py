"""Checking every file against the layout before any work starts."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from scouting_sr.core.interfaces.event import TRIGGER
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.tables import Array, Events
from scouting_sr.core.io.columns import Chunk
from scouting_sr.core.io.files import open_file
from scouting_sr.core.io.layouts.binder import LayoutBinder, MissingBranchError, NoCollectionError
from scouting_sr.core.io.layouts.for_model import as_trained, truth_as_trained
from scouting_sr.core.io.layouts.inventory import FileSummary, Kind, LayoutChoice, is_flat, kind_of
from scouting_sr.core.io.layouts.offline_guard import refuse_offline_inputs
from scouting_sr.core.io.sources import Source
from scouting_sr.core.io.workers import ReportProgress, Workers
from scouting_sr.schemas.binding import Binding
from scouting_sr.schemas.errors import DataError, UsageError
from scouting_sr.schemas.layout import Layout
from scouting_sr.schemas.manifest import FileRecord, Origin, StageRecord

Bind = Callable[[LayoutBinder], Binding]


@dataclass(frozen=True)
class FileSet:
    """The files of one side, online or offline."""

    files: Sequence[FileSummary]
    """Those that are read, in order of name."""
    empty: Sequence[FileSummary]
    """Those with no events."""
    repeated: Sequence[tuple[FileSummary, FileSummary]] = ()
    """Each file that has the same bytes as one that is read, with that one."""

    @property
    def sizes(self) -> list[int]:
        return [file.entries for file in self.files]

    def copied_to(self, folder: Path, role: str) -> "FileSet":
        return replace(
            self, files=[replace(file, copy=folder / f"{role}{n}.parquet") for n, file in enumerate(self.files)]
        )

    def records(self) -> tuple[FileRecord, ...]:
        """Every file that was given. The signature of a ROOT file at a URL stands in for its checksum."""
        given = [*self.files, *self.empty, *(copy for copy, _ in self.repeated)]
        return tuple(
            FileRecord(name=f.name, signature=f.signature, entries=f.entries, checksum=f.checksum or f.signature)
            for f in given
        )

    def notes(self) -> list[str]:
        empty = [f"{file.name} has no events, and is skipped." for file in self.empty]
        copies = [
            f"{copy.name} is a copy of {original.name}, so its {copy.entries:,} entries count once."
            for copy, original in self.repeated
        ]
        return empty + copies


class StageReader(Protocol):
    @property
    def branches(self) -> set[str]: ...

    def read(self, chunk: Chunk) -> Events:
        """The tables of corrected objects."""

    def seen(self, chunk: Chunk) -> Array:
        """Whether any of the models was trained on each event."""

    def refuse_misread(self, file: str) -> None:
        """Raise if what has been read is not what the models take it for, such as a field in another unit."""


class EarlierStages(Protocol):
    """Trained models whose outputs are inputs."""

    def records(self) -> dict[str, StageRecord]: ...

    def check(self, file: str, kind: Kind) -> None:
        """Raise unless the models were trained on this kind of events."""

    def bind(self, source: Source) -> StageReader: ...

    def copy_into(self, folder: Path) -> None:
        """Put copies of the models into a dataset's folder."""


@dataclass(frozen=True)
class Plan:
    """How one object type is read from each file. `truth` follows the offline files, if there are any."""

    declaration: ObjectType
    layout: Layout
    online: Sequence[Binding]
    truth: Sequence[Binding]
    simulation: bool
    notes: Sequence[str]
    stages: EarlierStages | None = None
    all_tested: bool = False

    def building_on(self, stages: EarlierStages | None, sample: FileSet) -> "Plan":
        if stages:
            stages.check(sample.files[0].name, sample.files[0].kind)
        return replace(self, stages=stages)


def survey(names: Sequence[str], choices: Sequence[LayoutChoice], role: str, workers: Workers) -> FileSet:
    found = workers.map(f"Checking {role} files", functools.partial(_inventory, choices, role), sorted(names))
    files, repeated = _without_copies([file for file in found if file.entries])
    sample = FileSet(files, [file for file in found if not file.entries], repeated)
    if not sample.files:
        which = f"{names[0]} has" if len(names) == 1 else f"All {len(names)} files ({names[0]}, ...) have"
        raise DataError(f"{which} no events.", "Give files with events.")
    return sample


def _without_copies(files: Sequence[FileSummary]) -> tuple[list[FileSummary], list[tuple[FileSummary, FileSummary]]]:
    """Return the distinct files, and each of the others with the file that it is a copy of."""
    distinct, repeated = [], []
    by_signature: dict[str, list[FileSummary]] = {}
    for file in files:
        similar = by_signature.setdefault(file.signature, [])
        original = next((other for other in similar if file.is_copy_of(other)), None)
        if original:
            repeated.append((file, original))
        else:
            distinct.append(file)
            similar.append(file)
    return distinct, repeated


def _inventory(choices: Sequence[LayoutChoice], role: str, name: str, tick: ReportProgress) -> FileSummary:
    with open_file(name) as file:
        source = choices[0].open(file)
        found = replace(FileSummary.of(file, source), checksum=file.checksum)
        fitting = [
            (choice.declaration, layout) for choice in choices if role == "online" and (layout := choice.detect(found))
        ]
        if fitting:
            # A type with one object per event has plain branches in any tree, so it says nothing about the tree.
            telling = [(declaration, layout) for declaration, layout in fitting if not declaration.one_per_event]
            flat = bool(telling) and all(is_flat(declaration, layout, source) for declaration, layout in telling)
            found = replace(found, kind=kind_of(*fitting[0], source), flat=flat)
    tick(1)
    return found


def require_learning(declaration: ObjectType) -> None:
    if not declaration.learns:
        name = declaration.name
        raise UsageError(
            f"{name} is a fixed algorithm, with nothing to learn, judge or export.",
            f"Use it with: sr apply --model {name}",
        )


def make_plan(
    choice: LayoutChoice, collections: Mapping[str, str | None], online: FileSet, offline: FileSet | None
) -> Plan:
    """Read all that the files give."""
    require_learning(choice.declaration)
    binder = LayoutBinder(choice.declaration, choice.layout_for(online.files[0]), "", (), collections)
    return _plan(binder, LayoutBinder.online, lambda b: b.truth(separate=offline is not None), online, offline)


def plan_as_trained(
    declaration: ObjectType, layout: Layout, origin: Origin, online: FileSet, offline: FileSet | None
) -> Plan:
    """Read just what a model was trained with."""
    plan = _plan(
        LayoutBinder(declaration, layout, "", ()),
        lambda binder: as_trained(binder, origin.online, training=True),
        lambda binder: truth_as_trained(binder, origin.truth, separate=offline is not None),
        online,
        offline,
    )
    return replace(plan, simulation=online.files[0].kind.simulation_for(origin))


def _plan(blank: LayoutBinder, bind: Bind, bind_truth: Bind, online: FileSet, offline: FileSet | None) -> Plan:
    binders, truth_binders = (
        [replace(blank, file=f.name, branches=f.branches) for f in s.files] for s in (online, offline or online)
    )
    bindings = [bind(binder) for binder in binders]
    distinct = {(b.model_dump_json(), file.synonyms): b for b, file in zip(bindings, online.files, strict=True)}
    for (_, groups), binding in distinct.items():
        synonyms = {name: group for group in groups for name in group}
        refuse_offline_inputs(blank.declaration, blank.layout, binding, synonyms, same_file=offline is None)
    try:
        truths = [bind_truth(binder) for binder in truth_binders]
    except NoCollectionError as error:
        remedy = (
            "Training needs the offline or true objects. If they are in other files, give those with --offline; if "
            "they have other names, give those in a layout."
        )
        raise MissingBranchError(error.cause, error.remedy if offline else remedy) from None
    _require_same(binders, bindings)
    _require_same(truth_binders, truths)
    if offline:
        _require_identifiers(binders[0], bindings[0], truth_binders[0], truths[0])
    notes = online.notes() + (offline.notes() if offline else [])
    notes += describe(binders[0], bindings[0], truth_binders[0], truths[0])
    return Plan(blank.declaration, blank.layout, bindings, truths, _simulation(online), notes)


def supported_targets(declaration: ObjectType, online: Binding, truth: Binding) -> Mapping[str, bool]:
    fields = declaration.fields if declaration.build else online.tables["online"].fields
    return declaration.task.supported(fields, {name: table.fields for name, table in truth.tables.items()})


def describe(binder: LayoutBinder, online: Binding, truth_binder: LayoutBinder, truth: Binding) -> list[str]:
    """What these files do not support, as notes. With no target at all, an error."""
    declaration = binder.declaration
    notes = []
    targets = supported_targets(declaration, online, truth)
    have = online.tables[declaration.anchor].fields
    for name in [name for name, supported in targets.items() if not supported]:
        side, lacking, bound = (
            (declaration.anchor, binder, online) if name not in have else ("offline", truth_binder, truth)
        )
        reason = lacking.absence(side, name, bound.collection(side))
        notes.append(f"The target {name} is left out: there is no {side} value ({reason}).")
    if not any(targets.values()):
        raise DataError(
            f"{binder.file} supports no target of {declaration.name}. {' '.join(notes)}", "Add one to the layout."
        )
    for table, given in online.tables.items():
        schema = declaration.online_tables()[table]
        absent = [name for name, spec in schema.items() if spec.input and name not in (*given.fields, *targets)]
        if mapped := [name for name in absent if binder.entry(table, name, given.collection)]:
            notes.append(f"The files lack the optional {table} inputs {', '.join(mapped)}.")
    if declaration.cloud and not declaration.cloud.describe(online.tables):
        switched_off = binder.layout.sections.get("candidates") == ()
        advice = "The layout switches it off." if switched_off else binder.layout.header.cloud_advice
        advice = advice or "A [candidates] section in the layout adds one."
        notes.append(f"The files give no particle cloud, so the model uses high-level fields alone. {advice}")
    if "number" not in online.tables["event"].read:
        notes.append("The layout gives no event number, so duplicate events cannot be found, only copies of a file.")
    return notes


def _require_same(binders: Sequence[LayoutBinder], bindings: Sequence[Binding]) -> None:
    """Every file must give the same fields from the same collections."""
    holders = {
        (table, name): (binder.file, bound.collection)
        for binder, binding in zip(reversed(binders), reversed(bindings), strict=True)
        for table, bound in binding.tables.items()
        for name in bound.read
    }
    for binder, binding in zip(binders, bindings, strict=True):
        for (table, name), (other, collection) in holders.items():
            bound = binding.tables.get(table)
            if bound and bound.collection != collection and table in ("online", "offline"):
                cause = f"{binder.file} has the {table} collection {bound.collection}, and {other} has {collection}."
                raise DataError(
                    cause, "Choose one that all files have with --source or --target, or train on each kind alone."
                )
            if not bound or name not in bound.read:
                if name.startswith(TRIGGER):
                    cause = f"{binder.file} lacks the branch of the {name}, which {other} has."
                    raise MissingBranchError(cause, 'To count it as not fired there, end its list with "0".')
                reason = binder.absence("online" if name in binding.extras else table, name, collection)
                raise MissingBranchError(
                    f"{binder.file} lacks {table}.{name} ({reason}), which {other} has.",
                    f"Leave one kind of file out, or drop the field with `{name} = false` in a layout that "
                    "extends this one.",
                )


def _require_identifiers(binder: LayoutBinder, online: Binding, truth_binder: LayoutBinder, truth: Binding) -> None:
    ours, theirs = ({*b.tables["event"].read} & {"run", "lumi", "number"} for b in (online, truth))
    for file, binding, lacking in ((binder.file, online, theirs - ours), (truth_binder.file, truth, ours - theirs)):
        if not binding.identified or lacking:
            raise UsageError(
                f"--offline joins files on run, block and event number, and the layout does not find them in {file}.",
                "Give run, lumi and number under [event], or under [offline_event] if the offline files name "
                "them otherwise.",
            )


def _simulation(sample: FileSet) -> bool:
    kinds = {file.kind.simulation: file.name for file in sample.files}
    if len(kinds) > 1:
        raise DataError(
            f"{kinds[True]} is simulation and {kinds[False]} is data.",
            "Train one model on each kind. If they are of one kind, say which at the top of the layout: "
            "simulation = true or simulation = false.",
        )
    return True in kinds
