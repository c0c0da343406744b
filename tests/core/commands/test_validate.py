import json

import awkward as ak
import numpy as np
import pytest

import scouting_sr as sr
from support.command import sr_command
from support.files import IDS, OFFLINE, only, poked, without, write


def fields(branches, name="jet"):
    (report,) = sr.validate(write("a.root", branches), name).files
    return report, {field.name: field for field in report.fields}


def test_counts_and_first_entries(events):
    entry = np.repeat(np.arange(400), ak.num(events["HLTJet_pt"]))
    pt = poked(poked(events["HLTJet_pt"], [5, 50], np.nan), 90, -1)
    report, found = fields(without(events, "Jet_mass") | {"HLTJet_pt": pt})
    tally = found["online.pt"]
    assert (tally.values, tally.non_finite, tally.out_of_range, tally.type) == (len(entry), 2, 1, "float[]")
    assert tally.first_entries == entry[[5, 50, 90]].tolist()
    assert (found["offline.mass"].present, found["offline.mass"].source) == (False, "no branch Jet_mass")
    assert [name for name, supported in report.targets.items() if not supported] == ["mass"]
    assert report.cloud == "constituents, with unpromoted tracks"
    assert not report.problems


@pytest.mark.parametrize(("extra", "usable"), [(0, True), (1, False)])
@pytest.mark.parametrize("branch", ["HLTJet_pt", "Jet_eta", "HLTCand_phi"])
def test_the_one_percent_rule_is_the_same_in_validate_and_prepare(events, branch, extra, usable):
    path = write(
        "a.root", events | {branch: poked(events[branch], slice(ak.count(events[branch]) // 100 + extra), np.inf)}
    )
    assert sr.validate(path, "jet").ok == usable
    if usable:
        assert sr.prepare("jet", path).exists()
    else:
        with pytest.raises(sr.DataError, match=rf"\({branch}\) are invalid, over 1%"):
            sr.prepare("jet", path)


def test_link_indices_must_be_in_bounds(events):
    links = poked(
        events["HLTJetCand_candIdx"], 0, ak.num(events["HLTCand_pt"])[ak.argmax(ak.num(events["HLTJet_pt"]) > 0)]
    )
    _, found = fields(
        events | {"HLTJetCand_candIdx": links, "HLTJetCand_jetIdx": poked(events["HLTJetCand_jetIdx"], [1, 2], -1)}
    )
    assert (found["constituents.candidate"].out_of_range, found["constituents.object"].out_of_range) == (1, 2)


@pytest.mark.parametrize(
    ("field", "factor", "unit"), [("pt", 1000, "MeV"), ("dz", 10, "mm"), ("phi", 180 / np.pi, "degrees")]
)
def test_wrong_units_are_suspected(events, field, factor, unit):
    assert not any(found.suspicion for found in fields(events, "electron")[1].values())
    _, found = fields(events | {f"HLTElectron_{field}": events[f"HLTElectron_{field}"] * factor}, "electron")
    assert f"look like {unit}" in found[f"online.{field}"].suspicion


def test_either_view_alone(events):
    online, offline = write("on.root", without(events, *OFFLINE)), write("off.root", only(events, *IDS, *OFFLINE))
    assert "--offline" in sr_command("validate", online, "--object", "jet").stdout
    both = sr.validate(online, "jet", offline=offline)
    assert both.ok
    assert "offline.pt" in [field.name for field in both.files[1].fields]


def test_one_bad_file_does_not_hide_the_others(events):
    paths = [write("bad.root", events | {"HLTJet_pt": ak.Array([["a"]] * 400)[:, 0]}), write("good.root", events)]
    printed = json.loads(sr_command("validate", *paths, "--object", "jet", "--json", status=1).stdout)
    assert not printed["ok"]
    assert "HLTJet_pt holds string" in printed["files"][0]["problems"][0]
    assert printed["files"][1]["problems"] == []
