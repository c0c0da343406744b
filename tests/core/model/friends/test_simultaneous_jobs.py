"""Commands that write to one folder at the same time, and commands that are killed there."""

import os
import shutil
import signal
import textwrap
from pathlib import Path

import psutil
import pytest

import scouting_sr as sr
from support import warm
from support.command import MAIN, sr_command, wait_for
from support.files import PROJECT
from support.friends import JET, RELEASED, assert_right, hidden_in, read, source

# Each story runs in one warm process, which forks the jobs.
PROLOGUE = """
import os, signal
from pathlib import Path
import scouting_sr as sr
from support.crowd import *
from support.friends import *

warm_up()
first, second = source("0000/NANO_2.root", range(12)), source("0001/NANO_2.root", range(12, 24))

def drafts():
    return {path for path in Path("out").rglob("*.partial") if path.is_file()}

def paused(*arguments):
    process = start(*arguments)
    assert wait(process) == -signal.SIGSTOP
    return process

def resumed(process):
    os.kill(process, signal.SIGCONT)
    return wait(process)
"""

STORIES = {
    "a namesake spares the draft of a live job": """
        slow = paused(first, JET, "out", (signal_at_write, 2, signal.SIGSTOP))
        before = drafts()
        other = wait(start(second, JET, "out"))
        after = drafts()
        assert (other, resumed(slow)) == (0, 0)
        assert after == before != set()
        assert_right(sr.read_with_friend(first, "out"), range(12), "SRJet")
        assert_right(sr.read_with_friend(second, "out"), range(12, 24), "SRJet")
    """,
    "two models on one source both end up in its friend": """
        slow = paused(first, JET, "out", (signal_at_write, 2, signal.SIGSTOP))
        before = drafts()
        other = wait(start(first, ELECTRON, "out"))
        after = drafts()
        assert (other, resumed(slow)) == (0, 0)
        assert after == before
        assert_right(read("out/NANO_2_sr.root"), range(12), "SRJet", "SRElectron")
    """,
    "a job that is stopped just before it publishes cannot replace a later friend": """
        slow = paused(first, JET, "out", (move_to_machine, "a"), (signal_at_rename, 2, signal.SIGSTOP))
        other = wait(start(second, JET, "out", (move_to_machine, "b")))
        assert (other, resumed(slow)) == (0, 0)
        assert_right(read("out/NANO_2_sr.root"), range(12, 24), "SRJet")
        assert_right(sr.read_with_friend(first, "out"), range(12), "SRJet")
    """,
    "a job that is killed on one machine leaves nothing once it is redone on another": """
        for file, death in ((first, (signal_at_write, 2)), (second, (signal_at_rename, 2))):
            assert wait(start(file, JET, "out", (move_to_machine, "a"), death)) == -signal.SIGKILL
            assert drafts()
            assert wait(start(file, JET, "out", (move_to_machine, "b"))) == 0
    """,
    "a sleeping job that is taken for dead still adds its collection": """
        slow = paused(first, JET, "out", (move_to_machine, "a"), (signal_at_write, 2, signal.SIGSTOP))
        other = wait(start(first, ELECTRON, "out", (move_to_machine, "b")))
        assert (other, resumed(slow)) == (0, 0)
        assert_right(read("out/NANO_2_sr.root"), range(12), "SRJet", "SRElectron")
    """,
    "sixteen jobs of which half are killed leave sixteen right friends": """
        assert play_round(0, "out").total() >= 4
    """,
}


@pytest.mark.parametrize("story", STORIES)
def test_simultaneous_apply_jobs(story):
    paths = os.pathsep.join([str(PROJECT / "tests"), os.environ.get("PYTHONPATH", "")])
    done = warm.python(PROLOGUE + textwrap.dedent(STORIES[story]), env=os.environ | {"PYTHONPATH": paths})
    assert done.returncode == 0, done.stderr
    assert hidden_in("out") == []


def test_the_output_folder_is_never_listed(monkeypatch):
    listed = []

    def recording(function):
        def call(path=os.curdir):
            if not isinstance(path, int):
                listed.append(Path(os.fsdecode(path)).absolute())
            return function(path)

        return call

    files = [source("0000/a.root"), source("0001/a.root", range(5))]
    monkeypatch.setattr(os, "scandir", recording(os.scandir))
    monkeypatch.setattr(os, "listdir", recording(os.listdir))
    for file in (*files, *files):
        sr.apply(file, JET, "out")
        sr.read_with_friend(file, "out")
    assert listed
    assert Path("out").absolute() not in listed


@pytest.mark.parametrize("names", [("a.root", "A.root"), ("a.root", "a.ROOT"), ("a.root", "a"), ("a.root", "b/a.root")])
@pytest.mark.parametrize("together", [True, False])
def test_names_that_differ_little_each_get_a_friend(names, together):
    files = [source(name, range(number, number + 5)) for number, name in enumerate(names)]
    for given in [files] if together else files:
        sr.apply(given, JET, "out")
    for number, file in enumerate(files):
        assert_right(sr.read_with_friend(file, "out"), range(number, number + 5), "SRJet")


def test_a_copy_gets_its_own_friend_and_a_moved_source_keeps_its_one():
    original = source("0000/a.root")
    usual = sr.apply(original, JET, "out")[0].output
    shutil.copytree("0000", "0001")
    assert sr.apply("0001/a.root", JET, "out")[0].output != usual
    Path("0000").rename("moved")
    assert [(o.output, o.status) for o in sr.apply("moved/a.root", JET, "out")] == [(usual, "up to date")]


def test_the_friends_of_namesakes_are_found_after_their_sources_have_moved():
    sr.apply([source(f"old/{number}/a.root", range(number, number + 5)) for number in range(3)], JET, "out")
    Path("old").rename("new")
    for number in range(3):
        assert_right(sr.read_with_friend(f"new/{number}/a.root", "out"), range(number, number + 5), "SRJet")


@pytest.mark.parametrize("kind", ["root", "parquet"])
def test_a_namesake_does_not_take_over_a_damaged_friend(kind):
    first, second = source("0000/a.root"), source("0001/a.root", range(12, 24))
    friend = sr.apply(first, JET, "out", format=kind)[0].output
    friend.write_bytes(friend.read_bytes()[: friend.stat().st_size // 2])
    assert sr.apply(second, JET, "out", format=kind)[0].output != friend
    assert [(o.output, o.status) for o in sr.apply(first, JET, "out", format=kind)] == [(friend, "written")]
    assert_right(sr.read_with_friend(second, "out"), range(12, 24), "SRJet")


STOP_IN_TRAINING = f"""
import os, signal
from scouting_sr.core.commands import train
train.train_in = lambda *_: os.kill(os.getpid(), signal.SIGSTOP)
{MAIN}
"""


def test_a_second_command_in_a_run_folder_is_told_so_and_a_killed_one_blocks_nothing():
    shutil.copytree(RELEASED.parent / "run", "run")
    training = ("train", "run", "--epochs", 1, "--overwrite")
    first = warm.start(STOP_IN_TRAINING, training, [Path("out.txt"), Path("err.txt")])
    first.poll = lambda: first.exitcode
    try:
        wait_for(lambda: psutil.Process(first.pid).status() == psutil.STATUS_STOPPED, first)
        before = {path: path.is_file() and path.read_bytes() for path in Path("run").rglob("*")}
        toy = RELEASED.parent / "toy.root"
        for second in (
            lambda: sr.run("jet", toy, out="run", epochs=0, overwrite=True),
            lambda: sr.prepare("jet", toy, out="run", overwrite=True),
            lambda: sr.evaluate("run", overwrite=True),
            lambda: sr.export("run", "run"),
        ):
            with pytest.raises(sr.UsageError, match="another sr command is already running"):
                second()
        assert "run is in use" in sr_command(*training, status=2).stderr
        assert {path: path.is_file() and path.read_bytes() for path in Path("run").rglob("*")} == before
    finally:
        os.kill(first.pid, signal.SIGKILL)
        first.join()
    sr.train("run", epochs=0, overwrite=True)
    assert hidden_in("run") == []
    assert len(read(sr.apply(toy, "run", "friends")[0].output)["event"]) > 0
