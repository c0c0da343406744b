"""`Views`: the online, the corrected and the offline values of the same objects.

Each of the three versions is called a "view". Training and the report use this class to compare a model's outputs with
the offline values. Objects that have an offline match are called pairs elsewhere, and a region is a named selection on
the online fields, such as the barrel.
"""

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np

from scouting_sr.core.interfaces.evidence import Predict
from scouting_sr.core.interfaces.predictor import ERROR
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Columns, Table, concatenate
from scouting_sr.core.interfaces.task import PREDICT
from scouting_sr.core.objects.selection import cuts, passes
from scouting_sr.core.tasks.residuals.targets import error
from scouting_sr.schemas.fields import Schema

BEFORE_AND_AFTER = ("online", "corrected")
"""The two views that are compared with the offline one."""

ALL_OBJECTS = "all objects"
"""The name of the region that has no selection."""


@dataclasses.dataclass(frozen=True)
class Views:
    """Three versions of the same objects, as numpy columns with one row per object, without their particles.

    Attributes:
        online: the fields as the trigger measured them.
        corrected: the outputs of the model, with their uncertainties.
        offline: the fields of the offline partners. It is empty for unmatched objects.
        meta: the event weight, and where each object comes from.
        offline_only: the partners' values of the quantities under [NAME.predict], which have no online value.
    """

    online: Columns
    corrected: Columns
    offline: Columns
    meta: Columns
    offline_only: Columns = dataclasses.field(default_factory=dict)

    @classmethod
    def from_batch(cls, batch: Batch, outputs: Columns) -> "Views":
        """Return the views of one batch, given the model's outputs for it."""
        labels = batch.labels.get(OBJECTS, {})
        offline = {name: values for name, values in labels.items() if not name.startswith(PREDICT)}
        offline_only = {name.removeprefix(PREDICT): values for name, values in labels.items() if name not in offline}
        return cls(batch.objects.columns, outputs, offline, batch.meta, offline_only)

    @classmethod
    def joined(cls, parts: Iterable["Views"]) -> "Views":
        """Concatenate several `Views`. If none is given, the result has no columns."""
        parts = list(parts)
        if not parts:
            return cls({}, {}, {}, {})
        return cls(
            concatenate([part.online for part in parts]),
            concatenate([part.corrected for part in parts]),
            concatenate([part.offline for part in parts]),
            concatenate([part.meta for part in parts]),
            concatenate([part.offline_only for part in parts]),
        )

    @classmethod
    def predicted(cls, batches: Iterable[Batch], predict: Predict) -> "Views":
        """Run a model over the batches, and return the views of all their objects."""
        return cls.joined(cls.from_batch(batch, predict(batch)) for batch in batches)

    @classmethod
    def uncorrected(cls, batches: Iterable[Batch]) -> "Views":
        """Return the views of all objects of the batches, with no corrected columns."""
        return cls.joined(cls.from_batch(batch, {}) for batch in batches)

    def __len__(self) -> int:
        return len(self.meta.get("weight", ()))

    @property
    def weight(self) -> Array:
        """The event weight of each object."""
        return np.asarray(self.meta["weight"])

    def view(self, name: str) -> Columns:
        """Return the columns of "online", "corrected" or "offline"."""
        return {"online": self.online, "corrected": self.corrected, "offline": self.offline}[name]

    def take(self, rows: Array) -> "Views":
        """Return some of the objects, chosen by a mask or by their row numbers."""

        def chosen(columns: Columns) -> Columns:
            return {name: column[rows] for name, column in columns.items()}

        return Views(*map(chosen, (self.online, self.corrected, self.offline, self.meta, self.offline_only)))

    def regions(self, regions: Mapping[str, str]) -> dict[str, Array]:
        """Return the mask of each region's online selection. A region whose fields the files lack is left out."""
        objects = Table(self.online)
        return {name: passes(selection, objects) for name, selection in regions.items() if cuts(selection, self.online)}

    def response(self, field: str, view: str = "corrected") -> Array:
        """Return each object's value of a field in one view, over its offline value."""
        return np.asarray(self.view(view)[field] / self.offline[field])

    def pulls(self, schema: Schema) -> Columns:
        """Return (corrected - offline) / uncertainty for each output that has an uncertainty other than zero."""
        pulls = {}
        for name, offline in self.offline.items():
            uncertainty = self.corrected.get(name + ERROR)
            if uncertainty is not None and np.nan_to_num(uncertainty).any():
                pulls[name] = error(schema[name], self.corrected[name], offline) / uncertainty
        return pulls
