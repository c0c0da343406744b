"""Stock parts for a second stage: one object per event, built on the corrected objects of earlier models."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import Field

from scouting_sr.core.expressions import parse
from scouting_sr.core.interfaces.parts import Cloud
from scouting_sr.core.interfaces.tables import CORRECTED, Array, Events, Flag, Table, concatenate, gather, offsets_of
from scouting_sr.core.objects.clouds import PARTICLES
from scouting_sr.core.transforms.inputs import Linear, Log, Log1p, OneHot, SinCos
from scouting_sr.schemas import limits
from scouting_sr.schemas.fields import Fields, FieldSpec, Schema, angle, field
from scouting_sr.schemas.values import Part

_KINEMATICS = ("pt", "eta", "phi")


class CorrectedObject(Fields):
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
    """A cloud of the event's `most` hardest corrected objects of the given `types`, with their online values."""

    types: tuple[str, ...] = Field(min_length=1)
    most: int = Field(40, ge=1, le=limits.CLOUD_SIZE)

    def tables(self) -> Mapping[str, Schema]:
        return {}

    def schemas(self) -> Mapping[str, Schema]:
        kind = FieldSpec(
            description=f"Position in: {', '.join(self.types)}", input=OneHot(classes=max(len(self.types), 2))
        )
        return {PARTICLES: CorrectedObject.specs() | {"kind": kind}}

    def describe(self, tables: Mapping[str, Any]) -> str | None:
        return "the corrected objects of earlier models"

    def build(self, objects: Table, events: Events, radius: float | None) -> Cloud:
        parts = []
        for kind, name in enumerate(self.types):
            if table := events.get(CORRECTED + name):
                columns = {f: table[f] for f in _KINEMATICS} | {
                    f"online{f.capitalize()}": table[f"online.{f}"] for f in _KINEMATICS
                }
                parts.append(columns | {"kind": np.full(table.size, kind, np.float32), "event": table.owners})
        columns = concatenate(parts)
        event = columns.pop("event")
        order = np.lexsort((columns["kind"], columns["phi"], columns["eta"], -columns["pt"], event))
        counts = np.bincount(event, minlength=events["event"].size)
        kept = order[np.arange(len(order)) - offsets_of(counts)[event[order]] < self.most]
        rows, offsets = gather(offsets_of(np.minimum(counts, self.most)), objects.owners)
        cloud = Table({name: column[kept[rows]] for name, column in columns.items()}, offsets)
        empty = (np.diff(offsets) == 0) * np.uint8(Flag.EMPTY_CLOUD)
        faulty = self._faulty_events(events)[objects.owners] * np.uint8(Flag.BAD_PARTICLES)
        return Cloud({PARTICLES: cloud}, empty | faulty)

    def _faulty_events(self, events: Events) -> Array:
        """Whether each event has lost an invalid object, or has one that was corrected from invalid particles."""
        faulty = np.zeros(events["event"].size, bool)
        for name in self.types:
            for key in (CORRECTED + name, f"{CORRECTED}{name}.invalid"):
                if table := events.get(key):
                    faulty |= table.sums(table["flags"] & (Flag.BAD_PARTICLES | Flag.INVALID).value) > 0
        return faulty


class CorrectedSum(Part):
    """The sum of an expression over the event's corrected objects of one type. `online.pt` is an uncorrected value."""

    of: str
    value: str
    unit: str = "GeV"

    def tables(self) -> Mapping[str, Schema]:
        return {}

    def spec(self) -> FieldSpec:
        return FieldSpec(
            unit=self.unit, description=f"Sum of {self.value} over each corrected {self.of}", input=Linear()
        )

    def compute(self, objects: Table, events: Events) -> Array | None:
        table = events.get(CORRECTED + self.of)
        return (
            None
            if table is None
            else np.bincount(table.owners, parse(self.value)(table.columns), events["event"].size)[objects.owners]
        )
