"""Judging corrections against the offline values."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from scouting_sr.core.evaluation.statistics import PROFILE, equal_bins, figures_of, profile
from scouting_sr.core.interfaces.evidence import Setup
from scouting_sr.core.interfaces.predictor import ERROR, OUTPUTS
from scouting_sr.core.interfaces.results import Assessment
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Columns, concatenate
from scouting_sr.core.nn.loss import Whitening
from scouting_sr.core.tasks.residuals.report.all_checks import review
from scouting_sr.core.tasks.residuals.sections import sections, summary, verdict
from scouting_sr.core.tasks.residuals.staleness import reference_of
from scouting_sr.core.tasks.residuals.targets import Targets
from scouting_sr.core.tasks.residuals.views import VIEWS, Views

if TYPE_CHECKING:
    from scouting_sr.core.tasks.residuals.task import Residuals

LEAST_IN_REGION = 20


def assess(
    task: "Residuals",
    setup: Setup,
    state: Mapping[str, Any],
    scored: Mapping[str, Iterable[Batch]],
    unpaired: Iterable[Batch],
) -> Assessment:
    learned, whitening = state["learned"], Whitening(**state["whitening"])
    metrics: dict[str, Any] = {"loss": {}, "loss_uncorrected": {}}
    handled: Counter[str] = Counter()
    kept = []
    for split, batches in scored.items():
        parts = []
        for batch in batches:
            kept += [_without_cloud(batch)] if split == "test" else []
            parts.append(
                _residuals(task, learned, Views.of([_without_cloud(batch)])) | {"weight": batch.meta["weight"]}
            )
            _count_awkward_cases(batch, setup, handled)
        whole = concatenate(parts)
        for key, view in (("loss", "corrected"), ("loss_uncorrected", "online")):
            metrics[key][split] = whitening.loss(whole[view], whole["weight"]) if learned else 1.0

    test = Views.of(kept)
    regions, names = test.regions(setup.regions), [name for name in task.targets if name in test.offline]
    residuals = _residuals(task, names, test)
    metrics["targets"] = {
        name: {view: figures_of(residuals[view][:, q]) for view in VIEWS} for q, name in enumerate(names)
    }
    metrics["regions"] = {name: _region(_residuals(task, learned, test), inside) for name, inside in regions.items()}
    metrics |= {"passed_through": state["passed"], "handled": dict(handled)}
    metrics["monitored"] = reference_of(test, setup, task.scale)
    predictions, binned = _predictions(setup, test, names, residuals, regions), _response(setup, test, task.scale)
    findings = review(task, setup, state, test, Views.of(map(_without_cloud, unpaired)))
    shown = [*sections(setup, metrics, predictions, binned), *findings.sections]
    return Assessment(metrics | findings.metrics, predictions, verdict(metrics), summary(metrics, task), shown, binned)


def _without_cloud(batch: Batch) -> tuple[Batch, Columns]:
    return Batch({OBJECTS: batch.objects}, batch.labels, batch.meta), batch.inputs[OUTPUTS].columns


def _residuals(targets: Targets, names: list[str], test: Views) -> dict[str, Array]:
    return {view: targets.residuals(names, getattr(test, view), test.offline) for view in VIEWS}


def _count_awkward_cases(batch: Batch, setup: Setup, counts: Counter[str]) -> None:
    k = setup.config.network.neighbours
    for table in (table for name, table in batch.inputs.items() if name not in (OBJECTS, OUTPUTS)):
        counts[f"clouds of fewer than {k} particles"] += int(np.count_nonzero(np.diff(table.offsets) < k))
    for name, offline in batch.labels[OBJECTS].items():
        if setup.schemas[OBJECTS][name].is_azimuth:
            counts[f"pairs across the seam in {name}"] += int(
                np.count_nonzero(np.abs(batch.objects[name] - offline) > np.pi)
            )
        if masked := int(np.count_nonzero(np.isnan(offline + batch.objects[name]))):
            counts[f"pairs with {name} masked"] += masked


def _region(residuals: Mapping[str, Array], inside: Array) -> dict[str, Any]:
    """Its scales, correlations and normalisation come from its own pairs."""
    count = int(inside.sum())
    online, corrected = (residuals[view][inside] for view in VIEWS)
    if count < LEAST_IN_REGION:
        return {"count": count, "loss": None}
    return {"count": count, "loss": Whitening.fit(online).loss(corrected) if np.nan_to_num(online).any() else 1.0}


def _predictions(
    setup: Setup, test: Views, names: list[str], residuals: Mapping[str, Array], regions: Mapping[str, Array]
) -> xr.Dataset:
    schema, variables = setup.schemas[OBJECTS], dict[str, Any]()
    for name, values in test.online.items():
        described = {"units": schema[name].unit or "1", "long_name": schema[name].description}
        views = {"online": values, "corrected": test.corrected.get(name), "offline": test.offline.get(name)}
        views["uncertainty"] = test.corrected.get(name + ERROR)
        for view in (view for view, found in views.items() if found is not None):
            variables[f"{name}_{view}"] = ("object", views[view], described)
    for view in VIEWS:
        variables[f"residual_{view}"] = (("object", "target"), residuals[view], {"long_name": "f(value) - f(offline)"})
    variables |= {
        f"region_{name}": ("object", inside, {"long_name": setup.regions[name]}) for name, inside in regions.items()
    }
    return xr.Dataset(variables, coords={"target": names})


def _response(setup: Setup, test: Views, scale: str | None) -> xr.Dataset | None:
    """Response and resolution of the scale, against each axis and against its own offline value."""
    if scale is None or scale not in test.corrected:
        return None
    axes = {
        name: test.online[name] for name in setup.axes if name in test.online and np.isfinite(test.online[name]).any()
    }
    axes = dict(list(axes.items())[:3]) | {f"offline_{scale}": test.offline[scale]}
    variables = {}
    for name, x in axes.items():
        profiles = [profile(x, getattr(test, view)[scale] / test.offline[scale], equal_bins(x)) for view in VIEWS]
        variables[name] = (("view", f"{name}_bin", "quantity"), np.stack(profiles))
    return xr.Dataset(variables, coords={"view": list(VIEWS), "quantity": list(PROFILE)}, attrs={"response_of": scale})
