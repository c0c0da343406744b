"""Selection, features, event checks and labelled batches, on tables small enough to check by hand."""

import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import scouting_sr as sr
from scouting_sr.core.objects.caching import CachingEvents, once_per_chunk
from scouting_sr.core.objects.selection import passes, select, source_rows
from scouting_sr.plugins.jet import JET
from scouting_sr.schemas.layout import Geometry

pytestmark = pytest.mark.quick


def table(counts, flags=None, **columns):
    """Return a table as the reader would, with `counts` rows in each event."""
    columns = {name: np.array(values, np.float32) for name, values in columns.items()}
    flags = np.zeros(sum(counts)) if flags is None else flags
    return sr.Table(columns | {"flags": np.array(flags, np.uint8)}, sr.offsets_of(np.array(counts)))


def test_a_cut_on_a_missing_field_is_skipped_or_fails_strictly():
    rows = table([3], pt=[10, 30, 50])
    assert passes("pt > 20 and mass < 5", rows).tolist() == [False, True, True]
    assert passes("pt > 20 and mass < 5", rows, strictly=True).tolist() == [False] * 3
    assert passes(None, rows, strictly=True).tolist() == [True] * 3


def test_each_dropped_row_is_counted_once_under_its_first_reason():
    declaration = JET.replace(selection="pt > 20", features={}, regions={}, variants={})
    flags = [0, 0, sr.Flag.INVALID, sr.Flag.INVALID | sr.Flag.NOT_SELECTED, 0]
    online = table([4, 1], flags, pt=[50, 15, 90, 90, 10], eta=[0, 0.01, 0, 0, 0], phi=[0] * 5)
    events = {"online": online, "event": table([1, 1], [0, sr.Flag.BAD_INPUT], rho=[7, 9])}
    rows = source_rows(declaration, events, Geometry(copy_radius=0.1))
    assert rows["row"].tolist() == [0, 1, 2, 3, 0]
    assert rows["rho"].tolist() == [7, 7, 7, 7, 9]
    assert rows["flags"].tolist() == [0, sr.Flag.COPY, *flags[2:4], sr.Flag.BAD_INPUT]
    counts = Counter()
    assert select(declaration, rows, counts, keep_copies=False).tolist() == [True] + [False] * 4
    assert list(counts.values()) == [5, 1, 1, 1, 1]


@pytest.mark.parametrize("kind_of_events", [dict, CachingEvents])
def test_sums_over_candidates_lost_tracks_and_rings(kind_of_events):
    candidates = table(
        [3, 1], [0, 0, sr.Flag.INVALID, 0], pt=[1, 2, 4, 8], eta=[0, 0.3, 0, 0], phi=[0] * 4, pdgId=[211, 22, 211, 130]
    )
    tracks = table([2, 1], pt=[16, 32, 64], eta=[0.01, 0.3, 0], phi=[0] * 3)
    events = kind_of_events({"event": table([1, 1]), "candidates": candidates, "tracks": tracks})
    objects = table([1, 1], pt=[10, 10], eta=[0, 0], phi=[0, 0]).with_columns(row=np.zeros(2, np.int32))
    assert sr.ParticleSum(value="pt").compute(objects, events).tolist() == [3, 8]
    assert sr.ParticleSum(value="pt * (kind == 3)").compute(objects, events).tolist() == [2, 0]
    # Only the charged candidate vetoes a track, and only within the distance.
    assert sr.ParticleSum(value="pt", lost=True).compute(objects, events).tolist() == [32, 64]
    assert sr.ParticleSum(value="pt", lost=True, veto=0.005).compute(objects, events).tolist() == [48, 64]
    assert sr.RingSum(value="pt / object.pt", inner=0.1, outer=0.4).compute(objects, events) == pytest.approx([0.2, 0])


def test_shared_work_is_done_once_for_each_chunk_and_argument():
    calls = []

    def doubled(events, number):
        calls.append(number)
        return 2 * number

    chunk = CachingEvents({})
    assert [once_per_chunk(chunk, doubled, number) for number in (1, 2, 1)] == [2, 4, 2]
    once_per_chunk(CachingEvents(chunk), doubled, 1)
    assert calls == [1, 2, 1]


OBJECT = st.tuples(st.floats(1, 500, width=32), st.floats(-4, 4, width=32), st.floats(-3, 3, width=32))


@settings(max_examples=25)
@given(OBJECT, OBJECT)
def test_the_mass_of_a_massless_pair_follows_from_its_opening(first, second):
    pt, eta, phi = zip(first, second, strict=True)
    expected = math.sqrt(2 * pt[0] * pt[1] * (math.cosh(eta[0] - eta[1]) - math.cos(phi[0] - phi[1])))
    assert sr.PairMass().values(table([2], pt=pt, eta=eta, phi=phi)) == pytest.approx([expected], abs=5e-3)


def test_a_pair_needs_two_objects_of_opposite_sign_and_counts_their_masses():
    objects = table(
        [2, 1, 0, 2], pt=[4] * 5, eta=[0] * 5, phi=[0, math.pi, 0, 0, 1], mass=[3, -3, 0, 0, 0], charge=[1, -1, 1, 1, 1]
    )
    np.testing.assert_allclose(sr.PairMass(opposite="charge").values(objects), [10, np.nan, np.nan, np.nan], rtol=1e-6)
    assert np.isnan(sr.PairMass().values(table([1], pt=[4], eta=[0], phi=[0]))).all()


def test_the_second_stage_sees_the_leading_corrected_objects_of_all_types():
    def corrected(counts, pt, flags=None):
        zeros = [0] * len(pt)
        online = {"online.pt": np.array(pt) - 1, "online.eta": zeros, "online.phi": zeros}
        return table(counts, flags, pt=pt, eta=zeros, phi=zeros, **online)

    events = {
        "event": table([1, 1, 1]),
        sr.CORRECTED + "a": corrected([2, 0, 1], [10, 30, 5], [0, 0, sr.Flag.BAD_PARTICLES]),
        sr.CORRECTED + "c": corrected([1, 0, 0], [20]),
    }
    cloud = sr.CorrectedObjects(types=("a", "b", "c"), most=2).build(events["event"], events, None)
    particles = cloud.tables["particles"]
    assert particles.offsets.tolist() == [0, 2, 2, 3]
    assert particles["pt"].tolist() == [30, 20, 5]
    assert particles["kind"].tolist() == [0, 2, 0]
    assert cloud.flags.tolist() == [0, sr.Flag.EMPTY_CLOUD, sr.Flag.BAD_PARTICLES]
    assert sr.CorrectedSum(of="a", value="pt - online.pt").compute(events["event"], events).tolist() == [2, 0, 1]


class SeedsWithOneHitEach:
    """A builder whose objects are the seeds. Each has a hit with twice its energy."""

    def schemas(self):
        return {"hits": {}}

    def build(self, events):
        seeds = events["seeds"]
        hits = sr.Table({"energy": 2 * seeds["energy"]}, np.arange(seeds.size + 1), sr.OBJECTS)
        return {sr.OBJECTS: seeds, "hits": hits}


def test_a_labelled_batch_holds_the_usable_paired_objects_with_their_own_rows():
    task = sr.Classification(
        labels={"code": sr.FieldSpec(description="The true species", required=True)},
        signal="code == 1",
        backgrounds={"others": "code == 2"},
        inputs=("energy",),
    )
    events = {
        "event": sr.Table({"rho": np.array([5.0, 6.0])}),
        "seeds": table([3, 1], [0, 0, sr.Flag.INVALID, 0], energy=[1, 2, 3, 4]),
        "truth": sr.Table({"code": np.array([0, 2, 1, 1])}, np.array([0, 3, 4])),
    }
    batch = sr.labelled_batch(task, SeedsWithOneHitEach(), events)
    assert {name: column.tolist() for name, column in batch.objects.columns.items()} == {
        "energy": [2, 4],
        "rho": [5, 6],
    }
    assert batch.objects["rho"].dtype == np.float32
    assert batch.inputs["hits"]["energy"].tolist() == [4, 8]
    assert batch.labels[sr.OBJECTS]["class"].tolist() == [1, 0]
    assert batch.meta["weight"].tolist() == [1, 1]
