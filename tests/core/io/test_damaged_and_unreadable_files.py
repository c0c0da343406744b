"""Damage that a file's checksums can show is found, and a file that cannot be read is not called damaged."""

import errno
import os
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot

import scouting_sr as sr
from scouting_sr.core.io.files import open_file
from scouting_sr.core.io.paths import expand
from scouting_sr.core.io.sources import ArraySource
from support.files import WRITTEN_BY_ROOT, entries_of, read_entries, write


def with_a_flipped_bit(path, position):
    content = bytearray(Path(path).read_bytes())
    content[position] ^= 1
    Path("flipped").write_bytes(content)
    return "flipped"


def test_the_checksums_of_parquet_pages_are_verified():
    values = np.arange(1000.0)
    pq.write_table(pa.table({"x": values}), "sound", compression="none", use_dictionary=False, write_page_checksum=True)
    assert np.array_equal(np.ravel(read_entries("sound", "x")), values)
    with pytest.raises(sr.DataError, match=r"flipped is damaged.*checksum"):
        read_entries(with_a_flipped_bit("sound", 4000), "x")


def test_the_checksums_of_rntuple_pages_are_verified():
    sound = WRITTEN_BY_ROOT / "ntuple.root"
    with uproot.open(sound) as file:
        flags = file["Events"].page_link_list[1][1].pages[0].locator
    with pytest.raises(sr.DataError, match=r"flipped is damaged.*checksum"):
        read_entries(with_a_flipped_bit(sound, flags.offset + 1), "flag")


def test_a_file_that_shrinks_while_it_is_read_is_not_called_damaged():
    path = write("a.root", {"x": np.random.default_rng(0).random(100_000)})
    with open_file(str(path)) as file:
        source = file.source(None)
        os.truncate(path, 100_000)
        with pytest.raises(sr.DataError, match=r"a\.root cannot be read \(it became shorter"):
            entries_of(source, "x")


@pytest.mark.parametrize(
    ("number", "message"),
    [(errno.EIO, r"cannot be read \(Input/output error\)"), (errno.ESTALE, r"cannot be read \(Stale")],
)
def test_a_failing_disk_is_not_called_damage(number, message, monkeypatch):
    path = write("a.root", {"x": np.arange(10)})

    def fail(*_):
        raise OSError(number, os.strerror(number))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", fail)
        with pytest.raises(sr.DataError, match=rf"a\.root {message}"):
            read_entries(path, "x")


def test_a_folder_that_cannot_be_listed_is_not_passed_over(monkeypatch):
    for name in ("top/a.root", "top/closed/b.root"):
        write(name, {"x": np.arange(10)})
    scandir = os.scandir

    # Permissions would not stop a test that runs as root.
    def refusing(folder):
        if Path(folder).name == "closed":
            raise PermissionError(errno.EACCES, "Permission denied", folder)
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", refusing)
    with pytest.raises(sr.DataError, match="closed may not be read"):
        expand("top")


def test_links_are_not_passed_over():
    for name in ("top/a.root", "elsewhere/b.root"):
        write(name, {"x": np.arange(10)})
    Path("top/more").symlink_to("../elsewhere")
    Path("elsewhere/loop").symlink_to("../top")
    assert [os.path.relpath(name) for name in expand("top")] == ["top/a.root", "top/more/b.root"]
    Path("top/c.root").symlink_to("gone.root")
    with pytest.raises(sr.DataError, match=r"c\.root is a broken link"):
        expand("top/*.root")


def test_a_number_with_a_description_is_not_taken_for_a_list():
    source = ArraySource(ak.Array({"rho": ak.with_parameter(ak.Array([1.0]), "__doc__", "Energy density")}))
    assert not source.is_list("rho")
