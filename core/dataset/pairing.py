"""Matches online objects to offline ones, assigns each event to a split, and counts all that is dropped.

`file_jobs.pair_file` feeds a `Pairer` with chunks, the events that are read at one time. A pair is an online object
with its offline match, which gives the labels. A shard is the Parquet files that one input file contributes to one
split. A profile is the fraction of objects that are matched, against a quantity such as pt. An earlier stage is a
trained model whose outputs are inputs of this one.
"""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scouting_sr.core._util.threads import BackgroundWriter
from scouting_sr.core.dataset import identity
from scouting_sr.core.dataset.index import DROP_REASONS
from scouting_sr.core.dataset.shards import ShardWriter
from scouting_sr.core.expressions import parse
from scouting_sr.core.interfaces.event import TIME, TRIGGER
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.tables import MATCHED, OUTPUT_FLAGS, Array, Batch, Columns, Events, Flag, Table, usable
from scouting_sr.core.io.lumimask import LumiMask
from scouting_sr.core.objects.selection import passes, select, source_rows, with_built, with_clouds
from scouting_sr.schemas.binding import Binding
from scouting_sr.schemas.errors import UsageError, suggest
from scouting_sr.schemas.manifest import SPLITS, UNPAIRED, UNPAIRED_OF, CutFlow, Shard
from scouting_sr.schemas.tally import FieldTally, Tallies

EVENTS_READ = "events read"
UNMATCHED = "with no offline match"
NOT_TRAINED_ON = "failing the training selection"
CLOUD_CUT = "CLOUD_CUT"
"""Counted among the cautions: the pairs whose cloud lost particles to the limit on its size."""
_BINS_PER_UNIT = 64
"""The matched fraction is binned in asinh(value): finely enough for any quantity, and the same in every chunk."""


class ProfileBin(NamedTuple):
    """The key of one histogram bin: the quantity such as pt, the bin's number, and whether it counts paired objects."""

    axis: str
    number: int
    paired: bool


@dataclass
class PairingResult:
    """What pairing one or more files gave for one object type.

    Attributes:
        events: the number of events read, and then the number dropped for each reason.
        objects: the same for objects.
        cautions: the number of pairs that have each `Flag`, by its name.
        profiles: the histograms from which the matched fraction is plotted.
        tallies: the counts of each field's invalid values, and its typical size.
        shards: what was written for each split.
        runs: run numbers, among them the lowest and the highest.
        parents: the name of each stored table, with that of the table that its rows belong to.
        columns: the names of the objects' stored inputs.
    """

    events: Counter[str] = field(default_factory=Counter)
    objects: Counter[str] = field(default_factory=Counter)
    cautions: Counter[str] = field(default_factory=Counter)
    profiles: Counter[ProfileBin] = field(default_factory=Counter)
    tallies: Tallies = field(default_factory=dict)
    shards: dict[str, list[Shard]] = field(default_factory=lambda: {split: [] for split in (*SPLITS, UNPAIRED)})
    runs: set[int] = field(default_factory=set)
    parents: dict[str, str | None] = field(default_factory=dict)
    columns: list[str] = field(default_factory=list)

    def add(self, other: "PairingResult") -> None:
        """Add the result of other files to this one."""
        self.events.update(other.events)
        self.objects.update(other.objects)
        self.cautions.update(other.cautions)
        self.profiles.update(other.profiles)
        for key, tally in other.tallies.items():
            self.tallies.setdefault(key, FieldTally()).add(tally)
        for split, shards in other.shards.items():
            self.shards.setdefault(split, []).extend(shards)
        self.runs |= other.runs
        self.parents |= other.parents
        self.columns = other.columns or self.columns

    def cut_flow(self) -> CutFlow:
        """Return the counts in the form in which the manifest stores them."""
        profiles: dict[str, list[tuple[float, int, int]]] = {}
        for axis, number in sorted({(key.axis, key.number) for key in self.profiles}):
            centre = round(float(np.sinh(number / _BINS_PER_UNIT)), 4)
            n_paired = self.profiles[ProfileBin(axis, number, paired=True)]
            n_unpaired = self.profiles[ProfileBin(axis, number, paired=False)]
            profiles.setdefault(axis, []).append((centre, n_unpaired + n_paired, n_paired))
        return CutFlow(
            events=_without_unused_reasons(self.events),
            objects=_without_unused_reasons(self.objects),
            cautions={name: count for name, count in self.cautions.items() if count},
            fields=self.tallies,
            profiles=profiles,
        )


def _without_unused_reasons(counts: Counter[str]) -> dict[str, int]:
    """Return the first count, which is the number read, and each other one that is not zero."""
    return {name: count for position, (name, count) in enumerate(counts.items()) if count or position == 0}


@dataclass(frozen=True)
class Splitting:
    """How events are divided into training, validation and test.

    Attributes:
        test_from: the time at which the test split starts. With None, the split is by a hash of the event alone.
        all_tested: whether the model will be evaluated on every event, as when `sr evaluate` is given new files.
        validation_share, test_share: the shares of all events in these two splits.
        training_selection: a condition on the inputs. Outside the test split, objects that fail it are no pairs.
    """

    test_from: float | None = None
    all_tested: bool = False
    validation_share: float = identity.QUARTER
    test_share: float = identity.QUARTER
    training_selection: str | None = None

    def assign(self, event: Table, event_ids: Columns) -> Array:
        """Return the position in `SPLITS` of each event's split. `event_ids` is from `identify_events`."""
        keys = identity.event_keys(event_ids)
        key = keys["identity"] if "number" in event else keys["digest"]
        if self.test_from is None:
            return identity.split_of(key, self.validation_share, self.test_share)
        return identity.split_by_time(key, event[TIME], self.test_from, self.validation_share / (1 - self.test_share))


class Pairer:
    """Pairs the objects of one type in one file, chunk by chunk, and writes that file's shards in the background.

    Args:
        declaration: the object type.
        binding: how its fields are read from this file.
        mask: the certified luminosity blocks, if only those are wanted.
        folder: the dataset's folder.
        file_number: the file's position among the online files. The shards are named after it.
        splitting: assigns each event to a split.
    """

    def __init__(
        self,
        declaration: ObjectType,
        binding: Binding,
        mask: LumiMask | None,
        folder: Path,
        file_number: int,
        splitting: Splitting,
    ) -> None:
        self.result = PairingResult()
        self._declaration = declaration
        self._geometry = binding.geometry
        self._mask = mask
        self._file_number = file_number
        self._splitting = splitting
        self._trains_on_unpaired = declaration.task.learns_from_unpaired() and not splitting.all_tested
        stored_splits = [*SPLITS, UNPAIRED, *(UNPAIRED_OF.values() if self._trains_on_unpaired else ())]
        self._writers = {split: ShardWriter(folder / split, f"{file_number:06d}") for split in stored_splits}
        self._in_background = BackgroundWriter()

    def add(self, events: Events, first_entry: int, status: Array | None, seen: Array | None) -> None:
        """Pair and write the objects of one chunk.

        Args:
            events: the chunk's online and offline tables.
            first_entry: where the chunk starts in the file.
            status: each event's value in the `Index`, if there is one.
            seen: whether an earlier stage was trained on each event, if there is such a stage.
        """
        declaration = self._declaration
        event = events["event"]
        # The offline tables are removed before the inputs are computed, so that no label can leak into an input.
        truth_tables = declaration.truth_tables()
        online = with_built(declaration, {name: table for name, table in events.items() if name not in truth_tables})

        event_ids = identity.identify_events(declaration, events)
        event_splits = self._splitting.assign(event, event_ids)
        # A test event that an earlier model was trained on would make the result look too good, so it is dropped.
        leaked = None if seen is None else seen & (event_splits == identity.TEST)
        objects = self._select_objects(online, self._select_events(event, status, leaked))

        # The training selection comes after the matching, so that it cannot hand a partner to another object.
        partners = declaration.task.pair(objects, events, self._geometry.match_radius)
        is_tested = (event_splits == identity.TEST) | self._splitting.all_tested
        is_wanted = self._passes_training_selection(objects, is_tested)
        is_matched = partners >= 0
        is_paired = is_matched & is_wanted
        self.result.objects[UNMATCHED] += int(np.count_nonzero(is_wanted & ~is_matched))
        self._fill_profiles(objects, is_matched)

        event_meta = event_ids | self._event_meta(event, first_entry, seen)
        pairs = self._to_batch(objects.where(is_paired), online, event_meta, is_matched[is_paired])
        self._record_pairs(pairs)
        labelled = Batch(pairs.inputs, declaration.task.label(pairs, partners[is_paired], events), pairs.meta)

        splits = event_splits[objects.owners]
        # The report needs the unmatched objects of the test events. Only some tasks learn from the others.
        # Those include all that fail the training selection, since every object gets a match probability.
        kept_unpaired = ~is_paired & (is_tested[objects.owners] | self._trains_on_unpaired)
        self._in_background(self._write, labelled, splits[is_paired])
        if kept_unpaired.any():
            unpaired = self._to_batch(objects.where(kept_unpaired), online, event_meta, is_matched[kept_unpaired])
            unpaired_splits = np.where(is_tested[objects.owners], identity.TEST, splits)[kept_unpaired]
            self._in_background(self._write_unpaired, unpaired, unpaired_splits, labelled.labels)

    def _passes_training_selection(self, objects: Table, is_tested_event: Array) -> Array:
        """Return which objects pass the training selection or are in a test event, and count the others."""
        selection = self._splitting.training_selection
        if selection is None:
            return np.ones(objects.size, bool)
        missing = [name for name in parse(selection).names if name not in objects]
        if missing:
            raise UsageError(
                f"data.training_selection reads {missing[0]}, which is no input of these {self._declaration.name} "
                f"objects.{suggest(missing[0], objects.columns)}",
                "Use online fields that the files have. A cut on an offline value would bias the correction.",
            )
        is_wanted = passes(selection, objects) | is_tested_event[objects.owners]
        self.result.objects[NOT_TRAINED_ON] += int(np.count_nonzero(~is_wanted))
        return np.asarray(is_wanted)

    def close(self) -> None:
        """Finish writing, and enter the shards in `result`."""
        self._in_background.close()
        self.result.shards = {split: writer.close() for split, writer in self._writers.items()}

    def _select_events(self, event: Table, status: Array | None, leaked: Array | None) -> Array:
        """Return which events are used. Each of the others is counted under the first reason that drops it."""
        failing_by_reason = {}
        if status is not None:
            failing_by_reason = {reason: status == code for code, reason in DROP_REASONS.items()}
        if self._mask:
            failing_by_reason["outside the luminosity mask"] = ~self._mask(event["run"], event["lumi"])
        failing_by_reason["failing the event's where"] = ~usable(event)
        if "weight" in event:
            failing_by_reason["with a weight that is zero or invalid"] = ~(event["weight"] > 0)
        if leaked is not None:
            failing_by_reason["of the test split that an earlier stage was trained on"] = leaked

        is_used = np.ones(event.size, bool)
        self.result.events[EVENTS_READ] += event.size
        for reason, failing in failing_by_reason.items():
            self.result.events[reason] += int(np.count_nonzero(is_used & failing))
            is_used &= ~failing
        return is_used

    def _select_objects(self, online: Events, is_used_event: Array) -> Table:
        """Return the online objects of the used events that pass the selection."""
        rows = source_rows(self._declaration, online, self._geometry)
        rows = rows.where(np.repeat(is_used_event, np.diff(rows.offsets)))
        return rows.where(select(self._declaration, rows, self.result.objects, keep_copies=False))

    def _event_meta(self, event: Table, first_entry: int, seen: Array | None) -> Columns:
        """Return what is stored of each event besides its identity: its weight, its triggers and where it is from."""
        meta = {
            "weight": event.columns.get("weight", np.ones(event.size, np.float32)),
            "entry": first_entry + np.arange(event.size),
        }
        meta |= {name: fired > 0 for name, fired in event.columns.items() if name.startswith(TRIGGER)}
        meta["file"] = np.full(event.size, self._file_number, np.int32)
        if seen is not None:
            meta["seen"] = seen
        return meta

    def _to_batch(self, objects: Table, online: Events, event_meta: Columns, is_matched: Array) -> Batch:
        """Return the objects with the particles around them, and with their events' values in `meta`."""
        batch = with_clouds(self._declaration, objects, online, self._geometry)
        event_of_object = objects.owners
        object_meta = {name: column[event_of_object] for name, column in event_meta.items()}
        if self._trains_on_unpaired:
            object_meta[MATCHED] = is_matched
        return Batch(batch.inputs, meta=batch.meta | object_meta)

    def _fill_profiles(self, objects: Table, is_paired: Array) -> None:
        """Histogram the paired and the unpaired objects along each of the object type's axes."""
        for axis in self._declaration.axes:
            if axis not in objects:
                continue
            is_finite = np.isfinite(objects[axis])
            bins = np.rint(np.arcsinh(objects[axis][is_finite]) * _BINS_PER_UNIT).astype(np.int64)
            lowest_bin = int(bins.min(initial=0))
            # Each bin has two slots, for its unpaired and its paired objects, so that one pass counts both.
            counts = np.bincount(2 * (bins - lowest_bin) + is_paired[is_finite])
            for slot in np.flatnonzero(counts).tolist():
                number, paired = divmod(slot, 2)
                self.result.profiles[ProfileBin(axis, lowest_bin + number, bool(paired))] += int(counts[slot])

    def _record_pairs(self, pairs: Batch) -> None:
        """Note in `result` which tables, columns, runs and flags the pairs have."""
        result = self.result
        result.parents = {name: table.parent for name, table in pairs.inputs.items()}
        result.columns = list(pairs.objects.columns)
        runs = pairs.meta["run"]
        if len(runs):
            result.runs |= {int(runs.min()), int(runs.max())}
        flags = pairs.meta["flags"].astype(OUTPUT_FLAGS)
        for flag in Flag:
            result.cautions[str(flag.name)] += int(np.count_nonzero(flags & flag.value))
        result.cautions[CLOUD_CUT] += int(np.count_nonzero(pairs.meta.get("cloud_cut", ())))

    def _write(self, pairs: Batch, splits: Array) -> None:
        for number, split in enumerate(SPLITS):
            self._writers[split].write(pairs.take(np.flatnonzero(splits == number)))

    def _write_unpaired(self, unpaired: Batch, splits: Array, labels_of_pairs: dict[str, Columns]) -> None:
        """Write the unmatched objects. Those that are trained on get the labels that pairs have, all missing."""
        self._writers[UNPAIRED].write(unpaired.take(np.flatnonzero(splits == identity.TEST)))
        if not self._trains_on_unpaired:
            return
        missing_labels = {
            table: {name: np.full(unpaired.inputs[table].size, np.nan, label.dtype) for name, label in labels.items()}
            for table, labels in labels_of_pairs.items()
        }
        labelled = Batch(unpaired.inputs, missing_labels, unpaired.meta)
        for split, folder in UNPAIRED_OF.items():
            self._writers[folder].write(labelled.take(np.flatnonzero(splits == SPLITS.index(split))))
