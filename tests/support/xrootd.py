"""A real XRootD server on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil

from support.command import wait_for

# The server has no setting for the address that it listens on, and this one lets anybody write.
_LOOPBACK_ONLY = """
#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int socket, const struct sockaddr *address, socklen_t size) {
    if (address->sa_family == AF_INET) ((struct sockaddr_in *)address)->sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    if (address->sa_family == AF_INET6) ((struct sockaddr_in6 *)address)->sin6_addr = in6addr_loopback;
    return syscall(SYS_bind, socket, address, size);
}
"""


@contextmanager
def serving():
    """Give a folder, and the URL at which it can be read and written. Beside its `/store` is a `/readonly`."""
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        for name in ("store", "readonly"):
            (home / "data" / name).mkdir(parents=True)
        compiler = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", home / "loopback.so"]
        subprocess.run(compiler, input=_LOOPBACK_ONLY, text=True, check=True)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        settings = [
            f"xrd.port {port}",
            "all.export /store",
            "all.export /readonly r/o",
            f"oss.localroot {home}/data",
            f"all.adminpath {home}",
            f"all.pidpath {home}",
        ]
        (home / "server.cfg").write_text("\n".join(settings) + "\n")
        command = [shutil.which("xrootd"), "-c", home / "server.cfg", "-I", "v4"]
        if os.geteuid() == 0:  # It refuses to run as root.
            command += ["-R", "nobody"]
            for path in (home, *home.rglob("*")):
                shutil.chown(path, "nobody")
        environment = os.environ | {"LD_PRELOAD": str(home / "loopback.so")}
        log = home / "log"
        with (
            log.open("w") as output,
            subprocess.Popen(command, stdout=output, stderr=output, env=environment, cwd=home) as server,
        ):
            try:
                wait_for(lambda: f":{port} initialization completed" in log.read_text(), server)
                assert {link.laddr.ip for link in psutil.Process(server.pid).net_connections()} == {"127.0.0.1"}
                yield home / "data" / "store", f"root://127.0.0.1:{port}//store"
            finally:
                server.kill()
