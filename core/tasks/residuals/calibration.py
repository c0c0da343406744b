"""The last step of training: measure on the validation split how far the finished model can be trusted.

`Corrector.calibrate` calls this. It adjusts each object's uncertainty to cover 68% of the errors, measures the
systematic uncertainty of the scale (the main momentum or energy, usually pt), and stores two sets of response and pull
values to compare later data with. The "reference" holds within the training period. The "forecast" is measured with the
event time hidden, which is how the model runs outside that period.

A replica is the network's last layer, fitted again to a bootstrap copy of the training events; see `systematics`.

`evidence` holds the labelled splits of the dataset, and a function that runs the model on them.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from scouting_sr.core.interfaces.event import TIME
from scouting_sr.core.interfaces.evidence import Blocks, Evidence
from scouting_sr.core.interfaces.tables import MATCHED, OBJECTS, Array, Batch, Columns, concatenate
from scouting_sr.core.nn.tensors import to_tensors
from scouting_sr.core.tasks.residuals import matching
from scouting_sr.core.tasks.residuals.monitoring import monitored_values
from scouting_sr.core.tasks.residuals.network import Correction, CorrectionNetwork
from scouting_sr.core.tasks.residuals.systematics import Replicas, measure_scale_uncertainty
from scouting_sr.core.tasks.residuals.uncertainty import with_training
from scouting_sr.core.tasks.residuals.views import Views

_BATCH_SIZE = 2048

_CALIBRATION_BATCHES = 12
"""A validation split with fewer batches than this is topped up with training objects to calibrate uncertainties."""


class _CorrectedBatch(NamedTuple):
    """A batch of numpy arrays, with its offline values and its correction as tensors."""

    batch: Batch
    offline: Columns
    correction: Correction


def calibrate(model: CorrectionNetwork, evidence: Evidence) -> None:
    """Calibrate the objects' uncertainties, and add the scale's uncertainty and the references to `model.fitted`."""
    model.requires_grad_(False)
    _calibrate_side_outputs(model, evidence)
    has_times = _calibrate_within_period(model, evidence)
    forecast: object = model.fitted.reference
    if has_times:
        without_time = Views.predicted(evidence.validation(), lambda batch: evidence.predict(_hide_time(batch)))
        forecast = monitored_values(without_time, model.setup, model.fitted.scaling.scale)
    model.fitted = model.fitted.replace(forecast=forecast)


def _calibrate_side_outputs(model: CorrectionNetwork, evidence: Evidence) -> None:
    """Calibrate the match probability, and the uncertainties of the predicted quantities."""
    if model.match_classifier and model.fitted.matching:
        samples = []
        for batch, _, inputs in _side_inputs(model, evidence.validation_with_unpaired):
            logits = model.match_classifier(inputs).cpu().numpy()
            samples.append({"logits": logits, "is_matched": batch.meta[MATCHED], "weights": batch.meta["weight"]})
        model.fitted = model.fitted.replace(matching=matching.calibrate(model.fitted.matching, **concatenate(samples)))

    if model.predicted and model.predicted.uncertainty:
        samples = []
        for batch, labels, inputs in _side_inputs(model, evidence.validation):
            columns, uncertainty_inputs = model.predicted.values(inputs)
            predicted = model.predicted.uncertainty.network(uncertainty_inputs).cpu().numpy()
            log_errors = model.predicted.log_errors(columns, labels).cpu().numpy()
            samples.append({"predicted": predicted, "log_errors": log_errors, "weights": batch.meta["weight"]})
        model.predicted.uncertainty.calibrate(**concatenate(samples))


def _side_inputs(model: CorrectionNetwork, split: Blocks) -> Iterator[tuple[Batch, Columns, torch.Tensor]]:
    """Yield each small batch of a split, with its labels and the inputs of the side outputs as tensors."""
    for block in split():
        for batch in block.pieces(_BATCH_SIZE):
            tensors = to_tensors(batch, model.device)
            yield batch, tensors.labels[OBJECTS], model.side_inputs_of(tensors.inputs)


def _calibrate_within_period(model: CorrectionNetwork, evidence: Evidence) -> bool:
    """Do all of `calibrate` except the forecast, and return whether any validation object has an event time."""
    scale = model.fitted.scaling.scale
    scale_target = _target_that_corrects_scale(model)
    hidden_layers = _calibrate_uncertainties(model, evidence, keep_hidden=scale_target is not None)

    # The pulls need the calibrated uncertainties, so this cannot share the pass above.
    validation = Views.predicted(evidence.validation(), evidence.predict)
    model.fitted = model.fitted.replace(reference=monitored_values(validation, model.setup, scale))
    if scale in validation.corrected:
        weights = model.fitted.training_weights(validation.weight, validation.online, validation.offline)
        shifts = _replica_shifts(model, evidence.train, scale_target, hidden_layers) if scale_target else ()
        uncertainty = measure_scale_uncertainty(validation, scale, weights, shifts)
        model.fitted = model.fitted.replace(scale_uncertainty=uncertainty)
    return TIME in validation.online and not np.isnan(validation.online[TIME]).all()


def _calibrate_uncertainties(model: CorrectionNetwork, evidence: Evidence, *, keep_hidden: bool) -> list[Array]:
    """Make the uncertainties cover 68% of the validation split.

    Returns:
        With `keep_hidden`, the input of the regressor's last layer for each batch. The replicas need it, and keeping
        it saves running the network over the split once more.
    """
    hidden_layers = []
    samples = []
    for corrected in _corrected_batches(model, evidence.validation):
        if keep_hidden:
            hidden_layers.append(corrected.correction.hidden.cpu().numpy())
        if model.fitted.learns_uncertainties:
            samples.append(_errors_of(model, corrected))
    if samples:
        n_more_batches = max(_CALIBRATION_BATCHES - len(samples), 0)
        training_batches = itertools.islice(_corrected_batches(model, evidence.train), n_more_batches)
        training = [_errors_of(model, corrected) for corrected in training_batches]
        validation = concatenate(samples)
        model.uncertainty.calibrate(**(with_training(validation, concatenate(training)) if training else validation))
    return hidden_layers


def _errors_of(model: CorrectionNetwork, corrected: _CorrectedBatch) -> Columns:
    """Return the arguments of `Uncertainty.calibrate` for one batch."""
    batch, offline, correction = corrected
    return {
        "predicted": model.uncertainty.network(correction.uncertainty_inputs).cpu().numpy(),
        "log_errors": model.log_errors(correction.outputs, offline).cpu().numpy(),
        "weights": batch.meta["weight"],
    }


def _target_that_corrects_scale(model: CorrectionNetwork) -> str | None:
    """Return the first corrected target that the scale depends on: the scale itself, or one such as the energy."""
    fitted = model.fitted
    if fitted.scaling.scale is None:
        return None
    for name in model.targets.targets_of(fitted.scaling.scale):
        if name in fitted.learned and name not in fitted.passed:
            return name
    return None


def _replica_shifts(
    model: CorrectionNetwork, train: Blocks, target: str, hidden_layers: list[Array]
) -> Iterator[Array]:
    """Yield for each batch of `hidden_layers` how each bootstrap replica would change the residual of `target`.

    The arrays are (objects, replicas). For a momentum or an energy, such a change is a relative one.
    """
    fitted = model.fitted
    spread = fitted.whitening.scales[fitted.learned.index(target)]
    replicas = Replicas()
    # `spread` is the standard deviation of the uncorrected residuals, and "digest" is a hash that identifies an event.
    for batch, offline, correction in _corrected_batches(model, train):
        residuals = model.targets.residuals([target], correction.outputs, offline, torch)[:, 0].cpu().numpy()
        weights = fitted.training_weights(batch.meta["weight"], batch.objects.columns, batch.labels[OBJECTS])
        replicas.add(correction.hidden.cpu().numpy(), residuals / spread, weights, batch.meta["digest"])
    changes = replicas.changes()
    weight_changes = changes[:-1]
    bias_changes = changes[-1]
    for hidden in hidden_layers:
        yield spread * (hidden @ weight_changes + bias_changes)


def _corrected_batches(model: CorrectionNetwork, split: Blocks) -> Iterator[_CorrectedBatch]:
    """Run the network over a split, a small batch at a time."""
    for block in split():
        for batch in block.pieces(_BATCH_SIZE):
            tensors = to_tensors(batch, model.device)
            encoded, _ = model.encoder(tensors.inputs)
            yield _CorrectedBatch(batch, tensors.labels[OBJECTS], model.correct(tensors.objects, encoded))


def _hide_time(batch: Batch) -> Batch:
    """Return the inputs with a missing time, which the network treats like a time outside its training period."""
    objects = batch.objects.with_columns(**{TIME: np.full(len(batch), np.nan)})
    return Batch(batch.inputs | {OBJECTS: objects})
