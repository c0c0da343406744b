"""The report of `ecal_energy`, and the comparison of several of its runs.

`EnergyRegression` calls `assess` and `compare`. The report compares the energies of the Dynamic Reduction Network (DRN)
with those of boosted trees and with the raw sum of the clusters. A scored batch is one with the network's outputs
attached. A run is chained if its superclusters come from an earlier `supercluster` model, and not from the Mustache,
the geometric algorithm of CMS.

`evidence` holds the labelled splits of the dataset, and a function that runs the model on them.
A flavour is the kind of particle that made a shower: a photon, an electron or a jet.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr

import scouting_sr as sr
from scouting_sr import review
from scouting_sr.plugins.ecal.energy.baseline import fit_trees
from scouting_sr.plugins.ecal.fields import PHOTON
from scouting_sr.plugins.ecal.review.higgs import assess_mass_peak
from scouting_sr.plugins.ecal.review.peaks import assess_response_peaks
from scouting_sr.plugins.ecal.review.resolution import assess_resolution
from scouting_sr.plugins.ecal.review.responses import (
    HIGH_PT_BIN,
    Responses,
    combine,
    measurable_bins,
    measurable_flavours,
    truth_columns,
)

# The methods, by their names in the report and in metrics.json.
_DRN = "DRN"
_TREES = "Trees"
_RAW_SUM = "Raw sum"
_MUSTACHE_SUM = "Mustache sum"
_ENERGY_COLUMNS = {_DRN: "energy", _TREES: "treesEnergy", _RAW_SUM: "rawEnergy", _MUSTACHE_SUM: "mustacheEnergy"}

_QUANTITY = "E / generated E"
_TRUTH_PREFIX = "true_"
"""In predictions.nc, the names of the generated quantities start with this."""


def assess(setup: sr.Setup, evidence: sr.Evidence) -> sr.Assessment:
    """Compare the DRN's energies on the test split with those of boosted trees, and with the uncorrected sums."""
    trees = fit_trees(evidence, setup.config.seed) if evidence.has_training_data else None
    splits = {}
    for split, batches in evidence.scored.items():
        splits[split] = sr.concatenate([_predictions(batch, trees if split == "test" else None) for batch in batches])
    test = splits["test"]
    is_chained = bool(test["chained"].any())

    responses = _responses(test, is_chained)
    text = "The superclusters are the earlier model's." if is_chained else "The superclusters are the Mustache's."
    if trees is not None:
        text += " The trees learn from the photons of the same splits. Both take every shower for a photon."
    results = combine(
        [
            assess_resolution(responses, "resolution", "Energy resolution on the test split", text),
            assess_response_peaks(responses),
            assess_mass_peak(responses),
            _assess_coverage(test),
        ]
    )
    losses = {split: _loss(predictions) for split, predictions in splits.items()}
    metrics = {"loss": losses, "chained": is_chained, **results.metrics}
    return sr.Assessment(
        review.for_json(metrics),
        predictions=xr.Dataset({name: ("object", column) for name, column in test.items()}),
        verdict=_verdict(metrics, responses.reference),
        summary=results.sections[0],
        sections=results.sections[1:],
    )


def _predictions(batch: sr.Batch, trees: Callable[[sr.Batch], sr.Array] | None) -> sr.Columns:
    """Return the columns of predictions.nc for a scored batch."""
    columns = {name: batch.inputs[sr.OUTPUTS][name] for name in ("energy", "energyErr")}
    columns |= {name: batch.objects[name] for name in ("seedIdx", "rawEnergy", "mustacheEnergy", "chained")}
    if trees is not None:
        columns["treesEnergy"] = trees(batch)
    return columns | {_TRUTH_PREFIX + name: column for name, column in truth_columns(batch).items()}


def _truth(predictions: Mapping[Any, Any]) -> sr.Columns:
    """Return the generated quantities among the predictions, under their plain names."""
    return {
        name.removeprefix(_TRUTH_PREFIX): np.asarray(column)
        for name, column in predictions.items()
        if name.startswith(_TRUTH_PREFIX)
    }


def _responses(test: sr.Columns, is_chained: bool) -> Responses:
    """Return the responses of all methods. The reference is the trees, or without them the Mustache's sum."""
    by_method = {
        method: test[column] / test["true_energy"] for method, column in _ENERGY_COLUMNS.items() if column in test
    }
    if not is_chained:
        # The raw sum is then the Mustache's.
        del by_method[_RAW_SUM]
    return Responses(_truth(test), by_method, _TREES if _TREES in by_method else _MUSTACHE_SUM, _QUANTITY)


def _loss(predictions: sr.Columns) -> float:
    """Return the photons' mean absolute ln(E / generated E), over that of the raw sum."""
    weights = predictions["true_weight"] * (predictions["true_flavour"] == PHOTON)
    corrected_error = weights @ np.abs(np.log(predictions["energy"] / predictions["true_energy"]))
    raw_error = weights @ np.abs(np.log(predictions["rawEnergy"] / predictions["true_energy"]))
    return float(corrected_error / raw_error) if raw_error else np.nan


def _assess_coverage(test: sr.Columns) -> sr.Assessment:
    """Return the share of particles, in each bin of ET, whose true energy is within `energyErr` of the DRN's."""
    truth = _truth(test)
    is_covered = np.abs(test["energy"] - truth["energy"]) < test["energyErr"]
    table = [["Generated ET [GeV]", "Within energyErr"]]
    coverage: dict[str, dict[str, float]] = {}
    for flavour in measurable_flavours(truth):
        coverage[flavour] = {}
        for pt_bin, selected in measurable_bins(truth, flavour):
            share = np.average(is_covered[selected], weights=truth["weight"][selected])
            coverage[flavour][pt_bin.key] = share
            table.append([f"{flavour.capitalize()}s, {pt_bin.key}", f"{share:.1%}"])
    section = sr.Section("Uncertainties", "For photons 68% is the aim.", table)
    return sr.Assessment({"coverage": coverage}, sections=[section])


def _verdict(metrics: Mapping[str, Any], reference: str) -> str:
    """Return the report's opening sentences, on the resolution of photons above 25 GeV and the mass peak."""
    hard_photons = metrics["resolution"].get("photon", {}).get(HIGH_PT_BIN.key)
    if not hard_photons:
        return "There are too few photons above 25 GeV to judge the resolution."
    drn = hard_photons[_DRN]
    of_reference = "of the trees'" if reference == _TREES else "of the Mustache sum's"
    verdict = (
        f"Above 25 GeV the photons' resolution is {drn['width']:.4f}: "
        f"{drn['ratio']:.3f} ± {drn['ratio_error']:.3f} {of_reference}."
    )
    peak_ratios = [
        f"{fits[_DRN]['spread'] / fits[reference]['spread']:.3f} ({category.lower()})"
        for category, fits in metrics["mass_peak"].items()
    ]
    if peak_ratios:
        verdict += f" The mass peak's width is {' and '.join(peak_ratios)} of that."
    return verdict


def compare(runs: Mapping[str, xr.Dataset]) -> sr.Assessment:
    """Compare the predictions of several runs, on the particles that all of them were tested on."""
    keys = {name: _particle_keys(predictions) for name, predictions in runs.items()}
    shared_keys = functools.reduce(np.intersect1d, keys.values())
    if not len(shared_keys):
        return sr.Assessment({})
    shared = {}
    for name, predictions in runs.items():
        _, rows, _ = np.intersect1d(keys[name], shared_keys, return_indices=True)
        shared[name] = predictions.isel(object=rows)

    # The last run is the one under test, so it comes first. The first run is the reference.
    by_method = {}
    for method in (_DRN, _TREES):
        column = _ENERGY_COLUMNS[method]
        for name, predictions in reversed(shared.items()):
            if column in predictions:
                by_method[f"{name}: {method}"] = (predictions[column] / predictions["true_energy"]).values
    first_run = next(iter(runs))
    responses = Responses(_truth(shared[first_run].data_vars), by_method, f"{first_run}: {_DRN}", _QUANTITY)

    text = f"On the {len(shared_keys):,} particles that all runs have."
    resolution = assess_resolution(responses, "resolution", "Energy resolution", text)
    results = combine([resolution, assess_mass_peak(responses)])
    return sr.Assessment(review.for_json(results.metrics), sections=results.sections)


def _particle_keys(predictions: xr.Dataset) -> sr.Array:
    """Return a key for each generated particle that is the same in every run, even if its seed cluster differs."""
    identifiers = [predictions[name].values for name in ("run", "event", "true_energy", "true_phi")]
    return np.asarray(np.rec.fromarrays(identifiers))
