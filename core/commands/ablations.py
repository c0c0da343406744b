"""The ablation study of `sr evaluate --baselines`: training the model again with some of its inputs removed.

An ablation is a function that removes inputs from a batch, such as the cloud (the particles of each object). `evaluate`
calls `baseline_evidence`, and passes the result to the object type's task, which defines what is learned. The task then
runs the trainings and compares them. `Evidence` is the bundle of data splits and functions that a task is given.
"""

from dataclasses import replace
from pathlib import Path

from scouting_sr.core.commands import run_folder
from scouting_sr.core.dataset.store import Dataset
from scouting_sr.core.interfaces.evidence import Ablation, Blocks, Evidence, Predict
from scouting_sr.core.interfaces.parts import Ablatable
from scouting_sr.core.interfaces.tables import OBJECTS, Batch
from scouting_sr.core.io.output.atomic import remove
from scouting_sr.core.model.fitting import fit_predictor, training_evidence
from scouting_sr.core.model.model import Model
from scouting_sr.core.nn.inference import predict


def baseline_evidence(model: Model, training_dataset: Dataset, test_blocks: Blocks, scratch_folder: Path) -> Evidence:
    """Return the argument of `Task.baselines`. The checkpoints of the new trainings go to `scratch_folder`."""
    config = model.manifest.config
    checkpoint = scratch_folder / run_folder.CHECKPOINT
    evidence = training_evidence(training_dataset, model.predictor, config, model.device)

    def retrain(ablation: Ablation) -> Predict:
        ablated_dataset = Dataset(training_dataset.folder, ablation)
        predictor, _ = fit_predictor(ablated_dataset, config, model.device, checkpoint)
        remove(checkpoint)
        return lambda batch: predict(predictor, ablation(batch), model.device)

    ablations = _ablations(model, example=next(evidence.validation()))
    return replace(evidence, test=test_blocks, ablations=ablations, retrain=retrain)


def _ablations(model: Model, example: Batch) -> dict[str, Ablation]:
    """Return the ways to remove inputs from batches like `example`, by the name that the report gives them."""
    ablations: dict[str, Ablation] = {}
    if model.manifest.start:
        # The model was fine-tuned, but every ablation is trained from scratch. For a fair comparison, add a
        # training from scratch that has all inputs.
        ablations["no fine-tuning"] = _unchanged
    has_cloud = len(example.inputs) > 1  # The first table holds the objects themselves.
    if has_cloud:
        ablations["no cloud"] = _without_cloud
        if isinstance(model.declaration.cloud, Ablatable):
            ablations |= model.declaration.cloud.ablations(example)
    return ablations


def _unchanged(batch: Batch) -> Batch:
    return batch


def _without_cloud(batch: Batch) -> Batch:
    """Keep only the features of the objects themselves."""
    return replace(batch, inputs={OBJECTS: batch.objects})
