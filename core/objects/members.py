"""The numba loops that pick each object's cloud: the particles around it that the network reads.

`clouds.cloud_in_cone` calls `collect`, and `clouds.Cone` describes the settings. A member is a particle within the
cone, or one that the file links to the object as a constituent. The margin is a ring outside the cone, from which only
neutral candidates and tracks are taken. An unpromoted track is a pixel track that the trigger did not turn into a
charged particle-flow candidate.

The loops run once for every pair of an object and a particle in its event, so they avoid `if` statements, which the
processor would mispredict. Conditions are joined with `&` and `|`. A list is appended to by always writing the next
entry, and counting it only if it belongs. A name that ends in 2 is a square.
"""

from typing import NamedTuple

import numpy as np

from scouting_sr.core._util.jit import compiled
from scouting_sr.core.interfaces.tables import Array, Flag, Table, usable
from scouting_sr.core.objects.geometry import delta_r2
from scouting_sr.core.objects.kinds import NEGATIVE
from scouting_sr.core.objects.particles import ETA, KIND, PHI, PT, Particles, unpromoted
from scouting_sr.core.objects.selection import directions

_VECTOR_WIDTH = 32
"""Lists are padded to a multiple of this, so that a loop of vector instructions has no remainder."""
_PRUNE_ABOVE = 4
"""If this many times more particles are picked than a cloud can hold, the softest are dropped before ranking."""
_OWN_TRACK_RADIUS = 0.1
"""An object's own charged candidate is the closest one within this distance."""
_ROUNDING = 1e-9
"""Squared distances that differ by less than this are equal."""

# numba takes plain integers, and not members of an enumeration.
_INVALID = Flag.INVALID.value
_NOT_SELECTED = Flag.NOT_SELECTED.value
_BAD_INPUT = Flag.BAD_INPUT.value
_BAD_PARTICLES = Flag.BAD_PARTICLES.value
_EMPTY_CLOUD = Flag.EMPTY_CLOUD.value


class Axes(NamedTuple):
    """The objects that get a cloud: each one's event, its row within that event, and its direction."""

    event: Array
    row: Array
    eta: Array
    phi: Array


class Links(NamedTuple):
    """Which candidate belongs to which object, both as rows within their event. With no links, `offsets` is empty."""

    offsets: Array
    objects: Array
    candidates: Array
    flags: Array

    @classmethod
    def of(cls, constituents: Table | None) -> "Links":
        """Copy the link table, if there is one."""
        if constituents is None:
            return cls(np.empty(0, np.int64), np.empty(0, np.float32), np.empty(0, np.float32), np.empty(0, np.uint8))
        columns = [np.array(constituents[name]) for name in ("object", "candidate", "flags")]
        return cls(np.array(constituents.offsets), *columns)


class Neighbours(NamedTuple):
    """All objects of each event, for `Cone.alone`, which drops the particles that are closer to another object.

    Without `Cone.alone`, `offsets` is empty.
    """

    offsets: Array
    eta: Array
    phi: Array

    @classmethod
    def of(cls, online: Table | None) -> "Neighbours":
        """Copy the directions of the usable rows of the online collection, if there is one."""
        if online is None:
            return cls(np.empty(0, np.int64), np.empty(0, np.float32), np.empty(0, np.float32))
        return cls(*directions(online.where(usable(online))))


class ConeSettings(NamedTuple):
    """The fields of a `Cone`, in a form that numba takes. `outer_radius` includes the margin."""

    radius: float
    outer_radius: float
    charged_margin: bool
    veto: float
    exclusive: bool
    most_candidates: int
    most_tracks: int
    alone: bool


@compiled()
def collect(
    axes: Axes, particles: Particles, links: Links, neighbours: Neighbours, cone: ConeSettings
) -> tuple[Array, Array, Array, Array, Array]:
    """Pick each object's candidates and then its unpromoted tracks, each by falling pt.

    An invalid particle is left out, and flags the objects that it could have belonged to.

    Returns:
        The row in `particles` of each entry of the clouds, whether it is a member (1) or in the margin (0), the
        offsets of the clouds into those two arrays, the flags of each object, and whether its cloud was
        cut at the largest size.
    """
    values, particle_flags, candidate_offsets, track_offsets = particles
    n_objects = len(axes.eta)
    n_particles = len(particle_flags)
    is_available = unpromoted(particles, cone.veto, cone.exclusive) & (particle_flags & _NOT_SELECTED == 0)

    cloud_rows = np.empty(n_objects * (cone.most_candidates + cone.most_tracks), np.int32)
    cloud_is_member = np.empty(len(cloud_rows), np.float32)
    cloud_offsets = np.zeros(n_objects + 1, np.int64)
    object_flags = np.zeros(n_objects, np.uint8)
    is_cut = np.zeros(n_objects, np.bool_)

    # These are overwritten for each object. `is_member` has a spare last entry, for writes that must have no effect.
    distance2 = np.empty(n_particles)
    is_member = np.zeros(n_particles + 1, np.bool_)
    in_margin = np.empty(n_particles, np.bool_)
    picked = np.empty(n_particles + _VECTOR_WIDTH, np.int32)
    picked_pt = np.empty(len(picked), np.float32)

    for index, event in enumerate(axes.event):
        start = end = cloud_offsets[index]
        faults = 0
        for of_tracks in (False, True):
            offsets = track_offsets if of_tracks else candidate_offsets
            first, last = offsets[event], offsets[event + 1]
            by_links = len(links.offsets) > 0 and not of_tracks
            if by_links and _has_misdirected_link(links, event):
                # The event's other links cannot be trusted either. The cone is used in their place.
                by_links = False
                faults |= _BAD_INPUT
            # A skim may keep the links of only the leading objects. An object with no links uses the cone.
            lacks_links = by_links and not _has_link(links, event, axes.row[index])
            by_links = by_links and not lacks_links
            eta, phi = axes.eta[index], axes.phi[index]
            _mark_cone(values, first, last, eta, phi, cone, by_links, distance2, is_member, in_margin)
            if lacks_links and is_member[first:last].any():
                faults |= _BAD_INPUT
            if by_links:
                faults |= _mark_linked(links, event, axes.row[index], first, is_member)
            count, picked_flags = _pick(first, last, is_member, in_margin, is_available, particle_flags, picked)
            faults |= picked_flags
            if cone.alone:
                count = _drop_decay_partners(values, picked, count, distance2, neighbours, event)
            most = cone.most_tracks if of_tracks else cone.most_candidates
            is_cut[index] |= count > most > 0
            end = _append_by_falling_pt(values, picked, count, picked_pt, most, cloud_rows, end)
        for entry in range(start, end):
            cloud_is_member[entry] = is_member[cloud_rows[entry]]
        cloud_offsets[index + 1] = end
        object_flags[index] = _BAD_PARTICLES if faults & (_INVALID | _BAD_INPUT) else 0
        object_flags[index] |= _EMPTY_CLOUD if end == start else 0
    n_entries = cloud_offsets[-1]
    return cloud_rows[:n_entries], cloud_is_member[:n_entries], cloud_offsets, object_flags, is_cut


@compiled()
def _has_misdirected_link(links: Links, event: int) -> bool:
    """Return whether a link of this event was flagged as wrong when the file was read (see `links.py`)."""
    flags = 0
    for link in range(links.offsets[event], links.offsets[event + 1]):
        flags |= links.flags[link]
    return flags & _BAD_INPUT != 0


@compiled()
def _has_link(links: Links, event: int, object_row: int) -> bool:
    """Return whether any link of this event names the object."""
    for link in range(links.offsets[event], links.offsets[event + 1]):  # noqa: SIM110 (numba has no generators)
        if links.objects[link] == object_row:
            return True
    return False


@compiled()
def _mark_cone(
    values: Array,
    first: int,
    last: int,
    eta: float,
    phi: float,
    cone: ConeSettings,
    by_links: bool,
    distance2: Array,
    is_member: Array,
    in_margin: Array,
) -> None:
    """Fill `distance2`, `is_member` and `in_margin` for the particles `first` to `last` and an object at (eta, phi).

    With `by_links`, no particle is made a member, since `_mark_linked` does that afterwards.
    """
    radius2 = cone.radius * cone.radius
    outer_radius2 = cone.outer_radius * cone.outer_radius
    has_margin = cone.outer_radius > cone.radius
    # With an unsigned index numba need not check for a negative one.
    for particle in range(np.uint64(first), np.uint64(last)):
        to_object2 = delta_r2(eta, phi, values[ETA, particle], values[PHI, particle])
        is_neutral_or_track = values[KIND, particle] > NEGATIVE
        # "Not outside" also holds for a direction that is NaN, which could be anywhere.
        in_cone = not to_object2 >= radius2
        in_outer_cone = not to_object2 >= outer_radius2
        distance2[particle] = to_object2
        is_member[particle] = (not by_links) & in_cone
        in_margin[particle] = has_margin & (is_neutral_or_track | cone.charged_margin) & in_outer_cone


@compiled()
def _mark_linked(links: Links, event: int, object_row: int, first_candidate: int, is_member: Array) -> int:
    """Mark the candidates that have a valid link to an object as members, and return the flags of all its links."""
    spare_entry = len(is_member) - 1
    flags = 0
    for link in range(links.offsets[event], links.offsets[event + 1]):
        is_of_object = links.objects[link] == object_row
        flags |= links.flags[link] * is_of_object
        applies = is_of_object & (links.flags[link] == 0)
        is_member[first_candidate + int(links.candidates[link]) if applies else spare_entry] = True
    return flags


@compiled()
def _pick(
    first: int, last: int, is_member: Array, in_margin: Array, is_available: Array, flags: Array, picked: Array
) -> tuple[int, int]:
    """Write to `picked` the rows of the valid particles that are members or in the margin.

    Returns:
        Their number, and the bitwise OR of the flags of all members and margin particles, valid or not.
    """
    count = 0
    joint_flags = 0
    for particle in range(np.uint64(first), np.uint64(last)):
        picked[count] = particle
        belongs = (is_member[particle] | in_margin[particle]) & is_available[particle]
        joint_flags |= flags[particle] * belongs
        count += belongs & (flags[particle] & _INVALID == 0)
    return count, joint_flags


@compiled()
def _drop_decay_partners(
    values: Array, picked: Array, count: int, distance2: Array, neighbours: Neighbours, event: int
) -> int:
    """Apply `Cone.alone` to `picked[:count]`, and return how many particles remain.

    Charged candidates other than the object's own are dropped, and so is any particle closer to another object.
    """
    own_track = _own_charged_candidate(values, picked, count, distance2)
    n_kept = 0
    for entry in range(count):
        particle = picked[entry]
        picked[n_kept] = particle
        keep = values[KIND, particle] > NEGATIVE or particle == own_track
        if len(neighbours.offsets):
            for other in range(neighbours.offsets[event], neighbours.offsets[event + 1]):
                to_other2 = delta_r2(
                    neighbours.eta[other], neighbours.phi[other], values[ETA, particle], values[PHI, particle]
                )
                # The object itself is among the neighbours, and is just as far, give or take rounding.
                keep &= to_other2 > distance2[particle] - _ROUNDING
        n_kept += keep
    return n_kept


@compiled()
def _own_charged_candidate(values: Array, picked: Array, count: int, distance2: Array) -> int:
    """Return the row of the charged candidate in `picked[:count]` that is the object itself, or -1."""
    best = -1
    for particle in picked[:count]:
        if not (values[KIND, particle] <= NEGATIVE and distance2[particle] < _OWN_TRACK_RADIUS * _OWN_TRACK_RADIUS):
            continue
        is_closer = best < 0 or distance2[particle] < distance2[best]
        if is_closer or (distance2[particle] == distance2[best] and _ranks_before(values, particle, best)):
            best = particle
    return best


@compiled()
def _append_by_falling_pt(
    values: Array, picked: Array, count: int, pt: Array, most: int, cloud_rows: Array, start: int
) -> int:
    """Write the `most` highest-pt particles of `picked[:count]` to `cloud_rows[start:]`, and return where they end.

    A particle's place is the number of those with higher pt. Counting them has no branch to mispredict, unlike
    sorting. `pt` is working space.
    """
    for entry in range(count):
        pt[entry] = values[PT, picked[entry]]
    if count > _PRUNE_ABOVE * most:  # Counting takes quadratic time.
        count = _drop_low_pt(picked, pt, count, most)
    padded_count = (count + _VECTOR_WIDTH - 1) // _VECTOR_WIDTH * _VECTOR_WIDTH
    for entry in range(count, padded_count):
        pt[entry] = 0
    for entry in range(count):
        # numba would widen these sums to 64 bits, which halves what a vector instruction does.
        place = n_equal = np.int32(0)
        for other in range(padded_count):
            place = np.int32(place + np.int32(pt[other] > pt[entry]))
            n_equal = np.int32(n_equal + np.int32(pt[other] == pt[entry]))
        if n_equal > 1:
            for other in range(count):
                if pt[other] == pt[entry] and other != entry:
                    is_earlier_duplicate = picked[other] == picked[entry] and other < entry
                    place += np.int32(_ranks_before(values, picked[other], picked[entry]) or is_earlier_duplicate)
        if place < most:
            cloud_rows[start + place] = picked[entry]
    return start + min(count, most)


@compiled()
def _drop_low_pt(picked: Array, pt: Array, count: int, most: int) -> int:
    """Keep in both arrays the `most` entries of highest pt and those that tie with them. Return how many that is."""
    lowest_pt = np.sort(pt[:count])[count - most]
    n_kept = 0
    for entry in range(count):
        picked[n_kept] = picked[entry]
        pt[n_kept] = pt[entry]
        n_kept += pt[n_kept] >= lowest_pt
    return n_kept


@compiled()
def _ranks_before(values: Array, particle: int, other: int) -> bool:
    """Return whether a particle has the higher value in the first column in which the two differ."""
    for column in range(values.shape[0]):
        if values[column, particle] != values[column, other]:
            return bool(values[column, particle] > values[column, other])
    return particle < other
