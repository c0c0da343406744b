"""Layouts that plugins offer, and the sections that derived types inherit."""

from pathlib import Path

import pytest

import scouting_sr as sr
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.core.io.layouts.binder import LayoutBinder
from scouting_sr.core.io.layouts.catalogue import LayoutCatalogue
from scouting_sr.core.io.layouts.inheritance import one_type_per_collection
from scouting_sr.core.io.layouts.inventory import FileSummary
from scouting_sr.plugins.jet import JET
from scouting_sr.plugins.muon import MUON
from support.files import text

pytestmark = pytest.mark.quick

WIDE_JET = JET.replace(name="widejet")


def kinematics(section, prefix):
    return f"[{section}]\n" + "".join(f'{field} = "{prefix}_{field}"\n' for field in ("pt", "eta", "phi"))


def layout_folder(name, **files):
    Path(name).mkdir()
    for layout, content in files.items():
        text(f"{name}/{layout}.toml", content)
    return Path(name).absolute()


def layout_plugin(name, **files):
    """Write a plugin file that offers these layout files and no object type."""
    folder = layout_folder(name, **files)
    code = f"import scouting_sr as sr\n@sr.hookimpl\ndef sr_layouts():\n    return [{str(folder)!r}]"
    return text(f"{name}.py", code)


def layout_of(declaration, wanted, plugins=()):
    return LayoutCatalogue(Registry(plugins), [declaration]).get(wanted)


def expressions(layout, declaration, table):
    """Return the first expression of each field of the first section of a table."""
    section = layout.find(declaration.name, table)[0]
    return {name: entry.alternatives[0] for name, entry in section.entries.items() if entry.alternatives}


def test_the_built_in_plugins_announce_their_layouts():
    assert {JET.layouts, MUON.layouts} <= set(Registry().layouts)


def test_a_plugin_with_no_object_type_offers_a_layout_that_is_detected():
    plugin = layout_plugin("lab", MyLab='extends = "replay"\n' + kinematics("muon.online", "Mu"))
    catalogue = LayoutCatalogue(Registry([plugin]), [MUON])
    assert expressions(catalogue.get("mylab"), MUON, "offline")["pt"] == "Muon_pt"
    branches = frozenset({"Mu_pt", "Mu_eta", "Mu_phi"})
    detected = catalogue.choice(MUON, None).detect(FileSummary("a.root", "", 1, branches, "Events"))
    assert LayoutBinder(MUON, detected, "a.root", branches).online().tables["online"].read["pt"] == "Mu_pt"


def test_a_plugin_layout_that_extends_nothing_known_stops_only_those_who_ask_for_it():
    plugin = layout_plugin("lab", mylab='extends = "repaly"\n' + kinematics("muon.online", "Mu"))
    catalogue = LayoutCatalogue(Registry([plugin]), [MUON])
    assert [layout.name for layout in catalogue.choice(MUON, None).layouts] == ["replay", "scoutingnano", "trigobj"]
    with pytest.raises(sr.UsageError, match="Did you mean 'replay'"):
        catalogue.get("mylab")


@pytest.mark.parametrize(
    ("content", "label", "stops_muons"),
    [
        (kinematics("jet.online", "Other"), r"\[jet.online\]", False),
        (kinematics("candidates", "Other"), r"\[candidates\]", False),
        ("[constants]\nfield = 2.0", r"\[constants\] field", True),
        ("priority = 7", "priority", True),
    ],
)
def test_a_clash_between_plugins_stops_the_types_that_it_affects(content, label, stops_muons):
    plugins = [layout_plugin("rival", replay=content)]
    for declaration in [JET, WIDE_JET, MUON] if stops_muons else [JET, WIDE_JET]:
        with pytest.raises(sr.PluginError, match=f"{label} of the layout replay is defined differently .*rival"):
            layout_of(declaration, "replay", plugins)
    if not stops_muons:
        assert layout_of(MUON, "replay", plugins).find("muon", "online")
    assert layout_of(JET, "trigobj", plugins).find("jet", "online")


def test_equal_sections_are_no_clash():
    plugins = [layout_plugin("copy", replay=(JET.layouts / "replay.toml").read_text())]
    assert layout_of(JET, "replay", plugins) == layout_of(JET, "replay")


def test_a_declaration_given_in_python_overrides_the_installed_one_of_its_name():
    changed = MUON.replace(layouts=layout_folder("mine", replay=kinematics("muon.online", "Mu")))
    assert expressions(layout_of(changed, "replay"), changed, "online")["pt"] == "Mu_pt"


@pytest.mark.parametrize("name", ["replay", "scoutingnano", "trigobj"])
def test_a_renamed_type_and_its_descendants_read_what_the_parent_reads(name):
    grandchild = WIDE_JET.replace(name="widerjet")
    layout = layout_of(grandchild, name)
    for table in [*JET.file_tables(), "extra"]:
        assert layout.find("widerjet", table) == layout.find("jet", table)
    assert layout.geometry.get("widerjet") == layout.geometry.get("jet")


def test_the_parent_is_not_stored():
    assert WIDE_JET.stored() == JET.stored() | {"name": "widejet"}


def test_own_files_and_then_a_users_layout_change_inherited_fields_one_by_one():
    folder = layout_folder("own", replay='[widejet.online]\nmass = "Wide_mass"\nnCharged = "Wide_n"')
    child = WIDE_JET.replace(layouts=folder)
    layout = layout_of(child, text("user.toml", 'extends = "replay"\n[widejet.online]\nnCharged = false'))
    expected = expressions(layout, JET, "online") | {"mass": "Wide_mass"}
    del expected["nCharged"]
    assert expressions(layout, child, "online") == expected


def test_a_type_that_is_described_in_full_inherits_nothing_anywhere():
    content = kinematics("fatjet.online", "HLTFatJet") + kinematics("fatjet.offline", "FatJet")
    fat_jet = JET.replace(name="fatjet", layouts=layout_folder("own", replay=content))
    (layout,) = LayoutCatalogue(Registry(), [fat_jet]).choice(fat_jet, None).layouts
    assert [key for key in layout.sections if key.startswith("fatjet.")] == ["fatjet.online", "fatjet.offline"]
    assert list(expressions(layout, fat_jet, "online")) == ["pt", "eta", "phi"]


def test_inheritance_can_be_switched_off():
    assert layout_of(JET.replace(name="orphan", derived_from=None), "replay").find("orphan", "online") == ()


def test_only_what_the_child_reads_is_inherited():
    fields = {name: MUON.fields[name] for name in ("pt", "eta", "phi", "charge")}
    child = MUON.replace(name="bare", fields=fields)
    assert list(expressions(layout_of(child, "replay"), child, "online")) == list(fields)


def test_a_radius_that_the_child_changes_is_not_overruled_by_the_parents_layout():
    child = JET.replace(name="widejet", cloud=sr.Constituents(radius=0.8))
    radii = layout_of(child, "scoutingnano").geometry["widejet"]
    assert (radii.cloud_radius, radii.match_radius) == (None, 0.2)


def test_a_collection_is_simulated_once():
    layout = layout_of(WIDE_JET, "replay")
    assert one_type_per_collection([WIDE_JET, JET, MUON], layout) == [JET, MUON]
    with pytest.raises(sr.UsageError, match="would both write the collection HLTJet"):
        one_type_per_collection([JET, WIDE_JET.replace(simulator=JET.simulator.replace(radius=0.8))], layout)
