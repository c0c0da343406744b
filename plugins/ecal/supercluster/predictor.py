"""The predictor of `supercluster`: DeepSC with its input encoding, its losses and its phases of training.

A predictor is the torch module that goes from raw columns to physical outputs, and `Superclustering` creates this one.
A window is the set of clusters around one seed, a cluster above a threshold in ET. Its clusters are called members. A
member is signal if it belongs to the seed's particle. DeepSC has shared layers, the trunk, whose output is called
`graph`. Its three heads score the members, correct the energy and tell the flavour (photon, electron or jet). Training
runs the steps of `phases` on batches that `encode` has standardised.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional

import scouting_sr as sr
from scouting_sr import networks as net
from scouting_sr.plugins.ecal.fields import ELECTRON, FLAVOURS, JET, PHOTON
from scouting_sr.plugins.ecal.learner import EcalLearner
from scouting_sr.plugins.ecal.pretraining import simulated_showers, with_pretraining
from scouting_sr.plugins.ecal.supercluster.cascade import FLAVOUR_SCORES, SCORE_THRESHOLD
from scouting_sr.plugins.ecal.supercluster.network import DeepSC, WindowTensors
from scouting_sr.plugins.ecal.supercluster.windows import Windows

_MAX_LOG_CORRECTION = 2
_IMPOSSIBLE_LOGIT = -1e4

# The weights of the loss's terms, beside the F-score's weight of 1.
_ASSIGNMENT_WEIGHT = 0.1
_ENERGY_WEIGHT = 0.05
_FLAVOUR_WEIGHT = 0.05
_ENERGY_ERROR_SCALE = 0.02
"""The energy's loss is quadratic below this relative error, and logarithmic above it."""


class DeepSCPredictor(EcalLearner):
    """Gives each member a `score`, and each window flavour scores and the factor `correction` for its raw energy."""

    # The typical spread of each output, against which differences between two evaluations are judged.
    UNITS: ClassVar[Mapping[str, float]] = {
        "correction": 0.05,
        **dict.fromkeys(FLAVOUR_SCORES, 1.0),
        "members.score": 1.0,
    }

    flavour_shares: Tensor
    """The shares of photons, electrons and jets in the training split."""

    def __init__(
        self, task: sr.Task, setup: sr.Setup, state: Mapping[str, Any], channels: int, pretraining_epochs: int
    ) -> None:
        super().__init__(setup, state)
        self.task = task
        self.pretraining_epochs = pretraining_epochs
        widths = self.encoder.widths
        self.network = DeepSC(widths[sr.OBJECTS], widths["members"], widths["crystals"], channels)
        self.register_buffer("flavour_shares", torch.tensor(state["flavour_shares"]), persistent=False)

    def encode_inputs(self, tables: dict[str, sr.Table]) -> tuple[dict[str, sr.Table], Tensor]:
        """Return the standardised tables and the flags, with some raw columns that the network and the losses need.

        Those are each window's `total` energy, each member's `share` of that total and its `isSeed`, and each hit's
        `place`, which is its offset in crystals from the cluster's most energetic hit.
        """
        encoded, flags = super().encode_inputs(tables)
        members, crystals = tables["members"], tables["crystals"]
        packing = net.Packing.of(members)
        total = _sum_by_window(members["energy"], packing)
        place = torch.stack([crystals["outward"], crystals["along"]], 1)
        share = members["energy"] / total[packing.owners]
        encoded = {
            sr.OBJECTS: encoded[sr.OBJECTS].with_columns(total=total),
            "members": encoded["members"].with_columns(share=share, isSeed=members["isSeed"]),
            "crystals": encoded["crystals"].with_columns(place=place),
        }
        return encoded, flags

    def forward(self, tables: dict[str, sr.Table]) -> sr.Columns:
        encoded, flags = self.encode_inputs(tables)
        windows = WindowTensors.of(encoded)
        members = encoded["members"]
        graph, logits = self.network.assign(windows)
        score = _scores(logits, members)
        accepted = (score > SCORE_THRESHOLD).float()
        log_correction = self.network.log_correction(graph, accepted, members["share"], windows)
        probabilities = self._flavour_logits(graph, members["share"], windows).softmax(1)
        return {
            "correction": log_correction.clamp(-_MAX_LOG_CORRECTION, _MAX_LOG_CORRECTION).exp(),
            **{name: probabilities[:, column] for column, name in enumerate(FLAVOUR_SCORES)},
            "members.score": score,
            "flags": flags,
        }

    def _flavour_logits(self, graph: Tensor, share: Tensor, windows: WindowTensors) -> Tensor:
        """Return logits of shape (windows, 3). A flavour that the training split lacked gets no probability."""
        logits = self.network.flavour(graph, share, windows).float()
        return torch.where(self.flavour_shares > 0, logits, _IMPOSSIBLE_LOGIT)

    def notes(self) -> list[str]:
        """Return a note to the user for each flavour that the training split lacks."""
        absent = [name for name, share in zip(FLAVOURS, self.fitted["flavour_shares"], strict=True) if not share]
        return [f"The training split has no {name}, so {name}Score is always 0." for name in absent]

    def encode(self, batch: sr.Batch) -> sr.Batch:
        """Return the encoded inputs, with the labels in the form that the losses use."""
        encoded = self.encode_training_inputs(batch.inputs)
        truth = batch.labels[sr.OBJECTS]
        window_labels = {
            # The classes are in the order of FLAVOURS: 0 is a photon, 1 an electron and 2 a jet.
            "flavour_class": (truth["flavour"] == ELECTRON) + 2 * (truth["flavour"] == JET),
            "energy_over_total": truth["energy"] / encoded[sr.OBJECTS]["total"],
        }
        member_labels = {"signal": batch.labels["members"]["signal"], "cost": _cost_of_mistake(batch)}
        return sr.Batch(encoded, {sr.OBJECTS: window_labels, "members": member_labels}, batch.meta)

    def phases(self) -> Sequence[sr.Phase]:
        """Train everything on electrons and photons, and then only the flavour head, on jets too."""
        pace = sr.Pace(epochs=8, learning_rate=0.0005)
        whole_network = sr.Phase(
            "superclusters",
            list(self.network.parameters()),
            self._full_loss,
            rows=lambda batch: batch.labels[sr.OBJECTS]["flavour"] != JET,
            pace=pace,
        )
        flavour_head = sr.Phase(
            "flavours",
            list(self.network.flavour.parameters()),
            self._flavour_loss,
            encode=self._encode_through_trunk,
            pace=pace,
        )
        conditions = self.fitted["conditions"]
        without_jets = simulated_showers(self.task, Windows(), conditions, [PHOTON, ELECTRON])
        with_jets = simulated_showers(self.task, Windows(), conditions, [PHOTON, PHOTON, ELECTRON, JET, JET])
        return [
            *with_pretraining(whole_network, without_jets, self.pretraining_epochs),
            *with_pretraining(flavour_head, with_jets, self.pretraining_epochs),
        ]

    def _full_loss(self, batch: sr.Batch) -> tuple[Tensor, Tensor]:
        """Return the weighted sum of the losses of all three heads, and the sum of the weights."""
        windows = WindowTensors.of(batch.inputs)
        packing = windows.cluster_packing
        members = batch.inputs["members"]
        share = members["share"]
        labels = batch.labels[sr.OBJECTS]
        signal = batch.labels["members"]["signal"]
        cost = batch.labels["members"]["cost"]

        graph, logits = self.network.assign(windows)
        score = _scores(logits, members)
        member_loss = functional.binary_cross_entropy_with_logits(logits, signal, cost, reduction="none")

        accepted = (score > SCORE_THRESHOLD).float()
        raw_over_total = _sum_by_window(share * accepted, packing)
        log_correction = self.network.log_correction(graph, accepted, share, windows)
        # This is ln(corrected energy / true energy).
        energy_error = log_correction + torch.log(raw_over_total / labels["energy_over_total"])

        losses = _ASSIGNMENT_WEIGHT * _sum_by_window(member_loss, packing)
        losses = losses + _f_score_loss(score, signal, share, packing)
        losses = losses + _ENERGY_WEIGHT * torch.log1p((energy_error / _ENERGY_ERROR_SCALE).square())
        logits_without_jet = self._flavour_logits(graph, share, windows)[:, :2]
        losses = losses + _FLAVOUR_WEIGHT * self._cross_entropy(logits_without_jet, labels["flavour_class"])
        weight = batch.meta["weight"]
        return (weight * losses).sum(), weight.sum()

    def _encode_through_trunk(self, batch: sr.Batch) -> sr.Batch:
        """Encode a batch and add the frozen trunk's output, without dropout, as the members' column `graph`."""
        encoded = self.encode(batch)
        was_training = self.network.training
        _, graph = self.network.eval().trunk(WindowTensors.of(encoded.inputs))
        self.network.train(was_training)
        members = encoded.inputs["members"].with_columns(graph=graph)
        return sr.Batch(encoded.inputs | {"members": members}, encoded.labels, encoded.meta)

    def _flavour_loss(self, batch: sr.Batch) -> tuple[Tensor, Tensor]:
        """Return the weighted sum of the flavour head's losses, and the sum of the weights."""
        members = batch.inputs["members"]
        logits = self._flavour_logits(members["graph"], members["share"], WindowTensors.of(batch.inputs))
        losses = self._cross_entropy(logits, batch.labels[sr.OBJECTS]["flavour_class"])
        weight = batch.meta["weight"]
        return (weight * losses).sum(), weight.sum()

    def _cross_entropy(self, logits: Tensor, flavour_class: Tensor) -> Tensor:
        """Return each window's cross-entropy, or 0 if the training split lacks its flavour."""
        is_in_training_split = self.flavour_shares[flavour_class] > 0
        # The log of each flavour's share is added only in the loss, so the bare logits are for equally common flavours.
        log_prior = self.flavour_shares[: logits.shape[1]].clamp(min=1e-9).log()
        return is_in_training_split * functional.cross_entropy(logits + log_prior, flavour_class, reduction="none")


def _scores(logits: Tensor, members: sr.Table) -> Tensor:
    """Return each member's probability of belonging to the supercluster. That of the seed is 1."""
    return torch.maximum(logits.sigmoid(), members["isSeed"])


def _cost_of_mistake(batch: sr.Batch) -> Tensor:
    """Return each member's weight in the cross-entropy. It rises with the member's ET, and is 0 for the seed.

    Missing a signal cluster costs up to 15 times as much as taking pile-up, most of all for a soft cluster beside a
    hard seed. Such a cluster comes with more energy below the thresholds, and pile-up hardly matters to a hard shower.
    """
    members = batch.inputs["members"]
    seed_factor = (1.2 * batch.objects["seedEt"].sqrt()).clamp(3, 9)[net.Packing.of(members).owners]
    softness = (members["et"] / 0.4) ** -0.75
    factor_if_missed = (seed_factor * softness).clamp(1, 15)
    et_factor = (members["et"] / 0.5).clamp(0.5, 3)
    is_signal = batch.labels["members"]["signal"] > 0
    cost: Tensor = et_factor * (1 - members["isSeed"]) * torch.where(is_signal, factor_if_missed, 1.0)
    return cost


def _sum_by_window(values: Tensor, packing: net.Packing) -> Tensor:
    """Return for each window the sum of its members' values."""
    return net.add_rows(packing.clouds, packing.owners, values[:, None])[:, 0]


def _f_score_loss(score: Tensor, signal: Tensor, weight: Tensor, packing: net.Packing) -> Tensor:
    """Return for each window 1 minus the weighted F-score, with probabilities in place of decisions."""
    twice_true_positives = 2 * _sum_by_window(weight * score * signal, packing)
    accepted_plus_signal = _sum_by_window(weight * (score + signal), packing)
    return 1 - twice_true_positives / accepted_plus_signal
