"""What the report says and shows about corrections."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from scouting_sr.core.evaluation import plotting
from scouting_sr.core.interfaces.evidence import Setup
from scouting_sr.core.interfaces.results import Section
from scouting_sr.core.interfaces.tables import OBJECTS
from scouting_sr.core.nn.loss import correlation
from scouting_sr.core.tasks.residuals.targets import Targets
from scouting_sr.core.transforms.residuals import Difference, Wrapped
from scouting_sr.schemas.fields import Schema

_VIEWS = ("online", "corrected")


def verdict(metrics: Mapping[str, Any]) -> str:
    corrected = [name for name in metrics["targets"] if name not in metrics["passed_through"]]
    if not corrected:
        return "No correction beat the online values, so this model leaves them as they are."
    after, before = metrics["loss"]["test"], metrics["loss_uncorrected"]["test"]
    change = (
        f"removes {1 - after / before:.0%} of" if after < before else f"adds {after / max(before, 1e-12) - 1:.0%} to"
    )
    text = (
        f"The correction {change} the online-offline difference: the test loss is {after:.3f}, against "
        f"{before:.3f} without it."
    )
    if metrics["passed_through"]:
        text += f" It leaves {', '.join(metrics['passed_through'])} uncorrected."
    mae = {name: [metrics["targets"][name][view]["mae"] or 0 for view in _VIEWS] for name in corrected}
    if worse := [name for name, (online, ours) in mae.items() if ours > online]:
        text += f" On the test sample it makes {', '.join(worse)} worse."
    return text


def summary(metrics: Mapping[str, Any], targets: Targets) -> Section:
    rows = [["Target", "Residual", "Bias", "Mean absolute", "RMS", "68% half-width"]]
    for name, views in metrics["targets"].items():
        passed = name in metrics["passed_through"]
        shown = [
            [_number(views[view][key]) for view in _VIEWS[: 1 if passed else 2]]
            for key in ("bias", "mae", "rms", "q68")
        ]
        rows.append(
            [name + " (passed through)" * passed, type(targets.targets[name]).__name__, *map(" → ".join, shown)]
        )
    text = (
        "Online → corrected, on the test pairs, unweighted. The bias is the median. A SignedLog residual is close "
        "to a relative one."
    )
    return Section("Residuals", text, rows)


def _number(value: float | None) -> str:
    return "none" if value is None else f"{value:.3g}"


def sections(
    setup: Setup, metrics: Mapping[str, Any], predictions: xr.Dataset, binned: xr.Dataset | None
) -> list[Section]:
    schema, found = setup.schemas[OBJECTS], []
    if metrics["regions"]:
        rows = [
            [name, setup.regions[name], f"{r['count']:,}", _number(r["loss"])] for name, r in metrics["regions"].items()
        ]
        text = "Each region is whitened and normalised with its own test pairs, so no correction scores 1 in each."
        found.append(Section("Regions", text, [["Region", "Online selection", "Test pairs", "Loss"], *rows]))
    if binned is not None:
        text = (
            f"Response is the median of {binned.attrs['response_of']} over its offline value; resolution is half "
            "the 16-84% range of that ratio, over the median. The pairs are unweighted, bins hold equally many, and "
            "bars are statistical. In bins of the offline value, the trigger's threshold raises the lowest bins, for "
            "online and corrected alike."
        )
        found.append(
            Section("Response and resolution", text, figures={"response": functools.partial(_response, binned, schema)})
        )
    shown = [name for name in schema if f"{name}_corrected" in predictions and f"{name}_offline" in predictions]
    figures = {f"target_{name}": functools.partial(_target, predictions, name, schema) for name in shown}
    text = "Matched objects of the test sample, unweighted. The outer bins include what lies beyond them."
    found.append(Section("Distributions and residuals", text, figures=figures))
    if predictions.sizes["target"] > 1:
        text = "One failure of the trigger often shifts several targets at once. The loss counts it once."
        found.append(
            Section(
                "Residual correlations", text, figures={"correlations": functools.partial(_correlations, predictions)}
            )
        )
    return found


def _target(predictions: xr.Dataset, name: str, schema: Schema) -> Figure:
    figure, ((left, right),) = plotting.panels(1, 2)
    values = {view: predictions[f"{name}_{view}"].values for view in ("offline", *_VIEWS)}
    known = np.isfinite(values["offline"])
    plotting.histograms(left, {view: column[known] for view, column in values.items()})
    left.set_xlabel(plotting.label(name, schema))
    if name in predictions["target"].values:
        plotting.histograms(right, {view: predictions[f"residual_{view}"].sel(target=name).values for view in _VIEWS})
        right.set_xlabel(f"Residual of {name}")
    else:
        kind = Wrapped() if schema[name].is_azimuth else Difference()
        plotting.histograms(right, {view: kind.residual(values[view], values["offline"], np) for view in _VIEWS})
        right.set_xlabel(plotting.label(name, schema, "Difference from offline, derived"))
    return figure


def _response(binned: xr.Dataset, schema: Schema) -> Figure:
    figure, axes = plotting.panels(2, len(binned), width=3.3, height=2.9, sharex="col", sharey="row")
    for (top, bottom), (name, table) in zip(axes.T, binned.items(), strict=True):
        for view in _VIEWS:
            bins = dict(zip(table["quantity"].values, table.sel(view=view).values.T, strict=True))
            for panel, key in ((top, "response"), (bottom, "resolution")):
                plotting.points(panel, bins["centre"], bins[key], bins[f"{key}_error"], view)
        plotting.guide(top, 1)
        field = str(name).removeprefix("offline_")
        plotting.x_axis(bottom, field, schema, "Online" if field == name else "Offline", bins["centre"])
    axes[0, 0].set_ylabel(f"Response of {binned.attrs['response_of']}")
    axes[1, 0].set(ylabel="Relative resolution", ylim=(0, None))
    plotting.top_legend(figure, axes[0, 0])
    return figure


def _correlations(predictions: xr.Dataset) -> Figure:
    figure, (axes,) = plotting.panels(1, 2, height=4.4)
    names = predictions["target"].values.tolist()
    for panel, view in zip(axes, _VIEWS, strict=True):
        matrix = correlation(predictions[f"residual_{view}"].values)
        image = panel.imshow(matrix, vmin=-1, vmax=1, cmap="RdBu_r")
        for (row, column), value in np.ndenumerate(matrix):
            colour = "white" if abs(value) > 0.6 else "black"
            panel.text(column, row, f"{round(value, 2) + 0:.2f}", ha="center", va="center", color=colour, fontsize=9)
        panel.set_xticks(range(len(names)), names, rotation=35, ha="right")
        panel.set_yticks(range(len(names)), names)
        panel.tick_params(which="both", length=0)
        panel.set_title(view.capitalize())
    figure.colorbar(image, ax=axes, shrink=0.8)
    return figure
