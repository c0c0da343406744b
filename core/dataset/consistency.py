"""Checks that the files of one dataset fit together: that they give the same fields, and are all data or all MC.

`plan` calls them before any event is read. A layout is a TOML file that says which branches hold which fields. A
`LayoutBinder` applies it to one file, and can say why a field is absent there. Its result is a `Binding`: the branches
that were found for each field of each table, such as the online objects or the tracks.
"""

from collections.abc import Sequence
from typing import NamedTuple

from scouting_sr.core.interfaces.event import IDENTIFIERS, TRIGGER
from scouting_sr.core.io.layouts.binder import LayoutBinder, MissingBranchError
from scouting_sr.core.io.layouts.inventory import FileSummary
from scouting_sr.schemas.binding import Binding
from scouting_sr.schemas.errors import DataError, UsageError


class _FieldSource(NamedTuple):
    """A field that some file gives, with the first such file and the collection from which it is read there."""

    table: str
    name: str
    file: str
    collection: str | None


def require_same_fields(binders: Sequence[LayoutBinder], bindings: Sequence[Binding]) -> None:
    """Raise unless every file gives the same fields, from the same collections. There is one binder per file."""
    sources: dict[tuple[str, str], _FieldSource] = {}
    # Going backwards leaves each field with the first file that gives it.
    for binder, binding in zip(reversed(binders), reversed(bindings), strict=True):
        for table, bound in binding.tables.items():
            for name in bound.read:
                sources[table, name] = _FieldSource(table, name, binder.file, bound.collection)
    for binder, binding in zip(binders, bindings, strict=True):
        for source in sources.values():
            _require_field(binder, binding, source)


def _require_field(binder: LayoutBinder, binding: Binding, source: _FieldSource) -> None:
    """Raise unless the binder's file has the field `source`, from the same collection as the file that first had it."""
    table, name, other_file, collection = source
    bound = binding.tables.get(table)
    if bound and bound.collection != collection and table in ("online", "offline"):
        raise DataError(
            f"{binder.file} has the {table} collection {bound.collection}, and {other_file} has {collection}.",
            "Choose one that all files have with --source or --target, or train on each kind alone.",
        )
    if bound and name in bound.read:
        return
    if name.startswith(TRIGGER):
        raise MissingBranchError(
            f"{binder.file} lacks the branch of the {name}, which {other_file} has.",
            'To count it as not fired there, end its list with "0".',
        )
    reason = binder.absence("online" if name in binding.extras else table, name, collection)
    raise MissingBranchError(
        f"{binder.file} lacks {table}.{name} ({reason}), which {other_file} has.",
        f"Leave one kind of file out, or drop the field with `{name} = false` in a layout that extends this one.",
    )


def require_same_identifiers(online_file: str, online: Binding, offline_file: str, offline: Binding) -> None:
    """Raise unless an online and an offline file both have the identifiers on which they can be joined."""
    in_either_file = _identifiers_read(online) | _identifiers_read(offline)
    for file, binding in ((online_file, online), (offline_file, offline)):
        if not binding.identified or _identifiers_read(binding) != in_either_file:
            raise UsageError(
                f"--offline joins files on run, block and event number, and the layout does not find them in {file}.",
                "Give run, lumi and number under [event], or under [offline_event] if the offline files name "
                "them otherwise.",
            )


def _identifiers_read(binding: Binding) -> set[str]:
    return set(IDENTIFIERS).intersection(binding.tables["event"].read)


def is_simulation(files: Sequence[FileSummary]) -> bool:
    """Return whether the files are simulation. Raise if some are and others are data."""
    simulated = [file.name for file in files if file.kind.simulation]
    recorded = [file.name for file in files if not file.kind.simulation]
    if simulated and recorded:
        raise DataError(
            f"{simulated[-1]} is simulation and {recorded[-1]} is data.",
            "Train one model on each kind. If they are of one kind, say which at the top of the layout: "
            "simulation = true or simulation = false.",
        )
    return bool(simulated)
