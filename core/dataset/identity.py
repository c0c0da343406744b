"""Hashes that recognise an event again, and that decide which split it belongs to.

An event is known in two ways: by its identifiers (run, luminosity block and event number), and by its digest, a hash
of its objects. The digest still works where the identifiers are missing or were changed.

The splits are training, validation and test. A hash, unlike a random number, puts an event into the same split
whichever file it comes from.
"""

from collections.abc import Iterable

import numpy as np

from scouting_sr.core.interfaces.event import IDENTIFIERS
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.tables import Array, Columns, Events, Table
from scouting_sr.schemas.manifest import SPLITS

TRAIN = SPLITS.index("train")
VALIDATION = SPLITS.index("validation")
TEST = SPLITS.index("test")

QUARTER = 0.25


def mix(columns: Iterable[Array]) -> Array:
    """Return a 64-bit hash of each row of the columns, made with the mixing steps of the generator SplitMix64.

    Stored splits and models depend on these values, so they must never change.
    """
    state = np.zeros(1, np.uint64)
    for column in columns:
        state = state + _bits(column) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> 31
    return state


def _bits(column: Array) -> Array:
    """Return a column as unsigned 64-bit integers. A float is taken by its bit pattern."""
    if column.dtype.kind == "f":
        # Adding zero turns -0.0 into 0.0, which is equal but has other bits.
        column = (column + 0.0).view(f"u{column.itemsize}")
    return column.astype(np.uint64)


def identify_events(declaration: ObjectType, events: Events) -> Columns:
    """Return the `run`, `lumi`, `number` and `digest` of each event.

    A dataset stores these with each pair, and `event_keys` takes them.
    """
    main_table = declaration.anchor  # As a rule, the online objects.
    digests = digest(events[main_table], digest_fields(declaration, main_table))
    return identifiers(events["event"]) | {"digest": digests}


def event_keys(events: Columns) -> Columns:
    """Return the two hashes by which a model remembers its training events.

    `identity` is the hash of the identifiers, and `digest` is the hash of the objects.

    Args:
        events: the result of `identify_events`, or the `meta` of a stored batch.
    """
    return {"identity": mix(events[name] for name in IDENTIFIERS), "digest": events["digest"]}


def identifiers(event: Table) -> Columns:
    """Return the `run`, `lumi` and `number` of each event, with zeros for any that is not read from the file."""
    return {name: event.columns.get(name, np.zeros(event.size, np.uint64)) for name in IDENTIFIERS}


def digest_fields(declaration: ObjectType, table: str) -> list[str]:
    """Return the fields that enter a digest: the required ones without a formula, which every file must hold."""
    schema = (declaration.online_tables() | declaration.truth_tables())[table]
    return [name for name, spec in schema.items() if spec.required and not spec.formula]


def digest(table: Table, fields: Iterable[str]) -> Array:
    """Return a hash of each event's rows. It is the sum of the rows' hashes, so their order does not matter."""
    running_sum = np.zeros(table.size + 1, np.uint64)
    np.cumsum(mix(table[name] for name in fields), out=running_sum[1:])
    return np.asarray(np.diff(running_sum[table.offsets]))


def uniform(hashes: Array) -> Array:
    """Return 64-bit hashes as numbers that are spread evenly from 0 up to 1."""
    return np.asarray((hashes >> np.uint64(11)) / 2.0**53)


def split_of(key: Array, validation_share: float = QUARTER, test_share: float = QUARTER) -> Array:
    """Return `TRAIN`, `VALIDATION` or `TEST` for each event's key, so that the last two get these shares.

    A smaller test split is part of any larger one. Shares of up to a quarter only ever move events into training.
    """
    place = uniform(mix([key]))
    validation_end = 1 - max(test_share, QUARTER)
    splits = np.full(len(place), TRAIN, np.uint8)
    splits[(place >= validation_end - validation_share) & (place < validation_end)] = VALIDATION
    splits[place >= 1 - test_share] = TEST
    return splits


def split_by_time(key: Array, time: Array, start: float, validation_share: float = 1 / 3) -> Array:
    """Return `TEST` for the events from the time `start` on. Of the others, this share is `VALIDATION`."""
    earlier_split = np.where(uniform(mix([key])) < validation_share, VALIDATION, TRAIN)
    return np.where(time >= start, TEST, earlier_split).astype(np.uint8)
