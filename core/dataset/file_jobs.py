"""The passes over a single file from which a dataset is built. Each may run in a worker process of its own.

`builder` runs them: `sample_times`, `write_online_keys`, `cache_offline_file` and `pair_file`. An entry's index key
holds its run, luminosity block and event number, and its digest, a hash of its objects. `index` compares the keys to
find duplicates and offline partners. A shard is the Parquet files that one input file contributes to one split. A tally
counts one field's valid and invalid values.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from scouting_sr.core.dataset import identity
from scouting_sr.core.dataset.earlier_stages import EarlierStages, StageReader
from scouting_sr.core.dataset.index import Index, keys_of
from scouting_sr.core.dataset.offline_cache import OfflineCache
from scouting_sr.core.dataset.pairing import Pairer, PairingResult, Splitting
from scouting_sr.core.interfaces.event import TIME
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.tables import Array, usable
from scouting_sr.core.io.columns import Chunk
from scouting_sr.core.io.files import open_file
from scouting_sr.core.io.layouts.inventory import FileSummary
from scouting_sr.core.io.layouts.reader import EventReader
from scouting_sr.core.io.lumimask import LumiMask
from scouting_sr.core.io.output.atomic import atomic, writing
from scouting_sr.core.io.output.writers import ParquetWriter
from scouting_sr.core.io.sources import Source
from scouting_sr.core.io.workers import ReportProgress
from scouting_sr.schemas import limits
from scouting_sr.schemas.binding import Binding
from scouting_sr.schemas.tally import Tallies


@dataclass(frozen=True)
class TypeInFile:
    """How one object type is read from one file.

    Attributes:
        declaration: the object type.
        binding: the branches that give its fields.
        folder: its dataset's folder, in the pass that writes the pairs.
        offline_cache: where its offline tables are kept, if they come from separate files.
        stages: the models whose outputs are among its inputs.
    """

    declaration: ObjectType
    binding: Binding
    folder: Path | None = None
    offline_cache: OfflineCache | None = None
    stages: EarlierStages | None = None


@dataclass(frozen=True)
class FileJob:
    """One file, and all that a pass over it needs to know.

    Attributes:
        file: the file.
        number: its position among the online files, or among the offline ones.
        first_entry: the number of entries in the files before it.
        chunk_events: the number of events to read at a time.
        scratch: a folder for temporary files.
        types: the object types to read.
        index: says which entries are dropped, and which offline entry goes with each of the others.
        mask: the certified luminosity blocks, if only those are wanted.
        later_branches: branches that a later dataset needs. If there are any, they are read too, and all that is
            read is copied to a local Parquet file, from which later passes read instead.
        splitting: assigns each event to a split.
    """

    file: FileSummary
    number: int
    first_entry: int
    chunk_events: int
    scratch: Path
    types: Sequence[TypeInFile] = ()
    index: Index | None = None
    mask: LumiMask | None = None
    later_branches: frozenset[str] = frozenset()
    splitting: Splitting = field(default_factory=Splitting)

    @contextmanager
    def open(self) -> Iterator[Source]:
        """Open the file, or its local copy if there is one. Messages name the file in either case."""
        has_copy = self.file.copy is not None and self.file.copy.exists()
        with open_file(str(self.file.copy) if has_copy else self.file.name) as file:
            source = file.source(self.file.tree)
            source.name = self.file.name
            yield source

    def chunks(
        self, source: Source, readers: Iterable[EventReader | StageReader], report_progress: ReportProgress
    ) -> Iterator[Chunk]:
        """Yield the branches that the readers need, chunk by chunk, and write the local copy if one is due."""
        branches = {branch for reader in readers for branch in reader.branches}
        with ExitStack() as stack:
            copy_writer = None
            if self.later_branches and self.file.copy and not self.file.copy.exists():
                temporary_path = stack.enter_context(atomic(self.file.copy, sync=False))
                copy_writer = stack.enter_context(ParquetWriter(temporary_path))
                branches |= self.later_branches
            for chunk in source.chunks(branches, self.chunk_events):
                if copy_writer:
                    copy_writer.write_columns(chunk.columns)
                yield chunk
                report_progress(chunk.size)


def sample_times(job: FileJob, report_progress: ReportProgress, *, every: int) -> Array:
    """Return the times of the usable events, looking at one entry in `every`."""
    (object_type,) = job.types
    reader = EventReader(object_type.declaration, object_type.binding)
    times = []
    with job.open() as source:
        for chunk in job.chunks(source, [reader], report_progress):
            event = reader.read(chunk)["event"]
            entries = job.first_entry + chunk.first + np.arange(chunk.size)
            wanted = usable(event) & np.isfinite(event[TIME]) & (entries % every == 0)
            if job.mask:
                wanted &= job.mask(event["run"], event["lumi"])
            times.append(event[TIME][wanted])
    return np.concatenate(times)


def write_online_keys(job: FileJob, report_progress: ReportProgress, *, skip_empty: bool = False) -> Path:
    """Write the index keys of an online file's entries, and return the path of the key file.

    Entries that the luminosity mask or the layout's event selection will drop get no key. With `skip_empty`, entries
    with no objects get none either. All empty entries have the same digest, so in samples that reuse event numbers
    two different empty events would look like duplicates.
    """
    path = job.scratch / f"online{job.number}.keys"
    readers = [EventReader(each.declaration, each.binding, measure_units=False) for each in job.types]
    with job.open() as source, writing(path), path.open("wb") as key_file:
        for chunk in job.chunks(source, readers, report_progress):
            key_file.write(_online_keys(job, readers, chunk, skip_empty).tobytes())
    return path


def _online_keys(job: FileJob, readers: Sequence[EventReader], chunk: Chunk, skip_empty: bool) -> Array:
    """Return the index keys of one chunk of events. The digest covers the objects of all the readers."""
    wanted = np.zeros(chunk.size, bool)
    has_objects = np.zeros(chunk.size, bool)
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
    digest = identity.mix(digests) if digests else None
    return np.asarray(keys_of(event, digest, job.first_entry + chunk.first)[wanted])


def cache_offline_file(job: FileJob, report_progress: ReportProgress) -> tuple[Path, list[Tallies]]:
    """Put an offline file's tables into each type's cache, and write the index keys of its entries.

    Returns:
        The path of the key file, and for each object type the tallies of its fields.
    """
    path = job.scratch / f"offline{job.number}.keys"
    readers = [EventReader(each.declaration, each.binding) for each in job.types]
    with job.open() as source, writing(path), path.open("wb") as key_file:
        for chunk in job.chunks(source, readers, report_progress):
            digests = []
            for object_type, reader in zip(job.types, readers, strict=True):
                cache = object_type.offline_cache
                assert cache is not None
                events = reader.read(chunk)
                cache.append(job.number, events, is_first_chunk=chunk.first == 0)
                digests += [identity.digest(events[name], fields) for name, fields in cache.fields.items()]
            keys = keys_of(events["event"], identity.mix(digests), job.first_entry + chunk.first)
            key_file.write(keys.tobytes())
    return path, [_checked_tallies(job, reader) for reader in readers]


def pair_file(job: FileJob, report_progress: ReportProgress) -> list[PairingResult]:
    """Pair the objects of an online file and write its shards. Return the result for each object type."""
    readers = [EventReader(each.declaration, each.binding) for each in job.types]
    pairers = [_new_pairer(job, object_type) for object_type in job.types]
    with job.open() as source, writing(job.scratch.parent), ExitStack() as stack:
        for pairer in pairers:
            stack.callback(pairer.close)
        stages_by_type = [each.stages.bind(source) if each.stages else None for each in job.types]
        stage_readers = [stages for stages in stages_by_type if stages]
        for chunk in job.chunks(source, [*readers, *stage_readers], report_progress):
            status = job.index.lookup(job.first_entry + chunk.first, chunk.size) if job.index else None
            for object_type, reader, stages, pairer in zip(job.types, readers, stages_by_type, pairers, strict=True):
                events = dict(reader.read(chunk))
                if object_type.offline_cache and status is not None:
                    events |= object_type.offline_cache.fetch(status)
                seen = None
                if stages:
                    events |= stages.read(chunk)
                    seen = stages.seen(chunk)
                pairer.add(events, chunk.first, status, seen)
    for stages in stage_readers:
        stages.refuse_misread(job.file.name)
    return [
        replace(pairer.result, tallies=_checked_tallies(job, reader))
        for pairer, reader in zip(pairers, readers, strict=True)
    ]


def _new_pairer(job: FileJob, object_type: TypeInFile) -> Pairer:
    assert object_type.folder is not None
    return Pairer(object_type.declaration, object_type.binding, job.mask, object_type.folder, job.number, job.splitting)


def _checked_tallies(job: FileJob, reader: EventReader) -> Tallies:
    """Return the tallies of a reader that has read the file. Raise on too many invalid values or a wrong unit."""
    problem = next(iter(reader.problems(job.file.name, limits.INVALID_FRACTION)), None)
    if problem is not None:
        raise problem
    return reader.tallies
