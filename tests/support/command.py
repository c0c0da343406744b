"""The real command, in a real process."""

import subprocess
import sys
import time
from pathlib import Path

SR = str(Path(sys.executable).with_name("sr"))


def sr_command(*arguments, status=0, **options):
    done = subprocess.run([SR, *map(str, arguments)], capture_output=True, text=True, check=False, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stdout + done.stderr
    return done


def start(*arguments):
    return subprocess.Popen([SR, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def wait_for(condition, process):
    """Return as soon as the condition holds, which must be while the process still runs."""
    deadline = time.monotonic() + 180
    while not condition():
        assert process.poll() is None, "the process ended first"
        assert time.monotonic() < deadline
        time.sleep(0.005)
