"""Runs one job per file: in this process, on a local Dask cluster, or on a cluster that the user has started.

`Workers` implements the options `--workers` and `--scheduler`. Preparing a dataset, `sr validate` and `sr apply` hand
their per-file jobs to `Workers.map`.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self, TypeVar

from scouting_sr.core._util.allocator import keep_freed_memory
from scouting_sr.core._util.progress import progress
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.core.io.local_cluster import INSTALL_DASK, local_cluster
from scouting_sr.schemas.errors import DataError, UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")
ReportProgress = Callable[[int], None]
"""The callback with which a job advances the progress bar, for example by the number of events it has just read."""

_CONNECT_SECONDS = 10


class Workers:
    """Runs jobs, by default in this process. A cluster starts with the first job, and stops with the `with` block.

    Args:
        count: the number of worker processes to start on this machine.
        scheduler: the address of a running Dask scheduler to use instead.
        plugins: the plugin files that each worker must load.
    """

    def __init__(
        self, count: int | None = None, scheduler: str | None = None, plugins: Sequence[str | Path] = ()
    ) -> None:
        if count is not None and scheduler is not None:
            raise UsageError("Both --workers and --scheduler were given.", "Give one: a cluster has its own workers.")
        if count is not None and count < 1:
            raise UsageError(f"--workers is {count}.", "Give 1 or more.")
        self._count = count
        self._scheduler = scheduler
        self._plugins = tuple(str(Path(file).resolve()) for file in plugins)
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def map(
        self,
        label: str,
        job: Callable[[Item, ReportProgress], Result],
        items: Sequence[Item],
        sizes: Sequence[int] | None = None,
        on_crash: Callable[[Item], Result] | None = None,
    ) -> list[Result]:
        """Run the job on each item, and return the results in the items' order. The first error stops them all.

        Args:
            label: shown beside the progress bar.
            job: called as `job(item, report_progress)`. On a cluster, progress is shown only when an item is finished.
            items: the job's inputs, usually one for each file.
            sizes: the amount of work in each item, such as its number of events. By default each counts as 1.
            on_crash: gives a substitute result for an item whose job crashes every worker that runs it, for example by
                running out of memory. Without `on_crash`, such an item raises DataError.
        """
        sizes = sizes or [1] * len(items)
        with progress(label, sum(sizes)) as advance:
            if self._count is None and self._scheduler is None:
                return [job(item, lambda amount: advance(amount, "")) for item in items]
            results = {}
            for position, result in self._run_on_cluster(job, items, on_crash):
                results[position] = result
                advance(sizes[position], "")
            return [results[position] for position in range(len(items))]

    def _run_on_cluster(
        self,
        job: Callable[[Item, ReportProgress], Result],
        items: Sequence[Item],
        on_crash: Callable[[Item], Result] | None,
    ) -> Iterator[tuple[int, Result]]:
        """Yield each item's position and result, in the order in which they finish."""
        # Get the client before the imports below: if Dask is not installed, `_client` raises a helpful error.
        client = self._client
        import cloudpickle
        from distributed import KilledWorker, as_completed

        payloads = [cloudpickle.dumps((job, item)) for item in items]
        futures = client.map(functools.partial(_run_on_worker, self._plugins), payloads, pure=False)
        position_of_future = {future.key: position for position, future in enumerate(futures)}
        for future in as_completed(futures, loop=client.loop):
            position = position_of_future[future.key]
            try:
                error, result = future.result()
            except KilledWorker:
                if on_crash is None:
                    cause = "A job stopped every worker that tried it."
                    raise DataError(cause, "Give the workers more memory.") from None
                error = None
                result = on_crash(items[position])
            if error is not None:
                client.cancel(futures)
                raise error
            yield position, result

    @functools.cached_property
    def _client(self) -> Any:
        """The Dask client. The first use connects to the scheduler, or starts the local cluster."""
        try:
            import distributed
        except ImportError:
            raise UsageError("--workers and --scheduler need Dask.", INSTALL_DASK) from None
        if self._count is not None:
            cluster = self._stack.enter_context(local_cluster(self._count))
            return self._stack.enter_context(distributed.Client(cluster, set_as_default=False))
        try:
            client = distributed.Client(self._scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
            return self._stack.enter_context(client)
        except (OSError, ValueError) as error:
            cause = f"The scheduler at {self._scheduler} cannot be reached: {error}."
            raise UsageError(cause, "Check the address.") from None


@functools.cache
def _prepare_worker_once(plugin_files: tuple[str, ...]) -> None:
    """Set up a worker process. Creating a `Registry` imports the plugins, so the object itself is not needed."""
    keep_freed_memory()
    Registry(plugin_files)


def _run_on_worker(plugin_files: tuple[str, ...], payload: bytes) -> tuple[Exception | None, Any]:
    """Unpickle a job and its item, and run the job. Return (None, result), or (error, None) for a user error."""
    import cloudpickle

    # The job may hold the plugins' classes, so the plugins are loaded before the job is unpickled.
    _prepare_worker_once(plugin_files)
    job, item = cloudpickle.loads(payload)
    try:
        return None, job(item, lambda _: None)
    except (DataError, UsageError) as error:
        # Dask would log a traceback for an error that is raised.
        return error, None
