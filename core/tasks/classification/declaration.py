"""The settings of a classification, and how they turn true values into labels. This module needs no torch.

A plugin writes each class as an expression of the true fields, such as "abs(pdgId) == 13". When the dataset is
prepared, `pair` finds each online object's row of true values and gives the object the number of its class. The
docstring of `Classification`, in `task.py`, explains every setting.
"""

from collections.abc import Collection, Mapping
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from scouting_sr.core.interfaces.object_type import check_names
from scouting_sr.core.interfaces.parts import Matcher
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Columns, Events, Table, usable
from scouting_sr.core.interfaces.task import Task
from scouting_sr.core.objects.selection import passes
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.fields import DeclaredFields, Schema
from scouting_sr.schemas.values import Value, slot

TRUTH = "truth"
"""The name of the table that says what each object really is."""
SIGNAL = 0
"""The label of the signal. The backgrounds follow in the order of their declaration."""
_NO_LABEL = -1


class Cut(Value):
    """A threshold on one field, which the report compares a `Classification` with.

    Args:
        on: the name of the field.
        keep: on which side of the threshold the signal lies.
    """

    on: str
    keep: Literal["below", "above"]


class ClassificationDeclaration(Task):
    """The settings of `Classification`, and those of its methods that need neither a model nor a report."""

    labels: DeclaredFields
    signal: str
    backgrounds: dict[str, str] = Field(min_length=1)
    train_against: tuple[str, ...] = ()
    match: Annotated[Matcher, slot(Matcher)] | None = None
    inputs: tuple[str, ...] = Field(min_length=1)
    monotone: dict[str, Literal[-1, 1]] = Field(default_factory=dict)
    hidden: tuple[Annotated[int, Field(ge=2, le=32, multiple_of=2)], ...] = Field((12,) * 4, max_length=16)
    lipschitz: float | None = Field(None, gt=0, le=1e6)
    tolerance: float = Field(0.01, ge=0, le=10)
    efficiency: float = Field(0.95, gt=0, lt=1)
    shift: float = Field(0.01, gt=0, lt=1)
    cut: Cut | None = None
    bins: dict[str, tuple[float, ...]] = Field(default_factory=dict)
    miscalibrations: dict[str, tuple[str, ...]] = Field(default_factory=dict)

    @property
    def class_names(self) -> list[str]:
        """The name of each class. Its position is its label."""
        return ["signal", *self.backgrounds]

    @property
    def trained_backgrounds(self) -> list[int]:
        """The labels of the backgrounds that training sees."""
        names = self.train_against or tuple(self.backgrounds)
        return [label for label, name in enumerate(self.backgrounds, start=1) if name in names]

    def is_trained_on(self, labels: Array) -> Array:
        """Return which of these labels are the signal's, or those of a background that training sees."""
        return np.isin(labels, [SIGNAL, *self.trained_backgrounds])

    def check(self, fields: Schema) -> None:
        """Raise ValueError if the declaration names what does not exist, or cannot make a network."""
        self._check_names(fields)
        if not self.hidden:
            raise ValueError("hidden needs at least one layer")
        for name in self.inputs:
            if fields[name].input is None:
                raise ValueError(f"the input '{name}' has no transform; declare it with input=sr.Linear() or another")
        if not any(spec.required and not spec.formula for spec in self.labels.values()):
            raise ValueError("no field of `labels` is required; mark one with required=True")
        if self.match:
            missing = set(self.match.fields()) - (fields.keys() & self.labels.keys())
            if missing:
                raise ValueError(f"matching needs {', '.join(sorted(missing))} among both the fields and the labels")

    def _check_names(self, fields: Schema) -> None:
        """Raise ValueError if a setting names a field, an input or a background that does not exist."""
        for name, expression in {"signal": self.signal, **self.backgrounds}.items():
            check_names(f"the class '{name}'", expression, self.labels)
        for name in self.train_against:
            # `check_names` parses an expression. The backticks let it accept a name that is not a Python identifier.
            check_names("train_against", f"`{name}`", self.backgrounds)
        for name in [*self.inputs, *self.bins]:
            check_names("the task", name, fields)
        if self.cut:
            check_names("the task", self.cut.on, fields)
        for setting, names in {"monotone": self.monotone, **self.miscalibrations}.items():
            for name in names:
                check_names(setting, name, list(self.inputs))

    def uses_match_radius(self) -> bool:
        """Return whether the objects are matched to the truth by direction."""
        return self.match is not None

    def truth(self, fields: Schema) -> Mapping[str, Schema]:
        """Return the one table that the labels come from."""
        return {TRUTH: self.labels}

    def supported(self, online: Collection[str], truth: Mapping[str, Collection[str]]) -> Mapping[str, bool]:
        """Return whether the files have the true values from which an object's class follows."""
        return {"class": TRUTH in truth}

    def pair(self, objects: Table, events: Events, radius: float | None) -> Array:
        """Return the label of each object's class, or -1 if it has none."""
        truth = events[TRUTH]
        labels = self._labels_of(truth)
        if self.match:
            is_usable = usable(truth)
            partners = self.match.match(objects, truth.where(is_usable), radius)
            # An object with no match has the partner -1, which picks the appended value.
            return np.asarray(np.append(labels[is_usable], _NO_LABEL)[partners])
        if "online" in events and not np.array_equal(truth.offsets, events["online"].offsets):
            cause = "The tables online and truth differ in length."
            raise DataError(cause, "Give the truth from branches with one value for each online object.")
        # Without a matcher, the true rows line up with the online ones. `owners` is each object's event.
        first_row_of_event = truth.offsets[objects.owners]
        return np.asarray(labels[first_row_of_event + objects["row"]])

    def _labels_of(self, truth: Table) -> Array:
        """Return for each true row the label of the first class whose expression holds, or -1."""
        labels = np.full(truth.size, _NO_LABEL)
        for label, expression in enumerate([self.signal, *self.backgrounds.values()]):
            is_of_class = passes(expression, truth, strictly=True) & usable(truth)
            labels[is_of_class & (labels == _NO_LABEL)] = label
        return labels

    def label(self, batch: Batch, partners: Array, events: Events) -> dict[str, Columns]:
        """Return the column "class". `partners` is the result of `pair`, and so already holds the labels."""
        return {OBJECTS: {"class": partners.astype(np.int32)}}

    def blanks(self) -> Mapping[str, np.generic]:
        """Return the outputs that `sr apply` writes for an object that the network is not run on."""
        return {"score": np.float32(0), "passed": np.False_}
