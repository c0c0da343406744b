"""What a cut on the scale selects, of the matched objects and of those with no offline partner.

The dataset holds online objects only. An offline object that the trigger did not reconstruct is not in it, so every
efficiency here is that of the cut, for objects that have a match.
"""

import functools
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from scouting_sr.core.evaluation import plotting
from scouting_sr.core.evaluation.statistics import effective_size, weighted_quantile, wilson
from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.interfaces.tables import OBJECTS, Array
from scouting_sr.core.tasks.residuals.report.inputs import MIN_PAIRS, ReportInputs
from scouting_sr.core.tasks.residuals.views import BEFORE_AND_AFTER, Views
from scouting_sr.schemas.fields import Schema


def selections(report: ReportInputs) -> Assessment:
    """Return the efficiency and the purity of three cuts, before and after the correction, and the spectra."""
    pairs = report.pairs
    unmatched = report.unmatched
    scale = report.scale
    if scale is None or len(pairs) < MIN_PAIRS:
        return Assessment({})
    schema = report.setup.schemas[OBJECTS]
    quantiles = weighted_quantile(pairs.offline[scale], [0.2, 0.5, 0.9], pairs.weight)
    cuts = sorted({float(f"{quantile:.2g}") for quantile in quantiles})
    rates_by_cut: list[dict[str, Any]] = [
        {"cut": cut} | {view: _rates(pairs, unmatched, scale, view, cut) for view in BEFORE_AND_AFTER} for cut in cuts
    ]
    headings = {
        "purity": "Purity",
        "matched_purity": "Purity of the matched alone",
        "efficiency": "Efficiency for the matched",
        "unmatched_pass_rate": f"Pass rate of the {len(unmatched):,} unmatched",
    }
    rows = [["Cut", *headings.values()]]
    for entry in rates_by_cut:
        cells = [" → ".join(_percent(entry[view][key]) for view in BEFORE_AND_AFTER) for key in headings]
        rows.append([f"{scale} > {entry['cut']:g} {schema[scale].unit}", *cells])
    text = (
        "Online → corrected, with event weights. The purity is the share of all objects passing the cut that have an "
        "offline match which passes it too. The efficiency is the share of the matched offline objects above the cut "
        "that are selected; those that the trigger did not reconstruct are not counted. Unmatched objects are "
        "corrected like any other, although the model has never seen one."
    )
    figure = functools.partial(_figure, pairs, unmatched, schema, scale, cuts[len(cuts) // 2])
    metrics = {"selections": rates_by_cut, "unmatched": len(unmatched)}
    return Assessment(metrics, sections=[Section("Spectrum and selections", text, rows, {"spectrum": figure})])


def _rates(pairs: Views, unmatched: Views, scale: str, view: str, cut: float) -> dict[str, float | None]:
    """A rate is None if there is nothing in its denominator."""
    values, weights = _column(pairs, view, scale)
    unmatched_values, unmatched_weights = _column(unmatched, view, scale)
    selected, wanted = values > cut, pairs.offline[scale] > cut
    rightly_selected = weights[selected & wanted].sum()
    matched_selected = weights[selected].sum()
    unmatched_selected = unmatched_weights[unmatched_values > cut].sum()
    return {
        "efficiency": _ratio(rightly_selected, weights[wanted].sum()),
        "purity": _ratio(rightly_selected, matched_selected + unmatched_selected),
        "matched_purity": _ratio(rightly_selected, matched_selected),
        "unmatched_pass_rate": _ratio(unmatched_selected, unmatched_weights.sum()),
    }


def _column(objects: Views, view: str, scale: str) -> tuple[Array, Array]:
    """The scale in one view, and the event weights. Views of no objects have no columns, and give empty arrays."""
    if not len(objects):
        return np.zeros(0), np.zeros(0)
    return objects.view(view)[scale].astype(float), objects.weight.astype(float)


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def _percent(share: float | None) -> str:
    return "no objects" if share is None else f"{share:.1%}"


def _figure(pairs: Views, unmatched: Views, schema: Schema, scale: str, cut: float) -> Figure:
    figure, ((left, middle, right),) = plotting.panels(1, 3, width=4.3)
    low, high = np.maximum(np.quantile(pairs.offline[scale], [0.001, 0.995]), 1e-3)
    edges = np.geomspace(low, max(high, 1.01 * low), int(np.clip(np.sqrt(len(pairs)) / 2, 5, 40)))
    _draw_spectra(left, pairs, unmatched, scale, edges)
    _draw_ratios(middle, pairs, scale, edges)
    for panel in (left, middle):
        plotting.x_axis(panel, scale, schema, "", edges)
    _draw_turn_on(right, pairs, scale, cut)
    right.set_xlabel(plotting.label(scale, schema, "Offline"))
    plotting.top_legend(figure, left)
    return figure


def _draw_spectra(panel: Any, pairs: Views, unmatched: Views, scale: str, edges: Array) -> None:
    def spectrum(objects: Views, view: str) -> Array:
        values, weights = _column(objects, view, scale)
        return np.histogram(values, edges, weights=weights)[0]

    panel.stairs(
        spectrum(pairs, "offline"), edges, fill=True, label="offline, matched", color=plotting.VIEW_COLOURS["offline"]
    )
    for view in BEFORE_AND_AFTER:
        matched = spectrum(pairs, view)
        colour = plotting.VIEW_COLOURS[view]
        panel.stairs(matched, edges, label=f"{view}, matched", linewidth=1.5, color=colour)
        if len(unmatched):
            panel.stairs(matched + spectrum(unmatched, view), edges, label=f"{view}, all", linestyle="--", color=colour)
    panel.set(yscale="log", ylabel="Objects per bin")


def _draw_ratios(panel: Any, pairs: Views, scale: str, edges: Array) -> None:
    offline, weights = _column(pairs, "offline", scale)
    expected = np.histogram(offline, edges, weights=weights)[0]
    filled = expected > 0
    centres = np.sqrt(edges[1:] * edges[:-1])
    for view in BEFORE_AND_AFTER:
        values = pairs.view(view)[scale]
        counts = np.histogram(values, edges, weights=weights)[0]
        # The views share their objects, so only those that change bin make the ratio fluctuate.
        moved = np.digitize(values, edges) != np.digitize(offline, edges)
        variance = sum(np.histogram(side[moved], edges, weights=weights[moved] ** 2)[0] for side in (values, offline))
        ratio = counts[filled] / expected[filled]
        plotting.points(panel, centres[filled], ratio, np.sqrt(variance)[filled] / expected[filled], view)
    # The axis widens for an uncalibrated trigger, but not for the huge ratio of a nearly empty bin.
    bottom, top = panel.get_ylim()
    panel.set(ylabel="Matched, over offline", ylim=(np.clip(bottom, 0, 0.5), np.clip(top, 1.5, 3)))
    plotting.guide(panel, 1)


def _draw_turn_on(panel: Any, pairs: Views, scale: str, cut: float) -> None:
    offline, weights = _column(pairs, "offline", scale)
    edges = cut * np.geomspace(0.75, 1 / 0.75, int(np.clip(len(pairs) // 150, 6, 30)))
    bins = np.digitize(offline, edges) - 1
    filled = [number for number in range(len(edges) - 1) if (bins == number).any()]
    centres = np.sqrt(edges[1:] * edges[:-1])[filled]
    sizes = np.array([effective_size(weights[bins == number]) for number in filled])
    for view in BEFORE_AND_AFTER:
        selected = pairs.view(view)[scale] > cut
        shares = np.array([np.average(selected[bins == number], weights=weights[bins == number]) for number in filled])
        errors = np.abs(np.array(wilson(shares * sizes, sizes)) - shares)
        plotting.points(panel, centres, shares, errors, view)
    panel.axvline(cut, color="grey", linewidth=0.8)
    panel.set(ylabel=f"Share of matched with {scale} > {cut:g}", ylim=(-0.03, 1.03))
