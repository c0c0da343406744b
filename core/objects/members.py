"""The compiled loop that picks the members of each cloud."""

from typing import NamedTuple

import numpy as np

from scouting_sr.core.interfaces.tables import Array, Events, Flag
from scouting_sr.core.jit import compiled
from scouting_sr.core.objects.geometry import separation2

COLUMNS = ("pt", "eta", "phi", "kind", "dz", "dxy", "normChi2")
"""Also the order in which ties are broken, so that the order in the file cannot matter."""

POSITIVE, NEGATIVE, NEUTRAL, PHOTON, TRACK = range(5)
_LANES = 32
_INVALID, _SKIPPED, _REPAIRED = Flag.INVALID.value, Flag.NOT_SELECTED.value, Flag.BAD_INPUT.value
_BAD, _EMPTY = Flag.BAD_PARTICLES.value, Flag.EMPTY_CLOUD.value


class Particles(NamedTuple):
    """A chunk's candidates, followed by its tracks."""

    values: Array
    """(column, particle)"""
    flags: Array
    candidates: Array
    tracks: Array
    """Offsets of each kind into the events."""

    @classmethod
    def of(cls, events: Events) -> "Particles":
        candidates, tracks = events["candidates"], events.get("tracks")
        parts = [(candidates, slice(candidates.size)), *([(tracks, slice(candidates.size, None))] if tracks else [])]
        flags = np.concatenate([table["flags"] for table, _ in parts])
        values = np.empty((len(COLUMNS), len(flags)), np.float32)
        for table, rows in parts:
            for column, name in zip(values, COLUMNS, strict=True):
                column[rows] = table.columns.get(name, 0)
        values[3, : candidates.size] = _kinds(np.array(candidates["pdgId"])) if "pdgId" in candidates else NEUTRAL
        values[3, candidates.size :] = TRACK
        if np.isnan(values[4:].min(initial=0)):
            np.nan_to_num(values[4:], copy=False)
        track_offsets = candidates.size + (tracks.offsets if tracks else np.zeros_like(candidates.offsets))
        return cls(values, flags, np.array(candidates.offsets), track_offsets)


class Links(NamedTuple):
    """Which candidates belong to which object. Without a link table, `offsets` is empty."""

    offsets: Array
    objects: Array
    candidates: Array
    flags: Array

    @classmethod
    def of(cls, events: Events) -> "Links":
        if "constituents" not in events:
            return cls(np.empty(0, np.int64), np.empty(0, np.float32), np.empty(0, np.float32), np.empty(0, np.uint8))
        table = events["constituents"]
        return cls(*map(np.array, (table.offsets, table["object"], table["candidate"], table["flags"])))


@compiled()
def _kinds(codes: Array) -> Array:
    kinds = np.empty(len(codes), np.float32)
    for i, code in enumerate(codes):
        size = abs(code)
        lepton = (size == 11) | (size == 13)  # A lepton's positive code is the negative particle.
        charged = lepton | (size == 211) | (size == 321) | (size == 2212)
        neutral = PHOTON if (size == 22) | (size == 2) else NEUTRAL
        kinds[i] = (POSITIVE if (code > 0) != lepton else NEGATIVE) if charged else neutral
    return kinds


@compiled()
def _precedes(values: Array, a: int, b: int) -> bool:
    for column in range(values.shape[0]):
        if values[column, a] != values[column, b]:
            return bool(values[column, a] > values[column, b])
    return a < b


@compiled()
def _hardest(values: Array, found: Array, count: int, keys: Array, most: int, rows: Array, start: int) -> int:
    """Write the `most` hardest of found[:count] to rows[start:], in order, and return where they end.

    A particle's place is the number of harder ones. Counting them has no branch to mispredict, unlike sorting.
    """
    for n in range(count):
        keys[n] = values[0, found[n]]
    if count > 4 * most:  # Counting is quadratic, so first drop those that cannot make it.
        least, kept = np.sort(keys[:count])[count - most], 0
        for n in range(count):
            found[kept], keys[kept] = found[n], keys[n]
            kept += keys[kept] >= least
        count = kept
    padded = -(-count // _LANES) * _LANES
    for n in range(count, padded):
        keys[n] = 0
    for n in range(count):
        harder = equal = np.int32(0)
        for other in range(padded):
            harder = np.int32(harder + np.int32(keys[other] > keys[n]))
            equal = np.int32(equal + np.int32(keys[other] == keys[n]))
        for other in range(count if equal > 1 else 0):
            if keys[other] == keys[n] and other != n:
                harder += np.int32(
                    _precedes(values, found[other], found[n]) or (found[other] == found[n] and other < n)
                )
        if harder < most:
            rows[start + harder] = found[n]
    return start + min(count, most)


@compiled()
def unpromoted(particles: Particles, veto: float) -> Array:
    """For each particle: whether it is a candidate, or a track with no charged candidate within `veto`."""
    values, state, candidates, tracks = particles
    keep = np.ones(len(state), np.bool_)
    charged = np.empty((2, candidates[-1] + 1), np.float32)
    for event in range(len(candidates) - 1):
        count = 0
        for p in range(candidates[event], candidates[event + 1]):
            charged[0, count], charged[1, count] = values[1, p], values[2, p]
            count += (values[3, p] <= NEGATIVE) & (state[p] & (_INVALID | _SKIPPED) == 0)
        for p in range(tracks[event], tracks[event + 1]):
            promoted = False
            for n in range(count):
                promoted |= separation2(values[1, p], values[2, p], charged[0, n], charged[1, n]) < veto * veto
            keep[p] = not promoted
    return keep


@compiled()
def collect(
    event_of: Array,
    row_of: Array,
    eta: Array,
    phi: Array,
    particles: Particles,
    links: Links,
    radius: float,
    veto: float,
    most: tuple[int, int],
) -> tuple[Array, Array, Array]:
    """The particles of each object's cloud (at `most` so many candidates and tracks), their offsets, and each
    object's flags. An invalid particle is left out, and flags the objects that it could have belonged to.

    The loops append without branching: they always write, and count the entry only if it belongs.
    """
    values, state, candidates, tracks = particles
    link_offsets, link_objects, link_candidates, link_state = links
    usable = unpromoted(particles, veto) & (state & _SKIPPED == 0)
    rows = np.empty(len(eta) * (most[0] + most[1]), np.int32)
    offsets, flags = np.zeros(len(eta) + 1, np.int64), np.zeros(len(eta), np.uint8)
    found = np.empty(len(state) + len(link_state) + _LANES, np.int32)
    keys = np.empty(len(found), np.float32)
    for i, event in enumerate(event_of):
        end, trouble = offsets[i], 0
        for kind in range(2):
            first, last = (tracks[event], tracks[event + 1]) if kind else (candidates[event], candidates[event + 1])
            near = count = 0
            if kind == 0 and len(link_offsets):
                for link in range(link_offsets[event], link_offsets[event + 1]):
                    own = link_objects[link] == row_of[i]
                    trouble |= link_state[link] * own
                    found[near] = first + int(link_candidates[link] if link_state[link] == 0 else 0)
                    near += own & (link_state[link] == 0)
            else:
                for p in range(first, last):
                    found[near] = p  # A direction that is NaN could be anywhere.
                    near += not separation2(eta[i], phi[i], values[1, p], values[2, p]) >= radius * radius
            for n in range(near):
                p = found[count] = found[n]
                trouble |= state[p] * usable[p]
                count += usable[p] & (state[p] & _INVALID == 0)
            end = _hardest(values, found, count, keys, most[kind], rows, end)
        offsets[i + 1] = end
        flags[i] = (_BAD if trouble & (_INVALID | _REPAIRED) else 0) | (_EMPTY if end == offsets[i] else 0)
    return rows[: offsets[-1]], offsets, flags
