"""The task of an algorithm that learns nothing: its builder and its finaliser do all the work."""

from collections.abc import Collection, Mapping
from typing import Any, NoReturn

from scouting_sr.core.interfaces.evidence import Blocks, Evidence, Setup
from scouting_sr.core.interfaces.predictor import Predictor
from scouting_sr.core.interfaces.tables import Array, Batch, Events, Table
from scouting_sr.core.interfaces.task import Task
from scouting_sr.schemas.errors import UsageError
from scouting_sr.schemas.fields import Schema

_NOTHING_TO_LEARN = UsageError("A fixed algorithm has nothing to learn.", "Give its name to sr apply --model.")


class Fixed(Task):
    def check(self, fields: Schema) -> None:
        """Any fields will do."""

    def truth(self, fields: Schema) -> Mapping[str, Schema]:
        return {}

    def truth_read(self, fields: Schema) -> Collection[str]:
        return ()

    def supported(self, online: Collection[str], truth: Mapping[str, Collection[str]]) -> Mapping[str, bool]:
        return {}

    def restore(self, setup: Setup, state: Mapping[str, Any]) -> Predictor:
        from scouting_sr.core.nn.learner import Idle

        return Idle()

    def pair(self, objects: Table, events: Events, radius: float | None) -> NoReturn:
        raise _NOTHING_TO_LEARN

    def label(self, batch: Batch, partners: Array, events: Events) -> NoReturn:
        raise _NOTHING_TO_LEARN

    def fit(self, setup: Setup, train: Blocks) -> NoReturn:
        raise _NOTHING_TO_LEARN

    def assess(self, setup: Setup, state: Mapping[str, Any], evidence: Evidence) -> NoReturn:
        raise _NOTHING_TO_LEARN
