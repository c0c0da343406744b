"""Seeds: the clusters above a threshold in ET, around which superclusters are built.

A builder is the class that makes an object type's objects from the tables of a file. `FromSeeds` is the base of the
three ECAL builders, which make at most one object for each seed: a window of nearby clusters for superclustering, or a
shower (a supercluster with its hits) for the energy regression.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from pydantic import Field

import scouting_sr as sr
from scouting_sr.plugins.ecal.fields import RECO_TABLES

SEED_INDEX = sr.FieldSpec(description="The seed's row among the event's clusters", dtype="int32")

_WORKING_COLUMNS = ("cluster", "seed", "seedEta")
"""Columns that are needed only while the objects of one chunk of events are built."""


class Seeded(sr.Fields):
    """The fields that every object takes from its seed."""

    seedIdx: int = sr.field("", SEED_INDEX.description, ge=0, dtype="int32", required=True)
    seedEnergy: float = sr.field("GeV", "The seed's energy", gt=0, input=sr.Log())
    seedEt: float = sr.field("GeV", "The seed's transverse energy", gt=0, input=sr.Log(), required=True)
    absEta: float = sr.field("", "abs(eta) of the seed", input=sr.Linear())
    endcap: float = sr.field("", "1 in an endcap", input=sr.Linear())
    leakage: float = sr.field("", "Energy behind the seed over the seed's", input=sr.Log1p(scale=0.02))
    leaked: float = sr.field("GeV", "Energy behind the seed", input=sr.Log1p())


class FromSeeds(sr.Part):
    """The base of the builders that make their objects from seeds."""

    seed_et: float = Field(1.0, gt=0)
    """A cluster with more transverse energy than this, in GeV, is a seed."""

    def tables(self) -> Mapping[str, sr.Schema]:
        """Return the tables that are read."""
        return RECO_TABLES

    def needs(self, given: Collection[str]) -> Sequence[str]:
        """Return the tables that a file must have, which is all that are read."""
        return list(self.tables())

    def find_seeds(self, clusters: sr.Table) -> sr.Table:
        """Return the seeds among the sorted clusters, grouped by event.

        Each seed has the fields of `Seeded`, and any more cluster inputs that the user's layout (the map from branches
        to fields) declares. The column `cluster` is the seed's row in `clusters`.
        """
        seeds = clusters.with_columns(cluster=np.arange(clusters.size)).where(clusters["et"] > self.seed_et)
        columns = {
            "cluster": seeds["cluster"],
            "seedIdx": seeds["index"],
            "seedEnergy": seeds["energy"],
            "seedEt": seeds["et"],
            "absEta": np.abs(seeds["eta"]),
            "endcap": np.abs(seeds["iz"]),
        }
        if "leakage" in seeds:
            columns["leakage"] = seeds["leakage"]
            columns["leaked"] = seeds["leakage"] * seeds["energy"]
        standard_columns = {*RECO_TABLES["clusters"], "index", "source", "et", "flags"}
        extra_inputs = {name: column for name, column in seeds.columns.items() if name not in standard_columns}
        return sr.Table(columns | extra_inputs, seeds.offsets)


def as_built_table(table: sr.Table, parent: str | None = None) -> sr.Table:
    """Return a table in the form that `build` must return: no temporary columns, and float32 except for the flags."""
    columns = {
        name: column if name == "flags" else column.astype(np.float32, copy=False)
        for name, column in table.columns.items()
        if name not in _WORKING_COLUMNS
    }
    return sr.Table(columns, table.offsets, parent)
