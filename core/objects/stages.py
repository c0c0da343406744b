"""Inputs for a second stage: an object type whose model reads the objects that earlier models have corrected.

The missing transverse momentum is the example: its model can use the corrected objects of the event. `CorrectedObjects`
gives them to the network as a cloud, a set of entries like the particles of an object. `CorrectedSum` gives one number
that is summed over them. Both find the objects in the events' tables "corrected.TYPE".
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import Field

from scouting_sr.core.expressions import parse
from scouting_sr.core.interfaces.parts import Cloud
from scouting_sr.core.interfaces.tables import CORRECTED, Array, Columns, Events, Flag, Table, concatenate, offsets_of
from scouting_sr.core.objects.clouds import PARTICLES
from scouting_sr.core.objects.selection import flag_where
from scouting_sr.core.transforms.inputs import Linear, Log, Log1p, OneHot, SinCos
from scouting_sr.schemas import limits
from scouting_sr.schemas.fields import Fields, FieldSpec, Schema, angle, field
from scouting_sr.schemas.values import Part


class CorrectedObject(Fields):
    """An entry of the cloud: an object before and after an earlier model corrected it."""

    pt: float = field("GeV", "Corrected transverse momentum", input=Log())
    eta: float = field("", "Corrected pseudorapidity", input=Linear())
    phi: float = angle("Corrected azimuth", input=SinCos())
    onlinePt: float = field("GeV", "Online transverse momentum", input=Log())
    onlineEta: float = field("", "Online pseudorapidity")
    onlinePhi: float = angle("Online azimuth")
    dPx: float = field(
        "GeV", "The correction", input=Log1p(scale=5), formula="pt * cos(phi) - onlinePt * cos(onlinePhi)"
    )
    dPy: float = field(
        "GeV", "The correction", input=Log1p(scale=5), formula="pt * sin(phi) - onlinePt * sin(onlinePhi)"
    )


class CorrectedObjects(Part):
    """A cloud of the event's highest-pt corrected objects, each with its corrected and its online pt, eta and phi.

    Args:
        types: the names of the object types to take. An entry's `kind` is the position of its type among them.
        most: the most objects in a cloud, of all types together.
    """

    types: tuple[str, ...] = Field(min_length=1)
    most: int = Field(40, ge=1, le=limits.CLOUD_SIZE)

    def tables(self) -> Mapping[str, Schema]:
        """Return no tables, since it reads none from a file."""
        return {}

    def schemas(self) -> Mapping[str, Schema]:
        """Return the fields of the cloud's one table."""
        one_hot = OneHot(classes=max(len(self.types), 2))
        kind = FieldSpec(description=f"Position in: {', '.join(self.types)}", input=one_hot)
        return {PARTICLES: CorrectedObject.specs() | {"kind": kind}}

    def describe(self, tables: Mapping[str, Any]) -> str | None:
        """Return the cloud in words. It is the same for any file."""
        return "the corrected objects of earlier models"

    def build(self, objects: Table, events: Events, radius: float | None) -> Cloud:
        """Return for each object the cloud of its event."""
        by_falling_pt = self._all_by_falling_pt(events)
        leading = by_falling_pt.where(by_falling_pt.positions < self.most)
        cloud = leading.of_parents(objects.owners)
        is_empty = np.diff(cloud.offsets) == 0
        is_faulty = self._faulty_events(events)[objects.owners]
        flags = flag_where(is_empty, Flag.EMPTY_CLOUD) | flag_where(is_faulty, Flag.BAD_PARTICLES)
        return Cloud({PARTICLES: cloud}, flags)

    def _all_by_falling_pt(self, events: Events) -> Table:
        """Return the corrected objects of all the types that have a model, as one table with offsets into events."""
        tables = {kind: events[CORRECTED + name] for kind, name in enumerate(self.types) if CORRECTED + name in events}
        columns = concatenate([_cloud_columns(table, kind) for kind, table in tables.items()])
        event = np.concatenate([table.owners for table in tables.values()])
        # The last key counts first. Those after pt only break ties, so that the order in the file cannot matter.
        order = np.lexsort((columns["kind"], columns["phi"], columns["eta"], -columns["pt"], event))
        counts = np.bincount(event, minlength=events["event"].size)
        return Table({name: column[order] for name, column in columns.items()}, offsets_of(counts))

    def _faulty_events(self, events: Events) -> Array:
        """Return whether each event has an invalid object, or an object with invalid particles.

        Invalid objects are not corrected, and are kept apart in the table "corrected.TYPE.invalid".
        """
        is_faulty = np.zeros(events["event"].size, bool)
        for name in self.types:
            for table_name in (CORRECTED + name, f"{CORRECTED}{name}.invalid"):
                if table_name in events:
                    table = events[table_name]
                    is_faulty |= table.sums(table["flags"] & (Flag.BAD_PARTICLES | Flag.INVALID).value) > 0
        return is_faulty


def _cloud_columns(corrected: Table, kind: int) -> Columns:
    """Return the corrected objects of one type under the names of `CorrectedObject`."""
    return {
        "pt": corrected["pt"],
        "eta": corrected["eta"],
        "phi": corrected["phi"],
        "onlinePt": corrected["online.pt"],
        "onlineEta": corrected["online.eta"],
        "onlinePhi": corrected["online.phi"],
        "kind": np.full(corrected.size, kind, np.float32),
    }


class CorrectedSum(Part):
    """A feature: the sum of an expression over the event's corrected objects of one type.

    Args:
        of: the name of the object type.
        value: the expression. In it `pt` is a corrected value, and `online.pt` the value before the correction.
        unit: of the sum, for labels.
    """

    of: str
    value: str
    unit: str = "GeV"

    def tables(self) -> Mapping[str, Schema]:
        """Return no tables, since it reads none from a file."""
        return {}

    def spec(self) -> FieldSpec:
        """Return the declaration of the input."""
        description = f"Sum of {self.value} over each corrected {self.of}"
        return FieldSpec(unit=self.unit, description=description, input=Linear())

    def compute(self, objects: Table, events: Events) -> Array | None:
        """Return the sum of each object's event, or None if no model has corrected that type."""
        corrected = events.get(CORRECTED + self.of)
        if corrected is None:
            return None
        terms = parse(self.value)(corrected.columns)
        sum_per_event = np.bincount(corrected.owners, terms, events["event"].size)
        return sum_per_event[objects.owners]
