"""More inputs for each particle: from a layout, from a plugin, and from the whole event. And the cloud's settings."""

import math

import awkward as ak
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import scouting_sr as sr
from scouting_sr.core.dataset.store import Dataset
from scouting_sr.core.nn.reflection import PhiReflection
from scouting_sr.core.nn.tensors import to_tensors
from scouting_sr.plugins.jet import JET
from support.files import flat, manifest, model_json, pairs, text, without, write

PARTICLE = st.tuples(
    st.floats(-1, 1, width=32), st.floats(-3, 3, width=32), st.floats(1, 99, width=32), st.integers(-1, 2)
)


def table(events):
    rows = np.array([row for event in events for row in event], "f4").reshape(-1, 4)
    columns = dict(zip(("eta", "phi", "pt", "vertex"), np.ascontiguousarray(rows.T), strict=True))
    return sr.Table(columns | {"flags": np.zeros(len(rows), "u1")}, np.cumsum([0, *map(len, events)]))


@pytest.mark.quick
@given(st.lists(st.lists(PARTICLE, max_size=20), min_size=1, max_size=3), st.booleans())
def test_alpha_and_the_number_of_leading_tracks_are_those_of_a_loop(events, pileup):
    alphas, counts = [], []
    for event in events:
        for eta, phi, *_ in event:
            total = 0
            for other_eta, other_phi, pt, vertex in event:
                distance = math.hypot(eta - other_eta, math.remainder(phi - other_phi, math.tau))
                if (vertex > 0 if pileup else vertex == 0) and 0.01 < distance < 0.7:
                    total += (pt / distance) ** 2
            alphas.append(math.log1p(total))
            counts.append(math.log1p(sum(other[3] == 0 for other in event)))
    tables = {"candidates": table(events)}
    assert sr.PuppiAlpha(radius=0.7, pileup=pileup).compute(table(events), tables) == pytest.approx(alphas, abs=1e-3)
    assert sr.LeadingTracks().compute(table(events), tables) == pytest.approx(counts, abs=1e-5)


@pytest.mark.quick
def test_a_ring_sum_counts_every_candidate_of_a_dense_cone():
    candidates = table([[(0.2, 0, 1, 0)] * 700])
    axis = table([[(0, 0, 50, 0)]]).with_columns(row=np.zeros(1, "i4"))
    assert sr.RingSum(value="pt", outer=0.4).compute(axis, {"candidates": candidates}).tolist() == [700]


def test_a_layouts_extra_inputs_reach_the_network_for_their_own_kind_of_particle(events):
    lines = 'extends = "replay"\n[candidates.extra]\ntwice = "2 * $_pt"\nboth = "$_eta"\n[tracks.extra]\nboth = "$_eta"'
    path = write("events.root", events)
    run = sr.run("jet", path, layout=text("own.toml", lines), epochs=1).folder
    found = pairs(run, "particles")
    is_track = found["kind"] == 4
    assert 0 < is_track.mean() < 1
    np.testing.assert_array_equal(found["extra_twice"], np.where(is_track, np.nan, 2 * found["pt"]))
    np.testing.assert_array_equal(found["extra_both"], found["eta"])
    assert {"extra_twice", "extra_both"} <= set(model_json(run)["state"]["scaling"]["tables"]["particles"]["inputs"])
    assert np.isfinite(flat(sr.load(run).correct(ak.Array(events)).pt)).all()


def test_an_offline_branch_cannot_be_a_particles_input(events):
    layout = text("own.toml", 'extends = "replay"\n[candidates.extra]\nleak = "$_pt / sum(Jet_pt)"')
    with pytest.raises(sr.UsageError, match=r"\[candidates.extra\] .*leak reads Jet_pt"):
        sr.prepare("jet", write("events.root", events), layout=layout)


def test_a_plugin_declares_a_field_of_its_particles(events):
    class Timing(sr.Fields):
        time: float = sr.field("ns", "Arrival time", ge=-25, le=25, input=sr.Linear())

    timed = JET.replace(name="timed_jet", cloud=JET.cloud.replace(fields=Timing, tracks=0))
    events["HLTCand_time"] = events["HLTCand_eta"] / 2
    layout = text("own.toml", 'extends = "replay"\n[candidates]\ntime = "$_time"')
    found = pairs(sr.prepare(timed, write("events.root", events), layout=layout), "particles")
    np.testing.assert_array_equal(found["time"], found["eta"] / 2)


def test_the_clouds_size_and_radius_are_settings_and_cut_clouds_are_counted(events):
    path = write("events.root", without(events, "HLTJetCand_*", "HLTPixelTrack_*"))
    layout = text("own.toml", 'extends = "replay"\n[jet]\ncloud_radius = 0.4')
    settings = "[cloud]\nradius = 0.2\nmargin = 0\n"
    whole = sr.prepare("jet", path, layout=layout, config=text("whole.toml", settings), out="whole")
    cut = sr.prepare("jet", path, layout=layout, config=text("cut.toml", settings + "candidates = 5"), out="cut")

    batch = next(Dataset(whole / "dataset").blocks("train", 1e9))
    particles = batch.inputs["particles"]
    assert 0.19 < np.abs(particles["eta"] - batch.objects["eta"][particles.owners]).max() < 0.2
    sizes = pairs(whole)["count.particles"]
    assert np.array_equal(pairs(cut)["count.particles"], np.minimum(sizes, 5))
    assert "CLOUD_CUT" not in manifest(whole)["cut_flow"]["cautions"]
    assert any(f"The clouds of {np.sum(sizes > 5):,} pairs" in note for note in manifest(cut)["notes"])


def test_reflecting_encoded_jets_is_encoding_reflected_jets(jet_run):
    encoder = sr.load(jet_run).predictor.encoder
    batch = next(Dataset(jet_run / "dataset").blocks("train", 1e9)).take(slice(0, 200))
    objects, particles = batch.objects, batch.inputs["particles"]
    kind = particles["kind"]
    mirror_image = {
        "objects": objects.with_columns(phi=-objects["phi"]),
        "particles": particles.with_columns(
            **{name: -particles[name] for name in ("phi", "dxy", "dxySig")}, kind=np.where(kind < 2, 1 - kind, kind)
        ),
    }
    expected, _ = encoder(to_tensors(sr.Batch(mirror_image)).inputs)
    found = PhiReflection(encoder)(encoder(to_tensors(batch).inputs)[0])
    for column in ("features", "moments"):
        # A value at the very end of the training range is clipped on one side only.
        is_close = torch.isclose(found["particles"][column], expected["particles"][column], atol=1e-3)
        assert is_close.float().mean(0).min() > 0.998
    torch.testing.assert_close(found["objects"]["features"], expected["objects"]["features"])
