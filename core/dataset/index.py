"""Finding duplicate events, and each online event's offline entry, in bounded memory.

Every entry's identity goes to disk, into one of several buckets by its hash. Equal identities meet in a bucket, and
each bucket fits in memory.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from scouting_sr.core.dataset.identity import identifiers, mix
from scouting_sr.core.interfaces.tables import Array, Table

KEY = np.dtype([("block", "u8"), ("number", "u8"), ("digest", "u8"), ("entry", "i8")])
"""`block` is run and luminosity block, `digest` a hash of the content, `entry` the position among all files."""

BUCKET = 100_000
DUPLICATE, NO_PARTNER, AMBIGUOUS = -1, -2, -3
REASONS = {DUPLICATE: "duplicates", NO_PARTNER: "with no offline entry", AMBIGUOUS: "with an ambiguous identifier"}


def keys_of(event: Table, digest: Array | None, first: int) -> Array:
    ids = identifiers(event)
    keys = np.zeros(event.size, KEY)
    keys["block"], keys["number"] = ids["run"] << np.uint64(32) | ids["lumi"], ids["number"]
    keys["digest"], keys["entry"] = 0 if digest is None else digest, first + np.arange(event.size)
    return keys


@dataclass
class Index:
    """For each online entry, its offline entry (0 without offline files) or the reason why it is dropped."""

    path: Path
    unused_offline: int = 0
    ambiguous: list[str] = field(default_factory=list)
    """A few examples, as run:block:event."""

    def lookup(self, first: int, size: int) -> Array:
        return np.fromfile(self.path, np.int64, size, offset=8 * first)


def build_index(folder: Path, online: list[Path], offline: list[Path] | None, *, simulation: bool) -> Index:
    """From files of keys. Entries with equal keys count once, the first being kept.

    In a join, an identifier is ambiguous if it comes with different contents on either side. Simulated samples reuse
    identifiers, so there any repeated one is.
    """
    entries = sum(path.stat().st_size for path in online) // KEY.itemsize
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
            result = np.where(_repeats(ours, "block", "number", "digest"), DUPLICATE, 0)
        else:
            result = _join(ours, _sorted(folder / f"offline.{bucket}"), index, simulation)
        changed = result != 0
        np.memmap(index.path, np.int64, "r+")[ours["entry"][changed]] = result[changed]
    return index


def _join(ours: Array, theirs: Array, index: Index, simulation: bool) -> Array:
    both = np.concatenate([ours, theirs])
    order = np.lexsort((both["number"], both["block"]))
    group = np.empty(len(both), np.int64)
    group[order] = np.cumsum(~_repeats(both[order], "block", "number")) - 1
    repeated = [_repeats(side, "block", "number", "digest") & (not simulation) for side in (ours, theirs)]
    own, other = group[: len(ours)], group[len(ours) :]
    versions = [np.bincount(g[~r], minlength=len(both)) for g, r in zip((own, other), repeated, strict=True)]
    partner = np.full(len(both), NO_PARTNER)
    partner[other[~repeated[1]]] = theirs["entry"][~repeated[1]]
    partner[(versions[1] > 1) | ((versions[0] > 1) & (versions[1] > 0))] = AMBIGUOUS
    result = np.where(repeated[0], DUPLICATE, partner[own])
    index.unused_offline += len(theirs) - int(np.count_nonzero(result >= 0))
    for key in np.unique(ours[result == AMBIGUOUS][["block", "number"]])[: 3 - len(index.ambiguous)].tolist():
        index.ambiguous.append(f"{key[0] >> 32}:{key[0] & 0xFFFFFFFF}:{key[1]}")
    return result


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
