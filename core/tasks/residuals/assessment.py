"""Compare the corrected objects with the offline ones: the losses, the test predictions and the report.

`Residuals.assess` calls this after training and for `sr evaluate`. A "scored" batch carries the model's outputs beside
its inputs and its offline values. A "view" is one version of the objects' values: online, corrected or offline. A
target is a field that is corrected. The "scale" is the object's main momentum or energy, usually pt.

`evidence` holds the labelled splits of the dataset, and a function that runs the model on them.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from scouting_sr.core.evaluation.statistics import residual_summary
from scouting_sr.core.interfaces.evidence import Evidence, Setup
from scouting_sr.core.interfaces.predictor import ERROR, OUTPUTS
from scouting_sr.core.interfaces.results import Assessment
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, concatenate
from scouting_sr.core.tasks.residuals.declaration import ResidualsDeclaration
from scouting_sr.core.tasks.residuals.fitted import Fitted
from scouting_sr.core.tasks.residuals.monitoring import monitored_values
from scouting_sr.core.tasks.residuals.report.contents import all_sections
from scouting_sr.core.tasks.residuals.report.inputs import ReportInputs
from scouting_sr.core.tasks.residuals.report.summary import summary, verdict
from scouting_sr.core.tasks.residuals.spectrum import fit_flattening
from scouting_sr.core.tasks.residuals.targets import Targets
from scouting_sr.core.tasks.residuals.views import BEFORE_AND_AFTER, Views


def assess(task: ResidualsDeclaration, setup: Setup, state: Mapping[str, Any], evidence: Evidence) -> Assessment:
    """Return the metrics, the predictions and the sections of the report."""
    fitted = Fitted.model_validate(state)
    metrics, test = _read_splits(task, setup, fitted, evidence.scored)
    names = [name for name in task.targets if name in test.offline]
    residuals = _residuals(task, names, test)
    metrics["targets"] = {
        name: {view: residual_summary(residuals[view][:, column]) for view in BEFORE_AND_AFTER}
        for column, name in enumerate(names)
    }
    metrics["passed_through"] = dict(fitted.passed)
    metrics["monitored"] = monitored_values(test, setup, task.scale)

    scale = task.scale if task.scale in test.corrected else None
    flattening = fitted.flattening
    if scale and setup.config.training.spectrum != "flat":
        # The model was trained without weights that flatten the spectrum. The report shows what they would do.
        flattening = fit_flattening(test.online[scale], test.offline[scale], test.weight)
    unmatched = Views.joined(map(_views_of, evidence.unpaired))
    report = all_sections(ReportInputs(task, setup, fitted, test, unmatched, scale, flattening))
    predictions = _predictions(setup, test, names, residuals, test.regions(setup.regions))
    return Assessment(
        metrics | report.metrics,
        predictions=predictions.assign(_side_predictions(fitted, test)),
        verdict=verdict(metrics | report.metrics),
        summary=summary(metrics, task),
        sections=report.sections,
        binned=report.binned,
    )


def _read_splits(
    task: Targets, setup: Setup, fitted: Fitted, scored: Mapping[str, Iterable[Batch]]
) -> tuple[dict[str, Any], Views]:
    """Read each split once. Return the losses and the counts of special cases as metrics, and the test pairs."""
    metrics: dict[str, Any] = {"loss": {}, "loss_uncorrected": {}}
    special_cases: Counter[str] = Counter()
    test_parts = []
    for split, batches in scored.items():
        parts = []
        for batch in batches:
            views = _views_of(batch)
            if split == "test":
                test_parts.append(views)
            parts.append(_residuals(task, fitted.learned, views) | {"weight": views.weight})
            _count_special_cases(batch, setup, special_cases)
        whole = concatenate(parts)
        for key, view in (("loss", "corrected"), ("loss_uncorrected", "online")):
            metrics[key][split] = fitted.whitening.loss(whole[view], whole["weight"]) if fitted.learned else 1.0
    metrics["handled"] = dict(special_cases)
    return metrics, Views.joined(test_parts)


def _views_of(scored: Batch) -> Views:
    """Return the online, corrected and offline values of a batch that carries the model's outputs."""
    return Views.from_batch(scored, scored.inputs[OUTPUTS].columns)


def _residuals(targets: Targets, names: list[str], pairs: Views) -> dict[str, Array]:
    """Return the online and the corrected residuals, each as (objects, targets)."""
    return {view: targets.residuals(names, pairs.view(view), pairs.offline) for view in BEFORE_AND_AFTER}


def _count_special_cases(batch: Batch, setup: Setup, counts: Counter[str]) -> None:
    """Add to `counts` the objects with few particles, the pairs on opposite sides of ±pi, and the missing values.

    The keys are part of the format of `metrics.json`. There a "cloud" is the set of particles of one object, the "seam"
    is where an azimuth jumps from pi to -pi, and "masked" means that the online or the offline value is NaN.
    """
    n_neighbours = setup.config.network.neighbours
    for name, table in batch.inputs.items():
        if name in (OBJECTS, OUTPUTS):
            continue
        is_small = np.diff(table.offsets) < n_neighbours
        counts[f"clouds of fewer than {n_neighbours} particles"] += int(is_small.sum())

    for name, offline in Views.from_batch(batch, {}).offline.items():
        online = batch.objects[name]
        if setup.schemas[OBJECTS][name].is_azimuth:
            crosses_seam = np.abs(online - offline) > np.pi
            counts[f"pairs across the seam in {name}"] += int(crosses_seam.sum())
        is_masked = np.isnan(online + offline)
        if is_masked.any():
            counts[f"pairs with {name} masked"] += int(is_masked.sum())


def _predictions(
    setup: Setup, test: Views, names: list[str], residuals: Mapping[str, Array], regions: Mapping[str, Array]
) -> xr.Dataset:
    """Return the content of `predictions.nc`: each view of each field, the residuals, and the regions' masks."""
    schema = setup.schemas[OBJECTS]
    variables: dict[str, Any] = {}
    for name, online in test.online.items():
        attributes = {"units": schema[name].unit or "1", "long_name": schema[name].description}
        values_by_suffix = {
            "online": online,
            "corrected": test.corrected.get(name),
            "offline": test.offline.get(name),
            "uncertainty": test.corrected.get(name + ERROR),
        }
        for suffix, values in values_by_suffix.items():
            if values is not None:
                variables[f"{name}_{suffix}"] = ("object", values, attributes)
    for view in BEFORE_AND_AFTER:
        variables[f"residual_{view}"] = (("object", "target"), residuals[view], {"long_name": "f(value) - f(offline)"})
    for name, inside in regions.items():
        variables[f"region_{name}"] = ("object", inside, {"long_name": setup.regions[name]})
    return xr.Dataset(variables, coords={"target": names})


def _side_predictions(fitted: Fitted, test: Views) -> dict[str, tuple[str, Array]]:
    """Return more variables for `predictions.nc`: the match probability, and the predicted and offline quantities."""
    variables = {name: ("object", test.corrected[name]) for name in fitted.side_outputs}
    return variables | {f"{name}_offline": ("object", values) for name, values in test.offline_only.items()}
