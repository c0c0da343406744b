"""The cluster that --workers starts serves nobody else. These tests connect only to the cluster that they start."""

import asyncio
import stat
import urllib.error
import urllib.request
from pathlib import Path

import distributed
import psutil
import pytest
from distributed.core import rpc

from scouting_sr.core.io.workers import Workers


@pytest.fixture(scope="module")
def client():
    with Workers(1) as workers:
        assert workers.map("Doubling", lambda item, _: 2 * item, [1, 2]) == [2, 4]
        yield workers._client


def servers(client):
    """The addresses of the scheduler, the nanny and the worker."""
    (nanny,) = client.cluster.workers.values()
    return [client.scheduler.address, nanny.address, nanny.worker_address]


def strangers(address):
    """How somebody without the credentials could connect: unencrypted, or with a certificate of their own."""
    place = address.partition("://")[2]
    own = distributed.Security.temporary()
    return [(f"tcp://{place}", distributed.Security()), (f"tls://{place}", own)]


def test_a_client_without_the_credentials_cannot_run_a_task(client):
    assert client.submit(abs, -1).result() == 1
    for address, security in strangers(client.scheduler.address):
        with (
            pytest.raises(OSError),  # noqa: PT011
            distributed.Client(address, security=security, timeout=1, set_as_default=False) as stranger,
        ):
            stranger.submit(abs, -1).result()


def test_the_nanny_and_the_worker_demand_the_credentials_too(client):
    async def identity(address, arguments):
        async with rpc(address, connection_args=arguments, timeout=1) as server:
            return await server.identity()

    for address in servers(client):
        place = address.partition("://")[2]
        with pytest.raises(OSError):  # noqa: PT011
            asyncio.run(identity(f"tcp://{place}", {}))
        # This stranger trusts the server, so only the server can be the one that refuses.
        certificate = client.security.tls_ca_file
        own = distributed.Security.temporary()
        stranger = distributed.Security(
            tls_ca_file=certificate, tls_client_cert=own.tls_client_cert, tls_client_key=own.tls_client_key
        )
        with pytest.raises(OSError):  # noqa: PT011
            asyncio.run(identity(address, stranger.get_connection_args("client")))


def test_the_http_servers_offer_nothing(client):
    (worker_port,) = client.run(lambda dask_worker: dask_worker.http_server.port).values()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for port in (client.cluster.scheduler.http_server.port, worker_port):
        for route in ("health", "metrics", "status", "json/identity.json", "info/main/workers.html"):
            with pytest.raises(urllib.error.HTTPError, match="404"):
                opener.open(f"http://127.0.0.1:{port}/{route}")


def test_a_worker_listens_on_loopback_and_imports_from_a_private_folder(client):
    (nanny,) = client.cluster.workers.values()
    sockets = psutil.Process(nanny.pid).net_connections()
    assert {item.laddr.ip for item in sockets if item.status == psutil.CONN_LISTEN} == {"127.0.0.1"}

    (scratch,) = client.run(lambda dask_worker: dask_worker.local_directory).values()
    assert stat.S_IMODE(Path(scratch).parents[1].stat().st_mode) == 0o700
