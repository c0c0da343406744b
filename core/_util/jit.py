"""The decorator `compiled`, which is `numba.njit` with this package's settings and a safer cache on disk.

Every numba loop of the package uses it. numba's own cache can hand one processor's machine code to another when
machines share a folder, and fails on a damaged file. The classes here replace the part of numba that stores the files,
so their method names are the ones that numba calls.
"""

import pickle
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import xxhash
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

Function = TypeVar("Function", bound=Callable[..., Any])

_CHECKSUM_BYTES = 16


class _CacheFiles:
    """The machine code of one function, with one file for each processor and each set of argument types.

    numba itself numbers these files and lists them in an index. Two machines that compile at once take the same
    number, and then one of them runs the other's code. Here the name of a file says what it holds, so there is no
    index. Each file starts with a checksum, and a damaged file counts as absent.

    `source_stamp` is a value from numba that changes whenever the function's source file does.
    """

    def __init__(self, folder: Path, function_name: str, source_stamp: object) -> None:
        self._folder = folder
        self._function_name = function_name
        self._source_stamp = source_stamp

    def load(self, key: object) -> Any:
        """Return what was saved under numba's `key`, which names the argument types and the processor, or None."""
        path = self._path(key)
        try:
            content = path.read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum != self._checksum(path, payload):
            return None
        return pickle.loads(payload)  # noqa: S301  This is numba's format, and the cache is trusted as .pyc files are.

    def save(self, key: object, machine_code: object) -> None:
        path = self._path(key)
        payload = dumps(machine_code)
        partial = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
        try:
            partial.write_bytes(self._checksum(path, payload) + payload)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def flush(self) -> None:
        """Delete all cached files of this function."""
        for path in self._folder.glob(f"{self._function_name}.*.nbc"):
            path.unlink(missing_ok=True)

    def _path(self, key: object) -> Path:
        key_hash = xxhash.xxh3_128_hexdigest(repr((numba.__version__, key)).encode())
        return self._folder / f"{self._function_name}.{key_hash}.nbc"

    def _checksum(self, path: Path, payload: bytes) -> bytes:
        """Hash the content, the file's name and the source stamp, so that a renamed or outdated file is rejected."""
        return xxhash.xxh3_128_digest(repr((path.name, self._source_stamp)).encode() + payload)


class _Cache(FunctionCache):  # type: ignore[misc]
    """numba's cache in numba's own folder, but with `_CacheFiles`. numba has no public way to choose the files."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CacheFiles(Path(self.cache_path), self._impl.filename_base, source_stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # numba would first import its whole compiler and every installed extension, which takes half a second.
        # Running cached machine code needs only numba's runtime (`rtsys`).
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # A full disk only means that the next process compiles again.
            super().save_overload(sig, data)


def compiled(**options: Any) -> Callable[[Function], Function]:
    """Return a decorator that compiles a function with numba on first use, and caches the result on disk.

    The compiled function releases the GIL, and dividing by zero gives inf or NaN as in numpy. `options` go to `njit`.
    """

    def decorator(function: Function) -> Function:
        dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
        # numba's own hook would import every installed numba extension, which is slow.
        dispatcher._compilation_chain_init_hook = lambda: None
        with suppress(RuntimeError):  # numba raises this if no cache folder is writable. Then nothing is cached.
            dispatcher._cache = _Cache(function)
        return cast(Function, dispatcher)

    return decorator
