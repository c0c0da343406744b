"""The efficiency and purity of a cut on pt, counting also the objects with no offline partner.

The dataset holds online objects only. An offline object that the trigger did not reconstruct is not in it, so every
efficiency here is that of the cut, for objects that have a match.

`contents.py` calls this to make one section of the report. The cut is on the "scale", the object's main momentum or
energy. A pair is an online object with its matched offline object. A "view" is one version of the objects' values:
online, corrected or offline.
"""

import functools
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from scouting_sr.core.evaluation import plotting
from scouting_sr.core.evaluation.statistics import effective_size, weighted_quantile, wilson
from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Flag
from scouting_sr.core.tasks.residuals.report.inputs import MIN_PAIRS, ReportInputs
from scouting_sr.core.tasks.residuals.views import BEFORE_AND_AFTER, Views
from scouting_sr.schemas.fields import Schema

_FILTERED = "corrected_and_likely_matched"
"""The key in `metrics.json` of the rates with the objects flagged LIKELY_UNMATCHED left out."""

_CUT_QUANTILES = (0.2, 0.5, 0.9)
"""The cuts lie at these quantiles of the offline scale, rounded to two digits."""

_SPECTRUM_QUANTILES = (0.001, 0.995)
"""The spectra are drawn between these quantiles of the offline scale."""

_TURN_ON_START = 0.75
"""The turn-on curve starts at this multiple of the cut, and ends as far above it on a logarithmic axis."""

_PAIRS_PER_TURN_ON_BIN = 150
"""The turn-on curve gets one bin for this many pairs of the whole sample, within limits."""


def selections(report: ReportInputs) -> Assessment:
    """Return the efficiency and the purity of three cuts, before and after the correction, and the spectra."""
    pairs = report.pairs
    unmatched = report.unmatched
    scale = report.scale
    if scale is None or len(pairs) < MIN_PAIRS:
        return Assessment({})
    schema = report.setup.schemas[OBJECTS]
    quantiles = weighted_quantile(pairs.offline[scale], list(_CUT_QUANTILES), pairs.weight)
    cuts = sorted({float(f"{quantile:.2g}") for quantile in quantiles})
    rates_by_cut: list[dict[str, Any]] = []
    for cut in cuts:
        rates_by_view = {view: _rates(pairs, unmatched, scale, view, cut) for view in BEFORE_AND_AFTER}
        if report.fitted.matching and not report.fitted.matching.is_constant:
            rates_by_view[_FILTERED] = _rates(
                _filtered(pairs, scale), _filtered(unmatched, scale), scale, "corrected", cut
            )
        rates_by_cut.append({"cut": cut, **rates_by_view})

    table = _table(rates_by_cut, scale, schema[scale].unit, len(unmatched))
    text = (
        "Online → corrected, with event weights. The purity is the share of all objects passing the cut that have an "
        "offline match which passes it too. The efficiency is the share of the matched offline objects above the cut "
        "that are selected; those that the trigger did not reconstruct are not counted. Unmatched objects are "
        "corrected like any other. The last row of a cut, if there is one, also drops those flagged LIKELY_UNMATCHED."
    )
    middle_cut = cuts[len(cuts) // 2]
    figure = functools.partial(_draw_selections, pairs, unmatched, schema, scale, middle_cut)
    metrics = {"selections": rates_by_cut, "unmatched": len(unmatched)}
    return Assessment(metrics, sections=[Section("Spectrum and selections", text, table, {"spectrum": figure})])


def _table(rates_by_cut: list[dict[str, Any]], scale: str, unit: str, n_unmatched: int) -> list[list[str]]:
    """Return the headings and a row for each cut, whose cells give a rate before and after the correction."""
    headings = {
        "purity": "Purity",
        "matched_purity": "Purity of the matched alone",
        "efficiency": "Efficiency for the matched",
        "unmatched_pass_rate": f"Pass rate of the {n_unmatched:,} unmatched",
    }
    rows = [["Cut", *headings.values()]]
    for rates in rates_by_cut:
        row = [f"{scale} > {rates['cut']:g} {unit}"]
        for rate_name in headings:
            percentages = [_percent(rates[view][rate_name]) for view in BEFORE_AND_AFTER]
            row.append(" → ".join(percentages))
        rows.append(row)
        if _FILTERED in rates:
            rows.append(["… and not LIKELY_UNMATCHED", *(_percent(rates[_FILTERED][name]) for name in headings)])
    return rows


def _filtered(objects: Views, scale: str) -> Views:
    """Return the objects with a corrected scale of zero where they are likely unmatched, so that they pass no cut."""
    if not len(objects):
        return objects
    is_flagged = objects.corrected["flags"] & Flag.LIKELY_UNMATCHED.value != 0
    return replace(objects, corrected={scale: np.where(is_flagged, 0, objects.corrected[scale])})


def _rates(pairs: Views, unmatched: Views, scale: str, view: str, cut: float) -> dict[str, float | None]:
    """Return the efficiency and the purities of a cut on the online or corrected values. 0/0 gives None."""
    values, weights = _values_and_weights(pairs, view, scale)
    unmatched_values, unmatched_weights = _values_and_weights(unmatched, view, scale)
    passes = values > cut
    passes_offline = pairs.offline[scale] > cut
    rightly_selected = weights[passes & passes_offline].sum()
    matched_selected = weights[passes].sum()
    unmatched_selected = unmatched_weights[unmatched_values > cut].sum()
    return {
        "efficiency": _ratio(rightly_selected, weights[passes_offline].sum()),
        "purity": _ratio(rightly_selected, matched_selected + unmatched_selected),
        "matched_purity": _ratio(rightly_selected, matched_selected),
        "unmatched_pass_rate": _ratio(unmatched_selected, unmatched_weights.sum()),
    }


def _values_and_weights(objects: Views, view: str, scale: str) -> tuple[Array, Array]:
    """Return the scale in one view, and the event weights."""
    if not len(objects):  # Views of no objects have no columns.
        return np.zeros(0), np.zeros(0)
    return objects.view(view)[scale].astype(float), objects.weight.astype(float)


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def _percent(share: float | None) -> str:
    return "no objects" if share is None else f"{share:.1%}"


def _draw_selections(pairs: Views, unmatched: Views, schema: Schema, scale: str, cut: float) -> Figure:
    """Draw the spectra, their ratios to the offline one, and the turn-on curve of one cut."""
    figure, ((left, middle, right),) = plotting.panels(1, 3, width=4.3)
    edges = _spectrum_edges(pairs.offline[scale])
    _draw_spectra(left, pairs, unmatched, scale, edges)
    _draw_ratios(middle, pairs, scale, edges)
    for panel in (left, middle):
        plotting.x_axis(panel, scale, schema, "", edges)
    _draw_turn_on(right, pairs, scale, cut)
    right.set_xlabel(plotting.label(scale, schema, "Offline"))
    plotting.top_legend(figure, left)
    return figure


def _spectrum_edges(offline: Array) -> Array:
    """Return logarithmic bin edges over the bulk of the values, with more bins for a larger sample."""
    # Logarithmic bins need a range that is positive and not empty.
    low, high = np.maximum(np.quantile(offline, _SPECTRUM_QUANTILES), 1e-3)
    high = max(high, 1.01 * low)
    n_edges = int(np.clip(np.sqrt(len(offline)) / 2, 5, 40))
    return np.asarray(np.geomspace(low, high, n_edges))


def _logarithmic_centres(edges: Array) -> Array:
    return np.asarray(np.sqrt(edges[1:] * edges[:-1]))


def _histogram(values: Array, edges: Array, weights: Array) -> Array:
    return np.histogram(values, edges, weights=weights)[0]


def _draw_spectra(panel: Any, pairs: Views, unmatched: Views, scale: str, edges: Array) -> None:
    """Draw each view's spectrum of the matched objects, and dashed that of all objects."""

    def spectrum(objects: Views, view: str) -> Array:
        values, weights = _values_and_weights(objects, view, scale)
        return _histogram(values, edges, weights)

    offline = spectrum(pairs, "offline")
    panel.stairs(offline, edges, fill=True, label="offline, matched", color=plotting.VIEW_COLOURS["offline"])
    for view in BEFORE_AND_AFTER:
        matched = spectrum(pairs, view)
        colour = plotting.VIEW_COLOURS[view]
        panel.stairs(matched, edges, label=f"{view}, matched", linewidth=1.5, color=colour)
        if len(unmatched):
            with_unmatched = matched + spectrum(unmatched, view)
            panel.stairs(with_unmatched, edges, label=f"{view}, all", linestyle="--", color=colour)
    panel.set(yscale="log", ylabel="Objects per bin")


def _draw_ratios(panel: Any, pairs: Views, scale: str, edges: Array) -> None:
    """Draw the online and the corrected spectrum of the matched objects, over their offline spectrum."""
    offline, weights = _values_and_weights(pairs, "offline", scale)
    offline_counts = _histogram(offline, edges, weights)
    filled = offline_counts > 0
    centres = _logarithmic_centres(edges)[filled]
    for view in BEFORE_AND_AFTER:
        values = pairs.view(view)[scale]
        counts = _histogram(values, edges, weights)
        # The views share their objects, so only those that change bin make the ratio fluctuate.
        migrates = np.digitize(values, edges) != np.digitize(offline, edges)
        squared_weights = weights[migrates] ** 2
        variance_of_arrivals = _histogram(values[migrates], edges, squared_weights)
        variance_of_departures = _histogram(offline[migrates], edges, squared_weights)
        count_errors = np.sqrt(variance_of_arrivals + variance_of_departures)
        ratios = counts[filled] / offline_counts[filled]
        ratio_errors = count_errors[filled] / offline_counts[filled]
        plotting.points(panel, centres, ratios, ratio_errors, view)
    # The axis widens for an uncalibrated trigger, but not for the huge ratio of a nearly empty bin.
    bottom, top = panel.get_ylim()
    panel.set(ylabel="Matched, over offline", ylim=(np.clip(bottom, 0, 0.5), np.clip(top, 1.5, 3)))
    plotting.guide(panel, 1)


def _draw_turn_on(panel: Any, pairs: Views, scale: str, cut: float) -> None:
    """Draw the share of the matched objects that pass the cut, against their offline value."""
    offline, weights = _values_and_weights(pairs, "offline", scale)
    n_edges = int(np.clip(len(pairs) // _PAIRS_PER_TURN_ON_BIN, 6, 30))
    edges = cut * np.geomspace(_TURN_ON_START, 1 / _TURN_ON_START, n_edges)
    bin_of_pair = np.digitize(offline, edges) - 1
    filled_bins = [number for number in range(n_edges - 1) if number in bin_of_pair]
    bin_masks = [bin_of_pair == number for number in filled_bins]
    centres = _logarithmic_centres(edges)[filled_bins]
    sizes = np.array([effective_size(weights[inside]) for inside in bin_masks])
    for view in BEFORE_AND_AFTER:
        passes = pairs.view(view)[scale] > cut
        shares = np.array([np.average(passes[inside], weights=weights[inside]) for inside in bin_masks])
        interval = np.array(wilson(shares * sizes, sizes))
        plotting.points(panel, centres, shares, np.abs(interval - shares), view)
    panel.axvline(cut, color="grey", linewidth=0.8)
    panel.set(ylabel=f"Share of matched with {scale} > {cut:g}", ylim=(-0.03, 1.03))
