"""Opens a ROOT or Parquet file, here or at a URL, with a clear message for each way in which that fails.

Use `with open_file(name) as file`, then `file.source(tree)` to get the `Source` from which branches are read.
"""

import functools
import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import uproot
import xxhash

from scouting_sr.core.io.failures import DamagedFileError, parser_failures
from scouting_sr.core.io.formats.ntuples import NTupleSource
from scouting_sr.core.io.formats.trees import TreeSource
from scouting_sr.core.io.sources import Source
from scouting_sr.core.io.storage import LocalStorage, Storage, StorageStream, local_failures
from scouting_sr.schemas.errors import DataError, suggest
from scouting_sr.schemas.locations import is_url

_SOURCE_OF_CLASS = {"TTree": TreeSource, "TNtuple": TreeSource, "TNtupleD": TreeSource, "ROOT::RNTuple": NTupleSource}
"""Each ROOT class that holds events, with the source that reads it."""
_DEFAULT_TREE = "Events"

_SIGNATURE_BYTES = 1 << 16
"""`DataFile.signature` hashes this many bytes from the start of a file, and as many from its end."""
_CHECKSUM_BLOCK_BYTES = 8 << 20
_MOST_KEPT_OPEN = 32
"""The number of files that `keeping_open` holds open, well below the system's limit on open files."""

_ROOT_HEADER_BYTES = 100
_ROOT_LARGE_FILE_VERSION = 1_000_000
"""ROOT adds this to the version in the header of a file whose positions take 8 bytes and not 4."""


class NoTreeError(DataError):
    """A ROOT file lacks the tree that was asked for."""


class DataFile:
    """An open ROOT or Parquet file. Its first bytes decide which it is, not its name. Get one from `open_file`.

    Attributes:
        name: its path or URL.
        size: in bytes.
        signature: a hash of the size and of both ends. It is quick to compute, and shows when two files differ.
            Only `checksum` can show that two files are the same. Neither changes when a file is moved or renamed.
        root: uproot's top directory, or None for a Parquet file.
        parquet: pyarrow's `ParquetFile`, or None for a ROOT file.
    """

    def __init__(self, name: str, stack: ExitStack) -> None:
        """Open the file. It stays open until `stack` is closed."""
        self.name = name
        self._storage = _open_storage(name, stack)
        self._is_closed = False
        stack.callback(self._mark_closed)

        self.size = self._storage.size
        tail_start = max(self.size - _SIGNATURE_BYTES, 0)
        head, tail = self._storage.read_ranges([(0, _SIGNATURE_BYTES), (tail_start, self.size)])
        self.signature = hashlib.sha256(b"%d" % self.size + head + tail).hexdigest()[:32]

        self.root: Any = None
        self.parquet: Any = None
        if head.startswith(b"root"):
            self._refuse_truncated_root_file(head)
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

        Downloading a whole remote file would take far longer than reading the few branches that are needed. Callers use
        the signature instead, which covers the UUID that ROOT gives each file that it writes.
        """
        if is_url(self.name) and self.root is not None:
            return None
        hasher = xxhash.xxh3_128()
        with ExitStack() as stack:
            # The checksum may be asked for after the file has been closed.
            storage = _open_storage(self.name, stack) if self._is_closed else self._storage
            for start in range(0, storage.size, _CHECKSUM_BLOCK_BYTES):
                hasher.update(storage.read(start, start + _CHECKSUM_BLOCK_BYTES))
        return hasher.hexdigest()

    def trees(self) -> dict[str, str]:
        """Return the path of each TTree and RNTuple in the file, with its ROOT class. A Parquet file has none."""
        if self.root is None:
            return {}
        classes = self.root.classnames(cycle=False)
        return {path: class_name for path, class_name in classes.items() if class_name in _SOURCE_OF_CLASS}

    def source(self, tree: str | None) -> Source:
        """Return the events of the tree with this path. With None, that is the file's only tree, or else "Events".

        A Parquet file is a single table of events, which is returned whatever `tree` is.
        """
        with parser_failures(self.name):
            if self.parquet is None:
                return self._root_source(tree)
            from scouting_sr.core.io.formats.parquet import ParquetSource

            return ParquetSource(self.name, self.parquet)

    def _root_source(self, tree: str | None) -> Source:
        trees = self.trees()
        if tree:
            path = tree.strip("/")
        elif len(trees) == 1:
            (path,) = trees
        else:
            path = _DEFAULT_TREE
        if path not in trees:
            raise NoTreeError(
                f"{self.name} has no tree '{path}'.{suggest(path, trees)} It has: "
                f"{', '.join(trees) or 'no tree at all'}.",
                'Name the tree at the top of a layout file: tree = "folder/name".',
            )
        source: Source = _SOURCE_OF_CLASS[trees[path]](self.name, self.root[path], self._storage)
        source.path = path
        return source

    def _refuse_truncated_root_file(self, header: bytes) -> None:
        """Raise if the file ends before the position fEND that its header gives."""
        # The header is "root", the version (4 bytes), fBEGIN (4 bytes) and fEND (4 or 8 bytes), all big-endian.
        version = int.from_bytes(header[4:8])
        end_field = header[12:20] if version >= _ROOT_LARGE_FILE_VERSION else header[12:16]
        end = int.from_bytes(end_field)
        if self.size < max(end, _ROOT_HEADER_BYTES):
            cause = f"{self.name} is truncated: it has {self.size:,} of {end:,} bytes."
            raise DamagedFileError(cause, "Copy the file again.")

    def _mark_closed(self) -> None:
        self._is_closed = True


class _KeptFiles:
    """The files that stay open until `stack` is closed, by name."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._files: dict[str, DataFile] = {}

    def accepts(self, name: str) -> bool:
        """Return whether the file is kept already, or is local and fewer than `_MOST_KEPT_OPEN` are open."""
        return name in self._files or (len(self._files) < _MOST_KEPT_OPEN and not is_url(name))

    def open(self, name: str) -> DataFile:
        if name not in self._files:
            self._files[name] = DataFile(name, self._stack)
        return self._files[name]


_kept_files: ContextVar[_KeptFiles | None] = ContextVar("kept_files", default=None)


@contextmanager
def keeping_open() -> Iterator[None]:
    """Keep the first few files open until this block ends, since a small file takes longer to open than to read."""
    with ExitStack() as stack:
        token = _kept_files.set(_KeptFiles(stack))
        stack.callback(_kept_files.reset, token)
        yield


@contextmanager
def open_file(name: str) -> Iterator[DataFile]:
    """Open the file at a path or URL for the length of this block, or of the `keeping_open` block around it."""
    kept = _kept_files.get()
    with ExitStack() as stack:
        with parser_failures(name):
            file = kept.open(name) if kept and kept.accepts(name) else DataFile(name, stack)
        yield file


def _open_storage(name: str, stack: ExitStack) -> Storage:
    if is_url(name):
        # The network libraries are slow to import.
        from scouting_sr.core.io.remote import open_remote

        return open_remote(name, stack)
    with local_failures(name):
        return LocalStorage(name, stack.enter_context(Path(name).open("rb")))
