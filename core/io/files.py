"""Opening a ROOT or Parquet file, here or at a URL, with a clear message for each way in which that fails."""

import functools
import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import uproot
import xxhash

from scouting_sr.core.io.failures import DamagedFileError, damaged
from scouting_sr.core.io.formats.ntuples import NTupleSource
from scouting_sr.core.io.formats.trees import TreeSource
from scouting_sr.core.io.sources import Source
from scouting_sr.core.io.storage import LocalStorage, Storage, StorageStream, local_failures
from scouting_sr.schemas.errors import DataError, SRError, suggest
from scouting_sr.schemas.locations import is_url

_TREES = {"TTree": TreeSource, "TNtuple": TreeSource, "TNtupleD": TreeSource, "ROOT::RNTuple": NTupleSource}
_SAMPLE = 1 << 16
_CHECKSUM_BLOCK = 8 << 20


class NoTreeError(DataError):
    """A ROOT file lacks the tree that was asked for."""


class DataFile:
    """An open file. Neither `signature` nor `checksum` changes when it is moved or renamed.

    `signature` is a hash of the size and of both ends. It is cheap, and a file with another signature is another file.
    Only `checksum` can show that two files are the same.
    """

    def __init__(self, name: str, stack: ExitStack) -> None:
        self.name = name
        self._storage = _open_storage(name, stack)
        self._is_closed = False
        stack.callback(setattr, self, "_is_closed", True)
        self.size = self._storage.size
        head, tail = self._storage.read_ranges([(0, _SAMPLE), (max(self.size - _SAMPLE, 0), self.size)])
        self.signature = hashlib.sha256(b"%d" % self.size + head + tail).hexdigest()[:32]
        self.root: Any = None
        self.parquet: Any = None
        if head.startswith(b"root"):
            self._check_length(head)
            self.root = stack.enter_context(uproot.open(StorageStream(self._storage), array_cache=None))
        elif head.startswith(b"PAR1"):
            # pyarrow is slow to import, and many jobs have no use for it.
            from scouting_sr.core.io.formats.parquet import open_parquet

            self.parquet = open_parquet(self._storage)
        elif not head:
            raise DamagedFileError(f"{name} is empty (0 bytes).", "Copy or produce the file again.")
        else:
            remedy = "Check that it is the file meant. A list of files is given as @list.txt."
            raise DataError(f"{name} is neither a ROOT nor a Parquet file.", remedy)

    @functools.cached_property
    def checksum(self) -> str | None:
        """A hash of every byte, or None for a ROOT file at a URL.

        Fetching all of such a file would cost many times the few branches that are needed. Its signature stands in,
        since it covers the identifier that ROOT makes anew for each file that it writes.
        """
        if is_url(self.name) and self.root is not None:
            return None
        digest = xxhash.xxh3_128()
        with ExitStack() as stack:
            # The checksum may be asked for after the file has been closed.
            storage = _open_storage(self.name, stack) if self._is_closed else self._storage
            for start in range(0, storage.size, _CHECKSUM_BLOCK):
                digest.update(storage.read(start, start + _CHECKSUM_BLOCK))
        return digest.hexdigest()

    def _check_length(self, head: bytes) -> None:
        large = int.from_bytes(head[4:8]) >= 1_000_000
        end = int.from_bytes(head[12 : 20 if large else 16])
        if self.size < max(end, 100):
            cause = f"{self.name} is truncated: it has {self.size:,} of {end:,} bytes."
            raise DamagedFileError(cause, "Copy the file again.")

    def trees(self) -> dict[str, str]:
        classes = self.root.classnames(cycle=False) if self.root is not None else {}
        return {path: kind for path, kind in classes.items() if kind in _TREES}

    def source(self, tree: str | None) -> Source:
        """The events under this path. With None: "Events", or else the file's only tree."""
        try:
            if self.parquet is not None:
                from scouting_sr.core.io.formats.parquet import ParquetSource

                return ParquetSource(self.name, self.parquet)
            trees = self.trees()
            path = tree.strip("/") if tree else next(iter(trees)) if len(trees) == 1 else "Events"
            if path not in trees:
                raise NoTreeError(
                    f"{self.name} has no tree '{path}'.{suggest(path, trees)} It has: "
                    f"{', '.join(trees) or 'no tree at all'}.",
                    'Name the tree at the top of a layout file: tree = "folder/name".',
                )
            source: Source = _TREES[trees[path]](self.name, self.root[path], self._storage)
            source.path = path
        except (SRError, MemoryError):
            raise
        except Exception as error:
            raise damaged(self.name, error) from None
        return source


_kept: ContextVar[tuple[ExitStack, dict[str, DataFile]] | None] = ContextVar("kept", default=None)
_MOST_KEPT = 32


@contextmanager
def keeping_open() -> Iterator[None]:
    """Within this block the first few files stay open, since a small file takes longer to open than to read."""
    with ExitStack() as stack:
        stack.callback(_kept.reset, _kept.set((stack, {})))
        yield


@contextmanager
def open_file(name: str) -> Iterator[DataFile]:
    with ExitStack() as stack:
        owner, kept = _kept.get() or (stack, {})
        if name not in kept and (len(kept) >= _MOST_KEPT or is_url(name)):
            owner, kept = stack, {}
        try:
            file = kept[name] = kept.get(name) or DataFile(name, owner)
        except (SRError, MemoryError):
            raise
        except Exception as error:
            raise damaged(name, error) from None
        yield file


def _open_storage(name: str, stack: ExitStack) -> Storage:
    if is_url(name):
        # The network libraries are slow to import.
        from scouting_sr.core.io.remote import open_remote

        return open_remote(name, stack)
    with local_failures(name):
        return LocalStorage(name, stack.enter_context(Path(name).open("rb")))
