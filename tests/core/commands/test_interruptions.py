"""Killed processes, lost workers and full disks."""

import shutil
from pathlib import Path

import awkward as ak
import psutil
import pytest

import scouting_sr as sr
from support.command import sr_command, start, wait_for
from support.files import assert_agree, assert_same_pairs, collection, model_json, read


@pytest.fixture
def copies(data):
    Path("in").mkdir()
    return [shutil.copy(data, f"in/{number}.root") for number in range(6)]


def visible():
    return sorted(path for path in Path("out").glob("*") if not path.name.startswith("."))


def assert_complete(run, data):
    """Every file under a final name is a whole friend with the right values."""
    expected = read(sr.apply(data, run, "expected")[0].output)
    for path in visible():
        assert ak.array_equal(read(path)["event"], expected["event"])
        assert_agree(run, collection(read(path), "SRJet"), collection(expected, "SRJet"))


def test_apply_killed_part_way(copies, jet_run, data):
    command = ("apply", "in", "--model", jet_run, "--out", "out", "--chunk-events", 100)
    with start(*command) as process:
        wait_for(lambda: visible() and any(Path("out").glob(".*.partial")), process)
        process.kill()
    done = len(visible())
    assert 0 < done < 6
    assert_complete(jet_run, data)
    assert f"{done} up to date, {6 - done} written" in sr_command(*command).stdout
    assert len(list(Path("out").iterdir())) == 6
    assert_complete(jet_run, data)


def test_training_killed_part_way_resumes_to_the_same_model(data, jet_run):
    command = ("run", "--object", "jet", data, "--out", "run", "--epochs", 12, "--device", "cpu")
    with start(*command) as process:
        wait_for(Path("run/checkpoint.safetensors").exists, process)
        process.kill()
    assert not Path("run/model").exists()
    assert "Resuming the interrupted training" in sr_command(*command).stderr
    assert model_json("run")["checksum"] == model_json(jet_run)["checksum"]
    assert not Path("run/checkpoint.safetensors").exists()


def test_a_dask_worker_killed_part_way_and_nothing_listens_beyond_loopback(copies, jet_run, data):
    with start("apply", "in", "--model", jet_run, "--out", "out", "--workers", 2, "--chunk-events", 100) as process:
        wait_for(lambda: any(Path("out").glob(".*.partial")), process)
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        listening = {
            c.laddr.ip for member in family for c in member.net_connections() if c.status == psutil.CONN_LISTEN
        }

        def busy():
            return [
                member for member in family[1:] if any(file.path.endswith(".partial") for file in member.open_files())
            ]

        wait_for(lambda: [member.kill() for member in busy()[:1]], process)
    assert listening == {"127.0.0.1"}
    assert process.returncode == 0
    assert len(list(Path("out").iterdir())) == 6
    assert_complete(jet_run, data)


def test_prepare_on_somebody_elses_cluster(data, jet_run):
    from distributed import LocalCluster

    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, **addresses) as cluster:
        assert_same_pairs(jet_run, sr.prepare("jet", data, scheduler=cluster.scheduler_address))
        with pytest.raises(sr.DataError, match="neither a ROOT nor a Parquet"):
            sr.prepare("jet", __file__, scheduler=cluster.scheduler_address, out="bad")
        assert cluster.status.name == "running"


@pytest.mark.parametrize("kind", ["root", "parquet"])
def test_a_full_disk_in_apply(data, jet_run, kind):
    command = ("apply", data, "--model", jet_run, "--out", "out", "--format", kind)
    assert "cannot be written" in sr_command(*command, status=1, largest_file=60_000).stderr
    assert not list(Path("out").iterdir())
    sr_command(*command)
    assert len(sr.read_with_friend(data, "out", "event")) == 3000


def test_a_full_disk_in_prepare_and_train(data, jet_run):
    for command in (
        ("prepare", "--object", "jet", data, "--out", "run"),
        ("train", "run", "--epochs", 12, "--device", "cpu"),
    ):
        before = set(Path().glob("run/*"))
        assert "cannot be written" in sr_command(*command, status=1, largest_file=200_000).stderr
        assert set(Path().glob("run/*")) == before
        sr_command(*command)
    assert model_json("run")["checksums"] == model_json(jet_run)["checksums"]
