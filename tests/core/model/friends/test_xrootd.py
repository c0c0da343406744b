"""Sources and friends at root:// URLs, with a real server."""

import os
import shutil
from pathlib import Path

import awkward as ak
import pytest

import scouting_sr as sr
from support import warm
from support.files import PROJECT
from support.friends import ELECTRON, JET, assert_right, branches_of, flip_byte, hidden_in, some_events, source
from support.xrootd import serving

pytestmark = pytest.mark.skipif(not shutil.which("xrootd"), reason="the xrootd server is not on the PATH")


@pytest.fixture(scope="module")
def server():
    with serving() as folder_and_url:
        yield folder_and_url


@pytest.fixture
def remote(server, tmp_path):
    """A folder that does not exist yet, on the server's disk and as a URL."""
    folder, url = server
    return folder / tmp_path.name, f"{url}/{tmp_path.name}"


@pytest.mark.parametrize("kind", ["root", "parquet"])
def test_friends_are_written_to_a_url_and_kept_up_to_date(remote, kind):
    folder, url = remote
    first, second = source("0000/a [1].root"), source("0001/a [1].root", range(12, 24))
    name = f"a [1]_sr.{kind}"

    def apply(file, model):
        return sr.apply(file, model, url, format=kind)[0]

    assert (apply(first, JET).output, apply(first, JET).status) == (f"{url}/{name}", "up to date")
    assert (apply(second, JET).status, apply(first, ELECTRON).status) == ("written", "written")
    assert_right(branches_of(shutil.copy(folder / name, f"copy.{kind}")), range(12), "SRJet", "SRElectron")
    assert_right(sr.read_with_friend(first, f"{url}/{name}"), range(12), "SRJet", "SRElectron")
    assert_right(sr.read_with_friend(second, url), range(12, 24), "SRJet")
    flip_byte(folder / name, (folder / name).stat().st_size // 2)
    with pytest.raises(sr.DataError, match="damaged"):
        sr.read_with_friend(first, url)
    assert apply(first, JET).status == "written"
    assert hidden_in(folder) == []
    assert not Path("root:").exists()


@pytest.mark.parametrize("kind", ["root", "parquet"])
def test_sources_are_read_from_a_url(remote, kind):
    folder, url = remote
    folder.mkdir()
    for rows in (range(12), range(20, 32)):
        if kind == "root":
            source(folder / "a.root", rows)
        else:
            ak.to_parquet(ak.Array(some_events(rows)), folder / "a.parquet")
        assert [sr.apply(f"{url}/*.{kind}", JET, "out")[0].status for _ in range(2)] == ["written", "up to date"]
        assert_right(sr.read_with_friend(f"{url}/a.{kind}", "out"), rows, "SRJet")


def test_a_server_that_refuses_gives_a_message_and_a_foreign_file_stays(remote):
    folder, url = remote
    file = source("a.root")
    readonly = url.partition("//store")[0] + "//readonly/out"
    with pytest.raises(sr.ApplyError, match=f"{readonly}/a_sr.root cannot be written"):
        sr.apply(file, JET, readonly)
    folder.mkdir()
    (folder / "a_sr.root").write_text("mine")
    with pytest.raises(sr.ApplyError, match="was not written by sr apply"):
        sr.apply(file, JET, url)
    assert (folder / "a_sr.root").read_text() == "mine"


def test_several_jobs_of_which_some_are_killed_write_to_one_url(remote):
    folder, url = remote
    code = f"from support.crowd import *; warm_up(); play_round(1, {str(folder)!r}, {url!r}, jobs=4)"
    paths = os.pathsep.join([str(PROJECT / "tests"), os.environ.get("PYTHONPATH", "")])
    done = warm.python(code, env=os.environ | {"PYTHONPATH": paths})
    assert done.returncode == 0, done.stderr
