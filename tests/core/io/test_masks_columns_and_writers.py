"""The small parts of reading and writing, each against plain Python lists."""

import errno
import json
import tempfile
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scouting_sr.core.interfaces.tables import Table
from scouting_sr.core.io.columns import joined, to_column
from scouting_sr.core.io.files import keeping_open, open_file
from scouting_sr.core.io.lumimask import LumiMask
from scouting_sr.core.io.output.atomic import atomic
from scouting_sr.core.io.output.drafts import Draft
from scouting_sr.core.io.output.writers import WRITERS, empty_columns, read_provenance, was_sealed
from scouting_sr.core.io.paths import SUFFIXES, expand
from scouting_sr.schemas.errors import DataError

pytestmark = pytest.mark.quick

BLOCK_RANGES = st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)).map(sorted), max_size=4)


def as_lists(column):
    return [values.tolist() for values in np.split(column.values, column.offsets[1:-1])]


@settings(max_examples=30)
@given(st.dictionaries(st.integers(1, 3), BLOCK_RANGES))
def test_a_mask_covers_the_blocks_within_any_of_its_ranges(ranges):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "golden.json")
        path.write_text(json.dumps(ranges))
        mask = LumiMask(path)
    blocks = [(run, lumi) for run in range(5) for lumi in range(11)]
    expected = [any(first <= lumi <= last for first, last in ranges.get(run, [])) for run, lumi in blocks]
    assert mask(*np.array(blocks, np.uint64).T).tolist() == expected


@settings(max_examples=30)
@given(st.lists(st.lists(st.integers(0, 9), max_size=3), min_size=1, max_size=5), st.integers(0, 6))
def test_a_column_holds_its_lists_however_they_are_selected_cut_and_joined(lists, cut):
    lists = [[1], *lists]
    array = ak.Array(lists)
    assert as_lists(to_column("file", "branch", array[1:])) == lists[1:]
    assert as_lists(to_column("file", "branch", array[::-1])) == lists[::-1]
    column = to_column("file", "branch", array)
    cut = min(cut, len(lists))
    assert as_lists(joined([column.sliced(0, cut), column.sliced(cut, len(lists))])) == lists


def write_two_chunks(path, writer_class):
    objects = Table({"pt": np.array([1, 2, 3], np.float32)}, np.array([0, 2, 2, 3]))
    with writer_class(path, "the seal") as writer:
        for _ in range(2):
            writer.write({"run": np.array([7, 8, 9], np.uint32)}, {"Object": objects})
        writer.describe({"model": "abc"})


@pytest.mark.parametrize("name", WRITERS)
def test_every_output_format_can_be_found_and_read_again(tmp_path, name):
    path = tmp_path / f"events{WRITERS[name].suffix}"
    write_two_chunks(path, WRITERS[name])
    assert path.suffix in SUFFIXES
    assert path.read_bytes().count(b"the seal") == 2
    with open_file(str(path)) as file:
        (chunk,) = file.source(None).chunks(["run", "nObject", "Object_pt"], 10)
        assert list(empty_columns(file)) == ["run", "nObject", "Object_pt"]
        assert read_provenance(file) == {"model": "abc"}
        assert was_sealed(file)
    assert chunk.columns["run"].values.tolist() == [7, 8, 9] * 2
    assert chunk.columns["nObject"].values.tolist() == [2, 0, 1] * 2
    assert as_lists(chunk.columns["Object_pt"]) == [[1, 2], [], [3]] * 2


def test_a_file_is_opened_once_while_files_are_kept_open(tmp_path):
    name = str(tmp_path / "events.parquet")
    write_two_chunks(Path(name), WRITERS["parquet"])
    with keeping_open(), open_file(name) as first, open_file(name) as second:
        assert first is second
    with open_file(name) as third:
        assert third is not first
        assert third.checksum == first.checksum


def test_a_folder_gives_its_data_files_but_no_friends_hidden_files_or_runs(tmp_path):
    wanted = ["b.root", "sub/a.parquet"]
    for name in [*wanted, "b_sr.root", ".c.root", "notes.txt", "run/run.json", "run/d.parquet"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert expand(tmp_path) == [str(tmp_path / name) for name in wanted]


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    final = tmp_path / "out" / "result.txt"
    final.parent.mkdir()
    final.write_text("old")

    def write_and_fail():
        with atomic(final) as draft:
            draft.write_text("new")
            raise RuntimeError

    with pytest.raises(RuntimeError):
        write_and_fail()
    assert [(path, path.read_text()) for path in final.parent.iterdir()] == [(final, "old")]


def test_a_folder_that_cannot_be_replaced_is_kept(monkeypatch):
    folder = Path("model").absolute()
    folder.mkdir()
    (folder / "weights").write_text("old")

    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(Draft, "publish", fail)
    with pytest.raises(DataError, match="Input/output error"), atomic(folder) as partial:
        partial.mkdir()
    assert (folder / "weights").read_text() == "old"
