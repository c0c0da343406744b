"""From a dataset to a calibrated predictor."""

import functools
from pathlib import Path
from typing import Any

import torch

from scouting_sr.core.dataset.store import Dataset
from scouting_sr.core.interfaces.evidence import Evidence
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.predictor import Predictor
from scouting_sr.core.model.model import Model
from scouting_sr.core.nn.inference import predict
from scouting_sr.core.nn.training.loader import block_bytes
from scouting_sr.core.nn.training.loop import Trainer
from scouting_sr.schemas.config import Config


def samples_of(dataset: Dataset, predictor: Predictor, config: Config, device: torch.device) -> Evidence:
    budget = block_bytes(config.data.memory_mb)
    train, validation = (functools.partial(dataset.blocks, split, budget) for split in ("train", "validation"))
    return Evidence(functools.partial(predict, predictor, device=device), train, validation, has_training_data=True)


def learn(
    dataset: Dataset, config: Config, device: torch.device, checkpoint: Path, earlier: Model | None = None
) -> tuple[Predictor, dict[str, list[Any]]]:
    """The predictor and its history. It starts from the weights of `earlier`, which it may change."""
    declaration = ObjectType(**dataset.manifest.declaration)
    task, setup = declaration.task, declaration.setup(dataset.manifest.origin.online, config)
    train = functools.partial(dataset.blocks, "train", block_bytes(config.data.memory_mb))
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(config.seed)
        predictor = task.adapt(setup, train, earlier.predictor) if earlier else task.fit(setup, train)
        samples = samples_of(dataset, predictor, config, device)
        request = dataset.checksum + config.model_dump_json() + (earlier.hash if earlier else "")
        history = Trainer(predictor, dataset, config, device, checkpoint, samples, earlier is not None).run(request)
    predictor.calibrate(samples)
    return predictor, history
