"""A cache that lets several computed inputs share an expensive intermediate result.

A chunk is the events that are read from a file at one time. `selection.source_rows` wraps each chunk in
`CachingEvents`. The sums in `features` then use `once_per_chunk`, so that for example the particle arrays are built
only once for all of them.
"""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from scouting_sr.core.interfaces.tables import Events, Table

Result = TypeVar("Result")


class CachingEvents(dict[str, Table]):
    """The tables of a chunk of events, which also keep what `once_per_chunk` has computed from them."""

    def __init__(self, events: Events) -> None:
        super().__init__(events)
        self.results: dict[Hashable, Any] = {}


def once_per_chunk(events: Events, compute: Callable[..., Result], *arguments: Hashable) -> Result:
    """Return `compute(events, *arguments)`. For `CachingEvents` it is computed only the first time."""
    if not isinstance(events, CachingEvents):
        return compute(events, *arguments)
    key = (compute, *arguments)
    if key not in events.results:
        events.results[key] = compute(events, *arguments)
    result: Result = events.results[key]
    return result
