"""The sections of the report, in order.

A section function takes `ReportInputs` and returns an `Assessment`: its `metrics` go into `metrics.json`, and its
`sections` onto the page. It returns `Assessment({})` if it has nothing to show.

`assessment.assess` calls `all_sections`. If the dataset records which trigger paths fired, some sections are repeated
for the events of each path.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from scouting_sr.core.interfaces.event import TRIGGER
from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.tasks.residuals.report.closure import closure
from scouting_sr.core.tasks.residuals.report.coverage import coverage
from scouting_sr.core.tasks.residuals.report.distributions import correlations, distributions
from scouting_sr.core.tasks.residuals.report.drift import drift
from scouting_sr.core.tasks.residuals.report.event_checks import event_checks
from scouting_sr.core.tasks.residuals.report.inputs import ReportInputs
from scouting_sr.core.tasks.residuals.report.match_probability import match_probability
from scouting_sr.core.tasks.residuals.report.predicted import predicted_quantities
from scouting_sr.core.tasks.residuals.report.response import regions, response
from scouting_sr.core.tasks.residuals.report.scale_uncertainty import scale_uncertainty
from scouting_sr.core.tasks.residuals.report.selections import selections

SectionFunction = Callable[[ReportInputs], Assessment]

SECTIONS: list[SectionFunction] = [
    regions,
    response,
    match_probability,
    predicted_quantities,
    distributions,
    correlations,
    coverage,
    scale_uncertainty,
    closure,
    selections,
    event_checks,
    drift,
]

REPEATED_FOR_EACH_TRIGGER: list[SectionFunction] = [closure, selections, event_checks]


def all_sections(report: ReportInputs) -> Assessment:
    """Return the sections for the whole test sample, followed by those for each trigger path."""
    return _merge([*(section(report) for section in SECTIONS), _sections_by_trigger(report)])


def _sections_by_trigger(report: ReportInputs) -> Assessment:
    """Return the sections of `REPEATED_FOR_EACH_TRIGGER`, once for the objects whose event fired each path."""
    metrics = {}
    sections: list[Section] = []
    columns = [column for column in report.pairs.meta if column.startswith(TRIGGER)]
    for number, column in enumerate(columns):
        path = column.removeprefix(TRIGGER)
        pairs = report.pairs.take(report.pairs.meta[column])
        unmatched = report.unmatched
        if len(unmatched):
            unmatched = unmatched.take(unmatched.meta[column])
        fired = replace(report, pairs=pairs, unmatched=unmatched)
        result = _merge([section(fired) for section in REPEATED_FOR_EACH_TRIGGER])
        metrics[path] = {"count": len(pairs)} | result.metrics
        for section in result.sections:
            figures = {f"trigger{number}_{name}": draw for name, draw in section.figures.items()}
            sections.append(replace(section, title=f"{section.title}: {path}", figures=figures))
    return Assessment({"triggers": metrics} if metrics else {}, sections=sections)


def _merge(parts: Sequence[Assessment]) -> Assessment:
    """Join several results. At most one of them has `binned`, the numbers behind the response figure."""
    metrics = {key: value for part in parts for key, value in part.metrics.items()}
    sections = [section for part in parts for section in part.sections]
    binned = next((part.binned for part in parts if part.binned is not None), None)
    return Assessment(metrics, sections=sections, binned=binned)
