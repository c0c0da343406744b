"""How the side outputs are trained: the match probability, and the quantities of a layout's [NAME.predict].

In the first phase they learn together with the corrections, so that the backbone comes to carry what they need.
`joint_losses` gives their part of that phase's loss. Afterwards the backbone is frozen, and each side output is trained
further by itself, in the phases that `side_phases` returns. `learning` puts all phases in order.

The side outputs always learn with the event weights, and never with those that flatten the spectrum.
"""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from scouting_sr.core.dataset.identity import mix, uniform
from scouting_sr.core.interfaces.predictor import Phase
from scouting_sr.core.interfaces.tables import MATCHED, OBJECTS, Array, Batch, Columns, Table
from scouting_sr.core.interfaces.task import PREDICT
from scouting_sr.core.tasks.residuals.matching import MatchClassifier
from scouting_sr.core.tasks.residuals.network import CorrectionNetwork
from scouting_sr.core.tasks.residuals.predicted import PredictedQuantities
from scouting_sr.core.tasks.residuals.uncertainty import uncertainty_phase

_MAX_EPOCHS = 8


def learns_matching_jointly(model: CorrectionNetwork) -> bool:
    """Return whether the first phase takes unmatched objects. Without a backbone it has nothing to share with them."""
    has_shared_layers = model.network.backbone is not None
    return bool(model.match_classifier and has_shared_layers and model.setup.config.training.match_weight)


def joint_parameters(model: CorrectionNetwork) -> list[torch.nn.Parameter]:
    """Return the parameters of the side outputs that learn in the first phase."""
    parameters = list(model.predicted.network.parameters()) if model.predicted else []
    if model.match_classifier and learns_matching_jointly(model):
        parameters += model.match_classifier.parameters()
    return parameters


def rows_of_first_phase(model: CorrectionNetwork, batch: Batch) -> Array:
    """Return a mask of all matched objects and about as many unmatched ones. More would only slow the phase down."""
    assert model.fitted.matching is not None
    # "digest" is a hash of the event, and `mix` hashes it with the row. So the same objects are drawn in every epoch.
    draw = uniform(mix([batch.meta["digest"], batch.meta["row"]]))
    return np.asarray(batch.meta[MATCHED] | (draw < model.fitted.matching.unmatched_fraction_in_first_phase))


def side_labels(model: CorrectionNetwork, batch: Batch) -> Columns:
    """Return the labels of the side outputs, and the event weights, from a batch that is not yet encoded."""
    labels = {PREDICT + name: batch.labels[OBJECTS][PREDICT + name] for name in model.fitted.predicted}
    if MATCHED in batch.meta:
        labels[MATCHED] = batch.meta[MATCHED].float()
    return labels | {"event_weight": batch.meta["weight"]}


def joint_losses(model: CorrectionNetwork, inputs: Tensor, labels: Columns) -> Tensor:
    """Return each object's weighted loss in the side outputs during the first phase."""
    settings = model.setup.config.training
    losses = torch.zeros_like(labels["event_weight"])
    if model.predicted:
        # The mean keeps many predicted quantities from crowding the corrections out of the backbone.
        mean_loss = model.predicted.losses(inputs, labels) / len(model.fitted.predicted)
        losses = losses + settings.predict_weight * mean_loss
    if model.match_classifier and model.fitted.matching and learns_matching_jointly(model):
        # Leaving unmatched objects out raises the odds of a match by a known factor.
        logits = model.match_classifier(inputs) - math.log(model.fitted.matching.unmatched_fraction_in_first_phase)
        losses = losses + settings.match_weight * _cross_entropy(logits, labels)
    weighted: Tensor = losses * labels["event_weight"]
    return weighted


def side_phases(model: CorrectionNetwork) -> list[Phase]:
    """Return the phases in which the side outputs learn by themselves."""
    phases = []
    encode = partial(_encode_through_backbone, model)
    if classifier := model.match_classifier:
        parameters = list(classifier.parameters())
        objective = partial(_matching_loss, classifier)
        phases.append(Phase("matching", parameters, objective, encode=encode, most_epochs=_MAX_EPOCHS, unpaired=True))
    if predicted := model.predicted:
        parameters = list(predicted.network.parameters())
        objective = partial(_predictions_loss, predicted)
        phases.append(Phase("predictions", parameters, objective, encode=encode, most_epochs=_MAX_EPOCHS))
        if predicted.uncertainty:
            encode_errors = partial(_encode_errors_of_predictions, model, predicted)
            phases.append(uncertainty_phase("uncertainties of predictions", predicted.uncertainty, encode_errors))
    return phases


def _encode_through_backbone(model: CorrectionNetwork, batch: Batch) -> Batch:
    """Run the frozen backbone, and keep only the inputs of the side outputs and their labels."""
    inputs = model.side_inputs_of(batch.inputs)
    return Batch({OBJECTS: Table({"inputs": inputs})}, {OBJECTS: side_labels(model, batch)})


def _cross_entropy(logits: Tensor, labels: Columns) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, labels[MATCHED], reduction="none")


def _matching_loss(classifier: MatchClassifier, batch: Batch) -> tuple[Tensor, Tensor]:
    labels = batch.labels[OBJECTS]
    losses = _cross_entropy(classifier(batch.objects["inputs"]), labels)
    return (labels["event_weight"] * losses).sum(), labels["event_weight"].sum()


def _predictions_loss(predicted: PredictedQuantities, batch: Batch) -> tuple[Tensor, Tensor]:
    labels = batch.labels[OBJECTS]
    losses = predicted.losses(batch.objects["inputs"], labels)
    return (labels["event_weight"] * losses).sum(), labels["event_weight"].sum()


def _encode_errors_of_predictions(model: CorrectionNetwork, predicted: PredictedQuantities, batch: Batch) -> Batch:
    columns, uncertainty_inputs = predicted.values(model.side_inputs_of(batch.inputs))
    log_errors = predicted.log_errors(columns, batch.labels[OBJECTS])
    return Batch({OBJECTS: Table({"inputs": uncertainty_inputs})}, {OBJECTS: {"log_errors": log_errors}}, batch.meta)
