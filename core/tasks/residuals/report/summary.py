"""The verdict and the table of residuals that open the report."""

from collections.abc import Mapping
from typing import Any

from scouting_sr.core.interfaces.results import Section
from scouting_sr.core.tasks.residuals.targets import Targets
from scouting_sr.core.tasks.residuals.views import BEFORE_AND_AFTER


def verdict(metrics: Mapping[str, Any]) -> str:
    """Return a few sentences on how much the correction gains, and which targets it does not improve."""
    corrected = [name for name in metrics["targets"] if name not in metrics["passed_through"]]
    if not corrected:
        return "No correction beat the online values, so this model leaves them as they are."
    after, before = metrics["loss"]["test"], metrics["loss_uncorrected"]["test"]
    change = (
        f"removes {1 - after / before:.0%} of" if after < before else f"adds {after / max(before, 1e-12) - 1:.0%} to"
    )
    text = (
        f"The correction {change} the online-offline difference: the test loss is {after:.3f}, against "
        f"{before:.3f} without it."
    )
    if metrics["passed_through"]:
        text += f" It leaves {', '.join(metrics['passed_through'])} uncorrected."
    mae = {name: [metrics["targets"][name][view]["mae"] or 0 for view in BEFORE_AND_AFTER] for name in corrected}
    if worse := [name for name, (online, ours) in mae.items() if ours > online]:
        text += f" On the test sample it makes {', '.join(worse)} worse."
    return text


def summary(metrics: Mapping[str, Any], targets: Targets) -> Section:
    """Return the table of each target's residuals before and after the correction."""
    rows = [["Target", "Residual", "Bias", "Mean absolute", "RMS", "68% half-width"]]
    for name, views in metrics["targets"].items():
        is_passed_through = name in metrics["passed_through"]
        shown = ("online",) if is_passed_through else BEFORE_AND_AFTER
        label = f"{name} (passed through)" if is_passed_through else name
        cells = [" → ".join(format_number(views[view][key]) for view in shown) for key in ("bias", "mae", "rms", "q68")]
        rows.append([label, type(targets.targets[name]).__name__, *cells])
    text = (
        "Online → corrected, on the test pairs, unweighted. The bias is the median. A SignedLog residual is close "
        "to a relative one."
    )
    return Section("Residuals", text, rows)


def format_number(value: float | None) -> str:
    return "none" if value is None else f"{value:.3g}"
