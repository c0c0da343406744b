"""All the questions, for the whole test sample and again for each trigger path."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from scouting_sr.core.interfaces.event import TRIGGER
from scouting_sr.core.interfaces.evidence import Setup
from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.tasks.residuals.report.closure import closure
from scouting_sr.core.tasks.residuals.report.coverage import coverage
from scouting_sr.core.tasks.residuals.report.drift import drift
from scouting_sr.core.tasks.residuals.report.events import event_checks
from scouting_sr.core.tasks.residuals.report.scale import scale_uncertainty
from scouting_sr.core.tasks.residuals.report.selections import selections
from scouting_sr.core.tasks.residuals.spectrum import Flattening, fit_flattening
from scouting_sr.core.tasks.residuals.views import Views

if TYPE_CHECKING:
    from scouting_sr.core.tasks.residuals.task import Residuals

LEAST_PAIRS = 20


def review(task: "Residuals", setup: Setup, state: Mapping[str, Any], test: Views, unpaired: Views) -> Assessment:
    scale = task.scale if task.scale in test.corrected else None
    flattening = Flattening(**state["flattening"]) if state["flattening"] else None
    if scale and setup.config.training.spectrum != "flat":  # Only to show what the weights would do.
        flattening = fit_flattening(test.online[scale], test.offline[scale], test.weight)

    def closure_of(pairs: Views, others: Views) -> Assessment:
        if len(pairs) < LEAST_PAIRS:
            return Assessment({}, sections=[Section("Closure", f"There are only {len(pairs)} test pairs.")])
        parts = [closure(pairs, setup, scale, flattening), selections(pairs, others, setup, scale)] if scale else []
        return _joined([*parts, event_checks(pairs, task.checks, scale)])

    parts = [coverage(test, setup), scale_uncertainty(state["scale_uncertainty"]), closure_of(test, unpaired)]
    parts += [drift(test, setup, scale)] if scale else []
    paths, sections = {}, []
    for number, key in enumerate(key for key in test.meta if key.startswith(TRIGGER)):
        name, fired = key.removeprefix(TRIGGER), test.take(test.meta[key])
        found = closure_of(fired, unpaired.take(unpaired.meta[key]) if unpaired else unpaired)
        paths[name] = {"count": len(fired)} | found.metrics
        sections += [
            replace(s, title=f"{s.title}: {name}", figures={f"trigger{number}_{k}": f for k, f in s.figures.items()})
            for s in found.sections
        ]
    return _joined([*parts, Assessment({"triggers": paths} if paths else {}, sections=sections)])


def _joined(parts: Sequence[Assessment]) -> Assessment:
    metrics = {key: value for part in parts for key, value in part.metrics.items()}
    return Assessment(metrics, sections=[section for part in parts for section in part.sections])
