"""The code that muon and electron identification share: it reads each track's features, or computes them.

A deposit is what a track leaves in the detector: a hit in a muon station, or the energy in a calorimeter cell.

`MuonFeatures` and `ElectronFeatures` derive from `TrackFeatures`, whose `build` the core calls on each chunk of events.
`events` maps names to tables, which are flat columns with `offsets` that group the rows by event. `owners` is each
row's group. The table "online" holds the tracks. A layout is the TOML file that says which branch holds each field.

In a field, `gt`, `ge` and `le` give the valid range, and `input` says how the network sees it. Nine values in ten lie
below `usual`, so many larger ones suggest a wrong unit.
"""

import functools
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

import scouting_sr as sr


class Track(sr.Fields):
    """The kinematics of a track in a forward spectrometer."""

    p: float = sr.field("GeV", "Momentum", gt=0, le=7000, usual=2000, required=True)
    eta: float = sr.field("", "Pseudorapidity", ge=-10, le=10, required=True)
    pt: float = sr.field("GeV", "Transverse momentum", ge=0, le=2000, usual=200, formula="p / cosh(eta)")


def millimetres(description: str, ge: float = -1e5) -> Any:
    """Declare a required length in mm, whose lowest valid value is `ge`."""
    return sr.field("mm", description, required=True, ge=ge, le=1e5)


def track_index() -> Any:
    """Declare the field that says which track of its event a deposit belongs to."""
    return sr.field("", "Row of the track; needed if an entry has several", ge=0, dtype="int32", row_of="online")


class TrackFeatures(sr.Part):
    """The base class that turns the tables of a file into tracks with the features that the network needs.

    Attributes:
        FEATURES: the names of the network's inputs.
        PRESELECTIONS: the names of the computed yes-or-no fields that the selection reads. If a file gives all
            features ready-made and lacks such a field, all its tracks are taken to have passed.
        TRACK_FIELDS: the fields of "online", with the features and preselections among them.
        STATE_TABLE: the name of the table that says where each track is. It has a row for each track.
        STATE_FIELDS: its fields.
        DEPOSIT_TABLE: the name of the table of deposits.
        DEPOSIT_FIELDS: its fields.
    """

    FEATURES: ClassVar[tuple[str, ...]]
    PRESELECTIONS: ClassVar[tuple[str, ...]] = ()
    TRACK_FIELDS: ClassVar[type[sr.Fields]]
    STATE_TABLE: ClassVar[str]
    STATE_FIELDS: ClassVar[type[sr.Fields]]
    DEPOSIT_TABLE: ClassVar[str]
    DEPOSIT_FIELDS: ClassVar[type[sr.Fields]]

    @abstractmethod
    def compute(self, track: sr.Columns, deposits: sr.Table) -> sr.Columns:
        """Return the features and preselections of each track. A track with too few deposits gets NaN.

        Args:
            track: the momentum `p` and the fields of the state table, in float64.
            deposits: the valid deposits in float64, with offsets into the tracks.
        """

    @classmethod
    @functools.cache
    def tables(cls) -> Mapping[str, sr.Schema]:
        """Return the fields of each table that is read. Features are optional, since they can be computed."""
        online = dict(cls.TRACK_FIELDS.specs())
        for name in (*cls.FEATURES, *cls.PRESELECTIONS):
            online[name] = online[name].replace(required=False)
        return {
            "online": online,
            cls.STATE_TABLE: cls.STATE_FIELDS.specs(),
            cls.DEPOSIT_TABLE: cls.DEPOSIT_FIELDS.specs(),
        }

    def needs(self, given: Collection[str]) -> Sequence[str]:
        """Return the tables that a file must have: all of them, unless its tracks come with every feature."""
        has_all_features = all(name in given for name in self.FEATURES)
        return [] if has_all_features else list(self.tables())

    def schemas(self) -> Mapping[str, sr.Schema]:
        """Return no further tables, since the network sees only the features of a track and not its deposits."""
        return {}

    def build(self, events: sr.Events) -> dict[str, sr.Table]:
        """Return the tracks with their features. A track that lacks an input gets the flag INVALID."""
        tracks = events["online"]
        if self.needs(tracks.columns):
            tracks = self._with_computed_features(tracks, events)
        for name in self.PRESELECTIONS:
            if name not in tracks:
                tracks = tracks.with_columns(**{name: np.ones(tracks.size, np.float32)})

        # A layout may declare more inputs than the standard fields.
        layout_extras = tracks.columns.keys() - self.tables()["online"].keys() - {"flags"}
        needed = (*self.FEATURES, *self.PRESELECTIONS, *layout_extras)
        is_complete = np.all([np.isfinite(tracks[name]) for name in needed], axis=0)
        flags = tracks["flags"] | _flag_where(~is_complete, sr.Flag.INVALID)
        return {sr.OBJECTS: tracks.with_columns(flags=flags)}

    def _with_computed_features(self, tracks: sr.Table, events: sr.Events) -> sr.Table:
        """Add the features that the file does not give, and flag the tracks that may have an invalid deposit."""
        state = events[self.STATE_TABLE]
        if not np.array_equal(state.offsets, tracks.offsets):
            cause = f"The tables online and {self.STATE_TABLE} differ in length."
            raise sr.DataError(cause, "Give both one row per track.")
        deposits, has_lost_deposit = self._deposits_by_track(tracks, events[self.DEPOSIT_TABLE])
        flags = tracks["flags"] | state["flags"] | _flag_where(has_lost_deposit, sr.Flag.BAD_PARTICLES)

        # An unusable track gets 1.0 in every column, so that the computation cannot fail. It stays flagged.
        is_usable = sr.usable(tracks.with_columns(flags=flags))
        track_columns = state.columns | {"p": tracks["p"]}
        track = {name: np.where(is_usable, column, 1.0).astype(float) for name, column in track_columns.items()}
        deposits = sr.Table({name: column.astype(float) for name, column in deposits.columns.items()}, deposits.offsets)
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            computed = {name: column.astype(np.float32) for name, column in self.compute(track, deposits).items()}
        # What the file gives takes precedence.
        return sr.Table(computed | tracks.columns | {"flags": flags}, tracks.offsets)

    def _deposits_by_track(self, tracks: sr.Table, all_deposits: sr.Table) -> tuple[sr.Table, sr.Array]:
        """Return the usable deposits grouped by track, and whether each track may have lost an invalid one."""
        # Deposits that fail the layout's selection are dropped first. Their track index has not been checked.
        selected = all_deposits.where(all_deposits["flags"] & sr.Flag.NOT_SELECTED.value == 0)
        by_track = _grouped_by_track(selected, tracks, self.DEPOSIT_TABLE)
        is_usable = sr.usable(by_track)
        has_invalid_deposit = by_track.sums(~is_usable) > 0
        # A deposit with an invalid index, or one that is not where its track is, could be any track's in its event.
        event_has_stray = selected.sums(selected["flags"] & sr.Flag.BAD_INPUT.value) > 0
        return by_track.where(is_usable), has_invalid_deposit | event_has_stray[tracks.owners]


def _grouped_by_track(deposits: sr.Table, tracks: sr.Table, table_name: str) -> sr.Table:
    """Regroup the deposits by track instead of by event. Deposits that belong to no track are dropped."""
    tracks_per_event = np.diff(tracks.offsets)
    most_tracks = tracks_per_event.max(initial=0)
    if "track" not in deposits and most_tracks > 1:
        cause = f"An entry has {most_tracks} tracks, and the table {table_name} does not say whose each row is."
        raise sr.DataError(cause, f"Give `track` in the layout's section for {table_name}.")
    index_in_event = deposits.columns.get("track", np.zeros(deposits.size))
    has_track = index_in_event < tracks_per_event[deposits.owners]
    assigned = deposits.where(has_track)
    track_rows = tracks.offsets[assigned.owners] + index_in_event[has_track].astype(int)
    return sr.Table.grouped(assigned.columns, track_rows, tracks.size)


def _flag_where(condition: sr.Array, flag: sr.Flag) -> sr.Array:
    return np.where(condition, np.uint8(flag), np.uint8(0))
