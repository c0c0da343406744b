"""Stock event checks."""

import numpy as np

from scouting_sr.core.interfaces.tables import Array, Table
from scouting_sr.schemas.values import Part


class PairMass(Part):
    """The invariant mass of an event's two hardest objects. With `opposite`, that field must differ in sign."""

    peak: tuple[float, float] | None = None
    opposite: str | None = None

    def fields(self) -> tuple[str, ...]:
        return ("pt", "eta", "phi")

    def values(self, objects: Table) -> Array:
        paired = np.diff(objects.offsets) >= 2
        rows = objects.offsets[:-1][paired] + np.array([[0], [1]])
        pt, eta, phi = (objects[name][rows].astype(float) for name in self.fields())
        mass = np.nan_to_num(objects["mass"][rows]) if "mass" in objects else 0.0
        momentum = np.array([pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(eta)])
        energy = np.sqrt((momentum**2).sum(0) + mass**2)
        found = np.sqrt(np.maximum(energy.sum(0) ** 2 - (momentum.sum(1) ** 2).sum(0), 0))
        if self.opposite in objects.columns:
            found[objects[self.opposite][rows].prod(0) > 0] = np.nan
        masses = np.full(len(paired), np.nan)
        masses[paired] = found
        return masses
