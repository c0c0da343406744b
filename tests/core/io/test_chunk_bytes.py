"""Reading takes a bounded amount of memory, however a file is laid out, and gives the same values."""

import contextlib
import itertools
import tracemalloc

import awkward as ak
import numpy as np
import pyarrow as pa
import pytest
import uproot

from scouting_sr.core.io.files import open_file
from scouting_sr.core.io.sources import CHUNK_BYTES, ArraySource
from support.dense import CONTAINERS, write_parts
from support.files import entries_of

BUSY = 2000
"""Values in a busy event. At eight bytes each, 1,500 such events fill a chunk."""


def counting(lengths):
    """Lists whose values count up and start again after a prime number of them, so that they compress well."""
    return ak.unflatten(np.resize(np.arange(1009.0), int(np.sum(lengths))), lengths)


def read_through(source, name, lengths):
    """Check every value that `counting` made. Return the chunks' sizes, and the peak of the bytes in use."""
    sizes = []
    position = 0
    peak = 0
    arrow_before = pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        for chunk in source.chunks([name], 10_000):
            values, offsets = chunk.columns[name]
            peak = max(peak, tracemalloc.get_traced_memory()[1] + pa.total_allocated_bytes() - arrow_before)
            assert np.array_equal(np.diff(offsets), lengths[chunk.first : chunk.first + chunk.size])
            assert np.array_equal(values, np.resize(np.roll(np.arange(1009.0), -position), len(values)))
            assert values.nbytes <= CHUNK_BYTES
            position += len(values)
            sizes.append(chunk.size)
    finally:
        tracemalloc.stop()
    assert sum(sizes) == len(lengths)
    return sizes, peak


@contextlib.contextmanager
def stored_as(container, events):
    """The events in one basket, cluster or row group. Parquet has awkward's defaults, with a dictionary."""
    if container == "selected array":
        yield ArraySource(ak.Array(events)[np.arange(len(events["x"]))])
        return
    if container == "parquet":
        ak.to_parquet(ak.Array(events), "events", parquet_dictionary_encoding=True)
    else:
        write_parts("events", container, [events])
    with open_file("events") as file:
        yield file.source(None)


@pytest.mark.parametrize("container", [*CONTAINERS, "selected array"])
def test_memory_does_not_grow_with_a_stretch_of_busy_events(container):
    peaks = []
    for busy_events in (4000, 12_000):
        lengths = np.repeat([1, BUSY, 0], [20_000, busy_events, 20_000])
        with stored_as(container, {"x": counting(lengths)}) as source:
            sizes, peak = read_through(source, "x", lengths)
        # Quiet events are not read in small chunks because of the busy ones.
        assert sizes[:2] == [10_000, 10_000]
        peaks.append(peak)
    assert peaks[1] < 1.25 * peaks[0]


@pytest.mark.parametrize("container", ["rntuple", "parquet"])
def test_the_unread_fields_of_a_record_take_no_memory(container):
    lengths = np.full(100, BUSY)
    values = counting(lengths)
    peaks = []
    for others in (0, 30):
        fields = {"pt": values} | {f"other{number}": values for number in range(others)}
        with stored_as(container, {"x": ak.zip(fields)}) as source:
            peaks.append(read_through(source, "x_pt", lengths)[1])
    assert peaks[1] < 1.25 * peaks[0]


@pytest.mark.parametrize("compression", [uproot.ZLIB(0), uproot.ZLIB(1), uproot.LZ4(1)], ids=["none", "zlib", "lz4"])
@pytest.mark.parametrize("container", ["ttree", "rntuple"])
def test_baskets_and_pages_of_several_blocks(container, compression):
    lengths = np.arange(100_000) % 50
    flags = np.arange(100_000) % 3 == 0
    write_parts("events", container, [{"x": counting(lengths), "flag": ak.Array(flags)}], compression)
    with open_file("events") as file:
        read_through(file.source(None), "x", lengths)
        chunks = file.source(None).chunks(["flag"], 10_000)
        assert np.array_equal(np.concatenate([chunk.columns["flag"].values for chunk in chunks]), flags)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("seed", range(3))
def test_chunks_depend_on_the_events_alone(container, seed, monkeypatch):
    limit = 400
    monkeypatch.setattr("scouting_sr.core.io.chunking.CHUNK_BYTES", limit)
    rng = np.random.default_rng(seed)
    lengths = rng.choice([0, 1, 3, 70], 200, p=[0.3, 0.4, 0.25, 0.05])
    events = ak.Array({"x": counting(lengths), "n": np.arange(200, dtype=np.int32)})
    cuts = [0, *sorted(rng.choice(np.arange(1, 200), 9, replace=False)), 200]
    parts = [
        {name: ak.to_packed(events[name][start:stop]) for name in events.fields}
        for start, stop in itertools.pairwise(cuts)
    ]
    expected = [[]]
    for entry_bytes in 8 * lengths + 8 + 4:
        if expected[-1] and (len(expected[-1]) == 15 or sum(expected[-1]) + entry_bytes > limit):
            expected.append([])
        expected[-1].append(entry_bytes)
    with open_file(str(write_parts("events", container, parts))) as file:
        source = file.source(None)
        assert [chunk.size for chunk in source.chunks(["x", "n"], 15)] == [len(chunk) for chunk in expected]
        assert entries_of(source, "x", 15) == events.x.tolist()


@pytest.mark.parametrize("container", ["rntuple", "parquet", "selected array"])
def test_null_values_are_nan_and_null_lists_are_empty(container):
    events = {"x": ak.Array([[1.0, None], None, [], [4.0]]), "n": ak.Array([1, None, 3, 4])}
    with stored_as(container, events) as source:
        assert repr(entries_of(source, "x", 3)) == "[[1.0, nan], [], [], [4.0]]"
        np.testing.assert_array_equal(entries_of(source, "n", 3), [[1], [np.nan], [3], [4]])
