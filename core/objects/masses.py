"""Built-in event checks: quantities of a whole event that the report compares before and after the correction.

A plugin passes them to its `Residuals` task. The base class `Part` lets them be saved with the model.
"""

from typing import Any

import numpy as np

from scouting_sr.core.interfaces.tables import Array, Table
from scouting_sr.schemas.values import Part


class PairMass(Part):
    """The invariant mass of the two highest-pt objects of an event. Objects with no field `mass` are massless.

    Args:
        peak: the range in GeV in which the report fits a resonance. By default it fits the ratio to the offline mass.
        opposite: a field, such as "charge". A pair with the same sign in it is left out.
    """

    peak: tuple[float, float] | None = None
    opposite: str | None = None

    def fields(self) -> tuple[str, ...]:
        """Return the fields that it needs."""
        return ("pt", "eta", "phi")

    def values(self, objects: Table) -> Array:
        """Return each event's mass in GeV, or NaN if it has no pair. The objects must come by falling pt."""
        has_pair = np.diff(objects.offsets) >= 2
        leading = objects.offsets[:-1][has_pair]
        subleading = leading + 1
        pair = _four_vectors(objects, leading) + _four_vectors(objects, subleading)
        pair_mass = np.sqrt(np.maximum(pair.mass2, 0))
        if self.opposite in objects.columns:
            signs = objects[self.opposite]
            pair_mass[signs[leading] * signs[subleading] > 0] = np.nan
        masses = np.full(len(has_pair), np.nan)
        masses[has_pair] = pair_mass
        return masses


def _four_vectors(objects: Table, rows: Array) -> Any:
    """Return some rows as four-vectors in float64."""
    import vector

    columns = {name: objects[name][rows].astype(float) for name in ("pt", "eta", "phi")}
    mass = objects["mass"][rows] if "mass" in objects else np.zeros(len(rows))
    # vector would take a negative mass for a spacelike vector.
    columns["mass"] = np.abs(np.nan_to_num(mass)).astype(float)
    # In Cartesian components, a sum with no transverse momentum is no special case.
    return vector.array(columns).to_xyzt()
