"""The real command, in a real process."""

import subprocess
import sys
import time
from pathlib import Path

from support import warm

SR = str(Path(sys.executable).with_name("sr"))


MAIN = "from scouting_sr.cli import main; main()"
UNRENDERED = f"from matplotlib.figure import Figure; Figure.savefig = lambda *_, **__: None; {MAIN}"
# Python would leave cut-off bytecode files behind, which break every later import of their modules.
_FULL_DISK = """
import resource, sys
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size}))
"""


def sr_command(*arguments, status=0, largest_file=None, **options):
    """With `options` for the process, the installed script starts cold. Otherwise figures are not rendered.

    Writes beyond `largest_file` bytes fail, as on a full disk.
    """
    if options:
        assert largest_file is None
        done = subprocess.run([SR, *map(str, arguments)], capture_output=True, text=True, check=False, **options)
    else:
        limit = "" if largest_file is None else _FULL_DISK.format(size=largest_file)
        done = warm.python(limit + UNRENDERED, *arguments)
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
