"""The table of the scale's systematic uncertainty.

The "scale" is the object's main momentum or energy, usually pt. `systematics` measured its uncertainty at the end of
training, and `contents.py` calls this to show it in the report. `comparison.py` uses `grid_table` as well.
"""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.tasks.residuals.report.inputs import ReportInputs
from scouting_sr.core.tasks.residuals.systematics import N_REPLICAS


def grid_table(axes: Mapping[str, Sequence[float]], cells: Sequence[str]) -> list[list[str]]:
    """Return a table with a row for each bin of the first axis, and a column for each bin of the second.

    Args:
        axes: the bin edges of one or two quantities, by name.
        cells: the text of each cell, row after row.
    """
    labels_by_axis = [_bin_labels(name, edges) for name, edges in axes.items()]
    row_labels = labels_by_axis[0]
    column_labels = labels_by_axis[1] if len(axes) > 1 else ["All"]
    cells_by_row = np.array(cells).reshape(len(row_labels), -1).tolist()
    table = [["Bin", *column_labels]]
    for label, row in zip(row_labels, cells_by_row, strict=True):
        table.append([label, *row])
    return table


def _bin_labels(name: str, edges: Sequence[float]) -> list[str]:
    return [f"{name} {low:.3g} to {high:.3g}" for low, high in itertools.pairwise(edges)]


def scale_uncertainty(report: ReportInputs) -> Assessment:
    """Return the table of the uncertainty that was measured at the end of training."""
    uncertainty = report.fitted.scale_uncertainty
    if uncertainty is None:
        return Assessment({})
    parts = uncertainty.by_source()
    by_cell = zip(parts["total"], parts["nonclosure"], parts["statistical"], strict=True)
    cells = [f"{total:.2%} ({nonclosure:.2%}, {statistical:.2%})" for total, nonclosure, statistical in by_cell]
    text = (
        "It is common to all objects in a bin of corrected values, and does not average away. In brackets are its "
        "parts, added in quadrature: the non-closure on the validation split, under the training weights; and the "
        f"statistical part, from {N_REPLICAS} bootstrap replicas and the error of that non-closure. It is relative to "
        "the offline scale, whose own uncertainty comes on top. exports/scale_uncertainty.json has it for "
        "correctionlib."
    )
    section = Section("Uncertainty of the scale", text, grid_table(uncertainty.axes, cells))
    metrics = uncertainty.model_dump() | {"total": parts["total"].tolist()}
    return Assessment({"scale_uncertainty": metrics}, sections=[section])
