"""Checking that constituent links still point from each object to its own particles.

A link is a pair of indices in the file, which says that a particle-flow candidate is a constituent of an object.
The rule `clouds.LinksPointAtTheirObjects` runs this check when a file is read.

A skim that cuts or re-sorts the objects, or the candidates, and leaves the links as they were gives indices that are
all valid and yet wrong. Only the directions show it.
"""

import math

import numpy as np

from scouting_sr.core._util.jit import compiled
from scouting_sr.core.interfaces.tables import UNUSABLE, Array, Events, Flag, Table
from scouting_sr.core.objects.geometry import delta_r2

_INVALID = Flag.INVALID.value
_FARTHEST_CONSTITUENT = 3
"""The largest distance of a constituent from its object, in units of the object's radius."""
_SUSPECT_OFFSET = 0.5
"""If the constituents' centre is more than this many radii from their object, other objects are tried for it."""
_MUCH_CLOSER = 0.25
"""The centre lies on another object if its distance to that object is below this fraction of that to its own."""

_TableArrays = tuple[Array, Array, Array, Array]
"""A table's offsets, two of its columns, and its flags."""


def misdirected_links(events: Events, radius: float) -> Array:
    """Return for each link whether it joins an object to particles that lie elsewhere.

    All links of an object are wrong if the pt-weighted centre of its constituents is outside its radius, or lies on
    another object. A single link is wrong if its particle is more than three radii away.
    """
    links = _arrays_of(events["constituents"], "object", "candidate")
    objects = _arrays_of(events["online"], "eta", "phi")
    candidates = _arrays_of(events["candidates"], "eta", "phi")
    candidate_pt = np.array(events["candidates"]["pt"])

    is_far, object_of_link, sum_pt, sum_d_eta, sum_d_phi = _sum_over_links(
        links, objects, candidates, candidate_pt, radius
    )
    is_displaced = _displaced_objects(objects, sum_pt, sum_d_eta, sum_d_phi, radius)
    # A link that was skipped has the object -1, which picks the appended False.
    return np.asarray(is_far | np.append(is_displaced, False)[object_of_link])


def _arrays_of(table: Table, first: str, second: str) -> _TableArrays:
    """Return a table's offsets, two named columns and flags. They are copied so that numba sees one array type."""
    return np.array(table.offsets), np.array(table[first]), np.array(table[second]), np.array(table["flags"])


@compiled()
def _sum_over_links(
    links: _TableArrays, objects: _TableArrays, candidates: _TableArrays, pt: Array, radius: float
) -> tuple[Array, Array, Array, Array, Array]:
    """Sum over the links. A link is skipped if it, its object or its candidate is invalid or deselected.

    Returns:
        For each link, whether its candidate is too far from its object, and the object's row or -1. Then for each
        object the sums of its constituents' pt, of pt times the offset in eta, and of pt times that in phi.
    """
    link_offsets, linked_object, linked_candidate, link_flags = links
    object_offsets, object_eta, object_phi, object_flags = objects
    candidate_offsets, candidate_eta, candidate_phi, candidate_flags = candidates
    is_far = np.zeros(len(link_flags), np.bool_)
    object_of_link = np.full(len(link_flags), -1, np.int64)
    sum_pt = np.zeros(len(object_flags))
    sum_d_eta = np.zeros(len(object_flags))
    sum_d_phi = np.zeros(len(object_flags))
    for event in range(len(link_offsets) - 1):
        for link in range(link_offsets[event], link_offsets[event + 1]):
            if link_flags[link] & UNUSABLE:
                continue
            row = object_offsets[event] + int(linked_object[link])
            particle = candidate_offsets[event] + int(linked_candidate[link])
            if object_flags[row] & UNUSABLE or candidate_flags[particle] & UNUSABLE:
                continue
            d_eta = candidate_eta[particle] - object_eta[row]
            d_phi = candidate_phi[particle] - object_phi[row]
            d_phi -= math.tau * np.rint(d_phi / math.tau)
            is_far[link] = d_eta * d_eta + d_phi * d_phi > _FARTHEST_CONSTITUENT**2 * radius * radius
            object_of_link[link] = row
            sum_pt[row] += pt[particle]
            sum_d_eta[row] += pt[particle] * d_eta
            sum_d_phi[row] += pt[particle] * d_phi
    return is_far, object_of_link, sum_pt, sum_d_eta, sum_d_phi


@compiled()
def _displaced_objects(
    objects: _TableArrays, sum_pt: Array, sum_d_eta: Array, sum_d_phi: Array, radius: float
) -> Array:
    """Return for each object whether the centre of its constituents is outside its radius, or on another object."""
    offsets, eta, phi, flags = objects
    is_displaced = np.zeros(len(flags), np.bool_)
    for event in range(len(offsets) - 1):
        for row in range(offsets[event], offsets[event + 1]):
            if sum_pt[row] == 0:
                continue
            centre_eta = eta[row] + sum_d_eta[row] / sum_pt[row]
            centre_phi = phi[row] + sum_d_phi[row] / sum_pt[row]
            offset2 = delta_r2(centre_eta, centre_phi, eta[row], phi[row])
            is_displaced[row] = offset2 > radius * radius
            if offset2 > _SUSPECT_OFFSET**2 * radius * radius:
                for other in range(offsets[event], offsets[event + 1]):
                    to_other2 = delta_r2(centre_eta, centre_phi, eta[other], phi[other])
                    is_displaced[row] |= to_other2 < _MUCH_CLOSER**2 * offset2 and not flags[other] & _INVALID
    return is_displaced
