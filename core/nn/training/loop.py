"""Adam with a warm-up and a cosine decay, keeping the epoch with the best validation loss."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from scouting_sr.core._util.progress import console, log, progress
from scouting_sr.core.dataset.store import Dataset
from scouting_sr.core.interfaces.evidence import Evidence
from scouting_sr.core.interfaces.predictor import Pace, Phase, Predictor
from scouting_sr.core.nn.training.checkpoint import Checkpoint, optimiser_tensors, restore_optimiser
from scouting_sr.core.nn.training.loader import BatchLoader
from scouting_sr.schemas.config import Config
from scouting_sr.schemas.errors import DataError


class Schedule(NamedTuple):
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float


def batch_size(config: Config, objects: int, pace: Pace = Pace()) -> int:  # noqa: B008 (it is frozen)
    """By default a power of two from 64 to 4096 that gives an epoch 128 to 256 steps, or the phase's if larger."""
    usual = min(max(2 ** int(math.log2(max(objects, 128) / 128)), 64), 4096)
    return config.training.batch_size or max(usual, pace.batch_size or 0)


def schedule(config: Config, phase: Phase, objects: int, *, fine_tuning: bool = False) -> Schedule:
    """The configuration's settings, and the phase's where it has none. The usual epochs are enough for 6,000 steps."""
    settings, pace = config.training, phase.pace
    size = batch_size(config, objects, pace)
    epochs = settings.epochs
    if epochs is None:
        epochs = pace.epochs or min(max(6000 * size // max(objects, 1), 40), 100)
    decay = pace.weight_decay if settings.weight_decay is None else settings.weight_decay
    return Schedule(
        min(epochs, phase.most_epochs or epochs),
        size,
        settings.learning_rate or pace.learning_rate / (3 if fine_tuning else 1),
        # Decay acts once a step. A small sample has few steps, and needs it most.
        decay * math.sqrt(max(200 * size / max(objects, 1), 1)),
    )


def rate_factor(done: float, warmup: float) -> float:
    """The learning rate over its peak, when the share `done` of the training is."""
    return done / warmup if done < warmup else 0.5 + 0.5 * math.cos(math.pi * (done - warmup) / max(1 - warmup, 1e-9))


def autocast(device: torch.device, precision: str) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16")


@dataclass(frozen=True)
class Trainer:
    predictor: Predictor
    dataset: Dataset
    config: Config
    device: torch.device
    checkpoint: Path
    samples: Evidence
    fine_tuning: bool = False

    def run(self, request: str) -> dict[str, list[Any]]:
        """Train every phase, and return the history. Epoch 0 of a phase is its starting point.

        A checkpoint is resumed only if it is of the same `request`.
        """
        state = Checkpoint.load(self.checkpoint, request)
        module = self.predictor.module.to(self.device)
        if state.weights:
            module.load_state_dict(state.weights)
        phases = [phase for phase in self.predictor.phases() if not (phase.synthetic and self.fine_tuning)]
        for number, phase in list(enumerate(phases))[state.phase :]:
            if number > state.phase:
                state = Checkpoint(phase=number, history=state.history)
            module.eval()
            if phase.start:
                phase.start(self.samples)
            self._phase(phase, state, request)
            module.load_state_dict(state.best)
        module.eval()
        return state.history

    def _phase(self, phase: Phase, state: Checkpoint, request: str) -> None:
        module = self.predictor.module
        train, validation = (
            BatchLoader(self.dataset, s, self.predictor, phase, self.config.data.memory_mb, self.device)
            for s in ("train", "validation")
        )
        if train.size and not validation.size:
            raise DataError(
                f"The validation split has none of the objects that the phase '{phase.name}' learns from, so no "
                "epoch can be chosen as the best.",
                "Give more events.",
            )
        plan = schedule(self.config, phase, train.size, fine_tuning=self.fine_tuning)
        epochs = plan.epochs
        if train.streamed and not phase.synthetic:
            log.info(
                "The training split exceeds data.memory_mb = %g, so it is streamed from disk.",
                self.config.data.memory_mb,
            )
        module.requires_grad_(False)
        for parameter in phase.parameters:
            parameter.requires_grad_(True)
        # Decay is for weights. It would only bias the offsets and curves, which have one dimension.
        groups: list[dict[str, Any]] = [
            {"params": [p for p in phase.parameters if p.ndim > 1]},
            {"params": [p for p in phase.parameters if p.ndim <= 1], "weight_decay": 0.0},
        ]
        optimiser = torch.optim.AdamW(groups, plan.learning_rate, weight_decay=plan.weight_decay, fused=True)
        restore_optimiser(optimiser, state.optimiser)
        if state.best_loss is None:
            self._record(phase, state, self._loss(phase, train), self._loss(phase, validation))
        with progress(f"Learning {phase.name} on {self.device}", epochs) as advance:
            advance(state.epoch, "")
            while state.epoch < epochs:
                loss = self._epoch(phase, train, optimiser, state, plan)
                state.epoch += 1
                status = self._record(phase, state, loss, self._loss(phase, validation))
                state.weights, state.optimiser = module.state_dict(), optimiser_tensors(optimiser)
                state.save(self.checkpoint, request)
                advance(1, status)
                if not console.is_terminal and state.epoch % max(epochs // 10, min(epochs, 4)) == 0:
                    log.info("Learning %s, epoch %d of %d: %s", phase.name, state.epoch, epochs, status)

    def _epoch(
        self, phase: Phase, feed: BatchLoader, optimiser: torch.optim.Optimizer, state: Checkpoint, plan: Schedule
    ) -> float:
        settings = self.config.training
        rng = np.random.default_rng([self.config.seed, state.phase, state.epoch])
        torch.manual_seed(rng.integers(2**63))
        self.predictor.module.train()
        sums, seen = torch.zeros(2, device=self.device, dtype=torch.float64), 0
        for step, batch in enumerate(feed.batches(plan.batch_size, rng), start=1):
            done = (state.epoch + (seen + len(batch) / 2) / feed.size) / plan.epochs
            for group in optimiser.param_groups:
                group["lr"] = plan.learning_rate * rate_factor(done, settings.warmup)
            seen += len(batch)
            with autocast(self.device, settings.precision):
                total, weight = phase.objective(batch)
            sums += torch.stack([total.detach(), weight])
            optimiser.zero_grad()
            # Over the mean weight of a batch, not this one's: a rare heavy event would otherwise lose its weight.
            (total / (sums[1] / step).float().clamp(min=1e-30)).backward()
            torch.nn.utils.clip_grad_norm_(phase.parameters, settings.clip, foreach=True)
            optimiser.step()
        return float(sums[0] / sums[1].clamp(min=1e-30))

    def _loss(self, phase: Phase, feed: BatchLoader) -> float:
        self.predictor.module.eval()
        sums = torch.zeros(2, device=self.device, dtype=torch.float64)
        with torch.no_grad():
            for batch in feed.batches(512 if self.device.type == "cpu" else 8192):
                sums += torch.stack(phase.objective(batch))
        return float(sums[0] / sums[1].clamp(min=1e-30))

    def _record(self, phase: Phase, state: Checkpoint, train: float, validation: float) -> str:
        if not math.isfinite(train + validation):
            raise DataError(f"The loss is no longer finite in epoch {state.epoch}.", "Lower training.learning_rate.")
        for name, value in {
            "phase": phase.name,
            "epoch": state.epoch,
            "train": train,
            "validation": validation,
        }.items():
            state.history[name].append(value)
        if state.best_loss is None or validation < state.best_loss:
            state.best_loss = validation
            state.best = {name: tensor.detach().clone() for name, tensor in self.predictor.module.state_dict().items()}
        return f"loss {train:.3f}, validation {validation:.3f}"
