"""The table of the scale's systematic uncertainty."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.tasks.residuals.report.inputs import ReportInputs
from scouting_sr.core.tasks.residuals.systematics import N_REPLICAS


def grid_table(axes: Mapping[str, Sequence[float]], cells: Sequence[str]) -> list[list[str]]:
    """One row per bin of the first axis, and one column per bin of the second."""
    first, *second = (
        [f"{name} {a:.3g} to {b:.3g}" for a, b in itertools.pairwise(edges)] for name, edges in axes.items()
    )
    rows = np.array(cells).reshape(len(first), -1).tolist()
    return [
        ["Bin", *(second[0] if second else ["All"])],
        *([name, *row] for name, row in zip(first, rows, strict=True)),
    ]


def scale_uncertainty(report: ReportInputs) -> Assessment:
    """Return the table of the uncertainty that was measured at the end of training."""
    stored = report.fitted.scale_uncertainty
    if stored is None:
        return Assessment({})
    parts = stored.by_source()
    cells = [f"{total:.2%} ({a:.2%}, {b:.2%})" for a, b, total in zip(*parts.values(), strict=True)]
    text = (
        "It is common to all objects in a bin of corrected values, and does not average away. In brackets are its "
        "parts, added in quadrature: the non-closure on the validation split, under the training weights; and the "
        f"statistical part, from {N_REPLICAS} bootstrap replicas and the error of that non-closure. It is relative to "
        "the offline scale, whose own uncertainty comes on top. exports/scale_uncertainty.json has it for "
        "correctionlib."
    )
    section = Section("Uncertainty of the scale", text, grid_table(stored.axes, cells))
    return Assessment(
        {"scale_uncertainty": {**stored.model_dump(), "total": parts["total"].tolist()}}, sections=[section]
    )
