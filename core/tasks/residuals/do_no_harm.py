"""The safeguard that a target keeps its online value unless the correction clearly improves it.

A target is a field that the network corrects, and one that keeps its online value is "passed through". This step runs
once during training, after the corrections are learned and before the uncertainties are; see `learning`.

`evidence` holds the labelled splits of the dataset, and a function that runs the model on them.
"""

import numpy as np

from scouting_sr.core.interfaces.evidence import Evidence
from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.nn.loss import huber
from scouting_sr.core.tasks.residuals.network import CorrectionNetwork
from scouting_sr.core.tasks.residuals.views import Views

_SIGNIFICANCE = 3.0
"""Standard errors by which a correction must beat the online value. The best of many epochs was chosen on the same
validation split, so a limit of two standard errors would accept chance improvements."""


def pass_through_unimproved_targets(model: CorrectionNetwork, evidence: Evidence) -> None:
    """Add to `model.fitted.passed` each group of targets that is not clearly improved on the validation split."""
    names = model.fitted.learned
    validation = Views.predicted(evidence.validation(), evidence.predict)
    spreads = np.array(model.fitted.whitening.scales)
    before = model.targets.residuals(names, validation.online, validation.offline) / spreads
    after = model.targets.residuals(names, validation.corrected, validation.offline) / spreads

    reasons = dict(model.fitted.passed)
    for group in model.targets.groups(names):
        columns = [names.index(name) for name in group]
        if clearly_improves(before[:, columns], after[:, columns], validation.weight):
            continue
        subject = "its correction" if len(group) == 1 else f"the correction of {' and '.join(group)}"
        for name in group:
            reasons[name] = f"{subject} does not beat the online value on the validation split"
    model.fitted = model.fitted.replace(passed=reasons)


def clearly_improves(before: Array, after: Array, weights: Array) -> bool:
    """Return whether a group's Huber loss falls significantly, and no target's Huber loss or mean |residual| rises.

    Args:
        before: (objects, targets), the uncorrected residuals over their standard deviations. NaN marks a missing one.
        after: the corrected residuals, likewise.
        weights: (objects,).
    """
    has_label = ~np.isnan(before)
    huber_gains = np.where(has_label, weights[:, None] * (huber(before, np) - huber(after, np)), 0.0)
    absolute_gains = np.where(has_label, weights[:, None] * (np.abs(before) - np.abs(after)), 0.0)
    no_target_is_worse = np.all(huber_gains.sum(0) >= 0) and np.all(absolute_gains.sum(0) >= 0)

    gain_per_object = huber_gains.sum(1)[has_label.any(1)]
    if len(gain_per_object) < 2 or not no_target_is_worse:
        return False
    standard_error = gain_per_object.std(ddof=1) / np.sqrt(len(gain_per_object))
    return bool(gain_per_object.mean() > _SIGNIFICANCE * standard_error)
