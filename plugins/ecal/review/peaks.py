"""Fits of the Cruijff function, a Gaussian with a separate width and tail on each side, and their report section.

The ECAL reports fit it to the energy response and to the two-photon mass. A method is one way to measure the energy,
such as a network or the plain sum of clusters, and its response is the measured over the true energy.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import scouting_sr as sr
from scouting_sr import review
from scouting_sr.plugins.ecal.review.responses import Responses, escape_label, measurable_bins

# How far a fit and a figure reach on each side of the median, in units of half the 16-84% range.
_FIT_RANGE = 4.0
_FIGURE_RANGE = 3.5

_FIT_HEADINGS = ("Peak", "Sigma over peak", "Fit range", "Deviance / degrees of freedom")
_PANELS_PER_ROW = 3


class Sample(NamedTuple):
    """The entries of one histogram for each method.

    Attributes:
        values: the entries, by the method's name.
        weights: the weight of each entry.
        effective_size: the equivalent number of independent entries. It is lower if entries share a shower.
    """

    values: dict[str, sr.Array]
    weights: sr.Array
    effective_size: int


class _Fit(NamedTuple):
    """The fitted peak, or None if the fit failed, and the numbers for metrics.json."""

    peak: review.Peak | None
    metrics: dict[str, Any]


def assess_response_peaks(responses: Responses) -> sr.Assessment:
    """Return the fits of the photons' response in each bin of ET, under the key "cruijff"."""
    samples = {}
    for pt_bin, selected in measurable_bins(responses.truth, "photon"):
        if pt_bin.detector_part:
            name = f"Photons {pt_bin.label} GeV, {pt_bin.detector_part}"
        else:
            name = f"Photons, {pt_bin.label} GeV"
        values = {method: response[selected] for method, response in responses.by_method.items()}
        samples[name] = Sample(values, responses.truth["weight"][selected], int(selected.sum()))
    text = "Sigma is the mean of the left and the right one. The function has an area only within the fit's range."
    return assess_peaks(responses, samples, key="cruijff", title="Cruijff fits", text=text, label=responses.quantity)


def assess_peaks(
    responses: Responses, samples: dict[str, Sample], *, key: str, title: str, text: str, label: str
) -> sr.Assessment:
    """Fit every method's peak in every sample, and return the metrics `KEY.SAMPLE.METHOD` with their section.

    Args:
        responses: gives the methods' colours.
        samples: the entries, by the sample's name.
        key: the name of the metrics, and of the figure.
        title: the section's heading.
        text: the section's paragraph.
        label: what the entries are, for the figure's axis.
    """
    fits = {name: {method: _fit(sample, method) for method in sample.values} for name, sample in samples.items()}
    table = [["", "Method", *_FIT_HEADINGS, "16-84% half range over median"]]
    metrics = {}
    for name, fit_by_method in fits.items():
        metrics[name] = {method: fit.metrics for method, fit in fit_by_method.items()}
        for row, (method, fit) in enumerate(fit_by_method.items()):
            table.append([name if row == 0 else "", method, *_fit_cells(fit), f"{fit.metrics['spread']:.4f}"])
    figures = {key: functools.partial(_draw, responses, samples, fits, label)}
    return sr.Assessment({key: metrics}, sections=[sr.Section(title, text, table, figures)] if samples else [])


def _range_around(median: float, relative_width: float, n_widths: float) -> tuple[float, float]:
    return median * (1 - n_widths * relative_width), median * (1 + n_widths * relative_width)


def _fit(sample: Sample, method: str) -> _Fit:
    """Fit one method's entries. The metrics have the `median` and the relative `spread` even if the fit fails."""
    values = sample.values[method]
    median, _, relative_width, _ = review.response_of(values, sample.weights)
    metrics = {"median": median, "spread": relative_width}
    peak = review.fit_peak(values, _range_around(median, relative_width, _FIT_RANGE), sample.weights)
    if peak is not None:
        # The fit takes the entries to be independent, so its errors are scaled up if they are not.
        error_factor = (len(sample.weights) / sample.effective_size) ** 0.5
        metrics |= peak.figures()
        metrics["resolution"] = peak.width / peak.position
        metrics["position_error"] = peak.position_error * error_factor
        metrics["resolution_error"] = peak.width_error / peak.position * error_factor
    return _Fit(peak, metrics)


def _fit_cells(fit: _Fit) -> list[str]:
    """Return the table's cells under `_FIT_HEADINGS`."""
    if fit.peak is None:
        return ["no fit", "", "", ""]
    metrics = fit.metrics
    low, high = metrics["range"]
    return [
        f"{metrics['position']:.4f} ± {metrics['position_error']:.4f}",
        f"{metrics['resolution']:.4f} ± {metrics['resolution_error']:.4f}",
        f"{low:.4g} to {high:.4g}",
        f"{metrics['deviance']:.0f} / {metrics['freedom']}",
    ]


def _draw(responses: Responses, samples: dict[str, Sample], fits: dict[str, dict[str, _Fit]], label: str) -> Figure:
    """Draw a panel for each sample."""
    n_columns = min(len(samples), _PANELS_PER_ROW)
    n_rows = math.ceil(len(samples) / n_columns)
    figure, panels = review.panels(n_rows, n_columns, width=4.3 if n_columns == _PANELS_PER_ROW else 5.5, height=3.4)
    for panel, (name, sample) in zip(panels.flat, samples.items(), strict=False):
        _draw_sample(panel, responses, sample, fits[name])
        panel.set(xlabel=label, ylabel="Entries per bin")
        panel.set_title(name, fontsize=10)
    for panel in panels.flat[len(samples) :]:
        panel.set_visible(False)
    review.top_legend(figure, panels.flat[0])
    return figure


def _draw_sample(panel: Axes, responses: Responses, sample: Sample, fits: dict[str, _Fit]) -> None:
    """Draw each method's histogram and fitted curve."""
    ranges = [_range_around(fit.metrics["median"], fit.metrics["spread"], _FIGURE_RANGE) for fit in fits.values()]
    n_edges = int(np.clip(1.5 * len(sample.weights) ** 0.5, 15, 70))
    edges = np.linspace(max(np.min(ranges), 0), np.max(ranges) + 1e-6, n_edges)
    for method, (peak, _) in fits.items():
        colour = responses.colour(method)
        counts, _ = np.histogram(sample.values[method], edges, weights=sample.weights)
        panel.stairs(counts, edges, color=colour, alpha=0.55, label=escape_label(method))
        if peak is not None:
            x = np.linspace(peak.edges[0], peak.edges[-1], 200)
            bin_width_ratio = (edges[1] - edges[0]) / (peak.edges[1] - peak.edges[0])
            panel.plot(x, bin_width_ratio * review.cruijff(x, *peak.parameters), color=colour)
    panel.set_xlim(edges[0], edges[-1])
