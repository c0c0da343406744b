"""What both identifiers share: tracks, with features that a file gives or that are computed from their deposits."""

import functools
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

import scouting_sr as sr


class Track(sr.Fields):
    p: float = sr.field("GeV", "Momentum", gt=0, le=7000, usual=2000, required=True)
    eta: float = sr.field("", "Pseudorapidity", ge=-10, le=10, required=True)
    pt: float = sr.field("GeV", "Transverse momentum", ge=0, le=2000, usual=200, formula="p / cosh(eta)")


def millimetres(description: str, ge: float = -1e5) -> Any:
    return sr.field("mm", description, required=True, ge=ge, le=1e5)


def track_index() -> Any:
    return sr.field("", "Row of the track; needed if an entry has several", ge=0, dtype="int32", row_of="online")


class TrackFeatures(sr.Part):
    NAMES: ClassVar[tuple[str, ...]]
    DECISIONS: ClassVar[tuple[str, ...]] = ()
    """What the selection reads beside the features. A file of ready-made features without one has applied it."""
    TABLES: ClassVar[Mapping[str, type[sr.Fields]]]
    """The tracks with their features, what else is known of each track, and the deposits."""

    @classmethod
    @functools.cache
    def tables(cls) -> Mapping[str, sr.Schema]:
        tables = {name: fields.specs() for name, fields in cls.TABLES.items()}
        computable = {name: tables["online"][name].replace(required=False) for name in (*cls.NAMES, *cls.DECISIONS)}
        return tables | {"online": tables["online"] | computable}

    def needs(self, given: Collection[str]) -> Sequence[str]:
        return [] if {*self.NAMES} <= {*given} else list(self.TABLES)

    def schemas(self) -> Mapping[str, sr.Schema]:
        return {}

    @abstractmethod
    def compute(self, track: sr.Columns, deposits: sr.Table) -> sr.Columns:
        """In float64. A track that has too few deposits gets NaN."""

    def build(self, events: sr.Events) -> dict[str, sr.Table]:
        tracks = events["online"]
        if self.needs(tracks.columns):
            tracks = self._with_computed(tracks, events)
        undecided = [name for name in self.DECISIONS if name not in tracks]
        tracks = tracks.with_columns(**{name: np.ones(tracks.size, np.float32) for name in undecided})
        # The network cannot score a track that lacks any input, and that includes a layout's extra ones.
        extras = tracks.columns.keys() - self.tables()["online"].keys() - {"flags"}
        complete = np.all([np.isfinite(tracks[name]) for name in (*self.NAMES, *self.DECISIONS, *extras)], axis=0)
        return {sr.OBJECTS: tracks.with_columns(flags=tracks["flags"] | ~complete * np.uint8(sr.Flag.INVALID))}

    def _with_computed(self, tracks: sr.Table, events: sr.Events) -> sr.Table:
        """Add the features that the file does not give, and flag the tracks that have lost a deposit."""
        _, state_name, name = self.TABLES
        state = events[state_name]
        if not np.array_equal(state.offsets, tracks.offsets):
            raise sr.DataError(f"The tables online and {state_name} differ in length.", "Give both one row per track.")

        # What the layout leaves out on purpose is no fault, and its track index has not been checked.
        wanted = events[name].where(events[name]["flags"] & sr.Flag.NOT_SELECTED.value == 0)
        deposits = _by_track(wanted, tracks, name)
        # A deposit with an invalid index, or one that is not where its track is, could be any track's in its event.
        strays = wanted.sums(wanted["flags"] & sr.Flag.BAD_INPUT.value)[tracks.owners]
        lossy = deposits.sums(~sr.usable(deposits)) + strays > 0
        flags = tracks["flags"] | state["flags"] | lossy * np.uint8(sr.Flag.BAD_PARTICLES)

        # An invalid track is computed with harmless numbers, and stays flagged.
        sound = sr.usable(sr.Table({"flags": flags}))
        given = state.columns | {"p": tracks["p"]}
        own = {key: np.where(sound, column, 1.0).astype(float) for key, column in given.items()}
        valid = deposits.where(sr.usable(deposits))
        valid = sr.Table({key: column.astype(float) for key, column in valid.columns.items()}, valid.offsets)
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            found = {key: column.astype(np.float32) for key, column in self.compute(own, valid).items()}
        return sr.Table(found | tracks.columns | {"flags": flags}, tracks.offsets)


def _by_track(deposits: sr.Table, tracks: sr.Table, name: str) -> sr.Table:
    counts = np.diff(tracks.offsets)
    if "track" not in deposits and counts.max(initial=0) > 1:
        cause = f"An entry has {counts.max()} tracks, and the table {name} does not say whose each row is."
        raise sr.DataError(cause, f"Give `track` in the layout's section for {name}.")
    index = deposits.columns.get("track", np.zeros(deposits.size))
    known = deposits.with_columns(index=index).where(index < counts[deposits.owners])
    return sr.Table.grouped(known.columns, tracks.offsets[known.owners] + known["index"].astype(int), tracks.size)
