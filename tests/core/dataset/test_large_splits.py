"""A split that is large waits on disk. The process must not grow with it, and the model must not change."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from benchmarks.timing import process

import scouting_sr as sr
from scouting_sr.core.dataset import store
from scouting_sr.core.dataset.ondisk import BatchOnDisk
from scouting_sr.core.interfaces.tables import Batch, Table, offsets_of
from scouting_sr.core.nn.training import loader
from support.command import UNRENDERED
from support.distinct import busy_sample, write_distinct
from support.files import write


def random_batch(rng, objects):
    """Objects with clusters, hits below the clusters, and tracks. Many of the lists are empty."""
    clusters, tracks = (offsets_of(rng.integers(0, 3, objects)) for _ in range(2))
    hits = offsets_of(rng.integers(0, 4, clusters[-1]))
    inputs = {
        "objects": Table({"features": rng.random((objects, 3), "f4"), "time": rng.random(objects)}),
        "clusters": Table({"features": rng.random((clusters[-1], 5), "f4")}, clusters, "objects"),
        "hits": Table({"energy": rng.random(hits[-1]), "ends": rng.integers(0, 9, (hits[-1], 2))}, hits, "clusters"),
        "tracks": Table({"pt": rng.random(tracks[-1], "f4")}, tracks, "objects"),
    }
    labels = {"objects": {"pt": rng.random(objects, "f4")}, "clusters": {"member": rng.random(clusters[-1]) < 0.5}}
    return Batch(inputs, labels, {"number": rng.integers(0, 2**63, objects, "u8")})


def described(batch):
    tables = [(name, table.parent, table.offsets, table.columns) for name, table in batch.inputs.items()]
    return tables, batch.labels, batch.meta


@pytest.mark.quick
@pytest.mark.parametrize("seed", range(20))
def test_a_batch_on_disk_gives_what_the_batch_in_memory_gives(seed):
    rng = np.random.default_rng(seed)
    parts = [random_batch(rng, objects) for objects in rng.integers(1, 12, 4)]
    whole = Batch.concatenate(parts)
    rows = rng.integers(0, len(whole), seed)
    np.testing.assert_equal(described(BatchOnDisk(parts).take(rows)), described(whole.take(rows)))


@pytest.mark.quick
def test_a_full_temporary_folder_is_named(monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **options: Path("/dev/full").open("wb", **options))  # noqa: SIM115
    with pytest.raises(sr.DataError, match=r"(?s)No space left.*TMPDIR"):
        BatchOnDisk([random_batch(np.random.default_rng(0), 10)])


@pytest.mark.parametrize("memory_mb", [2048, 4], ids=["kept", "streamed"])
def test_the_model_is_the_same_whether_its_data_wait_on_disk_or_in_memory(events, monkeypatch, memory_mb):
    run = sr.prepare(
        "jet", write("a.root", events), config=sr.Config(data={"chunk_events": 90, "memory_mb": memory_mb})
    )
    monkeypatch.setattr(store, "_PIECES_PER_BLOCK", 1e-9)
    in_memory = sr.train(run, out="memory", epochs=2, device="cpu")
    # Every block is now over its share of the budget. One piece still covers it, as the fits' own pieces do.
    monkeypatch.setattr(store, "_PIECES_PER_BLOCK", 1e9)
    monkeypatch.setattr(loader, "_SMALL_SET_BYTES", 0)
    on_disk = sr.train(run, out="disk", epochs=2, device="cpu")
    assert (on_disk / "model/model.safetensors").read_bytes() == (in_memory / "model/model.safetensors").read_bytes()


def test_a_two_stage_run_on_ten_times_the_events_takes_little_more_memory():
    """tests/benchmarks/two_stage_memory.py does this at full size. Here small chunks keep the files small."""
    sample = busy_sample(".", jets=4, events=25)
    Path("small.toml").write_text("[data]\nchunk_events = 100\nmin_pairs = 100\n")
    peaks = []
    for events in (200, 2000):
        path = write_distinct(f"{events}.parquet", "parquet", sample, events)
        options = ["--out", f"run{events}", "--config", "small.toml", "--epochs", 1, "--device", "cpu"]
        command = [sys.executable, "-c", UNRENDERED, "run", "--object", "jet", "--object", "met", path, *options]
        peaks.append(process(*command, repeats=1)[1])
    assert peaks[1] < 1.25 * peaks[0]
