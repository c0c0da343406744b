"""`DatasetBuilder`: reads the files for any number of object types at once, and writes a dataset for each.

It makes up to three passes, each with one job per file (see `file_jobs`):

1. For a split by time, find the time at which the test split starts.
2. Build the `Index`, which marks duplicate events and joins the online entries to those of separate offline files.
3. Match the online objects to offline ones, and write the pairs as shards: Parquet files for each input file and split.

`core.commands.dataset_building` calls it. A `Plan` says how one object type is read, and holds a `Binding` for each
file: the expression of branches for each field, according to the user's layout file. An entry's key is its run,
luminosity block and event number, with a hash of its content. A tally counts one field's valid and invalid values.
"""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from scouting_sr.core.dataset.clashes import refuse_ambiguous_join, refuse_clashes_in_data
from scouting_sr.core.dataset.file_jobs import (
    FileJob,
    TypeInFile,
    cache_offline_file,
    pair_file,
    sample_times,
    write_online_keys,
)
from scouting_sr.core.dataset.index import DROP_REASONS, DUPLICATE, Index, build_index
from scouting_sr.core.dataset.offline_cache import OfflineCache
from scouting_sr.core.dataset.pairing import EVENTS_READ, PairingResult, Splitting
from scouting_sr.core.dataset.plan import FileSet, Plan
from scouting_sr.core.interfaces.event import IDENTIFIERS, TIME
from scouting_sr.core.io.layouts.binder import branches_read
from scouting_sr.core.io.layouts.reader import bound_schemas
from scouting_sr.core.io.layouts.units import unit_problems
from scouting_sr.core.io.lumimask import LumiMask
from scouting_sr.core.io.workers import Workers
from scouting_sr.schemas.binding import Binding
from scouting_sr.schemas.config import DataConfig
from scouting_sr.schemas.errors import DataError, UsageError
from scouting_sr.schemas.tally import Tallies

_MOST_TIMES_SAMPLED = 2_000_000
"""The start of the test split is estimated from at most this many event times, to bound the memory."""


@dataclass(frozen=True)
class DatasetBuilder:
    """Builds one dataset for each plan.

    Attributes:
        plans: how each object type is read.
        folders: where the dataset of each plan goes.
        online: the online files. Without `offline`, they hold the offline objects too.
        offline: separate files of offline objects, which are joined on the event identifiers.
        mask: the certified luminosity blocks, if only those are wanted.
        chunk_events: the number of events to read at a time.
        scratch: a folder for temporary files.
        workers: runs the jobs.
        later: plans whose datasets need the models that are trained on these. Their branches are copied to local
            files during the passes, so that the input files need not be read again.
        settings: those under [data] of the configuration, which say how the events are split.
    """

    plans: Sequence[Plan]
    folders: Sequence[Path]
    online: FileSet
    offline: FileSet | None
    mask: LumiMask | None
    chunk_events: int
    scratch: Path
    workers: Workers
    later: Sequence[Plan] = ()
    settings: DataConfig = field(default_factory=DataConfig)

    def build(self) -> tuple[list[PairingResult], Index | None]:
        """Write the shards. Return the result for each plan, and the index if the events have identifiers."""
        totals = [PairingResult() for _ in self.plans]
        splitting = self._splitting()
        index = self._join(self.offline, totals) if self.offline else self._find_duplicates()
        self._pair(index, splitting, totals)

        # A copy of another file is not read at all, so its entries are counted here.
        entries_in_copies = sum(copy.entries for copy, _ in self.online.repeated)
        for total in totals:
            total.events[EVENTS_READ] += entries_in_copies
            total.events[DROP_REASONS[DUPLICATE]] += entries_in_copies
        return totals, index

    def _splitting(self) -> Splitting:
        """Return how the events are split. Types that are built together share it, and the larger shares hold."""
        settings = self.settings
        defaults = [plan.declaration.task.held_out_shares(self.online.entries) for plan in self.plans]
        validation_share = settings.validation_share or max(validation for validation, _ in defaults)
        test_share = settings.test_share or max(test for _, test in defaults)
        return Splitting(
            test_from=self._start_of_test_split(test_share) if settings.split == "time" else None,
            all_tested=self.plans[0].all_tested,
            validation_share=validation_share,
            test_share=test_share,
            training_selection=settings.training_selection,
        )

    def _start_of_test_split(self, test_share: float) -> float:
        """Return the time at which the latest events start, which make up this share of all."""
        plan = self.plans[0]
        file_name = self.online.files[0].name
        remedy = "Give `time` under [event] in the layout, or split by event."
        if TIME not in plan.online[0].tables["event"].fields:
            raise UsageError(f"A split by time needs a clock, and the layout finds none in {file_name}.", remedy)

        jobs = []
        for job in self._online_jobs():
            binding = plan.online[job.number].only({"event": (*IDENTIFIERS, TIME)})
            jobs.append(replace(job, types=[TypeInFile(plan.declaration, binding)]))
        sample = functools.partial(sample_times, every=self.online.entries // _MOST_TIMES_SAMPLED + 1)
        times = np.concatenate(self.workers.map("Reading the clock", sample, jobs, self.online.sizes))
        start = float(np.quantile(times, 1 - test_share, method="higher")) if len(times) else np.nan
        if not np.any(times < start):
            raise DataError(f"A split by time needs a clock that runs, and that of {file_name} does not.", remedy)
        return start

    def _find_duplicates(self) -> Index | None:
        """Return the index that marks each entry whose identifiers and content an earlier entry has too."""
        if not all("number" in plan.online[0].tables["event"].read for plan in self.plans):
            return None
        entries = self.online.entries
        flat = self.online.flat  # A flat file has one entry per object, so its identifiers always repeat.
        if not flat:
            # The identifiers are quick to read, and if none repeats, the content is not needed.
            key_files = self._write_online_keys("Indexing events", with_content=False)
            index = build_index(self.scratch / "by identifiers", entries, key_files, None, flat=False)
            if not index.duplicates:
                return index

        is_data = not self.online.files[0].kind.simulation
        identifiers_are_unique = is_data and self.plans[0].online[0].identified and not flat
        key_files = self._write_online_keys(
            "Comparing events", with_content=True, skip_empty=not identifiers_are_unique
        )
        index = build_index(self.scratch / "by content", entries, key_files, None, flat=flat)
        if identifiers_are_unique:
            refuse_clashes_in_data(index, self.online)
        return index

    def _join(self, offline: FileSet, totals: Sequence[PairingResult]) -> Index:
        """Put the offline tables into their caches, and return the index of each online entry's offline partner."""
        online_key_files = self._write_online_keys("Indexing events", with_content=True)

        caches = self._offline_caches()
        jobs = []
        for job in self._jobs(offline):
            types = [
                TypeInFile(plan.declaration, plan.truth[job.number], offline_cache=cache)
                for plan, cache in zip(self.plans, caches, strict=True)
            ]
            later_branches = _all_branches([plan.truth[job.number] for plan in self.later])
            jobs.append(replace(job, types=types, later_branches=later_branches))

        offline_key_files = []
        results = self.workers.map("Reading offline events", cache_offline_file, jobs, offline.sizes)
        for key_file, tallies_by_type in results:
            offline_key_files.append(key_file)
            for total, tallies in zip(totals, tallies_by_type, strict=True):
                total.add(PairingResult(tallies=tallies))

        index = build_index(
            self.scratch / "join", self.online.entries, online_key_files, offline_key_files, flat=self.online.flat
        )
        refuse_ambiguous_join(index, self.online, offline)
        return index

    def _pair(self, index: Index | None, splitting: Splitting, totals: Sequence[PairingResult]) -> None:
        """Pair the objects of every online file, and add each file's result to its plan's total."""
        caches = self._offline_caches()
        jobs = []
        for job in self._online_jobs():
            types = [
                TypeInFile(plan.declaration, self._online_binding(plan, job.number), folder, cache, plan.stages)
                for plan, folder, cache in zip(self.plans, self.folders, caches, strict=True)
            ]
            later_branches = self._later_online_branches(job.number)
            jobs.append(replace(job, types=types, index=index, splitting=splitting, later_branches=later_branches))

        results_by_file = self.workers.map("Pairing events", pair_file, jobs, self.online.sizes)
        for job, results in zip(jobs, results_by_file, strict=True):
            for object_type, total, result in zip(job.types, totals, results, strict=True):
                _refuse_other_units_than_before(job.file.name, object_type, result.tallies, total.tallies)
                total.add(result)

    def _write_online_keys(self, label: str, *, with_content: bool, skip_empty: bool = False) -> list[Path]:
        """Write the index keys of every online file, and return the paths of the key files."""
        jobs = [
            replace(job, types=[self._fields_for_keys(plan, job.number, with_content) for plan in self.plans])
            for job in self._online_jobs()
        ]
        write_keys = functools.partial(write_online_keys, skip_empty=skip_empty)
        return self.workers.map(label, write_keys, jobs, self.online.sizes)

    def _fields_for_keys(self, plan: Plan, file_number: int, with_content: bool) -> TypeInFile:
        """Return how to read the identifiers and, as the content, every field of the file's objects.

        The content includes the offline objects, since two offline reconstructions of an event have the same online
        objects and must not be taken for duplicates.
        """
        binding = plan.online[file_number]
        fields: dict[str, Collection[str]] = {"event": IDENTIFIERS}
        if with_content:
            binding = self._online_binding(plan, file_number)
            tables = [plan.declaration.anchor]  # The main online collection.
            if not self.offline:
                tables += [name for name in plan.truth[file_number].tables if name != "event"]
            fields |= {name: binding.tables[name].fields for name in tables}
        return TypeInFile(plan.declaration, binding.only(fields))

    def _online_binding(self, plan: Plan, file_number: int) -> Binding:
        """Return the binding of all that is read from an online file, with the offline tables if it holds them."""
        online = plan.online[file_number]
        if self.offline:
            return online
        truth = {name: table for name, table in plan.truth[file_number].tables.items() if name not in online.tables}
        return online.replace(tables=online.tables | truth)

    def _later_online_branches(self, file_number: int) -> frozenset[str]:
        """Return the branches that the plans in `later` read from an online file.

        The branches of the models that they build on are left out, since the present plans read those.
        """
        bindings = [plan.online[file_number] for plan in self.later]
        if not self.offline:
            bindings += [plan.truth[file_number] for plan in self.later]
        return _all_branches(bindings)

    def _offline_caches(self) -> list[OfflineCache | None]:
        """Return for each plan where its offline tables are kept, or None if they are in the online files."""
        if self.offline is None:
            return [None for _ in self.plans]
        caches: list[OfflineCache | None] = []
        for number, plan in enumerate(self.plans):
            schemas = bound_schemas(plan.declaration, plan.truth[0])
            fields = {
                name: {column: schemas[name][column] for column in table.fields}
                for name, table in plan.truth[0].tables.items()
                if name != "event"
            }
            caches.append(OfflineCache(self.scratch / f"offline tables {number}", fields, self.offline.starts))
        return caches

    def _online_jobs(self) -> list[FileJob]:
        return [replace(job, mask=self.mask) for job in self._jobs(self.online)]

    def _jobs(self, file_set: FileSet) -> list[FileJob]:
        """Return a job for each file, with nothing to read yet."""
        starts = file_set.starts.tolist()
        return [
            FileJob(file, number, starts[number], self.chunk_events, self.scratch)
            for number, file in enumerate(file_set.files)
        ]


def _all_branches(bindings: Sequence[Binding]) -> frozenset[str]:
    return frozenset(branch for binding in bindings for branch in branches_read(binding))


def _refuse_other_units_than_before(file: str, object_type: TypeInFile, tallies: Tallies, before: Tallies) -> None:
    """Raise if a file holds a field in another unit than the files before it."""
    expected = {key: tally.magnitudes for key, tally in before.items()}
    problems = unit_problems(file, object_type.declaration, object_type.binding, tallies, expected)
    first_problem = next((problem for _, problem in problems), None)
    if first_problem is not None:
        raise first_problem
