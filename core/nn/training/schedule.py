"""Chooses the batch size, the number of epochs, the learning rate and the weight decay of a phase.

A phase is one step of a model's training, with its own parameters and loss. These settings together are its `Pace`.
`Trainer` in `loop.py` calls `choose_pace` once for each phase, and `rate_factor` before each optimiser step.
"""

import math

from scouting_sr.core.interfaces.predictor import Pace, Phase
from scouting_sr.schemas.config import Config

_STEPS_PER_EPOCH = 128
"""The default batch size gives an epoch between this many steps and twice as many."""
_SMALLEST_BATCH = 64
_LARGEST_BATCH = 4096

_TOTAL_STEPS = 6000
"""The default number of epochs gives about this many steps."""
_FEWEST_EPOCHS = 40
_MOST_EPOCHS = 100

_ORTHOGONAL_FROM = 32_768
"""With fewer objects the batches are so small that making the steps orthogonal would take most of the time."""
_ORTHOGONAL_SPEEDUP = 2
_ORTHOGONAL_RATE_FACTOR = 1.7
"""Orthogonal steps divide the default number of epochs by the first, and multiply the learning rate by the second."""

_FINE_TUNING_SLOWDOWN = 3
"""Fine-tuning divides the phase's learning rate by this."""
_FULL_DECAY_STEPS = 200
"""The weight decay is raised for an epoch that has fewer steps than this."""


def choose_pace(config: Config, phase: Phase, n_objects: int, *, fine_tuning: bool = False) -> Pace:
    """Return the optimiser's settings for training a phase on `n_objects`, with every default filled in.

    Each setting comes from the user's configuration, or else from the phase, or else from the number of objects.
    """
    settings = config.training
    n_objects = max(n_objects, 1)
    batch_size = settings.batch_size or max(_default_batch_size(n_objects), phase.pace.batch_size or 0)

    suits_orthogonal = phase.pace.orthogonal and n_objects >= _ORTHOGONAL_FROM
    orthogonal = settings.optimiser == "orthogonal" if settings.optimiser else suits_orthogonal

    epochs = settings.epochs
    if epochs is None:
        epochs = phase.pace.epochs or _default_epochs(n_objects, batch_size) // (
            _ORTHOGONAL_SPEEDUP if orthogonal else 1
        )
    if phase.most_epochs:
        epochs = min(epochs, phase.most_epochs)

    slowdown = _FINE_TUNING_SLOWDOWN if fine_tuning else 1
    default_rate = phase.pace.learning_rate * (_ORTHOGONAL_RATE_FACTOR if orthogonal else 1) / slowdown
    learning_rate = settings.learning_rate or default_rate

    weight_decay = phase.pace.weight_decay if settings.weight_decay is None else settings.weight_decay
    # Weight decay acts once per step. A small sample has few steps but overfits most, so its decay is raised.
    decay_boost = math.sqrt(max(_FULL_DECAY_STEPS * batch_size / n_objects, 1))
    return Pace(epochs, batch_size, learning_rate, weight_decay * decay_boost, orthogonal)


def rate_factor(done: float, warmup: float) -> float:
    """Return the learning rate as a fraction of its peak: a linear rise, then half a cosine down to zero.

    Args:
        done: the fraction of the phase that is over.
        warmup: the fraction of the phase during which the rate rises.
    """
    if done < warmup:
        return done / warmup
    decay_length = max(1 - warmup, 1e-9)
    return 0.5 + 0.5 * math.cos(math.pi * (done - warmup) / decay_length)


def _default_batch_size(n_objects: int) -> int:
    ideal_size = max(n_objects / _STEPS_PER_EPOCH, 1)
    power_of_two: int = 2 ** int(math.log2(ideal_size))
    return min(max(power_of_two, _SMALLEST_BATCH), _LARGEST_BATCH)


def _default_epochs(n_objects: int, batch_size: int) -> int:
    epochs = _TOTAL_STEPS * batch_size // n_objects
    return min(max(epochs, _FEWEST_EPOCHS), _MOST_EPOCHS)
