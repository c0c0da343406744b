"""A simulator's tables "NAME.extra" become branches that no section of the layout names."""

import awkward as ak
import numpy as np
import pytest

import scouting_sr as sr
from scouting_sr.plugins.met import MET
from scouting_sr.plugins.muon import MUON
from scouting_sr.plugins.photon import PHOTON
from support.files import flat, read

pytestmark = pytest.mark.quick


def with_extras(declaration, extras):
    """The object type, with a simulator that also returns `extras(primaries, tables)`."""

    class WithExtras(sr.Part):
        def generate(self, rng, events, settings):
            return declaration.simulator.generate(rng, events, settings)

        def reconstruct(self, rng, primaries, collisions):
            tables = declaration.simulator.reconstruct(rng, primaries, collisions)
            return tables | extras(primaries, tables)

    return declaration.replace(simulator=WithExtras())


def like(table, **columns):
    return sr.Table({name: np.broadcast_to(values, table.size) for name, values in columns.items()}, table.offsets)


def test_extra_columns_join_a_collection_and_simulators_share_one_of_their_own():
    def of_muons(primaries, tables):
        offline = tables["offline"]
        return {
            "offline.extra": like(offline, twice=2 * offline["pt"]),
            "GenPart.extra": like(primaries, pt=primaries["pt"], pdgId=13),
        }

    photon = with_extras(PHOTON, lambda true, _: {"GenPart.extra": like(true, pdgId=22, pt=true["pt"])})
    events = read(sr.simulate([with_extras(MUON, of_muons), photon], "extra.root", events=20))
    assert ak.array_equal(events["Muon_twice"], 2 * events["Muon_pt"])
    assert events["GenPart_pdgId"].tolist() == 20 * [[13, 13, 22, 22]]
    assert flat(events["GenPart_pdgId"]).dtype == np.int32
    np.testing.assert_allclose(flat(events["GenPart_pt"][:, :2]), flat(events["Muon_pt"]), rtol=0.05)


def test_extra_values_of_the_whole_event():
    values = sr.Table({"pt": np.arange(5.0)})
    met = with_extras(MET, lambda *_: {"GenMET.extra": values, "offline.extra": sr.Table({"number": np.arange(5)})})
    events = read(sr.simulate(met, "extra.root", events=5))
    assert events["GenMET_pt"].tolist() == events["MET_number"].tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("extras", "message"),
    [
        (lambda true: {"offline.extra": like(true.where(true.positions == 0), x=1)}, "other rows than 'offline'"),
        (lambda true: {"offline.extra": like(true, pt=1)}, "would overwrite Muon_pt"),
        (lambda true: {"Muon.extra": like(true, x=1)}, "already writes Muon"),
        (lambda true: {"GenPart.extra": like(true, x=1)}, "cannot be joined"),
        (lambda true: {"GenPart": like(true, x=1)}, "something other than named tables"),
    ],
)
def test_extra_tables_that_would_spoil_the_file_are_refused(extras, message):
    muon = with_extras(MUON, lambda true, _: extras(true))
    photon = with_extras(PHOTON, lambda true, _: {"GenPart.extra": like(true, pt=1)})
    with pytest.raises(sr.PluginError, match=message):
        sr.simulate([muon, photon], "extra.root", events=5)
