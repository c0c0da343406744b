"""Many real `sr apply` processes at once. Call this in a process of its own, since it forks."""

import itertools
import os
import random
import signal
import socket
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

import scouting_sr as sr
from scouting_sr import cli
from scouting_sr.core.io.output.writers import TreeWriter
from support.friends import ELECTRON, JET, assert_right, hidden_in, read, source

JOBS = 16


def warm_up():
    """Load the libraries and the compiled loops once, so that the forked jobs need not."""
    sr.apply(source("warm/up.root"), [JET, ELECTRON], "warm", device="cpu")


def signal_at_write(count, number=signal.SIGKILL):
    """Make this process send itself a signal when it has written so many chunks."""
    write, calls = TreeWriter.write, itertools.count()

    def write_and_signal(*arguments):
        write(*arguments)
        if next(calls) == count:
            os.kill(os.getpid(), number)

    TreeWriter.write = write_and_signal


def signal_at_rename(count, number=signal.SIGKILL):
    """Make this process send itself a signal just before a rename."""
    calls = itertools.count(1)

    def hook(event, _):
        if event == "os.rename" and next(calls) == count:
            os.kill(os.getpid(), number)

    sys.addaudithook(hook)


def move_to_machine(name):
    """Make this process look, to the others, as if it ran on another machine."""
    from scouting_sr.core.io.output import drafts

    socket.gethostname = lambda: name
    drafts._LONGEST_TURN_SECONDS = 0.3  # So short that live jobs lose their turns too.


def start(file, model, out, *preparations):
    """Fork a process that runs the command, after calling each (function, argument, ...) given. Return its number."""
    if process := os.fork():
        return process
    status = 1
    try:
        for function, *arguments in preparations:
            function(*arguments)
        sys.argv[1:] = ["-q", "apply", str(file), "--model", str(model), "--out", str(out), "--chunk-events", "4"]
        sys.argv += ["--device", "cpu"]
        with Path(os.devnull).open("w") as sys.stdout:
            cli.main()
    except SystemExit as ending:
        status = ending.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def wait(process):
    """Return the exit status, or the negative number of the signal that ended or stopped the process."""
    _, status = os.waitpid(process, os.WUNTRACED)
    return -os.WSTOPSIG(status) if os.WIFSTOPPED(status) else os.waitstatus_to_exitcode(status)


def play_round(seed, folder, url=None, machines=1, jobs=JOBS):
    """Run jobs on files of one name, kill some and start those again, and check every friend.

    The jobs write to `folder`, through `url` if that is given. Returns how many were killed in each way.
    """
    rng = random.Random(seed)
    rows = [rng.sample(range(40), 12) for _ in range(jobs)]
    files = [source(f"round{seed}/{number:04}/NANO_2.root", rows[number]) for number in range(jobs)]
    fates = [*(["writing", "renaming", "from outside"] * jobs)[: jobs // 2], *["spared"] * (jobs - jobs // 2)]
    rng.shuffle(fates)

    def start_job(number, fate):
        preparations = [(move_to_machine, f"node{rng.randrange(machines)}")] if machines > 1 else []
        if fate == "writing":
            preparations.append((signal_at_write, rng.randint(1, 3)))
        if fate == "renaming":
            preparations.append((signal_at_rename, rng.randint(1, 2)))
        return start(files[number], JET, url or folder, *preparations)

    running = {start_job(number, fate): (number, fate) for number, fate in enumerate(fates)}
    for process, (_, fate) in running.items():
        if fate == "from outside":
            time.sleep(rng.uniform(0, 2))
            os.kill(process, signal.SIGKILL)
    killed, statuses = Counter(), []
    while running:
        process, status = os.wait()
        number, fate = running.pop(process)
        if os.waitstatus_to_exitcode(status) == -signal.SIGKILL:
            killed[fate] += 1
            running[start_job(number, "spared")] = (number, "spared")
        else:
            statuses.append(os.waitstatus_to_exitcode(status))

    assert statuses == [0] * jobs
    assert killed["writing"] == fates.count("writing")
    assert hidden_in(folder) == []
    friends = [path for path in Path(folder).rglob("*") if path.is_file()]
    assert Path(folder, "NANO_2_sr.root") in friends
    by_events = {tuple(branches["event"].tolist()): branches for branches in map(read, friends)}
    assert len(friends) == len(by_events) == jobs
    for file, own_rows in zip(files, rows, strict=True):
        assert_right(by_events[tuple(read(file)["event"].tolist())], own_rows, "SRJet")
        assert_right(sr.read_with_friend(file, folder, []), own_rows, "SRJet")
    return killed
