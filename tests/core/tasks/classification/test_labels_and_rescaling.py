"""The parts of a classification that need no network."""

import numpy as np
import pytest

import scouting_sr as sr
from scouting_sr.core.tasks.classification.fitted import rescaling_range
from scouting_sr.core.tasks.classification.labelled import LabelledObjects

pytestmark = pytest.mark.quick

TASK = sr.Classification(
    labels={"code": sr.FieldSpec(description="The true species", required=True)},
    signal="code == 1",
    backgrounds={"light": "code < 3", "heavy": "code < 5"},
    train_against=("heavy",),
    inputs=("pt",),
)


def labelled(counts, weights=None):
    labels = np.repeat(np.arange(len(counts)), counts)
    weights = np.ones(len(labels)) if weights is None else weights
    return LabelledObjects({"pt": np.arange(len(labels))}, labels, weights, np.arange(len(labels)))


def test_an_object_gets_the_first_class_that_holds_for_its_true_row():
    offsets = np.array([0, 2, 5])
    flags = np.array([0, 0, 0, 0, sr.Flag.INVALID], np.uint8)
    truth = sr.Table({"code": np.array([1, 2, 4, 7, 1]), "flags": flags}, offsets)
    objects = sr.Table({"row": np.array([0, 1, 0, 1, 2])}, offsets)
    assert TASK.pair(objects, {"truth": truth}, None).tolist() == [0, 1, 2, -1, -1]


def test_training_sees_only_the_signal_and_the_chosen_backgrounds():
    trained = labelled([10, 50, 12]).of_trained_classes(TASK, "training")
    assert trained.counts(TASK) == [10, 0, 12]
    assert trained.fields["pt"].tolist() == [*range(10), *range(60, 72)]
    with pytest.raises(sr.DataError, match=r"validation split has 10 signal, 50 light, 9 heavy.*as many heavy"):
        labelled([10, 50, 9]).of_trained_classes(TASK, "validation")


def test_balancing_gives_each_side_half_of_the_weight():
    objects = labelled([3, 40, 7], weights=np.random.default_rng(0).exponential(size=50))
    balanced = objects.weights_times(objects.balancing_weights())
    assert [balanced[:3].sum(), balanced[3:].sum()] == pytest.approx([objects.weights.sum() / 2] * 2)


def test_the_rescaling_ignores_placeholders_and_gives_a_constant_some_width():
    uniform = np.linspace(0, 1, 1001)
    with_placeholders = np.where(uniform < 0.05, -999, uniform)
    low, high = rescaling_range(np.column_stack([uniform, with_placeholders, np.full(1001, 1e9)]))
    assert low == pytest.approx([0.002, 0.25 - 4 * 0.5, 1e9])
    assert high == pytest.approx([0.998, 0.998, 2e9])


def test_the_stored_fields_keep_their_order():
    """A model's fingerprint depends on it."""
    assert " ".join(TASK.stored()) == (
        "kind labels signal backgrounds train_against match inputs monotone hidden lipschitz tolerance efficiency "
        "shift cut bins miscalibrations"
    )


def test_a_fixed_algorithm_reads_no_truth_and_refuses_to_learn():
    assert not sr.Fixed().truth_read({})
    with pytest.raises(sr.UsageError, match="nothing to learn"):
        sr.Fixed().fit(None, None)
