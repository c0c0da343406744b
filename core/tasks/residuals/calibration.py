"""What is settled on the validation split: which targets to correct, and how far to trust the result."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from scouting_sr.core.interfaces.event import TIME
from scouting_sr.core.interfaces.evidence import Blocks, Evidence
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Columns, concatenate
from scouting_sr.core.nn.loss import huber
from scouting_sr.core.nn.tensors import to_tensors
from scouting_sr.core.tasks.residuals.staleness import reference_of
from scouting_sr.core.tasks.residuals.systematics import Replicas, scale_uncertainty
from scouting_sr.core.tasks.residuals.targets import error
from scouting_sr.core.tasks.residuals.uncertainty import SMALLEST
from scouting_sr.core.tasks.residuals.views import Views

if TYPE_CHECKING:
    from scouting_sr.core.tasks.residuals.corrector import Corrector, Pass

SIGNIFICANCE = 3.0
"""Standard errors by which a correction must beat the online value. The validation split has already picked the
best of many epochs, so two would let noise through."""
_PIECE = 2048


def do_no_harm(model: "Corrector", samples: Evidence) -> None:
    """Pass through each group of targets that its correction does not clearly improve."""
    fitted, names = model.fitted, model.fitted.learned
    views = Views.of((block, samples.predict(block)) for block in samples.validation())
    scales, passed = np.array(fitted.whitening.scales), dict(fitted.passed)
    online, corrected = (
        model.targets.residuals(names, v, views.offline) / scales for v in (views.online, views.corrected)
    )
    for group in model.targets.groups(names):
        columns = [names.index(name) for name in group]
        if not _improves(online[:, columns], corrected[:, columns], views.weight[:, None]):
            whose = "its correction" if len(group) == 1 else f"the correction of {' and '.join(group)}"
            passed |= dict.fromkeys(group, f"{whose} does not beat the online value on the validation split")
    model.fitted = fitted.replace(passed=passed)


def _improves(before: Array, after: Array, weights: Array) -> bool:
    """The group's Huber loss falls significantly, and no member's Huber loss or mean absolute residual rises."""
    known = ~np.isnan(before)
    gains = [
        np.where(known, weights * (measure(before) - measure(after)), 0.0)
        for measure in (lambda r: huber(r, np), np.abs)
    ]
    total = gains[0].sum(1)[known.any(1)]
    if len(total) < 2 or not all(np.all(gain.sum(0) >= 0) for gain in gains):
        return False
    return bool(total.mean() > SIGNIFICANCE * total.std(ddof=1) / np.sqrt(len(total)))


def error_sizes(model: "Corrector", values: Columns, offline: Columns) -> Tensor:
    """(objects, outputs): the logarithm of each error's size, as the uncertainty's network should predict it."""
    sizes = [
        error(model.schema[name], values[name], offline[name], torch).abs() / model.unit(name, values)
        for name in model.fitted.judged
    ]
    return torch.stack(sizes, 1).log().clamp(min=SMALLEST)


def calibrate(model: "Corrector", samples: Evidence) -> None:
    fitted = model.fitted
    if any(fitted.judged.values()):
        parts = [
            {
                "raw": model.uncertainty.network(found.clues).cpu().numpy(),
                "sizes": error_sizes(model, found.values, tensors.labels[OBJECTS]).cpu().numpy(),
                "weights": piece.meta["weight"],
            }
            for piece, tensors, found in _passes(model, samples.validation)
        ]
        model.uncertainty.calibrate(**concatenate(parts))
    views = Views.of((block, samples.predict(block)) for block in samples.validation())
    settled: dict[str, object] = {"reference": reference_of(views, model.setup, fitted.scaling.scale)}
    timeless = Views.of((block, samples.predict(_without_time(block))) for block in samples.validation())
    settled["forecast"] = reference_of(timeless, model.setup, fitted.scaling.scale)
    if (scale := fitted.scaling.scale) in views.corrected:
        weights = views.weight * views.flattening(fitted.flattening, scale)
        settled["scale_uncertainty"] = scale_uncertainty(views, scale, weights, _replicas(model, samples, scale))
    model.fitted = fitted.replace(**settled)


def _without_time(batch: Batch) -> Batch:
    if TIME not in batch.objects:
        return batch
    return Batch(batch.inputs | {OBJECTS: batch.objects.with_columns(**{TIME: np.full(len(batch), np.nan)})})


def _replicas(model: "Corrector", samples: Evidence, scale: str) -> Iterator[Array]:
    """For each piece of the validation split: how each replica would shift the logarithm of each object's scale."""
    fitted = model.fitted
    name = next((n for n in model.targets.behind(scale) if n in fitted.learned and n not in fitted.passed), None)
    if name is None:
        return
    spread, replicas = fitted.whitening.scales[fitted.learned.index(name)], Replicas()
    for piece, tensors, found in _passes(model, samples.train):
        residual = model.targets.residuals([name], found.values, tensors.labels[OBJECTS], torch)[:, 0].cpu().numpy()
        weights = piece.meta["weight"]
        if fitted.flattening:
            weights = weights * fitted.flattening.weights(piece.objects[scale], piece.labels[OBJECTS][scale])
        replicas.add(found.regression.hidden.cpu().numpy(), residual / spread, weights, piece.meta["digest"])
    changes = replicas.changes()
    for _, _, found in _passes(model, samples.validation):
        yield spread * (found.regression.hidden.cpu().numpy() @ changes[:-1] + changes[-1])


def _passes(model: "Corrector", blocks: Blocks) -> Iterator[tuple[Batch, Batch, "Pass"]]:
    model.requires_grad_(False)
    for piece in (piece for block in blocks() for piece in block.pieces(_PIECE)):
        tensors = to_tensors(piece, model.scales.device)
        yield piece, tensors, model.run(tensors.objects, model.encoder(tensors.inputs)[0])
