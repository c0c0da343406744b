"""The examples in docstrings run, and every public name is documented."""

import doctest
import importlib

import pytest

from support.files import PROJECT
from support.reference import public_names

pytestmark = pytest.mark.quick

WITH_EXAMPLES = [
    ".".join(["scouting_sr", *path.relative_to(PROJECT).with_suffix("").parts])
    for top in ("core", "plugins", "schemas")
    for path in sorted((PROJECT / top).rglob("*.py"))
    if ">>> " in path.read_text()
]


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_of_a_module(module):
    failed, attempted = doctest.testmod(importlib.import_module(module), optionflags=doctest.NORMALIZE_WHITESPACE)
    assert attempted > 0
    assert failed == 0


def test_every_public_name_has_a_docstring():
    assert [name.path for name in public_names() if not name.docstring] == []
