"""Files on a server are read through passing failures, and each lasting failure has its own message."""

import contextlib
import functools
import http.server
import os
import shutil
import socket
import threading
import time
from pathlib import Path

import awkward as ak
import numpy as np
import pytest

import scouting_sr as sr
from scouting_sr.core.io.files import open_file
from scouting_sr.core.io.paths import expand
from support.dense import CONTAINERS, write_parts
from support.files import assert_same_pairs, read_entries, write
from support.xrootd import serving

VALUES = ak.unflatten(np.random.default_rng(0).random(60_000), 30)
SILENCE = 0.5
"""Seconds after which a silent server counts as failed, in the test of that."""


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    with contextlib.suppress(ImportError):
        monkeypatch.setattr("scouting_sr.core.io.remote.FIRST_WAIT", 0.001)


class Handler(http.server.SimpleHTTPRequestHandler):
    """Serves the current folder. The server's `fault` says what goes wrong with each request, if anything."""

    def log_message(self, *_):
        pass

    def do_HEAD(self):
        if not self._fail(self._fault()):
            super().do_HEAD()

    def do_GET(self):
        fault = self._fault()
        path = Path(self.translate_path(self.path))
        if self._fail(fault):
            return
        if not path.is_file():
            super().do_GET()
            return
        content = path.read_bytes()
        if "Range" in self.headers and self.server.serves_ranges:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(content)}")
            content = content[first : last + 1]
        else:
            self.send_response(200)
        if fault != "unannounced short body":
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(content[: len(content) // 2] if fault else content)

    def _fault(self):
        with self.server.lock:
            self.server.requests.append((self.command, self.path, self.headers["Range"]))
            return self.server.fault(self.server.requests)

    def _fail(self, fault):
        if isinstance(fault, int):
            self.send_error(fault)
        elif fault == "silence":
            time.sleep(2 * SILENCE)
        return isinstance(fault, int) or fault in ("silence", "dropped connection")


@pytest.fixture
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=os.curdir)) as server:
        server.address = f"http://127.0.0.1:{server.server_port}"
        server.lock = threading.Lock()
        server.requests = []
        server.serves_ranges = True
        server.fault = lambda requests: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def at_first(fault):
    """Every request fails the first two times that it is made."""
    return lambda requests: fault if requests.count(requests[-1]) <= 2 else None


def stored(container):
    return write_parts(container, container, [{"x": ak.to_packed(VALUES[n : n + 500])} for n in range(0, 2000, 500)])


def test_prepare_outlasts_a_busy_server(server, events):
    reference = sr.prepare("jet", write("a.root", events), out="reference")
    server.fault = at_first(503)
    assert_same_pairs(reference, sr.prepare("jet", f"{server.address}/a.root", out="remote"))


@pytest.mark.parametrize("fault", [429, 502, "dropped connection", "short body", "unannounced short body"])
@pytest.mark.parametrize("container", CONTAINERS)
def test_every_request_is_repeated(server, container, fault):
    server.fault = at_first(fault)
    assert read_entries(f"{server.address}/{stored(container)}", "x", 300) == VALUES.tolist()


@pytest.mark.parametrize("fault", [503, "short body", "unannounced short body"])
def test_a_server_that_sends_only_whole_files(server, fault):
    server.serves_ranges = False
    server.fault = at_first(fault)
    assert read_entries(f"{server.address}/{stored('ttree')}", "x") == VALUES.tolist()


def test_a_silent_server_is_asked_again(server, monkeypatch):
    monkeypatch.setattr("scouting_sr.core.io.remote.TIMEOUT", SILENCE)
    server.fault = lambda requests: "silence" if len(requests) == 4 else None
    assert read_entries(f"{server.address}/{stored('ttree')}", "x") == VALUES.tolist()
    assert server.requests.count(server.requests[3]) > 1


def test_a_checksum_is_that_of_the_local_file(server):
    server.fault = at_first(503)
    with open_file(str(stored("parquet"))) as local, open_file(f"{server.address}/parquet") as remote:
        assert (remote.signature, remote.checksum) == (local.signature, local.checksum)


def test_the_branches_of_a_chunk_are_fetched_together(server):
    names = [f"x{number}" for number in range(30)]
    write("a.root", dict.fromkeys(names, np.arange(100.0)), basket=10)
    with open_file(f"{server.address}/a.root") as file:
        source = file.source(None)
        server.requests.clear()
        assert [chunk.size for chunk in source.chunks(names, 100)] == [100]
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        (404, "MissingFileError", "does not exist on that server"),
        (401, "ForbiddenFileError", "may not be read.*HTTP 401"),
        (403, "ForbiddenFileError", "may not be read.*HTTP 403"),
        (503, "UnreachableFileError", "cannot be reached, after repeated attempts.*HTTP 503"),
        ("dropped connection", "UnreachableFileError", "cannot be reached"),
    ],
)
@pytest.mark.parametrize("container", CONTAINERS)
def test_a_lasting_failure_is_named_whenever_it_starts(server, container, fault, kind, message):
    url = f"{server.address}/{stored(container)}"
    read_entries(url, "x", 300)
    for sound_requests in range(len(server.requests)):
        server.requests.clear()
        server.fault = lambda requests, sound=sound_requests: fault if len(requests) > sound else None
        with pytest.raises(sr.DataError, match=message) as raised:
            read_entries(url, "x", 300)
        assert type(raised.value).__name__ == kind


def test_a_damaged_file_on_a_sound_server_is_called_damaged(server):
    content = bytearray(write("a.root", {"x": VALUES}).read_bytes())
    content[200_000:210_000] = bytes(10_000)
    Path("a.root").write_bytes(content)
    with pytest.raises(sr.DataError, match="is damaged") as raised:
        read_entries(f"{server.address}/a.root", "x")
    assert type(raised.value).__name__ == "DamagedFileError"


def test_a_refused_connection_is_not_a_missing_file():
    # The port is ours, and nothing listens on it.
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(sr.DataError, match="cannot be reached, after"):
            sr.prepare("jet", f"http://127.0.0.1:{reserved.getsockname()[1]}/a.root")


def folders_of_files():
    for name in ("0000/a.root", "0000/deep/b.root", "0001/c.root", "0001/notes.txt", "d.root"):
        Path("store", name).parent.mkdir(parents=True, exist_ok=True)
        Path("store", name).write_text(name)


PATTERNS = {
    "*.root": ["d.root"],
    "000*/*.root": ["0000/a.root", "0001/c.root"],
    "**/*.root": ["0000/a.root", "0000/deep/b.root", "0001/c.root", "d.root"],
}


@pytest.mark.parametrize("fault", [503, "dropped connection"])
def test_a_pattern_finds_every_file_or_fails(server, fault):
    folders_of_files()
    for pattern, names in PATTERNS.items():
        server.requests.clear()
        server.fault = at_first(fault)
        assert expand(f"{server.address}/store/{pattern}") == [f"{server.address}/store/{name}" for name in names]
    server.fault = lambda requests: fault if "0001" in requests[-1][1] else None
    with pytest.raises(sr.DataError, match="0001/ cannot be reached"):
        expand(f"{server.address}/store/*/*.root")


@pytest.mark.skipif(not shutil.which("xrootd"), reason="the XRootD server is not on the PATH")
def test_xrootd(monkeypatch):
    # By default XRootD's client looks for expired requests only every 15 seconds.
    pytest.importorskip("XRootD.client").EnvPutInt("TimeoutResolution", 1)
    with serving() as (folder, store), contextlib.chdir(folder.parent):
        folders_of_files()
        for container in CONTAINERS:
            stored(container).rename(folder / container)
            assert read_entries(f"{store}/{container}", "x", 300) == VALUES.tolist()
        for pattern, names in PATTERNS.items():
            assert expand(f"{store}/{pattern}") == [f"{store}/{name}" for name in names]
        with pytest.raises(sr.DataError, match="does not exist on that server"):
            read_entries(f"{store}/absent", "x")
        (folder / "closed").write_text("secret")
        (folder / "closed").chmod(0)
        with pytest.raises(sr.DataError, match="may not be read"):
            read_entries(f"{store}/closed", "x")
    monkeypatch.setattr("scouting_sr.core.io.remote.ATTEMPTS", 2)
    monkeypatch.setattr("scouting_sr.core.io.remote.TIMEOUT", 1)
    with pytest.raises(sr.DataError, match="cannot be reached"):
        read_entries(f"{store}/ttree", "x")
