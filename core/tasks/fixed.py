"""`Fixed`, the task of an algorithm that learns nothing.

Every object type names a task, which normally says how to label the objects and train a model on them. A type with
nothing to train names this one, so that `sr apply` can run it like any other. The methods for training raise an error.

`evidence` holds the labelled splits of the dataset, and a function that runs the model on them.
"""

from collections.abc import Collection, Mapping
from typing import Any, NoReturn

from scouting_sr.core.interfaces.evidence import Blocks, Evidence, Setup
from scouting_sr.core.interfaces.predictor import Predictor
from scouting_sr.core.interfaces.tables import Array, Batch, Events, Table
from scouting_sr.core.interfaces.task import Task
from scouting_sr.schemas.errors import UsageError
from scouting_sr.schemas.fields import Schema


class Fixed(Task):
    """The task of an object type that needs no network, such as a geometric clustering.

    The type's builder, which makes the objects, and its finaliser, which decides on them event by event, do all the
    work. Such a type has no labels and no run folder. `sr apply --model` takes the type's name.
    """

    def truth(self, fields: Schema) -> Mapping[str, Schema]:
        """Return no tables of true values. An empty result tells the commands that there is nothing to train."""
        return {}

    def supported(self, online: Collection[str], truth: Mapping[str, Collection[str]]) -> Mapping[str, bool]:
        """Return no quantities to learn."""
        return {}

    def restore(self, setup: Setup, state: Mapping[str, Any]) -> Predictor:
        """Return a placeholder model with no inputs and no outputs."""
        from scouting_sr.core.nn.learner import Idle

        return Idle()

    def pair(self, objects: Table, events: Events, radius: float | None) -> NoReturn:
        _refuse_to_learn()

    def label(self, batch: Batch, partners: Array, events: Events) -> NoReturn:
        _refuse_to_learn()

    def fit(self, setup: Setup, train: Blocks) -> NoReturn:
        _refuse_to_learn()

    def assess(self, setup: Setup, state: Mapping[str, Any], evidence: Evidence) -> NoReturn:
        _refuse_to_learn()


def _refuse_to_learn() -> NoReturn:
    raise UsageError("A fixed algorithm has nothing to learn.", "Give its name to sr apply --model.")
