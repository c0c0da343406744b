"""The optimiser of one phase of training: AdamW, and in some phases orthogonal steps for the hidden layers' weights.

Those come from `torch.optim.Muon`, which has nothing to do with the particle. It makes each step of a matrix
orthogonal, so that all its directions learn equally fast. That reaches a lower loss than AdamW in half the epochs, at a
cost per step that only a large batch makes up for. `Trainer` in `loop.py` is the only user of this file.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import Parameter

from scouting_sr.core.interfaces.predictor import Pace

_SMALLEST_MATRIX = 16
"""A matrix with fewer rows or columns is an output layer or the like, whose directions should not be evened out."""


class Optimiser:
    """Steps the parameters of a phase, and gives its state as plain tensors for a checkpoint.

    Args:
        parameters: those that learn in the phase.
        pace: the learning rate, the weight decay, and whether to take orthogonal steps.
    """

    def __init__(self, parameters: Sequence[Parameter], pace: Pace) -> None:
        def is_orthogonal(parameter: Parameter) -> bool:
            return pace.orthogonal and parameter.ndim == 2 and min(parameter.shape) >= _SMALLEST_MATRIX

        others = [parameter for parameter in parameters if not is_orthogonal(parameter)]
        # Vectors, such as biases, must not be pulled to zero.
        groups: list[dict[str, Any]] = [
            {"params": [parameter for parameter in others if parameter.ndim > 1]},
            {"params": [parameter for parameter in others if parameter.ndim <= 1], "weight_decay": 0.0},
        ]
        settings: dict[str, Any] = {"lr": pace.learning_rate, "weight_decay": pace.weight_decay}
        self._parts: dict[str, torch.optim.Optimizer] = {"adamw": torch.optim.AdamW(groups, fused=True, **settings)}
        if matrices := [parameter for parameter in parameters if is_orthogonal(parameter)]:
            # This scaling gives its steps the size of AdamW's, so that one learning rate serves both.
            self._parts["orthogonal"] = torch.optim.Muon(matrices, adjust_lr_fn="match_rms_adamw", **settings)

    def step(self, learning_rate: float) -> None:
        """Move the parameters along their gradients, and then forget the gradients."""
        for part in self._parts.values():
            for group in part.param_groups:
                group["lr"] = learning_rate
            part.step()
            part.zero_grad()

    def tensors(self) -> dict[str, torch.Tensor]:
        """Return the state as tensors called OPTIMISER.INDEX.NAME, where INDEX numbers its parameters."""
        tensors: dict[str, torch.Tensor] = {}
        for part_name, part in self._parts.items():
            for index, parameter_state in part.state_dict()["state"].items():
                tensors |= {f"{part_name}.{index}.{name}": tensor for name, tensor in parameter_state.items()}
        return tensors

    def restore(self, tensors: dict[str, torch.Tensor]) -> None:
        """Take over the state that `tensors` returned. The settings stay as they are."""
        states: dict[str, dict[int, dict[str, torch.Tensor]]] = {name: {} for name in self._parts}
        for key, tensor in tensors.items():
            part_name, index, name = key.split(".")
            states[part_name].setdefault(int(index), {})[name] = tensor
        for part_name, part in self._parts.items():
            part.load_state_dict({"state": states[part_name], "param_groups": part.state_dict()["param_groups"]})
