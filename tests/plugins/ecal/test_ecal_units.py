"""The small parts of the ECAL plugin, each against a plain loop or a formula."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import scouting_sr as sr
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.plugins.ecal import SUPERCLUSTER
from scouting_sr.plugins.ecal.clusters import sum_clusters
from scouting_sr.plugins.ecal.overlaps import propagate_flags, resolve_overlaps
from scouting_sr.plugins.ecal.review.higgs import pair_masses
from scouting_sr.plugins.ecal.review.responses import Responses, measurable_bins
from scouting_sr.plugins.ecal.simulation import geometry
from scouting_sr.plugins.ecal.simulation.clustering import cluster_hits
from scouting_sr.plugins.ecal.simulation.deposits import simulate_showers
from scouting_sr.plugins.ecal.simulation.particles import two_photon_decays

pytestmark = pytest.mark.quick

N_CLUSTERS = 6


@st.composite
def windows_of_one_event(draw):
    """Draw lists of clusters. Window i has the seed i, and some of the softer clusters."""
    softer = [st.sets(st.integers(seed + 1, N_CLUSTERS - 1), max_size=3) for seed in range(draw(st.integers(1, 4)))]
    return [[seed, *sorted(draw(clusters))] for seed, clusters in enumerate(softer)]


def as_table(windows):
    return sr.Table({"cluster": np.concatenate(windows)}, sr.offsets_of(np.array([len(rows) for rows in windows])))


def cascade_loop(windows):
    taken = set()
    superclusters = []
    for window in windows:
        members = [] if window[0] in taken else [cluster for cluster in window if cluster not in taken]
        taken.update(members)
        superclusters.append(members)
    return superclusters


@settings(max_examples=40)
@given(windows_of_one_event())
def test_overlaps_are_resolved_as_in_a_plain_loop(windows):
    members = resolve_overlaps(as_table(windows), np.arange(len(windows)), N_CLUSTERS)
    assert [rows.tolist() for rows in np.split(members["cluster"], members.offsets[1:-1])] == cascade_loop(windows)


@settings(max_examples=40)
@given(windows_of_one_event(), st.integers(0, 3))
def test_no_choice_of_a_flagged_window_changes_a_window_without_the_flag(windows, flagged_window):
    flagged_window %= len(windows)
    table = as_table(windows)
    table = table.with_columns(accepted=np.ones(table.size, bool))
    rank = np.arange(len(windows))
    affected = propagate_flags(rank == flagged_window, table, rank, N_CLUSTERS)
    assert affected[flagged_window]
    expected = cascade_loop(windows)
    seed, *candidates = windows[flagged_window]
    for size in range(len(candidates)):
        for choice in itertools.combinations(candidates, size):
            changed = cascade_loop([*windows[:flagged_window], [seed, *choice], *windows[flagged_window + 1 :]])
            assert all(changed[window] == expected[window] for window in np.flatnonzero(~affected))


def test_clusters_on_both_sides_of_phi_pi_are_averaged_between_them():
    columns = {"energy": np.array([3.0, 1.0]), "eta": np.array([1.0, 2.0]), "phi": np.array([3.1, -3.1])}
    total = sum_clusters(sr.Table(columns, np.array([0, 2])))
    assert total["rawEnergy"] == pytest.approx([4])
    assert total["eta"] == pytest.approx([1.25])
    assert total["phi"] == pytest.approx([3.1 + (math.tau - 6.2) / 4])


def test_the_two_photons_of_a_decay_have_the_mass_of_the_resonance():
    photons = two_photon_decays(np.random.default_rng(0), 50, mass=91.0)
    assert pair_masses(photons.columns, np.arange(100).reshape(-1, 2)) == pytest.approx(91.0)
    assert np.abs(photons["eta"]).max() < 2.5
    assert photons["pt"].min() > 91.0 / 5


def test_the_direction_of_every_crystal_points_at_its_own_cell():
    cells = np.flatnonzero(geometry.cells()["has_crystal"])
    x, y, z = geometry.cells()["xyz"][cells].T
    row, column = geometry.grid_position(np.arcsinh(z / np.hypot(x, y)), np.arctan2(y, x))
    np.testing.assert_array_equal(row.astype(int) * geometry.COLUMNS + column.astype(int), cells)
    assert np.count_nonzero(geometry.cells()["iz"][cells] == 0) == 61_200


def test_a_shower_far_from_the_cracks_keeps_its_energy():
    energy = np.array([0.2, 2.0, 10.0, 100.0])
    middle_of_a_module = {"eta": np.full(4, 0.21), "phi": np.full(4, math.radians(10.5)), "slant": np.zeros(4)}
    particles = sr.Table({"primary": np.arange(4), "energy": energy, **middle_of_a_module})
    deposits, leaked, faint = simulate_showers(np.random.default_rng(0), particles)
    assert np.bincount(deposits["primary"], deposits["energy"]) + leaked + faint == pytest.approx(energy, rel=0.004)


def test_two_equal_peaks_share_the_hit_between_them_equally():
    keys = 90 * geometry.COLUMNS + np.array([10, 11, 12, 200])
    links, _ = cluster_hits(keys, energy=np.array([5.0, 1.0, 5.0, 0.1]))
    assert links["hit"].tolist() == [0, 1, 1, 2]
    assert links["fraction"] == pytest.approx([1, 0.5, 0.5, 1])


def photons_with(pt):
    return {"pt": pt, "absEta": np.zeros(len(pt)), "flavour": np.full(len(pt), 22), "weight": np.ones(len(pt))}


def test_the_width_of_a_gaussian_response_is_its_sigma():
    pulls = np.random.default_rng(0).standard_normal(3000)
    by_method = {"narrow": 1 + 0.01 * pulls, "wide": 1 + 0.02 * pulls}
    narrow = Responses(photons_with(np.full(3000, 30.0)), by_method, "wide", "").widths(np.ones(3000, bool))["narrow"]
    assert narrow["width"] == pytest.approx(0.01, rel=0.06)
    # The two methods are fully correlated, so their ratio has no statistical error.
    assert (narrow["ratio"], narrow["ratio_error"]) == pytest.approx((0.5, 0), abs=1e-6)


def test_a_bin_with_too_few_particles_is_left_out():
    truth = photons_with(np.repeat([5.0, 15.0, 150.0], [30, 29, 40]))
    counts = {pt_bin.key: selected.sum() for pt_bin, selected in measurable_bins(truth, "photon")}
    assert counts == {"2-10": 30, "above 25": 40, "above 25, barrel": 40}


def test_the_plugin_announces_the_folder_of_its_layout():
    assert SUPERCLUSTER.layouts in Registry().layouts
    assert (SUPERCLUSTER.layouts / "ecal.toml").is_file()
