"""The test split with the scores of three methods: the network, a simple cut, and boosted trees.

The cut and the trees are baselines that the network is compared with. `assessment.assess` builds one `ScoredSplit`, and
passes it to each function that makes a section of the report.

`evidence` holds the labelled splits of the dataset, and a function that runs the model on them.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from scouting_sr.core.evaluation.roc import LEAST_PER_CLASS, Roc
from scouting_sr.core.evaluation.trees import Rows, best_trees
from scouting_sr.core.interfaces.evidence import Blocks, Evidence, Setup
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Columns, Table
from scouting_sr.core.tasks.classification.declaration import ClassificationDeclaration, Cut
from scouting_sr.core.tasks.classification.fitted import Fitted
from scouting_sr.core.tasks.classification.inputs import Inputs
from scouting_sr.core.tasks.classification.labelled import LabelledObjects

# The names of the methods, in the report and in metrics.json.
NETWORK = "network"
CUT = "cut"
TREES = "trees"

Scorer = Callable[[Columns], Array]
"""A method. It takes the objects' fields, and returns scores that are higher for the signal."""
RocByMethod = dict[str, Roc]

_TREE_SETTINGS = [{"max_leaf_nodes": leaves, "l2_regularization": 1.0} for leaves in (7, 15, 31)]
_LOWEST_SCORE = -1e30
"""The score that the cut gives an object whose field is missing, so that the object never passes."""
_FLOAT32_SCORE_RANGE = (1e-37, 1 - 2e-7)
"""Roughly the lowest and the highest score that float32 can tell apart from 0 and 1."""


@dataclass(frozen=True)
class ScoredSplit:
    """All that the sections of a classifier's report are made from.

    Attributes:
        task: the declaration.
        fitted: the state of the trained classifier.
        inputs: the fields that it reads, with their transforms.
        objects: the test split.
        scorers: the methods by name. The cut and the trees may be absent.
        scores: each method's scores of the objects.
    """

    task: ClassificationDeclaration
    fitted: Fitted
    inputs: Inputs
    objects: LabelledObjects
    scorers: dict[str, Scorer]
    scores: dict[str, Array]

    @classmethod
    def of(
        cls, task: ClassificationDeclaration, setup: Setup, fitted: Fitted, objects: LabelledObjects, evidence: Evidence
    ) -> "ScoredSplit":
        """Score the objects with each method. The trees are fitted here, if the training split is at hand."""

        def network_scores(fields: Columns) -> Array:
            return np.asarray(evidence.predict(Batch({OBJECTS: Table(fields)}))["score"])

        inputs = Inputs(setup.schemas[OBJECTS], fitted.inputs)
        scorers: dict[str, Scorer] = {NETWORK: network_scores}
        if task.cut and task.cut.on in objects.fields:
            scorers[CUT] = _cut_scorer(task.cut)
        if evidence.has_training_data:
            scorers[TREES] = _fit_trees(task, inputs, fitted, evidence, setup.config.seed)
        scores = {method: scorer(objects.fields) for method, scorer in scorers.items()}
        return cls(task, fitted, inputs, objects, scorers, scores)

    @property
    def binned_fields(self) -> list[str]:
        """The fields that the task declares bins for and that the files have."""
        return [name for name in self.task.bins if name in self.objects.fields]

    def backgrounds(self) -> dict[str, Array]:
        """Return the mask of each background that has enough objects for a ROC curve."""
        masks = {name: self.objects.labels == label for label, name in enumerate(self.task.backgrounds, start=1)}
        return {name: mask for name, mask in masks.items() if mask.sum() >= LEAST_PER_CLASS}

    def classes(self) -> dict[str, Array]:
        """Return the mask of the signal, followed by those of `backgrounds`."""
        return {"signal": self.objects.is_signal} | self.backgrounds()

    def bins(self, name: str) -> dict[str, Array]:
        """Return the mask of each bin of a field, by a label such as "3 to 10"."""
        values = self.objects.fields[name]
        edges = sorted(self.task.bins[name])
        return {f"{low:g} to {high:g}": (values >= low) & (values < high) for low, high in itertools.pairwise(edges)}

    def rocs(self, background: str, within: Array | bool = True) -> RocByMethod:
        """Return each method's ROC curve against one background, or none if either class has too few objects."""
        objects = self.objects
        rows = (objects.is_signal | self.backgrounds()[background]) & within
        rocs = {
            method: Roc(scores[rows], objects.is_signal[rows], objects.weights[rows], objects.events[rows])
            for method, scores in self.scores.items()
        }
        return rocs if rocs[NETWORK].enough else {}

    def threshold(self, method: str, efficiency: float) -> Array:
        """Return the score above which a method keeps this share of the signal."""
        objects = self.objects
        return Roc(self.scores[method], objects.is_signal, objects.weights, objects.events).threshold(efficiency)


def _cut_scorer(cut: Cut) -> Scorer:
    """Return a method whose score is the cut's field, with the sign that makes it higher for the signal."""
    sign = 1 if cut.keep == "above" else -1
    return lambda fields: np.nan_to_num(sign * fields[cut.on], nan=_LOWEST_SCORE)


def _fit_trees(
    task: ClassificationDeclaration, inputs: Inputs, fitted: Fitted, evidence: Evidence, seed: int
) -> Scorer:
    """Fit boosted trees with the network's inputs, splits and class weights, but with no bound on their slope."""

    def rows_of(blocks: Blocks, split: str) -> Rows:
        objects = LabelledObjects.read(blocks()).of_trained_classes(task, split)
        return Rows(inputs.matrix(objects.fields), objects.is_signal, objects.weights_times(fitted.class_weights))

    train = rows_of(evidence.train, "training")
    validation = rows_of(evidence.validation, "validation")
    trees = best_trees(train, validation, _TREE_SETTINGS, cross_entropy, seed)
    return lambda fields: trees(inputs.matrix(fields))


def cross_entropy(logits: Array, is_signal: Array) -> Array:
    """Return each object's binary cross-entropy."""
    return np.asarray(np.logaddexp(0, np.where(is_signal, -logits, logits)))


def logit(scores: Array | float) -> Array:
    """Undo the sigmoid. A score that has rounded to 0 or 1 gives a finite logit, nearer to zero than its true one."""
    clipped = np.clip(np.asarray(scores, float), *_FLOAT32_SCORE_RANGE)
    return np.asarray(np.log(clipped) - np.log1p(-clipped))
