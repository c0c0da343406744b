"""Reads a list of certified luminosity blocks (a "golden JSON"), and tells which events it covers."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from scouting_sr.core.interfaces.tables import Array
from scouting_sr.schemas import limits
from scouting_sr.schemas.errors import UsageError
from scouting_sr.schemas.text import read_text
from scouting_sr.schemas.values import explain

_LUMI_BITS = 32
"""A run number and a luminosity block are packed into one integer, as `run << _LUMI_BITS | block`."""
_Number = Annotated[int, Field(ge=0, lt=2**_LUMI_BITS)]
_FORMAT = 'It must look like {"194117": [[1, 25], [30, 40]]}: runs, each with ranges of blocks, both ends included.'


class _BlockRange(NamedTuple):
    run: int
    first: int
    last: int


class LumiMask:
    """The certified luminosity blocks of a golden JSON file. Its ranges may overlap, and come in any order.

    Attributes:
        name: the file's path.
        signature: a hash of the ranges, which does not depend on their order or on the file's formatting.
    """

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        bounds = []
        for run, first, last in sorted(_read_ranges(path)):
            if first > last:
                raise UsageError(f"{path}: a range of run {run} ends before it starts.", _FORMAT)
            bounds.append((run << _LUMI_BITS | first, run << _LUMI_BITS | last))
        packed = np.array(bounds, np.uint64).reshape(-1, 2)
        self.signature = hashlib.sha256(packed.tobytes()).hexdigest()[:32]
        self._starts = packed[:, 0]
        # A range may lie within an earlier one, so keep for each range the largest end of it and all earlier ones.
        self._furthest_ends = np.maximum.accumulate(packed[:, 1])

    def __call__(self, run: Array, lumi: Array) -> Array:
        """Return whether each event is certified, given its run number and luminosity block as uint64 arrays."""
        if not len(self._starts):
            return np.zeros(len(run), bool)
        block = run << np.uint64(_LUMI_BITS) | lumi
        # Find the last range that starts at or before each block. It is -1 if there is none.
        last_started = np.searchsorted(self._starts, block, side="right") - 1
        return np.asarray((last_started >= 0) & (block <= self._furthest_ends[last_started]))


def _read_ranges(path: Path) -> list[_BlockRange]:
    adapter = TypeAdapter(dict[_Number, list[tuple[_Number, _Number]]])
    ranges = []
    try:
        # Read (run, ranges) pairs and not a dict, so that a run which is listed twice keeps both entries.
        pairs = json.loads(read_text(path, limits.LIST_BYTES), object_pairs_hook=tuple)
        if not isinstance(pairs, tuple):
            raise ValueError("it is not a JSON object")
        for key, value in pairs:
            run, blocks = adapter.validate_python({key: value}).popitem()
            ranges += [_BlockRange(run, first, last) for first, last in blocks]
    except (ValueError, RecursionError) as error:
        problem = explain(error) if isinstance(error, ValidationError) else error
        raise UsageError(f"{path} is not a golden JSON: {problem}.", _FORMAT) from None
    return ranges
