"""Constituent links are checked against the directions."""

import awkward as ak
import numpy as np
import pytest

import scouting_sr as sr
from support.files import flat, manifest, only, read, text, write

BAD = sr.Flag.BAD_PARTICLES.value


def with_rows(events, prefix, rows):
    return events | {name: values[rows] for name, values in only(events, prefix + "_*").items()}


def reversed_in(events, prefix, chosen):
    """The collection in reverse order in the chosen events, with the links left as they were."""
    position = ak.local_index(events[f"{prefix}_pt"])
    return with_rows(events, prefix, ak.where(chosen, position[:, ::-1], position))


SKIMS = {
    "jets re-sorted": lambda e: reversed_in(e, "HLTJet", np.arange(400) % 8 == 0),
    "jets cut": lambda e: with_rows(e, "HLTJet", e["HLTJet_eta"] < 1.5),
    "candidates re-sorted": lambda e: reversed_in(e, "HLTCand", np.ones(400, bool)),
}


@pytest.mark.parametrize("skim", SKIMS)
def test_a_skim_that_left_the_links_behind_is_refused(jet_run, events, skim):
    path = write("skim.root", SKIMS[skim](events))
    with pytest.raises(sr.DataError, match="particles that lie elsewhere"):
        sr.apply(path, jet_run, "out")
    assert any("lie elsewhere" in problem for problem in sr.validate(path, "jet").files[0].problems)
    with pytest.raises(sr.DataError):
        sr.prepare("jet", path)


def test_the_jets_of_a_single_bad_event_are_flagged_and_get_their_cones(jet_run, events):
    bad = np.arange(400) == np.argmax(ak.num(events["HLTJet_pt"]) == 2)
    model = sr.load(jet_run)
    right, found = (model.correct(ak.Array(e)) for e in (events, reversed_in(events, "HLTJet", bad)))
    assert not ak.any(right.flags & BAD)
    assert ak.all(((found.flags & BAD) != 0) == bad)
    np.testing.assert_allclose(flat(found.pt[bad]), flat(right.pt[bad][:, ::-1]), rtol=0.03)
    np.testing.assert_allclose(flat(found.pt[~bad]), flat(right.pt[~bad]), rtol=1e-5)


def test_jets_whose_links_were_dropped_are_flagged_and_get_their_cones(jet_run, events):
    leading_only = with_rows(events, "HLTJetCand", events["HLTJetCand_jetIdx"] == 0)
    model = sr.load(jet_run)
    right, found = (model.correct(ak.Array(branches)) for branches in (events, leading_only))
    assert ak.all(((found.flags & BAD) != 0) == (ak.local_index(found.pt) > 0))
    # Pile-up jets, which follow the two hard ones, are wide and may overlap, so their cones differ from their links.
    assert np.mean(np.abs(flat(found.pt[:, :2]) / flat(right.pt[:, :2]) - 1) > 0.05) < 0.01


def test_the_advised_cone_works(events):
    path = write("skim.root", SKIMS["jets re-sorted"](events))
    run = sr.prepare("jet", path, layout=text("l.toml", 'extends = "replay"\n[jet]\nconstituents = false'))
    assert "constituents" not in manifest(run)["origin"]["online"]["tables"]


def test_sound_links_break_no_rule(data):
    (report,) = sr.validate(data, "jet").files
    (links,) = [field for field in report.fields if field.name == "constituents.object"]
    assert (links.values, links.inconsistent) == (ak.count(read(data)["HLTJetCand_jetIdx"]), 0)
