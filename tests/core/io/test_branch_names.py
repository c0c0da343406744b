"""Every branch has a name of its own, and a name that could mean several is never read as one of them."""

import awkward as ak
import pytest

import scouting_sr as sr
from scouting_sr.core.io.files import open_file
from scouting_sr.core.io.sources import ArraySource
from support.dense import write_parts
from support.files import WRITTEN_BY_ROOT, entries_of, read_entries, text

SPLIT_OBJECTS = WRITTEN_BY_ROOT / "shared_names.root"


def layout(pt):
    online = f'[jet.online]\npt = "{pt}"\neta = "hlt.eta"\nphi = "hlt.phi"\n'
    return text("layout.toml", online + '[jet.offline]\npt = "off.pt"\neta = "off.eta"\nphi = "off.phi"\n')


def test_a_layout_must_qualify_a_member_that_several_objects_have():
    sr.validate(SPLIT_OBJECTS, "jet", layout=layout("hlt.pt"))
    with pytest.raises(sr.DataError, match=r"the name pt is ambiguous\. It could mean off\.pt or hlt\.pt"):
        sr.prepare("jet", SPLIT_OBJECTS, layout=layout("pt"))


def test_a_member_that_one_object_has_needs_no_qualifier():
    assert read_entries(SPLIT_OBJECTS, "btag") == read_entries(SPLIT_OBJECTS, "off.btag")
    assert read_entries(SPLIT_OBJECTS, "dotted.Momenta.pt") == read_entries(SPLIT_OBJECTS, "dotted.pt")


def test_two_branches_of_one_name_are_refused_if_they_differ():
    with pytest.raises(sr.DataError, match=r"ambiguous\. It could mean `/different` or `/different;2`"):
        read_entries(SPLIT_OBJECTS, "different")
    assert read_entries(SPLIT_OBJECTS, "/different") != read_entries(SPLIT_OBJECTS, "/different;2")


def test_each_branch_is_listed_once_under_a_name_that_can_be_read():
    with open_file(str(SPLIT_OBJECTS)) as file:
        names = file.source(None).usual_names
    assert names[:8] == ["off.pt", "off.eta", "off.phi", "btag", "eta", "hlt.pt", "hlt.eta", "hlt.phi"]


def test_a_source_knows_the_names_that_read_the_same_values():
    with open_file(str(SPLIT_OBJECTS)) as file:
        synonyms = file.source(None).synonyms
    assert synonyms["btag"] == {"btag", "off.btag"}
    assert "hlt.pt" not in synonyms
    with open_file(str(WRITTEN_BY_ROOT / "ntuple.root")) as file:
        synonyms = file.source(None).synonyms
    assert synonyms["alias"] == {"alias", "listed"}
    assert synonyms["direction.phi"] == {"direction.phi", "direction_phi"}


@pytest.fixture(params=["rntuple", "parquet", "array"])
def read_from(request):
    def read(events, name):
        if request.param == "array":
            return entries_of(ArraySource(ak.Array(events)), name)
        return read_entries(write_parts("events", request.param, [events]), name)

    return read


ONE = ak.Array([[1.0, 2.0], []])
OTHER = ak.Array([[3.0, 4.0], []])


def test_a_column_and_a_field_of_one_name_are_refused_if_they_differ(read_from):
    events = {"Jet": ak.zip({"pt": OTHER}), "Jet_pt": ONE}
    with pytest.raises(sr.DataError, match=r"Jet_pt is ambiguous\. It could mean Jet\.pt or `/Jet_pt`"):
        read_from(events, "Jet_pt")
    assert read_from(events, "/Jet_pt") == ONE.tolist()
    assert read_from(events, "Jet.pt") == OTHER.tolist()


def test_a_record_that_repeats_the_flat_columns_is_harmless(read_from):
    assert read_from({"Jet_pt": ONE, "Jet": ak.zip({"pt": ONE})}, "Jet_pt") == ONE.tolist()


def test_fields_of_two_records_that_join_to_one_name_are_refused(read_from):
    events = {"Jet": ak.zip({"raw_pt": ONE}), "Jet_raw": ak.zip({"pt": OTHER})}
    with pytest.raises(sr.DataError, match=r"It could mean Jet\.raw_pt or Jet_raw\.pt"):
        read_from(events, "Jet_raw_pt")


def test_an_offline_member_is_no_input_under_its_short_name():
    path = text("leak.toml", layout("hlt.pt").read_text() + '[jet.extra]\ntag = "btag"\n')
    with pytest.raises(sr.UsageError, match="reads btag, an offline branch"):
        sr.prepare("jet", SPLIT_OBJECTS, layout=path)


@pytest.mark.parametrize("name", ["Jet.pt", "Jet.mass"])
def test_an_offline_field_is_no_input_under_its_other_name(events, name):
    offline = {branch: events.pop(branch) for branch in list(events) if branch.startswith("Jet_")}
    record = ak.zip({branch.removeprefix("Jet_"): values for branch, values in offline.items()})
    path = write_parts("records.parquet", "parquet", [events | {"Jet": record}])
    leak = text("leak.toml", f'extends = "replay"\n[jet.extra]\ntotal = "sum({name})"')
    with pytest.raises(sr.UsageError, match=f"reads {name}, an offline branch"):
        sr.prepare("jet", path, layout=leak)
