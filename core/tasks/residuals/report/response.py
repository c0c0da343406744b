"""The loss in each region, and the response and the resolution in bins."""

import functools

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from scouting_sr.core.evaluation import plotting
from scouting_sr.core.evaluation.binning import PROFILE_KEYS, equal_bins, response_profile
from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.interfaces.tables import OBJECTS, Array
from scouting_sr.core.nn.loss import Whitening
from scouting_sr.core.tasks.residuals.report.inputs import MIN_PAIRS, ReportInputs
from scouting_sr.core.tasks.residuals.report.summary import format_number
from scouting_sr.core.tasks.residuals.views import BEFORE_AND_AFTER
from scouting_sr.schemas.fields import Schema

_MAX_ONLINE_AXES = 3


def regions(report: ReportInputs) -> Assessment:
    """Return the test loss in each region."""
    pairs = report.pairs
    before = report.task.residuals(report.fitted.learned, pairs.online, pairs.offline)
    after = report.task.residuals(report.fitted.learned, pairs.corrected, pairs.offline)
    metrics = {}
    rows = [["Region", "Online selection", "Test pairs", "Loss"]]
    for name, inside in pairs.regions(report.setup.regions).items():
        count = int(inside.sum())
        loss = _region_loss(before[inside], after[inside])
        metrics[name] = {"count": count, "loss": loss}
        rows.append([name, report.setup.regions[name], f"{count:,}", format_number(loss)])
    text = "Each region is whitened and normalised with its own test pairs. Uncorrected objects have a loss of 1."
    return Assessment({"regions": metrics}, sections=[Section("Regions", text, rows)] if metrics else [])


def _region_loss(before: Array, after: Array) -> float | None:
    """Return the loss of the corrected residuals, with the whitening fitted to the uncorrected ones."""
    if len(before) < MIN_PAIRS:
        return None
    if not np.nan_to_num(before).any():
        return 1.0
    return Whitening.fit(before).loss(after)


def response(report: ReportInputs) -> Assessment:
    """Return the response and the resolution of the scale, against the online axes and its own offline value."""
    pairs = report.pairs
    scale = report.scale
    if scale is None:
        return Assessment({})
    names = [name for name in report.setup.axes if name in pairs.online and np.isfinite(pairs.online[name]).any()]
    axes = {name: pairs.online[name] for name in names[:_MAX_ONLINE_AXES]}
    axes[f"offline_{scale}"] = pairs.offline[scale]
    variables = {}
    for name, x in axes.items():
        profiles = [response_profile(x, pairs.response(scale, view), equal_bins(x)) for view in BEFORE_AND_AFTER]
        variables[name] = (("view", f"{name}_bin", "quantity"), np.stack([np.column_stack(p) for p in profiles]))
    coordinates = {"view": list(BEFORE_AND_AFTER), "quantity": list(PROFILE_KEYS)}
    binned = xr.Dataset(variables, coords=coordinates, attrs={"response_of": scale})
    text = (
        f"Response is the median of {scale} over its offline value; resolution is half the 16-84% range of that "
        "ratio, over the median. The pairs are unweighted, bins hold equally many, and bars are statistical. In bins "
        "of the offline value, the trigger's threshold raises the lowest bins, for online and corrected alike."
    )
    figures = {"response": functools.partial(_draw_response, binned, report.setup.schemas[OBJECTS])}
    return Assessment({}, sections=[Section("Response and resolution", text, figures=figures)], binned=binned)


def _draw_response(binned: xr.Dataset, schema: Schema) -> Figure:
    figure, axes = plotting.panels(2, len(binned), width=3.3, height=2.9, sharex="col", sharey="row")
    for (top, bottom), (name, table) in zip(axes.T, binned.items(), strict=True):
        for view in BEFORE_AND_AFTER:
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
