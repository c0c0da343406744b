"""What is taken from the training split before the network learns."""

from typing import TYPE_CHECKING

import numpy as np

from scouting_sr.core.interfaces.evidence import Blocks, Setup
from scouting_sr.core.interfaces.predictor import Predictor
from scouting_sr.core.interfaces.tables import OBJECTS, concatenate
from scouting_sr.core.nn.loss import Whitening
from scouting_sr.core.nn.scaling import fit_scaling, widened
from scouting_sr.core.tasks.residuals.corrector import Corrector
from scouting_sr.core.tasks.residuals.fitted import Fitted
from scouting_sr.core.tasks.residuals.spectrum import fit_flattening
from scouting_sr.core.tasks.residuals.targets import error, error_unit, finite
from scouting_sr.schemas.errors import DataError

if TYPE_CHECKING:
    from scouting_sr.core.tasks.residuals.task import Residuals

LEAST_LABELS = 20
IDENTICAL = 1e-6
"""Residuals that all stay below this are float32 rounding."""


def fit(task: "Residuals", setup: Setup, train: Blocks) -> Fitted:
    parts, fields = [], []
    for block in train():
        fields, labels = task.needs(block.objects.columns), block.labels[OBJECTS]
        parts.append(({name: block.objects[name] for name in labels}, labels, {"weight": block.meta["weight"]}))
    online, offline, meta = map(concatenate, zip(*parts, strict=True))
    names, passed = [name for name in task.targets if name in offline], {}
    for name, known in zip(names, map(finite, task.residuals(names, online, offline).T), strict=True):
        if len(known) < LEAST_LABELS:
            passed[name] = f"only {len(known)} training pairs have it on both sides"
        elif np.abs(known).max() < IDENTICAL:
            passed[name] = "it is identical online and offline"
    learned, schema, judged = [name for name in names if name not in passed], setup.schemas[OBJECTS], {}
    for name in (name for name in task.outputs(fields) if name in offline):
        sizes = np.abs(error(schema[name], online[name], offline[name])) / error_unit(schema[name], online[name])
        if len(finite(sizes)) >= LEAST_LABELS:
            judged[name] = float(finite(sizes).mean(dtype=float))
    flattening = None
    if task.scale and setup.config.training.spectrum == "flat":
        flattening = fit_flattening(online[task.scale], offline[task.scale], meta["weight"])
    residuals = task.residuals(learned, online, offline)
    whitening = Whitening.fit(residuals, meta["weight"])
    within = flattening.within if flattening else (0.0, np.inf)
    return Fitted(
        scaling=fit_scaling(setup, train, task.scale, task.time_steps, task.mirrors, within),
        fields=fields,
        learned=learned,
        units=whitening.scales,
        largest=np.nanmax(np.abs(residuals), axis=0).tolist(),
        whitening=whitening,
        flattening=flattening,
        judged=judged,
        passed=passed,
    )


def adapt(task: "Residuals", setup: Setup, train: Blocks, earlier: Predictor) -> Corrector:
    """The earlier network with its units. The spectrum and the curves in time are the new sample's."""
    assert isinstance(earlier, Corrector)
    old, new = earlier.fitted, fit(task, setup, train)
    for difference in (sorted({*ours} ^ {*theirs}) for ours, theirs in zip(_shape(old), _shape(new), strict=True)):
        if difference:
            cause = f"The earlier model and these pairs differ in what they have: {', '.join(difference)}."
            raise DataError(cause, "Prepare the pairs with the earlier model's layout, or train without --from.")
    model = Corrector(task, setup, new.replace(scaling=widened(old.scaling, new.scaling), units=old.units))
    kept = {name: tensor for name, tensor in earlier.state_dict().items() if ".drift." not in name}
    model.load_state_dict(model.state_dict() | kept)
    model.uncertainty.shifts.zero_()
    return model


def _shape(fitted: Fitted) -> list[list[str]]:
    inputs = [
        f"{name}.{field}" for name, table in fitted.scaling.tables.items() for field in (*table.read, *table.inputs)
    ]
    return [inputs, [f"the target {n}" for n in fitted.learned], [f"the offline {n}" for n in fitted.judged]]
