"""Adam with a warm-up and a cosine decay, keeping the epoch with the best validation loss."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from scouting_sr.core.dataset.store import Dataset
from scouting_sr.core.interfaces.task import Phase, Predictor, Samples
from scouting_sr.core.progress import console, log, progress
from scouting_sr.core.training.checkpoint import Checkpoint, optimiser_tensors, restore_optimiser
from scouting_sr.core.training.feed import Feed
from scouting_sr.schemas.config import Config
from scouting_sr.schemas.errors import DataError


def batch_size(config: Config, objects: int) -> int:
    """By default a power of two from 64 to 4096 that gives an epoch 128 to 256 steps."""
    return config.training.batch_size or min(max(2 ** int(math.log2(max(objects, 128) / 128)), 64), 4096)


def epochs_for(config: Config, objects: int) -> int:
    """By default enough for 6,000 steps."""
    if config.training.epochs is not None:
        return config.training.epochs
    return min(max(6000 * batch_size(config, objects) // max(objects, 1), 40), 100)


def weight_decay(config: Config, objects: int) -> float:
    """Decay acts once a step. A small sample has few steps, and needs it most."""
    return config.training.weight_decay * math.sqrt(max(200 * batch_size(config, objects) / max(objects, 1), 1))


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
    samples: Samples

    def run(self, request: str) -> dict[str, list[Any]]:
        """Train every phase, and return the history. Epoch 0 of a phase is its starting point.

        A checkpoint is resumed only if it is of the same `request`.
        """
        state = Checkpoint.load(self.checkpoint, request)
        module = self.predictor.module.to(self.device)
        if state.weights:
            module.load_state_dict(state.weights)
        for number, phase in list(enumerate(self.predictor.phases()))[state.phase :]:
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
        settings, module = self.config.training, self.predictor.module
        usual = epochs_for(self.config, self.dataset.manifest.counts["train"])
        epochs = min(usual, phase.most_epochs or usual)
        train, validation = (
            Feed(self.dataset, s, self.predictor, phase, self.config.data.memory_mb, self.device)
            for s in ("train", "validation")
        )
        if train.streamed:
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
        optimiser = torch.optim.AdamW(
            groups, settings.learning_rate, weight_decay=weight_decay(self.config, train.size), fused=True
        )
        restore_optimiser(optimiser, state.optimiser)
        if state.best_loss is None:
            self._record(phase, state, self._loss(phase, train), self._loss(phase, validation))
        with progress(f"Learning {phase.name} on {self.device}", epochs) as advance:
            advance(state.epoch, "")
            while state.epoch < epochs:
                loss = self._epoch(phase, train, optimiser, state, epochs)
                state.epoch += 1
                status = self._record(phase, state, loss, self._loss(phase, validation))
                state.weights, state.optimiser = module.state_dict(), optimiser_tensors(optimiser)
                state.save(self.checkpoint, request)
                advance(1, status)
                if not console.is_terminal and state.epoch % max(usual // 10, 1) == 0:
                    log.info("Learning %s, epoch %d of %d: %s", phase.name, state.epoch, epochs, status)

    def _epoch(
        self, phase: Phase, feed: Feed, optimiser: torch.optim.Optimizer, state: Checkpoint, epochs: int
    ) -> float:
        settings = self.config.training
        rng = np.random.default_rng([self.config.seed, state.phase, state.epoch])
        torch.manual_seed(rng.integers(2**63))
        self.predictor.module.train()
        sums, seen = torch.zeros(2, device=self.device, dtype=torch.float64), 0
        for step, batch in enumerate(feed.batches(batch_size(self.config, feed.size), rng), start=1):
            done = (state.epoch + (seen + len(batch) / 2) / feed.size) / epochs
            for group in optimiser.param_groups:
                group["lr"] = settings.learning_rate * rate_factor(done, settings.warmup)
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

    def _loss(self, phase: Phase, feed: Feed) -> float:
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
