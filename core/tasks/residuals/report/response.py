"""The loss in each region, and the response and the resolution in bins.

`contents.py` calls this to make two sections of the report. A region is a named selection such as the barrel. The
"scale" is the object's main momentum or energy, usually pt, and its response is its value over the offline one. An
"axis" is a quantity to bin in, and the two "views" are the online and the corrected values.
"""

import functools

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from scouting_sr.core.evaluation import plotting
from scouting_sr.core.evaluation.binning import PROFILE_KEYS, ResponseProfile, equal_bins, response_profile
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
    metrics = {}
    rows = [["Region", "Online selection", "Targets", "Test pairs", "Loss"]]
    for name, inside in pairs.regions(report.setup.regions).items():
        wanted = report.task.region_targets.get(name, report.fitted.learned)
        targets = [target for target in report.fitted.learned if target in wanted]
        before = report.task.residuals(targets, pairs.online, pairs.offline)
        after = report.task.residuals(targets, pairs.corrected, pairs.offline)
        count = int(inside.sum())
        loss = _region_loss(before[inside], after[inside])
        metrics[name] = {"count": count, "loss": loss}
        shown_targets = "all" if targets == report.fitted.learned else ", ".join(targets)
        rows.append([name, report.setup.regions[name], shown_targets, f"{count:,}", format_number(loss)])
    text = "Each region is whitened and normalised with its own test pairs. Uncorrected objects have a loss of 1."
    return Assessment({"regions": metrics}, sections=[Section("Regions", text, rows)] if metrics else [])


def _region_loss(before: Array, after: Array) -> float | None:
    """Return the loss of the corrected residuals, or None if the pairs are too few.

    The residuals are whitened, that is scaled and decorrelated, by a matrix that is fitted to the region's uncorrected
    residuals. Those therefore have a loss of 1.
    """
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
        values = np.stack([np.column_stack(profile) for profile in profiles])
        variables[name] = (("view", f"{name}_bin", "quantity"), values)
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
    """Draw a column of panels for each axis, with the response above and the resolution below."""
    figure, (top_row, bottom_row) = plotting.panels(2, len(binned), width=3.3, height=2.9, sharex="col", sharey="row")
    for top, bottom, (axis, profiles) in zip(top_row, bottom_row, binned.items(), strict=True):
        for view in BEFORE_AND_AFTER:
            profile = ResponseProfile(*profiles.sel(view=view).values.T)
            plotting.points(top, profile.centre, profile.response, profile.response_error, view)
            plotting.points(bottom, profile.centre, profile.resolution, profile.resolution_error, view)
        plotting.guide(top, 1)
        field = str(axis).removeprefix("offline_")
        prefix = "Online" if field == axis else "Offline"
        plotting.x_axis(bottom, field, schema, prefix, profile.centre)
    top_row[0].set_ylabel(f"Response of {binned.attrs['response_of']}")
    bottom_row[0].set(ylabel="Relative resolution", ylim=(0, None))
    plotting.top_legend(figure, top_row[0])
    return figure
