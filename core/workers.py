"""Running one job per file: in this process, on a local Dask cluster, or on somebody's cluster."""

import functools
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self, TypeVar

from scouting_sr.core.memory import keep_freed_memory
from scouting_sr.core.progress import progress
from scouting_sr.core.registry import Registry
from scouting_sr.schemas.errors import DataError, UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")
Tick = Callable[[int], None]
"""A job calls this with each amount of work that it has done."""

LOOPBACK = "127.0.0.1"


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
        job: Callable[[Item, Tick], Result],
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
            import dask.config
            import distributed
        except ImportError:
            raise UsageError("--workers and --scheduler need Dask.", "pip install 'scouting-sr[dask]'") from None
        if self._scheduler is not None:
            try:
                return self._stack.enter_context(distributed.Client(self._scheduler, timeout=10, set_as_default=False))
            except (OSError, ValueError) as error:
                raise UsageError(
                    f"The scheduler at {self._scheduler} cannot be reached: {error}.", "Check the address."
                ) from None
        assert self._count is not None
        threads = str(max(1, _cores() // self._count))
        pools = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
        self._stack.enter_context(dask.config.set({f"distributed.nanny.environ.{name}": threads for name in pools}))
        cluster = distributed.LocalCluster(
            n_workers=self._count,
            threads_per_worker=1,
            host=LOOPBACK,
            # Dask serves health pages even with no dashboard, and by default on every interface.
            dashboard_address=f"{LOOPBACK}:0",
            worker_dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        )
        return self._stack.enter_context(distributed.Client(self._stack.enter_context(cluster), set_as_default=False))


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
