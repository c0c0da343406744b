"""The phases in which a `Corrector` learns: the corrections, what breaks the symmetries, and the uncertainties.

A later phase leaves the earlier ones frozen, so it cannot cost them anything, and it runs them only once.
"""

import functools
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from scouting_sr.core.interfaces.predictor import Phase
from scouting_sr.core.interfaces.tables import OBJECTS, Batch, Columns, Table
from scouting_sr.core.nn.loss import whitened_huber
from scouting_sr.core.tasks.residuals.calibration import do_no_harm, error_sizes
from scouting_sr.core.tasks.residuals.uncertainty import pinball

if TYPE_CHECKING:
    from scouting_sr.core.tasks.residuals.corrector import Corrector

_TIME_HIDDEN = 10
"""One in so many objects learns its uncertainty without its time, as it will be outside the training period."""


def phases(model: "Corrector") -> list[Phase]:
    def phase(name: str, module: torch.nn.Module, **options: object) -> Phase:
        bound = {key: functools.partial(f, model) if callable(f) else f for key, f in options.items()}
        return Phase(name, list(module.parameters()), **bound)  # type: ignore[arg-type]

    found = []
    if model.fitted.learned:
        found.append(phase("corrections", model.network, objective=_corrections))
        if model.asymmetry:
            found.append(
                phase("asymmetries", model.asymmetry, objective=_asymmetries, encode=_with_context, most_epochs=8)
            )
    if any(model.fitted.judged.values()):
        options = {"objective": _uncertainties, "encode": _with_errors, "start": do_no_harm, "most_epochs": 12}
        found.append(phase("uncertainties", model.uncertainty, **options))
    return found


def encode(model: "Corrector", batch: Batch) -> Batch:
    fitted, online, offline = model.fitted, batch.objects.columns, batch.labels[OBJECTS]
    names, weight = fitted.learned, batch.meta["weight"]
    labels = {"residuals": model.targets.residuals(names, online, offline, torch), "signs": model.signs(batch.objects)}
    if model.physical:
        labels |= {
            side: torch.stack([v[n] for n in names], 1).nan_to_num()
            for side, v in (("online", online), ("offline", offline))
        }
    if fitted.flattening and (scale := fitted.scaling.scale):
        weight = weight * fitted.flattening.weights(online[scale], offline[scale], torch)
    return Batch(model.encoder(batch.inputs)[0], {OBJECTS: labels}, {"weight": weight})


def _corrections(model: "Corrector", batch: Batch) -> tuple[Tensor, Tensor]:
    labels = batch.labels[OBJECTS]
    return _loss(
        model, model.network(batch.inputs, dropout=model.training).out * labels["signs"], labels, batch.meta["weight"]
    )


def _with_context(model: "Corrector", batch: Batch) -> Batch:
    encoded = encode(model, batch)
    regression = model.network(encoded.inputs)
    out = regression.out * encoded.labels[OBJECTS]["signs"]
    columns = {"out": out, "context": model.context(encoded.objects, out, regression.drift)}
    return Batch({OBJECTS: Table(columns)}, encoded.labels, encoded.meta)


def _asymmetries(model: "Corrector", batch: Batch) -> tuple[Tensor, Tensor]:
    assert model.asymmetry is not None
    out = batch.objects["out"] + model.asymmetry(batch.objects["context"])
    return _loss(model, out, batch.labels[OBJECTS], batch.meta["weight"])


def _loss(model: "Corrector", out: Tensor, labels: Columns, weight: Tensor) -> tuple[Tensor, Tensor]:
    if model.physical:
        names = model.fitted.learned
        online, offline = (dict(zip(names, labels[side].T, strict=True)) for side in ("online", "offline"))
        residuals = model.targets.residuals(names, model.corrected(online, out), offline, torch)
        residuals = residuals.masked_fill(labels["residuals"].isnan(), torch.nan)
    else:
        residuals = labels["residuals"] + out * model.scales
    losses, counts = whitened_huber(residuals, model.matrices, torch)
    losses = losses / model.fitted.whitening.norm
    if model.training and (pull := model.setup.config.training.median_pull):
        # It acts on the gradient alone, so that the learning curves show the loss itself.
        absolute = (residuals.nan_to_num(0.0).abs() * (pull / model.scales)).sum(1)
        losses = losses + (absolute - absolute.detach())
    return (weight * losses).sum(), (weight * counts).sum()


def _with_errors(model: "Corrector", batch: Batch) -> Batch:
    encoded = model.encoder(batch.inputs)[0]
    encoded[OBJECTS]["clock"][::_TIME_HIDDEN] = torch.nan
    found = model.run(batch.objects, encoded)
    # A value that is clipped to its bound is often exactly right, by luck that should not look like precision.
    sizes = error_sizes(model, found.values | found.unbounded, batch.labels[OBJECTS])
    return Batch({OBJECTS: Table({"clues": found.clues})}, {OBJECTS: {"sizes": sizes}}, batch.meta)


def _uncertainties(model: "Corrector", batch: Batch) -> tuple[Tensor, Tensor]:
    sizes, weight = batch.labels[OBJECTS]["sizes"], batch.meta["weight"]
    losses = pinball(sizes, model.uncertainty.network(batch.objects["clues"]))
    return (weight * losses.sum(1)).sum(), (weight * (~sizes.isnan()).sum(1)).sum()
