"""The compiled loop of `reconstruction.pileup_weights`. It has its own module because numba is slow to import."""

import numpy as np

from scouting_sr.core._util.jit import compiled
from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.objects.geometry import delta_r2

_CONE = 0.4
_LEAST_DISTANCE = 0.02
"""A closer neighbour counts as if it were this far away."""


@compiled()
def activity(offsets: Array, pt: Array, eta: Array, phi: Array, is_wanted: Array, is_source: Array) -> Array:
    """Return for each wanted row the sum of (pt / distance)^2 over the other rows in its cone that are sources."""
    sums = np.zeros(len(pt))
    for event in range(len(offsets) - 1):
        first, end = offsets[event], offsets[event + 1]
        sources = first + np.flatnonzero(is_source[first:end])
        for row in range(first, end):
            if not is_wanted[row]:
                continue
            for source in sources:
                distance2 = delta_r2(eta[row], phi[row], eta[source], phi[source])
                if source != row and distance2 < _CONE**2:
                    sums[row] += pt[source] ** 2 / max(distance2, _LEAST_DISTANCE**2)
    return sums
