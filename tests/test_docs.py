"""Each page's examples run, in order, in one folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import generated
from support.command import SR
from support.files import PROJECT, text

PAGES = [PROJECT / "README.md", *sorted(generated.DOCS.glob("*.md"))]
BLOCK = re.compile(r"(?s)(?:<!-- ([\w ]+) -->\n)?```(\w+)\n(.*?)```")
# The command, with training cut short and figures built but not rendered.
UNRENDERED = (
    "from matplotlib.figure import Figure; Figure.savefig = lambda *a, **k: 0; import scouting_sr.cli as c; c.main()"
)
QUICK = f'"{sys.executable}" -c "{UNRENDERED}"'
BRIEF = f'sr() {{ case "$1" in run) {QUICK} "$@" --epochs 4;; evaluate) {QUICK} "$@";; *) "{SR}" "$@";; esac; }}\n'
# pip installs into a folder of the test's own.
BRIEF += f'pip() {{ "{sys.executable}" -m pip "$@" --no-deps --no-build-isolation --target site; }}\n'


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
            command = ["bash", "-ec", BRIEF + code] if language == "sh" else [sys.executable, "-c", script]
            done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
            assert done.returncode == (1 if mark == "exit 1" else 0), code + done.stdout + done.stderr
            ran += 1
    assert ran or page.name == "layouts.md"


def test_the_layout_example_is_valid():
    from scouting_sr.core.layouts.catalogue import Catalogue
    from scouting_sr.core.registry import Registry

    (_, _, code), *_ = BLOCK.findall((generated.DOCS / "layouts.md").read_text())
    assert Catalogue(Registry().types).get(text("changes.toml", code)).find("jet", "online")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_pages_are_up_to_date_and_their_links_lead_somewhere(page):
    assert page.read_text() == generated.refreshed(page), "run: make docs"
    for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
