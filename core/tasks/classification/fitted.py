"""What a classifier takes from its data, apart from its weights."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from scouting_sr.core.evaluation.roc import LEAST_PER_CLASS
from scouting_sr.core.interfaces.evidence import Blocks, Setup
from scouting_sr.core.interfaces.object_type import EXTRA
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Columns, Table, concatenate
from scouting_sr.core.tasks.classification.task import SIGNAL
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.fields import Schema
from scouting_sr.schemas.values import Value

if TYPE_CHECKING:
    from scouting_sr.core.tasks.classification.task import Classification

_TAIL, _FENCE = 0.002, 4.0
"""The range that becomes [0, 1] leaves this share out at each end, and ends this many interquartile ranges from the
quartiles, for when placeholders are more common than that."""
CLASS, WEIGHT, EVENT = "label.class", "meta.weight", "meta.event"


class Fitted(Value):
    """`columns` to `most` have an entry for each column that the inputs' transforms give."""

    inputs: list[str]
    columns: list[str]
    """The input that each is from."""
    low: list[float]
    high: list[float]
    centre: list[float]
    least: list[float]
    most: list[float]
    counts: list[int]
    """Of each class in the training split."""
    incomplete: int
    class_weights: tuple[float, float]
    """Of the signal and of the background."""
    lipschitz: float | None = None
    threshold: float = 0.5
    scan: dict[str, list[float]] = {}  # noqa: RUF012 (pydantic copies it)
    slopes: list[float] = []  # noqa: RUF012
    """Bounds on the logit's slope along each rescaled column."""


def transformed(schema: Schema, inputs: Sequence[str], columns: Columns, xp: Any) -> list[tuple[str, Any]]:
    transforms = [(name, schema[name].input) for name in inputs]
    return [(name, part) for name, f in transforms if f for part in f.encode(columns[name], xp)]


def written(name: str, transform: Any) -> str:
    """An input after its transform, as a formula if the transform has one."""
    return str(transform.written(name)) if hasattr(transform, "written") else f"{name} through {transform!r}"


def matrix(schema: Schema, inputs: Sequence[str], columns: Columns) -> Array:
    """(rows, columns), before rescaling."""
    return np.column_stack([part for _, part in transformed(schema, inputs, columns, np)])


def is_complete(schema: Schema, inputs: Sequence[str], objects: Table) -> Array:
    return np.asarray(np.isfinite(matrix(schema, inputs, objects.columns)).all(1))


def gathered(batches: Iterable[Batch]) -> Table:
    """The objects' fields with their class, weight and event."""
    return Table(
        concatenate(
            [
                batch.objects.columns
                | {CLASS: batch.labels[OBJECTS]["class"], WEIGHT: batch.meta["weight"]}
                | {
                    EVENT: batch.meta["number"] + (batch.meta["run"] << 32)
                    if batch.meta["number"].any()
                    else batch.meta["digest"]
                }
                for batch in batches
            ]
        )
    )


def for_fitting(task: "Classification", rows: Table, split: str) -> Table:
    """The rows of the classes that are trained on. Raises if there are too few of either side."""
    kept = rows.where(np.isin(rows[CLASS], task.trained))
    signal = int(np.count_nonzero(kept[CLASS] == SIGNAL))
    if min(signal, kept.size - signal) < LEAST_PER_CLASS:
        names = ["signal", *task.backgrounds]
        found = ", ".join(
            f"{n:,} {name}" for name, n in zip(names, np.bincount(rows[CLASS], minlength=len(names)), strict=True)
        )
        against = " or ".join(names[label] for label in task.trained[1:])
        raise DataError(
            f"The {split} split has {found}. It needs at least {LEAST_PER_CLASS} of the signal, and as many {against}.",
            "Add files with the missing class, check the layout's truth, or set train_against under [task].",
        )
    return kept


def balance(rows: Table) -> tuple[float, float]:
    """Weights that give the signal and the background half of the total each."""
    signal, background = (
        float(rows[WEIGHT].sum() / (2 * rows[WEIGHT][own].sum()))
        for own in (rows[CLASS] == SIGNAL, rows[CLASS] != SIGNAL)
    )
    return signal, background


def fit(task: "Classification", setup: Setup, train: Blocks) -> Fitted:
    schema, every = setup.schemas[OBJECTS], gathered(train())
    if lacking := [name for name in task.inputs if name not in every]:
        raise DataError(f"The files do not give the inputs {', '.join(lacking)}.", "Add them to the layout.")
    inputs = [*task.inputs, *(name for name, spec in schema.items() if spec == EXTRA)]
    complete = is_complete(schema, inputs, every)
    rows = for_fitting(task, every.where(complete), "training")
    values = matrix(schema, inputs, rows.columns).astype(float)
    least, low, first, median, third, high, most = np.quantile(
        values, [0, _TAIL, 0.25, 0.5, 0.75, 1 - _TAIL, 1], axis=0
    )
    reach = np.where(third > first, _FENCE * (third - first), np.inf)
    low, high = np.maximum(low, first - reach).astype("f4"), np.minimum(high, third + reach).astype("f4")
    high = np.where(high > low, high, low + np.maximum(np.abs(low), 1))
    found = {"low": low, "high": high, "centre": (median - low) / (high - low), "least": least, "most": most}
    return Fitted(
        inputs=inputs,
        columns=[name for name, _ in transformed(schema, inputs, rows.columns, np)],
        **{name: column.tolist() for name, column in found.items()},
        counts=np.bincount(every[CLASS], minlength=len(task.backgrounds) + 1).tolist(),
        incomplete=int(np.count_nonzero(~complete)),
        class_weights=balance(rows),
    )
