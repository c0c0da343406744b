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
    pt: float = sr.field("GeV", "Transverse momentum", ge=0, le=7000, usual=200, formula="p / cosh(eta)")


def millimetres(description: str, ge: float = -1e5) -> Any:
    return sr.field("mm", description, required=True, ge=ge, le=1e5)


def track_index() -> Any:
    return sr.field("", "Row of the track; needed if an entry has several", ge=0, dtype="int32", row_of="online")


class TrackFeatures(sr.Part):
    NAMES: ClassVar[tuple[str, ...]]
    TABLES: ClassVar[Mapping[str, type[sr.Fields]]]
    """The tracks with their features, what else is known of each track, and the deposits."""

    @classmethod
    @functools.cache
    def tables(cls) -> Mapping[str, sr.Schema]:
        tables = {name: fields.specs() for name, fields in cls.TABLES.items()}
        return tables | {
            "online": tables["online"] | {n: tables["online"][n].replace(required=False) for n in cls.NAMES}
        }

    def needs(self, given: Collection[str]) -> Sequence[str]:
        return [] if {*self.NAMES} <= {*given} else list(self.TABLES)

    def schemas(self) -> Mapping[str, sr.Schema]:
        return {}

    @abstractmethod
    def compute(self, track: sr.Columns, deposits: sr.Table) -> sr.Columns:
        """In float64. A track that has too few deposits gets NaN."""

    def build(self, events: sr.Events) -> dict[str, sr.Table]:
        tracks, flags = events["online"], events["online"]["flags"].copy()
        if self.needs(tracks.columns):
            _, state, name = self.TABLES
            if not np.array_equal(events[state].offsets, tracks.offsets):
                raise sr.DataError(f"The tables online and {state} differ in length.", "Give both one row per track.")
            deposits = _by_track(events[name], tracks, name)
            # A deposit with an invalid index could be any track's in its event.
            strays = events[name].sums(events[name]["flags"] & sr.Flag.BAD_INPUT.value)[tracks.owners]
            flags |= (deposits.sums(~sr.usable(deposits)) + strays > 0) * np.uint8(sr.Flag.BAD_PARTICLES)
            flags |= events[state]["flags"]
            # An invalid track is computed with harmless numbers, and stays flagged.
            sound = sr.usable(sr.Table({"flags": flags}))
            own = {
                k: np.where(sound, v, 1.0).astype(float)
                for k, v in (events[state].columns | {"p": tracks["p"]}).items()
            }
            valid = deposits.where(sr.usable(deposits))
            with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
                found = self.compute(
                    own, sr.Table({k: v.astype(float) for k, v in valid.columns.items()}, valid.offsets)
                )
                tracks = sr.Table({k: v.astype(np.float32) for k, v in found.items()} | tracks.columns, tracks.offsets)
        lacking = ~np.all([np.isfinite(tracks[name]) for name in self.NAMES], axis=0)
        return {sr.OBJECTS: tracks.with_columns(flags=flags | lacking * np.uint8(sr.Flag.INVALID))}


def _by_track(deposits: sr.Table, tracks: sr.Table, name: str) -> sr.Table:
    counts = np.diff(tracks.offsets)
    if "track" not in deposits and counts.max(initial=0) > 1:
        cause = f"An entry has {counts.max()} tracks, and the table {name} does not say whose each row is."
        raise sr.DataError(cause, f"Give `track` in the layout's section for {name}.")
    index = deposits.columns.get("track", np.zeros(deposits.size))
    known = deposits.with_columns(index=index).where(index < counts[deposits.owners])
    return sr.Table.grouped(known.columns, tracks.offsets[known.owners] + known["index"].astype(int), tracks.size)
