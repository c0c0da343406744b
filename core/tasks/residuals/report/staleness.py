"""Whether a model still does on new data what it did on its validation split."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from scouting_sr.core.interfaces.results import Assessment, Section

WIDER_PULLS = 0.25
"""By how much the errors may outgrow their uncertainties."""
_SIGNIFICANCE = 3.0


def staleness(state: Mapping[str, Any], now: Mapping[str, Any], outside: float, tolerance: float) -> Assessment:
    """`outside` is the share of the new objects that lie outside the training period."""
    rows, reasons = [["Figure", "Expected", "Found", "Change", "Allowed", ""]], []
    for kind, allowed, label in (
        ("response", tolerance, "Median response"),
        ("pulls", WIDER_PULLS, "Size of the pull"),
    ):
        ends = [(state[name] or {}).get(kind, {}) for name in ("reference", "forecast")]
        for name in (name for name in now[kind] if all(name in end for end in ends)):
            expected, spread = (1 - outside) * np.array(ends[0][name]) + outside * np.array(ends[1][name])
            found, error = now[kind][name]
            if expected <= 0:
                continue
            change, noise = found / expected - 1, np.hypot(spread, error) / expected
            stale = (abs(change) if kind == "response" else change) > max(allowed, _SIGNIFICANCE * noise)
            figures = [f"{expected:.4f}", f"{found:.4f}", f"{change:+.2%} ± {noise:.2%}", f"{allowed:.2%}"]
            rows.append([f"{label}: {name}", *figures, "stale" if stale else ""])
            if stale:
                reasons.append(f"the {label.lower()} ({name}) has moved by {change:+.1%}")
    text = (
        "Against the model's validation split. A figure is stale if it has moved by more than is allowed and by more "
        f"than {_SIGNIFICANCE:g} standard errors. {outside:.0%} of these objects lie outside the training period, "
        "where the model gives its average over time."
    )
    if len(rows) == 1:
        return Assessment({"stale": None}, verdict="There are too few pairs to say whether the model is stale.")
    verdict = "The model is not stale."
    if reasons:
        verdict = f"The model is stale: {'; '.join(reasons)}. Fine-tune it with sr train --from."
    return Assessment({"stale": bool(reasons)}, verdict=verdict, sections=[Section("Staleness", text, rows)])
