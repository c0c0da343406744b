"""`Task`, the base class that says what is learned, such as corrections to offline values or a classification.

`sr prepare` calls `truth`, `supported`, `pair` and `label` to make the dataset. Training calls `fit`, which returns a
`Predictor`, the trainable model. Loading a model calls `restore`, and the report calls `assess`.

A table is a collection of rows, such as the offline objects, and a field is one of its columns. A layout is the user's
TOML file that says which branches hold which fields. `Part` is the base class of components that are saved with a
model.

`evidence` holds the labelled splits of the dataset, and a function that runs the model on them.
"""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from scouting_sr.core.interfaces.evidence import Blocks, Evidence, Setup
from scouting_sr.core.interfaces.predictor import Predictor
from scouting_sr.core.interfaces.results import Assessment
from scouting_sr.core.interfaces.tables import Array, Batch, Columns, Events, Table
from scouting_sr.schemas.config import Config
from scouting_sr.schemas.fields import Schema
from scouting_sr.schemas.values import Part

if TYPE_CHECKING:
    import numpy as np
    import xarray

PREDICT = "predict."
"""The prefix of a true column, and of a label, that comes from a layout's section [NAME.predict]."""

REQUIRED_METHODS = ("truth", "supported", "pair", "label", "fit", "restore", "assess")


class Task(Part):
    """What is learned, from which labels, and how the result is judged.

    A subclass must define `truth`, `supported`, `pair`, `label`, `fit`, `restore` and `assess`. The other methods have
    defaults. Import torch only inside methods, so that `sr validate` and `sr prepare` start quickly.
    """

    def truth(self, fields: Schema) -> Mapping[str, Schema]:
        """Return the offline or true tables that the labels come from. They never reach a network's inputs.

        Args:
            fields: the declared fields of the object.
        """
        raise NotImplementedError

    def supported(self, online: Collection[str], truth: Mapping[str, Collection[str]]) -> Mapping[str, bool]:
        """Return each quantity to learn, and whether the files support it.

        Args:
            online: the online fields that the files have.
            truth: the fields that they have of each table of `truth`.
        """
        raise NotImplementedError

    def pair(self, objects: Table, events: Events, radius: float | None) -> Array:
        """Return for each object a number that `label` understands, such as its partner's row, or -1 for no label.

        Args:
            objects: the selected online objects, with offsets into the events.
            events: all tables of those events, the true ones included.
            radius: the layout's `match_radius`, if it sets one.
        """
        raise NotImplementedError

    def label(self, batch: Batch, partners: Array, events: Events) -> dict[str, Columns]:
        """Return the labels of the paired objects, for each table of the batch that has some. NaN masks a label."""
        raise NotImplementedError

    def fit(self, setup: Setup, train: Blocks) -> Predictor:
        """Return an untrained predictor whose input scaling is fitted on the training split."""
        raise NotImplementedError

    def restore(self, setup: Setup, state: Mapping[str, Any]) -> Predictor:
        """Rebuild a predictor from what its `state()` returned. Its weights are loaded afterwards."""
        raise NotImplementedError

    def assess(self, setup: Setup, state: Mapping[str, Any], evidence: Evidence) -> Assessment:
        """Judge the predictions in `evidence.scored`."""
        raise NotImplementedError

    def check(self, fields: Schema) -> None:
        """Raise ValueError if the task does not fit an object with these fields. By default any fields do."""

    def truth_read(self, fields: Schema) -> Collection[str]:
        """Return the fields of the true tables that are used, by default all. No others are read from the files."""
        return [name for schema in self.truth(fields).values() for name in schema]

    def uses_match_radius(self) -> bool:
        """Return whether `pair` uses a layout's `match_radius`. If not, a layout that sets one is refused."""
        return True

    def predicted_table(self) -> str | None:
        """Return the true table to which a layout's [NAME.predict] adds columns. By default that section is refused.

        The name of each such column starts with "predict.".
        """
        return None

    def learns_from_unpaired(self) -> bool:
        """Return whether the objects that `pair` finds no label for are trained on too. By default they are not.

        They are then among the batches that `fit` and `adapt` get, and those of a phase with `unpaired=True`. Their
        labels are NaN, and the column "paired" of `meta` is false. Those that fail the training selection are among
        them, and the column "matched" says which have a partner.
        """
        return False

    def held_out_shares(self, n_events: int) -> tuple[float, float]:
        """Return the shares of so many events that go to validation and to the test, unless the user sets them."""
        return 0.25, 0.25

    def backbone(self, config: Config) -> str | None:
        """Return the name of the network that reads the particles, if the task uses the configuration's [network].

        The default, None, means that the task has a network of its own. Changes to [network] are then refused, and
        the task's attributes are set under [task] instead.
        """
        return None

    def adapt(self, setup: Setup, train: Blocks, earlier: Predictor) -> Predictor:
        """Return the predictor that `sr train --from` starts with. By default it is the earlier one, unchanged."""
        return earlier

    def blanks(self) -> Mapping[str, "np.generic"]:
        """Return, for some outputs, the value to write for an object that the network does not run on.

        The value's type is the output's type. Any other output is a float32, and for such an object it is the online
        value, or NaN if there is none.
        """
        return {}

    def exports(self, setup: Setup, predictor: Predictor) -> Mapping[str, bytes]:
        """Return files for other tools, by name. They are written into `exports/`, and by `sr export`."""
        return {}

    def staleness(self, state: Mapping[str, Any], metrics: Mapping[str, Any], tolerance: float) -> Assessment | None:
        """Judge from the metrics of new files whether the model still holds, or return None if the task cannot.

        The result's metrics have "stale": True, False, or None if there were too few objects to tell.

        Args:
            state: what the predictor stored.
            metrics: the result of `assess` on the new files.
            tolerance: the relative shift of the response that is allowed.
        """
        return None

    def baselines(self, setup: Setup, predictor: Predictor, evidence: Evidence) -> Assessment | None:
        """Fit simpler models for `sr evaluate --baselines` and compare them, or return None if the task has none."""
        return None

    def compare(self, setup: Setup, runs: Mapping[str, "xarray.Dataset"], twins: tuple[str, str] | None) -> Assessment:
        """Return the task's own sections for `sr compare`.

        Args:
            setup: that of the first run.
            runs: the predictions of each run, by its name.
            twins: the names of a run on data and a run on simulation, if those are the two that are compared.
        """
        return Assessment({})


def completed_task(part: Part) -> Part:
    """Check that a part has the methods which a task needs, and give it the defaults of the others.

    Like any other part, a task need only have the right methods. It does not have to derive from `Task`.
    """
    own_class = type(part)
    for name in REQUIRED_METHODS:
        placeholder = getattr(Task, name)  # It only raises NotImplementedError.
        if getattr(own_class, name, placeholder) is placeholder:
            raise ValueError(f"{own_class.__name__} is not a Task; give it the method {name}")
    for name, default in vars(Task).items():
        if callable(default) and not name.startswith("_") and not hasattr(own_class, name):
            setattr(own_class, name, default)
    return part
