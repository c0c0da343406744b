"""What `sr plugin new` writes, and what `sr plugin check` chooses to check. Nothing is installed or trained."""

import runpy
import tomllib
from pathlib import Path

import pytest

import scouting_sr as sr
from scouting_sr.core.commands.plugin_tools.check import what_to_check
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.core.io.layouts.catalogue import LayoutCatalogue
from scouting_sr.core.simulation.sample import layout_of

pytestmark = pytest.mark.quick

TRAINED_TYPES = [declaration for declaration in Registry().types if declaration.learns]


@pytest.mark.parametrize("parent", TRAINED_TYPES, ids=lambda declaration: declaration.name)
def test_a_package_like_a_built_in_type_reads_the_same_branches(parent):
    folder = sr.new_plugin("my_type", like=parent.name.upper())
    (child,) = runpy.run_path(str(folder / "src/sr_my_type/__init__.py"))["sr_object_types"]()
    assert (child.name, child.output_name, child.task) == ("my_type", "SRMyType", parent.task)
    layout = LayoutCatalogue(Registry(), [child]).get(layout_of(child))
    assert layout.find("my_type", child.anchor)
    for table in parent.file_tables():
        assert layout.find("my_type", table) == layout.find(parent.name, table)


def test_a_backbone_package_announces_its_network_by_path():
    folder = sr.new_plugin("my_net", backbone=True)
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    assert project["entry-points"]["scouting_sr"] == {"my_net": "sr_my_net"}
    announced = runpy.run_path(str(folder / "src/sr_my_net/__init__.py"))["sr_backbones"]()
    assert announced == {"my_net": "sr_my_net.network:MyNetNetwork"}


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("mine", {"like": "jett"}, "Did you mean 'jet'"),
        ("mine", {"like": "mustache"}, "no trainable built-in object type"),
        ("mine", {"like": "jet", "backbone": True}, "do not go together"),
        ("deepsets", {"backbone": True}, "is taken"),
    ],
)
def test_a_package_that_cannot_be_written_leaves_nothing(name, options, message):
    with pytest.raises(sr.UsageError, match=message):
        sr.new_plugin(name, **options)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("name", "backbone", "expected"),
    [("jet", None, ("jet", None)), ("jet", "GAT", ("jet", "gat")), ("gat", None, ("electron", "gat"))],
)
def test_a_name_to_check_is_a_type_or_a_backbone(name, backbone, expected):
    declaration, chosen = what_to_check(Registry(), name, backbone)
    assert (declaration.name, chosen) == expected


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("muon", {"backbone": "gat"}, "has no cloud"),
        ("muon_id", {"backbone": "gat"}, "has a network of its own"),
        ("jet", {"backbone": "gatt"}, "Did you mean 'gat'"),
        ("gat", {"backbone": "edgeconv"}, "names another"),
        ("jet", {"only": ["ordre"]}, "Did you mean 'order'"),
    ],
)
def test_a_check_that_would_try_nothing_is_refused(name, options, message):
    with pytest.raises(sr.UsageError, match=message):
        sr.check_plugin(name, **options)
