"""Starts a Dask cluster on this machine that only this process can use.

`Workers` calls this for `--workers N`. Listening only on 127.0.0.1 would not keep others out, because every user of a
login node can connect to that address. The cluster therefore also demands a TLS certificate that is made for it alone.
"""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from scouting_sr.schemas.errors import UsageError

INSTALL_DASK = "pip install 'scouting-sr[dask]'"
_LOOPBACK = "127.0.0.1"
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@contextmanager
def local_cluster(count: int) -> Iterator[Any]:
    """Start a cluster of `count` worker processes, and stop it when the block ends."""
    import dask.config
    import distributed

    try:
        # A new key and certificate, which every process of the cluster demands of whoever connects.
        credentials = distributed.Security.temporary()
    except ImportError:
        raise UsageError("--workers needs the package cryptography.", INSTALL_DASK) from None
    threads_per_worker = str(max(1, _usable_cores() // count))
    # A "nanny" is the Dask process that starts a worker, and sets its environment variables.
    settings: dict[str, Any] = {f"distributed.nanny.environ.{name}": threads_per_worker for name in _THREAD_VARIABLES}
    # Dask always starts HTTP servers, which ask for no credentials. With no routes they serve no pages.
    settings["distributed.scheduler.http.routes"] = []
    settings["distributed.worker.http.routes"] = []
    # Workers import Python modules from their scratch folder, so it must be private. Dask's default is a folder in
    # /tmp that another user may have made.
    with (
        tempfile.TemporaryDirectory(prefix="sr-workers-") as scratch,
        dask.config.set({**settings, "temporary-directory": scratch}),
        distributed.LocalCluster(
            n_workers=count,
            threads_per_worker=1,
            host=_LOOPBACK,
            security=credentials,
            # By default the scheduler's HTTP server listens on every interface. The workers' HTTP servers already use
            # `host`, and giving them an address of their own would switch their dashboards on.
            dashboard_address=f"{_LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster


def _usable_cores() -> int:
    """Return the number of cores available to this process, but no more than OMP_NUM_THREADS if that is set."""
    from dask.system import CPU_COUNT

    # OpenMP allows a list, such as "4,2", whose first number is that of the outermost threads.
    threads = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return min(int(CPU_COUNT), int(threads or CPU_COUNT))
