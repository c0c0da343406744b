"""Checks the input files before any event is read, and records in a `Plan` how each will be read.

The commands call `survey` to open the files, and then `make_plan`, or `plan_as_trained` for an existing model.

A layout is a TOML file that says which branches hold which fields. A `LayoutChoice` holds the layouts that may fit an
object type. A `LayoutBinder` applies one of them to one file, and its result is a `Binding`: the branches that were
found for each field. "Truth" means the offline or generator-level fields that give the labels, and a target is a
quantity that is learned. A file's signature is a quick hash of it.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from scouting_sr.core.dataset.consistency import is_simulation, require_same_fields, require_same_identifiers
from scouting_sr.core.dataset.earlier_stages import EarlierStages
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.tables import Array, offsets_of
from scouting_sr.core.interfaces.task import PREDICT
from scouting_sr.core.io.files import open_file
from scouting_sr.core.io.layouts.binder import PARTICLE_EXTRA, LayoutBinder, MissingBranchError, NoCollectionError
from scouting_sr.core.io.layouts.for_model import binding_as_trained, truth_binding_as_trained
from scouting_sr.core.io.layouts.inventory import FileSummary, LayoutChoice, is_flat, kind_of
from scouting_sr.core.io.layouts.offline_guard import refuse_offline_inputs
from scouting_sr.core.io.sources import Source
from scouting_sr.core.io.workers import ReportProgress, Workers
from scouting_sr.schemas.binding import Binding
from scouting_sr.schemas.errors import DataError, UsageError
from scouting_sr.schemas.layout import PARTICLE_SECTIONS, Layout
from scouting_sr.schemas.manifest import FileRecord, Origin

_Bind = Callable[[LayoutBinder], Binding]


@dataclass(frozen=True)
class FileSet:
    """The online files, or the separate offline files.

    Attributes:
        files: those that are read, in order of name.
        empty: those with no events.
        repeated: each file that has the same bytes as one that is read, with that one.
    """

    files: Sequence[FileSummary]
    empty: Sequence[FileSummary]
    repeated: Sequence[tuple[FileSummary, FileSummary]] = ()

    @property
    def sizes(self) -> list[int]:
        """The number of entries of each file that is read."""
        return [file.entries for file in self.files]

    @property
    def entries(self) -> int:
        """The number of entries of all of them."""
        return sum(self.sizes)

    @property
    def starts(self) -> Array:
        """For each file, the number of entries before it. The total comes last."""
        return offsets_of(np.array(self.sizes))

    @property
    def flat(self) -> bool:
        """Whether any file has one entry per object, and not one per event."""
        return any(file.flat for file in self.files)

    def copied_to(self, folder: Path, role: str) -> "FileSet":
        """Return the set with a path in `folder` for each file, at which a pass over it may leave a local copy."""
        files = [replace(file, copy=folder / f"{role}{number}.parquet") for number, file in enumerate(self.files)]
        return replace(self, files=files)

    def records(self) -> tuple[FileRecord, ...]:
        """Return a record of every file that was given. For a ROOT file at a URL, the checksum is its signature."""
        given = [*self.files, *self.empty, *(copy for copy, _ in self.repeated)]
        return tuple(
            FileRecord(
                name=file.name, signature=file.signature, entries=file.entries, checksum=file.checksum or file.signature
            )
            for file in given
        )

    def notes(self) -> list[str]:
        """Return a sentence about each file that is not read."""
        empty = [f"{file.name} has no events, and is skipped." for file in self.empty]
        copies = [
            f"{copy.name} is a copy of {original.name}, so its {copy.entries:,} entries count once."
            for copy, original in self.repeated
        ]
        return empty + copies


def survey(names: Sequence[str], choices: Sequence[LayoutChoice], role: str, workers: Workers) -> FileSet:
    """Open every file, and return what they hold. `role` is "online" or "offline"."""
    summarise = functools.partial(_summarise_file, choices, role)
    summaries = workers.map(f"Checking {role} files", summarise, sorted(names))
    files, repeated = _separate_copies([file for file in summaries if file.entries])
    if not files:
        subject = f"{names[0]} has" if len(names) == 1 else f"All {len(names)} files ({names[0]}, ...) have"
        raise DataError(f"{subject} no events.", "Give files with events.")
    return FileSet(files, [file for file in summaries if not file.entries], repeated)


def _separate_copies(files: Sequence[FileSummary]) -> tuple[list[FileSummary], list[tuple[FileSummary, FileSummary]]]:
    """Return the distinct files, and each of the others with the file that it is a copy of."""
    distinct = []
    repeated = []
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


def _summarise_file(
    choices: Sequence[LayoutChoice], role: str, name: str, report_progress: ReportProgress
) -> FileSummary:
    with open_file(name) as file:
        source = choices[0].open(file)
        summary = replace(FileSummary.of(file, source), checksum=file.checksum)
        if role == "online":
            summary = _with_kind(summary, source, choices)
    report_progress(1)
    return summary


def _with_kind(summary: FileSummary, source: Source, choices: Sequence[LayoutChoice]) -> FileSummary:
    """Return the summary with two facts added: whether it is simulation, and whether an entry is one object."""
    detected = [(choice.declaration, choice.detect(summary)) for choice in choices]
    readable = [(declaration, layout) for declaration, layout in detected if layout]
    if not readable:
        return summary
    # A type with one object per event always has scalar branches, so it cannot show whether an entry is one object.
    collections = [(declaration, layout) for declaration, layout in readable if not declaration.one_per_event]
    flat = bool(collections) and all(is_flat(declaration, layout, source) for declaration, layout in collections)
    return replace(summary, kind=kind_of(*readable[0], source), flat=flat)


@dataclass(frozen=True)
class Plan:
    """How one object type is read from each file.

    Attributes:
        declaration: the object type.
        layout: names the branches.
        online: for each online file, the branches that give the online fields.
        truth: the same for the offline fields: for each offline file if there are any, or else for each online file.
        simulation: whether the events are simulated.
        notes: what the user should know about the files, as sentences.
        stages: the models whose outputs are among the inputs.
        all_tested: whether the model will be evaluated on every event, as when `sr evaluate` is given new files.
    """

    declaration: ObjectType
    layout: Layout
    online: Sequence[Binding]
    truth: Sequence[Binding]
    simulation: bool
    notes: Sequence[str]
    stages: EarlierStages | None = None
    all_tested: bool = False

    def building_on(self, stages: EarlierStages | None, sample: FileSet) -> "Plan":
        """Return the plan with these earlier models. Raise if they differ from `sample` in being data or MC."""
        if stages:
            stages.check(sample.files[0].name, sample.files[0].kind)
        return replace(self, stages=stages)


def require_learning(declaration: ObjectType) -> None:
    """Raise if the object type is a fixed algorithm, which can only be applied."""
    if not declaration.learns:
        name = declaration.name
        raise UsageError(
            f"{name} is a fixed algorithm, with nothing to learn, judge or export.",
            f"Use it with: sr apply --model {name}",
        )


def make_plan(
    choice: LayoutChoice, collections: Mapping[str, str | None], online: FileSet, offline: FileSet | None
) -> Plan:
    """Return the plan that reads every field which the files give."""
    require_learning(choice.declaration)
    return _checked_plan(
        LayoutBinder(choice.declaration, choice.layout_for(online.files[0]), "", (), collections),
        LayoutBinder.online,
        lambda binder: binder.truth(separate=offline is not None),
        online,
        offline,
    )


def plan_as_trained(
    declaration: ObjectType, layout: Layout, origin: Origin, online: FileSet, offline: FileSet | None
) -> Plan:
    """Return the plan that reads just the fields which a model was trained with."""
    plan = _checked_plan(
        LayoutBinder(declaration, layout, "", ()),
        lambda binder: binding_as_trained(binder, origin.online, training=True),
        lambda binder: truth_binding_as_trained(binder, origin.truth, separate=offline is not None),
        online,
        offline,
    )
    return replace(plan, simulation=online.files[0].kind.simulation_for(origin))


def _checked_plan(
    template: LayoutBinder, bind_online: _Bind, bind_truth: _Bind, online: FileSet, offline: FileSet | None
) -> Plan:
    """Bind the layout to every file, and check that the files fit together. `template` is a binder with no file."""
    binders = _binder_per_file(template, online)
    bindings = [bind_online(binder) for binder in binders]
    _refuse_offline_inputs(template, bindings, online, same_file=offline is None)

    truth_binders = _binder_per_file(template, offline or online)
    try:
        truths = [bind_truth(binder) for binder in truth_binders]
    except NoCollectionError as error:
        remedy = (
            "Training needs the offline or true objects. If they are in other files, give those with --offline; if "
            "they have other names, give those in a layout."
        )
        raise MissingBranchError(error.cause, error.remedy if offline else remedy) from None

    require_same_fields(binders, bindings)
    require_same_fields(truth_binders, truths)
    notes = online.notes()
    if offline:
        require_same_identifiers(binders[0].file, bindings[0], truth_binders[0].file, truths[0])
        notes += offline.notes()
    notes += describe(binders[0], bindings[0], truth_binders[0], truths[0])
    return Plan(template.declaration, template.layout, bindings, truths, is_simulation(online.files), notes)


def _binder_per_file(template: LayoutBinder, file_set: FileSet) -> list[LayoutBinder]:
    return [replace(template, file=file.name, branches=file.branches) for file in file_set.files]


def _refuse_offline_inputs(
    template: LayoutBinder, bindings: Sequence[Binding], online: FileSet, *, same_file: bool
) -> None:
    """Raise if an input would be read from an offline branch. Files with equal bindings are checked once.

    A file's synonyms are the groups of names that refer to one and the same branch.
    """
    distinct = {
        (binding.model_dump_json(), file.synonyms): binding
        for binding, file in zip(bindings, online.files, strict=True)
    }
    for (_, synonym_groups), binding in distinct.items():
        synonyms = {name: group for group in synonym_groups for name in group}
        refuse_offline_inputs(template.declaration, template.layout, binding, synonyms, same_file=same_file)


def supported_targets(declaration: ObjectType, online: Binding, truth: Binding) -> Mapping[str, bool]:
    """Return each quantity that the task can learn, and whether the files have the fields for it."""
    online_fields = declaration.fields if declaration.build else online.tables["online"].fields
    return declaration.task.supported(online_fields, {name: table.fields for name, table in truth.tables.items()})


def describe(binder: LayoutBinder, online: Binding, truth_binder: LayoutBinder, truth: Binding) -> list[str]:
    """Return a sentence about each target or input that the files lack. Raise if they support no target at all."""
    declaration = binder.declaration
    main_table = declaration.anchor
    targets = supported_targets(declaration, online, truth)
    notes = []
    for name, is_supported in targets.items():
        if is_supported:
            continue
        if name in online.tables[main_table].fields:
            notes.append(_missing_target_note(name, "offline", truth_binder, truth))
        else:
            notes.append(_missing_target_note(name, main_table, binder, online))
    if not any(targets.values()):
        raise DataError(
            f"{binder.file} supports no target of {declaration.name}. {' '.join(notes)}", "Add one to the layout."
        )
    return notes + _missing_input_notes(binder, online, targets) + _unread_line_notes(binder, online, truth)


def _missing_target_note(name: str, table: str, binder: LayoutBinder, binding: Binding) -> str:
    reason = binder.absence(table, name, binding.collection(table))
    return f"The target {name} is left out: there is no {table} value ({reason})."


def _missing_input_notes(binder: LayoutBinder, online: Binding, targets: Mapping[str, bool]) -> list[str]:
    """Return sentences about what the files lack: optional inputs, the particles around objects, or event numbers."""
    declaration = binder.declaration
    notes = []
    for table, bound in online.tables.items():
        schema = declaration.online_tables()[table]
        absent = [name for name, spec in schema.items() if spec.input and name not in (*bound.fields, *targets)]
        named_in_layout = [name for name in absent if binder.entry(table, name, bound.collection)]
        if named_in_layout:
            notes.append(f"The files lack the optional {table} inputs {', '.join(named_in_layout)}.")
    if declaration.cloud and not declaration.cloud.describe(online.tables):
        advice = _cloud_advice(binder.layout)
        notes.append(f"The files give no particle cloud, so the model uses high-level fields alone. {advice}")
    if "number" not in online.tables["event"].read:
        notes.append("The layout gives no event number, so duplicate events cannot be found, only copies of a file.")
    return notes


def _unread_line_notes(binder: LayoutBinder, online: Binding, truth: Binding) -> list[str]:
    """Return a sentence about each extra input or offline field that the layout gives and that will not be read."""
    declaration = binder.declaration
    notes = []
    for section in binder.layout.find(declaration.name, "extra"):
        for name, entry in section.entries.items():
            if entry.alternatives and name.lower() not in map(str.lower, online.tables[declaration.anchor].read):
                notes.append(f"The files lack the extra input {name} ({binder.absence('extra', name, None)}).")
    notes += _unread_particle_notes(binder, online) + _unread_prediction_notes(binder, truth)
    for table, schema in declaration.truth_tables().items():
        bound = truth.tables[table]
        entries = {name: binder.entry(table, name, bound.collection) for name in schema if name not in bound.read}
        # The entries of built-in layouts are all optional, so these are the user's own.
        unread = [name for name, entry in entries.items() if entry and not entry.optional]
        if unread:
            notes.append(f"The {table} fields {', '.join(unread)} are not read: nothing is learned from them.")
    return notes


def _unread_particle_notes(binder: LayoutBinder, online: Binding) -> list[str]:
    """Return a sentence about the user's lines for candidates or tracks that this object type does not read."""
    notes = []
    for table in PARTICLE_SECTIONS:
        read = {name.lower() for name in online.tables[table].read} if table in online.tables else set()
        extras = binder.names_in(f"{table}.extra")
        unread = [name for name in extras if (PARTICLE_EXTRA + name).lower() not in read]
        if read:
            entries = [item for section in binder.layout.sections.get(table, ()) for item in section.entries.items()]
            known = {"where", *map(str.lower, binder.declaration.online_tables()[table])}
            unread += [name for name, entry in entries if not entry.optional and name.lower() not in known]
        if unread:
            names = ", ".join(dict.fromkeys(unread))
            notes.append(
                f"The inputs {names} of the {table} are not read: the files lack them, or the cloud of "
                f"{binder.declaration.name} does not take them."
            )
    return notes


def _unread_prediction_notes(binder: LayoutBinder, truth: Binding) -> list[str]:
    """Return a sentence about each quantity under [NAME.predict] of which the files have no alternative."""
    read = {name for table in truth.tables.values() for name in table.read}
    wanted = binder.names_in(f"{binder.declaration.name}.predict")
    return [f"The files lack {name}, so it is not predicted." for name in wanted if PREDICT + name not in read]


def _cloud_advice(layout: Layout) -> str:
    if layout.sections.get("candidates") == ():
        return "The layout switches it off."
    return layout.header.cloud_advice or "A [candidates] section in the layout adds one."
