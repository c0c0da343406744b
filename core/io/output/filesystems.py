"""The few operations that writing outputs needs, on a mounted file system and on an XRootD server.

`sr apply` gets a `FileSystem` for its `--out` option from `locate`, and writes its friend files (one output for each
input file) through it. `locate_for_reading` serves the code that reads these files back, which needs only a
`ReadableFileSystem`.
"""

import abc
import functools
import importlib.util
import io
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

from scouting_sr.core.io.failures import InaccessibleFileError, MissingFileError
from scouting_sr.schemas.errors import UsageError
from scouting_sr.schemas.locations import is_url, local_path

BLOCK_BYTES = 4 << 20
"""How much of a file is copied or hashed at a time."""


class Status(NamedTuple):
    """What a file system says of a file or folder: its size in bytes, and when it changed in seconds since 1970."""

    is_folder: bool
    size: int
    modified: float


class ReadableFileSystem(abc.ABC):
    """A file system from which outputs can be read. Every method raises OSError if it fails."""

    @abc.abstractmethod
    def address(self, path: Path) -> Path | str:
        """Return the path or URL by which a user opens this file."""

    @abc.abstractmethod
    def status(self, path: Path) -> Status | None:
        """Return the type, size and time of a file or folder. Return None only if it certainly does not exist."""

    @abc.abstractmethod
    def names_in(self, folder: Path) -> list[str]:
        """List a folder. One that does not exist is empty."""

    @abc.abstractmethod
    def open(self, path: Path) -> IO[bytes]:
        """Open a file for reading."""

    @contextmanager
    def local_copy(self, path: Path) -> Iterator[Path]:
        """Yield a path on this machine from which the file can be read during the block."""
        with _nameless_file() as local:
            with self.open(path) as remote, local.open("wb") as copy:
                shutil.copyfileobj(remote, copy, BLOCK_BYTES)
            yield local


class FileSystem(ReadableFileSystem):
    """A file system to which outputs can be written."""

    @abc.abstractmethod
    def make_folder(self, folder: Path, *, shared_like: Path | None = None) -> None:
        """Make a folder and its parents, if they are missing. It gets the permissions of `shared_like`, if possible."""

    @abc.abstractmethod
    def rename(self, old: Path, new: Path) -> None:
        """Rename in one step. This replaces a file, but never a folder that holds anything."""

    @abc.abstractmethod
    def remove_empty_folder(self, folder: Path) -> None:
        """Remove a folder, and fail if it holds anything."""

    @abc.abstractmethod
    def remove(self, path: Path) -> None:
        """Remove a file, or a folder with all that it holds."""

    @abc.abstractmethod
    def creating(self, path: Path) -> AbstractContextManager[Path]:
        """Yield a path on this machine to write to. When the block ends, its content is safely stored as `path`."""


class MountedFileSystem(FileSystem):
    """A local disk, or a network file system that is mounted on this machine."""

    def address(self, path: Path) -> Path:
        return path

    def status(self, path: Path) -> Status | None:
        try:
            info = path.lstat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        return Status(path.is_dir(), info.st_size, info.st_mtime)

    def names_in(self, folder: Path) -> list[str]:
        try:
            return [path.name for path in folder.iterdir()]
        except FileNotFoundError:
            return []

    def make_folder(self, folder: Path, *, shared_like: Path | None = None) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        if shared_like is not None:
            with suppress(OSError):  # Another user may have made it, and not every file system has permission bits.
                folder.chmod(stat.S_IMODE(shared_like.stat().st_mode) | stat.S_IRWXU)

    def rename(self, old: Path, new: Path) -> None:
        old.replace(new)

    def remove_empty_folder(self, folder: Path) -> None:
        folder.rmdir()

    def remove(self, path: Path) -> None:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()

    def open(self, path: Path) -> IO[bytes]:
        return path.open("rb")

    @contextmanager
    def local_copy(self, path: Path) -> Iterator[Path]:
        yield path

    @contextmanager
    def creating(self, path: Path) -> Iterator[Path]:
        yield path
        # The caller has written in place, so it only remains to flush the files to disk.
        for file in path.rglob("*") if path.is_dir() else [path]:
            if file.is_file():
                with file.open("rb+") as written:
                    os.fsync(written.fileno())


MOUNTED = MountedFileSystem()


class XRootDServer(FileSystem):
    """The files of a server at root://HOST/. An output is written locally first, and then uploaded."""

    def __init__(self, host: str) -> None:
        self._host = host

    @property
    def _client(self) -> Any:
        """fsspec's client, which fsspec caches. It is not stored here, so this object can be pickled for a worker."""
        import fsspec

        from scouting_sr.core.io.remote import TIMEOUT

        # Other jobs change the folder, so its listing must not be cached.
        return fsspec.filesystem(
            "root", hostid=self._host, timeout=TIMEOUT, use_listings_cache=False, locate_all_sources=False
        )

    def address(self, path: Path) -> str:
        return f"root://{self._host}/{path}"

    def status(self, path: Path) -> Status | None:
        if "?" in str(path):
            raise OSError("XRootD takes a '?' for the end of the name")
        # fsspec's `exists` would also answer False for a server that is merely busy or refuses to tell.
        info = self._query(path, self._client.info)
        if info is None:
            return None
        return Status(info["type"] == "directory", info["size"], info.get("mtime", 0))

    def names_in(self, folder: Path) -> list[str]:
        names = self._query(folder, functools.partial(self._client.ls, detail=False)) or []
        # If the folder vanishes and returns during the request, fsspec lists the folder itself.
        return [name for name in names if name != folder.name]

    def _query(self, path: Path, request: Callable[[str], Any]) -> Any:
        """Return `request(path)`, retrying after network failures. Return None if the path does not exist."""
        from scouting_sr.core.io.remote import with_retries

        try:
            return with_retries(self.address(path), lambda: request(str(path)))
        except MissingFileError:
            return None
        except InaccessibleFileError as error:
            raise OSError(error.cause.removesuffix(".")) from None

    def make_folder(self, folder: Path, *, shared_like: Path | None = None) -> None:
        try:
            self._client.mkdir(str(folder), create_parents=True)
        except OSError:
            if self.status(folder) is None:
                raise

    def rename(self, old: Path, new: Path) -> None:
        self._client.mv(str(old), str(new))

    def remove_empty_folder(self, folder: Path) -> None:
        self._client.rmdir(str(folder))

    def remove(self, path: Path) -> None:
        # fsspec's recursive removal would take brackets in a name for a pattern.
        status = self.status(path)
        if status and status.is_folder:
            for name in self.names_in(path):
                self.remove(path / name)
            self.remove_empty_folder(path)
        else:
            self._client.rm_file(str(path))

    def open(self, path: Path) -> IO[bytes]:
        stream: IO[bytes] = self._client.open(str(path), "rb", cache_type="none")
        return stream

    @contextmanager
    def creating(self, path: Path) -> Iterator[Path]:
        with _nameless_file() as local:
            yield local
            with local.open("rb") as written, self._client.open(str(path), "wb") as remote:
                shutil.copyfileobj(written, remote, BLOCK_BYTES)
            stored = self.status(path)
            if stored is None or stored.size != local.stat().st_size:
                raise OSError("the server did not store the whole file")


class FileAtUrl(ReadableFileSystem):
    """One file at any URL that fsspec reads. It is downloaded whole, once, and every `path` argument is ignored."""

    def __init__(self, url: str) -> None:
        self._url = url

    @functools.cached_property
    def _content(self) -> bytes:
        from scouting_sr.core.io.remote import open_remote

        with ExitStack() as stack:
            storage = open_remote(self._url, stack)
            return storage.read(0, storage.size)

    def address(self, path: Path) -> str:
        return self._url

    def status(self, path: Path) -> Status:
        return Status(is_folder=False, size=len(self._content), modified=0)

    def names_in(self, folder: Path) -> list[str]:
        raise NotADirectoryError(self._url)

    def open(self, path: Path) -> IO[bytes]:
        return io.BytesIO(self._content)


@contextmanager
def _nameless_file() -> Iterator[Path]:
    """Yield a /dev/fd path to a temporary file. The file is in no folder, so even a killed process leaves nothing."""
    with tempfile.TemporaryFile() as file:
        yield Path(f"/dev/fd/{file.fileno()}")


def locate_for_reading(location: str) -> tuple[ReadableFileSystem, Path]:
    """Return a file system and a path, as `locate` does, but also accept one file at a URL such as https://."""
    try:
        return locate(location, "The friend")
    except UsageError:
        if not is_url(location):
            raise
        return FileAtUrl(location), Path()


def locate(location: str | os.PathLike[str], option: str) -> tuple[FileSystem, Path]:
    """Split a path or a root:// URL into its file system and its absolute path there.

    `option` is how error messages refer to the location, such as "--out".

    Raises:
        UsageError: for any other protocol, since it cannot rename a finished file into place in one step.
    """
    name = os.fspath(location)
    if name.startswith("file://"):
        name = unquote(name.removeprefix("file://"))
    if not is_url(name):
        try:
            return MOUNTED, local_path(name, option).absolute()
        except UsageError:
            cause = f"{option} was given {name}, which looks like a URL that has lost a slash."
            raise UsageError(cause, "Write root://host//path, and in Python give it as a string.") from None
    protocol, _, rest = name.partition("://")
    host, _, path = rest.partition("/")
    if protocol != "root":
        raise UsageError(
            f"{option} cannot take {name}: files cannot be written whole or not at all over {protocol}://.",
            "Give a root:// URL, or a path on this machine or on a mounted file system.",
        )
    if not host or not path.startswith("/") or "?" in path:
        raise UsageError(
            f"{option} cannot take {name}.", "Write root://host//path, with two slashes after the host and no '?'."
        )
    if not all(map(importlib.util.find_spec, ("XRootD", "fsspec_xrootd"))):
        raise UsageError(f"{name} needs XRootD's client.", "pip install 'scouting-sr[xrootd]'")
    return XRootDServer(host), Path("/", path.lstrip("/"))
