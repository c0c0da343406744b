"""Printing the results of the commands as text and tables. Only `cli.py` calls this module.

In the output, a friend is the file of corrected objects that `sr apply` writes for one input file. A layout says which
branch gives each field. A cloud is the set of particles of one object, and a backbone is a network that reads it.
"""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table

from scouting_sr.core.interfaces.registry import Plugin
from scouting_sr.core.interfaces.results import Section
from scouting_sr.core.interfaces.tables import Flag
from scouting_sr.schemas.validation import FieldReport, FileReport, Validation

if TYPE_CHECKING:
    # That module imports torch, which the commands that print other results do without.
    from scouting_sr.core.model.friends.writer import Outcome

_WIDTH_IN_FILES = 200
"""The line width, in characters, when the output is redirected to a file or a pipe."""
_MAX_EXPRESSION_LENGTH = 48


def _console() -> Console:
    """Return a console that prints text as it is, and does not fold it to a terminal's width if it goes to a file."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _WIDTH_IN_FILES
    return console


def say(text: str) -> None:
    """Print a line. Bytes that are not UTF-8, as in some file names, are shown as escapes."""
    _console().print(text.encode(errors="backslashreplace").decode(), soft_wrap=True)


def show_table(rows: Sequence[Sequence[str]]) -> None:
    """Print a table whose first row holds the headings."""
    headings, *body = rows
    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=box.SIMPLE_HEAD, pad_edge=False)
    for row in body:
        table.add_row(*row)
    _console().print(table)


def show_section(section: Section) -> None:
    """Print a section of a report, without its figures."""
    say(f"{section.title}. {section.text}" if section.text else section.title)
    show_table(section.table)


def show_plugins(plugins: Sequence[Plugin]) -> None:
    """Print a row for each object type, and for each plugin that cannot be loaded."""
    n_declarations = Counter(declaration.name for plugin in plugins for declaration in plugin.types)
    rows = [["Object type", "From", "Description"]]
    for plugin in plugins:
        for declaration in plugin.types:
            is_unique = n_declarations[declaration.name] == 1
            description = declaration.description if is_unique else "BROKEN: declared twice"
            rows.append([declaration.name, plugin.origin, description])
        if plugin.problem:
            rows.append([plugin.name, plugin.origin, f"BROKEN: {plugin.problem}"])
    show_table(rows)
    _show_backbones(plugins)


def _show_backbones(plugins: Sequence[Plugin]) -> None:
    """Print a row for each backbone, and mark any name that more than one plugin offers."""
    n_offers = Counter(entry.name for plugin in plugins for entry in plugin.backbones)
    rows = [["Backbone", "From"]]
    for plugin in plugins:
        for entry in plugin.backbones:
            clash = " (BROKEN: offered twice)" if n_offers[entry.name] > 1 else ""
            rows.append([entry.name, plugin.origin + clash])
    show_table(rows)


def show_validation(validation: Validation) -> None:
    """Print the fields, notes and problems of each file, and how many of the files can be used."""
    for report in validation.files:
        say(report.file)
        if report.fields:
            _show_contents(report)
        for note in report.notes:
            say(f"Note: {note}")
        for field in report.fields:
            if field.suspicion:
                say(f"Note: {field.name}: {field.suspicion}")
        for problem in report.problems:
            say(f"Problem: {problem}")
        say("")
    n_usable = sum(not report.problems for report in validation.files)
    say(f"{n_usable} of {len(validation.files)} files can be used for {validation.object}.")


def _show_contents(report: FileReport) -> None:
    """Print what one validated file holds: its events, its fields, the quantities to correct, and the cloud."""
    say(f"{report.entries:,} events of {'simulation' if report.simulation else 'data'}, layout {report.layout}")
    headings = ["Field", "From", "Type", "Values", "Missing", "Not finite", "Out of range", "First bad entries"]
    show_table([headings, *(_field_row(field) for field in report.fields)])
    if report.targets:
        supported = [name for name, is_supported in report.targets.items() if is_supported]
        say(f"Targets: {', '.join(supported) or 'none'}")
    say(f"Cloud: {report.cloud or 'none'}")


def _field_row(field: FieldReport) -> list[str]:
    """Return the table row of one field. A field that is computed or absent has no counts."""
    expression = field.source
    if len(expression) > _MAX_EXPRESSION_LENGTH:
        expression = expression[: _MAX_EXPRESSION_LENGTH - len("...")] + "..."
    is_read_from_file = field.type is not None
    if not is_read_from_file:
        return [field.name, expression, "" if field.present else "absent"]
    counts = [f"{count:,}" for count in (field.values, field.missing, field.non_finite, field.out_of_range)]
    first_bad_entries = ", ".join(str(entry) for entry in field.first_entries)
    return [field.name, expression, field.type or "", *counts, first_bad_entries]


def show_outcomes(outcomes: Sequence["Outcome"]) -> None:
    """Print what `apply` did: each friend, the totals of each collection, and how many files had each status."""
    totals: dict[str, Counter[str]] = {}
    for outcome in outcomes:
        if outcome.status != "failed":
            say(f"{outcome.output}: {outcome.status}")
        for collection, counts in outcome.counts.items():
            totals.setdefault(collection, Counter()).update(counts)
    for collection, counts in totals.items():
        flags = ", ".join(f"{count:,} {name}" for name, count in counts.items() if name in Flag.__members__)
        say(f"{collection}: {counts['corrected']:,} of {counts['rows']:,} rows corrected. Flags: {flags or 'none'}.")

    times_kept = Counter(collection for outcome in outcomes for collection in outcome.kept)
    for collection, count in times_kept.items():
        say(f"{collection}: kept in {count:,} of the friends.")
    times_dropped = Counter(collection for outcome in outcomes for collection in outcome.dropped)
    for collection, count in times_dropped.items():
        say(f"{collection}: dropped from {count:,} of the friends.")

    statuses = Counter(outcome.status for outcome in outcomes)
    files_by_status = ", ".join(f"{count} {status}" for status, count in statuses.items())
    say(f"Files: {files_by_status}.")
