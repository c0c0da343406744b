"""The same events give the same pairs, however they are stored and named."""

import functools
import http.server
import os
import re
import threading
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot

import scouting_sr as sr
from support import files
from support.files import IDS, OFFLINE, assert_same_pairs, cut_flow, manifest, only, pairs, take, text, without, write


@pytest.fixture
def reference(events):
    return sr.prepare("jet", write("plain.root", events), out="reference")


def test_pairs_are_those_of_a_loop(events, reference):
    expected = []
    for event in ak.Array(only(events, "HLTJet_*", "Jet_*")).tolist():
        online, offline = (
            list(zip(*(event[f"{c}_{f}"] for f in ("pt", "eta", "phi")), strict=True)) for c in ("HLTJet", "Jet")
        )
        close = [
            (np.hypot(a[1] - b[1], np.angle(np.exp(1j * (a[2] - b[2])))), a[0], b[0]) for a in online for b in offline
        ]
        expected += [(a, b) for d, a, b in close if d < 0.4]
    found = pairs(reference)
    assert sorted(zip(found["pt"].tolist(), found["label.pt"].tolist(), strict=True)) == sorted(expected)
    flow = cut_flow(reference)["objects"]
    assert flow["online rows"] - flow.get("with no offline match", 0) == len(expected)


@pytest.mark.parametrize("writer", [files.write_rntuple, files.write_parquet, functools.partial(write, basket=7)])
def test_other_containers(events, reference, writer):
    assert_same_pairs(reference, sr.prepare("jet", writer("other.dat", events), out="other"))


@pytest.mark.parametrize("writer", [files.write_rntuple, files.write_parquet])
def test_collections_stored_as_records(events, reference, writer):
    jets = ak.zip({name.removeprefix("HLTJet_"): values for name, values in only(events, "HLTJet_*").items()})
    path = writer("records.dat", without(events, "HLTJet_*") | {"HLTJet": jets})
    assert_same_pairs(reference, sr.prepare("jet", path, out="other"))


@pytest.mark.parametrize("writer", [write, files.write_rntuple, files.write_parquet])
def test_a_misspelt_branch_is_the_same_error_everywhere(events, writer):
    layout = text("l.toml", 'extends = "replay"\n[jet.online]\nmass = "HLTJet_mas"')
    with pytest.raises(sr.DataError, match=r"f\.dat has no branch HLTJet_mas.*Did you mean 'HLTJet_mass'"):
        sr.prepare("jet", writer("f.dat", events), layout=layout)


@pytest.mark.parametrize("chunk", [7, 64])
def test_chunks_and_file_order_do_not_matter(events, reference, chunk):
    order = np.random.default_rng(0).permutation(400)
    names = [write(f"{name}.root", take(events, rows)) for name, rows in zip("ba", np.split(order, [90]), strict=True)]
    assert_same_pairs(reference, sr.prepare("jet", names, out="other", config=sr.Config(data={"chunk_events": chunk})))


def test_shuffled_online_and_offline_files(events, reference):
    rng = np.random.default_rng(0)
    for side, branches in (("on", without(events, *OFFLINE)), ("off", only(events, *IDS, *OFFLINE))):
        for number, rows in enumerate(np.array_split(rng.permutation(400), 3)):
            write(f"{side}/{number}.root", take(branches, rows))
    config = sr.Config(data={"chunk_events": 50})
    assert_same_pairs(reference, sr.prepare("jet", "on", offline="off/*.root", out="other", config=config))


def test_renamed_and_in_mev(events, reference):
    in_mev = ("pt", "mass")
    renamed = {f"my{name}": values * 1000 if name.endswith(in_mev) else values for name, values in events.items()}
    lines = ['tree = "ntuple/events"']
    for key, (section, *_) in manifest(reference)["origin"]["layout"]["sections"].items():
        if "." not in key or key.startswith("jet."):
            lines.append(f"[{key}]")
            for field, entry in section["entries"].items():
                expression = re.sub(r"\b(HLT|Jet_|timestamp|run|lumi|event)", r"my\1", entry["alternatives"][0])
                lines.append(f'{field} = "{expression}{" / 1000" * (field in in_mev)}"')
    path, layout = write("mev.root", renamed, "ntuple/events"), text("l.toml", "\n".join(lines))
    assert_same_pairs(reference, sr.prepare("jet", path, layout=layout, out="other"), rtol=2e-7)


@pytest.mark.parametrize(
    "name", ["a b.root", "a[1].root", "a:b.root:Events", "ü%20#?*.ROOT", "x::y.root", "@a.root", "~a", "a\udcff.root"]
)
def test_any_legal_file_name(events, reference, name):
    write(name, events)
    assert_same_pairs(reference, sr.prepare("jet", name, out="other"))


def test_a_file_counts_once_however_it_is_listed(events, reference, caplog):
    write("folder/deep/a.ROOT", events)
    Path("link.root").symlink_to("folder/deep/a.ROOT")
    Path("folder/list.txt").write_bytes(b'\xef\xbb\xbf# files\r\n\r\n "deep/a.ROOT" \r\n')
    run = sr.prepare("jet", ["folder", "link.root", "folder/**/*.ROOT", "@folder/list.txt"], out="other")
    assert cut_flow(run)["events"] == {"events read": 400}
    assert "3 of the files were listed again" in caplog.text


def test_a_pattern_that_matches_nothing_is_an_error(data):
    with pytest.raises(sr.DataError, match=r"nothing\*\.root matches no file"):
        sr.prepare("jet", [data, "nothing*.root"])


class Whole(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Ranges(Whole):
    def do_GET(self):
        if "Range" not in self.headers:
            return super().do_GET()
        content = Path(self.translate_path(self.path)).read_bytes()
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        part = content[first : last + 1]
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first}-{first + len(part) - 1}/{len(content)}")
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        return self.wfile.write(part)


@pytest.mark.parametrize("handler", [Whole, Ranges])
def test_urls(events, reference, handler):
    files.write_parquet("plain.parquet", events)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(handler, directory=os.curdir)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            address = f"http://127.0.0.1:{server.server_port}"
            for kind in ("root", "parquet"):
                assert_same_pairs(reference, sr.prepare("jet", f"{address}/plain.{kind}", out=kind))
            with pytest.raises(sr.DataError, match=r"absent\.root does not exist"):
                sr.prepare("jet", f"{address}/absent.root")
        finally:
            server.shutdown()


@pytest.mark.parametrize("name", ["a.root", "n.root", "z.root"])
@pytest.mark.parametrize("branches", [True, False])
def test_files_without_events_are_skipped_and_counted(events, reference, name, branches):
    empty = write(name, take(events, slice(0)) if branches else {})
    assert uproot.open(empty)["Events"].num_entries == 0
    parts = [write("m.root", take(events, slice(200))), write("p.root", take(events, slice(200, None)))]
    run = sr.prepare("jet", [empty, *parts], out="other")
    assert_same_pairs(reference, run)
    assert any(f"{name} has no events" in note for note in manifest(run)["notes"])
    with pytest.raises(sr.DataError, match="has no events"):
        sr.prepare("jet", empty)
