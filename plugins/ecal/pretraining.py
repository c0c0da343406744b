"""Labelled batches straight from the simulator."""

from dataclasses import replace

import numpy as np

import scouting_sr as sr
from scouting_sr.plugins.ecal.simulation.detector import COLLISIONS, detect
from scouting_sr.plugins.ecal.simulation.particles import singles
from scouting_sr.plugins.ecal.truth import SeedTask

_PER_EPOCH = 24_000


def simulated(
    task: SeedTask, builder: sr.Builder, fitted: dict[str, float], flavours: sr.Array, tilt: float = 1.0
) -> sr.Synthetic:
    """Showers with the training sample's pile-up and range of pt, as `conditions` gives them."""

    def some(rng: np.random.Generator, events: int) -> sr.Batch:
        generated = singles(rng, rng.choice(flavours, events), fitted["low"], fitted["high"], tilt)
        tables = detect(rng, generated, fitted["pileup"])
        read = {name: t.with_columns(flags=np.zeros(t.size, np.uint8)) for name, t in tables.items()}
        built = builder.build(read)
        objects = built[sr.OBJECTS]
        partners = task.pair(objects, read, None)
        rho = tables["event"]["rho"][objects.owners].astype(np.float32)
        paired = np.flatnonzero(partners >= 0)
        batch = sr.Batch(built | {sr.OBJECTS: objects.with_columns(rho=rho)}).take(paired)
        labels = task.label(batch, partners[paired], read)
        whole = sr.Batch(batch.inputs, labels, {"weight": np.ones(len(batch))})
        return whole.mapped(lambda column: column.astype(np.float32), np.asarray)

    def make(rng: np.random.Generator, size: int) -> sr.Batch:
        batch = some(rng, int(1.1 * size) + 20)
        return batch.take(np.resize(np.arange(len(batch)), size))

    return sr.Synthetic(int(fitted["size"]), make, uses=3)


def pretrained(phase: sr.Phase, made: sr.Synthetic, epochs: int) -> list[sr.Phase]:
    """The phase after a stretch on the simulator. With none, it has further to go by itself."""
    if not epochs:
        return [replace(phase, pace=sr.Pace(epochs=30, learning_rate=0.002))]
    pace = sr.Pace(epochs=epochs, batch_size=256, learning_rate=0.003, weight_decay=0.01)
    return [
        replace(phase, name=f"simulated {phase.name}", rows=None, most_epochs=epochs, pace=pace, synthetic=made),
        phase,
    ]


def conditions(setup: sr.Setup, train: sr.Blocks) -> dict[str, float]:
    """If the epochs are set by hand, a simulated one is no longer than one of the training split."""
    labels = sr.concatenate([block.labels[sr.OBJECTS] for block in train()])
    low, high = np.clip(np.quantile(labels["pt"], [0.05, 0.995]), 2, 1000).tolist()
    known = labels.get("pileup", np.zeros(0))
    pileup = float(np.mean(known[np.isfinite(known)])) if np.isfinite(known).any() else COLLISIONS
    size = _PER_EPOCH if setup.config.training.epochs is None else min(len(labels["pt"]), _PER_EPOCH)
    return {"low": low, "high": max(high, 1.01 * low), "pileup": pileup, "size": size}
