"""Pretraining: before a network sees the dataset, it learns from showers that are simulated anew in each epoch.

The tasks of DeepSC and of the energy regression call `fit_conditions`, and their predictors call the other two
functions. An `sr.Phase` is one step of the training schedule, and its `sr.Pace` holds the optimiser's settings.

A flavour is the kind of particle that made a shower: a photon, an electron or a jet.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

import scouting_sr as sr
from scouting_sr.plugins.ecal.simulation.detector import DEFAULT_PILEUP, simulate_detector
from scouting_sr.plugins.ecal.simulation.particles import single_particles

_SHOWERS_PER_EPOCH = 24_000
_USES_PER_SHOWER = 3
"""Each simulated shower is trained on this many times, which saves time in the simulation."""
_PT_QUANTILES = (0.05, 0.995)
"""The simulated range of pt spans these quantiles of the training split, within `_PT_LIMITS`."""
_PT_LIMITS = (2, 1000)
"""In GeV."""

_PRETRAINING_PACE = sr.Pace(batch_size=256, learning_rate=0.003, weight_decay=0.01)
_PACE_WITHOUT_PRETRAINING = sr.Pace(epochs=30, learning_rate=0.002)
"""A network that starts from random weights needs longer on the dataset, and larger steps."""


def fit_conditions(setup: sr.Setup, train: sr.Blocks) -> dict[str, float]:
    """Return the settings that make the simulated showers resemble the training split. A model stores them.

    They are `low` and `high`, the range of pt in GeV; `pileup`, the mean number of collisions; and `size`, the number
    of showers in a simulated epoch.
    """
    labels = sr.concatenate([block.labels[sr.OBJECTS] for block in train()])
    low, high = np.clip(np.quantile(labels["pt"], _PT_QUANTILES), *_PT_LIMITS).tolist()

    collisions = labels.get("pileup", np.zeros(0))
    collisions = collisions[np.isfinite(collisions)]
    pileup = float(np.mean(collisions)) if len(collisions) else DEFAULT_PILEUP

    size = _SHOWERS_PER_EPOCH
    if setup.config.training.epochs is not None:
        # A user who sets the epochs wants a quick run, so a simulated epoch is then no longer than a real one.
        size = min(size, len(labels["pt"]))
    return {"low": low, "high": max(high, 1.01 * low), "pileup": pileup, "size": size}


def simulated_showers(
    task: sr.Task,
    builder: sr.Builder,
    conditions: Mapping[str, float],
    flavour_mix: Sequence[int],
    pt_exponent: float = 1.0,
) -> sr.Synthetic:
    """Return a source of labelled batches from the simulator.

    Args:
        task: pairs and labels the objects.
        builder: makes the objects from the simulated clusters and hits.
        conditions: as `fit_conditions` returns them.
        flavour_mix: each particle's flavour is drawn from this list, so a repeated one is more common.
        pt_exponent: 1 gives a spectrum that is flat in ln(pt), and a lower value gives more showers at high pt.
    """

    def make_batch(rng: np.random.Generator, size: int) -> sr.Batch:
        # Some particles leave no seed, so more are simulated. If that is still too few, showers are repeated.
        n_events = int(1.1 * size) + 20
        flavours = rng.choice(flavour_mix, n_events)
        generated = single_particles(rng, flavours, conditions["low"], conditions["high"], pt_exponent)
        events = simulate_detector(rng, generated, conditions["pileup"])
        batch = sr.labelled_batch(task, builder, events)
        return batch.take(np.resize(np.arange(len(batch)), size))

    return sr.Synthetic(int(conditions["size"]), make_batch, uses=_USES_PER_SHOWER)


def with_pretraining(phase: sr.Phase, showers: sr.Synthetic, epochs: int) -> list[sr.Phase]:
    """Return a copy of `phase` that trains for `epochs` epochs on simulated showers, followed by `phase` itself.

    With 0 epochs, return only `phase`, with settings that suit training from random weights.
    """
    if not epochs:
        return [replace(phase, pace=_PACE_WITHOUT_PRETRAINING)]
    pretraining = replace(
        phase,
        name=f"simulated {phase.name}",
        rows=None,
        most_epochs=epochs,
        pace=replace(_PRETRAINING_PACE, epochs=epochs),
        synthetic=showers,
    )
    return [pretraining, phase]
