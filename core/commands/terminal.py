"""Results as the command line prints them."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table

from scouting_sr.core.interfaces.registry import Plugin
from scouting_sr.core.interfaces.results import Section
from scouting_sr.schemas.validation import FileReport, Validation

if TYPE_CHECKING:
    from scouting_sr.core.model.friends.writer import Outcome


def _console() -> Console:
    """Users' text stays text. Output that goes to a file is not folded to a terminal's width."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    return console


def say(text: str) -> None:
    _console().print(text.encode(errors="backslashreplace").decode(), soft_wrap=True)


def show_table(rows: Sequence[Sequence[str]]) -> None:
    table = Table(*(Column(heading, overflow="fold") for heading in rows[0]), box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows[1:]:
        table.add_row(*row)
    _console().print(table)


def show_section(section: Section) -> None:
    say(f"{section.title}{'. ' + section.text if section.text else ''}")
    show_table(section.table)


def show_plugins(plugins: Sequence[Plugin]) -> None:
    names = Counter(declaration.name for plugin in plugins for declaration in plugin.types)
    rows = [["Object type", "From", "Description"]]
    for plugin in plugins:
        rows += [
            [d.name, plugin.origin, d.description if names[d.name] == 1 else "BROKEN: declared twice"]
            for d in plugin.types
        ]
        rows += [[plugin.name, plugin.origin, f"BROKEN: {plugin.problem}"]] if plugin.problem else []
    show_table(rows)


def show_validation(validation: Validation) -> None:
    for report in validation.files:
        say(report.file)
        if report.fields:
            _show_file(report)
        for text in [
            *report.notes,
            *(f"{field.name}: {field.suspicion}" for field in report.fields if field.suspicion),
        ]:
            say(f"Note: {text}")
        for problem in report.problems:
            say(f"Problem: {problem}")
        say("")
    usable = sum(not report.problems for report in validation.files)
    say(f"{usable} of {len(validation.files)} files can be used for {validation.object}.")


def _show_file(report: FileReport) -> None:
    say(f"{report.entries:,} events of {'simulation' if report.simulation else 'data'}, layout {report.layout}")
    rows = [["Field", "From", "Type", "Values", "Missing", "Not finite", "Out of range", "First bad entries"]]
    for field in report.fields:
        counts = (field.values, field.missing, field.non_finite, field.out_of_range)
        source = field.source if len(field.source) <= 48 else field.source[:45] + "..."
        found = [field.type or "", *(f"{count:,}" for count in counts), ", ".join(map(str, field.first_entries))]
        rows.append([field.name, source, *(found if field.type is not None else ["" if field.present else "absent"])])
    show_table(rows)
    if report.targets:
        say(f"Targets: {', '.join(name for name, supported in report.targets.items() if supported) or 'none'}")
    say(f"Cloud: {report.cloud or 'none'}")


def show_outcomes(outcomes: Sequence["Outcome"]) -> None:
    totals: dict[str, Counter[str]] = {}
    for outcome in outcomes:
        if outcome.status != "failed":
            say(f"{outcome.output}: {outcome.status}")
        for name, counts in outcome.counts.items():
            totals.setdefault(name, Counter()).update(counts)
    for name, counts in totals.items():
        flags = ", ".join(f"{count:,} {flag}" for flag, count in counts.items() if flag.isupper())
        say(f"{name}: {counts['corrected']:,} of {counts['rows']:,} rows corrected. Flags: {flags or 'none'}.")
    for name, count in Counter(name for outcome in outcomes for name in outcome.kept).items():
        say(f"{name}: kept in {count:,} of the friends.")
    for name, count in Counter(name for outcome in outcomes for name in outcome.dropped).items():
        say(f"{name}: dropped from {count:,} of the friends.")
    statuses = Counter(outcome.status for outcome in outcomes)
    say(f"Files: {', '.join(f'{count} {status}' for status, count in statuses.items())}.")
