"""The values that a classifier stores beside its weights, such as the input ranges and the threshold.

`Classification.fit` calls `fit` before training, and `Classifier.calibrate` fills in the rest afterwards. Each input
field is transformed into one or more columns, and each column is rescaled so that its bulk lies in [0, 1]. The
Lipschitz constant bounds the slope of the network's logit along those rescaled columns.
"""

import numpy as np
from pydantic import Field

from scouting_sr.core.interfaces.evidence import Blocks, Setup
from scouting_sr.core.interfaces.object_type import EXTRA
from scouting_sr.core.interfaces.tables import OBJECTS, Array
from scouting_sr.core.tasks.classification.declaration import ClassificationDeclaration
from scouting_sr.core.tasks.classification.inputs import Inputs
from scouting_sr.core.tasks.classification.labelled import LabelledObjects
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.values import Value

_TAIL_SHARE = 0.002
"""The range that is rescaled to [0, 1] leaves out this share of the training objects at each end."""
_OUTLIER_DISTANCE = 4.0
"""The rescaled range also ends at most this many interquartile ranges beyond the quartiles, in case placeholder values
such as -999 fill the tails."""


class Fitted(Value):
    """The state of a classifier that is stored with its weights.

    Attributes:
        inputs: the fields that it reads.
        columns: for each column that the inputs' transforms give, the field that it is from.
        low: for each column, the value that is rescaled to 0.
        high: the value that is rescaled to 1.
        centre: each column's median in training, after rescaling.
        least: each column's lowest value in training. An object below it gets the flag OUTSIDE_RANGE.
        most: each column's highest value in training. An object above it gets the same flag.
        counts: the number of objects of each class in the training split.
        incomplete: the number of training objects that lack an input.
        class_weights: the factors on the weights of the signal and of the background.
        lipschitz: the chosen Lipschitz constant. This field and the next three are set when training has ended.
        threshold: an object has `passed` if its score is above this.
        scan: lists with a value for each constant that was tried, such as its AUC on the validation split.
        slopes: bounds on the logit's slope along each rescaled column.
    """

    inputs: list[str]
    columns: list[str]
    low: list[float]
    high: list[float]
    centre: list[float]
    least: list[float]
    most: list[float]
    counts: list[int]
    incomplete: int
    class_weights: tuple[float, float]
    lipschitz: float | None = None
    threshold: float = 0.5
    scan: dict[str, list[float]] = Field(default_factory=dict)
    slopes: list[float] = Field(default_factory=list)


def fit(task: ClassificationDeclaration, setup: Setup, train: Blocks) -> Fitted:
    """Fit the rescaling of the inputs and the balance of the classes on the training split."""
    schema = setup.schemas[OBJECTS]
    all_objects = LabelledObjects.read(train())
    missing = [name for name in task.inputs if name not in all_objects.fields]
    if missing:
        raise DataError(f"The files do not give the inputs {', '.join(missing)}.", "Add them to the layout.")
    # The layout, which describes the input files, may add inputs of its own to those that the task declares.
    layout_extras = [name for name, spec in schema.items() if spec == EXTRA]
    inputs = Inputs(schema, [*task.inputs, *layout_extras])

    is_complete = inputs.are_complete(all_objects.fields)
    objects = all_objects.where(is_complete).of_trained_classes(task, "training")
    values = inputs.matrix(objects.fields).astype(float)
    low, high = rescaling_range(values)
    least, median, most = np.quantile(values, [0, 0.5, 1], axis=0)
    return Fitted(
        inputs=list(inputs.names),
        columns=[name for name, _ in inputs.transformed(objects.fields, np)],
        low=low.tolist(),
        high=high.tolist(),
        centre=((median - low) / (high - low)).tolist(),
        least=least.tolist(),
        most=most.tolist(),
        counts=all_objects.counts(task),
        incomplete=int(np.count_nonzero(~is_complete)),
        class_weights=objects.balancing_weights(),
    )


def rescaling_range(values: Array) -> tuple[Array, Array]:
    """Return for each column of (objects, columns) the two values that become 0 and 1, in float32."""
    quantiles = np.quantile(values, [_TAIL_SHARE, 0.25, 0.75, 1 - _TAIL_SHARE], axis=0)
    low_tail, first_quartile, third_quartile, high_tail = quantiles
    interquartile_range = third_quartile - first_quartile
    outlier_distance = np.where(interquartile_range > 0, _OUTLIER_DISTANCE * interquartile_range, np.inf)
    low = np.maximum(low_tail, first_quartile - outlier_distance).astype(np.float32)
    high = np.minimum(high_tail, third_quartile + outlier_distance).astype(np.float32)
    # A constant column needs some width too, and one that is not lost in rounding.
    high = np.where(high > low, high, low + np.maximum(np.abs(low), 1))
    return low, high
