"""Finding an event generator's information in a file, under the names that the experiments give it.

`inventory.kind_of` uses this to tell simulation from data. The patterns of the names are in `GENERATOR_BRANCHES`, under
three roles: a sample number or flag (such as mcChannelNumber or isMC), a generator weight, and generated particles.
"""

import functools
import re
from collections.abc import Callable, Iterable

import numpy as np

from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.io.failures import DamagedFileError, InaccessibleFileError
from scouting_sr.core.io.sources import Source
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.generator_branches import GENERATOR_BRANCHES

_ENTRIES_READ = 1000
"""Only this many events from the start of the file are looked at."""
_WEIGHT_PLACEHOLDERS = (0, -99, -999, -9999)
_UNSIGNED_MINUS_ONE = 2**32 - 1
"""What the placeholder -1 becomes in an unsigned 32-bit branch."""


def has_generator_information(source: Source) -> bool:
    """Return whether the file has generator branches with real values in them.

    The name alone proves nothing: one program often writes both data and simulation, and in data it leaves these
    branches empty or fills them with a placeholder.
    """
    branches: dict[str, list[str]] = {role: [] for role in GENERATOR_BRANCHES}
    for name in source.branches:
        if role := _role_of(name):
            branches[role].append(name)
    # Data often have a generator weight of 1, so the weight counts only if the file has no sample number.
    if branches["sample number"]:
        is_marked_as_simulation = _any_filled(source, branches["sample number"], _is_positive)
    else:
        is_marked_as_simulation = _any_filled(source, branches["weight"], _is_real_weight)
    return is_marked_as_simulation or _any_filled(source, branches["particles"], _is_positive)


@functools.cache
def _role_of(branch: str) -> str | None:
    """Return the key of `GENERATOR_BRANCHES` whose pattern matches a branch's name, or None."""
    name = re.sub(r"[./]", "_", branch)
    return next((role for role, pattern in GENERATOR_BRANCHES.items() if pattern.search(name)), None)


def _any_filled(source: Source, branches: Iterable[str], is_real: Callable[[Array], Array]) -> bool:
    """Return whether any of the branches has a value that `is_real` accepts, in the first events of the file."""
    for branch in branches:
        try:
            chunk = next(source.chunks([branch], _ENTRIES_READ), None)
        except (InaccessibleFileError, DamagedFileError):
            raise
        except DataError:
            # The values are of a type that cannot be read, such as lists of lists, so go by the name alone.
            return True
        if chunk is not None and is_real(chunk.columns[branch].values).any():
            return True
    return False


def _is_positive(values: Array) -> Array:
    return np.asarray((values > 0) & (values.astype(np.float64) != _UNSIGNED_MINUS_ONE))


def _is_real_weight(values: Array) -> Array:
    return np.asarray(np.isfinite(values) & ~np.isin(values, _WEIGHT_PLACEHOLDERS))
