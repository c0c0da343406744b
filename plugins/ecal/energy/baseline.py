"""The baseline of the energy regression: boosted trees on shower-shape variables, as CMS uses for its photons.

The report calls `fit_trees`, and compares the trees with the Dynamic Reduction Network (DRN). A shower is a
supercluster with its crystal hits, and its raw energy is the sum of its clusters' energies. The peak is its hit with
the most energy. `outward` and `along` are a hit's offsets from the peak in eta and phi, in crystals, and `share` is its
fraction of the shower's energy. `hits.sums` adds up over each shower.

`evidence` holds the labelled splits of the dataset, and a function that runs the model on them.
A flavour is the kind of particle that made a shower: a photon, an electron or a jet.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import scouting_sr as sr
from scouting_sr import review
from scouting_sr.plugins.ecal.fields import PHOTON

_COMMON_SETTINGS = {"loss": "absolute_error", "learning_rate": 0.05, "max_iter": 1500, "n_iter_no_change": 50}
_FOREST_SETTINGS = [
    _COMMON_SETTINGS | {"max_leaf_nodes": 15, "min_samples_leaf": 20, "max_features": 0.5},
    _COMMON_SETTINGS | {"max_leaf_nodes": 40, "min_samples_leaf": 20, "max_features": 0.5},
    _COMMON_SETTINGS | {"max_leaf_nodes": 24, "min_samples_leaf": 10, "max_features": 0.25},
]
"""The predictions of these three sets of trees are averaged, which gives a better resolution than any one alone."""

_MIN_PHOTONS = 50
_HARD_ET = 12.0
"""Showers above and below this raw ET, in GeV, have separate trees."""
_OVERLAP_FACTOR = 2.0
"""Both sets of trees learn from the showers within this factor of `_HARD_ET`."""
_FULL_WEIGHT_ET = 25
"""Showers below this raw ET, in GeV, count less in the fit, since their resolution is worse."""
_SHOWER_FIELDS = ("rawEnergy", "rawEt", "absEta", "clusters", "leakage", "rho")


def shower_variables(batch: sr.Batch) -> sr.Columns:
    """Return the trees' inputs for each shower."""
    hits = batch.inputs["crystals"]
    variables = _energy_shares(hits)
    in_5x5 = _distance_from_peak(hits) <= 2
    variables |= _moments(hits, hits["share"] * in_5x5, prefix="core")
    variables |= _moments(hits, hits["share"], prefix="whole")
    variables |= _crack_variables(hits, "etaCrack")
    variables |= _crack_variables(hits, "phiCrack")
    variables["hits"] = np.diff(hits.offsets)
    return variables | {name: batch.objects[name] for name in _SHOWER_FIELDS if name in batch.objects}


def _distance_from_peak(hits: sr.Table) -> sr.Array:
    """Return 0 for the peak crystal, 1 for the eight around it, and so on."""
    return np.asarray(np.maximum(np.abs(hits["outward"]), np.abs(hits["along"])))


def _energy_shares(hits: sr.Table) -> sr.Columns:
    """Return the share of each shower's energy in some sets of crystals, such as the 3 x 3 around the peak (r9)."""
    d_eta, d_phi = hits["outward"], hits["along"]
    distance = _distance_from_peak(hits)
    regions = {
        "largest": hits.positions == 0,
        "second": hits.positions == 1,
        "r9": distance <= 1,
        "r25": distance <= 2,
        "nextOutward": (d_eta == 1) & (d_phi == 0),
        "nextInward": (d_eta == -1) & (d_phi == 0),
        "nextHigherPhi": (d_eta == 0) & (d_phi == 1),
        "nextLowerPhi": (d_eta == 0) & (d_phi == -1),
        "phiStrip": (distance <= 2) & (d_eta == 0),
        "seed": hits["seeded"],
    }
    return {name: hits.sums(hits["share"] * inside) for name, inside in regions.items()}


def _moments(hits: sr.Table, weights: sr.Array, prefix: str) -> sr.Columns:
    """Return the weighted means and covariances of the hits' offsets from the peak, in crystals."""
    d_eta, d_phi = hits["outward"], hits["along"]
    weights = weights / np.maximum(hits.sums(weights), 1e-9)[hits.owners]
    mean_eta = hits.sums(weights * d_eta)
    mean_phi = hits.sums(weights * d_phi)
    return {
        f"{prefix}Eta": mean_eta,
        f"{prefix}Phi": mean_phi,
        f"{prefix}EtaPhi": hits.sums(weights * d_eta * d_phi) - mean_eta * mean_phi,
        f"{prefix}EtaEta": hits.sums(weights * d_eta * d_eta) - mean_eta**2,
        f"{prefix}PhiPhi": hits.sums(weights * d_phi * d_phi) - mean_phi**2,
    }


def _crack_variables(hits: sr.Table, crack: str) -> sr.Columns:
    """Return the peak's closeness to a crack, and the shares of energy in the crystals that touch one.

    A crack is a gap between modules. The column `crack` is -1 or 1 for the crystals on its two sides.
    """
    share_before = hits.sums(hits["share"] * (hits[crack] == -1))
    share_after = hits.sums(hits["share"] * (hits[crack] == 1))
    is_peak = hits.positions == 0
    return {
        crack: hits.sums(is_peak * hits[crack]),
        f"{crack}SmallerSide": np.minimum(share_before, share_after),
        f"{crack}BothSides": share_before + share_after,
    }


def _input_matrix(batch: sr.Batch) -> sr.Array:
    return np.column_stack(list(shower_variables(batch).values()))


class _Photons(NamedTuple):
    """The photons of one split. The target is ln(true / raw energy)."""

    inputs: sr.Array
    targets: sr.Array
    weights: sr.Array
    raw_et: sr.Array

    def where(self, keep: sr.Array) -> "_Photons":
        return _Photons(*(column[keep] for column in self))

    def for_trees(self) -> review.Rows:
        return review.Rows(self.inputs, self.targets, self.weights)


def fit_trees(evidence: sr.Evidence, seed: int) -> Callable[[sr.Batch], sr.Array] | None:
    """Fit trees to the photons and return a function that gives a batch's energies, or None if photons are too few.

    `evidence` gives the training split, and the validation split on which the boosting is stopped.
    """
    train = _read_photons(evidence.train)
    validation = _read_photons(evidence.validation)
    if _too_few(train, validation):
        return None

    def fit_forests(train_rows: sr.Array, validation_rows: sr.Array) -> Callable[[sr.Array], sr.Array]:
        splits = train.where(train_rows), validation.where(validation_rows)
        if _too_few(*splits):
            splits = train, validation
        fitted_on, stopped_on = (split.for_trees() for split in splits)
        forests = [review.boosted(fitted_on, stopped_on, settings, seed) for settings in _FOREST_SETTINGS]
        return lambda inputs: np.asarray(np.mean([forest(inputs) for forest in forests], axis=0))

    predict_soft = fit_forests(train.raw_et < _HARD_ET * _OVERLAP_FACTOR, validation.raw_et < _HARD_ET)
    predict_hard = fit_forests(train.raw_et > _HARD_ET / _OVERLAP_FACTOR, validation.raw_et >= _HARD_ET)

    def predict_energy(batch: sr.Batch) -> sr.Array:
        inputs = _input_matrix(batch)
        log_correction = np.where(batch.objects["rawEt"] < _HARD_ET, predict_soft(inputs), predict_hard(inputs))
        return np.asarray(batch.objects["rawEnergy"] * np.exp(log_correction))

    return predict_energy


def _too_few(*splits: _Photons) -> bool:
    return any(len(split.targets) < _MIN_PHOTONS for split in splits)


def _read_photons(blocks: sr.Blocks) -> _Photons:
    """Return the photons of a split, ready for the fit."""
    parts = []
    for block in blocks():
        truth = block.labels[sr.OBJECTS]
        raw_et = block.objects["rawEt"]
        showers = _Photons(
            inputs=_input_matrix(block),
            targets=np.log(truth["energy"] / block.objects["rawEnergy"]),
            weights=block.meta["weight"] * np.clip(raw_et / _FULL_WEIGHT_ET, 0.1, 1),
            raw_et=raw_et,
        )
        parts.append(showers.where(truth["flavour"] == PHOTON)._asdict())
    return _Photons(**sr.concatenate(parts))
