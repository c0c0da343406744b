"""The backbone hook, and what a backbone is given and must return."""

import pytest
import torch

import scouting_sr as sr
from scouting_sr.core.interfaces import backbones
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.core.nn.backbones.base import Backbone, Particles, build_backbone
from scouting_sr.schemas.config import NetworkConfig
from scouting_sr.schemas.errors import DataError, PluginError, UsageError
from support.files import text

pytestmark = pytest.mark.quick


@pytest.fixture(autouse=True)
def forget_plugin_files(monkeypatch):
    monkeypatch.setattr(backbones, "_available", dict(backbones._available))


def clouds(sizes):
    widths = {"features": 3, "position": 3, "moments": 5}
    columns = {name: torch.rand(sum(sizes), width) for name, width in widths.items()}
    return {"particles": sr.Table(columns, torch.tensor([0, *sizes]).cumsum(0))}


def plugin_file(announced):
    return text("mine.py", f"import scouting_sr as sr\n@sr.hookimpl\ndef sr_backbones():\n    return {announced}\n")


def test_the_graph_links_each_particle_to_the_nearest_others_in_its_cloud():
    particles = Particles(clouds([5, 0, 1, 2, 0]), k=2)
    graph = particles.graph()
    distances = torch.cdist(graph.pos, graph.pos).fill_diagonal_(torch.inf)
    distances[graph.batch[:, None] != graph.batch] = torch.inf
    expected = {(j, i) for i, row in enumerate(distances) for j in row.argsort()[:2].tolist() if row[j].isfinite()}
    assert set(map(tuple, graph.edge_index.T.tolist())) == expected
    assert graph.num_graphs == 5


@pytest.mark.parametrize("sizes", [[0, 0], [1], [4, 0]])
def test_gat_gives_a_finite_vector_for_empty_clouds_too(sizes):
    backbone = build_backbone({"particles": 3}, NetworkConfig(backbone="GAT", channels=6))
    vectors = backbone(clouds(sizes))
    assert vectors.shape == (len(sizes), backbone.width)
    assert vectors.isfinite().all()


def test_a_result_for_each_particle_is_refused():
    class Unpooled(Backbone):
        def embed(self, particles):
            return particles.features

    with pytest.raises(PluginError, match=r"shape \(4, 3\), but must return \(objects, width\) = \(2, 3\)"):
        Unpooled({"particles": 3}, NetworkConfig(channels=3))(clouds([4, 0]))


def test_weights_of_other_layers_are_refused():
    small, large = (build_backbone({"particles": 3}, NetworkConfig(blocks=blocks)) for blocks in (1, 2))
    with pytest.raises(DataError, match="changed since the model was trained"):
        large.load_state_dict(small.state_dict())


def test_a_plugin_may_offer_only_a_backbone_which_is_imported_on_first_use():
    Registry([plugin_file({"mine": "no_such_module:Net"})])
    assert backbones.find_backbone("mine").provider == "mine.py"
    with pytest.raises(PluginError, match="cannot be imported from no_such_module:Net"):
        build_backbone({"particles": 3}, NetworkConfig(backbone="mine"))


@pytest.mark.parametrize(
    ("announced", "message"),
    [({"gat": "a:B"}, "offered by both"), ({"Mine": "a:B"}, "cannot be the name"), (["a:B"], "not a dictionary")],
)
def test_a_wrong_announcement_is_refused(announced, message):
    with pytest.raises(PluginError, match=message):
        Registry([plugin_file(announced)])


def test_an_unknown_name_gets_the_known_ones():
    with pytest.raises(UsageError, match="Did you mean 'edgeconv'"):
        backbones.find_backbone("edgconv")


@pytest.mark.parametrize(("provider", "message"), [("mine.py", "--plugin mine.py"), ("sr-net 1.0", "Install sr-net")])
def test_a_missing_backbone_names_its_provider(provider, message):
    with pytest.raises(UsageError, match=message):
        backbones.require_backbone("absent", provider, "model")
