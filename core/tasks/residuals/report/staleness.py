"""Test whether a model performs as well on new data as it did on its validation split.

`Residuals.staleness` calls this when `sr evaluate` is given new files. A model is "stale" if its median response
(corrected / offline) has moved, or if its pulls ((corrected - offline) / uncertainty) have grown.

The model stores two sets of expected values: the "reference" for objects within its training period, and the "forecast"
for those outside it. They are mixed in the proportion that the new files have.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from scouting_sr.core.interfaces.results import Assessment, Section

_PULL_TOLERANCE = 0.25
"""The relative growth of the pulls that is allowed."""

_SIGNIFICANCE = 3.0
"""A change counts only if it exceeds this many standard errors."""


class _Comparison(NamedTuple):
    """One value measured on the new files, beside the value that is expected from the validation split.

    `change`, `change_error` and `tolerance` are fractions of the expected value.
    """

    label: str
    name: str
    expected: float
    measured: float
    change: float
    change_error: float
    tolerance: float

    def is_stale(self) -> bool:
        """Return whether it has changed too much. Pulls may shrink, but the response may move in neither direction."""
        size = abs(self.change) if self.label == _LABELS["response"] else self.change
        return bool(size > max(self.tolerance, _SIGNIFICANCE * self.change_error))

    def row(self) -> list[str]:
        """Return its row of the report's table."""
        return [
            f"{self.label}: {self.name}",
            f"{self.expected:.4f}",
            f"{self.measured:.4f}",
            f"{self.change:+.2%} ± {self.change_error:.2%}",
            f"{self.tolerance:.2%}",
            "stale" if self.is_stale() else "",
        ]


_LABELS = {"response": "Median response", "pulls": "Size of the pull"}


def staleness(
    state: Mapping[str, Any], monitored: Mapping[str, Any], share_outside: float, tolerance: float
) -> Assessment:
    """Return whether the model does worse on new files than it did on its validation split.

    Args:
        state: what the model stored.
        monitored: the result of `monitoring.monitored_values` on the new files.
        share_outside: the share of the new objects that lie outside the training period.
        tolerance: the relative shift of the response that is allowed.
    """
    comparisons = [
        *_compare("response", state, monitored, share_outside, tolerance),
        *_compare("pulls", state, monitored, share_outside, _PULL_TOLERANCE),
    ]
    if not comparisons:
        return Assessment({"stale": None}, verdict="There are too few pairs to say whether the model is stale.")
    reasons = [
        f"the {item.label.lower()} ({item.name}) has moved by {item.change:+.1%}"
        for item in comparisons
        if item.is_stale()
    ]
    verdict = "The model is not stale."
    if reasons:
        verdict = f"The model is stale: {'; '.join(reasons)}. Fine-tune it with sr train --from."
    text = (
        "The new files are compared with the model's validation split. A value is stale if it has moved by more than "
        f"is allowed and by more than {_SIGNIFICANCE:g} standard errors. {share_outside:.0%} of these objects lie "
        "outside the training period, where the model gives its average over time."
    )
    table = [["Quantity", "Expected", "Found", "Change", "Allowed", ""], *(item.row() for item in comparisons)]
    return Assessment({"stale": bool(reasons)}, verdict=verdict, sections=[Section("Staleness", text, table)])


def _compare(
    kind: str, state: Mapping[str, Any], monitored: Mapping[str, Any], share_outside: float, tolerance: float
) -> Iterator[_Comparison]:
    """Yield a comparison for each value of one kind, "response" or "pulls", that both samples have."""
    inside = (state["reference"] or {}).get(kind, {})
    outside = (state["forecast"] or {}).get(kind, {})
    for name, (measured, measured_error) in monitored[kind].items():
        if name not in inside or name not in outside:
            continue
        mixture = (1 - share_outside) * np.array(inside[name]) + share_outside * np.array(outside[name])
        expected, expected_error = mixture
        if expected <= 0:
            continue
        change = measured / expected - 1
        change_error = np.hypot(expected_error, measured_error) / expected
        yield _Comparison(_LABELS[kind], name, expected, measured, change, change_error, tolerance)
