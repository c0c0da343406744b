"""From a chunk of events to labelled objects in their splits, counting all that is dropped on the way."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from scouting_sr.core._util.threads import BackgroundWriter
from scouting_sr.core.dataset import identity, index
from scouting_sr.core.dataset.store import ShardWriter
from scouting_sr.core.interfaces.event import TIME, TRIGGER
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.tables import Array, Batch, Events, Flag, Table, usable
from scouting_sr.core.io.lumimask import LumiMask
from scouting_sr.core.objects.selection import select, source_rows, with_built, with_clouds
from scouting_sr.schemas.binding import Binding
from scouting_sr.schemas.manifest import SPLITS, UNPAIRED, CutFlow, Shard
from scouting_sr.schemas.tally import FieldTally, Tallies

EVENTS_READ = "events read"
UNMATCHED = "with no offline match"
_STORED = (*SPLITS, UNPAIRED)
_TEST = SPLITS.index("test")
_BINS_PER_UNIT = 64
"""Profiles are binned in asinh(value): finely enough for any axis, and the same in every chunk."""


@dataclass
class PairingResult:
    """What one or more files gave for one object type."""

    events: Counter[str] = field(default_factory=Counter)
    objects: Counter[str] = field(default_factory=Counter)
    cautions: Counter[str] = field(default_factory=Counter)
    profiles: Counter[tuple[str, int, bool]] = field(default_factory=Counter)
    tallies: Tallies = field(default_factory=dict)
    shards: dict[str, list[Shard]] = field(default_factory=lambda: {split: [] for split in _STORED})
    runs: set[int] = field(default_factory=set)
    parents: dict[str, str | None] = field(default_factory=dict)
    columns: list[str] = field(default_factory=list)

    def add(self, other: "PairingResult") -> None:
        for name in ("events", "objects", "cautions", "profiles", "runs", "parents"):
            getattr(self, name).update(getattr(other, name))
        for key, tally in other.tallies.items():
            self.tallies.setdefault(key, FieldTally()).add(tally)
        for split in _STORED:
            self.shards[split] += other.shards[split]
        self.columns = other.columns or self.columns

    def cut_flow(self) -> CutFlow:
        profiles: dict[str, list[tuple[float, int, int]]] = {}
        for axis, step in sorted({key[:2] for key in self.profiles}):
            unpaired, paired = self.profiles[axis, step, False], self.profiles[axis, step, True]
            profiles.setdefault(axis, []).append(
                (round(float(np.sinh(step / _BINS_PER_UNIT)), 4), unpaired + paired, paired)
            )
        counts = {name: _nonzero(getattr(self, name)) for name in ("events", "objects")}
        return CutFlow(**counts, cautions=dict(+self.cautions), fields=self.tallies, profiles=profiles)


def _nonzero(counts: Counter[str]) -> dict[str, int]:
    return {name: count for position, (name, count) in enumerate(counts.items()) if count or position == 0}


@dataclass(frozen=True)
class Splitting:
    test_from: float | None = None
    """The time at which the test split starts, if it is by time."""
    all_tested: bool = False
    """Whether every event will be scored, whatever its split."""

    def __call__(self, key: Array, event: Table) -> Array:
        if self.test_from is None:
            return identity.split_of(key)
        return identity.split_by_time(key, event[TIME], self.test_from)


class Pairer:
    """Pairs the chunks of one file, and writes them to that file's shards in a thread of its own."""

    def __init__(
        self,
        declaration: ObjectType,
        binding: Binding,
        mask: LumiMask | None,
        folder: Path,
        file: int,
        splitting: Splitting,
    ) -> None:
        self._splitting = splitting
        self._declaration, self._binding, self._mask, self._file = declaration, binding, mask, file
        self._writers = [ShardWriter(folder / split, f"{file:06d}") for split in _STORED]
        self._behind = BackgroundWriter()
        self.harvest = PairingResult()

    def add(self, events: Events, first: int, status: Array | None, seen: Array | None) -> None:
        """`status` is what the index says of each event, and `seen` whether an earlier stage was trained on it."""
        declaration, geometry, counts = self._declaration, self._binding.geometry, self.harvest.objects
        # Whatever makes inputs never gets to see the offline tables.
        truth = declaration.truth_tables()
        online = with_built(declaration, {name: table for name, table in events.items() if name not in truth})
        ids = identity.identifiers(events["event"])
        digest = identity.digest(events[declaration.anchor], identity.leading_fields(declaration, declaration.anchor))
        split = self._splitting(identity.mix(ids.values()) if "number" in events["event"] else digest, events["event"])
        good = self._good_events(events["event"], status, None if seen is None else seen & (split == _TEST))

        rows = source_rows(declaration, online, geometry)
        rows = rows.where(np.repeat(good, np.diff(rows.offsets)))
        objects = rows.where(select(declaration, rows, counts, keep_copies=False))
        partners = declaration.task.pair(objects, events, geometry.match_radius)
        paired = partners >= 0
        counts[UNMATCHED] += int(np.count_nonzero(~paired))
        self._profile(objects, paired)
        weight = events["event"].columns.get("weight", np.ones(len(digest), np.float32))
        per_event = ids | {"digest": digest, "weight": weight, "entry": first + np.arange(len(digest))}
        per_event |= {name: fired > 0 for name, fired in events["event"].columns.items() if name.startswith(TRIGGER)}
        per_event |= {"file": np.full(len(digest), self._file, np.int32)} | ({} if seen is None else {"seen": seen})

        def batch_of(chosen: Table) -> Batch:
            batch, owners = with_clouds(declaration, chosen, online, geometry), chosen.owners
            return Batch(batch.inputs, meta=batch.meta | {name: column[owners] for name, column in per_event.items()})

        pairs, splits = batch_of(objects.where(paired)), split[objects.owners]
        self._record(pairs, pairs.meta["run"])
        labelled = Batch(pairs.inputs, declaration.task.label(pairs, partners[paired], events), pairs.meta)
        others = ~paired & ((splits == _TEST) | self._splitting.all_tested)
        unpaired = batch_of(objects.where(others)) if others.any() else None
        self._behind(self._write, labelled, splits[paired], unpaired)

    def _write(self, batch: Batch, split: Array, unpaired: Batch | None) -> None:
        for number in range(len(SPLITS)):
            self._writers[number].write(batch.take(np.flatnonzero(split == number)))
        if unpaired:
            self._writers[-1].write(unpaired)

    def close(self) -> None:
        self._behind.close()
        self.harvest.shards = {split: writer.close() for split, writer in zip(_STORED, self._writers, strict=True)}

    def _good_events(self, event: Table, status: Array | None, spoilt: Array | None) -> Array:
        reasons = {reason: status == code for code, reason in index.REASONS.items() if status is not None}
        if self._mask:
            reasons["outside the luminosity mask"] = ~self._mask(event["run"], event["lumi"])
        reasons["failing the event's where"] = ~usable(event)
        if "weight" in event:
            reasons["with a weight that is zero or invalid"] = ~(event["weight"] > 0)
        if spoilt is not None:
            reasons["of the test split that an earlier stage was trained on"] = spoilt
        good = np.ones(event.size, bool)
        self.harvest.events[EVENTS_READ] += event.size
        for reason, failing in reasons.items():
            self.harvest.events[reason] += int(np.count_nonzero(good & failing))
            good &= ~failing
        return good

    def _profile(self, objects: Table, paired: Array) -> None:
        for axis in (axis for axis in self._declaration.axes if axis in objects):
            known = np.isfinite(objects[axis])
            steps = 2 * np.rint(np.arcsinh(objects[axis][known]) * _BINS_PER_UNIT).astype(np.int64) + paired[known]
            lowest = int(steps.min(initial=0))
            filled = np.bincount(steps - lowest)
            for step in np.flatnonzero(filled).tolist():
                self.harvest.profiles[axis, (step + lowest) // 2, bool((step + lowest) % 2)] += int(filled[step])

    def _record(self, batch: Batch, runs: Array) -> None:
        harvest = self.harvest
        harvest.parents = {name: table.parent for name, table in batch.inputs.items()}
        harvest.columns = list(batch.objects.columns)
        if len(runs):
            harvest.runs |= {int(runs.min()), int(runs.max())}
        for flag in Flag:
            harvest.cautions[str(flag.name)] += int(np.count_nonzero(batch.meta["flags"] & flag.value))
