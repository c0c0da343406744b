"""The `Classification` task as a plugin declares it. Its network and its plots are imported only when needed."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from scouting_sr.core.interfaces.evidence import Blocks, Evidence, Setup
from scouting_sr.core.interfaces.object_type import check_names
from scouting_sr.core.interfaces.parts import Matcher
from scouting_sr.core.interfaces.predictor import Predictor
from scouting_sr.core.interfaces.results import Assessment
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Columns, Events, Table, usable
from scouting_sr.core.interfaces.task import Task
from scouting_sr.core.objects.selection import passes
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.fields import DeclaredFields, Schema
from scouting_sr.schemas.values import Value, slot

TRUTH = "truth"
SIGNAL = 0
"""The label of the signal. The backgrounds follow in the order of their declaration."""


class Cut(Value):
    """The baseline: a threshold on one field."""

    on: str
    keep: Literal["below", "above"]


class Classification(Task):
    """Tell a signal from backgrounds by an object's own fields, with a small Lipschitz network."""

    labels: DeclaredFields
    """The fields of the table "truth"."""
    signal: str
    """An expression of those fields."""
    backgrounds: dict[str, str] = Field(min_length=1)
    """More such expressions, by name. An object that none of them holds for has no label."""
    train_against: tuple[str, ...] = ()
    """By default all backgrounds. The others are only judged against."""
    match: Annotated[Matcher, slot(Matcher)] | None = None
    """Without one, "truth" has a row for each online row."""
    inputs: tuple[str, ...] = Field(min_length=1)
    """In the network's order. A layout's extra inputs follow."""
    monotone: dict[str, Literal[-1, 1]] = Field(default_factory=dict)
    """Inputs with which, after their transforms, the score can only fall or only rise."""
    hidden: tuple[Annotated[int, Field(ge=2, le=32, multiple_of=2)], ...] = Field((12,) * 4, max_length=16)
    lipschitz: float | None = Field(None, gt=0, le=1e6)
    """By default the smallest power of two that keeps the validation performance."""
    tolerance: float = Field(0.01, ge=0, le=10)
    """1 - AUC may then exceed that of the best constant by this share, or by its error if that is more."""
    efficiency: float = Field(0.95, gt=0, lt=1)
    """The signal efficiency of the working point."""
    shift: float = Field(0.01, gt=0, lt=1)
    """The relative shift of each input that the certificate is stated for."""
    cut: Cut | None = None
    bins: dict[str, tuple[float, ...]] = Field(default_factory=dict)
    """Edges, for the fields in whose bins the report judges it."""
    miscalibrations: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """By name, inputs that one wrong calibration scales together. By default each input by itself."""

    def check(self, fields: Schema) -> None:
        for name, text in {"signal": self.signal, **self.backgrounds}.items():
            check_names(f"the class '{name}'", text, self.labels)
        for name in self.train_against:
            check_names("train_against", f"`{name}`", self.backgrounds)
        for name in [*self.inputs, *self.bins, *([self.cut.on] if self.cut else [])]:
            check_names("the task", name, fields)
        for key, names in {"monotone": self.monotone, **self.miscalibrations}.items():
            for name in names:
                check_names(key, name, list(self.inputs))
        if not self.hidden:
            raise ValueError("hidden needs at least one layer")
        for name in (name for name in self.inputs if fields[name].input is None):
            raise ValueError(f"the input '{name}' has no transform; declare it with input=sr.Linear() or another")
        if not any(spec.required and not spec.formula for spec in self.labels.values()):
            raise ValueError("no field of `labels` is required; mark one with required=True")
        if self.match and (lacking := {*self.match.fields()} - (fields.keys() & self.labels.keys())):
            raise ValueError(f"matching needs {', '.join(sorted(lacking))} among both the fields and the labels")

    @property
    def trained(self) -> list[int]:
        """The labels that training sees."""
        return [SIGNAL] + [n for n, name in enumerate(self.backgrounds, 1) if name in (self.train_against or [name])]

    def uses_match_radius(self) -> bool:
        return self.match is not None

    def truth(self, fields: Schema) -> Mapping[str, Schema]:
        return {TRUTH: self.labels}

    def truth_read(self, fields: Schema) -> Collection[str]:
        return list(self.labels)

    def supported(self, online: Collection[str], truth: Mapping[str, Collection[str]]) -> Mapping[str, bool]:
        return {"class": TRUTH in truth}

    def pair(self, objects: Table, events: Events, radius: float | None) -> Array:
        truth = events[TRUTH]
        classes = np.full(truth.size + 1, -1)
        for number, text in reversed(list(enumerate([self.signal, *self.backgrounds.values()]))):
            classes[:-1][passes(text, truth, strictly=True) & usable(truth)] = number
        if self.match:
            valid = usable(truth)
            return np.asarray(np.append(classes[:-1][valid], -1)[self.match.match(objects, truth.where(valid), radius)])
        if "online" in events and not np.array_equal(truth.offsets, events["online"].offsets):
            cause = "The tables online and truth differ in length."
            raise DataError(cause, "Give the truth from branches with one value for each online object.")
        return np.asarray(classes[truth.offsets[objects.owners] + objects["row"]])

    def label(self, batch: Batch, partners: Array, events: Events) -> dict[str, Columns]:
        return {OBJECTS: {"class": partners.astype(np.int32)}}

    def blanks(self) -> Mapping[str, np.generic]:
        return {"score": np.float32(0), "passed": np.False_}

    def fit(self, setup: Setup, train: Blocks) -> Predictor:
        from scouting_sr.core.tasks.classification.classifier import Classifier
        from scouting_sr.core.tasks.classification.fitted import fit

        return Classifier(self, setup, fit(self, setup, train))

    def restore(self, setup: Setup, state: Mapping[str, Any]) -> Predictor:
        from scouting_sr.core.tasks.classification.classifier import Classifier
        from scouting_sr.core.tasks.classification.fitted import Fitted

        return Classifier(self, setup, Fitted.model_validate(state))

    def adapt(self, setup: Setup, train: Blocks, earlier: Predictor) -> Predictor:
        """The rescaling and the constant stay. The classes are balanced anew."""
        from scouting_sr.core.tasks.classification.fitted import fit

        balanced = fit(self, setup, train).model_dump(include={"class_weights", "counts", "incomplete"})
        adapted = self.restore(setup, earlier.state() | balanced)
        adapted.module.load_state_dict(earlier.module.state_dict())
        return adapted

    def assess(self, setup: Setup, state: Mapping[str, Any], evidence: Evidence) -> Assessment:
        from scouting_sr.core.tasks.classification.assessment import assess

        return assess(self, setup, state, evidence)

    def exports(self, setup: Setup, predictor: Predictor) -> Mapping[str, bytes]:
        from scouting_sr.core.tasks.classification.exports import exports

        return exports(setup.name, predictor)
