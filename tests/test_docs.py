"""Each page's examples run, in order, in one folder."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support import generated, warm
from support.command import UNRENDERED
from support.files import PROJECT, text

PAGES = [PROJECT / "README.md", *sorted(generated.DOCS.glob("*.md"))]
BLOCK = re.compile(r"(?s)(?:<!-- ([\w ]+) -->\n)?```(\w+)\n(.*?)```")
# pip installs into a folder of the test's own.
PIP = f'pip() {{ "{sys.executable}" -m pip "$@" --no-deps --no-build-isolation --target site; }}\n'


def shell(line, environment):
    """Training is cut short. `|| test $? = N` allows that exit status."""
    command, _, allowed = line.partition(" || test $? = ")
    program, *arguments = shlex.split(command, comments=True)
    if program != "sr":
        return subprocess.run(["bash", "-ec", PIP + line], env=environment, capture_output=True, text=True, check=False)
    done = warm.python(UNRENDERED, *arguments, *["--epochs", 3] * (arguments[0] == "run"), env=environment)
    done.returncode *= str(done.returncode) != allowed
    return done


@pytest.mark.parametrize("page", [page for page in PAGES if "```" in page.read_text()], ids=lambda page: page.name)
def test_examples(page):
    environment = os.environ | {"MPLBACKEND": "agg", "PYTHONPATH": "site"}
    script, ran = "", 0
    for mark, language, code in BLOCK.findall(page.read_text()):
        if named := re.match(r"# (\S+\.\w+)\n", code):
            Path(named[1]).parent.mkdir(parents=True, exist_ok=True)
            text(named[1], code)
        elif mark != "not run" and language in ("sh", "python"):
            script += code if language == "python" else ""
            steps = (
                (shell(line, environment) for line in code.splitlines())
                if language == "sh"
                else [warm.python(script, env=environment)]
            )
            for done in steps:
                assert done.returncode == (1 if mark == "exit 1" else 0), code + done.stdout + done.stderr
            ran += 1
    assert ran or page.name == "layouts.md"


def test_the_layout_example_is_valid():
    from scouting_sr.core.interfaces.registry import Registry
    from scouting_sr.core.io.layouts.catalogue import LayoutCatalogue

    (_, _, code), *_ = BLOCK.findall((generated.DOCS / "layouts.md").read_text())
    assert LayoutCatalogue(Registry()).get(text("changes.toml", code)).find("jet", "online")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_pages_are_up_to_date_and_their_links_lead_somewhere(page):
    assert page.read_text() == generated.refreshed(page), "run: make docs"
    for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
