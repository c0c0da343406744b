"""Training a predictor on a dataset. `sr train` calls this, and so do the retrainings of `sr evaluate --baselines`.

A predictor is the network with its input scaling and calibration. The object type's task, which defines what is
learned, creates the predictor, and `Trainer` runs the epochs. `Evidence` gives the task the data splits and a function
that runs the predictor. A split is read in blocks: batches as large as the memory limit allows.
"""

import functools
from pathlib import Path
from typing import Any

import torch

from scouting_sr.core.dataset.store import Dataset
from scouting_sr.core.interfaces.evidence import Blocks, Evidence
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.predictor import Predictor
from scouting_sr.core.model.model import Model
from scouting_sr.core.nn.inference import predict
from scouting_sr.core.nn.training.loader import block_bytes
from scouting_sr.core.nn.training.loop import Trainer
from scouting_sr.schemas.config import Config


def fit_predictor(
    dataset: Dataset, config: Config, device: torch.device, checkpoint: Path, start_from: Model | None = None
) -> tuple[Predictor, dict[str, list[Any]]]:
    """Train and calibrate a predictor, and return it with its training history.

    Args:
        dataset: the pairs.
        config: the settings of the training.
        device: where to train.
        checkpoint: the file that is written after each epoch. An interrupted training goes on from it.
        start_from: a model to fine-tune. Its predictor may be changed in place.
    """
    declaration = ObjectType(**dataset.manifest.declaration)
    setup = declaration.setup(dataset.manifest.origin.online, config)
    training_blocks = _blocks_of(dataset, "train", config, unpaired=True)
    # A checkpoint is resumed only by a training with the same dataset, settings and starting model.
    training_id = dataset.checksum + config.model_dump_json()
    if start_from is not None:
        training_id += start_from.hash

    # Seed torch for this training only, and restore the caller's random state afterwards.
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(config.seed)
        # `fit` and `adapt` only set the predictor up, as by fitting its input scaling. `Trainer` trains the weights.
        if start_from is None:
            predictor = declaration.task.fit(setup, training_blocks)
        else:
            predictor = declaration.task.adapt(setup, training_blocks, start_from.predictor)
        evidence = training_evidence(dataset, predictor, config, device)
        is_fine_tuning = start_from is not None
        trainer = Trainer(predictor, dataset, config, device, checkpoint, evidence, is_fine_tuning)
        history = trainer.run(training_id)
    predictor.calibrate(evidence)
    return predictor, history


def training_evidence(dataset: Dataset, predictor: Predictor, config: Config, device: torch.device) -> Evidence:
    """Return the training and validation splits, with a function that runs the predictor. No test pair is in it."""
    return Evidence(
        predict=functools.partial(predict, predictor, device=device),
        train=_blocks_of(dataset, "train", config),
        validation=_blocks_of(dataset, "validation", config),
        validation_with_unpaired=_blocks_of(dataset, "validation", config, unpaired=True),
        has_training_data=True,
    )


def _blocks_of(dataset: Dataset, split: str, config: Config, *, unpaired: bool = False) -> Blocks:
    """Return a function that reads one split from its start, block by block, each time it is called."""
    return functools.partial(dataset.blocks, split, block_bytes(config.data.memory_mb), unpaired=unpaired)
