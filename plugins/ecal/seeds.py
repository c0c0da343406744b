"""What windows and showers have in common: each grows from a seed."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from pydantic import Field

import scouting_sr as sr
from scouting_sr.plugins.ecal.fields import READ

SEED_INDEX = sr.FieldSpec(description="The seed's row among the event's clusters", dtype="int32")


class Seeded(sr.Fields):
    seedIdx: int = sr.field("", SEED_INDEX.description, ge=0, dtype="int32", required=True)
    seedEnergy: float = sr.field("GeV", "The seed's energy", gt=0, input=sr.Log())
    seedEt: float = sr.field("GeV", "The seed's transverse energy", gt=0, input=sr.Log(), required=True)
    absEta: float = sr.field("", "abs(eta) of the seed", input=sr.Linear())
    endcap: float = sr.field("", "1 in an endcap", input=sr.Linear())
    leakage: float = sr.field("", "Energy behind the seed over the seed's", input=sr.Log1p(scale=0.02))
    leaked: float = sr.field("GeV", "Energy behind the seed", input=sr.Log1p())


class FromSeeds(sr.Part):
    seed_et: float = Field(1.0, gt=0)
    """A cluster with more transverse energy is a seed."""

    def tables(self) -> Mapping[str, sr.Schema]:
        return READ

    def needs(self, given: Collection[str]) -> Sequence[str]:
        return list(self.tables())

    def seeds(self, clusters: sr.Table, among: sr.Array | bool = True) -> sr.Table:
        """The fields of `Seeded` and the layout's extras. `cluster` is the row of the ranked clusters."""
        seeds = clusters.with_columns(cluster=np.arange(clusters.size)).where((clusters["et"] > self.seed_et) & among)
        own = {"cluster": seeds["cluster"], "seedIdx": seeds["index"], "seedEnergy": seeds["energy"]}
        own |= {"seedEt": seeds["et"], "absEta": np.abs(seeds["eta"]), "endcap": np.abs(seeds["iz"])}
        if "leakage" in seeds:
            own |= {"leakage": seeds["leakage"], "leaked": seeds["leakage"] * seeds["energy"]}
        internal = {*READ["clusters"], "index", "source", "et", "flags"}
        return sr.Table(own | {name: c for name, c in seeds.columns.items() if name not in internal}, seeds.offsets)


def published(table: sr.Table, *internal: str, parent: str | None = None) -> sr.Table:
    """Without the columns that are rows of this chunk, and with the other numbers as float32."""
    columns = {
        name: column if name == "flags" else column.astype(np.float32, copy=False)
        for name, column in table.columns.items()
        if name not in ("cluster", "seed", "seedEta", *internal)
    }
    return sr.Table(columns, table.offsets, parent)
