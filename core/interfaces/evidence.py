"""The arguments that the core passes to a `Task`, the class that says what is learned and how it is judged.

`Setup` describes the object type and the settings. `Evidence` gives access to the labelled objects and to the model's
predictions. A split is the training, validation or test share of a dataset.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from scouting_sr.core.interfaces.tables import Batch, Columns
from scouting_sr.schemas.config import Config
from scouting_sr.schemas.fields import Schema

Blocks = Callable[[], Iterator[Batch]]
"""One split of a dataset. Each call starts a new pass over it, in batches that fit in memory."""

Predict = Callable[[Batch], Columns]
"""A function that runs a model on a batch and returns its outputs as numpy arrays."""

Ablation = Callable[[Batch], Batch]
"""A function that removes some of the inputs from a batch, to measure what they are worth."""


@dataclass(frozen=True)
class Setup:
    """What a task is told about the object type and the run.

    Attributes:
        schemas: the declared fields of each table of a batch, such as "objects" and "particles".
        regions: the selections that get their own figures in the report, by name.
        axes: the inputs that the report plots against.
        config: the settings of the run.
        constants: the detector constants from the layout file, such as the magnetic field.
        name: the name of the object type.
    """

    schemas: Mapping[str, Schema]
    regions: Mapping[str, str]
    axes: Sequence[str]
    config: Config
    constants: Mapping[str, float] = field(default_factory=dict)
    name: str = ""


def _no_blocks() -> Iterator[Batch]:
    return iter(())


@dataclass(frozen=True)
class Evidence:
    """Labelled objects, and a function that runs the model with its current weights.

    During training only the first four attributes are filled, so that no test event can reach a fit.

    Attributes:
        predict: runs the model.
        train: the training split.
        validation: the validation split.
        has_training_data: False if the model is evaluated on new files and its own dataset has been deleted.
            `train` and `validation` are then empty.
        scored: for `Task.assess`, the split "test" and perhaps the others, with the model's outputs attached.
            Each can be read once.
        unpaired: for `Task.assess`, the objects of the test events that have no label, with outputs attached.
        test: for `Task.baselines`, the test split.
        ablations: for `Task.baselines`, the ways to remove inputs, by name.
        retrain: for `Task.baselines`, trains the same model again on batches that went through an ablation.
        validation_with_unpaired: the validation split and its objects with no label, for a task that learns from
            those. Like `validation`, it is filled during training.
    """

    predict: Predict
    train: Blocks = _no_blocks
    validation: Blocks = _no_blocks
    has_training_data: bool = False
    scored: Mapping[str, Iterable[Batch]] = field(default_factory=dict)
    unpaired: Iterable[Batch] = ()
    test: Blocks = _no_blocks
    ablations: Mapping[str, Ablation] = field(default_factory=dict)
    retrain: Callable[[Ablation], Predict] | None = None
    validation_with_unpaired: Blocks = _no_blocks
