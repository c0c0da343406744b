"""Runs side by side, and the ratios of a data model to its simulation twin."""

import functools
import json
from collections.abc import Mapping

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

_MIN_PAIRS = 30


def compare(setup: Setup, scale: str, runs: Mapping[str, xr.Dataset], twins: tuple[str, str] | None) -> Assessment:
    """Return the response of each run in one figure, after the data-over-simulation ratios if the runs are twins."""
    figure = functools.partial(_draw_comparison, runs, setup.schemas[OBJECTS], scale)
    together = Section("Response and resolution", "Each on its own test pairs.", figures={"comparison": figure})
    if twins is None:
        return Assessment({}, sections=[together])
    ratios = _ratios([runs[name] for name in twins], scale)
    return Assessment(ratios.metrics, sections=[*ratios.sections, together], files=ratios.files)


def _response(run: xr.Dataset, scale: str) -> Array:
    return np.asarray(run[f"{scale}_corrected"].values / run[f"{scale}_offline"].values)


def _ratios(runs: list[xr.Dataset], scale: str) -> Assessment:
    """Return the response and the resolution of the first run over the second's, in the range that both cover."""
    names = [name for name in (scale, "eta") if all(f"{name}_corrected" in run for run in runs)]
    values = [{name: run[f"{name}_corrected"].values for name in names} for run in runs]
    low, high = max(side[scale].min() for side in values), min(side[scale].max() for side in values)
    common = [(side[scale] >= low) & (side[scale] <= high) for side in values]
    smaller = int(np.argmin([rows.sum() for rows in common]))
    if common[smaller].sum() < _MIN_PAIRS:
        raise DataError(
            f"A sample has fewer than {_MIN_PAIRS} test pairs in the range of {scale} that both cover.",
            "Give more events, and simulate the range of the data.",
        )
    grid = Grid.for_sample({name: column[common[smaller]] for name, column in values[smaller].items()})
    size = grid.n_cells
    figures = np.full((2, size, 4), np.nan)
    for side, run in enumerate(runs):
        cells, response = np.where(common[side], grid.cells(values[side]), -1), _response(run, scale)
        for cell in (cell for cell in range(size) if np.count_nonzero(cells == cell) >= _MIN_PAIRS):
            figures[side, cell] = response_of(response[cells == cell], run.weight.values[cells == cell])
    edges = grid.edge_lists()
    sections, corrections = [], []
    metrics: dict[str, object] = {"axes": edges}
    for name, (value, error) in {"scale": figures.T[:2], "resolution": figures.T[2:]}.items():
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = value[:, 0] / value[:, 1]
            spread = ratio * np.hypot(*(error / value).T)
        known = np.isfinite(ratio + spread)
        metrics |= {name: for_json(ratio), f"{name}_error": for_json(spread)}
        table_cells = [f"{r:.4f} ± {e:.4f}" if k else "too few" for r, e, k in zip(ratio, spread, known, strict=True)]
        text = f"The {'median' if name == 'scale' else 'relative width'} of corrected over offline {scale}."
        sections.append(Section(f"Ratio of the {name}, data over simulation", text, grid_table(edges, table_cells)))
        # A bin with too few pairs changes nothing, with an error that covers all the others.
        ratio, spread = (
            np.where(known, ratio, 1),
            np.where(known, spread, (spread + np.abs(ratio - 1))[known].max(initial=0)),
        )
        variations = {"nominal": ratio, "up": ratio + spread, "down": ratio - spread}
        corrections.append(correctionlib.binned_correction(f"{name}_ratio", text, "variation", edges, variations))
    document = correctionlib.correction_set("Data over simulation. The inputs are corrected values.", *corrections)
    return Assessment(
        {"data_over_simulation": metrics},
        sections=sections,
        files={"ratios.json": json.dumps(document, indent=1).encode()},
    )


def _draw_comparison(runs: Mapping[str, xr.Dataset], schema: Schema, scale: str) -> Figure:
    figure, (panels,) = plotting.panels(1, 2, width=5.5)
    for label, run in runs.items():
        x = run[f"{scale}_corrected"].values
        bins = response_profile(x, _response(run, scale), equal_bins(x), run.weight.values)
        for panel, column in zip(panels, (2, 4), strict=True):
            shown = label.encode(errors="backslashreplace").decode().replace("$", r"\$")
            panel.errorbar(bins.centre, bins[column], bins[column + 1], fmt="o", markersize=4, label=f" {shown}")
    for panel, name in zip(panels, (f"Response of {scale}", "Relative resolution"), strict=True):
        panel.set_ylabel(name)
        plotting.x_axis(panel, scale, schema, "Corrected", bins.centre)
    plotting.guide(panels[0], 1)
    panels[1].legend()
    return figure
