"""Finding duplicate events, and each online event's offline entry, in bounded memory.

Every entry's identity goes to disk, into one of several buckets by its hash. Equal identities meet in a bucket, and
each bucket fits in memory.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scouting_sr.core.dataset.identity import identifiers, mix
from scouting_sr.core.interfaces.tables import Array, Table

KEY = np.dtype([("block", "u8"), ("number", "u8"), ("digest", "u8"), ("entry", "i8")])
"""`block` is run and luminosity block, `digest` a hash of the content, `entry` the position among all files."""

BUCKET = 100_000
_EXAMPLES = 3
DUPLICATE, NO_PARTNER, AMBIGUOUS = -1, -2, -3
REASONS = {DUPLICATE: "duplicates", NO_PARTNER: "with no offline entry", AMBIGUOUS: "with an ambiguous identifier"}


def keys_of(event: Table, digest: Array | None, first: int) -> Array:
    ids = identifiers(event)
    keys = np.zeros(event.size, KEY)
    keys["block"], keys["number"] = ids["run"] << np.uint64(32) | ids["lumi"], ids["number"]
    keys["digest"], keys["entry"] = 0 if digest is None else digest, first + np.arange(event.size)
    return keys


class Clash(NamedTuple):
    """Two entries of one side that have equal identifiers and different content."""

    side: str
    """Either "online" or "offline"."""
    identifier: str
    """As run:block:event."""
    entries: tuple[int, int]
    """Their positions among all files of that side."""


@dataclass
class Index:
    """For each online entry, its offline entry (0 without offline files) or the reason why it is dropped."""

    path: Path
    duplicates: int = 0
    clashing: int = 0
    """Online entries whose identifiers also stand for other content. In a join, these are the ambiguous ones."""
    clashes: list[Clash] = field(default_factory=list)
    """A few examples."""
    unused_offline: int = 0

    def lookup(self, first: int, size: int) -> Array:
        return np.fromfile(self.path, np.int64, size, offset=8 * first)


def build_index(folder: Path, entries: int, online: list[Path], offline: list[Path] | None, *, flat: bool) -> Index:
    """Build the index from files of keys. Entries with equal keys count once, the first being kept.

    Args:
        folder: a new folder for the index and its buckets.
        entries: the number of online entries. One that has no key gets the value 0.
        online: the key files of the online side.
        offline: those of the offline side, if the two are joined. An identifier is then ambiguous if it comes with
            different contents on either side.
        flat: whether an online entry is one object, so that the entries of an event rightly share its identifiers.
    """
    folder.mkdir()
    buckets = 1 + sum(path.stat().st_size for path in online + (offline or [])) // KEY.itemsize // BUCKET
    _partition(online, folder, "online", buckets)
    _partition(offline or [], folder, "offline", buckets)
    index = Index(folder / "index")
    with index.path.open("wb") as file:  # Written in full, since a full disk under a sparse map kills the process.
        for start in range(0, entries, BUCKET):
            file.write(bytes(8 * min(BUCKET, entries - start)))
    for bucket in range(buckets):
        ours = _sorted(folder / f"online.{bucket}")
        if offline is None:
            result = _find_duplicates(ours, index, flat)
        else:
            result = _join(ours, _sorted(folder / f"offline.{bucket}"), index, flat)
        index.duplicates += int(np.count_nonzero(result == DUPLICATE))
        changed = result != 0
        np.memmap(index.path, np.int64, "r+")[ours["entry"][changed]] = result[changed]
    return index


def _find_duplicates(keys: Array, index: Index, flat: bool) -> Array:
    if not flat:
        clashing = _clashing(keys)
        index.clashing += int(np.count_nonzero(clashing))
        _keep_examples(index, "online", keys, clashing)
    return np.where(_repeats(keys, "block", "number", "digest"), DUPLICATE, 0)


def _join(online: Array, offline: Array, index: Index, flat: bool) -> Array:
    # Number the distinct identifiers of both sides together.
    both = np.concatenate([online, offline])
    order = np.lexsort((both["number"], both["block"]))
    event = np.empty(len(both), np.int64)
    event[order] = np.cumsum(~_repeats(both[order], "block", "number")) - 1
    online_event, offline_event = event[: len(online)], event[len(online) :]

    partner = np.full(len(both), NO_PARTNER)
    first_copy = ~_repeats(offline, "block", "number", "digest")
    partner[offline_event[first_copy]] = offline["entry"][first_copy]
    online_clashing = np.zeros(len(online), bool) if flat else _clashing(online) & (partner[online_event] >= 0)
    offline_clashing = _clashing(offline) & np.isin(offline_event, online_event)
    partner[online_event[online_clashing]] = AMBIGUOUS
    partner[offline_event[offline_clashing]] = AMBIGUOUS
    result = np.where(_repeats(online, "block", "number", "digest"), DUPLICATE, partner[online_event])

    index.unused_offline += len(offline) - len(np.unique(result[result >= 0]))
    index.clashing += int(np.count_nonzero(result == AMBIGUOUS))
    _keep_examples(index, "online", online, online_clashing)
    _keep_examples(index, "offline", offline, offline_clashing)
    return result


def _clashing(keys: Array) -> Array:
    """Whether each of the sorted keys has the identifiers of the one before it, and other content."""
    return np.asarray(_repeats(keys, "block", "number") & ~_repeats(keys, "digest"))


def _keep_examples(index: Index, side: str, keys: Array, clashing: Array) -> None:
    for position in np.flatnonzero(clashing)[: _EXAMPLES - len(index.clashes)]:
        block, number, _, entry = keys[position].tolist()
        other = int(keys["entry"][position - 1])
        identifier = f"{block >> 32}:{block & 0xFFFFFFFF}:{number}"
        index.clashes.append(Clash(side, identifier, (min(entry, other), max(entry, other))))


def _partition(paths: Iterable[Path], folder: Path, side: str, buckets: int) -> None:
    for path in paths:
        for start in range(0, path.stat().st_size, BUCKET * KEY.itemsize):
            keys = np.fromfile(path, KEY, BUCKET, offset=start)
            bucket = mix([keys["block"], keys["number"]]) % np.uint64(buckets)
            order = np.argsort(bucket, kind="stable")
            numbers, starts = np.unique(bucket[order], return_index=True)
            for number, part in zip(numbers, np.split(keys[order], starts[1:]), strict=True):
                with (folder / f"{side}.{number}").open("ab") as file:
                    file.write(part.tobytes())


def _sorted(path: Path) -> Array:
    keys = np.fromfile(path, KEY) if path.exists() else np.zeros(0, KEY)
    return keys[np.lexsort((keys["digest"], keys["number"], keys["block"]))]


def _repeats(keys: Array, *names: str) -> Array:
    """Whether each of the sorted keys equals the one before it in these fields."""
    same = np.zeros(len(keys), bool)
    same[1:] = np.all([keys[name][1:] == keys[name][:-1] for name in names], axis=0)
    return same
