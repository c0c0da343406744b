"""Reads and lists files on an XRootD or web server with fsspec, and retries after temporary network failures.

`files` calls `open_remote` for an input that is a URL, and `paths` calls `matching_urls` for a URL with a wildcard.
Throughout, `system` is fsspec's client for the server, and `path` is the file's path on that server.
"""

import bisect
import logging
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
import fsspec
import fsspec.utils
import tenacity

from scouting_sr.core.io.failures import (
    ForbiddenFileError,
    InaccessibleFileError,
    MissingFileError,
    UnreachableFileError,
    reason_of,
)
from scouting_sr.core.io.storage import ByteRange, LocalStorage, Storage

Result = TypeVar("Result")

ATTEMPTS = 7
FIRST_WAIT = 0.25
"""Seconds before the second attempt. Each wait is twice the last, so that together they last about 16 seconds."""
TIMEOUT = 60
"""Seconds for which a server may be silent before an attempt counts as failed."""

_GIVE_UP_SECONDS = 120
"""After this long, two failed attempts are enough. Otherwise a dead server would cost `ATTEMPTS` full time-outs."""
_LONGEST_WAIT = 60
"""The most seconds that a server can ask for with Retry-After."""
_PARALLEL_REQUESTS = 4
_SMALL_GAP = 32 << 10
"""Fetching this many unwanted bytes between two ranges costs less than another request."""

# fsspec reports every XRootD failure as a plain OSError. The protocol's error number is in its text.
_XROOTD_MISSING = re.compile(r"\[3011\]")
_XROOTD_FORBIDDEN = re.compile(r"\[3010\]|\[3030\]|Auth failed")


def open_remote(url: str, stack: ExitStack) -> Storage:
    """Open a file on a server. It stays open until the stack is closed."""
    system, path = _file_system(url)
    size = with_retries(url, lambda: system.info(path))["size"]
    if _is_http(url) and not with_retries(url, lambda: _serves_ranges(system, path, size)):
        # This server can only send whole files, so read from a temporary local copy.
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "copy")
        with_retries(url, lambda: _download(system, path, size, copy))
        return LocalStorage(url, stack.enter_context(copy.open("rb")))
    storage = RemoteStorage(url, system, path, size)
    stack.callback(storage.disconnect)
    return storage


class RemoteStorage(Storage):
    """A file on a server that can send parts of it. Nearby ranges are fetched together, and failures are retried."""

    read_ahead = 8 << 20

    def __init__(self, url: str, system: Any, path: str, size: int) -> None:
        self.name = url
        self.size = size
        self._system = system
        self._path = path

    def disconnect(self) -> None:
        """Drop fsspec's cached file handle, which may be broken, or lead to a file that has since been replaced."""
        with suppress(OSError):
            self._system.invalidate_cache(self._path)

    def _read_ranges(self, ranges: Sequence[ByteRange]) -> list[bytes]:
        requests = _merged(ranges)
        received: dict[ByteRange, bytes] = {}
        with_retries(self.name, lambda: self._fetch_missing(requests, received))
        starts = [start for start, _ in requests]
        contents = []
        for start, stop in ranges:
            # Cut each range out of the merged request that contains it.
            request = requests[bisect.bisect_right(starts, start) - 1]
            contents.append(received[request][start - request[0] : stop - request[0]])
        return contents

    def _fetch_missing(self, requests: list[ByteRange], received: dict[ByteRange, bytes]) -> None:
        """Ask for the ranges that have not arrived yet. Keep those that do arrive, and raise if any does not."""
        missing = [request for request in requests if request not in received]
        if not missing:
            return
        starts = [start for start, _ in missing]
        stops = [stop for _, stop in missing]
        options = {"batch_size": _PARALLEL_REQUESTS} if _is_http(self.name) else {}
        try:
            answers = self._system.cat_ranges([self._path] * len(missing), starts, stops, **options)
        except OSError:
            self.disconnect()
            raise
        failure = None
        for (start, stop), answer in zip(missing, answers, strict=True):
            if isinstance(answer, Exception):
                failure = answer
            elif len(answer) != stop - start:
                failure = OSError(f"the server sent {len(answer):,} bytes in place of {stop - start:,}")
            else:
                received[start, stop] = answer
        if failure is not None:
            raise failure


def _merged(ranges: Sequence[ByteRange]) -> list[ByteRange]:
    """Sort the ranges, and join those that overlap or nearly touch."""
    merged: list[ByteRange] = []
    for start, stop in sorted(ranges):
        if merged and start <= merged[-1][1] + _SMALL_GAP:
            merged[-1] = (merged[-1][0], max(stop, merged[-1][1]))
        else:
            merged.append((start, stop))
    return merged


def _serves_ranges(system: Any, path: str, size: int | None) -> bool:
    """Find out whether a web server can send part of a file, without letting it send the whole."""
    if size is None or size < 2:
        return False
    with system.open(path, "rb", size=size, cache_type="none") as stream:
        stream.seek(1)
        try:
            stream.read(1)
        except ValueError:  # fsspec raises this if the server ignores the range and starts at the first byte.
            return False
    return True


def _download(system: Any, path: str, size: int | None, copy: Path) -> None:
    """Fetch a whole file, and raise if less or more arrives than the server announced."""
    system.get_file(path, str(copy))
    received = copy.stat().st_size
    if size is not None and received != size:
        raise OSError(f"the server sent {received:,} bytes in place of {size:,}")


def matching_urls(pattern: str) -> list[str]:
    """Return the files on a server that match a pattern, in order.

    fsspec's own glob is not used, since it passes silently over a folder that it fails to list.
    """
    system, path = _file_system(pattern)
    # For "/store/run*/a.root", `top` is "/store/" and `components` is ["run*", "a.root"].
    first_wildcard = min(path.index(mark) for mark in "*[" if mark in path)
    top = path[: path.rfind("/", 0, first_wildcard) + 1]
    components = path.removeprefix(top).split("/")

    def matches(name: str, wanted: list[str]) -> bool:
        """Return whether a path below `top` matches these components of the pattern."""
        regex = fsspec.utils.glob_translate("/".join(wanted))
        relative_name = name.removeprefix(top).rstrip("/")
        return re.match(regex, relative_name) is not None

    def walk(folder: str, depth: int) -> Iterator[str]:
        """Yield the matching URLs in a folder that is `depth` levels below `top`, and in its subfolders."""
        wanted = components[: depth + 1]
        without_last_slash = folder.rstrip("/") or "/"
        listed = folder if _is_http(pattern) else without_last_slash
        for entry in with_retries(system.unstrip_protocol(folder), lambda: system.ls(listed, detail=True)):
            # XRootD adds a second slash after the folder.
            inside = entry["name"].removeprefix(folder).lstrip("/")
            if not entry["name"].startswith(folder) or inside.rstrip("/") in ("", ".", ".."):
                continue  # A web page may link to anything, itself included.
            name = folder + inside
            if entry["type"] != "directory":
                if matches(name, components):
                    yield system.unstrip_protocol(name)
            elif "**" in wanted or (len(wanted) < len(components) and matches(name, wanted)):
                yield from walk(name.rstrip("/") + "/", depth + 1)

    return sorted(set(walk(top, 0)))


def _is_http(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def _file_system(url: str) -> tuple[Any, str]:
    """Return fsspec's client for the server, and the file's path on it."""
    options: dict[str, Any] = {}
    if _is_http(url):
        options["timeout"] = aiohttp.ClientTimeout(sock_connect=TIMEOUT, sock_read=TIMEOUT)
    elif url.startswith("root://"):
        options["timeout"] = TIMEOUT
        # A cached listing would hide new files, and give the old size of a file that has been replaced.
        options["use_listings_cache"] = False
    try:
        system, path = fsspec.core.url_to_fs(url, **options)
    except ImportError as error:
        remedy = "For root:// addresses, install the xrootd extra: pip install 'scouting-sr[xrootd]'."
        raise InaccessibleFileError(f"{url} needs a library that is not installed: {error}.", remedy) from None
    except ValueError as error:
        raise InaccessibleFileError(f"{url} is not a valid address ({reason_of(error)}).", "Correct it.") from None
    return system, path


def with_retries(url: str, request: Callable[[], Result]) -> Result:
    """Make a request to a server, and retry with exponentially growing waits if the failure may be temporary.

    Raises:
        MissingFileError: at once, if the server says that it has no such file.
        ForbiddenFileError: at once, if the server refuses access.
        UnreachableFileError: if the last attempt has failed too.
    """

    def attempt() -> Result:
        try:
            return request()
        except MemoryError:
            raise
        except Exception as error:  # Each protocol has its own exceptions.
            raise _as_file_error(url, error) from error

    too_slow = tenacity.stop_after_attempt(2) & tenacity.stop_after_delay(_GIVE_UP_SECONDS)
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(UnreachableFileError),
        stop=tenacity.stop_after_attempt(ATTEMPTS) | too_slow,
        # The random part keeps the jobs of a batch from coming back all at once.
        wait=tenacity.wait_combine(
            tenacity.wait_exponential(multiplier=FIRST_WAIT), tenacity.wait_random(0, FIRST_WAIT), _RequestedWait()
        ),
        before_sleep=tenacity.before_sleep_log(logging.getLogger(__name__), logging.DEBUG),
        reraise=True,
    )
    return retrying(attempt)


class _RequestedWait(tenacity.wait.wait_base):
    """The extra wait, in seconds, that a busy web server has asked for in its Retry-After header."""

    def __call__(self, retry_state: tenacity.RetryCallState) -> float:
        error = retry_state.outcome.exception() if retry_state.outcome else None
        answer = _underlying_error(error.__cause__) if error and error.__cause__ else None
        if isinstance(answer, aiohttp.ClientResponseError) and answer.headers:
            seconds = answer.headers.get("Retry-After", "")
            return min(int(seconds), _LONGEST_WAIT) if seconds.isdecimal() else 0
        return 0


def _underlying_error(error: BaseException) -> BaseException:
    """Return the underlying error. fsspec wraps any failure to get a web file's size in a `FileNotFoundError`."""
    return error.__cause__ if isinstance(error, FileNotFoundError) and error.__cause__ else error


def _as_file_error(url: str, error: BaseException) -> InaccessibleFileError:
    """Return the error that says what a failed request means. Only an `UnreachableFileError` is worth a retry."""
    error = _underlying_error(error)
    status = None
    reason = reason_of(error)
    if isinstance(error, aiohttp.ClientResponseError):
        status = error.status
        reason = f"HTTP {status} {error.message}".strip()
    if status in (404, 410) or isinstance(error, FileNotFoundError) or _XROOTD_MISSING.search(str(error)):
        return MissingFileError(f"{url} does not exist on that server.", "Check the address.")
    if status in (401, 403, 407) or isinstance(error, PermissionError) or _XROOTD_FORBIDDEN.search(str(error)):
        remedy = "Check that your proxy certificate or token is valid, and that it gives access to the file."
        return ForbiddenFileError(f"{url} may not be read: the server refused access ({reason}).", remedy)
    if isinstance(error, aiohttp.InvalidURL | aiohttp.ClientConnectorCertificateError):
        remedy = "Check the address, and that this machine trusts the server's certificate."
        return InaccessibleFileError(f"{url} cannot be opened ({reason}).", remedy)
    return UnreachableFileError(
        f"{url} cannot be reached, after repeated attempts ({reason}).",
        "Check the address and the network, or run the command again when the server is back.",
    )
