"""The state of training after an epoch, from which an interrupted run goes on."""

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


@dataclass
class Checkpoint:
    """`epoch` epochs of the phase numbered `phase` are done. Random numbers are seeded anew each epoch, so no
    generator's state is needed."""

    phase: int = 0
    epoch: int = 0
    best_loss: float | None = None
    history: dict[str, list[Any]] = field(
        default_factory=lambda: {"phase": [], "epoch": [], "train": [], "validation": []}
    )
    weights: Weights = field(default_factory=dict)
    best: Weights = field(default_factory=dict)
    optimiser: Weights = field(default_factory=dict)

    def save(self, path: Path, request: str) -> None:
        groups = {"weights": self.weights, "best": self.best, "optimiser": self.optimiser}
        tensors = {
            f"{group}/{name}": t.cpu().contiguous() for group, held in groups.items() for name, t in held.items()
        }
        position = {name: getattr(self, name) for name in ("phase", "epoch", "best_loss", "history")}
        write_bytes(path, safetensors.torch.save(tensors, {"request": request, "position": json.dumps(position)}))

    @classmethod
    def load(cls, path: Path, request: str) -> "Checkpoint":
        """The saved state, if it is of the same data and settings. Otherwise the start."""
        if not path.exists():
            return cls()
        try:
            with safe_open(path, "pt") as file:
                if file.metadata()["request"] == request:
                    checkpoint = cls(**json.loads(file.metadata()["position"]))
                    for key in file.keys():  # noqa: SIM118 (not a dict)
                        group, _, name = key.partition("/")
                        getattr(checkpoint, group)[name] = file.get_tensor(key).clone()
                    log.warning("Resuming the interrupted training after epoch %d.", checkpoint.epoch)
                    return checkpoint
            log.warning("The interrupted training in this folder had other data or settings. Starting again.")
        except SafetensorError:
            log.warning("%s is damaged. Starting again.", path)
        return cls()


def optimiser_tensors(optimiser: torch.optim.Optimizer) -> Weights:
    return {f"{index}.{name}": t for index, held in optimiser.state_dict()["state"].items() for name, t in held.items()}


def restore_optimiser(optimiser: torch.optim.Optimizer, tensors: Weights) -> None:
    state: dict[int, Weights] = {}
    for key, tensor in tensors.items():
        index, _, name = key.partition(".")
        state.setdefault(int(index), {})[name] = tensor
    optimiser.load_state_dict({"state": state, "param_groups": optimiser.state_dict()["param_groups"]})
