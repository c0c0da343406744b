"""Matching and clouds against plain loops."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import scouting_sr as sr

# Coarse grids, as in rounded files, so that ties and the seam in phi come up all the time.
ETA = st.integers(-6, 6).map(lambda n: n / 16)
PHI = st.sampled_from([3.0, 3.0625, 3.125, -3.125, -3.0625, -3.0, -2.875, 0.0])
PT = st.sampled_from([1.0, 2.0, 5.0])
CODES = {211: 0, -211: 1, 11: 1, -11: 0, 13: 1, -13: 0, 130: 2, 1: 2, 22: 3, 2: 3}
DIRECTIONS = st.lists(st.tuples(ETA, PHI), max_size=5)


def table(events, names):
    rows = np.array([row for event in events for row in event], "f4").reshape(-1, len(names))
    columns = dict(zip(names, np.ascontiguousarray(rows.T), strict=True)) | {"flags": np.zeros(len(rows), "u1")}
    columns["row"] = np.array([n for event in events for n in range(len(event))], "i4")
    return sr.Table(columns, np.cumsum([0, *map(len, events)]))


def distance(a, b):
    return math.hypot(a[0] - b[0], math.remainder(a[1] - b[1], math.tau))


@settings(max_examples=300)
@given(st.lists(st.tuples(DIRECTIONS, DIRECTIONS), min_size=1, max_size=3), st.booleans())
def test_nearest_takes_the_closest_pairs_first(events, exclusive):
    expected, start = [], 0
    for online, offline in events:
        partner = [-1] * len(online)
        for d, i, j in sorted(
            (round(distance(a, b), 9), i, j) for i, a in enumerate(online) for j, b in enumerate(offline)
        ):
            if d < 0.3 and partner[i] < 0 and not (exclusive and start + j in partner):
                partner[i] = start + j
        expected, start = expected + partner, start + len(offline)
    sides = (table(side, ["eta", "phi"]) for side in zip(*events, strict=True))
    assert sr.Nearest(within=0.3, exclusive=exclusive).match(*sides, None).tolist() == expected


def test_two_online_objects_near_one_offline_and_a_pair_across_the_seam():
    online = table([[(0, 0)], [(0, 1.2), (0, 1.05), (1, 3.1)]], ["eta", "phi"])
    offline = table([[], [(1, -3.1), (0, 1.0)]], ["eta", "phi"])
    assert sr.Nearest(within=0.4).match(online, offline, None).tolist() == [-1, -1, 1, 0]
    assert sr.Nearest(within=0.4, exclusive=False).match(online, offline, None).tolist() == [-1, 1, 1, 0]
    assert sr.Nearest(within=0.4).match(online, offline, 0.06).tolist() == [-1, -1, 1, -1]


EVENT = st.tuples(
    DIRECTIONS,
    st.lists(st.tuples(ETA, PHI, PT, st.sampled_from(list(CODES)), st.integers(-1, 4)), max_size=14),
    st.lists(st.tuples(ETA, PHI, PT), max_size=8),
)


@settings(max_examples=200)
@given(st.lists(EVENT, min_size=1, max_size=3), st.booleans(), st.booleans())
def test_a_cloud_holds_the_leading_candidates_and_unpromoted_tracks(events, linked, exclusive):
    expected, lacks_links = [], []
    for objects, candidates, tracks in events:
        charged = [c for c in candidates if CODES[c[3]] < 2]
        claimed = {c: min([0.07, *(distance(t, c) + 1e-9 for t in tracks if exclusive)]) for c in charged}
        for row, axis in enumerate(objects):
            # An object that no link names takes its cone, and is flagged if there is anything in it.
            own = [c for c in candidates if linked and c[4] == row]
            near = [(c[2], c[0], c[1], CODES[c[3]]) for c in own or [c for c in candidates if distance(c, axis) < 0.3]]
            lacks_links.append(linked and not own and bool(near))
            lost = [
                (t[2], t[0], t[1], 4)
                for t in tracks
                if distance(t, axis) < 0.3 and not any(distance(t, c) < claimed[c] for c in charged)
            ]
            expected.append(sorted(near, reverse=True)[:4] + sorted(lost, reverse=True)[:2])
    objects, candidates, tracks = zip(*events, strict=True)
    tables = {
        "candidates": table(candidates, ["eta", "phi", "pt", "pdgId", "owner"]),
        "tracks": table(tracks, ["eta", "phi", "pt"]),
    }
    if linked:
        links = [[(c[4], n) for n, c in enumerate(event) if c[4] >= 0] for event in candidates]
        tables["constituents"] = table(links, ["object", "candidate"])
    cloud = sr.Constituents(radius=0.3, candidates=4, tracks=2, veto=0.07, exclusive=exclusive).build(
        table(objects, ["eta", "phi"]), tables, None
    )
    particles = cloud.tables["particles"]
    rows = list(zip(*(particles[name].tolist() for name in ("pt", "eta", "phi", "kind")), strict=True))
    assert [rows[a:b] for a, b in zip(particles.offsets, particles.offsets[1:], strict=False)] == expected
    assert (cloud.flags == sr.Flag.EMPTY_CLOUD).tolist() == [not members for members in expected]
    assert (cloud.flags == sr.Flag.BAD_PARTICLES).tolist() == lacks_links


@given(st.lists(st.tuples(DIRECTIONS, DIRECTIONS), min_size=1, max_size=3))
def test_distance_is_that_to_the_closest_row(events):
    expected = [min([1.0, *(distance(a, b) for b in others)]) for objects, others in events for a in objects]
    objects, others = (table(side, ["eta", "phi"]) for side in zip(*events, strict=True))
    assert sr.Distance(to="others").compute(objects, {"others": others}) == pytest.approx(expected)


@settings(max_examples=150)
@given(EVENT, st.booleans())
def test_the_margin_adds_neutral_particles_and_alone_hides_decay_partners(event, alone):
    objects, candidates, _ = event
    expected = []
    for axis in objects:
        near = [c for c in candidates if distance(c, axis) < (0.3 if CODES[c[3]] < 2 else 0.45)]
        rows = [(c[2], c[0], c[1], CODES[c[3]], distance(c, axis) < 0.3) for c in near]
        if alone:
            charged = [row for row in rows if row[3] < 2 and distance(row[1:], axis) < 0.1]
            own = sorted(sorted(charged, reverse=True), key=lambda row: round(distance(row[1:], axis), 9))[:1]
            rows = [row for row in rows if row[3] >= 2] + own
            rows = [r for r in rows if all(distance(r[1:], other) > distance(r[1:], axis) - 1e-9 for other in objects)]
        expected.append(sorted(rows, reverse=True))
    tables = {
        "candidates": table([candidates], ["eta", "phi", "pt", "pdgId", "owner"]),
        "online": table([objects], ["eta", "phi"]),
    }
    particles = sr.Cone(radius=0.3, margin=0.15, alone=alone).build(tables["online"], tables, None).tables["particles"]
    rows = list(zip(*(particles[name].tolist() for name in ("pt", "eta", "phi", "kind", "member")), strict=True))
    assert [rows[a:b] for a, b in zip(particles.offsets, particles.offsets[1:], strict=False)] == expected
