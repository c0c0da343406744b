"""Files of busy events, with about 1,800 candidates each, made cheaply by repeating a small simulated sample."""

from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow.parquet as pq
import uproot

import scouting_sr as sr
from support.files import read

CONTAINERS = ("ttree", "rntuple", "parquet")
PILEUP = 700


def dense_sample(folder, objects=("jet",), events=100):
    """Simulate a few busy events, and return their branches."""
    config = sr.Config(simulation={"pileup": PILEUP})
    return read(sr.simulate(list(objects), Path(folder, "dense_sample.root"), events=events, seed=3, config=config))


def repeated(sample, start, stop):
    """Return the events from `start` to `stop` of the endlessly repeated sample, each with its own event number."""
    entries = np.arange(start, stop)
    rows = entries % len(sample["event"])
    branches = {name: ak.to_packed(values[rows]) for name, values in sample.items()}
    return branches | {"event": ak.Array((entries + 1).astype(np.uint64))}


def write_parts(path, container, parts, compression=uproot.ZSTD(1)):  # noqa: B008 (it never changes)
    """Write each dictionary of branches as one basket, cluster or row group.

    zstd is the default because it packs repeated events many times as fast as zlib.
    """
    parts = iter(parts)
    first = next(parts)
    if container == "parquet":
        table = ak.to_arrow_table(ak.Array(first), extensionarray=False)
        with pq.ParquetWriter(path, table.schema, compression="zstd", use_dictionary=False) as writer:
            writer.write_table(table, row_group_size=len(table))
            for part in parts:
                table = ak.to_arrow_table(ak.Array(part), extensionarray=False)
                writer.write_table(table, row_group_size=len(table))
        return Path(path)
    with uproot.recreate(path, compression=compression) as file:
        if container == "ttree":
            events = file.mktree("Events", {name: values.type.content for name, values in first.items()})
            events.extend(first)
        else:
            events = file.mkrntuple("Events", first)
        for part in parts:
            events.extend(part)
    return Path(path)


def write_dense(path, container, sample, events, part_events=None):
    """Write a file of this many events, by repeating the sample.

    Args:
        path: the file to write.
        container: one of `CONTAINERS`.
        sample: what `dense_sample` returned.
        events: the number of events.
        part_events: the events in each basket, cluster or row group. By default all are in one, as uproot and awkward
            write them. Writing then takes about 2 GB of memory for each 10,000 events.
    """
    step = part_events or events
    parts = (repeated(sample, start, min(start + step, events)) for start in range(0, events, step))
    return write_parts(path, container, parts)
