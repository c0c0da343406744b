"""Reading the files once, for any number of object types, into one dataset each."""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from scouting_sr.core.dataset import identity
from scouting_sr.core.dataset.clashes import refuse_ambiguous_join, refuse_clashes_in_data
from scouting_sr.core.dataset.index import DUPLICATE, REASONS, Index, build_index, keys_of
from scouting_sr.core.dataset.pairing import EVENTS_READ, Pairer, PairingResult, Splitting
from scouting_sr.core.dataset.plan import EarlierStages, FileSet, Plan
from scouting_sr.core.dataset.spool import Spool
from scouting_sr.core.interfaces.event import IDENTIFIERS, TIME
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.tables import Array, offsets_of, usable
from scouting_sr.core.io.columns import Chunk
from scouting_sr.core.io.files import open_file
from scouting_sr.core.io.layouts.binder import branches_read
from scouting_sr.core.io.layouts.inventory import FileSummary
from scouting_sr.core.io.layouts.reader import EventReader
from scouting_sr.core.io.layouts.units import unit_problems
from scouting_sr.core.io.lumimask import LumiMask
from scouting_sr.core.io.output.atomic import atomic, writing
from scouting_sr.core.io.output.writers import ParquetWriter
from scouting_sr.core.io.sources import Source
from scouting_sr.core.io.workers import ReportProgress, Workers
from scouting_sr.schemas import limits
from scouting_sr.schemas.binding import Binding
from scouting_sr.schemas.errors import DataError, UsageError
from scouting_sr.schemas.tally import Tallies

_TIMES_KEPT = 2_000_000


@dataclass(frozen=True)
class _Reading:
    """One object type in one file."""

    declaration: ObjectType
    binding: Binding
    folder: Path
    spool: Spool | None
    stages: EarlierStages | None = None


@dataclass(frozen=True)
class _Job:
    file: FileSummary
    number: int
    first: int
    """The position of the file's first entry among all files of its side."""
    chunk_events: int
    scratch: Path
    readings: Sequence[_Reading] = ()
    index: Index | None = None
    mask: LumiMask | None = None
    keep: frozenset[str] = frozenset()
    """Branches that a later pass needs. With them, all that is read is copied aside."""
    splitting: Splitting = field(default_factory=Splitting)

    @contextmanager
    def source(self) -> Iterator[Source]:
        copied = self.file.copy is not None and self.file.copy.exists()
        with open_file(str(self.file.copy) if copied else self.file.name) as file:
            source = file.source(self.file.tree)
            source.name = self.file.name
            yield source

    def chunks(self, source: Source, branches: Iterable[set[str]], tick: ReportProgress) -> Iterator[Chunk]:
        with ExitStack() as stack:
            copy = None
            if self.keep and self.file.copy and not self.file.copy.exists():
                copy = stack.enter_context(ParquetWriter(stack.enter_context(atomic(self.file.copy, sync=False))))
            for chunk in source.chunks(set().union(*branches, self.keep if copy else ()), self.chunk_events):
                if copy:
                    copy.write_columns(chunk.columns)
                yield chunk
                tick(chunk.size)


@dataclass(frozen=True)
class DatasetBuilder:
    plans: Sequence[Plan]
    folders: Sequence[Path]
    online: FileSet
    offline: FileSet | None
    mask: LumiMask | None
    chunk_events: int
    scratch: Path
    workers: Workers
    later: Sequence[Plan] = ()
    by_time: bool = False

    def build(self) -> tuple[list[PairingResult], Index | None]:
        totals = [PairingResult() for _ in self.plans]
        spools = [self._spool(number) for number in range(len(self.plans))]
        splitting = Splitting(self._latest_quarter() if self.by_time else None, self.plans[0].all_tested)
        index = self._join(self.offline, spools, totals) if self.offline else self._find_duplicates()

        def readings(file: int) -> Iterator[_Reading]:
            for plan, folder, spool in zip(self.plans, self.folders, spools, strict=True):
                binding = plan.online[file]
                tables = binding.tables if spool else plan.truth[file].tables | binding.tables
                yield _Reading(
                    plan.declaration, binding.replace(tables=binding.tables | tables), folder, spool, plan.stages
                )

        jobs = [
            replace(
                job,
                readings=list(readings(job.number)),
                index=index,
                mask=self.mask,
                splitting=splitting,
                keep=self._keep(job.number, online=True),
            )
            for job in self._jobs(self.online)
        ]
        by_file = self.workers.map("Pairing events", _pair_file, jobs, self.online.sizes)
        for job, harvests in zip(jobs, by_file, strict=True):
            for reading, total, harvest in zip(job.readings, totals, harvests, strict=True):
                _refuse_other_units_than_before(job.file.name, reading, harvest.tallies, total.tallies)
                total.add(harvest)
        in_copies = sum(copy.entries for copy, _ in self.online.repeated)
        for total in totals:
            total.events.update({EVENTS_READ: in_copies, REASONS[DUPLICATE]: in_copies})
        return totals, index

    def _latest_quarter(self) -> float:
        """The time at which it starts."""
        plan, name = self.plans[0], self.online.files[0].name
        remedy = "Give `time` under [event] in the layout, or split by event."
        if TIME not in plan.online[0].tables["event"].fields:
            raise UsageError(f"A split by time needs a clock, and the layout finds none in {name}.", remedy)
        fields = {"event": (*IDENTIFIERS, TIME)}
        jobs = [
            replace(
                job,
                mask=self.mask,
                readings=[_Reading(plan.declaration, plan.online[job.number].only(fields), self.scratch, None)],
            )
            for job in self._jobs(self.online)
        ]
        sample = functools.partial(_times, sum(self.online.sizes) // _TIMES_KEPT + 1)
        times = np.concatenate(self.workers.map("Reading the clock", sample, jobs, self.online.sizes))
        start = float(np.quantile(times, 0.75, method="higher")) if len(times) else np.nan
        if not np.any(times < start):
            raise DataError(f"A split by time needs a clock that runs, and that of {name} does not.", remedy)
        return start

    def _jobs(self, sample: FileSet) -> list[_Job]:
        starts = offsets_of(np.array(sample.sizes)).tolist()
        return [_Job(file, n, starts[n], self.chunk_events, self.scratch) for n, file in enumerate(sample.files)]

    def _keep(self, file: int, *, online: bool) -> frozenset[str]:
        """What the later plans read from this file, their earlier stages aside: those are read now anyway."""
        sides = [
            (plan.online if online else (), plan.truth if not (online and self.offline) else ()) for plan in self.later
        ]
        wanted = {branch for both in sides for side in both if side for branch in branches_read(side[file])}
        return frozenset(wanted)

    def _spool(self, number: int) -> Spool | None:
        if self.offline is None:
            return None
        plan = self.plans[number]
        schemas = plan.declaration.truth_tables()
        fields = {
            name: {field: schemas[name][field] for field in table.fields}
            for name, table in plan.truth[0].tables.items()
            if name != "event"
        }
        return Spool(self.scratch / f"spool{number}", fields, offsets_of(np.array(self.offline.sizes)))

    def _find_duplicates(self) -> Index | None:
        """An entry is a duplicate if another has both its identifiers and its content."""
        if not all("number" in plan.online[0].tables["event"].read for plan in self.plans):
            return None
        entries = sum(self.online.sizes)
        if not self._flat:
            # The identifiers are quick to read, and if none repeats, the content is not needed.
            keys = self._online_keys("Indexing events", _key_file, with_content=False)
            index = build_index(self.scratch / "by identifiers", entries, keys, None, flat=False)
            if not index.duplicates:
                return index
        is_data = not self.online.files[0].kind.simulation
        identifiers_are_unique = is_data and self.plans[0].online[0].identified and not self._flat
        key_file = functools.partial(_key_file, skip_empty=not identifiers_are_unique)
        keys = self._online_keys("Comparing events", key_file, with_content=True)
        index = build_index(self.scratch / "by content", entries, keys, None, flat=self._flat)
        if identifiers_are_unique:
            refuse_clashes_in_data(index, self.online)
        return index

    def _join(self, offline: FileSet, spools: Sequence[Spool | None], totals: Sequence[PairingResult]) -> Index:
        """Put the offline tables on disk, and find each online entry's partner among them."""
        online_keys = self._online_keys("Indexing events", _key_file, with_content=True)
        jobs = [
            replace(
                job,
                keep=self._keep(job.number, online=False),
                readings=[
                    _Reading(p.declaration, p.truth[job.number], self.scratch, s)
                    for p, s in zip(self.plans, spools, strict=True)
                ],
            )
            for job in self._jobs(offline)
        ]
        spooled = self.workers.map("Reading offline events", _spool_file, jobs, offline.sizes)
        for _, harvests in spooled:
            for total, harvest in zip(totals, harvests, strict=True):
                total.add(harvest)
        offline_keys = [path for path, _ in spooled]
        index = build_index(self.scratch / "join", sum(self.online.sizes), online_keys, offline_keys, flat=self._flat)
        refuse_ambiguous_join(index, self.online, offline)
        return index

    @property
    def _flat(self) -> bool:
        return any(file.flat for file in self.online.files)

    def _online_keys(
        self, label: str, key_file: Callable[[_Job, ReportProgress], Path], *, with_content: bool
    ) -> list[Path]:
        jobs = [
            replace(
                job,
                mask=self.mask,
                readings=[self._key_reading(plan, job.number, with_content) for plan in self.plans],
            )
            for job in self._jobs(self.online)
        ]
        return self.workers.map(label, key_file, jobs, self.online.sizes)

    def _key_reading(self, plan: Plan, file: int, with_content: bool) -> _Reading:
        """The identifiers, and perhaps the content: every field of the online and the offline objects in the file.

        The offline objects matter because two reconstructions of an event share the trigger's view.
        """
        binding = plan.online[file]
        fields: dict[str, Collection[str]] = {"event": IDENTIFIERS}
        if with_content:
            truth = {} if self.offline else plan.truth[file].tables
            binding = binding.replace(tables=binding.tables | (truth | binding.tables))
            compared = [plan.declaration.anchor, *(name for name in truth if name != "event")]
            fields |= {name: binding.tables[name].fields for name in compared}
        return _Reading(plan.declaration, binding.only(fields), self.scratch, None)


def _times(every: int, job: _Job, tick: ReportProgress) -> Array:
    reader, times = EventReader(job.readings[0].declaration, job.readings[0].binding), []
    with job.source() as source:
        for chunk in job.chunks(source, [reader.branches], tick):
            event = reader.read(chunk)["event"]
            kept = (
                usable(event)
                & np.isfinite(event[TIME])
                & ((job.first + chunk.first + np.arange(chunk.size)) % every == 0)
            )
            times.append(event[TIME][kept & job.mask(event["run"], event["lumi"]) if job.mask else kept])
    return np.concatenate(times)


def _key_file(job: _Job, tick: ReportProgress, *, skip_empty: bool = False) -> Path:
    """Write the keys of a file's entries, without those that the mask or the event's `where` will drop anyway.

    With `skip_empty`, entries with no objects are left out too. Their content is always equal, so where identifiers
    may be reused, nothing shows that two of them are the same event.
    """
    path = job.scratch / f"online{job.number}.keys"
    readers = [EventReader(reading.declaration, reading.binding, measure_units=False) for reading in job.readings]
    with job.source() as source, writing(path), path.open("wb") as keys:
        for chunk in job.chunks(source, [reader.branches for reader in readers], tick):
            wanted, has_objects = np.zeros(chunk.size, bool), np.zeros(chunk.size, bool)
            digests = []
            for reader in readers:
                tables = reader.read(chunk)
                event = tables.pop("event")
                wanted |= usable(event)
                for name, table in tables.items():
                    objects = table.where(usable(table))
                    has_objects |= np.diff(objects.offsets) > 0
                    digests.append(identity.digest(objects, sorted(reader.binding.tables[name].read)))
            if job.mask:
                wanted &= job.mask(event["run"], event["lumi"])
            if skip_empty:
                wanted &= has_objects
            found = keys_of(event, identity.mix(digests) if digests else None, job.first + chunk.first)
            keys.write(found[wanted].tobytes())
    return path


def _spool_file(job: _Job, tick: ReportProgress) -> tuple[Path, list[PairingResult]]:
    path = job.scratch / f"offline{job.number}.keys"
    readers = [EventReader(reading.declaration, reading.binding) for reading in job.readings]
    with job.source() as source, writing(path), path.open("wb") as keys:
        for chunk in job.chunks(source, [reader.branches for reader in readers], tick):
            digests = []
            for reading, reader in zip(job.readings, readers, strict=True):
                assert reading.spool is not None
                events = reader.read(chunk)
                reading.spool.append(job.number, events, fresh=chunk.first == 0)
                digests += [identity.digest(events[name], fields) for name, fields in reading.spool.fields.items()]
            keys.write(keys_of(events["event"], identity.mix(digests), job.first + chunk.first).tobytes())
    return path, [PairingResult(tallies=_checked(job, reader)) for reader in readers]


def _pair_file(job: _Job, tick: ReportProgress) -> list[PairingResult]:
    readers = [EventReader(reading.declaration, reading.binding) for reading in job.readings]
    pairers = [Pairer(r.declaration, r.binding, job.mask, r.folder, job.number, job.splitting) for r in job.readings]
    with job.source() as source, writing(job.scratch.parent), ExitStack() as stack:
        for pairer in pairers:
            stack.callback(pairer.close)
        stages = [reading.stages.bind(source) if reading.stages else None for reading in job.readings]
        for chunk in job.chunks(source, [part.branches for part in (*readers, *stages) if part], tick):
            status = job.index.lookup(job.first + chunk.first, chunk.size) if job.index else None
            for reading, reader, earlier, pairer in zip(job.readings, readers, stages, pairers, strict=True):
                offline = reading.spool.fetch(status) if reading.spool and status is not None else {}
                events = reader.read(chunk) | offline | (earlier.read(chunk) if earlier else {})
                pairer.add(events, chunk.first, status, earlier.seen(chunk) if earlier else None)
    for earlier in filter(None, stages):
        earlier.refuse_misread(job.file.name)
    return [
        replace(pairer.harvest, tallies=_checked(job, reader)) for pairer, reader in zip(pairers, readers, strict=True)
    ]


def _checked(job: _Job, reader: EventReader) -> Tallies:
    for problem in reader.problems(job.file.name, limits.INVALID_FRACTION):
        raise problem
    return reader.tallies


def _refuse_other_units_than_before(file: str, reading: _Reading, tallies: Tallies, before: Tallies) -> None:
    """Raise if a file holds a field in another unit than the files before it."""
    expected = {key: tally.magnitudes for key, tally in before.items()}
    for _, problem in unit_problems(file, reading.declaration, reading.binding, tallies, expected):
        raise problem
