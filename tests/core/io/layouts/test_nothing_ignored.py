"""Whatever a user writes is either used or refused."""

import re
from pathlib import Path

import pytest

import scouting_sr as sr
from scouting_sr.plugins.electron import ELECTRON
from support.files import pairs, text, without, write

EXTENDS = 'extends = "replay"\n'


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ('[candidates.more]\nchi2 = "HLTCand_normChi2"', r"\[candidates.more\] is no section"),
        ('[tracks.extra]\nchi2 = "1 +"', r"\[tracks.extra\] chi2: .* cannot be parsed"),
        ('[jet.online]\nmeaning = "Raw"', "cannot have a meaning"),
        ("[jet.offline]\non_request = true", "on_request is for a collection"),
        ('[event.extra]\nx = "HLT_rho"', r"\[event.extra\] is no section"),
        ('[offline_event]\ntree = "other"', "`tree` is a top-level key"),
        ('[offline_event]\nrho = "HLT_rho"', "no field 'rho'"),
        ('[candidates]\nchi2 = ["HLTCand_normChi2"]', "no field 'chi2'"),
        ("[event]\nnvtx = false", "no field 'nvtx'"),
        ('[muon.online]\nmas = "x"', "no field 'mas'"),
        ('[ak4.online]\npt = "x"', "no known object type"),
        ("[ak4]\nmatch_radius = 0.2", "no known object type"),
        ("[candidates]\ncloud_radius = 0.2", "must be an expression"),
        ("[muon]\ncloud_radius = 0.2", "cloud_radius has no effect on muon"),
        ("[met]\nmatch_radius = 0.2", "match_radius has no effect on met"),
        ("[met]\ncloud_radius = 0.2", "cloud_radius has no effect on met"),
        ("[supercluster]\nmatch_radius = 0.2", "match_radius has no effect on supercluster"),
        ("[muon_id]\nmatch_radius = 0.2", "match_radius has no effect on muon_id"),
        ("[constants]\nfeild = 2.0", "Did you mean 'field'"),
        ("[constants]\npi = 3.0", "already has a meaning"),
        ("priority = 3", "means nothing with --layout"),
        ('trusted_units = ["HLTCand_dz"]', "which is no field"),
    ],
)
def test_a_line_of_a_layout_that_nothing_would_read_is_refused(data, written, message):
    with pytest.raises(sr.UsageError, match=message):
        sr.validate(data, "jet", layout=text("l.toml", EXTENDS + written))


@pytest.mark.parametrize(
    ("section", "branch", "advised"),
    [
        ("jet.online", "HLTJet_nCharged", True),
        ("event", "HLT_nTracks", True),
        ("candidates", "HLTCand_dz", True),
        ("jet.offline", "Jet_nCharged", False),
    ],
)
def test_extra_inputs_are_advised_only_where_they_work(events, section, branch, advised):
    path = write("a.root", events)
    with pytest.raises(sr.UsageError, match="no field 'mine'") as caught:
        sr.prepare("jet", path, layout=text("l.toml", f'{EXTENDS}[{section}]\nmine = "{branch}"'))
    assert (".extra]" in caught.value.remedy) == advised
    if advised:
        advice = re.search(r"\[\w+\.extra\]", caught.value.remedy)[0].replace("NAME", "jet")
        run = sr.prepare("jet", path, layout=text("l.toml", f'{EXTENDS}{advice}\nmine = "{branch}"'))
        assert "extra_mine" in pairs(run, "particles") if section == "candidates" else "mine" in pairs(run)


def test_a_model_refuses_a_layout_with_other_radii(jet_run, data):
    with pytest.raises(sr.SRError, match=r"sets cloud_radius = 0\.8"):
        sr.apply(data, jet_run, "out", layout=text("l.toml", EXTENDS + "[jet]\ncloud_radius = 0.8"))


def test_a_model_refuses_a_layout_with_another_magnetic_field(jet_run, data):
    with pytest.raises(sr.SRError, match=r"sets field = 1, and the model was trained with 3\.8"):
        sr.apply(data, jet_run, "out", layout=text("l.toml", EXTENDS + "[constants]\nfield = 1.0"))


def test_optional_lines_that_are_not_read_are_named(data):
    lines = '[jet.extra]\nmine = ["HLTJet_typo"]\n[jet.offline]\nnCharged = "Jet_nCharged"'
    (report,) = sr.validate(data, "jet", layout=text("l.toml", EXTENDS + lines)).files
    assert "The files lack the extra input mine (no branch HLTJet_typo)." in report.notes
    assert "The offline fields nCharged are not read: nothing is learned from them." in report.notes


def with_extra(**spec):
    return {"cloud": sr.Cone(radius=0.4, extra={"mine": sr.FieldSpec(**spec)})}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (with_extra(input=sr.Linear(), formula="pt * puppiWeight"), "reads 'puppiWeight'"),
        (with_extra(input=sr.Linear(), formula="pt / object.ecaliso"), "Did you mean 'object.ecalIso'"),
        (with_extra(formula="pt"), "needs both a formula and an input transform"),
        (with_extra(input=sr.Linear()), "needs both a formula and an input transform"),
        ({"features": {"ring": sr.RingSum(value="pt / object.iso", outer=0.3)}}, "reads 'object.iso'"),
        ({"features": {"all": sr.ParticleSum(value="energy")}}, "reads 'energy'"),
        ({"axes": ("pt", "nVertex")}, "Did you mean 'nVertices'"),
        ({"variants": {"papr": {}}}, "Did you mean 'paper'"),
    ],
)
def test_a_declaration_that_names_nothing_is_refused(data, changes, message):
    with pytest.raises(sr.PluginError, match=message):
        sr.prepare(ELECTRON.replace(**changes), data)


def test_a_particle_input_that_the_files_cannot_give_is_reported(events, caplog):
    sr.train(sr.prepare("electron", write("a.root", without(events, "HLTElectron_ecalIso"))), epochs=0)
    assert "go without the inputs isolationShare" in caplog.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network": {"neighbours": 8}}, "does not apply to the backbone reweighting"),
        ({"data": {"split": "time"}}, r"data\.split is part of what"),
        ({"data": {"source": "Other"}}, r"data\.source is part of what"),
    ],
)
def test_a_setting_that_training_cannot_use_is_refused(jet_run, settings, message):
    with pytest.raises(sr.UsageError, match=message):
        sr.train(jet_run, out="run", config=sr.Config(**settings), epochs=0)


def test_fine_tuning_refuses_another_network(jet_run):
    with pytest.raises(sr.UsageError, match="has the head 64"):
        sr.train(jet_run, out="run", from_=jet_run, config=sr.Config(network={"head": 32}), epochs=0)


def test_settings_of_the_shared_loss_are_refused_by_other_tasks():
    run = sr.prepare("muon_id", config=sr.Config(simulation={"events": 1000}))
    with pytest.raises(sr.UsageError, match=r"training\.spectrum does not apply to muon_id"):
        sr.train(run, config=sr.Config(training={"spectrum": "natural"}), epochs=0)
    with pytest.raises(sr.UsageError, match="no offline collection to choose"):
        sr.prepare("muon_id", target="Muon", out="other", config=sr.Config(simulation={"events": 100}))


URL = "root://127.0.0.1:1//store/out"


@pytest.mark.parametrize(
    "call",
    [
        lambda run, data: sr.prepare("jet", data, out=URL),
        lambda run, data: sr.prepare("jet", data, layout=URL),
        lambda run, data: sr.prepare("jet", data, config=URL),
        lambda run, data: sr.prepare("jet", data, plugins=[URL]),
        lambda run, data: sr.prepare("met", data, models=URL),
        lambda run, data: sr.train(URL),
        lambda run, data: sr.train(run, out=Path(URL)),
        lambda run, data: sr.train(run, out="run", from_=URL),
        lambda run, data: sr.evaluate(URL),
        lambda run, data: sr.evaluate(run, out=URL),
        lambda run, data: sr.compare([run, URL]),
        lambda run, data: sr.compare([run, run], out=URL),
        lambda run, data: sr.load(URL),
        lambda run, data: sr.new_plugin("kaon", URL),
    ],
)
def test_a_url_is_refused_where_it_cannot_be_used(jet_run, data, call):
    with pytest.raises(sr.UsageError, match="cannot take a URL"):
        call(jet_run, data)
    assert not list(Path().iterdir())
