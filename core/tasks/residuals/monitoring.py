"""The numbers that are measured on the validation split and again on new files, to tell whether a model is stale."""

import numpy as np

from scouting_sr.core.evaluation.statistics import ONE_SIGMA, quantile_with_error
from scouting_sr.core.interfaces.evidence import Setup
from scouting_sr.core.interfaces.tables import OBJECTS
from scouting_sr.core.tasks.residuals.views import ALL_OBJECTS, Views

_MIN_OBJECTS = 50

Measurements = dict[str, tuple[float, float]]
"""Values with their statistical errors, by name. One that would rest on too few objects is left out."""


def monitored_values(pairs: Views, setup: Setup, scale: str | None) -> dict[str, Measurements]:
    """Return the fields of a `Reference`: the median response by region, and the size of the pulls by output."""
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
