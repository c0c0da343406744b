"""A layout that takes a later reconstruction for the online one is refused."""

import pytest

import scouting_sr as sr
from support.files import only, pairs, text, write


def two_collections(events, online, offline):
    """A file and a layout in which the toy's offline jets are given as the online ones."""
    branches = {name.replace("Jet", online): values for name, values in only(events, "Jet_*").items()}
    branches |= {name.replace("HLTJet", offline): values for name, values in only(events, "HLTJet_*").items()}
    sections = [
        f"[jet.{side}]\n" + "".join(f'{field} = "{prefix}_{field}"\n' for field in ("pt", "eta", "phi"))
        for side, prefix in (("online", online), ("offline", offline))
    ]
    return write("a.root", branches), "".join(sections)


@pytest.mark.parametrize(
    ("online", "offline", "message"),
    [
        ("Jet", "HLTJet", "look swapped"),
        ("Jet", "ScoutingPFJet", "look swapped"),
        ("recoJet", "trigJet", "look swapped"),
        ("ak4", "L1Jet", "look swapped"),
        ("ScoutingPFJet", "L1Jet", "look swapped"),
        ("GenJet", "Jet", "a generator branch"),
        ("hltjet_gen", "myjet", "a generator branch"),
    ],
)
def test_swapped_sections_are_refused(events, online, offline, message):
    path, layout = two_collections(events, online, offline)
    with pytest.raises(sr.UsageError, match=message):
        sr.prepare("jet", path, layout=text("l.toml", layout))


@pytest.mark.parametrize(
    ("online", "offline", "top"),
    [
        ("L1Jet", "HLTJet", ""),
        ("ScoutingPFJet", "ScoutingPFJetRecluster", ""),
        ("HLTJet", "HLTMatchedReco", ""),
        ("Jet", "OfflineJet", ""),
        ("Jet", "HLTJet", 'online_branches = ["Jet_*"]\n'),
    ],
)
def test_an_earlier_reconstruction_may_be_corrected_towards_a_later_one(events, online, offline, top):
    path, layout = two_collections(events, online, offline)
    assert len(pairs(sr.prepare("jet", path, layout=text("l.toml", top + layout)))["pt"]) > 500
