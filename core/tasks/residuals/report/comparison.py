"""Show the response of several runs side by side, and measure data-over-simulation ratios of it.

`Residuals.compare` calls this for `sr compare`. A run is one trained model with its test predictions, and the "twins"
are a run on data and a run on simulation. The "scale" is the object's main momentum or energy, usually pt, and its
response is its value over the offline one. A cell is a bin in the corrected scale and eta.
"""

import functools
import json
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from scouting_sr.core.evaluation import correctionlib, plotting
from scouting_sr.core.evaluation.binning import Grid, equal_bins, response_profile
from scouting_sr.core.evaluation.statistics import for_json, response_of
from scouting_sr.core.interfaces.evidence import Setup
from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.interfaces.tables import OBJECTS, Array
from scouting_sr.core.tasks.residuals.report.scale_uncertainty import grid_table
from scouting_sr.schemas.errors import DataError
from scouting_sr.schemas.fields import Schema

_MIN_PAIRS_PER_CELL = 30

_STATISTIC_OF = {"scale": "median", "resolution": "relative width"}
"""The two quantities whose ratios are measured, and which statistic of the response each is."""


class _Measurement(NamedTuple):
    """A quantity and its statistical error in each cell of a grid. Both are NaN in a cell with too few pairs."""

    value: Array
    error: Array

    @property
    def is_known(self) -> Array:
        """Whether each cell has a value and an error."""
        return np.asarray(np.isfinite(self.value) & np.isfinite(self.error))


def compare(setup: Setup, scale: str, runs: Mapping[str, xr.Dataset], twins: tuple[str, str] | None) -> Assessment:
    """Return the response of each run in one figure, after the data-over-simulation ratios if the runs are twins.

    Args:
        setup: the object's fields and the configuration.
        scale: the momentum whose response is compared.
        runs: the content of each run's `predictions.nc`, by its label.
        twins: the labels of the run on data and of the run on simulation, or None if the runs are no such pair.
    """
    figure = functools.partial(_draw_comparison, runs, setup.schemas[OBJECTS], scale)
    side_by_side = Section("Response and resolution", "Each on its own test pairs.", figures={"comparison": figure})
    if twins is None:
        return Assessment({}, sections=[side_by_side])
    data_label, simulation_label = twins
    ratios = _data_over_simulation(runs[data_label], runs[simulation_label], scale)
    return Assessment(ratios.metrics, sections=[*ratios.sections, side_by_side], files=ratios.files)


def _corrected(run: xr.Dataset, name: str) -> Array:
    return np.asarray(run[f"{name}_corrected"].values)


def _response(run: xr.Dataset, scale: str) -> Array:
    return np.asarray(_corrected(run, scale) / run[f"{scale}_offline"].values)


def _data_over_simulation(data: xr.Dataset, simulation: xr.Dataset, scale: str) -> Assessment:
    """Return the ratios of the response and of the resolution, as metrics, tables and a correctionlib file."""
    data, simulation = _cut_to_common_range(data, simulation, scale)
    grid = _common_grid(data, simulation, scale)
    edges = grid.edge_lists()
    in_data = _measure_in_cells(data, scale, grid)
    in_simulation = _measure_in_cells(simulation, scale, grid)

    metrics: dict[str, object] = {"axes": edges}
    sections = []
    corrections = []
    for name, statistic in _STATISTIC_OF.items():
        ratio = _divide(in_data[name], in_simulation[name])
        metrics[name] = for_json(ratio.value)
        metrics[f"{name}_error"] = for_json(ratio.error)
        text = f"The {statistic} of corrected over offline {scale}."
        table = grid_table(edges, _table_cells(ratio))
        sections.append(Section(f"Ratio of the {name}, data over simulation", text, table))
        variations = _variations(ratio)
        corrections.append(correctionlib.binned_correction(f"{name}_ratio", text, "variation", edges, variations))

    document = correctionlib.correction_set("Data over simulation. The inputs are corrected values.", *corrections)
    files = {"ratios.json": json.dumps(document, indent=1).encode()}
    return Assessment({"data_over_simulation": metrics}, sections=sections, files=files)


def _cut_to_common_range(data: xr.Dataset, simulation: xr.Dataset, scale: str) -> tuple[xr.Dataset, xr.Dataset]:
    """Return both runs with only those pairs whose corrected scale lies in the range that both cover."""
    low = max(_corrected(data, scale).min(), _corrected(simulation, scale).min())
    high = min(_corrected(data, scale).max(), _corrected(simulation, scale).max())

    def cut(run: xr.Dataset) -> xr.Dataset:
        values = _corrected(run, scale)
        in_range = (values >= low) & (values <= high)
        if in_range.sum() < _MIN_PAIRS_PER_CELL:
            raise DataError(
                f"A sample has fewer than {_MIN_PAIRS_PER_CELL} test pairs in the range of {scale} that both cover.",
                "Give more events, and simulate the range of the data.",
            )
        return run.isel(object=in_range)

    return cut(data), cut(simulation)


def _common_grid(data: xr.Dataset, simulation: xr.Dataset, scale: str) -> Grid:
    """Return bins in the scale and, if both runs have it, in eta. They are sized for the run with fewer pairs."""
    axes = [scale]
    if "eta_corrected" in data and "eta_corrected" in simulation:
        axes.append("eta")
    smaller_run = min(data, simulation, key=lambda run: run.sizes["object"])
    return Grid.for_sample({name: _corrected(smaller_run, name) for name in axes})


def _measure_in_cells(run: xr.Dataset, scale: str, grid: Grid) -> dict[str, _Measurement]:
    """Return the median response, as "scale", and the resolution of one run in each cell."""
    coordinates = {name: _corrected(run, name) for name in grid.edges}
    cell_of_pair = grid.cells(coordinates)
    response = _response(run, scale)
    weights = run.weight.values
    by_cell = np.full((grid.n_cells, 4), np.nan)
    for cell in range(grid.n_cells):
        inside = cell_of_pair == cell
        if inside.sum() >= _MIN_PAIRS_PER_CELL:
            by_cell[cell] = response_of(response[inside], weights[inside])
    median, median_error, resolution, resolution_error = by_cell.T
    return {"scale": _Measurement(median, median_error), "resolution": _Measurement(resolution, resolution_error)}


def _divide(numerator: _Measurement, denominator: _Measurement) -> _Measurement:
    """Return the ratio of two independent measurements, whose relative errors add in quadrature."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = numerator.value / denominator.value
        relative_error = np.hypot(numerator.error / numerator.value, denominator.error / denominator.value)
        return _Measurement(ratio, ratio * relative_error)


def _table_cells(ratio: _Measurement) -> list[str]:
    cells = zip(ratio.value, ratio.error, ratio.is_known, strict=True)
    return [f"{value:.4f} ± {error:.4f}" if is_known else "too few" for value, error, is_known in cells]


def _variations(ratio: _Measurement) -> dict[str, Array]:
    """Return the nominal, up and down values of the ratio.

    A cell with too few pairs gets 1, with an error that is large enough to reach the up and down values of all measured
    cells.
    """
    reach_from_one = ratio.error + np.abs(ratio.value - 1)
    covering_error = reach_from_one[ratio.is_known].max(initial=0)
    nominal = np.where(ratio.is_known, ratio.value, 1)
    error = np.where(ratio.is_known, ratio.error, covering_error)
    return {"nominal": nominal, "up": nominal + error, "down": nominal - error}


def _draw_comparison(runs: Mapping[str, xr.Dataset], schema: Schema, scale: str) -> Figure:
    """Draw each run's response on the left and its resolution on the right, against the corrected scale."""
    figure, ((left, right),) = plotting.panels(1, 2, width=5.5)
    for label, run in runs.items():
        corrected = _corrected(run, scale)
        profile = response_profile(corrected, _response(run, scale), equal_bins(corrected), run.weight.values)
        style = {"fmt": "o", "markersize": 4, "label": _legend_label(label)}
        left.errorbar(profile.centre, profile.response, profile.response_error, **style)
        right.errorbar(profile.centre, profile.resolution, profile.resolution_error, **style)
    left.set_ylabel(f"Response of {scale}")
    right.set_ylabel("Relative resolution")
    for panel in (left, right):
        plotting.x_axis(panel, scale, schema, "Corrected", profile.centre)
    plotting.guide(left, 1)
    right.legend()
    return figure


def _legend_label(folder_name: str) -> str:
    """Return a label that matplotlib shows as it is, whatever characters the folder's name has."""
    printable = folder_name.encode(errors="backslashreplace").decode()
    without_formulas = printable.replace("$", r"\$")
    # A label that starts with an underscore would be left out of the legend.
    return f" {without_formulas}"
