"""ROOT and coffea, where they are installed."""

import shutil
import subprocess

import awkward as ak
import numpy as np
import pytest

import scouting_sr as sr
from support import nano
from support.files import assert_agree, assert_same_pairs, collection, flat, only, read, text, write

needs_root = pytest.mark.skipif(not shutil.which("root"), reason="ROOT is not on the PATH")


def root(code):
    text("macro.C", "void macro() {" + code + "}")
    return subprocess.run(["root", "-l", "-b", "-q", "macro.C"], capture_output=True, text=True, check=True).stdout


@needs_root
def test_root_reads_a_friend(events, jet_run):
    written = read(sr.apply(write("a.root", events), jet_run, "out", chunk_events=70)[0].output)
    printed = root("""
        auto tree = TFile::Open("a.root")->Get<TTree>("Events");
        tree->AddFriend("sr=Events", "out/a_sr.root");
        ROOT::RDataFrame(*tree).Foreach(
            [](ULong64_t event, ROOT::RVecF &online, ROOT::RVecF &pt, ROOT::RVecB &done, ROOT::RVec<UChar_t> &flags) {
                for (size_t i = 0; i < pt.size(); i++)
                    printf("= %llu %.9g %.9g %d %d\\n", event, online.at(i), pt[i], done[i], flags[i]);
            }, {"sr.event", "HLTJet_pt", "SRJet_pt", "SRJet_corrected", "SRJet_flags"});
        printf("drawn %lld\\n", tree->Draw("SRJet_pt", "SRJet_pt > HLTJet_pt", "goff"));
    """)
    rows = np.array([line.split()[1:] for line in printed.splitlines() if line.startswith("=")], float)
    columns = ak.broadcast_arrays(
        events["event"], events["HLTJet_pt"], *(written[f"SRJet_{n}"] for n in ("pt", "corrected", "flags"))
    )
    np.testing.assert_allclose(rows, np.column_stack([flat(column) for column in columns]), rtol=1e-8)
    assert f"drawn {ak.sum(written['SRJet_pt'] > events['HLTJet_pt'])}" in printed


@needs_root
def test_vectors_written_by_root(events):
    branches = only(events, "HLTJet_*", "Jet_*", "run", "event")
    plain = write("plain.root", branches)
    vectors = "".join(f'.Redefine("{n}", "std::vector<double>({n}.begin(), {n}.end())")' for n in branches if "_" in n)
    names = ", ".join(f'"{name}"' for name in branches)
    root(
        f'ROOT::RDataFrame("Events", "plain.root"){vectors}.Snapshot("Events", "vectors.root", '
        f"std::vector<std::string>{{{names}}});"
    )
    assert {field.type for field in sr.validate("vectors.root", "jet").files[0].fields} >= {"std::vector<double>"}
    assert_same_pairs(sr.prepare("jet", plain), sr.prepare("jet", "vectors.root", out="vectors"), tables=["objects"])


@pytest.mark.filterwarnings("ignore")
def test_coffea_reads_a_friend_and_its_events_can_be_corrected(data):
    nanoevents = pytest.importorskip("coffea.nanoevents")
    events = read(data, 1500)
    branches = nano.scouting(events) | nano.offline(events)
    counters = {f"n{name.split('_')[0]}": ak.num(values) for name, values in branches.items() if values.ndim == 2}
    run = sr.train(sr.prepare("jet", write("a.root", branches | counters)), epochs=4)
    expected = collection(read(sr.apply("a.root", run, "out")[0].output), "SRJet")

    def load(path):
        return nanoevents.NanoEventsFactory.from_root({path: "Events"}, schemaclass=nanoevents.NanoAODSchema).events()

    jets = load("out/a_sr.root").SRJet
    assert all(np.array_equal(flat(jets[field]), values) for field, values in expected.items())
    corrected = sr.load(run).correct(load("a.root"))
    assert_agree(run, {field: flat(corrected[field]) for field in corrected.fields}, expected)
