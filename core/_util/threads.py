"""Doing the next piece of work in a thread while the caller handles this one.

A job that is given one thread keeps to it, since batch systems count cores.
"""

import os
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")


def _one_thread() -> bool:
    return os.environ.get("OMP_NUM_THREADS", "").strip() == "1"


def prefetch(items: Iterator[Item], *, mostly_waiting: bool = False) -> Generator[Item, None, None]:
    """The same items, none of which is None, each made while the one before it is in use."""
    if _one_thread() and not mostly_waiting:
        yield from items
        return
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item


class BackgroundWriter:
    """Calls made in order, each while the caller prepares the next. A failure shows at the next call, or at the end."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._last: Future[Any] | None = None

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._wait()
        self._last = self._thread.submit(function, *arguments)
        if _one_thread():
            self._wait()

    def close(self) -> None:
        with self._thread:
            self._wait()

    def _wait(self) -> None:
        last, self._last = self._last, None
        if last:
            last.result()
