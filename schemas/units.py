"""Recognising a quantity that a file holds in the wrong unit, such as a pt in MeV where GeV is expected.

A change of unit multiplies every value by one known factor, so it shifts the histogram of log10|value| and keeps its
shape. Other pile-up, or a displaced signal, changes the shape. That is how the two are told apart.

`core.io.layouts.units` uses this to compare a file with a reference: the files before it, or a model's training files.
A `FieldSpec` is the declaration of the quantity, with its expected unit.
"""

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from scouting_sr.schemas.fields import LARGEST, FieldSpec

Magnitudes = dict[int, int]
"""A histogram of log10|value| without the zeros. Bin n starts at n / BINS_PER_DECADE."""

BINS_PER_DECADE = 10
LEAST_EVENTS = 2
"""Units are checked from this many events on. Checking a single event would make correcting it a third slower."""

_LEAST_VALUES = 20
"""Histograms with fewer entries are not compared."""
_VALUES_PER_CHUNK = 4096
"""The most values that are sampled from one chunk, which is the events that are read at a time."""

# A chunk is also histogrammed in parts, which are ranges of consecutive events, to find a unit that changes in a file.
_PARTS_PER_CHUNK = 8
_EVENTS_PER_PART = 40
_VALUES_PER_PART = 1024
_LEAST_VALUES_PER_PART = 100

_CLEAR_MISMATCH = 0.3
"""The Kolmogorov distance from which two histograms count as different."""
_CHANCE_MISMATCH = 2.5
"""Statistical fluctuations rarely give a Kolmogorov distance above this divided by sqrt(number of values)."""
_DECADES_BEYOND_ANY_SPECTRUM = 2.4
"""Two momentum spectra whose medians differ by more than 10**2.4 = 250 are taken to be in different units."""

# The size of each unit in GeV, cm, rad or ns.
_ENERGIES = {"eV": 1e-9, "keV": 1e-6, "MeV": 1e-3, "GeV": 1.0, "TeV": 1e3}
_LENGTHS = {"micrometres": 1e-4, "mm": 0.1, "cm": 1.0, "m": 100.0}
_ANGLES = {"mrad": 1e-3, "degrees": math.pi / 180, "rad": 1.0}
_TIMES = {"ps": 1e-3, "ns": 1.0, "s": 1e9}
_USUAL_MISTAKES = {"GeV": "MeV", "cm": "mm", "rad": "degrees"}


class WrongUnit(NamedTuple):
    """A unit that values might be in by mistake."""

    factor: float
    """How many times too large the values then are."""
    name: str = ""
    """Empty if it has no usual name."""

    def advice(self, spec: FieldSpec) -> str:
        """Return a sentence that tells the user how to convert the branch to the expected unit."""
        if self.name == "degrees":
            conversion = "* pi / 180"
        elif self.factor > 1:
            conversion = f"/ {self.factor:.10g}"
        else:
            conversion = f"* {1 / self.factor:.10g}"
        finding = f"look like {self.name}, not {spec.unit}" if self.name else "look like another unit"
        return f"The values {finding}: write '{conversion}' after the branch in the layout."


def usual_mistake(spec: FieldSpec) -> WrongUnit | None:
    """Return the unit that most often makes this field's values too large."""
    return next((unit for unit in _other_units(spec) if unit.name == _USUAL_MISTAKES.get(spec.unit)), None)


def magnitudes_of(values: Any, most: int = _VALUES_PER_CHUNK) -> Magnitudes:
    """Histogram an evenly spaced sample of a column."""
    sample = np.abs(values[:: len(values) // most + 1])
    sample = sample[(sample > 0) & (sample < LARGEST)]
    bins, counts = np.unique(np.floor(BINS_PER_DECADE * np.log10(sample)).astype(int), return_counts=True)
    return dict(zip(bins.tolist(), counts.tolist(), strict=True))


def add_histograms(first: Magnitudes, second: Magnitudes) -> Magnitudes:
    """Return the bin-by-bin sum of two histograms."""
    return dict(sorted((Counter(first) + Counter(second)).items()))


def magnitudes_of_parts(values: Any, n_events: int) -> list[Magnitudes]:
    """Histogram consecutive parts of a chunk's column, each of enough events and values to be judged by itself."""
    n_parts = min(_PARTS_PER_CHUNK, n_events // _EVENTS_PER_PART)
    parts = [magnitudes_of(part, _VALUES_PER_PART) for part in np.array_split(values, n_parts)] if n_parts else []
    return [part for part in parts if sum(part.values()) >= _LEAST_VALUES_PER_PART]


def mean_magnitude(histogram: Magnitudes) -> float:
    """Return the mean of log10|value|."""
    return sum(number * count for number, count in histogram.items()) / sum(histogram.values()) / BINS_PER_DECADE


def share_above(histogram: Magnitudes, size: float) -> float:
    """Return the share of the values that are larger than `size`, not counting the zeros."""
    if not histogram:
        return 0.0
    edges, shares = _cumulative(histogram)
    return 1 - float(np.interp(math.log10(size), edges, shares))


def is_length(spec: FieldSpec) -> bool:
    return spec.unit in _LENGTHS


def wrong_unit(found: Magnitudes, expected: Magnitudes, spec: FieldSpec) -> WrongUnit | None:
    """Return the unit that would explain why `found` differs from `expected`, if there is one."""
    n_values = min(sum(found.values()), sum(expected.values()))
    candidates = _other_units(spec)
    if n_values < _LEAST_VALUES or not candidates:
        return None
    unconverted_distance = _distance(found, expected, 1.0)
    if unconverted_distance < max(_CLEAR_MISMATCH, _CHANCE_MISMATCH / math.sqrt(n_values)):
        return None
    if _family(spec) is _ENERGIES:
        # Momentum spectra differ in shape from sample to sample, so only their medians are compared.
        decades = _median(found) - _median(expected)
        nearest = min(candidates, key=lambda unit: abs(math.log10(unit.factor) - decades))
        return nearest if abs(decades) > _DECADES_BEYOND_ANY_SPECTRUM else None
    best = min(candidates, key=lambda unit: _distance(found, expected, unit.factor))
    # Converting the unit must reduce the distance by this factor. More is asked if the declared unit is not a known
    # one, since any power of ten is then tried.
    least_improvement = 3 if _family(spec) else 6
    return best if least_improvement * _distance(found, expected, best.factor) < unconverted_distance else None


def _family(spec: FieldSpec) -> dict[str, float] | None:
    """The units of the same dimension. A density such as GeV/area counts as an energy."""
    leading = spec.unit.partition("/")[0]
    return next((family for family in (_ENERGIES, _LENGTHS, _ANGLES, _TIMES) if leading in family), None)


def _other_units(spec: FieldSpec) -> list[WrongUnit]:
    """Return the units that a field could be in by mistake. If its own unit is not known, return powers of ten."""
    if "int" in spec.dtype:
        return []
    family = _family(spec)
    if family is None:
        return [WrongUnit(10.0 ** (sign * power)) for power in (1, 2, 3, 4, 6, 9) for sign in (1, -1)]
    own = spec.unit.partition("/")[0]
    others = [WrongUnit(family[own] / size, name) for name, size in family.items() if name != own]
    # The sample that the values are compared with may itself be the one in another unit.
    inverses = [1 / unit.factor for unit in others]
    unnamed = [factor for factor in inverses if not any(math.isclose(factor, unit.factor) for unit in others)]
    return others + [WrongUnit(factor) for factor in unnamed]


def _cumulative(histogram: Magnitudes) -> tuple[Any, Any]:
    """The bin edges in decades, and the share of the values below each."""
    bins = np.arange(min(histogram), max(histogram) + 1)
    counts = np.array([0, *(histogram.get(number, 0) for number in bins.tolist())])
    return np.append(bins, bins[-1] + 1) / BINS_PER_DECADE, np.cumsum(counts) / counts.sum()


def _median(histogram: Magnitudes) -> float:
    edges, shares = _cumulative(histogram)
    return float(np.interp(0.5, shares, edges))


def _distance(found: Magnitudes, expected: Magnitudes, factor: float) -> float:
    """The Kolmogorov distance between `expected` and the values of `found` divided by `factor`."""
    found_edges, found_shares = _cumulative(found)
    found_edges = found_edges - math.log10(factor)
    expected_edges, expected_shares = _cumulative(expected)
    edges = np.concatenate([found_edges, expected_edges])
    difference = np.interp(edges, found_edges, found_shares) - np.interp(edges, expected_edges, expected_shares)
    return float(np.abs(difference).max())
