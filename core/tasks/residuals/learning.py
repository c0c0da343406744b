"""The phases in which a model of `Residuals` is trained.

1. Corrections: the main network (the regressor) learns the shifts of the mirrored objects.
2. Asymmetries: a small network learns what breaks the mirror symmetries, such as a dead region.
3. Do no harm: targets that the correction does not clearly improve are set back to their online values.
4. Uncertainties: a small network learns the size of the errors that remain.
5. The phases of the match probability and of the predicted quantities, which `side_learning` describes.

Each phase leaves the earlier networks frozen. Its `encode` function runs them once, and the result serves every epoch.
Each loss function returns the weighted sum of the losses of a batch, and the sum of the weights.

A target is a field that is corrected, and its shift is how far the network moves it from the online value. An object is
mirrored by reflecting it to one side of a symmetric detector, such as positive eta. `Corrector.phases` hands these
phases to the training loop.
"""

from functools import partial

import torch
from torch import Tensor

from scouting_sr.core.interfaces.predictor import Pace, Phase
from scouting_sr.core.interfaces.tables import OBJECTS, Batch, Table
from scouting_sr.core.nn.loss import whitened_huber
from scouting_sr.core.nn.reflection import PhiReflection
from scouting_sr.core.tasks.residuals import side_learning
from scouting_sr.core.tasks.residuals.do_no_harm import pass_through_unimproved_targets
from scouting_sr.core.tasks.residuals.network import CorrectionNetwork, side_inputs
from scouting_sr.core.tasks.residuals.uncertainty import uncertainty_phase

_MAX_ASYMMETRY_EPOCHS = 8

_HIDE_TIME_EVERY = 10
"""The event time is hidden for one in this many objects. The network then also learns the uncertainty that holds
outside the training period, where the time counts as missing."""


def phases(model: CorrectionNetwork, *, reflect_phi: bool) -> list[Phase]:
    """Return the phases in order, without those that have nothing to do."""
    steps = []
    if model.fitted.learned:
        steps.append(_corrections_phase(model, reflect_phi))
        if model.asymmetry:
            steps.append(_asymmetries_phase(model, model.asymmetry))
        steps.append(Phase("do no harm", start=partial(pass_through_unimproved_targets, model)))
    if model.fitted.learns_uncertainties:
        steps.append(uncertainty_phase("uncertainties", model.uncertainty, partial(_encode_for_uncertainties, model)))
    return steps + side_learning.side_phases(model)


def _corrections_phase(model: CorrectionNetwork, reflect_phi: bool) -> Phase:
    has_cloud = model.network.backbone is not None
    # Nobody has said how a layout's extra inputs change under a reflection.
    can_reflect = reflect_phi and has_cloud and not model.fitted.scaling.sides_are_inputs
    reflection = PhiReflection(model.encoder) if can_reflect else None
    takes_unmatched = side_learning.learns_matching_jointly(model)
    return Phase(
        "corrections",
        [*model.network.parameters(), *side_learning.joint_parameters(model)],
        objective=partial(_corrections_loss, model, reflection),
        pace=Pace(orthogonal=has_cloud),
        rows=partial(side_learning.rows_of_first_phase, model) if takes_unmatched else None,
        unpaired=takes_unmatched,
    )


def encode(model: CorrectionNetwork, batch: Batch) -> Batch:
    """Return the encoded inputs, with the uncorrected residuals as labels and with the training weights."""
    online = batch.objects.columns
    offline = batch.labels[OBJECTS]
    names = model.fitted.learned
    labels = {
        "residuals": model.targets.residuals(names, online, offline, torch),
        "mirror_signs": model.mirror_signs(batch.objects),
    }
    if model.has_physical_shifts:
        # Such shifts are added to the values themselves, so the loss must compute the residuals from the values.
        labels["online"] = torch.stack([online[name] for name in names], 1).nan_to_num()
        labels["offline"] = torch.stack([offline[name] for name in names], 1).nan_to_num()
    weights = model.fitted.training_weights(batch.meta["weight"], online, offline, torch)
    encoded, _ = model.encoder(batch.inputs)
    if side_learning.joint_parameters(model):
        labels |= side_learning.side_labels(model, batch)
        context = model.side_context(batch.objects, encoded[OBJECTS])
        encoded[OBJECTS] = encoded[OBJECTS].with_columns(side_context=context)
    return Batch(encoded, {OBJECTS: labels}, {"weight": weights})


def _reflected(model: CorrectionNetwork, reflection: PhiReflection, batch: Batch) -> Batch:
    """Return the batch with its inputs reflected in phi, and with the signs that turn their shifts back."""
    labels = batch.labels[OBJECTS]
    signs = [-1.0 if model.schema[name].odd == "phi" else 1.0 for name in model.fitted.learned]
    mirror_signs = labels["mirror_signs"] * labels["mirror_signs"].new_tensor(signs)
    return Batch(reflection(batch.inputs), {OBJECTS: labels | {"mirror_signs": mirror_signs}}, batch.meta)


def _corrections_loss(
    model: CorrectionNetwork, reflection: PhiReflection | None, batch: Batch
) -> tuple[Tensor, Tensor]:
    if reflection and model.training and torch.rand(()) < 0.5:
        batch = _reflected(model, reflection, batch)
    labels = batch.labels[OBJECTS]
    regression = model.network(batch.inputs, dropout=model.training)
    loss, weight = _loss_of_shifts(model, regression.out * labels["mirror_signs"], batch)
    if model.training and "side_context" in batch.objects:
        inputs = side_inputs(regression, batch.objects["side_context"])
        # The loss of the corrections is a mean over the targets, so the side outputs' is scaled alike. Only its
        # gradient is added, so that the learning curves and the choice of the best epoch are those of the corrections.
        side_loss = len(model.fitted.learned) * side_learning.joint_losses(model, inputs, labels).sum()
        loss = loss + (side_loss - side_loss.detach())
    return loss, weight


def _loss_of_shifts(model: CorrectionNetwork, shifts: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return the whitened Huber loss of the residuals that remain after the shifts. See docs/method.md."""
    residuals = _remaining_residuals(model, shifts, batch)
    losses, n_targets = whitened_huber(residuals, model.whitening_matrices, torch)
    losses = losses / model.fitted.whitening.norm
    median_pull = model.setup.config.training.median_pull
    if model.training and median_pull:
        # An absolute-value loss pulls the result towards the median. Only its gradient is added, so that the
        # learning curves show the Huber loss itself.
        strengths = median_pull / model.shift_units
        absolute_loss = (residuals.nan_to_num(0.0).abs() * strengths).sum(1)
        losses = losses + (absolute_loss - absolute_loss.detach())
    weights = batch.meta["weight"]
    return (weights * losses).sum(), (weights * n_targets).sum()


def _remaining_residuals(model: CorrectionNetwork, shifts: Tensor, batch: Batch) -> Tensor:
    """Return the (objects, targets) residuals after the shifts, with NaN where a target is missing."""
    labels = batch.labels[OBJECTS]
    uncorrected: Tensor = labels["residuals"]
    if not model.has_physical_shifts:
        return uncorrected + shifts * model.shift_units
    names = model.fitted.learned
    online = dict(zip(names, labels["online"].T, strict=True))
    offline = dict(zip(names, labels["offline"].T, strict=True))
    residuals: Tensor = model.targets.residuals(names, model.apply_shifts(online, shifts), offline, torch)
    return residuals.masked_fill(uncorrected.isnan(), torch.nan)


def _asymmetries_phase(model: CorrectionNetwork, asymmetry: torch.nn.Module) -> Phase:
    return Phase(
        "asymmetries",
        list(asymmetry.parameters()),
        objective=partial(_asymmetries_loss, model, asymmetry),
        encode=partial(_encode_for_asymmetries, model),
        most_epochs=_MAX_ASYMMETRY_EPOCHS,
    )


def _encode_for_asymmetries(model: CorrectionNetwork, batch: Batch) -> Batch:
    """Run the frozen regressor, and keep only its shifts and the inputs of the asymmetry network."""
    encoded = encode(model, batch)
    regression = model.network(encoded.inputs)
    shifts = regression.out * encoded.labels[OBJECTS]["mirror_signs"]
    columns = {"shifts": shifts, "inputs": model.asymmetry_inputs(encoded.objects, shifts, regression.drift)}
    return Batch({OBJECTS: Table(columns)}, encoded.labels, encoded.meta)


def _asymmetries_loss(model: CorrectionNetwork, asymmetry: torch.nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
    shifts = batch.objects["shifts"] + asymmetry(batch.objects["inputs"])
    return _loss_of_shifts(model, shifts, batch)


def _encode_for_uncertainties(model: CorrectionNetwork, batch: Batch) -> Batch:
    """Run the frozen correction, and keep only the inputs of the uncertainty network and the errors that remain."""
    encoded, _ = model.encoder(batch.inputs)
    encoded[OBJECTS]["clock"][::_HIDE_TIME_EVERY] = torch.nan  # "clock" is the encoded event time.
    correction = model.correct(batch.objects, encoded)
    # A value that is clipped to a physical bound, such as a fraction of 0, often equals the offline value exactly.
    # That would look like precision, so the error is taken from the value before clipping.
    log_errors = model.log_errors(correction.outputs | correction.unbounded, batch.labels[OBJECTS])
    inputs = Table({"inputs": correction.uncertainty_inputs})
    return Batch({OBJECTS: inputs}, {OBJECTS: {"log_errors": log_errors}}, batch.meta)
