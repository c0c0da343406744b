"""The compiled loop that picks the members of each cloud."""

from typing import NamedTuple

import numpy as np

from scouting_sr.core._util.jit import compiled
from scouting_sr.core.interfaces.tables import Array, Events, Flag, usable
from scouting_sr.core.objects.clouds import NEGATIVE, NEUTRAL, PHOTON, POSITIVE, TRACK
from scouting_sr.core.objects.geometry import separation2
from scouting_sr.core.objects.selection import directions

COLUMNS = ("pt", "eta", "phi", "kind", "dz", "dxy", "normChi2")
"""Also the order in which ties are broken, so that the order in the file cannot matter."""

_LANES = 32
_FAR = np.float32(1e6)
_OWN = 0.1
"""An object's own charged candidate is the closest one within this distance."""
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


class Axes(NamedTuple):
    event: Array
    row: Array
    eta: Array
    phi: Array


class Rivals(NamedTuple):
    """The valid rows of the online collection. Without any to mind, `offsets` is empty."""

    offsets: Array
    eta: Array
    phi: Array

    @classmethod
    def of(cls, events: Events) -> "Rivals":
        if "online" not in events:
            return cls(np.empty(0, np.int64), np.empty(0, np.float32), np.empty(0, np.float32))
        return cls(*directions(events["online"].where(usable(events["online"]))))


class Shape(NamedTuple):
    radius: float
    outer: float
    veto: float
    exclusive: bool
    candidates: int
    tracks: int
    alone: bool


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


@compiled(fastmath={"nnan", "nsz"})
def unpromoted(particles: Particles, veto: float, exclusive: bool) -> Array:
    """For each particle: whether it is a candidate, or a track that no charged candidate within `veto` claims.

    With `exclusive`, a candidate claims only the track closest to it.
    """
    values, state, candidates, tracks = particles
    keep = np.ones(len(state), np.bool_)
    eta, phi, distance = np.empty((3, np.diff(tracks).max() if len(tracks) > 1 else 0))
    for event in range(len(candidates) - 1):
        first, count = tracks[event], tracks[event + 1] - tracks[event]
        for n in range(count):
            valid = state[first + n] & (_INVALID | _SKIPPED) == 0
            eta[n], phi[n] = (values[1, first + n], values[2, first + n]) if valid else (_FAR, np.float32(0))
        own = keep[first : first + count]
        for p in range(candidates[event], candidates[event + 1]):
            if values[3, p] <= NEGATIVE and state[p] & (_INVALID | _SKIPPED) == 0:
                limit = closest = veto * veto
                for n in range(count):
                    distance[n] = separation2(eta[n], phi[n], values[1, p], values[2, p])
                    closest = min(closest, distance[n])
                limit = min(limit, closest + 1e-12) if exclusive else limit
                for n in range(count):
                    own[n] &= distance[n] >= limit
    return keep


@compiled()
def _on_its_own(values: Array, found: Array, count: int, distance: Array, rivals: Rivals, event: int) -> int:
    """Keep in found[:count] what `Cone.alone` keeps, and return how many that is."""
    own, kept = -1, 0
    for p in found[:count]:
        if values[3, p] <= NEGATIVE and distance[p] < _OWN * _OWN:
            closer = (
                own < 0 or distance[p] < distance[own] or (distance[p] == distance[own] and _precedes(values, p, own))
            )
            own = p if closer else own
    for n in range(count):
        p = found[kept] = found[n]
        keep = values[3, p] > NEGATIVE or p == own
        if len(rivals.offsets):
            for other in range(rivals.offsets[event], rivals.offsets[event + 1]):
                # A rival that is the object itself is just as far, give or take rounding.
                keep &= (
                    separation2(rivals.eta[other], rivals.phi[other], values[1, p], values[2, p]) > distance[p] - 1e-9
                )
        kept += keep
    return kept


@compiled()
def _has_misdirected_link(links: Links, event: int) -> bool:
    flags = 0
    for link in range(links.offsets[event], links.offsets[event + 1]):
        flags |= links.flags[link]
    return flags & _REPAIRED != 0


@compiled()
def collect(
    axes: Axes, particles: Particles, links: Links, rivals: Rivals, shape: Shape
) -> tuple[Array, Array, Array, Array]:
    """The particles of each object's cloud, whether each is a member, their offsets, and each object's flags. An
    invalid particle is left out, and flags the objects that it could have belonged to.

    The loops append without branching: they always write, and count the entry only if it belongs.
    """
    values, state, candidates, tracks = particles
    size, linked, wider = len(axes.eta), len(links.offsets) > 0, shape.outer > shape.radius
    available = unpromoted(particles, shape.veto, shape.exclusive) & (state & _SKIPPED == 0)
    rows = np.empty(size * (shape.candidates + shape.tracks), np.int32)
    member = np.empty(len(rows), np.float32)
    offsets, flags = np.zeros(size + 1, np.int64), np.zeros(size, np.uint8)
    found = np.empty(len(state) + _LANES, np.int32)
    keys, distance = np.empty(len(found), np.float32), np.empty(len(state))
    inside, wanted = np.zeros(len(state) + 1, np.bool_), np.empty(len(state), np.bool_)
    for i, event in enumerate(axes.event):
        end, trouble, eta, phi = offsets[i], 0, axes.eta[i], axes.phi[i]
        for kind in range(2):
            first, last = (tracks[event], tracks[event + 1]) if kind else (candidates[event], candidates[event + 1])
            by_link = linked and kind == 0
            if by_link and _has_misdirected_link(links, event):
                # The event's other links cannot be trusted either. The cone is the nearest thing to them.
                by_link = False
                trouble |= _REPAIRED
            for p in range(np.uint64(first), np.uint64(last)):
                distance[p] = separation2(eta, phi, values[1, p], values[2, p])
                # A direction that is NaN could be anywhere.
                inside[p] = (not by_link) & (not distance[p] >= shape.radius * shape.radius)
                wanted[p] = wider & (values[3, p] > NEGATIVE) & (not distance[p] >= shape.outer * shape.outer)
            if by_link:
                for link in range(links.offsets[event], links.offsets[event + 1]):
                    own = links.objects[link] == axes.row[i]
                    trouble |= links.flags[link] * own
                    inside[first + int(links.candidates[link]) if own & (links.flags[link] == 0) else len(state)] = True
            count = 0
            for p in range(np.uint64(first), np.uint64(last)):
                found[count], near = p, (inside[p] | wanted[p]) & available[p]
                trouble |= state[p] * near
                count += near & (state[p] & _INVALID == 0)
            if shape.alone:
                count = _on_its_own(values, found, count, distance, rivals, event)
            end = _hardest(values, found, count, keys, shape.tracks if kind else shape.candidates, rows, end)
        for n in range(offsets[i], end):
            member[n] = inside[rows[n]]
        offsets[i + 1] = end
        flags[i] = (_BAD if trouble & (_INVALID | _REPAIRED) else 0) | (_EMPTY if end == offsets[i] else 0)
    return rows[: offsets[-1]], member[: offsets[-1]], offsets, flags
