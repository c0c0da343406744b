"""Which rows are objects, and their inputs. Training and `apply` both go through here."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from scouting_sr.core.expressions import Expression, parse
from scouting_sr.core.interfaces.event import Event
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.tables import BUILT, OBJECTS, Array, Batch, Events, Flag, Table, usable
from scouting_sr.schemas import limits
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.layout import Geometry

_SHARED = [name for name, spec in Event.specs().items() if spec.input]


def directions(table: Table, eta: str = "eta", phi: str = "phi") -> tuple[Array, Array, Array]:
    """Offsets, eta and phi, as the loops of `geometry` take them."""
    if (most := np.diff(table.offsets).max(initial=0)) > limits.OBJECTS_PER_EVENT:
        cause = f"One event has {most:,} objects; the limit is {limits.OBJECTS_PER_EVENT:,}."
        raise DataError(cause, "Check that the layout names the objects' branches, and not the candidates'.")
    return np.array(table.offsets), np.array(table[eta], np.float32), np.array(table[phi], np.float32)


def cuts(text: str | None, available: Collection[str]) -> list[Expression]:
    """The terms of a selection that can be judged from the available fields."""
    return [term for term in (parse(text).terms() if text else []) if set(term.names) <= set(available)]


def passes(text: str | None, table: Table, *, strictly: bool = False) -> Array:
    """A term that reads a field which the table lacks is skipped, or if taken `strictly`, fails."""
    passed = np.full(table.size, not strictly or {*parse(text or "1").names} <= table.columns.keys())
    for term in cuts(text, table.columns):
        passed &= term(table.columns) != 0
    return passed


def with_built(declaration: ObjectType, events: Events) -> Events:
    built = declaration.build.build(events) if declaration.build else {}
    return events | {BUILT + name: table for name, table in built.items()}


def source_rows(declaration: ObjectType, events: Events, geometry: Geometry) -> Table:
    """Every row of the online collection, with its inputs, its `row` in the event and its `flags`.

    `events` have been through `with_built`.
    """
    table = events[BUILT + OBJECTS if declaration.build else "online"]
    if declaration.one_per_event and not np.all(np.diff(table.offsets) == 1):
        raise DataError(
            f"{declaration.name} has one object per event, and the layout reads a list.", "Use first(BRANCH, missing)."
        )
    owners, event = table.owners, events["event"]
    flags = table.columns.get("flags", np.zeros(table.size, np.uint8)) | event["flags"][owners] & Flag.BAD_INPUT.value
    shared = {name: event[name][owners] for name in _SHARED if name in event}
    table = table.with_columns(
        **shared, row=(np.arange(table.size) - table.offsets[owners]).astype(np.int32), flags=flags
    )
    for name, feature in declaration.features.items():
        if (values := feature.compute(table, events)) is not None:
            table = table.with_columns(**{name: values.astype(np.float32)})
    if geometry.copy_radius:
        from scouting_sr.core.objects.geometry import copies

        rows = usable(table)
        valid = table.where(rows)
        offsets, eta, phi = directions(valid)
        flags[rows] |= copies(offsets, np.array(valid["pt"]), eta, phi, geometry.copy_radius) * np.uint8(Flag.COPY)
    return table


def select(declaration: ObjectType, rows: Table, counts: Counter[str], *, keep_copies: bool) -> Array:
    """Which rows go to the network. Each of the others is counted under its reason."""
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
    """The batch of these objects. Their `row` and `flags` go to its `meta`, out of the network's sight."""
    meta = {"row": objects["row"], "flags": objects["flags"]}
    inputs = {OBJECTS: Table({name: column for name, column in objects.columns.items() if name not in meta})}
    if declaration.build and (below := declaration.build.schemas()):
        built = Batch({name: events[BUILT + name] for name in (OBJECTS, *below)})
        inputs = built.take(built.objects.offsets[objects.owners] + objects["row"]).inputs | inputs
    if declaration.cloud and declaration.cloud.describe(events):
        cloud = declaration.cloud.build(objects, events, geometry.cloud_radius)
        inputs |= {name: replace(table, parent=table.parent or OBJECTS) for name, table in cloud.tables.items()}
        meta["flags"] = meta["flags"] | cloud.flags.astype(np.uint8)
    return Batch(inputs, meta=meta)
