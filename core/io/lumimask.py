"""Lists of certified luminosity blocks ("golden JSON")."""

import hashlib
import json
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from scouting_sr.core.interfaces.tables import Array
from scouting_sr.schemas import limits
from scouting_sr.schemas.errors import UsageError
from scouting_sr.schemas.text import read_text
from scouting_sr.schemas.values import explain

_Number = Annotated[int, Field(ge=0, lt=2**32)]
_FORM = 'It must look like {"194117": [[1, 25], [30, 40]]}: runs, each with ranges of blocks, both ends included.'


class LumiMask:
    def __init__(self, path: Path) -> None:
        self.name = str(path)
        try:
            # As pairs, so that a run which is listed twice keeps both entries.
            pairs = json.loads(read_text(path, limits.LIST_BYTES), object_pairs_hook=tuple)
            if not isinstance(pairs, tuple):
                raise ValueError("it is not a JSON object")
            adapter = TypeAdapter(dict[_Number, list[tuple[_Number, _Number]]])
            runs = [item for key, blocks in pairs for item in adapter.validate_python({key: blocks}).items()]
        except (ValueError, RecursionError) as error:
            problem = explain(error) if isinstance(error, ValidationError) else error
            raise UsageError(f"{path} is not a golden JSON: {problem}.", _FORM) from None
        ranges = sorted((run << 32 | first, run << 32 | last) for run, blocks in runs for first, last in blocks)
        if backwards := [first for first, last in ranges if first > last]:
            raise UsageError(f"{path}: a range of run {backwards[0] >> 32} ends before it starts.", _FORM)
        bounds = np.array(ranges, np.uint64).reshape(-1, 2)
        self._first, self._last = bounds[:, 0], np.maximum.accumulate(bounds[:, 1])
        self.signature = hashlib.sha256(bounds.tobytes()).hexdigest()[:32]

    def __call__(self, run: Array, lumi: Array) -> Array:
        """Whether each event is certified."""
        if not len(self._first):
            return np.zeros(len(run), bool)
        key = run << np.uint64(32) | lumi
        before = np.searchsorted(self._first, key, side="right") - 1
        return np.asarray((before >= 0) & (key <= self._last[before]))
