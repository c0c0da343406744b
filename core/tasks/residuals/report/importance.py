"""Rank the network's inputs by how much the test loss rises when each is shuffled.

`baselines.py` calls this for `sr evaluate --baselines`. The inputs are shuffled after the encoder, which standardises
them. They are held in tables, with a row for each object or for each particle. A block is one large batch of the test
split. The input "place" is the object's side of the detector and its azimuth, which the main network does not see.
"""

import functools
from collections.abc import Mapping

import torch
from matplotlib.figure import Figure

from scouting_sr.core.evaluation import plotting
from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.interfaces.tables import OBJECTS, Batch, Table
from scouting_sr.core.nn.tensors import to_tensors
from scouting_sr.core.tasks.residuals.corrector import Corrector

_MAX_OBJECTS_SHUFFLED = 20_000
_OBJECTS_PER_FORWARD_PASS = 1024
_MAX_INPUTS_SHOWN = 30


def input_importance(model: Corrector, test_block: Batch) -> Assessment:
    """Return the rise of the loss for each input, measured on the first objects of the block, and its figure."""
    rises = _loss_rises(model, test_block)
    text = (
        "How much the test loss rises when one input of the network is shuffled among the objects, or among the rows "
        "of its table. Inputs that say the same thing cover for each other. `place` is the side and azimuth that "
        "the mirrors hide."
    )
    figures = {"importance": functools.partial(_draw_importance, rises)}
    return Assessment({"importance": rises}, sections=[Section("Importance of the inputs", text, figures=figures)])


@torch.no_grad()
def _loss_rises(model: Corrector, block: Batch) -> dict[str, float]:
    """Return how much the loss rises when each input is shuffled, largest first."""
    first_objects = next(block.pieces(_MAX_OBJECTS_SHUFFLED))
    batch = to_tensors(first_objects, model.device)
    encoded = model.encoder(batch.inputs)[0]
    unshuffled_loss = _loss(model, batch, encoded)

    generator = torch.Generator().manual_seed(0)
    rises = {}
    # One input can fill several positions of an encoded column, as an angle does with its sine and cosine.
    for label, (table, column, positions) in model.encoder.columns().items():
        shuffled = _shuffle_rows(encoded[table][column], positions, generator)
        shuffled_table = encoded[table].with_columns(**{column: shuffled})
        rises[label] = _loss(model, batch, encoded | {table: shuffled_table}) - unshuffled_loss
    return dict(sorted(rises.items(), key=lambda item: -item[1]))


def _shuffle_rows(values: torch.Tensor, positions: list[int], generator: torch.Generator) -> torch.Tensor:
    """Return a copy whose rows are shuffled: at `positions` of the last axis, or whole if no position is given."""
    order = torch.randperm(len(values), generator=generator).to(values.device)
    if not positions:
        return values[order]
    shuffled = values.clone()
    shuffled[..., positions] = values[order][..., positions]
    return shuffled


def _loss(model: Corrector, batch: Batch, encoded: dict[str, Table]) -> float:
    """Return the loss on the batch when the network is given `encoded` as its inputs."""
    raw_pieces = batch.pieces(_OBJECTS_PER_FORWARD_PASS)
    encoded_pieces = Batch(encoded).pieces(_OBJECTS_PER_FORWARD_PASS)
    residuals = []
    for raw_piece, encoded_piece in zip(raw_pieces, encoded_pieces, strict=True):
        corrected = model.correct(raw_piece.objects, encoded_piece.inputs).outputs
        offline = raw_piece.labels[OBJECTS]
        residuals.append(model.targets.residuals(model.fitted.learned, corrected, offline, torch))
    weights = batch.meta["weight"].cpu().numpy()
    return model.fitted.whitening.loss(torch.cat(residuals).cpu().numpy(), weights)


def _draw_importance(rises: Mapping[str, float]) -> Figure:
    """Draw a bar for each of the most important inputs, with the longest on top."""
    # Bars are drawn from the bottom up.
    labels = list(rises)[:_MAX_INPUTS_SHOWN][::-1]
    figure, ((panel,),) = plotting.panels(1, 1, width=8, height=1.2 + 0.22 * len(labels))
    panel.barh(labels, [rises[label] for label in labels], color=plotting.VIEW_COLOURS["corrected"])
    panel.set(xlabel="Rise of the test loss", ylim=(-0.7, len(labels) - 0.3))
    panel.tick_params(axis="y", which="both", length=0)
    return figure
