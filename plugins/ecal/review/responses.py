"""The energy response of several methods on the same particles, and how wide it is for each.

A method is one way to measure the energy, such as a network or the plain sum of clusters, and its response is the
measured over the true energy. The sections of the ECAL reports all start from a `Responses`. A flavour is photon,
electron or jet, and `truth` holds the generated quantities of the particles.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

import scouting_sr as sr
from scouting_sr import review
from scouting_sr.plugins.ecal.fields import BARREL_ETA, FLAVOURS

MIN_PARTICLES = 30
"""The smallest number of particles on which a width is measured."""


@dataclass(frozen=True)
class PtBin:
    """A range of generated ET in GeV, perhaps in only the "barrel" or the "endcaps"."""

    label: str
    low: float
    high: float = np.inf
    detector_part: str | None = None

    @property
    def key(self) -> str:
        """The bin's name in metrics.json and in tables."""
        return f"{self.label}, {self.detector_part}" if self.detector_part else self.label

    def contains(self, truth: sr.Columns) -> sr.Array:
        """Return which particles are in the bin."""
        inside: sr.Array = (truth["pt"] >= self.low) & (truth["pt"] < self.high)
        if self.detector_part:
            in_barrel = truth["absEta"] < BARREL_ETA
            inside &= in_barrel if self.detector_part == "barrel" else ~in_barrel
        return inside


DISJOINT_BINS = (PtBin("2-10", 2, 10), PtBin("10-25", 10, 25), PtBin("25-100", 25, 100))
HIGH_PT_BIN = PtBin("above 25", 25)
_ALL_BINS = (
    *DISJOINT_BINS,
    HIGH_PT_BIN,
    replace(HIGH_PT_BIN, detector_part="barrel"),
    replace(HIGH_PT_BIN, detector_part="endcaps"),
)

_BOOTSTRAP_REPLICAS = 100
_MAX_BOOTSTRAP_SIZE = 5000
_PARTICLES_PER_TREND_POINT = 200
_MAX_TREND_POINTS = 20
_ENTRY_BITS = 40
"""An event's key has its entry number in this many low bits, and its file's number above them."""


def event_keys(batch: sr.Batch) -> sr.Array:
    """Return for each object an integer that is the same for those of one event, and differs between events."""
    return np.asarray((batch.meta["file"].astype(np.int64) << _ENTRY_BITS) | batch.meta["entry"])


def truth_columns(batch: sr.Batch) -> sr.Columns:
    """Return the objects' labels, with their `absEta`, their `weight` and a key for their `event`."""
    labels = batch.labels[sr.OBJECTS]
    return labels | {"absEta": np.abs(labels["eta"]), "weight": batch.meta["weight"], "event": event_keys(batch)}


def measurable_flavours(truth: sr.Columns) -> list[str]:
    """Return the flavours, of "photon" and "electron", that have at least `MIN_PARTICLES` particles."""
    counts = {name: np.count_nonzero(truth["flavour"] == FLAVOURS[name]) for name in ("photon", "electron")}
    return [name for name, count in counts.items() if count >= MIN_PARTICLES]


def measurable_bins(truth: sr.Columns, flavour: str) -> Iterator[tuple[PtBin, sr.Array]]:
    """Yield each bin that has enough particles of this flavour, with the mask of those particles."""
    has_flavour = truth["flavour"] == FLAVOURS[flavour]
    for pt_bin in _ALL_BINS:
        selected = has_flavour & pt_bin.contains(truth)
        if selected.sum() >= MIN_PARTICLES:
            yield pt_bin, selected


def escape_label(name: str) -> str:
    """Return a run's name for matplotlib, which takes $ for mathematics and hides a label that starts with _."""
    escaped = name.replace("$", r"\$")
    return f" {escaped}" if name.startswith("_") else escaped


def combine(parts: Sequence[sr.Assessment]) -> sr.Assessment:
    """Merge several assessments, each a set of metrics and report sections, into one."""
    metrics = {key: value for part in parts for key, value in part.metrics.items()}
    return sr.Assessment(metrics, sections=[section for part in parts for section in part.sections])


@dataclass(frozen=True)
class Responses:
    """The measured over the true energy of the same particles, by several methods.

    Attributes:
        truth: as `truth_columns` returns them.
        by_method: each particle's response, by the method's name. The first method is the one under test.
        reference: the method by whose width the others' are divided.
        quantity: what the response is, as an axis label.
    """

    truth: sr.Columns
    by_method: dict[str, sr.Array]
    reference: str
    quantity: str

    def colour(self, method: str) -> str:
        """Return the colour that a method has in every figure."""
        return review.COLOURS[list(self.by_method).index(method) % len(review.COLOURS)]

    def has_flavour(self, flavour: str) -> sr.Array:
        """Return which particles have this flavour."""
        return np.asarray(self.truth["flavour"] == FLAVOURS[flavour])

    def without_pt_trend(self, selected: sr.Array) -> "Responses":
        """Divide each response by the median that the selected particles have at its ET.

        A response that changes with ET would otherwise widen any sample that mixes soft and hard particles.
        """
        by_rising_pt = np.flatnonzero(selected)[np.argsort(self.truth["pt"][selected])]
        n_groups = int(np.clip(len(by_rising_pt) // _PARTICLES_PER_TREND_POINT, 1, _MAX_TREND_POINTS))
        groups = np.array_split(by_rising_pt, n_groups)
        log_pt = np.log(self.truth["pt"])
        centres = [np.median(log_pt[group]) for group in groups]
        flattened = {}
        for method, response in self.by_method.items():
            medians = [max(np.median(response[group]), 1e-6) for group in groups]
            flattened[method] = response / np.interp(log_pt, centres, medians)
        return replace(self, by_method=flattened)

    def widths(self, selected: sr.Array) -> dict[str, dict[str, float]]:
        """Return for each method the `median` and the `width` of the selected particles' response.

        The width is half the range from the 16% to the 84% quantile, and `ratio` is that over the reference's. Their
        errors are `width_error` and `ratio_error`.
        """
        weights = self.truth["weight"][selected]
        results = {}
        for method, response in self.by_method.items():
            median, _, relative_width, relative_error = review.response_of(response[selected], weights)
            results[method] = {
                "median": median,
                "width": relative_width * median,
                "width_error": relative_error * median,
            }
        reference_width = max(results[self.reference]["width"], 1e-12)
        for method, error in self._ratio_errors(selected).items():
            results[method] |= {"ratio": results[method]["width"] / reference_width, "ratio_error": error}
        return results

    def _ratio_errors(self, selected: sr.Array) -> dict[str, float]:
        """Return the bootstrap error of each method's width over the reference's."""
        weights = self.truth["weight"][selected]
        sample_size = min(len(weights), _MAX_BOOTSTRAP_SIZE)
        probabilities = weights.astype(float) / weights.sum(dtype=float)
        # Using the same draws for every method keeps their correlation in the ratio.
        draws = np.random.default_rng(0).choice(len(weights), (_BOOTSTRAP_REPLICAS, sample_size), p=probabilities)
        replica_widths = {}
        for method, response in self.by_method.items():
            low, high = np.quantile(response[selected][draws], [0.16, 0.84], axis=1)
            replica_widths[method] = high - low
        reference_widths = np.maximum(replica_widths[self.reference], 1e-12)
        # A replica may be smaller than the sample, and the error falls as the square root of the size.
        to_full_sample = np.sqrt(sample_size / len(weights))
        return {method: np.std(widths / reference_widths) * to_full_sample for method, widths in replica_widths.items()}
