"""The test split with the scores of the network and of its rivals."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from scouting_sr.core.evaluation.roc import LEAST_PER_CLASS, Roc
from scouting_sr.core.evaluation.trees import Rows, best_trees
from scouting_sr.core.interfaces.evidence import Evidence, Setup
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Columns, Table
from scouting_sr.core.tasks.classification.fitted import CLASS, EVENT, WEIGHT, Fitted, for_fitting, gathered, matrix
from scouting_sr.core.tasks.classification.task import SIGNAL, Classification
from scouting_sr.schemas.fields import Schema

NETWORK, CUT, TREES = "network", "cut", "trees"
Scorer = Callable[[Columns], Array]


@dataclass(frozen=True)
class Trial:
    task: Classification
    schema: Schema
    fitted: Fitted
    rows: Table
    scorers: dict[str, Scorer]
    scores: dict[str, Array]

    @classmethod
    def of(cls, task: Classification, setup: Setup, fitted: Fitted, rows: Table, evidence: Evidence) -> "Trial":
        scorers: dict[str, Scorer] = {
            NETWORK: lambda columns: evidence.predict(Batch({OBJECTS: Table(columns)}))["score"]
        }
        if (cut := task.cut) and cut.on in rows:
            sign = 1 if cut.keep == "above" else -1
            scorers[CUT] = lambda columns: np.nan_to_num(sign * columns[cut.on], nan=-1e30)
        if evidence.has_training_data:
            scorers[TREES] = _trees(task, setup, fitted, evidence)
        scores = {name: score(rows.columns) for name, score in scorers.items()}
        return cls(task, setup.schemas[OBJECTS], fitted, rows, scorers, scores)

    @property
    def signal(self) -> Array:
        return np.asarray(self.rows[CLASS] == SIGNAL)

    def backgrounds(self) -> dict[str, Array]:
        """The rows of each that the test split has enough of."""
        found = {name: self.rows[CLASS] == label for label, name in enumerate(self.task.backgrounds, 1)}
        return {name: rows for name, rows in found.items() if rows.sum() >= LEAST_PER_CLASS}

    def rocs(self, background: str, within: Array | bool = True) -> dict[str, Roc]:
        """Empty if there is too little of either class."""
        rows = (self.signal | self.backgrounds()[background]) & within
        shared = (self.signal[rows], self.rows[WEIGHT][rows], self.rows[EVENT][rows])
        rocs = {name: Roc(scores[rows], *shared) for name, scores in self.scores.items()}
        return rocs if rocs[NETWORK].enough else {}

    def bins(self, axis: str) -> Iterator[tuple[str, Array]]:
        edges, values = sorted(self.task.bins[axis]), self.rows[axis]
        for low, high in zip(edges[:-1], edges[1:], strict=True):  # noqa: RUF007
            yield f"{low:g} to {high:g}", (values >= low) & (values < high)

    @property
    def axes(self) -> list[str]:
        return [axis for axis in self.task.bins if axis in self.rows]


def _trees(task: Classification, setup: Setup, fitted: Fitted, samples: Evidence) -> Scorer:
    """With the network's inputs, splits and class weights, and no bound."""
    schema = setup.schemas[OBJECTS]

    def rows_of(rows: Table) -> Rows:
        signal = rows[CLASS] == SIGNAL
        weights = rows[WEIGHT] * np.where(signal, *fitted.class_weights)
        return Rows(matrix(schema, fitted.inputs, rows.columns), signal, weights)

    splits = {"training": samples.train, "validation": samples.validation}
    train, validation = (rows_of(for_fitting(task, gathered(blocks()), name)) for name, blocks in splits.items())
    settings = [{"max_leaf_nodes": leaves, "l2_regularization": 1.0} for leaves in (7, 15, 31)]
    trees = best_trees(train, validation, settings, entropy, setup.config.seed)
    return lambda columns: trees(matrix(schema, fitted.inputs, columns))


def entropy(logits: Array, signal: Array) -> Array:
    return np.asarray(np.logaddexp(0, np.where(signal, -logits, logits)))


def logit(scores: Array | float) -> Array:
    """A score that has rounded to 0 or 1 gives a logit nearer to zero than its own."""
    held = np.clip(np.asarray(scores, float), 1e-37, 1 - 2e-7)
    return np.asarray(np.log(held) - np.log1p(-held))
