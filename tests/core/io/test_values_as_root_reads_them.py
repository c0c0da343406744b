"""Files that C++ ROOT wrote give the values that it reads from them. tests/data/written_by_root has the macro."""

import json

import numpy as np
import pytest

import scouting_sr as sr
from scouting_sr.core.io.files import open_file
from support.files import SAMPLES, WRITTEN_BY_ROOT, needs_samples, read_entries

VALUES = json.loads((WRITTEN_BY_ROOT / "values.json").read_text())


@pytest.mark.parametrize("key", VALUES)
def test_every_value_is_exactly_that_of_root(key):
    file, branch = key.split(":")
    for size in (7, 1000):
        entries = read_entries(WRITTEN_BY_ROOT / file, branch, size)
        assert [[None if np.isnan(value) else value for value in entry] for entry in entries] == VALUES[key]


@pytest.mark.parametrize("branch", ["grid", "countedGrid", "pair"])
def test_packed_floats_that_cannot_be_decoded_are_refused(branch):
    with pytest.raises(sr.DataError, match=f"the branch {branch} holds Double32_t in a form that cannot be decoded"):
        read_entries(WRITTEN_BY_ROOT / "packed_leaves.root", branch)


def test_a_packed_branch_says_whether_it_is_a_list():
    with open_file(str(WRITTEN_BY_ROOT / "packed_leaves.root")) as file:
        source = file.source(None)
        assert [source.is_list(name) for name in ("ranged", "raised", "fixed", "counted")] == [False, False, True, True]
        assert source.typename("counted") == "Double32_t[]"


def test_text_in_an_rntuple_is_refused():
    with pytest.raises(sr.DataError, match="the branch text holds"):
        read_entries(WRITTEN_BY_ROOT / "ntuple.root", "text")


@needs_samples
@pytest.mark.parametrize(
    ("file", "branch", "plain", "precision"),
    [
        ("packed_floats", "hlt_eta", "hlt_eta", 10 / 2**20),
        ("packed_floats", "hlt_phi", "hlt_phi", 1e-3),
        ("shared_member_names", "hlt.pt", "hlt_pt", 0),
        ("shared_member_names", "off.pt", "off_pt", 0),
    ],
)
def test_the_reference_cases_give_the_values_of_the_plain_file(file, branch, plain, precision):
    ours = read_entries(SAMPLES / "cases" / f"{file}.root", branch)
    np.testing.assert_allclose(ours, read_entries(SAMPLES / "cases" / "plain.root", plain), rtol=0, atol=precision)
