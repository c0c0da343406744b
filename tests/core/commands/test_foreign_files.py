"""No command replaces a file that it did not write."""

import json
import shutil
from pathlib import Path

import pytest

import scouting_sr as sr
from support.files import read, text
from support.friends import JET, RELEASED, source

IDENTIFIER = RELEASED / "models" / "muon_id"


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("content", [b"my notes", b"root" + bytes(200), b"PAR1 and no more"])
def test_apply_leaves_an_unreadable_file_under_a_friends_name(content):
    Path("out").mkdir()
    Path("out/a_sr.root").write_bytes(content)
    with pytest.raises(sr.ApplyError, match="was not written by sr apply"):
        sr.apply(source("a.root"), JET, "out")
    with pytest.raises(sr.ApplyError, match="was not written by sr apply"):
        sr.apply("a.root", JET, "out", overwrite=True)
    assert contents("out") == {"a_sr.root": content}


def test_apply_writes_an_emptied_friend_again():
    (first,) = sr.apply(source("a.root"), JET, "out")
    first.output.write_bytes(b"")
    (second,) = sr.apply("a.root", JET, "out")
    assert (second.status, second.output) == ("written", first.output)
    assert len(sr.read_with_friend("a.root", "out")) == first.events


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """The export of a classifier, which has other files than that of a regressor."""
    return sr.export(IDENTIFIER, tmp_path_factory.mktemp("exported")).parent


@pytest.mark.parametrize("name", ["model.onnx", "description.json", "reference.json", "scale_uncertainty.json"])
@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("beside_an_export", [False, True])
def test_export_leaves_a_file_that_it_did_not_write(exported, name, overwrite, beside_an_export):
    if beside_an_export:
        shutil.copytree(exported, "out")
    Path("out").mkdir(exist_ok=True)
    text(f"out/{name}", '{"mine": 1}')
    before = contents("out")
    with pytest.raises(sr.UsageError, match=f"{name} was not written by sr export"):
        sr.export(JET, "out", overwrite=overwrite)
    assert contents("out") == before


@pytest.mark.parametrize("released", [False, True])
def test_export_replaces_the_whole_of_an_earlier_export(exported, released):
    shutil.copytree(exported, "out")
    if released:  # Version 0.1.0 wrote the same files, but no list of them.
        description = json.loads(Path("out/description.json").read_text())
        description.pop("files", None)
        text("out/description.json", json.dumps(description))
    text("out/mine.h", "// My own header")
    sr.export(RELEASED / "models" / "electron_id", "out", overwrite=True)
    expected = {"model.onnx", "description.json", "reference.json", "allen.json", "electron_id.h", "mine.h"}
    assert contents("out").keys() == expected


def test_simulate_replaces_only_a_simulation():
    for path in (text("notes.root", "my notes"), source("data.root")):
        before = path.read_bytes()
        with pytest.raises(sr.UsageError, match="was not written by sr simulate"):
            sr.simulate("jet", path, events=3, overwrite=True)
        assert path.read_bytes() == before
    for released in ("objects.root", "ecal.root", "muon_id.root"):
        path = shutil.copy(RELEASED / released, ".")
        assert len(read(sr.simulate("jet", path, events=3, overwrite=True))["event"]) == 3


@pytest.mark.parametrize("name", ["figures/mine.pdf", "exports/mine.txt", "model/README.md", "report.html"])
def test_a_run_leaves_the_users_files_among_its_own(name):
    shutil.copytree(RELEASED.parent / "run", "run")
    sr.train("run", epochs=0, overwrite=True)
    Path("run", name).parent.mkdir(exist_ok=True)
    text(Path("run", name), "mine")
    before = contents("run")
    with pytest.raises(sr.UsageError, match=f"{name} was not written by this run"):
        sr.train("run", epochs=0, overwrite=True)
    assert contents("run") == before


def test_scratch_folders_spare_the_users_hidden_folders():
    names = [f"run/{folder}/mine" for folder in (".building", ".simulated", ".pending-review")]
    for name in names:
        Path(name).parent.mkdir(parents=True)
        text(name, "mine")
    sr.prepare("jet", out="run", config=sr.Config(simulation={"events": 300}))
    assert all(Path(name).exists() for name in names)


@pytest.mark.parametrize("url", ["root://127.0.0.1:1//store/out", Path("root://127.0.0.1:1//store/out")])
def test_options_that_cannot_take_a_url_refuse_one(url):
    file = source("a.root")
    for command in (
        lambda: sr.export(JET, url),
        lambda: sr.export(url, "out"),
        lambda: sr.simulate("jet", url, events=3),
        lambda: sr.apply(file, url, "out"),
        lambda: sr.apply(file, f"Name={url}", "out"),
        lambda: sr.prepare("jet", file, out=url),
    ):
        with pytest.raises(sr.UsageError, match="cannot take a URL"):
            command()
    assert list(Path().iterdir()) == [file]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("http://127.0.0.1:1/out", "over http://"),
        ("root://127.0.0.1:1/out", "two slashes"),
        (Path("root://127.0.0.1:1//out"), "lost a slash"),
    ],
)
def test_apply_refuses_a_url_that_it_cannot_write_to(url, message):
    file = source("a.root")
    with pytest.raises(sr.UsageError, match=message):
        sr.apply(file, JET, url)
    assert list(Path().iterdir()) == [file]
