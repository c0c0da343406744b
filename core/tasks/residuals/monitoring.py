"""The numbers that are measured on the validation split and again on new files, to tell whether a model is stale.

A model is stale if it does clearly worse on new data than it did when it was trained. `calibration` stores these
numbers with the model, `assessment` measures them again, and `report/staleness.py` compares the two.

The "scale" is the object's main momentum or energy, usually pt, and its response is its value over the offline one. A
pull is (corrected - offline) / uncertainty, and a region is a named selection such as the barrel.
"""

import numpy as np

from scouting_sr.core.evaluation.statistics import ONE_SIGMA, quantile_with_error
from scouting_sr.core.interfaces.evidence import Setup
from scouting_sr.core.interfaces.tables import OBJECTS
from scouting_sr.core.tasks.residuals.views import ALL_OBJECTS, Views

_MIN_OBJECTS = 50

Measurements = dict[str, tuple[float, float]]
"""Values with their statistical errors, by name. One that would rest on too few objects is left out."""


def monitored_values(pairs: Views, setup: Setup, scale: str | None) -> dict[str, Measurements]:
    """Return the median response in each region and the 68% quantile of each output's |pull|.

    The keys are the fields of `fitted.Reference`.
    """
    responses = _median_responses(pairs, setup, scale) if scale in pairs.corrected else {}
    return {"response": responses, "pulls": _pull_sizes(pairs, setup, has_scale=bool(scale))}


def _median_responses(pairs: Views, setup: Setup, scale: str) -> Measurements:
    response = pairs.response(scale)
    regions = {ALL_OBJECTS: np.ones(len(pairs), bool)} | pairs.regions(setup.regions)
    return {
        name: quantile_with_error(response[inside], 0.5, pairs.weight[inside])
        for name, inside in regions.items()
        if np.isfinite(response[inside]).sum() >= _MIN_OBJECTS
    }


def _pull_sizes(pairs: Views, setup: Setup, *, has_scale: bool) -> Measurements:
    """Return for each output the size that 68% of its pulls stay below."""
    schema = setup.schemas[OBJECTS]
    sizes = {}
    for name, pulls in pairs.pulls(schema).items():
        if has_scale and schema[name].scales_with_momentum:
            # A common shift of the momenta shows in the response, which has a tolerance of its own.
            median, _ = quantile_with_error(pulls, 0.5)
            pulls = pulls - median
        if np.isfinite(pulls).sum() >= _MIN_OBJECTS:
            sizes[name] = quantile_with_error(np.abs(pulls), ONE_SIGMA, pairs.weight)
    return sizes
