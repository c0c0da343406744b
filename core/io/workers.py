"""Running one job per file: in this process, on a local Dask cluster, or on somebody's cluster."""

import functools
import logging
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

from scouting_sr.core._util.allocator import keep_freed_memory
from scouting_sr.core._util.progress import progress
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.schemas.errors import DataError, UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")
ReportProgress = Callable[[int], None]
"""A job calls this with each amount of work that it has done."""

LOOPBACK = "127.0.0.1"
_INSTALL_DASK = "pip install 'scouting-sr[dask]'"


class Workers:
    """A cluster starts when the first job is given, and stops with the `with` block."""

    def __init__(
        self, count: int | None = None, scheduler: str | None = None, plugins: Sequence[str | Path] = ()
    ) -> None:
        if count is not None and scheduler is not None:
            raise UsageError("Both --workers and --scheduler were given.", "Give one: a cluster has its own workers.")
        if count is not None and count < 1:
            raise UsageError(f"--workers is {count}.", "Give 1 or more.")
        self._count, self._scheduler = count, scheduler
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
        """The result of each job, in order. `on_crash` stands in for a job that kills every worker that tries it."""
        sizes = sizes or [1] * len(items)
        with progress(label, sum(sizes)) as advance:
            if self._count is None and self._scheduler is None:
                return [job(item, lambda amount: advance(amount, "")) for item in items]
            results = {}
            for index, result in self._distributed(job, items, on_crash):
                results[index] = result
                advance(sizes[index], "")
            return [results[index] for index in range(len(items))]

    def _distributed(self, job: Any, items: Sequence[Any], on_crash: Any) -> Iterator[tuple[int, Any]]:
        client = self._client
        import cloudpickle
        from distributed import KilledWorker, as_completed

        payloads = [cloudpickle.dumps((job, item)) for item in items]
        futures = client.map(functools.partial(_run, self._plugins), payloads, pure=False)
        index = {future.key: position for position, future in enumerate(futures)}
        for future in as_completed(futures, loop=client.loop):
            try:
                error, result = future.result()
            except KilledWorker:
                if on_crash is None:
                    raise DataError(
                        "A job stopped every worker that tried it.", "Give the workers more memory."
                    ) from None
                error, result = None, on_crash(items[index[future.key]])
            if error is not None:
                client.cancel(futures)
                raise error
            yield index[future.key], result

    @functools.cached_property
    def _client(self) -> Any:
        try:
            import distributed
        except ImportError:
            raise UsageError("--workers and --scheduler need Dask.", _INSTALL_DASK) from None
        if self._scheduler is not None:
            try:
                return self._stack.enter_context(distributed.Client(self._scheduler, timeout=10, set_as_default=False))
            except (OSError, ValueError) as error:
                raise UsageError(
                    f"The scheduler at {self._scheduler} cannot be reached: {error}.", "Check the address."
                ) from None
        assert self._count is not None
        cluster = self._stack.enter_context(_local_cluster(self._count))
        return self._stack.enter_context(distributed.Client(cluster, set_as_default=False))


@contextmanager
def _local_cluster(count: int) -> Iterator[Any]:
    """Start a cluster that only this process can use. Every user of a login node can connect to its loopback."""
    import dask.config
    import distributed

    try:
        # A new key and certificate, which the scheduler, the nannies and the workers all demand of whoever connects.
        credentials = distributed.Security.temporary()
    except ImportError:
        raise UsageError("--workers needs the package cryptography.", _INSTALL_DASK) from None
    threads = str(max(1, _cores() // count))
    pools = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    settings: dict[str, Any] = {f"distributed.nanny.environ.{name}": threads for name in pools}
    # Dask always starts HTTP servers, which ask for no credentials. With no routes they have nothing to offer.
    settings["distributed.scheduler.http.routes"] = []
    settings["distributed.worker.http.routes"] = []
    # Workers import from their scratch folder. Dask's own choice is a folder in /tmp that another user may have made.
    with (
        tempfile.TemporaryDirectory(prefix="sr-workers-") as scratch,
        dask.config.set({**settings, "temporary-directory": scratch}),
        distributed.LocalCluster(
            n_workers=count,
            threads_per_worker=1,
            host=LOOPBACK,
            security=credentials,
            # The scheduler's HTTP server would listen on every interface. A worker's follows `host`, and giving it an
            # address would switch its dashboard on.
            dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster


def _cores() -> int:
    from dask.system import CPU_COUNT

    return min(int(CPU_COUNT), int(os.environ.get("OMP_NUM_THREADS") or CPU_COUNT))


@functools.cache
def _start(files: tuple[str, ...]) -> None:
    keep_freed_memory()
    Registry(files)


def _run(plugins: tuple[str, ...], payload: bytes) -> tuple[Exception | None, Any]:
    """On a worker. Plugins are loaded before the job is unpacked, since it may hold their classes."""
    import cloudpickle

    _start(plugins)
    job, item = cloudpickle.loads(payload)
    try:
        return None, job(item, lambda _: None)
    except (DataError, UsageError) as error:  # Returned, because Dask logs a traceback for whatever is raised.
        return error, None
