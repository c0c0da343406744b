"""The task seam. The dataset store, the training loop, `apply` and the report know a task only through this."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from scouting_sr.core.interfaces.tables import Array, Batch, Columns, Events, Table
from scouting_sr.schemas.config import Config
from scouting_sr.schemas.fields import Schema

if TYPE_CHECKING:
    import numpy as np
    import torch
    import xarray
    from matplotlib.figure import Figure

Blocks = Callable[[], Iterator[Batch]]
"""One split of a dataset. Each call starts a new pass, in blocks that fit in memory."""

Predict = Callable[[Batch], Columns]

OUTPUTS = "outputs"
"""The table of a batch's outputs. Those that a predictor calls TABLE.NAME are in the table "outputs.TABLE"."""
ERROR = "Err"
"""After the name of an output: its uncertainty, in the same unit."""


@dataclass(frozen=True)
class Setup:
    """What a task is told about the object type and the run."""

    schemas: Mapping[str, Schema]
    regions: Mapping[str, str]
    axes: Sequence[str]
    config: Config
    constants: Mapping[str, float] = field(default_factory=dict)
    """The layout's, such as the magnetic field."""
    name: str = ""
    """The object type's."""


@dataclass(frozen=True)
class Samples:
    """All that a fit may see, and the model as it stands."""

    train: Blocks
    validation: Blocks
    predict: Predict


@dataclass(frozen=True)
class Evidence:
    """What a model is judged by."""

    scored: Mapping[str, Iterable[Batch]]
    """The split "test" and maybe other splits, each to be read once, with the outputs attached."""
    unpaired: Iterable[Batch]
    """The same for the test events' objects that have no label."""
    predict: Predict
    training: Samples | None
    """For fitting a baseline. None if new files are judged and the run's own dataset is gone."""


@dataclass(frozen=True)
class Pace:
    """A phase's own defaults. What the configuration sets comes first."""

    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float = 0.007
    weight_decay: float = 0.1


@dataclass(frozen=True)
class Synthetic:
    """Labelled objects that a phase makes for itself, anew in each epoch."""

    size: int
    """Objects in an epoch."""
    make: Callable[["np.random.Generator", int], Batch]
    """So many objects."""
    uses: int = 1
    """How often each is trained on, for when making one costs more than learning from it."""


@dataclass(frozen=True)
class Phase:
    """A stretch of training: which parameters learn, on which rows, against which objective."""

    name: str
    parameters: Sequence["torch.nn.Parameter"]
    objective: Callable[[Batch], tuple["torch.Tensor", "torch.Tensor"]]
    """From an encoded batch to the sum of its losses and the sum of its weights."""
    rows: Callable[[Batch], Array] | None = None
    encode: Callable[[Batch], Batch] | None = None
    """In place of the predictor's. It may run whatever this phase leaves frozen."""
    most_epochs: int | None = None
    """If it needs fewer than are configured."""
    start: Callable[[Samples], None] | None = None
    """Called first, and again if the phase is resumed."""
    pace: Pace = Pace()
    synthetic: Synthetic | None = None
    """In place of the dataset. Fine-tuning skips such a phase."""


class Predictor(Protocol):
    """A torch module from raw online tables to physical outputs."""

    @property
    def module(self) -> "torch.nn.Module": ...

    @property
    def inputs(self) -> Mapping[str, Sequence[str]]:
        """The columns that it reads, per table."""

    @property
    def outputs(self) -> Sequence[str]:
        """The columns that it returns, besides `flags`. TABLE.NAME has a value for each row of that table."""

    def __call__(self, tables: dict[str, Table]) -> Columns:
        """Predict from tensors. This is what `apply` runs and what is exported."""

    def encode(self, batch: Batch) -> Batch:
        """Everything about a batch of tensors that does not depend on the weights. It is kept between epochs."""

    def phases(self) -> Sequence[Phase]: ...

    def calibrate(self, samples: Samples) -> None:
        """Make the choices that come after training."""

    def disagreement(self, ours: Columns, theirs: Columns) -> Array:
        """For each row, how far apart two sets of outputs are, in units of the outputs' natural spread."""

    def state(self) -> dict[str, Any]:
        """Everything fitted apart from the weights, as JSON values."""

    def notes(self) -> list[str]:
        """What a user should know about this model, as sentences."""


@dataclass(frozen=True)
class Section:
    """A part of the report."""

    title: str
    text: str = ""
    table: Sequence[Sequence[str]] = ()
    """The first row is the heading."""
    figures: Mapping[str, Callable[[], "Figure"]] = field(default_factory=dict)


@dataclass(frozen=True)
class Assessment:
    metrics: dict[str, Any]
    """Goes into metrics.json. It has at least "loss", by split."""
    predictions: "xarray.Dataset"
    """Along the dimension "object", for the test split in the order given."""
    verdict: str
    summary: Section
    sections: Sequence[Section]
    binned: "xarray.Dataset | None" = None
    """The numbers behind the figures."""


@runtime_checkable
class Task(Protocol):
    """What is learned. Only `fit` and `restore` may import torch."""

    def check(self, fields: Schema) -> None:
        """Raise ValueError if the task does not fit these fields of the object."""

    def truth(self, fields: Schema) -> Mapping[str, Schema]:
        """The offline or true tables that labels come from. They never reach a network's inputs."""

    def truth_read(self, fields: Schema) -> Collection[str]:
        """The fields of those tables that it uses. A layout may give more, which are then not read."""

    def supported(self, online: Collection[str], truth: Mapping[str, Collection[str]]) -> Mapping[str, bool]:
        """Each thing to learn, and whether files with these fields support it."""

    def pair(self, objects: Table, events: Events, radius: float | None) -> Array:
        """For each object, a number that `label` understands, or -1 if it has no label."""

    def label(self, batch: Batch, partners: Array, events: Events) -> dict[str, Columns]:
        """The labels of the paired objects and of their tables. NaN masks a label."""

    def fit(self, setup: Setup, train: Blocks) -> Predictor:
        """An untrained predictor, with its transforms fitted."""

    def restore(self, setup: Setup, state: Mapping[str, Any]) -> Predictor:
        """The predictor whose `state()` this is, before its weights are loaded."""

    def assess(self, setup: Setup, state: Mapping[str, Any], evidence: Evidence) -> Assessment:
        """Judge the predictions."""


def with_outputs(batch: Batch, outputs: Columns) -> Batch:
    tables = {OUTPUTS: Table({name: column for name, column in outputs.items() if "." not in name})}
    for key in (key for key in outputs if "." in key):
        table, _, name = key.partition(".")
        below = batch.inputs[table]
        known = tables.get(f"{OUTPUTS}.{table}", Table({}, below.offsets, below.parent))
        tables[f"{OUTPUTS}.{table}"] = known.with_columns(**{name: outputs[key]})
    return Batch(batch.inputs | tables, batch.labels, batch.meta)
