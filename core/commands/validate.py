"""`sr validate`: check every value of every field that an object type reads.

A field is one quantity, such as pt, of a table, such as the online objects or their particles. A layout gives the
possible branches for each field, and a binding is the choice that a `LayoutBinder` makes among them for one file.
"Truth" means the offline side, which the model is trained to predict. The declaration is the plugin's `ObjectType`, and
its anchor is the name of its main online table.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from scouting_sr.core.dataset.notes import describe_cut_flow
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
    """Check every value that an object type would read from some files, without training anything.

    Args:
        files: ROOT or Parquet files with the online objects: names, patterns, folders, URLs or "@list.txt".
        object: the name or the declaration of an object type.
        layout: the name of a layout or a TOML file, which says which branch gives each field. By default it is
            detected.
        offline: files with the offline objects, if those are not in `files`.
        source: the online collection, if the layout offers several.
        target: the offline collection, if the layout offers several.
        plugins: Python files with plugins that are not installed.

    Returns:
        A report on each file, with the counts of missing and invalid values of each field. Its `ok` is false if any
        file cannot be used.

    Raises:
        UsageError: if no file is given, or the type or the layout is unknown.
    """
    registry = Registry(plugins)
    declaration = registry.get(object)
    layout_choice = LayoutCatalogue(registry, [declaration]).choice(declaration, layout)
    online_files = expand(files)
    offline_files = expand(offline)
    if not online_files:
        raise UsageError("There is no file to validate.", "Name the files that hold the online objects.")
    collections = {declaration.anchor: source, "offline": target}
    validator = _FileValidator(layout_choice, collections, has_offline_files=bool(offline_files))
    reports = Workers().map("Validating", validator, online_files)
    if offline_files:
        # A layout is detected from online branches, so the offline files use the layout of the online files.
        detected_names = {report.layout for report in reports}
        detected = [candidate for candidate in layout_choice.layouts if candidate.name in detected_names]
        layouts = detected or layout_choice.layouts
        offline_choice = LayoutChoice(declaration, layouts[:1], chosen=True)
        offline_validator = replace(validator, layout_choice=offline_choice, reads_offline_files=True)
        reports += Workers().map("Validating", offline_validator, offline_files)
    return Validation(object=declaration.name, files=reports)


@dataclass(frozen=True)
class _FileValidator:
    """Makes the report on one file.

    Attributes:
        layout_choice: the object type, and the layouts that it may be read with.
        collections: the online and offline collections that the user has chosen, if any, by table.
        has_offline_files: whether the offline objects are in other files than the online ones.
        reads_offline_files: whether this validator is given those files.
    """

    layout_choice: LayoutChoice
    collections: Mapping[str, str | None]
    has_offline_files: bool
    reads_offline_files: bool = False

    @property
    def _declaration(self) -> ObjectType:
        return self.layout_choice.declaration

    def __call__(self, name: str, report_progress: ReportProgress) -> FileReport:
        # Each step fills in its part of the report, which therefore keeps all that was learnt before an error.
        report = FileReport(file=name)
        try:
            with open_file(name) as file:
                source, binder = self._detect_layout(file, report)
                if self.reads_offline_files:
                    binding = binder.truth(separate=True)
                else:
                    binding = self._bind_online_file(source, binder, report)
                self._check_values(source, binder, binding, report)
        except DataError as error:
            report.problems.append(str(error))
        report_progress(1)
        return report

    def _detect_layout(self, file: DataFile, report: FileReport) -> tuple[Source, LayoutBinder]:
        """Return the file's tree of events and a binder for its layout. Note both in the report."""
        source = self.layout_choice.open(file)
        report.entries = source.entries
        if not source.entries:
            remedy = "Training skips such a file, and sr apply gives it an empty friend."
            raise DataError(f"{file.name} has no events.", remedy)
        layout = self.layout_choice.layout_for(FileSummary.of(file, source))
        report.simulation = is_simulation(self._declaration, layout, source)
        report.layout = layout.name
        return source, LayoutBinder(self._declaration, layout, file.name, source.branches, self.collections)

    def _bind_online_file(self, source: Source, binder: LayoutBinder, report: FileReport) -> Binding:
        """Return the binding of the online fields, and of the offline ones if the same file should have them."""
        declaration = self._declaration
        online = binder.online()
        refuse_offline_inputs(declaration, binder.layout, online, source.synonyms, same_file=not self.has_offline_files)
        report.cloud = declaration.cloud_in(online.tables)
        if self.has_offline_files or not declaration.learns:
            return online

        consequence = "The file can be corrected; to train on it, give the offline files with --offline."
        if not all(binder.layout.find(declaration.name, table) for table in declaration.truth_tables()):
            report.notes.append(f"The layout has no offline section. {consequence}")
            return online
        try:
            truth = binder.truth()
        except NoCollectionError as error:
            report.notes.append(f"{error.cause} {consequence}")
            return online
        report.targets = dict(supported_targets(declaration, online, truth))
        report.notes += describe(binder, online, binder, truth)
        only_in_truth = {name: table for name, table in truth.tables.items() if name not in online.tables}
        return online.replace(tables=online.tables | only_in_truth)

    def _check_values(self, source: Source, binder: LayoutBinder, binding: Binding, report: FileReport) -> None:
        """Read the whole file, and report the counts of each field and what is wrong with the values."""
        reader = EventReader(self._declaration, binding)
        # A type that builds its objects may get none, even from valid fields.
        builds_objects = self._declaration.build and not self.reads_offline_files
        cut_flow: Counter[str] = Counter()
        for chunk in source.chunks(reader.branches, DataConfig().chunk_events):
            events = reader.read(chunk)
            if builds_objects:
                _count_built_objects(self._declaration, events, cut_flow)
        if cut_flow:
            _report_cut_flow(cut_flow, report)

        report.collections = {name: table.collection for name, table in binding.tables.items() if name != "event"}
        report.fields = list(_field_reports(binder, reader, source))
        too_frequent = reader.inconsistencies(limits.INVALID_FRACTION)
        # An inconsistency in a few rows is only a note. One in too many rows is among the problems.
        report.notes += [text for text in reader.inconsistencies() if text not in too_frequent]
        report.problems += [str(problem) for problem in reader.problems(report.file, limits.INVALID_FRACTION)]


def _count_built_objects(declaration: ObjectType, events: Events, cut_flow: Counter[str]) -> None:
    """Add to the cut flow how many objects are built from these events, and how many each cut removes."""
    rows = source_rows(declaration, with_built(declaration, events), Geometry())
    select(declaration, rows, cut_flow, keep_copies=True)


def _report_cut_flow(cut_flow: Counter[str], report: FileReport) -> None:
    """Add the cut flow to the report: as a note, or as a problem if no object passes the cuts."""
    n_built, *n_removed = cut_flow.values()
    if n_built > sum(n_removed):
        report.notes.append(describe_cut_flow(cut_flow))
    else:
        report.problems.append(f"{report.file} gives no object. {describe_cut_flow(cut_flow)}")


def _field_reports(binder: LayoutBinder, reader: EventReader, source: Source) -> Iterator[FieldReport]:
    """Yield a report on each field that the type uses, whether it is read, computed or absent."""
    declaration = binder.declaration
    truth_tables = declaration.truth_tables()
    used_truth_fields = declaration.task.truth_read(declaration.fields)
    for table, bound in reader.binding.tables.items():
        for name, spec in reader.schemas[table].items():
            is_unused_truth = table in truth_tables and name not in (*used_truth_fields, *bound.read)
            is_default_weight = name == "weight" and name not in bound.read
            if is_unused_truth or is_default_weight:
                continue
            if name in bound.read:
                details = _details_of_read_field(reader, source, table, name)
            elif name in bound.computed:
                details = {"source": f"computed as {spec.formula}"}
            else:
                details = {"source": binder.absence(table, name, bound.collection)}
            declared = {"name": f"{table}.{name}", "required": spec.required, "unit": spec.unit}
            yield FieldReport.model_validate(declared | {"present": name in bound.fields} | details)


def _details_of_read_field(reader: EventReader, source: Source, table: str, name: str) -> dict[str, Any]:
    """Return a field's counts, its expression, the types of its branches, and any doubt about its unit."""
    spec = reader.schemas[table][name]
    tally = reader.tallies[f"{table}.{name}"]
    expression = reader.binding.tables[table].read[name]
    branch_types = [source.typename(branch) for branch in branches_of(expression, reader.binding.constants)]
    suspected_unit = None if name in reader.binding.trusted_units else tally.suspect_unit(spec)
    return tally.model_dump() | {
        "source": expression,
        "type": ", ".join(dict.fromkeys(branch_types)),
        "suspicion": suspected_unit.advice(spec) if suspected_unit else None,
    }
