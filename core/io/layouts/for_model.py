"""Reading new files as a model's training files were read, or refusing them."""

from scouting_sr.core.interfaces.event import IDENTIFIERS, TIME, TRIGGER
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.io.layouts.binder import LayoutBinder, MissingBranchError
from scouting_sr.core.io.layouts.inventory import kind_of
from scouting_sr.core.io.layouts.offline_guard import refuse_offline_inputs
from scouting_sr.core.io.sources import Source
from scouting_sr.schemas.binding import Binding
from scouting_sr.schemas.errors import DataError, UsageError
from scouting_sr.schemas.layout import Layout
from scouting_sr.schemas.manifest import Origin

_KINDS = {True: "simulation", False: "data"}


def rebind(
    declaration: ObjectType, origin: Origin, source: Source, layout: Layout | None, *, allow_other_kind: bool
) -> Binding:
    """The binding that gives a model exactly its inputs, from online branches alone."""
    binder = LayoutBinder(declaration, layout or origin.layout, source.name, source.branches)
    binding = as_trained(binder, origin.online, training=False)
    if layout is not None:
        refuse_offline_inputs(declaration, layout, binding, source.synonyms, same_file=False)
    if source.entries and declaration.learns and not allow_other_kind:
        kind = kind_of(declaration, binder.layout, source)
        check_kind(source.name, kind.simulation_for(origin), origin.simulation)
    return binding


def check_kind(file: str, simulation: bool, trained_on_simulation: bool) -> None:
    if simulation != trained_on_simulation:
        raise DataError(
            f"{file} is {_KINDS[simulation]}, and the model was trained on {_KINDS[trained_on_simulation]}.",
            f"Insist with --allow-other-kind, or if you have labelled {_KINDS[simulation]}, train a twin "
            "(docs/apply.md).",
        )


def as_trained(binder: LayoutBinder, trained: Binding, *, training: bool) -> Binding:
    """The online binding with the collection and the fields of `trained`, and no others."""
    anchor = binder.declaration.anchor
    found = _pinned(binder, anchor, trained).online(training=training)
    clock_from_runs = TIME in trained.tables["event"].computed
    paths = [name for side in (found, trained) for name in side.tables["event"].read if name.startswith(TRIGGER)]
    optional = {"weight", *paths, *(() if clock_from_runs else IDENTIFIERS)}
    return same_fields(binder, _by_either_route(binder.declaration, trained, found), found, anchor, optional)


def _by_either_route(declaration: ObjectType, trained: Binding, found: Binding) -> Binding:
    """What a builder can compute, one file may give ready-made and another not."""
    build, anchor = declaration.build, declaration.anchor
    if build is None:
        return trained
    ours, theirs = trained.tables[anchor], found.tables[anchor]
    either = {
        name
        for name, spec in build.tables()[anchor].items()
        if (field := declaration.fields.get(name)) and not spec.required and (field.required or field.input is None)
    }
    read = {k: v for k, v in ours.read.items() if k not in either} | {
        k: v for k, v in theirs.read.items() if k in either
    }
    before, now = set(build.needs(ours.fields)) - {anchor}, set(build.needs(theirs.fields)) - {anchor}
    unused = {name for name in build.needs(()) if name not in (*now, anchor)}
    tables = {name: table for name, table in trained.tables.items() if name not in unused}
    tables |= {anchor: ours.replace(read=read)} | {name: found.tables[name] for name in sorted(now - before)}
    return trained.replace(tables=tables)


def truth_as_trained(binder: LayoutBinder, trained: Binding, *, separate: bool) -> Binding:
    table = next(iter(binder.declaration.truth_tables()))
    return same_fields(
        binder, trained, _pinned(binder, table, trained).truth(separate=separate), table, set(IDENTIFIERS)
    )


def same_fields(binder: LayoutBinder, trained: Binding, found: Binding, main: str, optional: set[str]) -> Binding:
    if (ours := found.collection(main)) != (theirs := trained.collection(main)):
        raise DataError(
            f"{binder.file} has the {main} collection {ours}, and the model was trained on {theirs}.",
            f"Train a model on {ours}. If they are one collection under two names, say so in the layout: "
            f'collection = "{theirs}".',
        )
    for setting, radius in found.geometry.model_dump(exclude_none=True).items():
        if radius != (own := getattr(trained.geometry, setting)):
            raise UsageError(
                f"The layout {found.layout} sets {setting} = {radius:g}, and the model was trained with "
                f"{own or 'the radius of its plugin'}.",
                "A model keeps its radii. Remove the setting, or train a model with this layout.",
            )
    tables, lacking = {}, []
    schemas = binder.declaration.online_tables() | binder.declaration.truth_tables()
    for name, table in trained.tables.items():
        # An index that may be left out says how a file is arranged, and is no input.
        indices = {field for field, spec in schemas[name].items() if spec.row_of and not spec.required}
        given, spare = found.tables.get(name), optional if name == "event" else indices
        absent = [field for field in table.read if field not in spare and (given is None or field not in given.read)]
        if given is None:
            lacking.append(f"the {name} ({binder.absence(name, absent[0], None)})")
            continue
        lacking += [f"{name}.{field} ({binder.absence(name, field, given.collection)})" for field in absent]
        read = {field: text for field, text in given.read.items() if field in table.read or field in spare}
        tables[name] = given.replace(read=read, computed=table.computed)
    if lacking:
        advice = binder.layout.header.cloud_advice if trained.tables.keys() - found.tables.keys() else ""
        raise MissingBranchError(
            f"{binder.file} lacks inputs that the model was trained with: {'; '.join(lacking)}.",
            f"Use files that have them, or train without them: `NAME = false` in a layout (docs/layouts.md). {advice}",
        )
    return found.replace(tables=tables, extras=trained.extras, geometry=trained.geometry)


def _pinned(binder: LayoutBinder, table: str, trained: Binding) -> LayoutBinder:
    """Prefer the model's collection. If the file lacks it, let the layout find another, for the message."""
    pinned = LayoutBinder(
        binder.declaration, binder.layout, binder.file, binder.branches, {table: trained.collection(table)}
    )
    try:
        pinned.require(table)
    except (MissingBranchError, UsageError):
        return binder
    return pinned
