"""Checks that a new file can give a trained model exactly the inputs that it was trained with.

A layout says which branches may give each field, such as `pt`, of each table, such as the online objects or the tracks.
A binding is the layout resolved for one file, with one expression for each field. Here `trained` is the binding that
the model stored in training, and `available` is all that the new file offers. The result is `available` cut down to the
fields of `trained`, or an error if any are missing. Applying a model calls `bind_for_model`, and preparing new files
for an existing model calls the two `..._as_trained` functions.

`declaration` is the object type, and `declaration.anchor` is the name of its main table, usually "online". A file's
"kind" is whether it is data or simulation.
"""

from collections.abc import Collection
from dataclasses import replace

from scouting_sr.core._util.progress import log
from scouting_sr.core.expressions import parse
from scouting_sr.core.interfaces.event import IDENTIFIERS, TIME, TRIGGER
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.task import PREDICT
from scouting_sr.core.io.layouts.binder import LayoutBinder, MissingBranchError
from scouting_sr.core.io.layouts.inventory import kind_of
from scouting_sr.core.io.layouts.offline_guard import refuse_offline_inputs
from scouting_sr.core.io.sources import Source
from scouting_sr.schemas.binding import Binding, TableBinding
from scouting_sr.schemas.errors import DataError, UsageError
from scouting_sr.schemas.fields import Schema
from scouting_sr.schemas.layout import Layout
from scouting_sr.schemas.manifest import Origin


def bind_for_model(
    declaration: ObjectType, origin: Origin, source: Source, layout: Layout | None, *, allow_other_kind: bool
) -> Binding:
    """Return the binding that gives a model exactly its inputs, from the online branches of a new file.

    Args:
        declaration: the model's object type.
        origin: the model's record of how its training files were read.
        source: the new file.
        layout: the user's layout, or None for the one that the model has stored.
        allow_other_kind: whether a model of data may read simulation, and the reverse.
    """
    binder = LayoutBinder(declaration, layout or origin.layout, source.name, source.branches)
    binding = binding_as_trained(binder, origin.online, training=False)
    if layout is not None:
        refuse_offline_inputs(declaration, layout, binding, source.synonyms, same_file=False)
    if source.entries and declaration.learns and not allow_other_kind:
        kind = kind_of(declaration, binder.layout, source)
        check_kind(source.name, kind.simulation_for(origin), origin.simulation)
    return binding


def check_kind(file: str, simulation: bool, trained_on_simulation: bool) -> None:
    """Raise DataError if a file is simulation and the model was trained on data, or the reverse."""
    if simulation == trained_on_simulation:
        return
    file_kind = "simulation" if simulation else "data"
    model_kind = "simulation" if trained_on_simulation else "data"
    raise DataError(
        f"{file} is {file_kind}, and the model was trained on {model_kind}.",
        f"Insist with --allow-other-kind, or if you have labelled {file_kind}, train a twin (docs/apply.md).",
    )


def binding_as_trained(binder: LayoutBinder, trained: Binding, *, training: bool) -> Binding:
    """Return the file's online binding, with the collection and the fields of `trained` and no others.

    With `training`, the event selection, the event weight and the trigger paths are read too.
    """
    anchor = binder.declaration.anchor
    available = _preferring_collection(binder, anchor, trained).online(training=training)

    event_fields = [*available.tables["event"].read, *trained.tables["event"].read]
    optional = {"weight", *(name for name in event_fields if name.startswith(TRIGGER))}
    # The event's identifiers are optional too, unless the model computes its time input from the run number.
    if TIME not in trained.tables["event"].computed:
        optional.update(IDENTIFIERS)
    expected = _allowing_computed_features(binder.declaration, trained, available)
    return _restricted_to(binder, expected, available, anchor, optional)


def truth_binding_as_trained(binder: LayoutBinder, trained: Binding, *, separate: bool) -> Binding:
    """Return the file's offline binding, with the collection and the fields of `trained` and no others.

    `separate` says that the offline objects are in a file of their own.
    """
    main_table = next(iter(binder.declaration.truth_tables()))
    available = _preferring_collection(binder, main_table, trained).truth(separate=separate, training=False)
    return _restricted_to(binder, trained, available, main_table, set(IDENTIFIERS))


def _preferring_collection(binder: LayoutBinder, table: str, trained: Binding) -> LayoutBinder:
    """Return a binder that reads `table` from the collection that the model was trained on.

    If the file lacks that collection, return `binder` itself, so that the error can name the collection the file has.
    """
    preferring = replace(binder, collections={table: trained.collection(table)})
    try:
        preferring.require(table)
    except (MissingBranchError, UsageError):
        return binder
    return preferring


def _allowing_computed_features(declaration: ObjectType, trained: Binding, available: Binding) -> Binding:
    """Return `trained`, changed to accept a derived feature either as a branch or computed from its inputs.

    This concerns only types with a builder, which makes the objects from other tables, such as clusters and hits. One
    file may store a feature ready-made, while for another the builder has to compute it.
    """
    builder = declaration.build
    if builder is None:
        return trained
    anchor = declaration.anchor
    trained_table = trained.tables[anchor]
    available_table = available.tables[anchor]

    # These are the fields that the type uses and a file may leave out. They are read wherever the new file has them.
    computable = set()
    for name, spec_in_file in builder.tables()[anchor].items():
        declared = declaration.fields.get(name)
        if declared and not spec_in_file.required and (declared.required or declared.input is None):
            computable.add(name)
    read = {name: text for name, text in trained_table.read.items() if name not in computable}
    read |= {name: text for name, text in available_table.read.items() if name in computable}

    # The tables that the features are computed from are needed only where the branches are missing.
    needed_in_training = set(builder.needs(trained_table.fields)) - {anchor}
    needed_now = set(builder.needs(available_table.fields)) - {anchor}
    unused = set(builder.needs(())) - needed_now - {anchor}
    tables = {name: table for name, table in trained.tables.items() if name not in unused}
    tables[anchor] = trained_table.replace(read=read)
    for name in sorted(needed_now - needed_in_training):
        tables[name] = available.tables[name]
    return trained.replace(tables=tables)


def _restricted_to(
    binder: LayoutBinder, trained: Binding, available: Binding, main_table: str, optional_event_fields: set[str]
) -> Binding:
    """Return `available` with just the tables and fields of `trained`. Raise if it lacks any of them."""
    _check_same_collection(binder.file, trained, available, main_table)
    _check_same_radii(trained, available)
    _check_same_constants(trained, available)
    for name in (*available.extras, *available.particle_extras):
        if name not in (*trained.extras, *trained.particle_extras):
            log.warning(
                "%s: the model was trained without the extra input %s, and does not read it.", binder.file, name
            )
    schemas = binder.declaration.file_tables()
    tables = {}
    missing = []
    for name, trained_table in trained.tables.items():
        optional = optional_event_fields if name == "event" else _optional_indices(schemas[name])
        # New files need not have a predicted quantity. It is then just not judged.
        expected = [field for field in trained_table.read if field not in optional and not field.startswith(PREDICT)]
        table = available.tables.get(name)
        if table is None:
            missing.append(f"the {name} ({binder.absence(name, expected[0], None)})")
            continue
        for field in expected:
            if field not in table.read:
                missing.append(f"{name}.{field} ({binder.absence(name, field, table.collection)})")
        read = {field: text for field, text in table.read.items() if field in trained_table.read or field in optional}
        read |= _expressions_of_training(binder, name, table, trained_table)
        tables[name] = table.replace(read=read, computed=trained_table.computed)
    if missing:
        lacks_whole_table = bool(trained.tables.keys() - available.tables.keys())
        advice = binder.layout.header.cloud_advice if lacks_whole_table else ""
        raise MissingBranchError(
            f"{binder.file} lacks inputs that the model was trained with: {'; '.join(missing)}.",
            f"Use files that have them, or train without them: `NAME = false` in a layout (docs/layouts.md). {advice}",
        )
    return available.replace(
        tables=tables, extras=trained.extras, particle_extras=trained.particle_extras, geometry=trained.geometry
    )


def _expressions_of_training(
    binder: LayoutBinder, name: str, table: TableBinding, trained: TableBinding
) -> dict[str, str]:
    """Return the expressions that the model was trained with, where a built-in layout now has others.

    A plugin's layout may change after a model was trained, and the model must go on getting what it learned from. A
    line that the user wrote is never overruled.
    """
    expressions = {}
    for field, text in trained.read.items():
        entry = binder.entry(name, field, table.collection)
        if entry and entry.built_in and table.read.get(field, text) != text and not binder.missing_branches(text):
            expressions[field] = text
    return expressions


def _optional_indices(schema: Schema) -> Collection[str]:
    """Return the optional fields that hold a row number in another table. They are not inputs of the network."""
    return {field for field, spec in schema.items() if spec.row_of and not spec.required}


def _check_same_collection(file: str, trained: Binding, available: Binding, table: str) -> None:
    in_file = available.collection(table)
    in_training = trained.collection(table)
    if in_file != in_training:
        raise DataError(
            f"{file} has the {table} collection {in_file}, and the model was trained on {in_training}.",
            f"Train a model on {in_file}. If they are one collection under two names, give a layout whose section "
            f'has collection = "{in_training}" and spells out each branch of {in_file}, without $.',
        )


def _check_same_radii(trained: Binding, available: Binding) -> None:
    """Raise if the layout sets a cone radius, such as that for matching, to another value than in training."""
    for setting, radius in available.geometry.model_dump(exclude_none=True).items():
        trained_radius = getattr(trained.geometry, setting)
        if radius != trained_radius:
            raise UsageError(
                f"The layout {available.layout} sets {setting} = {radius:g}, and the model was trained with "
                f"{trained_radius or 'the radius of its plugin'}.",
                "A model keeps its radii. Remove the setting, or train a model with this layout.",
            )


def _check_same_constants(trained: Binding, available: Binding) -> None:
    """Raise if the layout changes a constant that no expression uses: the model would keep its stored value."""
    expressions = [text for table in available.tables.values() for text in (table.where, *table.read.values()) if text]
    in_expressions = {name for text in expressions for name in parse(text).names}
    for name, value in available.constants.items():
        if name not in in_expressions and trained.constants.get(name, value) != value:
            raise UsageError(
                f"The layout {available.layout} sets {name} = {value:g}, and the model was trained with "
                f"{trained.constants[name]:g}.",
                "A model keeps its constants. Remove the setting, or train a model with this layout.",
            )
