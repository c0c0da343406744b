"""`Predictor`, the trainable model that a task makes, and the phases in which it is trained.

A task (see `task.py`) says what is learned. The training loop, `sr apply` and the ONNX export use its model only
through `Predictor`. Training is a list of phases, each of which optimises some of the parameters. A table is a set of
columns, such as those of the objects or of their particles, and a batch is scored once the model's outputs have been
attached to it.

`evidence` holds the labelled splits of the dataset, and a function that runs the model on them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from scouting_sr.core.interfaces.evidence import Evidence
from scouting_sr.core.interfaces.tables import Array, Batch, Columns, Table

if TYPE_CHECKING:
    import numpy as np
    import torch

OUTPUTS = "outputs"
"""The table that holds a model's outputs in a scored batch. An output called TABLE.NAME is in "outputs.TABLE"."""

MATCH_PROBABILITY = "matchProb"
"""The output that gives the probability that an object has an offline partner."""

ERROR = "Err"
"""The suffix of an output's uncertainty, which has the same unit: `ptErr` belongs to `pt`."""


@dataclass(frozen=True)
class Pace:
    """The optimiser's settings for one phase of training. A setting in the user's configuration overrides them.

    Attributes:
        epochs: passes over the training split. With None, the number follows from the size of the split.
        batch_size: objects in one step. With None, it follows from the size of the split.
        learning_rate: Adam's peak learning rate.
        weight_decay: the decoupled weight decay.
        orthogonal: whether a large training split is learned with orthogonal steps, in half the epochs and at a higher
            rate. Otherwise AdamW is used.
    """

    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float = 0.007
    weight_decay: float = 0.1
    orthogonal: bool = False


@dataclass(frozen=True)
class Synthetic:
    """Simulated training data that a phase makes anew in each epoch.

    Attributes:
        size: the number of objects in an epoch.
        make: returns a labelled batch with the given number of objects.
        uses: how often each object is trained on. Raise it if simulating costs more than learning.
    """

    size: int
    make: Callable[["np.random.Generator", int], Batch]
    uses: int = 1


@dataclass(frozen=True)
class Phase:
    """One phase of training: which parameters learn, on which objects, and against which loss.

    A phase with no parameters is a plain step between two others, such as a choice made on the validation split:
    `Phase("choose", start=choose)`. Only its `start` is run, and it has no learning curve. If training resumes in a
    later phase, the step is run again, with the weights of the checkpoint.

    Attributes:
        name: shown in the progress bar and over the learning curves.
        parameters: those that learn. All others are frozen.
        objective: takes an encoded batch, and returns the sum of its losses and the sum of its weights. A plain step
            needs none.
        rows: returns the mask of the objects to train on. By default all are.
        encode: replaces `Predictor.encode`. It may also run the layers that this phase leaves frozen, so that they
            need not be run in every epoch.
        most_epochs: an upper limit, for a phase that needs fewer epochs than are configured.
        start: called before the first epoch, and again if an interrupted phase is resumed.
        pace: the optimiser's default settings.
        synthetic: simulated data to use in place of the dataset. Fine-tuning skips such a phase.
        unpaired: whether the objects with no label are trained on too. See `Task.learns_from_unpaired`.
    """

    name: str
    parameters: Sequence["torch.nn.Parameter"] = ()
    objective: Callable[[Batch], tuple["torch.Tensor", "torch.Tensor"]] | None = None
    rows: Callable[[Batch], Array] | None = None
    encode: Callable[[Batch], Batch] | None = None
    most_epochs: int | None = None
    start: Callable[[Evidence], None] | None = None
    pace: Pace = Pace()
    synthetic: Synthetic | None = None
    unpaired: bool = False

    def __post_init__(self) -> None:
        if self.parameters and self.objective is None:
            raise ValueError(f"the phase '{self.name}' has parameters to learn; give it an objective")


class Predictor:
    """A trainable model that goes from raw online tables to physical outputs.

    Derive from `torch.nn.Module` and from this, in that order, or from `sr.networks.Learner`, which does both.
    A subclass must define `inputs`, `outputs`, `forward` and `disagreement`. The other methods have defaults.
    """

    @property
    def module(self) -> "torch.nn.Module":
        """The torch module that holds the weights. By default it is the predictor itself."""
        return cast("torch.nn.Module", self)

    @property
    def inputs(self) -> Mapping[str, Sequence[str]]:
        """The names of the columns that it reads, for each table."""
        raise NotImplementedError

    @property
    def outputs(self) -> Sequence[str]:
        """The names of the columns that it returns besides `flags`. TABLE.NAME has a value for each row of TABLE."""
        raise NotImplementedError

    def __call__(self, tables: dict[str, Table]) -> Columns:
        """Return the outputs and `flags` for tables of tensors. This is what `apply` runs and what is exported."""
        raise NotImplementedError

    def disagreement(self, ours: Columns, theirs: Columns) -> Array:
        """Return for each row how far apart two sets of outputs are, in units of the outputs' natural spread.

        It is used to check that a reloaded or exported model gives the same outputs as the original.
        """
        raise NotImplementedError

    def encode(self, batch: Batch) -> Batch:
        """Do the work on a batch of tensors that does not depend on the weights. The result is kept between epochs."""
        return batch

    def phases(self) -> Sequence[Phase]:
        """Return the phases of training, in order."""
        return []

    def calibrate(self, evidence: Evidence) -> None:
        """Make the choices that come after training, such as a working point."""

    def state(self) -> dict[str, Any]:
        """Return all that was fitted apart from the weights, as JSON values. `Task.restore` gets it back."""
        return {}

    def notes(self) -> list[str]:
        """Return what a user should know about this model, as sentences."""
        return []


def with_outputs(batch: Batch, outputs: Columns) -> Batch:
    """Return the batch with a model's outputs added as new tables.

    Outputs with one value per object go into "outputs". An output called TABLE.NAME goes into "outputs.TABLE".
    """
    tables = {OUTPUTS: Table({name: column for name, column in outputs.items() if "." not in name})}
    for key, column in outputs.items():
        if "." not in key:
            continue
        table_name, _, name = key.partition(".")
        rows = batch.inputs[table_name]
        so_far = tables.get(f"{OUTPUTS}.{table_name}", Table({}, rows.offsets, rows.parent))
        tables[f"{OUTPUTS}.{table_name}"] = so_far.with_columns(**{name: column})
    return Batch(batch.inputs | tables, batch.labels, batch.meta)
