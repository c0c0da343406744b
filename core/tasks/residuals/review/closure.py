"""Does the corrected scale sit on the offline one, and does it keep the shape of a spectrum?"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from scouting_sr.core.evaluation import plotting
from scouting_sr.core.evaluation.statistics import as_lists, equal_bins, profile, weighted_quantile, wilson
from scouting_sr.core.interfaces.abilities import Findings
from scouting_sr.core.interfaces.tables import OBJECTS, Array
from scouting_sr.core.interfaces.task import Section, Setup
from scouting_sr.core.tasks.residuals.spectrum import Flattening
from scouting_sr.core.tasks.residuals.views import VIEWS, Views
from scouting_sr.schemas.fields import Schema

_SERIES = {"online": "online", "corrected": "corrected", "flattened": "corrected, flat spectrum"}


def closure(views: Views, setup: Setup, scale: str, flattening: Flattening | None) -> Findings:
    values = views.online | views.corrected
    shown = [name for name in setup.axes if name in values and name != scale and np.isfinite(values[name]).any()]
    axes = {name: values[name] for name in [scale, *shown[:2]]} | {f"offline_{scale}": views.offline[scale]}
    series = {view: (views.response(scale, view), views.weight) for view in VIEWS}
    if flattening:
        series["flattened"] = (series["corrected"][0], views.weight * views.flattening(flattening, scale))
    found = {
        axis: {name: as_lists(profile(x, ratio, equal_bins(x), weights)) for name, (ratio, weights) in series.items()}
        for axis, x in axes.items()
    }
    trained = "a flat offline spectrum" if setup.config.training.spectrum == "flat" else "the sample's own spectrum"
    text = (
        f"The median of {scale} over its offline value; the band is ±1%. The model was trained for {trained}, and "
        f"should close in bins of corrected {scale} under the same weights. On another spectrum it is off by about the "
        "squared resolution times the difference in slope, as any measurement is. Bins of the offline value are no "
        "test of closure: every object was selected on its online value, so the lowest bins hold those that came out "
        "high; and a regression leans towards what it saw often, which shrinks both ends towards the middle."
    )
    figure = functools.partial(_closure, found, setup.schemas[OBJECTS], scale)
    return Findings({"closure": found}, [Section("Closure", text, figures={"closure": figure})])


def _closure(found: Mapping[str, Any], schema: Schema, scale: str) -> Figure:
    figure, (panels,) = plotting.panels(1, len(found), width=3.3, height=3.4, sharey=True)
    for panel, (axis, series) in zip(panels, found.items(), strict=True):
        for name, bins in series.items():
            x, y, error = (np.array(bins[key], float) for key in ("centre", "response", "response_error"))
            plotting.points(panel, x, y, error, name, _SERIES[name])
        plotting.guide(panel, 1, 0.01)
        field = axis.removeprefix("offline_")
        plotting.x_axis(
            panel, field, schema, "Offline" if field != axis else "Corrected" * (field in (scale, "eta")), x
        )
    panels[0].set_ylabel(f"Response of {scale}")
    plotting.top_legend(figure, panels[0])
    return figure


def selections(views: Views, unpaired: Views, setup: Setup, scale: str) -> Findings:
    """What a cut on the scale selects, of the pairs and of the objects with no offline match."""
    schema = setup.schemas[OBJECTS]
    cuts = sorted(
        {float(f"{cut:.2g}") for cut in weighted_quantile(views.offline[scale], [0.2, 0.5, 0.9], views.weight)}
    )
    found: list[dict[str, Any]] = []
    for cut in cuts:
        wanted = views.offline[scale] > cut
        entry: dict[str, Any] = {"cut": cut}
        for view in VIEWS:
            passed = getattr(views, view)[scale] > cut
            entry[view] = {
                "efficiency": _share(passed[wanted], views.weight[wanted]),
                "purity": _share(wanted[passed], views.weight[passed]),
                "unmatched_pass_rate": _share(getattr(unpaired, view)[scale] > cut, unpaired.weight)
                if unpaired
                else None,
            }
        found.append(entry)
    rows = [["Cut", "Efficiency", "Purity", f"Pass rate of the {len(unpaired):,} with no offline match"]]
    for entry in found:
        changes = [[entry[view][key] for view in VIEWS] for key in entry["online"]]
        cells = [" → ".join("no objects" if share is None else f"{share:.1%}" for share in pair) for pair in changes]
        rows.append([f"{scale} > {entry['cut']:g} {schema[scale].unit}", *cells])
    text = (
        "Online → corrected, with event weights. Efficiency and purity are against the same cut on the offline value. "
        "Objects with no offline match are corrected like any other, although the model has never seen one."
    )
    figure = functools.partial(_spectrum, views, schema, scale, cuts[len(cuts) // 2])
    metrics = {"selections": found, "unmatched": len(unpaired)}
    return Findings(metrics, [Section("Spectrum and selections", text, rows, {"spectrum": figure})])


def _share(passed: Array, weights: Array) -> float | None:
    return float(np.average(passed, weights=weights)) if len(passed) else None


def _spectrum(views: Views, schema: Schema, scale: str, cut: float) -> Figure:
    figure, ((left, middle, right),) = plotting.panels(1, 3, width=4.3)
    offline, weight = views.offline[scale], views.weight.astype(float)
    low, high = np.maximum(np.quantile(offline, [0.001, 0.995]), 1e-3)
    edges = np.geomspace(low, max(high, 1.01 * low), int(np.clip(np.sqrt(len(offline)) / 2, 5, 40)))
    centres, truth = np.sqrt(edges[1:] * edges[:-1]), np.histogram(offline, edges, weights=weight)[0]
    left.stairs(truth, edges, fill=True, label="offline", **plotting.STYLES["offline"])
    near = cut * np.geomspace(0.75, 1 / 0.75, int(np.clip(len(offline) // 150, 6, 30)))
    total = np.histogram(offline, near)[0]
    for view in VIEWS:
        values = getattr(views, view)[scale]
        counts = np.histogram(values, edges, weights=weight)[0]
        left.stairs(counts, edges, label=view, linewidth=1.5, **plotting.STYLES[view])
        # The views share their objects, so only those that change bin make the ratio fluctuate.
        moved = np.digitize(values, edges) != np.digitize(offline, edges)
        variance = sum(np.histogram(side[moved], edges, weights=weight[moved] ** 2)[0] for side in (values, offline))
        filled = truth > 0
        plotting.points(
            middle, centres[filled], counts[filled] / truth[filled], np.sqrt(variance)[filled] / truth[filled], view
        )
        passed, x = np.histogram(offline[values > cut], near)[0][total > 0], np.sqrt(near[1:] * near[:-1])[total > 0]
        efficiency = passed / total[total > 0]
        plotting.points(right, x, efficiency, np.abs(np.array(wilson(passed, total[total > 0])) - efficiency), view)
    left.set(yscale="log", ylabel="Pairs per bin")
    middle.set(ylabel="Over the offline spectrum", ylim=(0.5, 1.5))
    plotting.guide(middle, 1)
    for panel in (left, middle):
        plotting.x_axis(panel, scale, schema, "", edges)
    right.axvline(cut, color="grey", linewidth=0.8)
    right.set(
        xlabel=plotting.label(scale, schema, "Offline"), ylabel=f"Share with {scale} > {cut:g}", ylim=(-0.03, 1.03)
    )
    plotting.top_legend(figure, left)
    return figure
