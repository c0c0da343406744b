"""Pile-up, and the two reconstructions of the same particles.

Both views share each measurement. The trigger differs in three ways: it fails to build about a third of the charged
hadrons' tracks, whose energy then shows as a neutral deposit beside a pixel track; its hadron response is lower; and
its ECAL calibration lags behind a drifting detector.
"""

import math
from collections.abc import Sequence

import numpy as np

from scouting_sr.core.expressions import wrap
from scouting_sr.core.interfaces.simulator import Collisions, Generated
from scouting_sr.core.interfaces.tables import Array, Columns, Table, concatenate, offsets_of
from scouting_sr.core.simulation.helpers import bend, is_charged

START, DURATION = 1_700_000_000, 3 * 86_400
"""Of the data taking, in seconds."""
CALIBRATION_PERIOD, DRIFT = 86_400, 0.04
"""The ECAL loses this share of its response between the trigger's calibrations."""
THRESHOLD, TRACKER = 0.6, 2.5
PARTICLES_PER_COLLISION = 3


def collide(rng: np.random.Generator, generated: Sequence[Generated], pileup: float, elapsed: Array) -> Collisions:
    """`elapsed` is each event's time as a share of the data taking."""
    events = len(elapsed)
    collisions = rng.poisson(pileup * (1.3 - 0.6 * elapsed))
    lag = -DRIFT * (elapsed * DURATION % CALIBRATION_PERIOD) / CALIBRATION_PERIOD
    true = _true_particles(rng, generated, collisions)
    size, pt = true.size, true["pt"]
    charged = is_charged(true) & (np.abs(true["eta"]) < TRACKER)
    lepton = np.isin(np.abs(true["pdgId"]), (11, 13))
    chance = rng.random(size)
    deposit = _deposits(rng, true)
    track = {
        "pt": pt * np.exp(rng.normal(0, np.hypot(0.01, 1e-4 * pt))),
        "dz": true["z"] + rng.normal(0, 0.01, size),
        "dxy": rng.normal(0, 0.005 + 0.01 / np.maximum(pt, 0.5)),
        "normChi2": rng.gamma(6, 1 / 6, size),
    }
    response = np.where(deposit["pdgId"] == 22, 1 + lag[true.owners], 0.9)
    offline = _candidates(true, track, deposit, charged & (lepton | (chance < 0.95)), 1.0)
    online = _candidates(true, track, deposit, charged & (lepton | (chance < 0.68 - 0.1 * np.tanh(pt / 100))), response)
    pixel = {
        "pt": np.minimum(pt * np.exp(rng.normal(0, np.minimum(0.05 + 0.01 * pt, 1.0))), 1000),
        "eta": true["eta"] + rng.normal(0, 0.001, size),
        "phi": wrap(true["phi"] + rng.normal(0, 0.002, size)),
        "dz": true["z"] + rng.normal(0, 0.02, size),
        "dxy": rng.normal(0, 0.015, size),
        "normChi2": rng.gamma(2, 0.5, size),
    }
    tracks = Table(pixel, true.offsets).where(charged & (pt > 0.8) & (rng.random(size) < 0.92))
    time = START + elapsed * DURATION
    event = {
        "timestamp": time.astype(np.uint64) << np.uint64(32) | (time % 1 * 1e6).astype(np.uint64),
        "rho": np.maximum(0.55 * collisions + rng.normal(1, 1, events), 0),
        "nVertices": 1 + rng.binomial(collisions, 0.7),
        "nTracks": np.diff(tracks.offsets),
        "vertex_z": rng.normal(0, 5, events),
        "lag": lag,
    }
    return Collisions(Table(event, np.arange(events + 1)), online, offline, tracks)


def _true_particles(rng: np.random.Generator, generated: Sequence[Generated], collisions: Array) -> Table:
    """In random order within each event. `z` is measured from the hard collision."""
    counts = rng.poisson(PARTICLES_PER_COLLISION * (collisions + 1))
    size = int(counts.sum())
    soft = {
        "pt": THRESHOLD + rng.exponential(0.7, size),
        "eta": rng.uniform(-3, 3, size),
        "phi": rng.uniform(-math.pi, math.pi, size),
        "pdgId": rng.choice([211, -211, 22, 130], size, p=[0.3, 0.3, 0.3, 0.1]),
        "z": rng.normal(0, 7, size),
        "event": np.repeat(np.arange(len(counts)), counts),
    }
    hard = [
        g.particles.columns | {"z": np.zeros(g.particles.size), "event": g.primaries.owners[g.particles.owners]}
        for g in generated
    ]
    columns = concatenate([soft, *hard])
    order = np.argsort(columns["event"] + rng.random(len(columns["event"])))
    offsets = offsets_of(np.bincount(columns.pop("event"), minlength=len(counts)))
    return Table({name: column[order] for name, column in columns.items()}, offsets)


def _deposits(rng: np.random.Generator, true: Table) -> Columns:
    """Each particle as the calorimeters alone see it."""
    code, energy = true["pdgId"], np.maximum(true["pt"] * np.cosh(true["eta"]), 0.1)
    electromagnetic = np.isin(np.abs(code), (11, 22))
    width = np.where(
        electromagnetic, np.hypot(0.03 / np.sqrt(energy), 0.005), np.hypot(0.7 / np.sqrt(energy + 2), 0.06)
    )
    response = np.where(electromagnetic, 1.0, 1 - 0.45 / np.sqrt(1 + energy / 5)) * (np.abs(code) != 13)
    blur = np.where(electromagnetic, 0.003, 0.02)
    charge = np.sign(code) * (np.abs(code) == 211)
    return {
        "pt": true["pt"] * response * np.exp(rng.normal(0, width)),
        "eta": true["eta"] + rng.normal(0, blur),
        "phi": wrap(true["phi"] - charge * bend(np.maximum(true["pt"], 0.1), true["eta"]) + rng.normal(0, blur)),
        "pdgId": np.where(electromagnetic | (rng.random(true.size) < 0.25), 22, 130),
    }


def _candidates(true: Table, track: Columns, deposit: Columns, tracked: Array, response: Array | float) -> Table:
    measured = true.columns | track
    untracked = deposit | {"pt": deposit["pt"] * response}
    names = ("pt", "eta", "phi", "pdgId", "dz", "dxy", "normChi2")
    table = Table({name: np.where(tracked, measured[name], untracked.get(name, 0)) for name in names}, true.offsets)
    return table.where(table["pt"] > THRESHOLD)
