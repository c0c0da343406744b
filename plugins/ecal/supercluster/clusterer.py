"""DeepSC with its inputs, its losses and its phases."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import scouting_sr as sr
from scouting_sr import networks as net
from scouting_sr.plugins.ecal.fields import ELECTRON, FLAVOURS, JET, PHOTON
from scouting_sr.plugins.ecal.learner import EcalLearner
from scouting_sr.plugins.ecal.pretraining import conditions, pretrained, simulated
from scouting_sr.plugins.ecal.supercluster.cascade import SCORES
from scouting_sr.plugins.ecal.supercluster.network import DeepSC, Window
from scouting_sr.plugins.ecal.supercluster.windows import Windows

if TYPE_CHECKING:
    from scouting_sr.plugins.ecal.supercluster.task import Superclustering


def fitted(setup: sr.Setup, train: sr.Blocks) -> dict[str, Any]:
    totals = np.zeros(len(FLAVOURS))
    for block in train():
        totals += [
            block.meta["weight"][block.labels[sr.OBJECTS]["flavour"] == code].sum() for code in FLAVOURS.values()
        ]
    if not totals[:2].any():
        raise sr.DataError("The training split has no photon and no electron.", "Check `flavour` under [generated].")
    shares = (totals / totals.sum()).tolist()
    return net.fit_inputs(setup, train, "seedEt") | {"flavour_shares": shares, "conditions": conditions(setup, train)}


class Clusterer(EcalLearner):
    UNITS: ClassVar[Mapping[str, float]] = {"correction": 0.05, **dict.fromkeys([*SCORES, "members.score"], 1.0)}

    shares: Tensor

    def __init__(self, task: "Superclustering", setup: sr.Setup, state: Mapping[str, Any]) -> None:
        super().__init__(setup, state)
        self.task, widths = task, self.encoder.widths
        self.network = DeepSC(widths[sr.OBJECTS], widths["members"], widths["crystals"], task.channels)
        self.register_buffer("shares", torch.tensor(state["flavour_shares"]), persistent=False)

    def encoded(self, tables: dict[str, sr.Table]) -> tuple[dict[str, sr.Table], Tensor]:
        (encoded, flags), members, crystals = super().encoded(tables), tables["members"], tables["crystals"]
        packing = net.Packing.of(members)
        total = _sums(members["energy"], packing)
        place = torch.stack([crystals["outward"], crystals["along"]], 1)
        own = {"share": members["energy"] / total[packing.owners], "isSeed": members["isSeed"]}
        return {
            sr.OBJECTS: encoded[sr.OBJECTS].with_columns(total=total),
            "members": encoded["members"].with_columns(**own),
            "crystals": encoded["crystals"].with_columns(place=place),
        }, flags

    def forward(self, tables: dict[str, sr.Table]) -> sr.Columns:
        encoded, flags = self.encoded(tables)
        window, members = window_of(encoded), encoded["members"]
        graph, logits = self.network.assign(window)
        score = torch.maximum(logits.sigmoid(), members["isSeed"])
        correction = self.network.correction(graph, (score > 0.5).float(), members["share"], window)
        flavour = self._flavour(graph, members["share"], window).softmax(1)
        scores = {name: flavour[:, n] for n, name in enumerate(SCORES)}
        return {"correction": correction.clamp(-2, 2).exp(), **scores, "members.score": score, "flags": flags}

    def _flavour(self, graph: Tensor, share: Tensor, window: Window) -> Tensor:
        """A flavour that training lacked gets no probability."""
        return torch.where(self.shares > 0, self.network.flavour(graph, share, window).float(), -1e4)

    def notes(self) -> list[str]:
        absent = [name for name, share in zip(FLAVOURS, self.fitted["flavour_shares"], strict=True) if not share]
        return [f"The training split has no {name}, so {name}Score is always 0." for name in absent]

    def encode(self, batch: sr.Batch) -> sr.Batch:
        encoded, truth, members = self.for_training(batch.inputs), batch.labels[sr.OBJECTS], batch.inputs["members"]
        labels = {
            "flavour": (truth["flavour"] == ELECTRON) + 2 * (truth["flavour"] == JET),
            "true": truth["energy"] / encoded[sr.OBJECTS]["total"],
        }
        # A wrong decision costs with the cluster's ET. Missing one costs more than taking pile-up, the more so for a
        # soft cluster beside a hard seed: it comes with energy below the thresholds, and pile-up hardly counts there.
        hardness = (1.2 * batch.objects["seedEt"].sqrt()).clamp(3, 9)[net.Packing.of(members).owners]
        missed = (hardness * (members["et"] / 0.4) ** -0.75).clamp(1, 15)
        signal = batch.labels["members"]["signal"]
        cost = (members["et"] / 0.5).clamp(0.5, 3) * (1 - members["isSeed"]) * torch.where(signal > 0, missed, 1.0)
        return sr.Batch(encoded, {sr.OBJECTS: labels, "members": {"signal": signal, "cost": cost}}, batch.meta)

    def phases(self) -> Sequence[sr.Phase]:
        """Electrons and photons, then jets too with all but the flavour head frozen. Each starts on the simulator."""
        pace = sr.Pace(epochs=8, learning_rate=0.0005)
        showers = sr.Phase(
            "superclusters",
            list(self.network.parameters()),
            self._everything,
            rows=lambda batch: batch.labels[sr.OBJECTS]["flavour"] != JET,
            pace=pace,
        )
        flavours = sr.Phase(
            "flavours", list(self.network.flavour.parameters()), self._flavours, encode=self._with_graph, pace=pace
        )
        mixes = ([PHOTON, ELECTRON], [PHOTON, PHOTON, ELECTRON, JET, JET])
        made = [simulated(self.task, Windows(), self.fitted["conditions"], np.array(mix)) for mix in mixes]
        return [
            *pretrained(showers, made[0], self.task.pretraining),
            *pretrained(flavours, made[1], self.task.pretraining),
        ]

    def _everything(self, batch: sr.Batch) -> tuple[Tensor, Tensor]:
        window, members, labels = window_of(batch.inputs), batch.inputs["members"], batch.labels[sr.OBJECTS]
        graph, logits = self.network.assign(window)
        signal, share, packing = batch.labels["members"]["signal"], members["share"], window.of_window
        score = torch.maximum(logits.sigmoid(), members["isSeed"])
        entropy = functional.binary_cross_entropy_with_logits(
            logits, signal, batch.labels["members"]["cost"], reduction="none"
        )
        accepted = (score > 0.5).float()
        raw = _sums(share * accepted, packing)
        error = self.network.correction(graph, accepted, share, window) + torch.log(raw / labels["true"])
        losses = (
            0.1 * _sums(entropy, packing)
            + _soft_f(score, signal, share, packing)
            + 0.05 * torch.log1p((error / 0.02).square())
            + 0.05 * self._entropy(self._flavour(graph, share, window)[:, :2], labels["flavour"])
        )
        return (batch.meta["weight"] * losses).sum(), batch.meta["weight"].sum()

    def _with_graph(self, batch: sr.Batch) -> sr.Batch:
        """The trunk is frozen by now, and runs without dropout."""
        encoded, training = self.encode(batch), self.network.training
        _, graph = self.network.eval().trunk(window_of(encoded.inputs))
        self.network.train(training)
        members = encoded.inputs["members"].with_columns(graph=graph)
        return sr.Batch(encoded.inputs | {"members": members}, encoded.labels, encoded.meta)

    def _flavours(self, batch: sr.Batch) -> tuple[Tensor, Tensor]:
        members, weight = batch.inputs["members"], batch.meta["weight"]
        logits = self._flavour(members["graph"], members["share"], window_of(batch.inputs))
        return (weight * self._entropy(logits, batch.labels[sr.OBJECTS]["flavour"])).sum(), weight.sum()

    def _entropy(self, logits: Tensor, flavour: Tensor) -> Tensor:
        """The sample's own mix is added here, so that the logits learn to be without it."""
        known = self.shares[flavour] > 0
        return known * functional.cross_entropy(
            logits + self.shares[: logits.shape[1]].clamp(min=1e-9).log(), flavour, reduction="none"
        )


def window_of(encoded: dict[str, sr.Table]) -> Window:
    members, hits = encoded["members"], encoded["crystals"]
    clusters = (members["features"], net.Packing.of(members))
    return Window(
        encoded[sr.OBJECTS]["features"], *clusters, hits["features"], net.Packing.of(hits), hits["place"], hits["share"]
    )


def _sums(values: Tensor, packing: net.Packing) -> Tensor:
    return net.add_rows(packing.clouds, packing.owners, values[:, None])[:, 0]


def _soft_f(score: Tensor, signal: Tensor, weight: Tensor, packing: net.Packing) -> Tensor:
    """One less the F-score, with probabilities in place of decisions."""
    return 1 - 2 * _sums(weight * score * signal, packing) / _sums(weight * (score + signal), packing)
