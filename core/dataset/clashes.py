"""Raises the errors for clashes: entries that have equal event identifiers and different content.

The identifiers are the run, the luminosity block and the event number. `builder` calls these checks once the `Index`
has compared all entries. A join matches each online entry to the entry of separate offline files that has the same
identifiers.
"""

import numpy as np

from scouting_sr.core.dataset.index import Index
from scouting_sr.core.dataset.plan import FileSet
from scouting_sr.schemas.errors import DataError

_AMBIGUOUS_SHARE = 0.01
"""Up to this share of the online entries may have an ambiguous offline partner. They are dropped, with a note."""

_TWO_CAUSES = (
    "There are two possible causes.\n"
    "- The files are simulation that was not recognised, whose samples reuse event numbers. {for_simulation}\n"
    "- The files are data, and either the identifiers are wrong or incomplete (check run, lumi and number under "
    "[event] in the layout), or the files hold two reconstructions of the same events (give only one)."
)
_DECLARE_SIMULATION = "Write simulation = true at the top of the layout."
_TELL_SAMPLES_APART = (
    "To join simulated samples with --offline, give a branch that tells them apart, such as the sample's number, as "
    "run or lumi under [event] in the layout."
)


def refuse_clashes_in_data(index: Index, online: FileSet) -> None:
    """Raise if two entries have equal identifiers and different content. In real data that cannot happen."""
    if index.clashing:
        raise DataError(
            f"The files were taken for data, but {index.clashing:,} entries have the same run, block and event number "
            f"as another entry, and different content. {_example(index, online)}",
            _TWO_CAUSES.format(for_simulation=_DECLARE_SIMULATION),
        )


def refuse_ambiguous_join(index: Index, online: FileSet, offline: FileSet) -> None:
    """Raise if more than a few online entries cannot be joined, because their identifiers mean several events."""
    entries = online.entries
    if index.clashing <= _AMBIGUOUS_SHARE * entries:
        return
    is_online = index.clashes[0].side == "online"
    remedy = _TELL_SAMPLES_APART
    if not online.files[0].kind.simulation:
        remedy = _TWO_CAUSES.format(for_simulation=f"{_DECLARE_SIMULATION} {_TELL_SAMPLES_APART}")
    if not is_online:
        remedy += "\nAn offline file must also have one entry per event, and not one per object."
    raise DataError(
        f"{index.clashing:,} of {entries:,} online entries have an ambiguous identifier: the same run, block and event "
        f"number come with different content. {_example(index, online if is_online else offline)}",
        remedy,
    )


def _example(index: Index, file_set: FileSet) -> str:
    """Return a sentence that names the two entries of the first clash, each with its file."""
    clash = index.clashes[0]
    starts = file_set.starts
    places = []
    for entry in clash.entries:
        file_number = int(np.searchsorted(starts, entry, side="right")) - 1
        places.append(f"entry {entry - starts[file_number]} of {file_set.files[file_number].name}")
    return f"For example, run:block:event {clash.identifier} is both {places[0]} and {places[1]}."
