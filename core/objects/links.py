"""Checking that constituent links still point from each object to its own particles.

A skim that cuts or re-sorts the objects, or the candidates, and leaves the links as they were gives indices that are
all valid and yet wrong. Only the directions show it.
"""

import math

import numpy as np

from scouting_sr.core._util.jit import compiled
from scouting_sr.core.interfaces.tables import UNUSABLE, Array, Events, Flag, Table
from scouting_sr.core.objects.geometry import separation2

_INVALID = Flag.INVALID.value


def misdirected_links(events: Events, radius: float) -> Array:
    """Return for each link whether it joins an object to particles that lie elsewhere.

    All links of an object are wrong if the pt-weighted centre of its constituents is outside its radius, or lies on
    another object. A single link is wrong if its particle is more than three radii away.
    """
    links, candidates = events["constituents"], events["candidates"]
    return np.asarray(
        _misdirected(
            _columns(links, "object", "candidate"),
            _columns(events["online"], "eta", "phi"),
            _columns(candidates, "eta", "phi"),
            np.array(candidates["pt"]),
            radius,
        )
    )


def _columns(table: Table, first: str, second: str) -> tuple[Array, Array, Array, Array]:
    """Copies, so that numba always sees arrays of one type and compiles once."""
    return np.array(table.offsets), np.array(table[first]), np.array(table[second]), np.array(table["flags"])


_Columns = tuple[Array, Array, Array, Array]


@compiled()
def _misdirected(links: _Columns, objects: _Columns, candidates: _Columns, pt: Array, radius: float) -> Array:
    link_offsets, linked_object, linked_candidate, link_flags = links
    object_offsets, object_eta, object_phi, object_flags = objects
    candidate_offsets, candidate_eta, candidate_phi, candidate_flags = candidates
    wrong = np.zeros(len(link_flags), np.bool_)
    owner = np.full(len(link_flags), -1, np.int64)
    sum_pt = np.zeros(len(object_flags))
    sum_d_eta = np.zeros(len(object_flags))
    sum_d_phi = np.zeros(len(object_flags))
    displaced = np.zeros(len(object_flags), np.bool_)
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
            wrong[link] = d_eta * d_eta + d_phi * d_phi > 9 * radius * radius
            owner[link] = row
            sum_pt[row] += pt[particle]
            sum_d_eta[row] += pt[particle] * d_eta
            sum_d_phi[row] += pt[particle] * d_phi
        for row in range(object_offsets[event], object_offsets[event + 1]):
            if sum_pt[row] == 0:
                continue
            centre_eta = object_eta[row] + sum_d_eta[row] / sum_pt[row]
            centre_phi = object_phi[row] + sum_d_phi[row] / sum_pt[row]
            offset2 = separation2(centre_eta, centre_phi, object_eta[row], object_phi[row])
            displaced[row] = offset2 > radius * radius
            if 4 * offset2 > radius * radius:
                for other in range(object_offsets[event], object_offsets[event + 1]):
                    to_other2 = separation2(centre_eta, centre_phi, object_eta[other], object_phi[other])
                    displaced[row] |= 16 * to_other2 < offset2 and not object_flags[other] & _INVALID
    for link in range(len(wrong)):
        wrong[link] |= owner[link] >= 0 and displaced[owner[link]]
    return wrong
