"""Associate the toy detector's tracks with vertices, the points along the beam at which the collisions happened.

The leading vertex is that of the hard collision, and a track's `dz` is its distance from there in cm. The other
vertices are pile-up. They have no positions of their own in this simulation: each takes the tracks of one stretch of
the beam line.
"""

from typing import NamedTuple

import numpy as np

from scouting_sr.core.interfaces.tables import Array, Table
from scouting_sr.core.simulation.reconstruction import LEADING_VERTEX, NO_VERTEX, is_charged

_LEADING_WINDOW = 0.3
"""In cm. A track with a smaller |dz| is taken for the leading vertex's. A narrower window would lose b decays."""
_STRETCH_SCALE = 8.0
"""In cm. With it, tanh(dz / scale) of pile-up is about flat, so that each vertex gets about as many tracks."""
_WELL_MEASURED_PT = 10.0
"""In GeV. A track of this pt is left out or misplaced half as often as a very soft one."""


class Association(NamedTuple):
    """How well a reconstruction finds the vertex of a track.

    Attributes:
        inefficiency: the share of soft tracks that get no vertex.
        mistakes: the share of soft tracks that get a pile-up vertex in place of the leading one, or the reverse.
    """

    inefficiency: float
    mistakes: float


ONLINE_ASSOCIATION = Association(inefficiency=0.15, mistakes=0.04)
OFFLINE_ASSOCIATION = Association(inefficiency=0.04, mistakes=0.01)


def with_vertices(rng: np.random.Generator, candidates: Table, n_vertices: Array, association: Association) -> Table:
    """Add the column `vertex`, which counts from 0 to below the event's `n_vertices`, or is -1 for no vertex."""
    tracks = np.flatnonzero(is_charged(candidates))
    dz = candidates["dz"][tracks]
    luck = rng.random(len(tracks)) * (1 + candidates["pt"][tracks] / _WELL_MEASURED_PT)
    is_mistaken = luck < association.mistakes
    is_left_out = ~is_mistaken & (luck < association.mistakes + association.inefficiency)
    is_leading = (np.abs(dz) < _LEADING_WINDOW) != is_mistaken

    n_pileup_vertices = n_vertices[candidates.owners[tracks]] - 1
    place_along_beam = (1 + np.tanh(dz / _STRETCH_SCALE)) / 2
    pileup_vertex = np.where(n_pileup_vertices > 0, np.ceil(place_along_beam * n_pileup_vertices), NO_VERTEX)

    vertex = np.full(candidates.size, NO_VERTEX, np.int32)
    vertex[tracks] = np.where(is_left_out, NO_VERTEX, np.where(is_leading, LEADING_VERTEX, pileup_vertex))
    return candidates.with_columns(vertex=vertex)
