"""Finding an event generator's information in a file, under the names that the experiments give it."""

import functools
import re
from collections.abc import Callable, Iterable

import numpy as np

from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.io.sources import Source
from scouting_sr.schemas.errors import DataError

# In these patterns "_" also stands for the "." and the "/" of a branch name, and any prefix is allowed. So
# EventInfoAuxDyn.mcChannelNumber, GenJet_pt and GenJet/GenJet.PT all match. Pileup_* is left out on purpose: CMS data
# can have those branches, with values.
_SAMPLE_NUMBER = r"(?i:mc_?channel_?number|is_?mc|is_?simulation)"
_WEIGHT = r"(?i:gen_?weight|generator_weight|mc_?(event_?)?weights?|weight_mc)"
_COLLECTION = (
    r"gen_?(part|particles?|jets?(ak\d+)?|met|missinget)"  # CMS and Delphes
    r"|(truthparticles|antikt\d+truth[a-z]*jets)(aux|auxdyn)?"  # ATLAS
    r"|mc_?particles?"  # EDM4hep, LCIO and Belle II
)
_MEMBER = r"pt|px|momentum_x|met|mass|energy|pdg|pdgid|pid|status|generatorstatus|size"
# Delphes and EDM4hep call their generated particles just "Particle". An ntuple may use that word for reconstructed
# ones, so only the exact spelling of those two counts.
_PLAIN_PARTICLE = r"Particle_(PT|PID|Status|PDG|generatorStatus|momentum_x)"
_PARTICLES = rf"(?i:({_COLLECTION})(_({_MEMBER}))?)|{_PLAIN_PARTICLE}"

_PATTERNS = {
    role: re.compile(rf"(^|_)({pattern})$")
    for role, pattern in {"sample number": _SAMPLE_NUMBER, "weight": _WEIGHT, "particles": _PARTICLES}.items()
}
_ENTRIES_READ = 1000
_WEIGHT_PLACEHOLDERS = (0, -99, -999, -9999)
_UNSIGNED_MINUS_ONE = 2**32 - 1


def has_generator_information(source: Source) -> bool:
    """Return whether the file has generator branches with real values in them.

    The name alone proves nothing: one program often writes both data and simulation, and in data it leaves these
    branches empty or fills them with a placeholder.
    """
    branches: dict[str, list[str]] = {role: [] for role in _PATTERNS}
    for name in source.branches:
        if role := _role_of(name):
            branches[role].append(name)
    # Data often have a generator weight of 1, so the weight counts only if no sample number says which it is.
    if branches["sample number"]:
        is_marked = _any_filled(source, branches["sample number"], _is_positive)
    else:
        is_marked = _any_filled(source, branches["weight"], _is_real_weight)
    return is_marked or _any_filled(source, branches["particles"], _is_positive)


@functools.cache
def _role_of(branch: str) -> str | None:
    name = re.sub(r"[./]", "_", branch)
    return next((role for role, pattern in _PATTERNS.items() if pattern.search(name)), None)


def _any_filled(source: Source, branches: Iterable[str], is_real: Callable[[Array], Array]) -> bool:
    for branch in branches:
        try:
            chunk = next(source.chunks([branch], _ENTRIES_READ), None)
        except DataError:
            # The values are of a type that cannot be read, such as lists of lists, so the name has to do.
            return True
        if chunk is not None and is_real(chunk.columns[branch].values).any():
            return True
    return False


def _is_positive(values: Array) -> Array:
    return np.asarray((values > 0) & (values.astype(np.float64) != _UNSIGNED_MINUS_ONE))


def _is_real_weight(values: Array) -> Array:
    return np.asarray(np.isfinite(values) & ~np.isin(values, _WEIGHT_PLACEHOLDERS))
