"""Saves the state of training after each epoch, so that an interrupted run can go on from there.

Training is a sequence of phases, each of which fits some of the model's parameters for some epochs. `Trainer` in
`loop.py` is the only user of this file.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from scouting_sr.core._util.progress import log
from scouting_sr.core.io.output.atomic import write_bytes

Weights = dict[str, torch.Tensor]


def _empty_history() -> dict[str, list[Any]]:
    return {"phase": [], "epoch": [], "train": [], "validation": []}


@dataclass
class Checkpoint:
    """How far training has come. It is stored as one safetensors file.

    Attributes:
        phase: the number of the current phase, counting only those that have parameters to learn.
        epoch: the number of finished epochs of that phase.
        best_loss: the phase's lowest validation loss so far, or None before the loss has first been computed.
        history: for every epoch of every phase so far, the phase's name, the epoch's number and the two losses.
        weights: the model's weights after the last epoch.
        best: the weights that gave `best_loss`.
        optimiser: the optimiser's state, from `Optimiser.tensors`.
    """

    phase: int = 0
    epoch: int = 0
    best_loss: float | None = None
    history: dict[str, list[Any]] = field(default_factory=_empty_history)
    weights: Weights = field(default_factory=dict)
    best: Weights = field(default_factory=dict)
    optimiser: Weights = field(default_factory=dict)

    def save(self, path: Path, request: str) -> None:
        """Write the checkpoint. `request` is a text that identifies the data and the settings of this training."""
        tensors: Weights = {}
        for group, group_tensors in self._tensor_groups().items():
            tensors |= {f"{group}/{name}": tensor.cpu().contiguous() for name, tensor in group_tensors.items()}
        position = {"phase": self.phase, "epoch": self.epoch, "best_loss": self.best_loss, "history": self.history}
        metadata = {"request": request, "position": json.dumps(position)}
        write_bytes(path, safetensors.torch.save(tensors, metadata))

    @classmethod
    def load(cls, path: Path, request: str) -> "Checkpoint":
        """Return the saved checkpoint, or an empty one if the file is missing, damaged or has another `request`."""
        if not path.exists():
            return cls()
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata()
                if metadata["request"] != request:
                    log.warning("The interrupted training in this folder had other data or settings. Starting again.")
                    return cls()
                checkpoint = cls(**json.loads(metadata["position"]))
                groups = checkpoint._tensor_groups()
                for key in file.keys():  # noqa: SIM118 (not a dict)
                    group, _, name = key.partition("/")
                    groups[group][name] = file.get_tensor(key).clone()
        except SafetensorError:
            log.warning("%s is damaged. Starting again.", path)
            return cls()
        log.warning("Resuming the interrupted training after epoch %d.", checkpoint.epoch)
        return checkpoint

    def _tensor_groups(self) -> dict[str, Weights]:
        return {"weights": self.weights, "best": self.best, "optimiser": self.optimiser}
