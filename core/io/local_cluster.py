"""Starts a Dask cluster on this machine that only this process can use.

Listening on the loopback address is not enough for that, because every user of a login node can connect to it.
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
        # A new key and certificate, which the scheduler, the nannies and the workers all demand of whoever connects.
        credentials = distributed.Security.temporary()
    except ImportError:
        raise UsageError("--workers needs the package cryptography.", INSTALL_DASK) from None
    threads_per_worker = str(max(1, _usable_cores() // count))
    settings: dict[str, Any] = {f"distributed.nanny.environ.{name}": threads_per_worker for name in _THREAD_VARIABLES}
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
            host=_LOOPBACK,
            security=credentials,
            # The scheduler's HTTP server would listen on every interface. A worker's follows `host`, and giving it an
            # address would switch its dashboard on.
            dashboard_address=f"{_LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster


def _usable_cores() -> int:
    from dask.system import CPU_COUNT

    return min(int(CPU_COUNT), int(os.environ.get("OMP_NUM_THREADS") or CPU_COUNT))
