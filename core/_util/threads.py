"""Overlaps reading and writing with computation, by doing them in a background thread.

With OMP_NUM_THREADS=1 the work is done in sequence instead, since a batch job that was given one core must not use two.
"""

import os
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")


def _limited_to_one_thread() -> bool:
    return os.environ.get("OMP_NUM_THREADS", "").strip() == "1"


def prefetch(items: Iterator[Item], *, mostly_waiting: bool = False) -> Generator[Item, None, None]:
    """Yield the items, computing the next one in a background thread.

    Args:
        items: the iterator to read ahead in. It must not yield None, which marks the end.
        mostly_waiting: whether making an item mostly waits for the network. That is worth a thread even on one core.
    """
    if _limited_to_one_thread() and not mostly_waiting:
        yield from items
        return
    with ThreadPoolExecutor(1) as thread:
        next_item = thread.submit(next, items, None)
        while (item := next_item.result()) is not None:
            next_item = thread.submit(next, items, None)
            yield item


class BackgroundWriter:
    """Runs writes in a background thread, one at a time and in order, while the caller prepares the next.

    If a write fails, its error is raised by the next call or by `close`.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._pending: Future[Any] | None = None

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._wait()
        self._pending = self._thread.submit(function, *arguments)
        if _limited_to_one_thread():
            self._wait()

    def close(self) -> None:
        with self._thread:
            self._wait()

    def _wait(self) -> None:
        pending = self._pending
        self._pending = None
        if pending:
            pending.result()
