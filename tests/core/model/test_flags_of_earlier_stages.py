"""A later stage is flagged when an earlier one has lost an object or a particle."""

import awkward as ak
import numpy as np
import pytest

import scouting_sr as sr
from support.files import PROJECT, flat, poked, read

RELEASED = PROJECT / "tests" / "data" / "format1" / "all_types"


def flagged_events(model, events):
    flags = sr.load(RELEASED / "models" / model).correct(ak.Array(events)).flags
    found = flags & (sr.Flag.BAD_PARTICLES | sr.Flag.INVALID).value != 0
    return np.flatnonzero(flat(found if found.ndim == 1 else ak.any(found, axis=1))).tolist()


@pytest.mark.parametrize("branch", ["HLTJet_pt", "HLTCand_pt"])
def test_met_is_flagged_in_an_event_with_an_invalid_jet_or_constituent(branch):
    events = read(RELEASED / "objects.root")
    assert flagged_events("met", events) == []
    row = 0 if branch == "HLTJet_pt" else int(events["HLTJetCand_candIdx"][0, 0])
    damaged = events | {branch: poked(events[branch], row, np.nan)}
    assert flagged_events("met", damaged) == flagged_events("jet", damaged) == [0]
