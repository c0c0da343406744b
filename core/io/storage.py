"""Reads byte ranges of a file through one interface, whether the file is local or on a server.

`files.open_file` makes a `Storage` for each input file, and the readers in `formats` take their bytes from it.
`LocalStorage` is here, and `RemoteStorage` is in `remote`.
"""

import abc
import io
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

from scouting_sr.core.io.failures import ForbiddenFileError, MissingFileError, UnreachableFileError, reason_of

ByteRange = tuple[int, int]
"""The start and the stop of a range of bytes, as in a slice."""


class Storage(abc.ABC):
    """Random access to the bytes of one file, from any thread.

    A read gives exactly the bytes that were asked for, as far as the file reaches, or raises `InaccessibleFileError`.
    Any other failure in reading a file therefore comes from its content.
    """

    name: str
    size: int
    read_ahead = 0
    """How many bytes a reader should fetch before it needs them, to save requests. It is 0 for a local file."""

    @abc.abstractmethod
    def _read_ranges(self, ranges: Sequence[ByteRange]) -> list[bytes]:
        """Read ranges that lie within the file, none of them empty."""

    def read_ranges(self, ranges: Sequence[ByteRange]) -> list[bytes]:
        """Return the bytes of each range. A range is cut off at the end of the file, and may then be empty."""
        clipped = [(start, min(stop, self.size)) for start, stop in ranges]
        if any(start < 0 for start, _ in clipped):
            # The caller shows this text in "FILE is damaged (...)".
            raise ValueError("it points to a place before its first byte")
        contents = iter(self._read_ranges([(start, stop) for start, stop in clipped if start < stop]))
        return [next(contents) if start < stop else b"" for start, stop in clipped]

    def read(self, start: int, stop: int) -> bytes:
        return self.read_ranges([(start, stop)])[0]


class LocalStorage(Storage):
    """A file on this machine, which the caller has opened and will close."""

    def __init__(self, name: str, file: BinaryIO) -> None:
        self.name = name
        self._file = file
        self._lock = threading.Lock()
        with local_failures(name):
            self.size = file.seek(0, os.SEEK_END)

    def _read_ranges(self, ranges: Sequence[ByteRange]) -> list[bytes]:
        contents = []
        with self._lock, local_failures(self.name):
            for start, stop in ranges:
                self._file.seek(start)
                contents.append(self._file.read(stop - start))
                if len(contents[-1]) != stop - start:
                    raise OSError("it became shorter while it was being read")
        return contents


@contextmanager
def local_failures(name: str) -> Iterator[None]:
    """Turn an `OSError` about this file or folder into an `InaccessibleFileError` that says what to do."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise MissingFileError(f"{name} does not exist.", "Check the path.") from None
    except PermissionError:
        raise ForbiddenFileError(f"{name} may not be read.", "Check its permissions and its folders'.") from None
    except OSError as error:
        raise UnreachableFileError(
            f"{name} cannot be read ({error.strerror or reason_of(error)}).",
            "Check the disk or the mount, and that nothing is writing the file. Then run the command again.",
        ) from None


class StorageStream(io.RawIOBase):
    """Wraps a `Storage` as a read-only Python file object, which uproot and pyarrow can open."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._position = 0

    def __repr__(self) -> str:
        # uproot quotes this in its messages.
        return self._storage.name

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._storage.size}[whence]
        self._position = origin + int(offset)
        return self._position

    def read(self, size: int = -1) -> bytes:
        stop = self._storage.size if size < 0 else self._position + int(size)
        content = self._storage.read(self._position, stop)
        self._position += len(content)
        return content
