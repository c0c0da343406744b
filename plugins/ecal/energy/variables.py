"""The baseline: boosted trees on shower variables, as CMS corrects its photons."""

from collections.abc import Callable

import numpy as np

import scouting_sr as sr
from scouting_sr import review
from scouting_sr.plugins.ecal.fields import PHOTON

_USUAL = {"loss": "absolute_error", "learning_rate": 0.05, "max_iter": 1500, "n_iter_no_change": 50}
_SETTINGS = [
    _USUAL | {"max_leaf_nodes": leaves, "min_samples_leaf": least, "max_features": share}
    for leaves, least, share in ((15, 20, 0.5), (40, 20, 0.5), (24, 10, 0.25))
]
"""Their mean did better in validation than any one of them, or than a squared error."""
_LEAST = 50
_HARD, _MARGIN = 12.0, 2.0
"""Showers above and below this raw ET have their own trees, which also learn from those within a factor of it."""


def variables(batch: sr.Batch) -> sr.Columns:
    shower, hits = batch.objects, batch.inputs["crystals"]
    u, v, share = hits["outward"], hits["along"], hits["share"]
    ring, top = np.maximum(np.abs(u), np.abs(v)), hits.positions == 0
    regions = {
        "largest": top,
        "second": hits.positions == 1,
        "r9": ring <= 1,
        "r25": ring <= 2,
        "outer": (u == 1) & (v == 0),
        "inner": (u == -1) & (v == 0),
        "ahead": (u == 0) & (v == 1),
        "behind": (u == 0) & (v == -1),
        "strip": (ring <= 2) & (u == 0),
        "seed": hits["seeded"],
    }
    found = {name: hits.sums(share * inside) for name, inside in regions.items()}
    for name, weights in {"core": share * (ring <= 2), "whole": share}.items():
        weights = weights / np.maximum(hits.sums(weights), 1e-9)[hits.owners]
        mean_u, mean_v = hits.sums(weights * u), hits.sums(weights * v)
        found |= {f"{name}U": mean_u, f"{name}V": mean_v, f"{name}UV": hits.sums(weights * u * v) - mean_u * mean_v}
        found |= {
            f"{name}UU": hits.sums(weights * u * u) - mean_u**2,
            f"{name}VV": hits.sums(weights * v * v) - mean_v**2,
        }
    for crack in ("etaCrack", "phiCrack"):
        sides = [hits.sums(share * (hits[crack] == side)) for side in (-1, 1)]
        found |= {
            crack: hits.sums(top * hits[crack]),
            f"{crack}Split": np.minimum(*sides),
            f"{crack}Share": np.add(*sides),
        }
    own = ("rawEnergy", "rawEt", "absEta", "clusters", "leakage", "rho")
    return found | {"hits": np.diff(hits.offsets)} | {name: shower[name] for name in own if name in shower}


def _matrix(batch: sr.Batch) -> sr.Array:
    return np.column_stack(list(variables(batch).values()))


def trees(samples: sr.Evidence, seed: int) -> Callable[[sr.Batch], sr.Array] | None:
    """The energy by trees that learn log(true / raw) from the photons. None if those are too few."""
    (train, train_et), (validation, validation_et) = _photons(samples.train), _photons(samples.validation)
    if min(len(train_et), len(validation_et)) < _LEAST:
        return None

    def fitted(learned: sr.Array, judged: sr.Array) -> Callable[[sr.Array], sr.Array]:
        enough = min(learned.sum(), judged.sum()) >= _LEAST
        rows = [
            review.Rows(*(c[own | (not enough)] for c in split))
            for split, own in ((train, learned), (validation, judged))
        ]
        forests = [review.boosted(rows[0], rows[1], settings, seed) for settings in _SETTINGS]
        return lambda inputs: np.asarray(np.mean([predict(inputs) for predict in forests], axis=0))

    soft, hard = (
        fitted(train_et < _HARD * _MARGIN, validation_et < _HARD),
        fitted(train_et > _HARD / _MARGIN, validation_et >= _HARD),
    )

    def energy(batch: sr.Batch) -> sr.Array:
        inputs, shower = _matrix(batch), batch.objects
        return np.asarray(shower["rawEnergy"] * np.exp(np.where(shower["rawEt"] < _HARD, soft(inputs), hard(inputs))))

    return energy


def _photons(blocks: sr.Blocks) -> tuple[review.Rows, sr.Array]:
    """With their raw ET. A soft shower counts less, since it is wider."""
    parts = []
    for block in blocks():
        truth, et = block.labels[sr.OBJECTS], block.objects["rawEt"]
        target, weights = (
            np.log(truth["energy"] / block.objects["rawEnergy"]),
            block.meta["weight"] * np.clip(et / 25, 0.1, 1),
        )
        parts.append([values[truth["flavour"] == PHOTON] for values in (_matrix(block), target, weights, et)])
    *rows, et = map(np.concatenate, zip(*parts, strict=True))
    return review.Rows(*rows), et
