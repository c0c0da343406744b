"""Users' own layouts."""

import contextlib
import json
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import scouting_sr as sr
from support.files import assert_same_pairs, cut_flow, flat, manifest, pairs, take, text, write

MINIMAL = """
[jet.online]
pt = "hjet_pt"
eta = "hjet_eta"
phi = "hjet_phi"
[jet.offline]
pt = "ojet_pt"
eta = "ojet_eta"
phi = "ojet_phi"
"""
IDENTIFIED = MINIMAL + '[event]\nrun = "runNumber"\nnumber = "eventNumber"\n'


@pytest.fixture
def ntuple(events):
    fields = ("pt", "eta", "phi", "mass")
    branches = {
        f"{new}_{f}": events[f"{old}_{f}"] for old, new in (("HLTJet", "hjet"), ("Jet", "ojet")) for f in fields
    }
    return branches | {
        "runNumber": events["run"],
        "eventNumber": events["event"],
        "fixedGridRhoFastjetAll": events["HLT_rho"],
    }


def prepare(branches, layout, out="run"):
    return sr.prepare("jet", write("ntuple.root", branches, "ntuple/events"), layout=text("l.toml", layout), out=out)


def test_pt_eta_and_phi_are_enough(ntuple):
    run = sr.train(prepare(ntuple, MINIMAL), epochs=2)
    corrected = sr.load(run).correct(ak.Array({name: ntuple[name] for name in ("hjet_pt", "hjet_eta", "hjet_phi")}))
    assert corrected.fields == ["pt", "eta", "phi", "ptErr", "etaErr", "phiErr", "matchProb", "corrected", "flags"]
    assert any("no particle cloud" in note for note in manifest(run)["notes"])


def test_where_extra_constants_and_reductions(ntuple):
    layout = MINIMAL.replace("[jet.offline]", 'where = "hjet_pt > cut"\n[jet.offline]')
    layout += (
        '[constants]\ncut = 30\n[jet.extra]\nshare = "hjet_pt / sum(hjet_pt)"\nlead = "first(hjet_pt, 0)"\nn = '
        '"count(hjet_pt)"'
    )
    run = prepare(ntuple, layout)
    found, jets = pairs(run), ntuple["hjet_pt"]
    assert cut_flow(run)["objects"]["not of this type (the layout's where)"] == ak.sum(jets <= 30)
    of_event = jets[found["meta.entry"]]
    np.testing.assert_allclose(found["share"], found["pt"] / flat(ak.sum(of_event, axis=1)), rtol=1e-6)
    assert np.array_equal(found["lead"], flat(of_event[:, 0]))
    assert np.array_equal(found["n"], flat(ak.num(of_event)))


def test_small_integers_do_not_wrap(ntuple):
    hits = ak.full_like(ntuple["hjet_pt"], 200, dtype="u1")
    assert set(
        pairs(prepare(ntuple | {"hjet_hits": hits}, MINIMAL + '[jet.extra]\nx = "hjet_hits + hjet_hits"'))["x"]
    ) == {400}


def test_fixed_size_arrays(ntuple):
    padded = {
        n: ak.to_numpy(ak.fill_none(ak.pad_none(v, 10, clip=True), -999)) if v.ndim == 2 else v
        for n, v in ntuple.items()
    }
    padded |= {"nh": ak.num(ntuple["hjet_pt"]), "no": ak.num(ntuple["ojet_pt"])}
    layout = IDENTIFIED.replace('"hjet_phi"', '"hjet_phi"\nwhere = "row_index < nh"').replace(
        '"ojet_phi"', '"ojet_phi"\nwhere = "row_index < no"'
    )
    assert_same_pairs(prepare(padded, layout, "padded"), prepare(ntuple, IDENTIFIED), tables=["objects"])


def test_one_object_per_entry_keeps_every_object_and_its_event_together(ntuple):
    jagged = pairs(prepare(ntuple, IDENTIFIED, "jagged"))
    rows = {
        f"{side}jet_{f}": jagged[prefix + f]
        for side, prefix in (("h", ""), ("o", "label."))
        for f in ("pt", "eta", "phi")
    }
    rows |= {"runNumber": jagged["meta.run"], "eventNumber": jagged["meta.number"]}
    run = prepare(take(rows, np.r_[: len(jagged["pt"]), :10]), IDENTIFIED)
    assert cut_flow(run)["events"]["duplicates"] == 10
    for name in ("pt", "label.pt", "split"):
        assert np.array_equal(pairs(run)[name], jagged[name])


def test_letter_case_line_ends_and_a_byte_order_mark(ntuple):
    clean = prepare(ntuple, MINIMAL, "clean")
    typed = 'TREE = "ntuple/events"' + MINIMAL.replace("[jet.online]", "[Jet.Online]").replace("pt =", "PT =")
    Path("My Layout.TOML").write_bytes(typed.replace("\n", "\r\n").encode("utf-8-sig"))
    assert_same_pairs(clean, sr.prepare("JET", "ntuple.root", layout="My Layout.TOML"), tables=["objects"])


@pytest.mark.parametrize(
    "addition",
    [
        '[jet.extra]\nx = "ojet_pt"',
        '[jet.extra]\nx = "sum(ojet_mass)"',
        '[event]\nrho = "fixedGridRhoFastjetAll"',
        '[event]\nnTracks = "nojet_pt * 0 + count(ojet_eta)"',
        '[candidates]\npt = "ojet_pt"\neta = "ojet_eta"\nphi = "ojet_phi"',
    ],
)
def test_an_input_that_reads_an_offline_branch_is_refused(ntuple, addition):
    with pytest.raises(sr.UsageError, match="an offline branch"):
        prepare(ntuple, MINIMAL + addition)


def test_an_online_cut_on_an_offline_branch_is_refused_and_an_event_cut_is_not(ntuple):
    with pytest.raises(sr.UsageError, match="where reads ojet_pt, an offline branch"):
        prepare(ntuple, MINIMAL.replace("[jet.offline]", 'where = "count(ojet_pt) > 1"\n[jet.offline]'))
    run = prepare(ntuple, MINIMAL + '[event]\nwhere = "count(ojet_pt) > 1"')
    assert cut_flow(run)["events"]["failing the event's where"] == ak.sum(ak.num(ntuple["ojet_pt"]) < 2)


def test_a_branch_can_be_declared_online(ntuple):
    layout = 'online_branches = ["fixedGridRhoFastjetAll"]' + MINIMAL + '[event]\nrho = "fixedGridRhoFastjetAll"'
    assert "rho" in pairs(prepare(ntuple, layout))


def test_separate_files_may_use_the_same_names(events):
    online = {
        name.removeprefix("HLT"): events[name]
        for name in ("HLTJet_pt", "HLTJet_eta", "HLTJet_phi", "HLTJet_mass", "run", "event")
    }
    layout = text(
        "l.toml",
        MINIMAL.replace("hjet", "Jet").replace("ojet", "Jet")
        + '[event]\nrun = "run"\nnumber = "event"\n[jet.extra]\nm = "Jet_mass"',
    )
    found = pairs(sr.prepare("jet", write("on.root", online), offline=write("off.root", events), layout=layout))
    assert 0 < np.median(np.abs(found["pt"] / found["label.pt"] - 1)) < 0.2
    with pytest.raises(sr.UsageError, match="an offline branch"):
        sr.prepare("jet", "off.root", layout=layout, out="leak")


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (MINIMAL.replace("[jet.online]", "[jet.onlin]"), r"\[jet.onlin\] is no section. Did you mean 'jet.online'"),
        (MINIMAL.replace("[jet.online]", "[jets.online]"), "no known object type. Did you mean 'jet'"),
        (MINIMAL + '[candidate]\npt = "x"', "Did you mean 'candidates'"),
        (MINIMAL + 'mas = "ojet_mass"', "no field 'mas'. Did you mean 'mass'"),
        (MINIMAL.replace('phi = "hjet_phi"', ""), "does not give phi"),
        (MINIMAL + "mass = 3", "must be an expression in quotes"),
        (MINIMAL + 'mass = "ojet_mass +"', r"l.toml, \[jet.offline\] mass: .* cannot be parsed"),
        (MINIMAL + '[jet.extra]\npt = "hjet_mass"', "cannot have an entry named 'pt'"),
        ('extends = "other.toml"', "no built-in layout 'other.toml'"),
        ('tre = "x"', "unknown key 'tre'. Did you mean 'tree'"),
        ("[jet.online\n", "not valid TOML"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("#" * (2 << 20), "larger than the limit"),
    ],
    ids=range(13),
)
def test_mistakes_in_a_layout(ntuple, layout, message):
    with pytest.raises(sr.UsageError, match=message):
        prepare(ntuple, layout)


def test_fields_from_different_collections_are_refused(ntuple):
    with pytest.raises(sr.DataError, match="other and hjet_pt differ in length"):
        prepare(ntuple | {"other": ntuple["hjet_pt"][:, :1]}, MINIMAL + '[jet.extra]\nx = "other"')


def test_too_many_rows_in_an_event_are_refused(ntuple):
    huge = ak.unflatten(np.ones(100_001, "f4"), [100_001] + [0] * 399)
    with pytest.raises(sr.DataError, match="100,001 values in one entry; the limit is 100,000"):
        prepare(ntuple | dict.fromkeys(["hjet_pt", "hjet_eta", "hjet_phi"], huge), MINIMAL)


@pytest.mark.parametrize(
    "names", [("hjet_{}", "ojet_{}"), ("jet_{}_hlt", "jet_{}_off"), ('scout "Jet" {}', "reco-Jet.{}")]
)
def test_the_starter_layout_works_as_printed(ntuple, names):
    branches = {
        name.format(f): ntuple[f"{old}_{f}"]
        for old, name in zip(("hjet", "ojet"), names, strict=True)
        for f in ("pt", "eta", "phi", "mass")
    }
    path = write("unknown.root", branches | {"eventNumber": ntuple["eventNumber"]}, "folder/tree")
    with pytest.raises(sr.DataError, match="The nearest is") as caught:
        sr.prepare("jet", path)
    found = pairs(sr.prepare("jet", path, layout=text("layout.toml", caught.value.remedy.split("\n\n")[1])))
    assert set(found["mass"]) <= set(flat(ntuple["hjet_mass"]))
    assert set(found["label.mass"]) <= set(flat(ntuple["ojet_mass"]))


KEYS = st.sampled_from(
    [
        "jet",
        "Jet",
        "online",
        "offline",
        "extra",
        "event",
        "candidates",
        "constants",
        "pt",
        "eta",
        "mass",
        "run",
        "weight",
        "where",
        "collection",
        "tree",
        "extends",
        "match_radius",
    ]
)
LEAVES = st.sampled_from(
    ["hjet_pt", "ojet_pt", "runNumber", "replay", "", "1", "pi", "$", "count(1)", "sum(hjet_pt) >> 1", "missing"]
)
VALUES = st.recursive(
    LEAVES | st.booleans() | st.integers(-1, 2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(inner)}" for key, inner in value.items()) + "}"
    return "[" + ", ".join(map(toml, value)) + "]" if isinstance(value, list) else json.dumps(value)


@settings(max_examples=250, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.lists(KEYS, min_size=1, max_size=3), VALUES), min_size=1, max_size=2))
def test_any_layout_gives_a_report_or_a_message(ntuple, changes):
    document = {
        "jet": {
            side: {f: f"{c}_{f}" for f in ("pt", "eta", "phi")} for side, c in (("online", "hjet"), ("offline", "ojet"))
        }
    }
    for keys, value in changes:
        table = document
        for key in keys[:-1]:
            table[key] = table = dict(table[key]) if isinstance(table.get(key), dict) else {}
        table[keys[-1]] = value
    if not Path("fuzz.root").exists():
        write("fuzz.root", take(ntuple, slice(5)))
    layout = text("fuzz.toml", "\n".join(f"{key} = {toml(value)}" for key, value in document.items()))
    with contextlib.suppress(sr.UsageError):
        (report,) = sr.validate("fuzz.root", "jet", layout=layout).files
        assert report.fields or report.problems
