"""`sr validate`: check every value of every field that an object type reads."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from scouting_sr.core.dataset.notes import flow_in_words
from scouting_sr.core.dataset.plan import describe, supported_targets
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.core.interfaces.tables import Events
from scouting_sr.core.io.files import DataFile, open_file
from scouting_sr.core.io.layouts.binder import LayoutBinder, NoCollectionError, branches_of
from scouting_sr.core.io.layouts.catalogue import LayoutCatalogue
from scouting_sr.core.io.layouts.inventory import FileSummary, LayoutChoice, is_simulation
from scouting_sr.core.io.layouts.offline_guard import refuse_offline_inputs
from scouting_sr.core.io.layouts.reader import EventReader
from scouting_sr.core.io.paths import Files, expand
from scouting_sr.core.io.sources import Source
from scouting_sr.core.io.workers import ReportProgress, Workers
from scouting_sr.core.objects.selection import select, source_rows, with_built
from scouting_sr.schemas import limits
from scouting_sr.schemas.binding import Binding
from scouting_sr.schemas.config import DataConfig
from scouting_sr.schemas.errors import DataError, UsageError
from scouting_sr.schemas.layout import Geometry
from scouting_sr.schemas.validation import FieldReport, FileReport, Validation


def validate(
    files: Files,
    object: str | ObjectType,
    *,
    layout: str | Path | None = None,
    offline: Files = (),
    source: str | None = None,
    target: str | None = None,
    plugins: Sequence[str | Path] = (),
) -> Validation:
    """Check files against an object type's fields. The result's `ok` is false if any of them cannot be used."""
    registry = Registry(plugins)
    declaration = registry.get(object)
    choice = LayoutCatalogue(registry, [declaration]).choice(declaration, layout)
    online_files, offline_files = expand(files), expand(offline)
    if not online_files:
        raise UsageError("There is no file to validate.", "Name the files that hold the online objects.")
    checker = _Checker(choice, {declaration.anchor: source, "offline": target}, bool(offline_files))
    reports = Workers().map("Validating", checker.online, online_files)
    if offline_files:
        used = [
            found for found in choice.layouts if found.name in {report.layout for report in reports}
        ] or choice.layouts
        reports += Workers().map(
            "Validating", replace(checker, choice=LayoutChoice(declaration, used[:1], True)).offline, offline_files
        )
    return Validation(object=declaration.name, files=reports)


@dataclass(frozen=True)
class _Checker:
    choice: LayoutChoice
    collections: Mapping[str, str | None]
    separate: bool

    def online(self, name: str, tick: ReportProgress) -> FileReport:
        return self._check(name, tick, offline=False)

    def offline(self, name: str, tick: ReportProgress) -> FileReport:
        return self._check(name, tick, offline=True)

    def _check(self, name: str, tick: ReportProgress, *, offline: bool) -> FileReport:
        report = FileReport(file=name)
        try:
            with open_file(name) as file:
                source, binder = self._open(file, report)
                binding = binder.truth(separate=True) if offline else self._bind(source, binder, report)
                reader = EventReader(self.choice.declaration, binding)
                built: Counter[str] = Counter()
                for chunk in source.chunks(reader.branches, DataConfig().chunk_events):
                    events = reader.read(chunk)
                    if self.choice.declaration.build and not offline:
                        _count_built(self.choice.declaration, events, built)
                if built:
                    total, *drops = built.values()
                    flow = flow_in_words(built)
                    report.problems += [f"{name} gives no object. {flow}"] * (total == sum(drops))
                    report.notes += [flow] * (total > sum(drops))
                report.collections = {
                    name: table.collection for name, table in binding.tables.items() if name != "event"
                }
                report.fields = list(_fields(binder, reader, source))
                many = reader.inconsistencies(limits.INVALID_FRACTION)
                report.notes += [text for text in reader.inconsistencies() if text not in many]
                report.problems += map(str, reader.problems(name, limits.INVALID_FRACTION))
        except DataError as error:
            report.problems.append(str(error))
        tick(1)
        return report

    def _open(self, file: DataFile, report: FileReport) -> tuple[Source, LayoutBinder]:
        source = self.choice.open(file)
        report.entries = source.entries
        if not source.entries:
            raise DataError(
                f"{file.name} has no events.", "Training skips such a file, and sr apply gives it an empty friend."
            )
        layout = self.choice.layout_for(FileSummary.of(file, source))
        report.layout, report.simulation = layout.name, is_simulation(self.choice.declaration, layout, source)
        return source, LayoutBinder(self.choice.declaration, layout, file.name, source.branches, self.collections)

    def _bind(self, source: Source, binder: LayoutBinder, report: FileReport) -> Binding:
        declaration, online = self.choice.declaration, binder.online()
        refuse_offline_inputs(declaration, binder.layout, online, source.synonyms, same_file=not self.separate)
        report.cloud = declaration.cloud_in(online.tables)
        if self.separate or not declaration.learns:
            return online
        truth, reason = None, "The layout has no offline section."
        if all(binder.layout.find(declaration.name, table) for table in declaration.truth_tables()):
            try:
                truth = binder.truth()
            except NoCollectionError as error:
                reason = error.cause
        if truth is None:
            report.notes.append(
                f"{reason} The file can be corrected; to train on it, give the offline files with --offline."
            )
            return online
        report.targets = dict(supported_targets(declaration, online, truth))
        report.notes += describe(binder, online, binder, truth)
        return online.replace(tables=online.tables | (truth.tables | online.tables))


def _count_built(declaration: ObjectType, events: Events, counts: Counter[str]) -> None:
    """Sound fields may still give no object."""
    rows = source_rows(declaration, with_built(declaration, events), Geometry())
    select(declaration, rows, counts, keep_copies=True)


def _fields(binder: LayoutBinder, reader: EventReader, source: Source) -> Iterator[FieldReport]:
    declaration = binder.declaration
    truth, used = declaration.truth_tables(), declaration.task.truth_read(declaration.fields)
    for table, bound in reader.binding.tables.items():
        for name, spec in reader.schemas[table].items():
            key = f"{table}.{name}"
            if (table in truth and name not in used) or (name == "weight" and name not in bound.read):
                continue
            described = {"name": key, "required": spec.required, "unit": spec.unit, "present": name in bound.fields}
            if name in bound.read:
                tally, text = reader.tallies[key], bound.read[name]
                types = ", ".join(dict.fromkeys(map(source.typename, branches_of(text, reader.binding.constants))))
                unit = None if name in reader.binding.trusted_units else tally.suspect_unit(spec)
                found = tally.model_dump() | {"source": text, "type": types, "suspicion": unit and unit.advice(spec)}
            else:
                found = {
                    "source": f"computed as {spec.formula}"
                    if name in bound.computed
                    else binder.absence(table, name, bound.collection)
                }
            yield FieldReport.model_validate(described | found)
