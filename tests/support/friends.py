"""Small sources and ready-made models, for tests that are about files and not about physics."""

import functools
from pathlib import Path

import awkward as ak
import numpy as np

from support.files import PROJECT, flat, read, take, write

RELEASED = PROJECT / "tests" / "data" / "format1" / "all_types"
JET, ELECTRON, MET, OTHER_JET = (RELEASED / "models" / name for name in ("jet", "electron", "met", "jet_transformer"))


@functools.cache
def _released(name):
    return read(RELEASED / name)


def some_events(rows):
    return take(_released("objects.root"), np.asarray(rows))


def source(path, rows=range(12)):
    """Write some of the 40 released events."""
    return write(path, some_events(rows))


def branches_of(path):
    if Path(path).suffix == ".parquet":
        events = ak.from_parquet(path)
        return {name: events[name] for name in events.fields if not name.startswith("n")}
    return read(path)


def collections_of(path):
    return {name.partition("_")[0] for name in branches_of(path) if "_" in name}


def assert_right(found, rows, *collections):
    """Compare with what the released friend has for these events."""
    expected = take(_released("friends/objects_sr.root"), np.asarray(rows))
    assert found["event"].tolist() == expected["event"].tolist()
    for name in collections:
        np.testing.assert_allclose(flat(found[f"{name}_pt"]), flat(expected[f"{name}_pt"]), rtol=1e-3)


def hidden_in(folder):
    return sorted(str(path) for path in Path(folder).rglob(".*"))


def flip_byte(path, position):
    content = bytearray(Path(path).read_bytes())
    content[position] ^= 0x10
    Path(path).write_bytes(content)
