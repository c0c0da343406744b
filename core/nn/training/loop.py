"""The training loop, which keeps the weights of the epoch with the lowest validation loss.

The model that is trained is a `Predictor`. It lists its training as phases, each with its own parameters to learn and
its own loss (`objective`). A phase with no parameters only runs its `start` function, for example to make a choice on
the validation split. A `Pace` holds a phase's epochs, batch size, learning rate and weight decay. `model/fitting.py`
creates the `Trainer`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from scouting_sr.core._util.progress import console, log, progress
from scouting_sr.core.dataset.store import Dataset
from scouting_sr.core.interfaces.evidence import Evidence
from scouting_sr.core.interfaces.predictor import Pace, Phase, Predictor
from scouting_sr.core.nn.training.checkpoint import Checkpoint
from scouting_sr.core.nn.training.loader import BatchLoader
from scouting_sr.core.nn.training.optimiser import Optimiser
from scouting_sr.core.nn.training.schedule import choose_pace, rate_factor
from scouting_sr.schemas.config import Config
from scouting_sr.schemas.errors import DataError

_SMALLEST_WEIGHT = 1e-30
"""The lower limit on a sum of event weights that divides a loss, which avoids a division by zero."""
_EVALUATION_BATCH = {"cpu": 512, "cuda": 8192}
"""The batch size with which a loss is computed without gradients."""


@dataclass(frozen=True)
class Trainer:
    """Runs all phases of a predictor's training, and resumes them after an interruption.

    Attributes:
        predictor: the model. It is trained in place.
        dataset: gives the training and the validation split.
        config: the user's settings.
        device: where the model is trained.
        checkpoint: the file in which the progress is saved after each epoch.
        samples: the training and validation objects, which are passed to each phase's `start` function.
        fine_tuning: whether the model was trained before. It then learns more slowly, and skips the phases
            that learn from objects simulated on the fly.
    """

    predictor: Predictor
    dataset: Dataset
    config: Config
    device: torch.device
    checkpoint: Path
    samples: Evidence
    fine_tuning: bool = False

    def run(self, request: str) -> dict[str, list[Any]]:
        """Train every phase, and return the losses of each epoch. Epoch 0 of a phase is its starting point.

        Args:
            request: a text that identifies the data and the settings. Only a checkpoint with the same text is resumed.
        """
        state = Checkpoint.load(self.checkpoint, request)
        module = self.predictor.module.to(self.device)
        phases = [phase for phase in self.predictor.phases() if not (phase.synthetic and self.fine_tuning)]
        if state.weights:
            phases = self._resume(phases, state)

        number = state.phase
        for phase in phases:
            self._start(phase)
            if not phase.parameters:
                continue
            if number > state.phase:
                state = Checkpoint(phase=number, history=state.history)
            self._phase(phase, state, request)
            module.load_state_dict(state.best)
            number += 1
        module.eval()
        return state.history

    def _resume(self, phases: list[Phase], state: Checkpoint) -> list[Phase]:
        """Restore the weights, rerun the earlier phases that have no parameters, and return the phases still to do."""
        module = self.predictor.module
        trained_positions = [position for position, phase in enumerate(phases) if phase.parameters]
        interrupted = trained_positions[state.phase]
        module.load_state_dict(state.weights)
        for phase in phases[:interrupted]:
            if not phase.parameters:
                self._start(phase)
                # Undo any change that `start` made to the weights: the checkpoint includes it already.
                module.load_state_dict(state.weights)
        return phases[interrupted:]

    def _start(self, phase: Phase) -> None:
        self.predictor.module.eval()
        if phase.start:
            phase.start(self.samples)

    def _phase(self, phase: Phase, state: Checkpoint, request: str) -> None:
        """Run the remaining epochs of a phase, and save the checkpoint `state` after each."""
        module = self.predictor.module
        train, validation = self._loaders(phase)
        pace = choose_pace(self.config, phase, train.size, fine_tuning=self.fine_tuning)
        epochs = pace.epochs
        assert epochs is not None

        _freeze_all_but(module, phase.parameters)
        optimiser = Optimiser(phase.parameters, pace)
        optimiser.restore(state.optimiser)
        if state.best_loss is None:
            self._record_epoch(phase, state, self._mean_loss(phase, train), self._mean_loss(phase, validation))

        # A log file has no progress bar. It gets about ten lines for a long phase, and fewer for a short one.
        epochs_per_line = max(epochs // 10, min(epochs, 4))
        with progress(f"Learning {phase.name} on {self.device}", epochs) as advance:
            advance(state.epoch, "")
            while state.epoch < epochs:
                train_loss = self._train_epoch(phase, train, optimiser, state, pace)
                validation_loss = self._mean_loss(phase, validation)
                state.epoch += 1
                self._record_epoch(phase, state, train_loss, validation_loss)
                state.weights = module.state_dict()
                state.optimiser = optimiser.tensors()
                state.save(self.checkpoint, request)

                status = f"loss {train_loss:.3f}, validation {validation_loss:.3f}"
                advance(1, status)
                if not console.is_terminal and state.epoch % epochs_per_line == 0:
                    log.info("Learning %s, epoch %d of %d: %s", phase.name, state.epoch, epochs, status)

    def _loaders(self, phase: Phase) -> tuple[BatchLoader, BatchLoader]:
        """Return the loaders of the training and the validation split."""
        memory_mb = self.config.data.memory_mb
        train = BatchLoader(self.dataset, "train", self.predictor, phase, memory_mb, self.device)
        validation = BatchLoader(self.dataset, "validation", self.predictor, phase, memory_mb, self.device)
        if train.size and not validation.size:
            raise DataError(
                f"The validation split has none of the objects that the phase '{phase.name}' learns from, so no "
                "epoch can be chosen as the best.",
                "Give more events.",
            )
        if train.streamed and not phase.synthetic:
            log.info("The training split exceeds data.memory_mb = %g, so it is streamed from disk.", memory_mb)
        return train, validation

    def _train_epoch(
        self, phase: Phase, loader: BatchLoader, optimiser: Optimiser, state: Checkpoint, pace: Pace
    ) -> float:
        """Take one optimiser step for each batch, and return the weighted mean of the losses."""
        assert phase.objective is not None
        assert pace.batch_size is not None
        assert pace.epochs is not None
        settings = self.config.training
        # Seeding each epoch anew lets a resumed run draw the same numbers, with no generator's state to store.
        rng = np.random.default_rng([self.config.seed, state.phase, state.epoch])
        torch.manual_seed(rng.integers(2**63))
        self.predictor.module.train()

        losses = _LossSums(self.device)
        n_seen = 0
        for step, batch in enumerate(loader.batches(pace.batch_size, rng), start=1):
            epoch_fraction = (n_seen + len(batch) / 2) / loader.size
            phase_fraction = (state.epoch + epoch_fraction) / pace.epochs
            n_seen += len(batch)

            with torch.autocast(self.device.type, torch.bfloat16, enabled=settings.precision == "bfloat16"):
                loss, weight = phase.objective(batch)
            losses.add(loss, weight)
            # Divide by the mean weight of the batches so far. Dividing by this batch's own sum of weights would
            # cancel the large weight of a rare event.
            mean_batch_weight = (losses.weight / step).float().clamp(min=_SMALLEST_WEIGHT)
            (loss / mean_batch_weight).backward()
            torch.nn.utils.clip_grad_norm_(phase.parameters, settings.clip, foreach=True)
            optimiser.step(pace.learning_rate * rate_factor(phase_fraction, settings.warmup))
        return losses.mean()

    def _mean_loss(self, phase: Phase, loader: BatchLoader) -> float:
        """Return the weighted mean loss of a split, without training on it."""
        assert phase.objective is not None
        self.predictor.module.eval()
        losses = _LossSums(self.device)
        with torch.no_grad():
            for batch in loader.batches(_EVALUATION_BATCH[self.device.type]):
                losses.add(*phase.objective(batch))
        return losses.mean()

    def _record_epoch(self, phase: Phase, state: Checkpoint, train_loss: float, validation_loss: float) -> None:
        """Add the losses to the history, and keep a copy of the weights if they are the best so far."""
        if not math.isfinite(train_loss + validation_loss):
            raise DataError(f"The loss is no longer finite in epoch {state.epoch}.", "Lower training.learning_rate.")
        state.history["phase"].append(phase.name)
        state.history["epoch"].append(state.epoch)
        state.history["train"].append(train_loss)
        state.history["validation"].append(validation_loss)
        if state.best_loss is None or validation_loss < state.best_loss:
            state.best_loss = validation_loss
            state.best = {name: tensor.detach().clone() for name, tensor in self.predictor.module.state_dict().items()}


class _LossSums:
    """The running sums of losses and of weights. They stay on the device, so that no step waits for a GPU."""

    def __init__(self, device: torch.device) -> None:
        self._sums = torch.zeros(2, device=device, dtype=torch.float64)

    def add(self, loss: torch.Tensor, weight: torch.Tensor) -> None:
        self._sums += torch.stack([loss.detach(), weight])

    @property
    def weight(self) -> torch.Tensor:
        return self._sums[1]

    def mean(self) -> float:
        loss, weight = self._sums
        return float(loss / weight.clamp(min=_SMALLEST_WEIGHT))


def _freeze_all_but(module: torch.nn.Module, parameters: Sequence[torch.nn.Parameter]) -> None:
    module.requires_grad_(False)
    for parameter in parameters:
        parameter.requires_grad_(True)
