"""The verdict and the table of residuals that open the report.

`assessment.assess` calls this. The verdict is the conclusion in a few sentences. A target is a field that the model
corrects, and its residual is f(value) - f(offline value) for a transform f such as the logarithm. A target that is
"passed through" keeps its online value. The two "views" are the online and the corrected values.
"""

from collections.abc import Mapping
from typing import Any

from scouting_sr.core.interfaces.results import Section
from scouting_sr.core.tasks.residuals.targets import Targets
from scouting_sr.core.tasks.residuals.views import BEFORE_AND_AFTER

_STATISTIC_HEADINGS = {"bias": "Bias", "mae": "Mean absolute", "rms": "RMS", "q68": "68% half-width"}
"""The columns of the table, by their keys in `metrics.json`."""


def verdict(metrics: Mapping[str, Any]) -> str:
    """Return a few sentences on how much the correction gains, and which targets it does not improve."""
    passed_through = metrics["passed_through"]
    corrected = [name for name in metrics["targets"] if name not in passed_through]
    if not corrected:
        return "No correction beat the online values, so this model leaves them as they are."
    sentences = [_describe_gain(before=metrics["loss_uncorrected"]["test"], after=metrics["loss"]["test"])]
    if passed_through:
        sentences.append(f"It leaves {', '.join(passed_through)} uncorrected.")
    worsened = [name for name in corrected if _got_worse(metrics["targets"][name])]
    if worsened:
        sentences.append(f"On the test sample it makes {', '.join(worsened)} worse.")
    return " ".join([*sentences, *_describe_matching(metrics.get("match_probability", {}))])


def _describe_matching(matching: Mapping[str, Any]) -> list[str]:
    """Return a sentence on the objects with no offline partner, if the model can tell them from the others."""
    if "all" not in matching.get("selections", {}):
        return []
    points = matching["selections"]["all"]
    unmatched_kept = points["unmatched_kept"][points["efficiency"].index(0.95)]
    return [
        f"{1 - matching['matched_share']:.0%} of the online objects have no offline partner. A cut on matchProb that "
        f"keeps 95% of the matched objects lets {unmatched_kept:.1%} of the unmatched ones through."
    ]


def _describe_gain(before: float, after: float) -> str:
    """Return the sentence that compares the test loss before and after the correction."""
    if after < before:
        change = f"removes {1 - after / before:.0%} of"
    else:
        growth = after / max(before, 1e-12) - 1  # The loss is 0 where online and offline agree.
        change = f"adds {growth:.0%} to"
    return (
        f"The correction {change} the online-offline difference: the test loss is {after:.3f}, against "
        f"{before:.3f} without it."
    )


def _got_worse(statistics_by_view: Mapping[str, Any]) -> bool:
    """Return whether the correction raised a target's mean absolute residual. "mae" is None if there are no pairs."""
    before = statistics_by_view["online"]["mae"] or 0
    after = statistics_by_view["corrected"]["mae"] or 0
    return bool(after > before)


def summary(metrics: Mapping[str, Any], targets: Targets) -> Section:
    """Return the table of each target's residuals before and after the correction."""
    rows = [["Target", "Residual", *_STATISTIC_HEADINGS.values()]]
    for name, statistics_by_view in metrics["targets"].items():
        is_passed_through = name in metrics["passed_through"]
        shown_views = ("online",) if is_passed_through else BEFORE_AND_AFTER
        label = f"{name} (passed through)" if is_passed_through else name
        transform_name = type(targets.targets[name]).__name__
        row = [label, transform_name]
        for statistic in _STATISTIC_HEADINGS:
            numbers = [format_number(statistics_by_view[view][statistic]) for view in shown_views]
            row.append(" → ".join(numbers))
        rows.append(row)
    text = (
        "Online → corrected, on the test pairs, unweighted. The bias is the median. A SignedLog residual is close "
        "to a relative one."
    )
    return Section("Residuals", text, rows)


def format_number(value: float | None) -> str:
    """Return three significant digits, or "none" for a number that could not be measured."""
    return "none" if value is None else f"{value:.3g}"
