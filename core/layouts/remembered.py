"""Reading new files as a model's training files were read, or refusing them."""

from scouting_sr.core.declaration import ObjectType
from scouting_sr.core.event import CLOCK, IDENTIFIERS
from scouting_sr.core.io.sources import Source
from scouting_sr.core.layouts.binder import Binder, MissingBranchError
from scouting_sr.core.layouts.inventory import is_simulation
from scouting_sr.core.layouts.leaks import refuse_offline_inputs
from scouting_sr.schemas.binding import Binding
from scouting_sr.schemas.errors import DataError, UsageError
from scouting_sr.schemas.layout import Layout
from scouting_sr.schemas.manifest import Origin

_KINDS = {True: "simulation", False: "data"}


def rebind(
    declaration: ObjectType, origin: Origin, source: Source, layout: Layout | None, *, allow_other_kind: bool
) -> Binding:
    """The binding that gives a model exactly its inputs, from online branches alone."""
    binder = Binder(declaration, layout or origin.layout, source.name, source.branches)
    binding = as_trained(binder, origin.online, training=False)
    if layout is not None:
        refuse_offline_inputs(declaration, layout, binding, same_file=False)
    if source.entries and not allow_other_kind:
        check_kind(source.name, is_simulation(declaration, binder.layout, source), origin.simulation)
    return binding


def check_kind(file: str, simulation: bool, trained_on_simulation: bool) -> None:
    if simulation != trained_on_simulation:
        raise DataError(
            f"{file} is {_KINDS[simulation]}, and the model was trained on {_KINDS[trained_on_simulation]}.",
            f"Train a twin model on {_KINDS[simulation]} (docs/apply.md), or insist with --allow-other-kind.",
        )


def as_trained(binder: Binder, trained: Binding, *, training: bool) -> Binding:
    """The online binding with the collection and the fields of `trained`, and no others."""
    anchor = binder.declaration.anchor
    found = _pinned(binder, anchor, trained).online(training=training)
    clock_from_runs = CLOCK in trained.tables["event"].computed
    optional = {"weight", *(() if clock_from_runs else IDENTIFIERS)}
    return same_fields(binder, trained, found, anchor, optional)


def truth_as_trained(binder: Binder, trained: Binding, *, separate: bool) -> Binding:
    table = next(iter(binder.declaration.truth_tables()))
    return same_fields(
        binder, trained, _pinned(binder, table, trained).truth(separate=separate), table, set(IDENTIFIERS)
    )


def same_fields(binder: Binder, trained: Binding, found: Binding, main: str, optional: set[str]) -> Binding:
    if (ours := found.collection(main)) != (theirs := trained.collection(main)):
        raise DataError(
            f"{binder.file} has the {main} collection {ours}, and the model was trained on {theirs}.",
            f"Train a model on {ours}. If they are one collection under two names, say so in the layout: "
            f'collection = "{theirs}".',
        )
    tables = {}
    for name, table in trained.tables.items():
        given = found.tables.get(name)
        spare = optional if name == "event" else set()
        if lacking := [
            field for field in table.read if field not in spare and (given is None or field not in given.read)
        ]:
            raise _lacks(binder, name, lacking, whole=given is None, collection=found.collection(name))
        assert given is not None
        read = {field: text for field, text in given.read.items() if field in table.read or field in spare}
        tables[name] = given.replace(read=read, computed=table.computed)
    return found.replace(tables=tables, extras=trained.extras, geometry=trained.geometry)


def _pinned(binder: Binder, table: str, trained: Binding) -> Binder:
    """Prefer the model's collection. If the file lacks it, let the layout find another, for the message."""
    pinned = Binder(binder.declaration, binder.layout, binder.file, binder.branches, {table: trained.collection(table)})
    try:
        pinned.require(table)
    except (MissingBranchError, UsageError):
        return binder
    return pinned


def _lacks(binder: Binder, table: str, fields: list[str], *, whole: bool, collection: str | None) -> DataError:
    reason = binder.absence(table, fields[0], collection)
    if whole:
        return MissingBranchError(
            f"{binder.file} has no {table} ({reason}), which the model was trained with.",
            f"Use files that have them, or train a model on files without. {binder.layout.header.cloud_advice}",
        )
    return MissingBranchError(
        f"{binder.file} lacks the model's input {', '.join(f'{table}.{field}' for field in fields)} ({reason}).",
        f"Use files that have it, or train without it: `{fields[0]} = false` in a layout that extends "
        f"{binder.layout.name}.",
    )
