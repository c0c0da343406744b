"""Choosing the rows that are objects, and gathering their inputs. Training and `apply` both go through here.

The steps, in order:

1. `with_built` runs the type's builder, if its objects are computed from other collections and not read from the file.
2. `source_rows` gives every online object its inputs and its flags.
3. `select` applies the cuts.
4. `with_clouds` adds each object's cloud, the set of particles around it, and makes the batch.

A declaration is the plugin's `ObjectType`. A table is one collection of the events, such as the online objects. A
layout is the user's TOML file that maps branches to fields, and `Geometry` holds the radii that it sets.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from scouting_sr.core.expressions import Expression, parse
from scouting_sr.core.interfaces.event import Event
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.parts import Builder
from scouting_sr.core.interfaces.tables import BUILT, OBJECTS, Array, Batch, Events, Flag, Table, usable
from scouting_sr.core.objects.caching import CachingEvents
from scouting_sr.schemas import limits
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.layout import Geometry

_EVENT_INPUTS = [name for name, spec in Event.specs().items() if spec.input]
"""The fields of the event, such as the pile-up density, that each of its objects gets as inputs."""


def directions(table: Table, eta: str = "eta", phi: str = "phi") -> tuple[Array, Array, Array]:
    """Return a table's offsets, eta and phi as the compiled loops take them.

    They are copies of fixed types, so that numba compiles each loop only once. The loops take quadratic time, so an
    event with too many rows is refused.
    """
    most_rows = np.diff(table.offsets).max(initial=0)
    if most_rows > limits.OBJECTS_PER_EVENT:
        cause = f"One event has {most_rows:,} objects; the limit is {limits.OBJECTS_PER_EVENT:,}."
        raise DataError(cause, "Check that the layout names the objects' branches, and not the candidates'.")
    return np.array(table.offsets), np.array(table[eta], np.float32), np.array(table[phi], np.float32)


def cuts(text: str | None, available: Collection[str]) -> list[Expression]:
    """Return those terms of a selection, such as "pt > 20 and abs(eta) < 2", that read only available fields."""
    if not text:
        return []
    return [term for term in parse(text).terms() if set(term.names) <= set(available)]


def passes(text: str | None, table: Table, *, strictly: bool = False) -> Array:
    """Return which rows pass a selection.

    A term that reads a field which the table lacks is skipped. With `strictly`, such a term fails every row.
    """
    if strictly and text and not set(parse(text).names) <= table.columns.keys():
        return np.zeros(table.size, bool)
    passed = np.ones(table.size, bool)
    for term in cuts(text, table.columns):
        passed &= term(table.columns) != 0
    return passed


def with_built(declaration: ObjectType, events: Events) -> Events:
    """Return the events with the tables of the type's builder added, if it has a builder."""
    return with_tables_of(declaration.build, events)


def with_tables_of(builder: Builder | None, events: Events) -> Events:
    """Return the events with the tables that a builder makes of them, each under the name "built.NAME"."""
    built = builder.build(events) if builder else {}
    return events | {BUILT + name: table for name, table in built.items()}


def source_rows(declaration: ObjectType, events: Events, geometry: Geometry) -> Table:
    """Return every row of the online collection, with its inputs, its `row` in the event and its `flags`.

    Args:
        declaration: the object type.
        events: what `with_built` returned.
        geometry: the layout's radii. With a `copy_radius`, duplicates get the flag COPY.
    """
    table = events[BUILT + OBJECTS] if declaration.build else events["online"]
    if declaration.one_per_event and not np.all(np.diff(table.offsets) == 1):
        raise DataError(
            f"{declaration.name} has one object per event, and the layout reads a list.", "Use first(BRANCH, missing)."
        )
    table = with_event_columns(table, events["event"])
    caching_events = CachingEvents(events)
    for name, feature in declaration.features.items():
        values = feature.compute(table, caching_events)
        if values is not None:
            table = table.with_columns(**{name: values.astype(np.float32)})
    if geometry.copy_radius:
        table = _with_copies_flagged(table, geometry.copy_radius)
    return table


def with_event_columns(table: Table, event: Table) -> Table:
    """Return a collection with its event's inputs, each row's place in the event as `row`, and `flags`.

    An object inherits the flag BAD_INPUT from its event.
    """
    event_of_row = table.owners
    event_inputs = {name: event[name][event_of_row] for name in _EVENT_INPUTS if name in event}
    row_in_event = np.arange(table.size) - table.offsets[event_of_row]
    object_flags = table.columns.get("flags", np.zeros(table.size, np.uint8))
    event_flags = event["flags"][event_of_row] & Flag.BAD_INPUT.value
    return table.with_columns(**event_inputs, row=row_in_event.astype(np.int32), flags=object_flags | event_flags)


def _with_copies_flagged(table: Table, radius: float) -> Table:
    """Give the flag COPY to each usable row that has one of higher pt within `radius`."""
    from scouting_sr.core.objects.geometry import copies

    is_usable = usable(table)
    usable_rows = table.where(is_usable)
    offsets, eta, phi = directions(usable_rows)
    is_copy = np.zeros(table.size, bool)
    is_copy[is_usable] = copies(offsets, np.array(usable_rows["pt"]), eta, phi, radius)
    return table.with_columns(flags=table["flags"] | flag_where(is_copy, Flag.COPY))


def flag_where(condition: Array, flag: Flag) -> Array:
    """Return a column of flags that holds `flag` where the condition is true, and zero elsewhere."""
    return np.where(condition, np.uint8(flag), np.uint8(0))


def select(declaration: ObjectType, rows: Table, counts: Counter[str], *, keep_copies: bool) -> Array:
    """Return which rows go to the network, and add each of the others to `counts` under the first cut that it fails."""
    flags = rows["flags"]
    keep = np.ones(rows.size, bool)

    def drop(reason: str, failing: Array) -> None:
        counts[reason] += int(np.count_nonzero(keep & failing))
        keep[failing] = False

    counts["online rows"] += rows.size
    drop("not of this type (the layout's where)", flags & Flag.NOT_SELECTED.value != 0)
    drop("with an invalid required field", flags & Flag.INVALID.value != 0)
    if not keep_copies:
        drop("copies of a harder row", flags & Flag.COPY.value != 0)
    for term in cuts(declaration.selection, rows.columns):
        drop(f"failing {term.text}", term(rows.columns) == 0)
    return keep


def with_clouds(declaration: ObjectType, objects: Table, events: Events, geometry: Geometry) -> Batch:
    """Return the batch of some rows of `source_rows`, with their built tables and their clouds of particles."""
    batch = batch_of_objects(declaration.build, objects, events)
    if not (declaration.cloud and declaration.cloud.describe(events)):
        return batch
    cloud = declaration.cloud.build(objects, events, geometry.cloud_radius)
    cloud_tables = {name: replace(table, parent=table.parent or OBJECTS) for name, table in cloud.tables.items()}
    flags = batch.meta["flags"] | cloud.flags.astype(np.uint8)
    meta = batch.meta | {"flags": flags}
    if cloud.cut is not None:
        meta["cloud_cut"] = cloud.cut
    return Batch(batch.inputs | cloud_tables, meta=meta)


def batch_of_objects(builder: Builder | None, objects: Table, events: Events) -> Batch:
    """Return the batch of these objects, with the rows that belong to them in the builder's tables, such as hits.

    Their `row` and `flags` go to the batch's `meta`, where no network sees them.
    """
    meta = {"row": objects["row"], "flags": objects["flags"]}
    inputs = {OBJECTS: Table({name: column for name, column in objects.columns.items() if name not in meta})}
    child_tables = builder.schemas() if builder else {}
    if child_tables:
        all_built = Batch({name: events[BUILT + name] for name in (OBJECTS, *child_tables)})
        built_rows = all_built.objects.offsets[objects.owners] + objects["row"]
        inputs = all_built.take(built_rows).inputs | inputs
    return Batch(inputs, meta=meta)
