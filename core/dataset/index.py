"""Finds duplicate events, and each online event's entry in separate offline files, in bounded memory.

Each entry has a key: its identifiers (run, luminosity block and event number), a digest (a hash of its content), and
its position. The keys are sorted into buckets, which are files on disk, by a hash of the identifiers. Equal identifiers
thus meet in one bucket, and each bucket fits in memory. `builder` calls `build_index`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from scouting_sr.core.dataset.identity import identifiers, mix
from scouting_sr.core.interfaces.tables import Array, Table

Side = Literal["online", "offline"]

KEY = np.dtype([("run_lumi", "u8"), ("number", "u8"), ("digest", "u8"), ("entry", "i8")])
"""`run_lumi` has the run in its upper half and the luminosity block in its lower. `entry` counts through all files."""
_LUMI_BITS = 32
_IDENTIFIERS = ("run_lumi", "number")

KEYS_PER_BUCKET = 100_000
_MOST_EXAMPLES = 3

_STATUS = np.dtype(np.int64)
DUPLICATE = -1
NO_PARTNER = -2
AMBIGUOUS = -3
DROP_REASONS = {DUPLICATE: "duplicates", NO_PARTNER: "with no offline entry", AMBIGUOUS: "with an ambiguous identifier"}
"""Each status that drops an online entry, with its name in the cut flow."""


def keys_of(event: Table, digest: Array | None, first_entry: int) -> Array:
    """Return the `KEY` of each of some consecutive events. Without a digest, all count as having equal content."""
    ids = identifiers(event)
    keys = np.zeros(event.size, KEY)
    keys["run_lumi"] = ids["run"] << np.uint64(_LUMI_BITS) | ids["lumi"]
    keys["number"] = ids["number"]
    keys["entry"] = first_entry + np.arange(event.size)
    if digest is not None:
        keys["digest"] = digest
    return keys


class Clash(NamedTuple):
    """Two entries that have equal identifiers and different content.

    Attributes:
        side: whether both are in the online or in the offline files.
        identifier: as run:block:event.
        entries: their positions, counted through all files of that side.
    """

    side: Side
    identifier: str
    entries: tuple[int, int]


@dataclass
class Index:
    """A status for each online entry: its offline entry (0 without offline files), or a key of `DROP_REASONS`.

    Attributes:
        path: the file that holds the statuses.
        duplicates: the number of online entries that repeat an earlier one.
        clashing: the number of online entries whose identifiers also stand for other content. In a join, these are
            the ambiguous ones.
        clashes: a few examples of that.
        unused_offline: the number of offline entries that no online entry is joined to.
    """

    path: Path
    duplicates: int = 0
    clashing: int = 0
    clashes: list[Clash] = field(default_factory=list)
    unused_offline: int = 0

    def lookup(self, first_entry: int, size: int) -> Array:
        """Return the statuses of `size` consecutive online entries."""
        return np.fromfile(self.path, _STATUS, size, offset=_STATUS.itemsize * first_entry)


def build_index(folder: Path, entries: int, online: list[Path], offline: list[Path] | None, *, flat: bool) -> Index:
    """Build the index from files of keys. Entries with equal keys count once, the first being kept.

    Args:
        folder: a new folder for the index and its buckets.
        entries: the number of online entries. One that has no key gets the status 0.
        online: the key files of the online side.
        offline: those of the offline side, if the two are joined. An identifier is then ambiguous if it comes with
            different contents on either side.
        flat: whether an online entry is one object, so that the entries of an event rightly share its identifiers.
    """
    folder.mkdir()
    n_keys = sum(path.stat().st_size for path in online + (offline or [])) // KEY.itemsize
    n_buckets = 1 + n_keys // KEYS_PER_BUCKET
    _fill_buckets(online, folder, "online", n_buckets)
    _fill_buckets(offline or [], folder, "offline", n_buckets)

    index = Index(folder / "index")
    _write_zero_statuses(index.path, entries)
    for bucket in range(n_buckets):
        online_keys = _sorted_bucket(folder, "online", bucket)
        if offline is None:
            status = _find_duplicates(online_keys, index, flat)
        else:
            status = _join(online_keys, _sorted_bucket(folder, "offline", bucket), index, flat)
        index.duplicates += int(np.count_nonzero(status == DUPLICATE))
        changed = status != 0
        np.memmap(index.path, _STATUS, "r+")[online_keys["entry"][changed]] = status[changed]
    return index


def _write_zero_statuses(path: Path, entries: int) -> None:
    """Write a status of 0 for every entry.

    The zeros are really written, so that a full disk raises an error here. With a sparse file, it would kill the
    process later, during a write through the memory map.
    """
    with path.open("wb") as file:
        for start in range(0, entries, KEYS_PER_BUCKET):
            file.write(bytes(_STATUS.itemsize * min(KEYS_PER_BUCKET, entries - start)))


def _find_duplicates(keys: Array, index: Index, flat: bool) -> Array:
    """Return the status of each sorted key when there are no offline files, and note the clashes in the index."""
    if not flat:
        clashing = _is_clash(keys)
        index.clashing += int(np.count_nonzero(clashing))
        _keep_examples(index, "online", keys, clashing)
    return np.where(_is_duplicate(keys), DUPLICATE, 0)


def _join(online: Array, offline: Array, index: Index, flat: bool) -> Array:
    """Return the status of each sorted online key, and note the clashes and unused offline entries in the index."""
    online_event, offline_event = _number_events(online, offline)
    partner_of_event = np.full(len(online) + len(offline), NO_PARTNER)
    is_first_copy = ~_is_duplicate(offline)
    partner_of_event[offline_event[is_first_copy]] = offline["entry"][is_first_copy]

    # A clash matters only for an event that both sides have.
    has_partner = partner_of_event[online_event] >= 0
    online_clashing = np.zeros(len(online), bool) if flat else _is_clash(online) & has_partner
    offline_clashing = _is_clash(offline) & np.isin(offline_event, online_event)
    partner_of_event[online_event[online_clashing]] = AMBIGUOUS
    partner_of_event[offline_event[offline_clashing]] = AMBIGUOUS
    status = np.where(_is_duplicate(online), DUPLICATE, partner_of_event[online_event])

    index.unused_offline += len(offline) - len(np.unique(status[status >= 0]))
    index.clashing += int(np.count_nonzero(status == AMBIGUOUS))
    _keep_examples(index, "online", online, online_clashing)
    _keep_examples(index, "offline", offline, offline_clashing)
    return status


def _number_events(online: Array, offline: Array) -> tuple[Array, Array]:
    """Return a small number for each key of the two sides. Keys get the same number if their identifiers are equal."""
    keys = np.concatenate([online, offline])
    order = np.lexsort((keys["number"], keys["run_lumi"]))
    starts_new_event = ~_equals_previous(keys[order], *_IDENTIFIERS)
    numbers = np.empty(len(keys), np.int64)
    numbers[order] = np.cumsum(starts_new_event) - 1
    return numbers[: len(online)], numbers[len(online) :]


def _is_duplicate(keys: Array) -> Array:
    """Return whether each sorted key has the identifiers and the content of the one before it."""
    return _equals_previous(keys, *_IDENTIFIERS, "digest")


def _is_clash(keys: Array) -> Array:
    """Return whether each sorted key has the identifiers of the one before it, and other content."""
    return np.asarray(_equals_previous(keys, *_IDENTIFIERS) & ~_equals_previous(keys, "digest"))


def _equals_previous(keys: Array, *fields: str) -> Array:
    """Return whether each key equals the one before it in all of these fields."""
    is_equal = np.zeros(len(keys), bool)
    is_equal[1:] = np.all([keys[name][1:] == keys[name][:-1] for name in fields], axis=0)
    return is_equal


def _keep_examples(index: Index, side: Side, keys: Array, clashing: Array) -> None:
    """Record the first few clashes in the index, for error messages."""
    n_wanted = _MOST_EXAMPLES - len(index.clashes)
    for position in np.flatnonzero(clashing)[:n_wanted]:
        run_lumi, number, _, entry = keys[position].tolist()
        run, lumi = divmod(run_lumi, 1 << _LUMI_BITS)
        other_entry = int(keys["entry"][position - 1])
        index.clashes.append(Clash(side, f"{run}:{lumi}:{number}", (min(entry, other_entry), max(entry, other_entry))))


def _fill_buckets(key_files: Iterable[Path], folder: Path, side: Side, n_buckets: int) -> None:
    """Append each key to the file of its bucket. The keys of a bucket keep their order."""
    for path in key_files:
        for start in range(0, path.stat().st_size, KEYS_PER_BUCKET * KEY.itemsize):
            keys = np.fromfile(path, KEY, KEYS_PER_BUCKET, offset=start)
            bucket_of_key = mix(keys[name] for name in _IDENTIFIERS) % np.uint64(n_buckets)
            order = np.argsort(bucket_of_key, kind="stable")
            buckets, starts = np.unique(bucket_of_key[order], return_index=True)
            for bucket, bucket_keys in zip(buckets, np.split(keys[order], starts[1:]), strict=True):
                with _bucket_path(folder, side, bucket).open("ab") as file:
                    file.write(bucket_keys.tobytes())


def _sorted_bucket(folder: Path, side: Side, bucket: int) -> Array:
    """Return the keys of a bucket, sorted by identifiers and then by digest. Equal keys keep their order."""
    path = _bucket_path(folder, side, bucket)
    keys = np.fromfile(path, KEY) if path.exists() else np.zeros(0, KEY)
    return keys[np.lexsort((keys["digest"], keys["number"], keys["run_lumi"]))]


def _bucket_path(folder: Path, side: Side, bucket: int) -> Path:
    return folder / f"{side}.{bucket}"
