"""`LabelledObjects`: the objects of a classification with their true classes, held in memory.

A split is the training, validation or test sample. The fit of the input ranges, the choice of the threshold and the
report all read their objects into `LabelledObjects`. The label 0 is the signal, and the others are backgrounds.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from scouting_sr.core.evaluation.roc import LEAST_PER_CLASS
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Columns, concatenate
from scouting_sr.core.tasks.classification.declaration import SIGNAL, ClassificationDeclaration
from scouting_sr.schemas.errors import DataError


@dataclass(frozen=True)
class LabelledObjects:
    """Objects and their classes. Each array has one value per object.

    Attributes:
        fields: the online fields, by name.
        labels: the label of each object's class.
        weights: the weight of its event.
        events: a number that the objects of one event share, since they are not independent.
    """

    fields: Columns
    labels: Array
    weights: Array
    events: Array

    @classmethod
    def of(cls, batch: Batch) -> "LabelledObjects":
        """Take the objects of one batch."""
        meta = batch.meta
        # An event is identified by its run and event number or, in files without those, by a hash (the "digest").
        has_event_numbers = meta["number"].any()
        events = meta["number"] + (meta["run"] << 32) if has_event_numbers else meta["digest"]
        return cls(batch.objects.columns, batch.labels[OBJECTS]["class"], meta["weight"], events)

    @classmethod
    def read(cls, batches: Iterable[Batch]) -> "LabelledObjects":
        """Take the objects of all batches."""
        return cls.joined([cls.of(batch) for batch in batches])

    @classmethod
    def joined(cls, parts: Sequence["LabelledObjects"]) -> "LabelledObjects":
        """Put several sets of objects one after another."""
        return cls(
            concatenate([part.fields for part in parts]),
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.weights for part in parts]),
            np.concatenate([part.events for part in parts]),
        )

    @property
    def is_signal(self) -> Array:
        return np.asarray(self.labels == SIGNAL)

    def where(self, keep: Array) -> "LabelledObjects":
        """Return the objects for which `keep` is true."""
        fields = {name: column[keep] for name, column in self.fields.items()}
        return LabelledObjects(fields, self.labels[keep], self.weights[keep], self.events[keep])

    def counts(self, task: ClassificationDeclaration) -> list[int]:
        """Return the number of objects with each label."""
        counts: list[int] = np.bincount(self.labels, minlength=len(task.class_names)).tolist()
        return counts

    def balancing_weights(self) -> tuple[float, float]:
        """Return the factors for the signal and for the background that give each half of the total weight."""
        total = self.weights.sum()
        signal_total = self.weights[self.is_signal].sum()
        background_total = self.weights[~self.is_signal].sum()
        return float(total / (2 * signal_total)), float(total / (2 * background_total))

    def weights_times(self, class_weights: tuple[float, float]) -> Array:
        """Return each object's weight times the factor for the signal, or that for the background."""
        return np.asarray(self.weights * np.where(self.is_signal, *class_weights))

    def of_trained_classes(self, task: ClassificationDeclaration, split: str) -> "LabelledObjects":
        """Return the objects of the classes that are trained on, without the other backgrounds.

        It raises DataError if the signal or the background has too few objects. `split` is used in that message.
        """
        trained = self.where(task.is_trained_on(self.labels))
        n_signal = np.count_nonzero(trained.is_signal)
        n_background = len(trained.labels) - n_signal
        if min(n_signal, n_background) >= LEAST_PER_CLASS:
            return trained
        names = task.class_names
        contents = ", ".join(f"{count:,} {name}" for name, count in zip(names, self.counts(task), strict=True))
        backgrounds = " or ".join(names[label] for label in task.trained_backgrounds)
        raise DataError(
            f"The {split} split has {contents}. "
            f"It needs at least {LEAST_PER_CLASS} of the signal, and as many {backgrounds}.",
            "Add files with the missing class, check the layout's true labels, or set train_against in [task].",
        )
