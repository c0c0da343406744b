"""Hashes of events: who an event is, what it holds, and which split it falls in."""

from collections.abc import Iterable

import numpy as np

from scouting_sr.core.interfaces.event import IDENTIFIERS
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.tables import Array, Columns, Table


def mix(columns: Iterable[Array]) -> Array:
    """A 64-bit hash of each row, with the finaliser of SplitMix64. Stored splits depend on it: it must not change."""
    state = np.zeros(1, np.uint64)
    for column in columns:
        bits = (column + 0.0).view(f"u{column.itemsize}") if column.dtype.kind == "f" else column
        state = state + bits.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> 31
    return state


def identifiers(event: Table) -> Columns:
    """Run, block and number; zeros for those that the layout does not give."""
    return {name: event.columns.get(name, np.zeros(event.size, np.uint64)) for name in IDENTIFIERS}


def leading_fields(declaration: ObjectType, table: str) -> list[str]:
    schema = (declaration.online_tables() | declaration.truth_tables())[table]
    return [name for name, spec in schema.items() if spec.required and not spec.formula]


def digest(table: Table, fields: Iterable[str]) -> Array:
    """A hash of each event's rows, whatever their order."""
    running = np.zeros(table.size + 1, np.uint64)
    np.cumsum(mix(table[name] for name in fields), out=running[1:])
    return np.asarray(np.diff(running[table.offsets]))


def event_keys(events: Columns) -> Columns:
    """Two ways to know an event again: by its identifiers, and by what it holds."""
    return {"identity": mix(events[name] for name in IDENTIFIERS), "digest": events["digest"]}


def split_by_time(key: Array, time: Array, start: float) -> Array:
    """Events from `start` on are the test split. The others go to training and validation, 2:1."""
    return np.where(time >= start, 2, mix([key]) % np.uint64(3) // np.uint64(2)).astype(np.uint8)


def split_of(key: Array) -> Array:
    """0, 1 or 2 for training, validation or test, in the ratio 2:1:1."""
    return np.asarray(np.array([0, 0, 1, 2], np.uint8)[mix([key]) >> 62])
