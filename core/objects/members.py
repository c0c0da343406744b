"""The compiled loop that picks the members of each cloud."""

from typing import NamedTuple

import numpy as np

from scouting_sr.core.interfaces.tables import Array, Events, Flag
from scouting_sr.core.jit import compiled
from scouting_sr.core.objects.geometry import separation2

COLUMNS = ("pt", "eta", "phi", "kind", "dz", "dxy", "normChi2")
"""Also the order in which ties are broken, so that the order in the file cannot matter."""

POSITIVE, NEGATIVE, NEUTRAL, PHOTON, TRACK = range(5)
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


@compiled(inline="always")
def _precedes(values: Array, a: int, b: int) -> bool:
    for column in range(values.shape[0]):
        if values[column, a] != values[column, b]:
            return bool(values[column, a] > values[column, b])
    return False


@compiled(inline="always")
def _insert(values: Array, rows: Array, start: int, end: int, most: int, particle: int) -> int:
    """Put a particle in its place in rows[start:end], which keeps its `most` hardest. Returns the new end."""
    place = end
    while place > start and _precedes(values, particle, rows[place - 1]):
        if place < start + most:
            rows[place] = rows[place - 1]
        place -= 1
    if place < start + most:
        rows[place] = particle
    return min(end + 1, start + most)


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
    most_candidates: int,
    most_tracks: int,
) -> tuple[Array, Array, Array]:
    """The particles of each object's cloud, their offsets, and each object's flags.

    An invalid particle is left out and flags the objects that it could have belonged to.
    """
    values, state = particles.values, particles.flags
    rows = np.empty(len(eta) * (most_candidates + most_tracks), np.int32)
    offsets = np.zeros(len(eta) + 1, np.int64)
    flags = np.zeros(len(eta), np.uint8)
    charged = np.empty(len(state), np.int32)
    linked = len(links.offsets) > 0
    for i, event in enumerate(event_of):
        start = end = offsets[i]
        first, near, trouble = particles.candidates[event], 0, 0
        for p in range(first, particles.candidates[event + 1]):
            distance = separation2(eta[i], phi[i], values[1, p], values[2, p])
            if distance > (radius + veto) ** 2 or state[p] & _SKIPPED:
                continue
            if values[3, p] <= NEGATIVE and not state[p] & _INVALID:
                charged[near], near = p, near + 1
            if not linked and not distance >= radius * radius:  # A direction that is NaN could be anywhere.
                trouble |= state[p]
                if not state[p] & _INVALID:
                    end = _insert(values, rows, start, end, most_candidates, p)
        for link in range(links.offsets[event], links.offsets[event + 1]) if linked else range(0):
            if links.objects[link] != row_of[i] or links.flags[link] & _SKIPPED:
                continue
            trouble |= links.flags[link]
            if not links.flags[link] & _INVALID:
                p = first + int(links.candidates[link])
                trouble |= state[p]
                if not state[p] & (_INVALID | _SKIPPED):
                    end = _insert(values, rows, start, end, most_candidates, p)
        start = end
        for p in range(particles.tracks[event], particles.tracks[event + 1]):
            if separation2(eta[i], phi[i], values[1, p], values[2, p]) >= radius * radius or state[p] & _SKIPPED:
                continue
            promoted = False
            for n in range(near):
                promoted |= (
                    separation2(values[1, p], values[2, p], values[1, charged[n]], values[2, charged[n]]) < veto**2
                )
            if not promoted:
                trouble |= state[p]
                if not state[p] & _INVALID:
                    end = _insert(values, rows, start, end, most_tracks, p)
        offsets[i + 1] = end
        flags[i] = (_BAD if trouble & (_INVALID | _REPAIRED) else 0) | (_EMPTY if end == offsets[i] else 0)
    return rows[: offsets[-1]], offsets, flags
