"""The parts of the dataset, each against a plain loop or a published value."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import scouting_sr as sr
from scouting_sr.core.dataset import identity, index
from scouting_sr.core.dataset.offline_cache import OfflineCache
from scouting_sr.core.dataset.shards import RowGroup, ShardWriter, read_batch
from scouting_sr.core.interfaces.tables import Batch, Table, offsets_of

pytestmark = pytest.mark.quick

NUMBERS_AND_DIGESTS = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 1)), min_size=1, max_size=12)


def table_of(lists):
    values = np.array([value for values in lists for value in values], np.float32)
    return Table({"pt": values, "flags": np.zeros(len(values), np.uint8)}, offsets_of([len(each) for each in lists]))


def test_the_hash_of_zero_is_the_first_output_of_splitmix64():
    assert identity.mix([np.zeros(1, np.uint64)]).tolist() == [0xE220A8397B1DCDAF]


def test_a_digest_depends_on_the_values_but_not_on_their_order_or_the_sign_of_zero():
    first, reordered, changed = identity.digest(table_of([[1, 2, 0.0], [-0.0, 2, 1], [1, 3, 0.0]]), ["pt"])
    assert first == reordered != changed


def test_the_splits_have_their_shares():
    keys = np.arange(60_000, dtype=np.uint64)
    assert np.bincount(identity.split_of(keys)) / len(keys) == pytest.approx([0.5, 0.25, 0.25], abs=0.01)
    by_time = identity.split_by_time(keys, time=keys, start=45_000)
    assert np.array_equal(by_time == identity.TEST, keys >= 45_000)
    assert np.mean(by_time[:45_000] == identity.TRAIN) == pytest.approx(2 / 3, abs=0.01)


def statuses(online, offline=None):
    """Return what the index says of each online entry. An entry is given as its event number and its digest."""

    def key_file(path, entries):
        numbers, digests = np.array(entries, np.uint64).T
        path.write_bytes(index.keys_of(Table({"number": numbers}), digests, 0).tobytes())
        return [path]

    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        patch.setattr(index, "KEYS_PER_BUCKET", 5)
        folder = Path(name)
        online_files = key_file(folder / "online", online)
        offline_files = key_file(folder / "offline", offline) if offline else None
        built = index.build_index(folder / "index", len(online), online_files, offline_files, flat=False)
        return built.lookup(0, len(online)).tolist()


@settings(max_examples=25)
@given(NUMBERS_AND_DIGESTS)
def test_an_entry_is_a_duplicate_if_an_earlier_one_has_its_number_and_content(entries):
    expected = [index.DUPLICATE if entry in entries[:position] else 0 for position, entry in enumerate(entries)]
    assert statuses(entries) == expected


@settings(max_examples=40)
@given(NUMBERS_AND_DIGESTS, NUMBERS_AND_DIGESTS)
def test_the_join_is_that_of_a_loop(online, offline):
    def expected(position, number):
        online_versions = {entry for entry in online if entry[0] == number}
        offline_versions = {entry for entry in offline if entry[0] == number}
        if online[position] in online[:position]:
            return index.DUPLICATE
        if not offline_versions:
            return index.NO_PARTNER
        if len(online_versions) > 1 or len(offline_versions) > 1:
            return index.AMBIGUOUS
        return offline.index(offline_versions.pop())

    assert statuses(online, offline) == [expected(position, number) for position, (number, _) in enumerate(online)]


def test_the_offline_cache_returns_any_entries_in_the_order_asked_for(tmp_path):
    events = [[1, 2], [], [3], [4, 5, 6], [], [], [7]]
    cache = OfflineCache(tmp_path, {"offline": {"pt": SimpleNamespace(dtype="float32")}}, np.array([0, 4, 6, 7]))
    cache.append(0, {"offline": table_of([[99]])}, is_first_chunk=True)
    for file_number, start, stop in ((0, 0, 2), (0, 2, 4), (1, 4, 6), (2, 6, 7)):
        cache.append(file_number, {"offline": table_of(events[start:stop])}, is_first_chunk=start != 2)
    table = cache.fetch(np.array([6, index.NO_PARTNER, 3, 0, 4, 3, 2]))["offline"]
    fetched = [values.tolist() for values in np.split(table["pt"], table.offsets[1:-1])]
    assert fetched == [[7], [], [4, 5, 6], [1, 2], [], [4, 5, 6], [3]]


@pytest.fixture
def batch():
    inputs = {
        "objects": Table({"pt": np.array([10, 20, 30], np.float32)}),
        "particles": Table({"pt": np.array([1, 2, 3], np.float32)}, np.array([0, 2, 2, 3]), "objects"),
    }
    labels = {"objects": {"pt": np.array([11, 21, 31], np.float32)}, "particles": {"real": np.array([1, 0, 1], bool)}}
    return Batch(inputs, labels, {"number": np.array([7, 8, 2**63], np.uint64)})


def write_shard(folder, batch):
    writer = ShardWriter(folder, "shard")
    for piece in batch.pieces(2):
        writer.write(piece)
    (shard,) = writer.close()
    return [RowGroup(".", shard, 0), RowGroup(".", shard, 1)]


def test_a_batch_comes_back_from_its_shard(tmp_path, batch):
    stored = read_batch(tmp_path, {"objects": None, "particles": "objects"}, write_shard(tmp_path, batch))
    for name, table in batch.inputs.items():
        np.testing.assert_equal(vars(stored.inputs[name]), vars(table))
    np.testing.assert_equal((stored.labels, stored.meta), (batch.labels, batch.meta))


def test_the_stored_columns_keep_their_names(tmp_path, batch):
    write_shard(tmp_path, batch)
    names = pq.read_schema(tmp_path / "objects/shard.parquet").names
    assert names == ["pt", "label.pt", "count.particles", "meta.number"]


def test_a_missing_file_of_a_shard_is_named(tmp_path, batch):
    groups = write_shard(tmp_path, batch)
    (tmp_path / "particles/shard.parquet").unlink()
    with pytest.raises(sr.DataError, match=r"particles/shard\.parquet is missing or damaged"):
        read_batch(tmp_path, {"objects": None, "particles": "objects"}, groups)
