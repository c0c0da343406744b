"""From overlapping windows to superclusters: the hardest seed chooses first."""

from collections.abc import Mapping

import numpy as np
from pydantic import Field

import scouting_sr as sr
from scouting_sr.plugins.ecal import faults
from scouting_sr.plugins.ecal.clusters import settled, summed
from scouting_sr.plugins.ecal.fields import FLAVOURS
from scouting_sr.plugins.ecal.seeds import SEED_INDEX

CLUSTERS = "Cluster"
SCORES = [f"{name}Score" for name in FLAVOURS]


def accepted(scored: sr.Batch) -> sr.Table:
    """The members that each window claims. Without a network that is all of them."""
    return scored.inputs["members"].where(_is_accepted(scored))


def _is_accepted(scored: sr.Batch) -> sr.Array:
    members, scores = scored.inputs["members"], scored.inputs.get(f"{sr.OUTPUTS}.members")
    if scores is None:
        return np.ones(members.size, bool)
    chosen: sr.Array = scores["score"] > 0.5
    chosen[members.offsets[:-1]] = True  # A window keeps its seed, and so its row, even if the scores are NaN.
    return chosen


class Cascade(sr.Part):
    learned: bool = True
    """Whether a network has corrected the energy and judged the flavour."""
    least_et: float = Field(0.0, ge=0)
    """Softer superclusters are not written."""

    def columns(self) -> Mapping[str, sr.Schema]:
        own = {
            "seedIdx": SEED_INDEX,
            "rawEnergy": sr.FieldSpec(unit="GeV", description="The sum of its clusters' energies"),
            "eta": sr.FieldSpec(description="Energy-weighted mean of its clusters'"),
            "phi": sr.FieldSpec(unit="rad", description="The same"),
        }
        if self.learned:
            own["energy"] = sr.FieldSpec(unit="GeV", description="Corrected to an electron's or photon's at the vertex")
            own |= dict.fromkeys(SCORES, sr.FieldSpec(description="Probability, if the three were equally common"))
        index = sr.FieldSpec(description="The row of its supercluster, or -1", dtype="int32")
        return {sr.OBJECTS: own, CLUSTERS: {"superIdx": index}}

    def finalise(self, outputs: sr.Table, scored: sr.Batch, events: sr.Events) -> dict[str, sr.Table]:
        windows, clusters = outputs.where(outputs["corrected"]), events["clusters"]
        candidates, turn = scored.inputs["members"], windows.positions
        first_cluster = clusters.offsets[windows.owners[candidates.owners]]
        candidates = candidates.with_columns(
            cluster=first_cluster + candidates["index"].astype(int), accepted=_is_accepted(scored)
        )
        members = settled(candidates.where(candidates["accepted"]), turn, clusters.size)
        affected = faults.through_cascade(faults.is_flagged(windows), candidates, turn, clusters.size)
        found = windows.with_columns(**summed(members), flags=windows["flags"] | faults.as_flag(affected))
        if self.learned:
            found = found.with_columns(energy=found["rawEnergy"] * found["correction"])
        written = found["rawEnergy"] / np.cosh(found["eta"]) > self.least_et
        row = np.full(windows.size, -1)
        row[written] = found.where(written).positions
        index = np.full(clusters.size, -1)
        index[members["cluster"]] = row[members.owners]
        return {
            sr.OBJECTS: faults.with_invalid_clusters(found.where(written), events),
            CLUSTERS: sr.Table({"superIdx": index}, clusters.offsets),
        }
