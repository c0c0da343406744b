"""What becomes of a friend when more models are applied, when its source changes, and when it is damaged."""

import functools
import http.server
import shutil
import threading
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow.parquet as pq
import pytest
import uproot

import scouting_sr as sr
from scouting_sr.core.io.sources import Source
from support.command import sr_command
from support.files import flat, only, read, text, write
from support.friends import (
    ELECTRON,
    JET,
    MET,
    OTHER_JET,
    RELEASED,
    assert_right,
    branches_of,
    collections_of,
    flip_byte,
    some_events,
    source,
)

FORMATS = pytest.mark.parametrize("kind", ["root", "parquet"])
ECAL = RELEASED / "ecal.root"


def assert_same(found, expected):
    assert expected
    for name, values in expected.items():
        assert ak.array_equal(ak.num(found[name], -1), ak.num(values, -1)), name
        assert flat(found[name]).tobytes() == flat(values).tobytes(), name


@FORMATS
@pytest.mark.parametrize("rows", [range(40), range(0)])
def test_another_model_keeps_the_collections_whose_models_are_gone(kind, rows):
    file = source("a.root", np.array(rows, int))
    shutil.copytree(RELEASED / "models", "models")
    friend = sr.apply(file, ["models/jet", "models/met"], "out", format=kind, chunk_events=7)[0].output
    before = branches_of(friend)
    shutil.rmtree("models")
    (outcome,) = sr.apply(file, ELECTRON, "out", format=kind, chunk_events=11)
    assert collections_of(friend) == {"SRJet", "SRMET", "SRElectron"}
    assert (outcome.kept, outcome.dropped) == (["SRJet", "SRMET"], [])
    assert_same(branches_of(friend), before)
    assert_right(sr.read_with_friend(file, "out"), np.array(rows, int), "SRJet", "SRMET", "SRElectron")
    assert sr.apply(file, JET, "out", format=kind)[0].status == "up to date"


def test_dropping_a_collection_takes_overwrite():
    file = source("a.root")
    sr.apply(file, [JET, ELECTRON], "out")
    done = sr_command("apply", file, "--model", ELECTRON, "--out", "out", "--overwrite")
    assert "SRJet: dropped from 1 of the friends" in done.stdout
    assert collections_of("out/a_sr.root") == {"SRElectron"}
    assert sr.apply(file, ELECTRON, "out", overwrite=True)[0].status == "up to date"


def test_a_retrained_model_replaces_its_own_collection_alone(caplog):
    file = source("a.root")
    before = read(sr.apply(file, [JET, ELECTRON], "out")[0].output)
    after = read(sr.apply(file, OTHER_JET, "out")[0].output)
    assert_same(after, only(before, "SRElectron_*") | read(sr.apply(file, OTHER_JET, "alone")[0].output))
    assert "SRJet came from another model or layout" in caplog.text


def test_each_collection_remembers_its_own_layout():
    file = source("a.root")
    layout = text("scaled.toml", 'extends = "replay"\n[jet.online]\npt = "HLTJet_pt * 1.1"')
    scaled = read(sr.apply(file, JET, "out", layout=layout)[0].output)
    assert_same(read(sr.apply(file, ELECTRON, "out")[0].output), scaled)
    assert sr.apply(file, JET, "out", layout=layout)[0].status == "up to date"
    assert_right(read(sr.apply(file, JET, "out")[0].output), range(12), "SRJet", "SRElectron")


def test_collections_of_another_tree_are_not_mixed_in():
    with uproot.recreate("a.root") as file:
        for tree, rows in (("Events", range(12)), ("Other", range(12, 24))):
            events = {name: ak.to_packed(values) for name, values in some_events(rows).items()}
            file.mktree(tree, {name: values.type.content for name, values in events.items()}).extend(events)
    friend = sr.apply("a.root", JET, "out")[0].output
    with pytest.raises(sr.ApplyError, match="has the events of the tree Events"):
        sr.apply("a.root", ELECTRON, "out", layout=text("other.toml", 'extends = "replay"\ntree = "Other"'))
    assert collections_of(friend) == {"SRJet"}


@pytest.mark.parametrize(
    ("friend", "model", "replaced"),
    [
        ("objects_sr.root", JET, ["SRJet_*"]),
        ("objects_sr.parquet", JET, ["SRJet_*"]),
        ("ecal_sr.root", "Mustache=mustache_run2", ["Mustache*"]),
    ],
)
def test_a_released_friend_keeps_its_other_collections(friend, model, replaced):
    file = shutil.copy(RELEASED / f"{friend.partition('_')[0]}.root", ".")
    shutil.copytree(RELEASED / "friends", "out")
    before = branches_of(f"out/{friend}")
    apply = functools.partial(sr.apply, file, model, "out", format=friend.partition(".")[2])
    # It has no checksum of its source, so it cannot be known to be up to date.
    assert [apply()[0].status for _ in range(2)] == ["written", "up to date"]
    after = branches_of(f"out/{friend}")
    assert after.keys() == before.keys()
    assert_same(after, {name: before[name] for name in before.keys() - only(before, *replaced).keys()})


def test_collections_that_must_line_up_are_not_separated():
    chain = [RELEASED / "models" / name for name in ("supercluster", "ecal_energy")]
    before = read(sr.apply(ECAL, chain, "out")[0].output)
    assert_same(read(sr.apply(ECAL, "Old=mustache", "out")[0].output), before)
    with pytest.raises(sr.ApplyError, match="SRShower would no longer line up with those of SRSuperCluster"):
        sr.apply(ECAL, "mustache", "out")
    with pytest.raises(sr.ApplyError, match="already has OldCluster"):
        sr.apply(ECAL, "OldCluster=mustache", "out")
    (outcome,) = sr.apply(ECAL, "mustache", "out", overwrite=True)
    assert collections_of(outcome.output) == {
        "SRSuperCluster",
        "SRCluster",
    }


def test_kept_collections_are_copied_a_chunk_at_a_time(monkeypatch):
    file = write("a.root", some_events(np.arange(3000) % 40))
    sr.apply(file, JET, "out", chunk_events=1000)
    read_chunks, entries = Source._chunks, []

    def recording(source, names, size):
        for chunk in read_chunks(source, names, size):
            entries.extend([chunk.size] if "SRJet_pt" in names else [])
            yield chunk

    monkeypatch.setattr(Source, "_chunks", recording)
    sr.apply(file, ELECTRON, "out", chunk_events=1000)
    assert sum(entries) >= 3000
    assert max(entries) <= 1000


def write_with_middle(path, scale):
    """An uncompressed file whose first and last 64 kB do not depend on `scale`."""
    events = some_events(range(40))
    events["HLTJet_pt"] = ak.values_astype(events["HLTJet_pt"] * scale, np.float32)
    padding = ak.Array(np.zeros((40, 1000)))
    table = ak.to_arrow_table(ak.Array({"before": padding, **events, "after": padding}), extensionarray=False)
    Path(path).parent.mkdir(exist_ok=True)
    pq.write_table(table, path, compression="none", use_dictionary=False, write_statistics=False)
    return Path(path).read_bytes()


def test_a_source_that_is_rewritten_in_the_middle_is_corrected_again(caplog):
    old = write_with_middle("a.parquet", 1)
    sr.apply("a.parquet", [JET, ELECTRON], "out")
    new = write_with_middle("a.parquet", 1.25)
    assert (len(old), old[: 2**16], old[-(2**16) :]) == (len(new), new[: 2**16], new[-(2**16) :])
    with pytest.raises(sr.DataError, match="is not a friend of"):
        sr.read_with_friend("a.parquet", "out")
    (outcome,) = sr.apply("a.parquet", JET, "out")
    assert (outcome.status, outcome.dropped) == ("written", ["SRElectron"])
    assert "has changed since its friend was written. The new one no longer has SRElectron" in caplog.text
    assert_same(read(outcome.output), read(sr.apply("a.parquet", JET, "fresh")[0].output))


def test_namesakes_that_differ_only_in_the_middle_each_get_a_friend():
    write_with_middle("0000/a.parquet", 1)
    write_with_middle("0001/a.parquet", 1.25)
    for folder in ("0000", "0001"):
        assert sr.apply(f"{folder}/a.parquet", JET, "out")[0].status == "written"
    low, high = (ak.sum(sr.read_with_friend(f"{n}/a.parquet", "out", []).SRJet_pt) for n in ("0000", "0001"))
    assert high > 1.1 * low


@FORMATS
def test_a_friend_with_one_changed_byte_anywhere_is_not_read(kind):
    file = source("a.root")
    friend = sr.apply(file, JET, "out", format=kind)[0].output
    size = friend.stat().st_size
    for position in [0, size - 1, *np.random.default_rng(0).integers(size, size=25)]:
        flip_byte(friend, position)
        with pytest.raises(sr.DataError, match="damaged"):
            sr.read_with_friend(file, "out")
        flip_byte(friend, position)


DAMAGE = {
    "a changed byte": lambda data: data[: len(data) // 2] + b"\xa5" + data[len(data) // 2 + 1 :],
    "a lost end": lambda data: data[: len(data) // 3],
    "a zeroed start": lambda data: bytes(4096) + data[4096:],
}


@FORMATS
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_friend_is_written_again_and_what_it_lost_is_counted(kind, damage, caplog):
    file = source("a.root", range(40))
    friend = sr.apply(file, [JET, MET], "out", format=kind)[0].output
    friend.write_bytes(DAMAGE[damage](friend.read_bytes()))
    (outcome,) = sr.apply(file, JET, "out", format=kind)
    assert (outcome.output, outcome.status, outcome.dropped) == (friend, "written", ["SRMET"])
    assert "was damaged or edited. The new one no longer has SRMET" in caplog.text
    assert_right(branches_of(friend), range(40), "SRJet")


def test_a_friend_is_checked_and_read_over_http():
    file = source("a.root")
    friend = sr.apply(file, JET, "out")[0].output
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=friend.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{friend.name}"
        try:
            assert_right(sr.read_with_friend(file, url), range(12), "SRJet")
            flip_byte(friend, friend.stat().st_size // 2)
            with pytest.raises(sr.DataError, match="checksum does not match"):
                sr.read_with_friend(file, url)
        finally:
            server.shutdown()


def test_a_collection_that_would_hide_the_sources_own_branches_is_not_read():
    file = write("a.root", some_events(np.arange(40)))
    sr.apply(file, f"HLTJet={JET}", "out")
    with pytest.raises(sr.DataError, match="both have the branch HLTJet_pt"):
        sr.read_with_friend(file, "out", ["HLTJet_pt"])
